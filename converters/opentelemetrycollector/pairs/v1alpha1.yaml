apiVersion: opentelemetry.io/v1alpha1
kind: OpenTelemetryCollector
metadata:
  name: gateway
spec:
  config: |
    receivers:
      otlp:
        protocols:
          grpc:  # The default port.
    # Nothing is sampled away yet.
    processors:
    exporters:
      debug:
    service:
      pipelines:
        traces:
          receivers: [otlp]
          exporters: [debug]
  maxReplicas: 6
  minReplicas: 2
  mode: statefulset
  targetAllocator:
    enabled: true
    prometheusCR:
      serviceMonitorSelector:
        team: payments
---
apiVersion: opentelemetry.io/v1beta1
kind: OpenTelemetryCollector
metadata:
  name: gateway
spec:
  autoscaler:
    maxReplicas: 6
    minReplicas: 2
  config:
    exporters:
      debug: null
    receivers:
      otlp:
        protocols:
          grpc: null
    service:
      pipelines:
        traces:
          exporters:
          - debug
          receivers:
          - otlp
  mode: statefulset
  targetAllocator:
    enabled: true
    prometheusCR:
      serviceMonitorSelector:
        matchLabels:
          team: payments
