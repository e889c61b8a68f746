{{/* Takes (list WEIGHT EVENTS). A failed Job stays, for its log, until its TTL or the next try. */}}
{{- define "convsvc.hookAnnotations" -}}
helm.sh/hook: {{ index . 1 }}
helm.sh/hook-weight: {{ index . 0 | quote }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{/* Takes a hook's annotations, and returns those of a right, which must not outlast a failure. */}}
{{- define "convsvc.whileHookRuns" -}}
{{- set (fromYaml .) "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" | toYaml }}
{{- end }}

{{/*
An account for one hook's Jobs, which Helm deletes when they end. It is named as they are.
Takes (list $ COMPONENT ANNOTATIONS RULES), where RULES is YAML with the keys Role and ClusterRole.
*/}}
{{- define "convsvc.hookAccount" -}}
{{- $ := first . }}
{{- $component := index . 1 }}
{{- $metadata := include "convsvc.metadata" (list $ (print "-" $component)) | fromYaml }}
{{- $_ := set $metadata "annotations" (include "convsvc.whileHookRuns" (index . 2) | fromYaml) }}
{{- $account := dict "kind" "ServiceAccount" "name" $metadata.name "namespace" $metadata.namespace }}
{{- dict "apiVersion" "v1" "kind" "ServiceAccount" "metadata" $metadata | toYaml }}
{{- range $kind, $rules := last . | fromYaml }}
{{- $own := deepCopy $metadata }}
{{- if eq $kind "ClusterRole" }}
{{- $own = set (omit $own "namespace") "name" (print (include "convsvc.clusterName" $) ":" $component) }}
{{- end }}
{{- $group := "rbac.authorization.k8s.io" }}
{{- $head := dict "apiVersion" (print $group "/v1") "metadata" $own }}
{{- $role := dict "apiGroup" $group "kind" $kind "name" $own.name }}
---
{{ merge (dict "kind" $kind "rules" $rules) $head | toYaml }}
---
{{ merge (dict "kind" (print $kind "Binding") "roleRef" $role "subjects" (list $account)) $head | toYaml }}
{{- end }}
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
    serviceAccountName: {{ print (include "convsvc.name" $) "-" (index . 1) | quote }}
    {{- include "convsvc.pod" $ | nindent 4 }}
    {{- with $.Values.affinity.nodeAffinity }}
    affinity:
      nodeAffinity:
        {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
