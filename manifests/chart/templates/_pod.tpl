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

{{/* Takes (list WEIGHT EVENT). A failed Job stays, for its log, until its TTL or the next try. */}}
{{- define "convsvc.hookAnnotations" -}}
helm.sh/hook: {{ index . 1 }}
helm.sh/hook-weight: {{ index . 0 | quote }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{/* A hook Job's spec, up to the fields of its pod. Takes (list $ COMPONENT [DEADLINE]). */}}
{{- define "convsvc.hookJob" -}}
{{- $ := first . -}}
# Do not retry: a failed check would fail again.
backoffLimit: 0
# Under Helm's timeout, so that an image that cannot be pulled fails the Job and not the wait.
activeDeadlineSeconds: {{ index (append . 240) 2 | int }}
# Long enough to read the log of a failure.
ttlSecondsAfterFinished: 900
template:
  metadata:
    labels:
      {{- $labels := dict "app.kubernetes.io/component" (index . 1) "sidecar.istio.io/inject" "false" }}
      {{- merge $labels (include "convsvc.labels" $ | fromYaml) $.Values.podLabels | toYaml | nindent 6 }}
    annotations:
      # A mesh sidecar would keep the Job from ever finishing.
      linkerd.io/inject: disabled
  spec:
    restartPolicy: Never
    {{- include "convsvc.pod" $ | nindent 4 }}
    {{- with $.Values.affinity.nodeAffinity }}
    affinity:
      nodeAffinity:
        {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
