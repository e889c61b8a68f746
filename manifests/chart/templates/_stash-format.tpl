{{/*
Pods that write different stash formats erase each other's stashes, so they must never answer
together. The format is therefore in the Deployment's selector, which is immutable: an upgrade or a
rollback to another format fails until the Deployment has been deleted. It is not in the Service's
selector, so that the running pods serve on after such a failure.
*/}}
{{- define "convsvc.stashFormat" -}}
2
{{- end }}

{{/* Stops Helm before it changes anything, also while pods of a deleted Deployment still drain. */}}
{{- define "convsvc.checkStashFormat" -}}
{{- $name := include "convsvc.name" . }}
{{- $selector := include "convsvc.selector" . | fromYaml }}
{{- $found := dict }}
{{- with lookup "apps/v1" "Deployment" .Release.Namespace $name }}
{{- $_ := set $found (print "deployment/" $name) .spec.selector.matchLabels }}
{{- end }}
{{- range (lookup "v1" "Pod" .Release.Namespace "").items }}
{{- $labels := .metadata.labels | default dict }}
{{- if deepEqual $labels (merge (dict) $selector $labels) }}
{{- $_ := set $found (print "pod/" .metadata.name) $labels }}
{{- end }}
{{- end }}
{{- range $object, $labels := $found }}
{{- if ne (get $labels "convsvc/stash-format") (include "convsvc.stashFormat" $) }}
{{- fail (printf "%s writes another stash format, and must not answer together with this release. Fix: read CHANGELOG.md, run `kubectl delete deployment %s -n %s --cascade=foreground`, and try again once its pods are gone" $object $name $.Release.Namespace) }}
{{- end }}
{{- end }}
{{- end }}
