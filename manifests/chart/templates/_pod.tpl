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
{{- /* For a limit that is not set, the kubelet would pass the whole node's instead. */}}
{{- $limits := .Values.resources | default dict | dig "limits" dict | default dict }}
{{- range $resource := list "memory" "cpu" }}
{{- if get $limits $resource }}
{{- $limit := dict "resourceFieldRef" (dict "resource" (print "limits." $resource) "divisor" "1") }}
{{- $name := printf "CONVSVC_%s_LIMIT" (upper $resource) }}
{{- $env = prepend ($env | default list) (dict "name" $name "valueFrom" $limit) }}
{{- end }}
{{- end }}
{{- with $env }}
env:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
