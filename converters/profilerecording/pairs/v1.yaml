apiVersion: security-profiles-operator.x-k8s.io/v1
kind: ProfileRecording
metadata:
  name: catalog
spec:
  kind: SelinuxProfile
  podSelector:
    matchLabels:
      app: catalog
  recorder: Logs
---
apiVersion: security-profiles-operator.x-k8s.io/v1alpha1
kind: ProfileRecording
metadata:
  name: catalog
spec:
  kind: SelinuxProfile
  mergeStrategy: none
  podSelector:
    matchLabels:
      app: catalog
  recorder: logs
