{{- if .Values.conversionPolicy.enabled }}
{{- $name := print "conversion." (include "convsvc.canaryGroup" .) }}
{{- $service := printf "{namespace: %q, name: %q, port: %d, path: /convert}" .Release.Namespace (include "convsvc.name" .) (int .Values.service.port) }}
# A CRD that is replaced without spec.conversion falls to None, where any write destroys fields.
# A repair would come too late, so the API server refuses that update. It needs no pod to do so.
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
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [customresourcedefinitions]
    excludeResourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [customresourcedefinitions]
        # The canary has no objects to lose. It also keeps this list from being empty, which means all.
        resourceNames:
          - conversioncanaries.{{ include "convsvc.canaryGroup" . }}
          {{- range .Values.conversionPolicy.exempt }}
          - {{ quote . }}
          {{- end }}
  matchConditions:
    - name: points-here
      expression: >-
        oldObject.spec.?conversion.?webhook.?clientConfig.?service.optMap(s,
        s['namespace'] == {{ squote .Release.Namespace }} && s.name == {{ include "convsvc.name" . | squote }}).orValue(false)
    - name: loses-its-webhook
      expression: object.spec.conversion.strategy != 'Webhook'
    - name: not-being-deleted
      expression: '!has(oldObject.metadata.deletionTimestamp)'
  variables:
    - name: needsNoConversion
      expression: >-
        object.spec.versions.filter(v,
        v.served || v.storage || v.name in oldObject.status.storedVersions).size() == 1
    # An annotation that arrives together with several served versions is left over in a manifest.
    - name: unwired
      expression: >-
        object.metadata.?annotations[?'convsvc/unwired'].hasValue()
        && (oldObject.metadata.?annotations[?'convsvc/unwired'].hasValue()
        || object.spec.versions.filter(v, v.served).size() <= 1)
  validations:
    - expression: variables.needsNoConversion || variables.unwired
      reason: Invalid
      message: >-
        this update would set the conversion strategy to None, under which any write destroys the
        fields that differ between versions. Fix: to take the webhook off, run convsvc unwire;
        otherwise put this under spec in the CRD's manifest:
        conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1],
        clientConfig: {service: {{ $service }}}}}
---
{{ include "convsvc.policyBinding" (list . $name) }}
{{- end }}
