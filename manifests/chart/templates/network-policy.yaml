{{/* A policy's spec, for the preflight's pod or for all others. Takes (list $ In|NotIn). */}}
{{- define "convsvc.networkPolicy" -}}
{{- $ := first . -}}
podSelector:
  matchLabels:
    {{- omit (include "convsvc.selector" $ | fromYaml) "app.kubernetes.io/component" | toYaml | nindent 4 }}
  matchExpressions:
    - {key: app.kubernetes.io/component, operator: {{ last . }}, values: [preflight]}
{{- with $.Values.networkPolicy }}
policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
ingress:
  - ports:
      - port: {{ $.Values.ports.webhook }}
      {{- /* While ports.webhook changes, the old pods still answer on the old number. */}}
      - port: https
    {{- with .webhookFrom }}
    from:
      {{- toYaml . | nindent 6 }}
    {{- end }}
  - ports:
      - port: {{ $.Values.ports.ops }}
    {{- with .opsFrom }}
    from:
      {{- toYaml . | nindent 6 }}
    {{- end }}
{{- with .egress }}
egress:
  {{- toYaml . | nindent 2 }}
  {{- range include "convsvc.openPlaces" $ | fromJson }}
  {{- with .pods }}
  - to: [{{ include "convsvc.peer" (list .namespace .labels) }}]
    ports: [{port: {{ toJson .port }}}]
  {{- end }}
  {{- range .egress }}
  - {{ toJson . }}
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
# The other hooks' pods are selected too, since they need the same egress.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "convsvc.metadata" (list . "") | nindent 2 }}
  {{- with include "convsvc.upstreamPlaces" . | fromJson }}
  annotations:
    convsvc/upstreams: {{ toJson . | quote }}
  {{- end }}
spec:
  {{- include "convsvc.networkPolicy" (list . "NotIn") | nindent 2 }}
{{- end }}
