# Generated from the chart by `make manifests`. Do not edit.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  labels:
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/version: 0.2.0
  name: convsvc
  namespace: convsvc-system
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/instance: convsvc
      app.kubernetes.io/name: convsvc
  endpoints:
  - port: ops
    interval: 15s
