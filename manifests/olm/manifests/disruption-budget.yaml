# Generated from the chart by `make manifests`. Do not edit.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cronjob-conversion
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: cronjob-conversion
    app.kubernetes.io/version: 0.2.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: convsvc
      app.kubernetes.io/instance: cronjob-conversion
      app.kubernetes.io/component: webhook
