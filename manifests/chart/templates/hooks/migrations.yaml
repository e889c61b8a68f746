{{- define "convsvc.migrateRules" }}
ClusterRole:
  {{- range .Values.migrations.jobs }}
  {{- $crd := splitn "." 2 .crd }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [{{ .crd | quote }}]
    verbs: [get, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions/status]
    resourceNames: [{{ .crd | quote }}]
    verbs: [patch]
  - apiGroups: [{{ $crd._1 | quote }}]
    resources: [{{ $crd._0 | quote }}, {{ print $crd._0 "/status" | quote }}]
    verbs: [get, list, patch]
  {{- if or .retire .keep }}
  # Any object may name an old version as its owner's, and Helm keeps releases in these two.
  - {apiGroups: ["*"], resources: ["*"], verbs: [list]}
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get]}
  {{- end }}
  {{- if or .keep .handBack }}
  # `unwire` takes the CRD out of the guard.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [get, list]
  {{- if $.Values.guard.enabled }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ include "convsvc.guardName" $ | quote }}]
    verbs: [patch]
  {{- end }}
  {{- end }}
  {{- if .handBack }}
  # A temporary canary tests the former webhook, and its name is random.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [create, get, delete]}
  - {apiGroups: ["*"], resources: [conversioncanaries], verbs: [create]}
  {{- end }}
  {{- end }}
{{- end }}

{{- with .Values.migrations.jobs }}
{{- $name := print (include "convsvc.name" $) "-migrate" }}
# These rights are wide, so they have an account of their own.
{{ include "convsvc.hookAccount" (list $ "migrate" (include "convsvc.hookAnnotations" (list 0 "post-upgrade")) (include "convsvc.migrateRules" $)) }}
{{- if $.Values.guard.enabled }}
{{- $policy := print "migrate." (include "convsvc.canaryGroup" $) }}
{{- $annotations := include "convsvc.hookAnnotations" (list -1 "post-upgrade") | include "convsvc.whileHookRuns" | fromYaml }}
---
# Whoever may edit a webhook can read or change any write, so the Jobs may only narrow the guard.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $policy }}
  labels:
    {{- include "convsvc.labels" $ | nindent 4 }}
  annotations:
    {{- toYaml $annotations | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  matchConditions:
    - name: by-the-jobs
      expression: request.userInfo.username == 'system:serviceaccount:{{ $.Release.Namespace }}:{{ $name }}'
  variables:
    - name: pair
      expression: '[dyn(oldObject), dyn(object)]'
  validations:
    - expression: >-
        variables.pair.all(a, variables.pair.all(b, a.metadata.all(key,
        key in ['generation', 'managedFields', 'resourceVersion']
        || key in b.metadata && a.metadata[key] == b.metadata[key])))
        && variables.pair[1].?webhooks.orValue([]).all(new, variables.pair[0].webhooks.exists(old,
        new.?rules.orValue([]).all(rule, rule in old.rules)
        && [old, new].all(a, [old, new].all(b, a.all(key,
        key in ['rules', 'matchConditions'] || key in b && a[key] == b[key])))))
      reason: Forbidden
      message: convsvc's Jobs may only take CRDs out of the guard
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $policy }}
  labels:
    {{- include "convsvc.labels" $ | nindent 4 }}
  annotations:
    {{- toYaml $annotations | nindent 4 }}
spec:
  policyName: {{ $policy }}
  validationActions: [Deny]
{{- end }}
{{- range $index, $job := . }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "convsvc.metadata" (list $ (print "-migrate-" $index)) | nindent 2 }}
  annotations:
    {{- include "convsvc.hookAnnotations" (list (add1 $index) "post-upgrade") | nindent 4 }}
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  {{- include "convsvc.hookJob" (list $ "migrate" $.Values.migrations.deadlineSeconds) | nindent 2 }}
      containers:
        - name: migrate
          {{- include "convsvc.container" $ | nindent 10 }}
          args:
            - {{ or .keep .handBack | empty | ternary "migrate" "unwire" }}
            - {{ .crd | quote }}
            {{- range .retire }}
            - {{ print "--retire=" . | quote }}
            {{- end }}
            {{- with .keep }}
            - {{ print "--keep=" . | quote }}
            {{- end }}
            {{- range .args }}
            - {{ quote . }}
            {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
{{- end }}
{{- end }}
