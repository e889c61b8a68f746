{{/* Mistakes that involve two values, which the schema could only report obscurely. */}}
{{- define "convsvc.checks" -}}
{{- with .Values }}
{{- if and .hostNetwork (eq (int .ports.webhook) 10250) }}
{{- fail "hostNetwork: the kubelet holds port 10250 on every node. Fix: set ports.webhook to a free port, such as 9443, and let the control plane reach it" }}
{{- end }}
{{- if eq (int .ports.webhook) (int .ports.ops) }}
{{- fail "ports.webhook and ports.ops are the same. Fix: change one" }}
{{- end }}
{{- if eq (int .service.port) (int .ports.ops) }}
{{- fail "service.port and ports.ops are the same, and the Service has both. Fix: change one" }}
{{- end }}
{{- if not (or (include "convsvc.files" (list "" .converters.files)) .converters.existingConfigMap .converters.image .converters.bundled .upstreams) }}
{{- fail "no converter is set. Fix: add --set-file converters.files.widget.py=./widget.py, or set converters.existingConfigMap, converters.image or converters.bundled; or set upstreams, to keep a webhook that you have" }}
{{- end }}
{{- if and .converters.files .converters.existingConfigMap }}
{{- fail "converters.files and converters.existingConfigMap are both set. Fix: keep one" }}
{{- end }}
{{- if ne (eq .certificates.source "secret") (not (empty .certificates.secretName)) }}
{{- fail "certificates.source=secret and certificates.secretName go together. Fix: set both or neither" }}
{{- end }}
{{- range .pendingCrds }}
{{- if not (has . (include "convsvc.crds" $ | fromJsonArray)) }}
{{- fail (printf "pendingCrds has %s, and crds does not. Fix: list it in both" .) }}
{{- end }}
{{- end }}
{{- if and .guard.enabled (has "--no-guard" .extraArgs) }}
{{- fail "extraArgs has --no-guard, which would leave the guard's webhooks with no caBundle. Fix: set guard.enabled=false in its place" }}
{{- end }}
{{- if and .certificates.issuerRef (ne .certificates.source "cert-manager") }}
{{- fail "certificates.issuerRef is only for cert-manager. Fix: set certificates.source=cert-manager" }}
{{- end }}
{{- end }}
{{- end }}

{{/* A new name would delete the Service and the CA that wired CRDs depend on. */}}
{{- define "convsvc.checkName" -}}
{{- $selector := include "convsvc.selector" . | fromYaml }}
{{- $names := list }}
{{- range (lookup "v1" "Service" .Release.Namespace "").items }}
{{- $release := dig "annotations" "meta.helm.sh/release-name" "" .metadata }}
{{- if and (eq $release $.Release.Name) (deepEqual .spec.selector $selector) }}
{{- $names = append $names .metadata.name }}
{{- end }}
{{- end }}
{{- if and $names (not (has (include "convsvc.name" .) $names)) }}
{{- fail (printf "this would delete the Service %s, which wired CRDs call. Fix: set fullnameOverride=%s, or install a second release and move each CRD with `convsvc wire --take-over`" (first $names) (first $names)) }}
{{- end }}
{{- end }}
