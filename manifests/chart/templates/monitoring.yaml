{{- $labels := merge (include "convsvc.labels" . | fromYaml) .Values.monitoring.labels }}
{{- $metadata := dict "name" (include "convsvc.name" .) "namespace" .Release.Namespace "labels" $labels }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  # The rules and the dashboard select job="convsvc", whatever the release is called.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- omit (include "convsvc.selector" . | fromYaml) "app.kubernetes.io/component" | toYaml | nindent 6 }}
  endpoints:
    - port: ops
      interval: 15s  # So that ConvsvcUnconverted sees two samples within its minute.
{{- end }}
{{- if .Values.monitoring.rules }}
{{- /* Scoped to the namespace, so that two releases do not both page for one fault. */}}
{{- $rules := .Files.Get "files/alerts.yaml" | replace `job="convsvc"` (printf `job="convsvc",namespace=%q` .Release.Namespace) | fromYaml }}
{{- range $rules.spec.groups }}
{{- range .rules }}
{{- if and $.Values.monitoring.runbookUrl .alert }}
{{- $_ := set .annotations "runbook_url" (replace "docs/runbook.md" $.Values.monitoring.runbookUrl .annotations.runbook_url) }}
{{- end }}
{{- end }}
{{- end }}
---
{{ set $rules "metadata" $metadata | toYaml }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
{{- $dashboard := .Files.Get "files/dashboard.json" }}
{{- with .Values.monitoring.runbookUrl }}
{{- $dashboard = replace `"url": "docs/runbook.md"` (print `"url": ` (toJson .)) $dashboard }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "convsvc.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- mergeOverwrite (dict "grafana_dashboard" "1") $labels | toYaml | nindent 4 }}
data:
  convsvc.json: {{ quote $dashboard }}
{{- end }}
