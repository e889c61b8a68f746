{{/* `crds` and those of `upstreams`, as JSON. */}}
{{- define "convsvc.crds" -}}
{{- $crds := .Values.crds | default list }}
{{- range .Values.upstreams }}
{{- $crds = append $crds .crd }}
{{- end }}
{{- uniq $crds | toJson }}
{{- end }}

{{/* An upstream's CRD keeps its own webhook until someone runs `wire --take-over`. */}}
{{- define "convsvc.pendingArgs" -}}
{{- $crds := .Values.pendingCrds | default list }}
{{- range .Values.upstreams }}
{{- $crds = append $crds .crd }}
{{- end }}
{{- range uniq $crds }}
- {{ print "--pending=" . | quote }}
{{- end }}
{{- end }}

{{- define "convsvc.upstreamArgs" -}}
{{- range .Values.upstreams }}
{{- $kind := print (splitn "." 2 .crd)._1 "/" .kind }}
- {{ print "--upstream=" $kind (empty .url | ternary "" (print "=" .url)) | quote }}
{{- if .caBundle }}
- {{ printf "--upstream-ca-file=%s=/etc/convsvc/upstreams/%s" $kind .crd | quote }}
{{- end }}
{{- with .caSecret }}
- {{ printf "--upstream-ca-secret=%s=%s/%s:%s" $kind .namespace .name (.key | default "ca.crt") | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* Each `caBundle`, as a ConfigMap's data. */}}
{{- define "convsvc.upstreamCas" -}}
{{- range .Values.upstreams }}
{{- if .caBundle }}
{{ quote .crd }}: {{ quote .caBundle }}
{{- end }}
{{- end }}
{{- end }}

{{/* A rule for a ClusterRole, if any is needed: the chart cannot know which Service a CRD names. */}}
{{- define "convsvc.upstreamServiceRule" -}}
{{- $needed := false }}
{{- range .Values.upstreams }}
{{- $needed = or $needed (empty .url) }}
{{- end }}
{{- if $needed }}
- {apiGroups: [""], resources: [services], verbs: [get]}
{{- end }}
{{- end }}

{{/* Where `upstreams` say that their webhooks are, as JSON. */}}
{{- define "convsvc.upstreamPlaces" -}}
{{- $places := dict }}
{{- range $upstream := .Values.upstreams }}
{{- with pick . "pods" "egress" }}
{{- $_ := set $places $upstream.crd . }}
{{- end }}
{{- end }}
{{- toJson $places }}
{{- end }}

{{/*
The same, with those that the running release has and this one drops: its pods go on calling them
until the rollout ends, so the way stays open for one more revision.
*/}}
{{- define "convsvc.openPlaces" -}}
{{- $running := lookup "networking.k8s.io/v1" "NetworkPolicy" .Release.Namespace (include "convsvc.name" .) }}
{{- $places := dig "metadata" "annotations" "convsvc/upstreams" "{}" $running | fromJson }}
{{- range $crd, $place := include "convsvc.upstreamPlaces" . | fromJson }}
{{- $_ := set $places $crd $place }}
{{- end }}
{{- toJson $places }}
{{- end }}

{{/* A NetworkPolicy's peer. Takes (list NAMESPACE LABELS). */}}
{{- define "convsvc.peer" -}}
{{- $namespace := dict "matchLabels" (dict "kubernetes.io/metadata.name" (first .)) }}
{{- dict "namespaceSelector" $namespace "podSelector" (dict "matchLabels" (last .)) | toJson }}
{{- end }}

{{/*
What the pods of one component need of the upstreams, beside their ClusterRole and their egress.
Takes (list $ COMPONENT SUFFIX ANNOTATIONS), where SUFFIX is that of the component's account.
*/}}
{{- define "convsvc.upstreamAccess" -}}
{{- $ := first . }}
{{- $component := index . 1 }}
{{- $account := include "convsvc.metadata" (list $ (index . 2)) | fromYaml }}
{{- $metadata := deepCopy $account }}
{{- with last . }}
{{- $_ := set $metadata "annotations" . }}
{{- end }}
{{- with include "convsvc.upstreamCas" $ }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ merge (dict "name" (print $account.name "-upstreams")) $metadata | toJson }}
data:
  {{- . | indent 2 }}
{{- end }}
{{- $secrets := dict }}
{{- range $.Values.upstreams }}
{{- with .caSecret }}
{{- $_ := set $secrets .namespace (append (get $secrets .namespace | default list) .name | uniq) }}
{{- end }}
{{- end }}
{{- $role := print (include "convsvc.clusterName" $) ":" $component ":upstream-ca" }}
{{- range $namespace, $names := $secrets }}
{{- $there := merge (dict "name" $role "namespace" $namespace) $metadata | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ $there }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson $names }}, verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ $there }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $account.name }}, namespace: {{ quote $account.namespace }}}
{{- end }}
{{- $ours := set (include "convsvc.selector" $ | fromYaml) "app.kubernetes.io/component" $component }}
{{- range $crd, $place := include "convsvc.openPlaces" $ | fromJson }}
{{- if dig "pods" "admit" false $place }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{- $name := join "." (list $account.name $account.namespace $crd) }}
metadata: {{ merge (dict "name" $name "namespace" $place.pods.namespace) $metadata | toJson }}
spec:
  podSelector: {matchLabels: {{ toJson $place.pods.labels }}}
  policyTypes: [Ingress]
  ingress:
    - from: [{{ include "convsvc.peer" (list $account.namespace $ours) }}]
      ports: [{port: {{ toJson $place.pods.port }}}]
{{- end }}
{{- end }}
{{- end }}

{{- define "convsvc.checkUpstreams" -}}
{{- $proxied := dict }}
{{- $policy := .Values.networkPolicy }}
{{- range .Values.upstreams }}
{{- $problem := "" }}
{{- $admit := dig "pods" "admit" false . }}
{{- if hasKey $proxied .crd }}
{{- $problem = "is listed twice. Fix: keep one" }}
{{- else if and .caBundle .caSecret }}
{{- $problem = "has both caBundle and caSecret. Fix: keep one" }}
{{- else if and .url (not .caBundle) (not .caSecret) }}
{{- $problem = "has a url and no CA to verify it with. Fix: set caBundle or caSecret, or leave url out to take both from the CRD" }}
{{- else if contains "PRIVATE KEY" (.caBundle | default "") }}
{{- $problem = "has a private key in caBundle, which would go into a ConfigMap. Fix: give only the CA's certificate" }}
{{- else if and .caBundle (not (contains "-----BEGIN CERTIFICATE-----" (toString .caBundle))) }}
{{- $problem = "has a caBundle that is not PEM. Fix: give the certificate's text with --set-file, and not its path or its base64" }}
{{- else if and $policy.enabled $policy.egress (not .pods) (not .egress) }}
{{- $problem = "cannot be reached, since networkPolicy.egress restricts egress and nothing says where its webhook is. Fix: set its pods to {namespace, labels, port}, or its egress to rules of your own" }}
{{- else if and $admit (or $.Values.hostNetwork (not $policy.enabled)) }}
{{- $problem = "has pods.admit, which needs networkPolicy.enabled and cannot select pods on the host network. Fix: admit convsvc in a policy of your own, and leave pods.admit out" }}
{{- end }}
{{- if $problem }}
{{- fail (printf "upstreams: %s %s" .crd $problem) }}
{{- end }}
{{- $_ := set $proxied .crd true }}
{{- end }}
{{- range (.Values.takeOver | default dict).crds }}
{{- if not (has . (include "convsvc.crds" $ | fromJsonArray)) }}
{{- fail (printf "takeOver.crds has %s, and neither crds nor upstreams does. Fix: list it in crds too" .) }}
{{- else if not $.Values.converters.preflight }}
{{- fail "takeOver.crds needs the preflight, which compares the two webhooks. Fix: set converters.preflight=true, or empty takeOver.crds to switch with no comparison" }}
{{- end }}
{{- end }}
{{- end }}
