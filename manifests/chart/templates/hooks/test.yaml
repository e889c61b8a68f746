{{- $name := print (include "convsvc.name" .) "-test" }}
{{- $role := print (include "convsvc.clusterName" .) ":test" }}
{{- $annotations := include "convsvc.hookAnnotations" (list 0 "test") | fromYaml }}
{{- $_ := set $annotations "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
# The pod proxy reaches every pod of the namespace, so this account exists only while the test runs.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "convsvc.metadata" (list . "-test") | nindent 2 }}
  annotations:
    {{- toYaml $annotations | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "convsvc.metadata" (list . "-test") | nindent 2 }}
  annotations:
    {{- toYaml $annotations | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [services], resourceNames: [{{ include "convsvc.name" . | quote }}], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  {{- with include "convsvc.configMap" . }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ quote . }}], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "convsvc.metadata" (list . "-test") | nindent 2 }}
  annotations:
    {{- toYaml $annotations | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $name }}, namespace: {{ quote .Release.Namespace }}}
{{- with .Values.crds }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $role }}
  labels:
    {{- include "convsvc.labels" $ | nindent 4 }}
  annotations:
    {{- toYaml $annotations | nindent 4 }}
rules:
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: {{ toJson . }}, verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $role }}
  labels:
    {{- include "convsvc.labels" $ | nindent 4 }}
  annotations:
    {{- toYaml $annotations | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "convsvc.metadata" (list . "-test") | nindent 2 }}
  annotations:
    {{- include "convsvc.hookAnnotations" (list 1 "test") | nindent 4 }}
    helm.sh/hook-output-log-policy: hook-failed
spec:
  {{- include "convsvc.hookJob" (list . "test") | nindent 2 }}
      serviceAccountName: {{ quote $name }}
      containers:
        - name: test
          {{- include "convsvc.container" . | nindent 10 }}
          args:
            - status
            - --wait
            {{- /* Within the Job's deadline, so that its log says what it waited for. */}}
            - --timeout=200s
            - --service={{ include "convsvc.service" . }}
