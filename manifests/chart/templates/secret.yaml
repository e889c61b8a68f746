{{- if eq .Values.certificates.source "managed" }}
# The pods fill this Secret. With no `data` here, an upgrade or a sync leaves what they wrote.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "convsvc.certificateSecret" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- /* A pod of 0.1.0 that has restored the Secret owns its labels, so none may change. */}}
    {{- omit (include "convsvc.labels" . | fromYaml) "app.kubernetes.io/version" | toYaml | nindent 4 }}
  {{- if .Values.uninstall.keepWiring }}
  annotations:
    helm.sh/resource-policy: keep
  {{- end }}
type: Opaque
{{- end }}
