apiVersion: security-profiles-operator.x-k8s.io/v1alpha1
kind: ProfileRecording
metadata:
  name: checkout
spec:
  kind: SeccompProfile
  mergeStrategy: containers
  podSelector:
    matchLabels:
      app: checkout
  recorder: bpf
---
apiVersion: security-profiles-operator.x-k8s.io/v1
kind: ProfileRecording
metadata:
  name: checkout
spec:
  kind: SeccompProfile
  mergeStrategy: Containers
  podSelector:
    matchLabels:
      app: checkout
  recorder: Bpf
