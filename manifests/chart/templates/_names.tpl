{{/* 50 characters leave room for the longest suffix within a label value's 63. */}}
{{- define "convsvc.name" -}}
{{- $name := ternary .Release.Name (printf "%s-convsvc" .Release.Name) (contains "convsvc" .Release.Name) -}}
{{- /* A Service's name starts with a letter and has no dot. */ -}}
{{- $name = regexReplaceAll "^([0-9])" $name "c${1}" -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 50 | trimAll "-" -}}
{{- end }}

{{/* Releases of one name in two namespaces must not share what is cluster-scoped. */}}
{{- define "convsvc.clusterName" -}}
{{ include "convsvc.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "convsvc.service" -}}
{{ .Release.Namespace }}/{{ include "convsvc.name" . }}
{{- end }}

{{- define "convsvc.certificateSecret" -}}
{{- if eq .Values.certificates.source "secret" -}}
{{ .Values.certificates.secretName }}
{{- else -}}
{{- /* One name for each source: a Secret's type cannot change, and its old CA must not be reused. */ -}}
{{ include "convsvc.name" . }}-{{ eq .Values.certificates.source "managed" | ternary "certs" "tls" }}
{{- end -}}
{{- end }}

{{- define "convsvc.selector" -}}
app.kubernetes.io/name: convsvc
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: webhook
{{- end }}

{{- define "convsvc.labels" -}}
app.kubernetes.io/name: convsvc
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Name, namespace and labels. Takes (list $ SUFFIX). */}}
{{- define "convsvc.metadata" -}}
{{- $ := first . -}}
name: {{ print (include "convsvc.name" $) (last .) | quote }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "convsvc.labels" $ | nindent 2 }}
{{- end }}

{{- define "convsvc.canaryGroup" -}}
{{ include "convsvc.name" . }}.{{ .Release.Namespace }}.convsvc.internal
{{- end }}

{{- define "convsvc.guardName" -}}
guard.{{ include "convsvc.canaryGroup" . }}
{{- end }}
