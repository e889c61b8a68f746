{{- if .Values.guard.enabled }}
{{- $name := include "convsvc.guardName" . }}
{{- $service := dict "namespace" .Release.Namespace "name" (include "convsvc.name" .) "port" (int .Values.service.port) }}
{{- /* The file has the webhooks for one CRD, whose plural is PLURAL. The pods set each caBundle. */}}
{{- $file := .Files.Get "files/guard.yaml" | replace "NAMESPACE" $service.namespace | replace "NAME" $service.name }}
{{- range $kind, $webhooks := fromYaml $file }}
{{- range $webhook := $webhooks }}
{{- if has "PLURAL" (first $webhook.rules).resources }}
{{- $rules := list }}
{{- range include "convsvc.crds" $ | fromJsonArray }}
{{- $parts := splitn "." 2 . }}
{{- $rule := first $webhook.rules | toJson | replace "PLURAL" $parts._0 | fromJson }}
{{- $rules = append $rules (set $rule "apiGroups" (list $parts._1)) }}
{{- end }}
{{- $_ := set $webhook "rules" $rules }}
{{- end }}
{{- $_ := mergeOverwrite $webhook.clientConfig.service $service }}
{{- if eq $kind "ValidatingWebhookConfiguration" }}
{{- $_ := set $webhook "timeoutSeconds" (include "convsvc.guardTimeout" $ | int) }}
{{- end }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  labels:
    {{- include "convsvc.labels" $ | nindent 4 }}
    convsvc/guard: "true"
webhooks:
  {{- toYaml $webhooks | nindent 2 }}
{{- end }}
---
# RBAC cannot limit a patch to one field, and whoever may edit a webhook can read or change any write.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "convsvc.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  matchConditions:
    - name: by-the-pods
      expression: request.userInfo.username == 'system:serviceaccount:{{ $service.namespace }}:{{ $service.name }}'
  # Compare all keys but those that may change, so that fields of later releases are held too.
  variables:
    - name: pair
      expression: '[dyn(oldObject), dyn(object)]'
    - name: sameMetadata
      expression: >-
        variables.pair.all(a, variables.pair.all(b, a.metadata.all(key,
        key in ['generation', 'managedFields', 'resourceVersion']
        || key in b.metadata && a.metadata[key] == b.metadata[key])))
    - name: sameOrder
      expression: object.?webhooks.orValue([]).map(w, w.name) == oldObject.?webhooks.orValue([]).map(w, w.name)
    - name: sameWebhooks
      expression: >-
        variables.pair.all(a, variables.pair.all(b,
        a.?webhooks.orValue([]).all(v, b.webhooks.all(w, v.name != w.name
        || v.all(key, key == 'clientConfig' || key in w && v[key] == w[key])
        && v.clientConfig.all(key, key == 'caBundle'
        || key in w.clientConfig && v.clientConfig[key] == w.clientConfig[key])))))
  validations:
    - expression: >-
        request.operation == 'UPDATE' && request.name == '{{ $name }}'
        && variables.sameMetadata && variables.sameOrder && variables.sameWebhooks
      reason: Forbidden
      message: convsvc's pods may change only the caBundle of their own webhooks
---
{{ include "convsvc.policyBinding" (list . $name) }}
{{- end }}
