{{/* The fields that the service's pods share with the hooks' pods. */}}
{{- define "convsvc.pod" -}}
# A Service named convsvc would otherwise set CONVSVC_PORT=tcp://...
enableServiceLinks: false
{{- $optional := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
{{- range $field, $value := set $optional "securityContext" .Values.podSecurityContext }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "convsvc.container" -}}
{{- with .Values.image -}}
{{- $version := empty .digest | ternary (print ":" (.tag | default $.Chart.AppVersion)) (print "@" .digest) -}}
image: {{ print .repository $version | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
terminationMessagePolicy: FallbackToLogsOnError
{{ pick .Values "securityContext" "resources" | toYaml }}
{{- $env := .Values.extraEnv }}
{{- /* Without a CPU limit, the kubelet would pass the number of the node's cores instead. */}}
{{- if (.Values.resources | default dict | dig "limits" dict | default dict).cpu }}
{{- $limit := dict "resourceFieldRef" (dict "resource" "limits.cpu" "divisor" "1") }}
{{- $env = prepend ($env | default list) (dict "name" "CONVSVC_CPU_LIMIT" "valueFrom" $limit) }}
{{- end }}
{{- with $env }}
env:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
