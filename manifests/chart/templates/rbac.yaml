{{- $name := include "convsvc.name" . -}}
{{- $clusterName := include "convsvc.clusterName" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "convsvc.metadata" (list . "") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName | quote }}
  labels:
    {{- include "convsvc.labels" . | nindent 4 }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - conversioncanaries.{{ include "convsvc.canaryGroup" . }}
      {{- range include "convsvc.crds" . | fromJsonArray }}
      - {{ quote . }}
      {{- end }}
    verbs: [get, list, watch, patch]
  # Canaries are created only in dry runs.
  - apiGroups: [{{ include "convsvc.canaryGroup" . }}]
    resources: [conversioncanaries]
    verbs: [create]
  {{- if .Values.guard.enabled }}
  # The policy in guard.yaml limits the patch to the caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ include "convsvc.guardName" . }}]
    verbs: [get, list, watch, patch]
  {{- end }}
  {{- include "convsvc.upstreamServiceRule" . | indent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName | quote }}
  labels:
    {{- include "convsvc.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $clusterName | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ $name | quote }}
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "convsvc.metadata" (list . "") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To count the ready replicas, all of which must have a converter before its CRD is wired.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  {{- if eq .Values.certificates.source "managed" }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "convsvc.certificateSecret" . }}]
    # create and patch restore the Secret if it is deleted.
    verbs: [get, list, watch, update, create, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "convsvc.metadata" (list . "") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ $name | quote }}
    namespace: {{ .Release.Namespace | quote }}
