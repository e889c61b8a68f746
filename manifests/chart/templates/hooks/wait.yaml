{{- define "convsvc.waitRules" }}
Role:
  - {apiGroups: [""], resources: [services], resourceNames: [{{ include "convsvc.name" . | quote }}], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  {{- with include "convsvc.configMap" . }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ quote . }}], verbs: [get]}
  {{- end }}
{{- with include "convsvc.crds" . | fromJsonArray }}
ClusterRole:
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: {{ toJson . }}, verbs: [get]}
{{- end }}
{{- end }}

{{- /* Two copies: Helm lists a test's hooks after each install, and `--skip-tests` drops them. */}}
{{- $hooks := dict "test" "test" }}
{{- if .Values.wait.enabled }}
{{- $_ := set $hooks "wait" "post-install,post-upgrade,post-rollback" }}
{{- end }}
{{- range $name, $events := $hooks }}
---
# The pod proxy reaches every pod of the namespace, so this has an account of its own.
{{ include "convsvc.hookAccount" (list $ $name (include "convsvc.hookAnnotations" (list -3 $events)) (include "convsvc.waitRules" $)) }}
---
# Helm's own wait ends before a changed ConfigMap has reached the pods, and before a CRD is wired.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "convsvc.metadata" (list $ (print "-" $name)) | nindent 2 }}
  annotations:
    {{- /* Before the migrations, which need the new converters. */}}
    {{- include "convsvc.hookAnnotations" (list -2 $events) | nindent 4 }}
    helm.sh/hook-output-log-policy: hook-failed
spec:
  {{- /* The Job outlasts the command, so that its log says what it waited for. */}}
  {{- include "convsvc.hookJob" (list $ $name (add $.Values.wait.timeoutSeconds 40)) | nindent 2 }}
      containers:
        - name: {{ $name }}
          {{- include "convsvc.container" $ | nindent 10 }}
          args:
            - status
            - --wait
            - --timeout={{ int $.Values.wait.timeoutSeconds }}s
            - --service={{ include "convsvc.service" $ }}
            {{- include "convsvc.pendingArgs" $ | indent 12 }}
{{- end }}
