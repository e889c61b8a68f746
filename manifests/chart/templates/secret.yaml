{{- if eq .Values.certificates.source "managed" }}
# The pods fill this Secret. With no `data` here, an upgrade or a sync leaves what they wrote.
apiVersion: v1
kind: Secret
metadata:
  {{- include "convsvc.metadata" (list . "-certs") | nindent 2 }}
  {{- if .Values.uninstall.keepWiring }}
  annotations:
    helm.sh/resource-policy: keep
  {{- end }}
type: Opaque
{{- end }}
