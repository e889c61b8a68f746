apiVersion: opentelemetry.io/v1beta1
kind: OpenTelemetryCollector
metadata:
  name: node-agent
spec:
  config:
    exporters:
      debug: {}
    receivers:
      hostmetrics:
        scrapers:
          cpu: {}
          memory: {}
    service:
      pipelines:
        metrics:
          exporters:
          - debug
          receivers:
          - hostmetrics
  daemonSetUpdateStrategy:
    type: OnDelete
  hostPID: true
  mode: daemonset
  observability:
    metrics:
      disablePrometheusAnnotations: true
  targetAllocator:
    prometheusCR:
      podMonitorSelector:
        matchExpressions:
        - key: tier
          operator: NotIn
          values:
          - test
        matchLabels:
          team: payments
---
apiVersion: opentelemetry.io/v1alpha1
kind: OpenTelemetryCollector
metadata:
  name: node-agent
spec:
  config: |
    exporters:
      debug: {}
    receivers:
      hostmetrics:
        scrapers:
          cpu: {}
          memory: {}
    service:
      pipelines:
        metrics:
          exporters:
          - debug
          receivers:
          - hostmetrics
  mode: daemonset
  observability:
    metrics:
      DisablePrometheusAnnotations: true
  targetAllocator:
    prometheusCR:
      podMonitorSelector:
        team: payments
  updateStrategy:
    type: OnDelete
