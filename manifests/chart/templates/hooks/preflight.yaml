{{- define "convsvc.preflightRules" }}
ClusterRole:
  # One that was wired by hand, or taken out of `crds`, points here too.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list]}
  # The canary tells which kinds the running pods pass to an upstream.
  - {apiGroups: [{{ include "convsvc.canaryGroup" . }}], resources: [conversioncanaries], verbs: [create]}
  {{- include "convsvc.upstreamServiceRule" . | indent 2 }}
  {{- $takeOver := .Values.takeOver | default dict }}
  {{- range dig "compare" true $takeOver | ternary $takeOver.crds list }}
  {{- $crd := splitn "." 2 . }}
  # The comparison writes only in dry runs, which RBAC cannot tell from other writes.
  - apiGroups: [{{ quote $crd._1 }}]
    resources: [{{ quote $crd._0 }}, {{ print $crd._0 "/status" | quote }}]
    verbs: [get, list, create, update, patch]
  {{- end }}
Role:
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ include "convsvc.name" . | quote }}], verbs: [get]}
  {{- if .Values.replicas }}
  - {apiGroups: [apps], resources: [deployments/scale], resourceNames: [{{ include "convsvc.name" . | quote }}], verbs: [patch]}
  {{- end }}
{{- end }}

{{- if .Values.converters.preflight }}
{{- /* A rollback runs the hooks of the revision that it goes back to, with that one's converters. */}}
{{- $events := "pre-install,pre-upgrade,pre-rollback" }}
{{- $annotations := include "convsvc.hookAnnotations" (list 0 $events) }}
{{ include "convsvc.hookAccount" (list . "preflight" $annotations (include "convsvc.preflightRules" .)) }}
{{- include "convsvc.upstreamAccess" (list . "preflight" "-preflight" (include "convsvc.whileHookRuns" $annotations | fromYaml)) }}
---
{{- if .Values.networkPolicy.enabled }}
# The new policy, so that the port is tried as the new pods would have it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "convsvc.metadata" (list . "-preflight") | nindent 2 }}
  annotations:
    {{- $annotations | nindent 4 }}
spec:
  {{- include "convsvc.networkPolicy" (list . "In") | nindent 2 }}
---
{{- end }}
{{- $configMap := include "convsvc.configMap" . }}
{{- if and $configMap (not .Values.converters.existingConfigMap) }}
{{- $configMap = print (include "convsvc.name" .) "-preflight" }}
# The new converters, apart from the ConfigMap that the running pods have mounted.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "convsvc.metadata" (list . "-preflight") | nindent 2 }}
  annotations:
    {{- $annotations | nindent 4 }}
{{- with include "convsvc.files" (list "" .Values.converters.files) }}
data:
  {{- . | indent 2 }}
{{- end }}
---
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "convsvc.metadata" (list . "-preflight") | nindent 2 }}
  annotations:
    {{- include "convsvc.hookAnnotations" (list 1 $events) | nindent 4 }}
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  {{- include "convsvc.hookJob" (list . "preflight") | nindent 2 }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      containers:
        - name: preflight
          {{- $container := include "convsvc.container" . | fromYaml }}
          {{- $pod := dict "name" "CONVSVC_POD" "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.name")) }}
          {{- set $container "env" (append ($container.env | default list) $pod) | toYaml | nindent 10 }}
          args:
            {{- include "convsvc.serveArgs" . | nindent 12 }}
            - --preflight
            {{- with .Values.replicas }}
            - --replicas={{ . }}
            {{- end }}
            {{- include "convsvc.pendingArgs" . | indent 12 }}
            {{- with .Values.takeOver }}
            {{- range .accept }}
            - {{ print "--accept-difference=" . | quote }}
            {{- end }}
            {{- if not (dig "compare" true .) }}
            - --no-comparison
            {{- end }}
            {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $configMap }}
            - {name: converters, mountPath: /etc/convsvc/converters, readOnly: true}
            {{- end }}
            {{- if .Values.certificates.secretName }}
            - {name: tls, mountPath: /etc/convsvc/tls, readOnly: true}
            {{- end }}
            {{- if include "convsvc.upstreamCas" . }}
            - {name: upstreams, mountPath: /etc/convsvc/upstreams, readOnly: true}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        {{- if include "convsvc.upstreamCas" . }}
        - name: upstreams
          configMap:
            name: {{ include "convsvc.name" . }}-preflight-upstreams
        {{- end }}
        {{- if $configMap }}
        - name: converters
          configMap:
            name: {{ $configMap | quote }}
        {{- end }}
        {{- with .Values.certificates.secretName }}
        # Optional, so that a wrong name is in the report and does not keep the pod from starting.
        - name: tls
          secret: {secretName: {{ quote . }}, optional: true}
        {{- end }}
{{- end }}
