{{/* Enforces the ValidatingAdmissionPolicy of the same name. Takes (list $ NAME). */}}
{{- define "convsvc.policyBinding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ last . }}
  labels:
    {{- include "convsvc.labels" (first .) | nindent 4 }}
spec:
  policyName: {{ last . }}
  validationActions: [Deny]
{{- end }}

{{/*
Fail, and do not leave the two out silently: without a cluster Helm only assumes a version.
The guard needs a policy too, since nothing else can limit the pods to a webhook's caBundle.
*/}}
{{- define "convsvc.checkPolicies" -}}
{{- $version := .Capabilities.KubeVersion.Version }}
{{- if and (or .Values.guard.enabled .Values.conversionPolicy.enabled) (semverCompare "<1.30.0-0" $version) }}
{{- fail (printf "Kubernetes %s has no ValidatingAdmissionPolicy, which the guard and the conversion policy need. Without them, one bad write can freeze a kind, and replacing a CRD can destroy fields. Fix: use Kubernetes 1.30 or newer (with helm template, pass --kube-version), or accept that with --set guard.enabled=false,conversionPolicy.enabled=false" $version) }}
{{- end }}
{{- end }}
