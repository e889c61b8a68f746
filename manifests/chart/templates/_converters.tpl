{{/*
The entries of converters.files, as a ConfigMap's data. Takes (list PREFIX FILES).
Helm reads `--set-file converters.files.a.py=...` as {a: {py: ...}}, so nested keys are joined again.
*/}}
{{- define "convsvc.files" -}}
{{- $prefix := first . -}}
{{- range $key, $value := last . }}
{{- $name := print $prefix $key }}
{{- if kindIs "map" $value }}
{{- include "convsvc.files" (list (print $name ".") $value) }}
{{- else if kindIs "invalid" $value }}
{{- /* null takes a file away in an upgrade. */}}
{{- else if not (regexMatch "^[A-Za-z0-9_][-A-Za-z0-9_.]*\\.[A-Za-z0-9]+$" $name) }}
{{- fail (printf "converters.files: %q is not a file name. Fix: use a name with an extension and no folder, such as widget.py" $name) }}
{{- else if regexMatch "^[^\\s]+\\.(py|ya?ml|json)$" $value }}
{{- fail (printf "converters.files: %s holds a path, not a file's text. Fix: use --set-file, not --set" $name) }}
{{- else if regexMatch `[\x00\x{FFFD}]` $value }}
{{- fail (printf "converters.files: %s is not UTF-8 text, which a ConfigMap needs. Fix: save it as UTF-8" $name) }}
{{- else }}
{{ $name | quote }}: {{ quote $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* The ConfigMap to mount; none when all converters are in the image. */}}
{{- define "convsvc.configMap" -}}
{{- with .Values.converters -}}
{{- if .existingConfigMap -}}
{{ .existingConfigMap }}
{{- else if .files -}}
{{ include "convsvc.name" $ }}-converters
{{- end -}}
{{- end -}}
{{- end }}

{{/* The arguments of the pods, which the preflight has too. */}}
{{- define "convsvc.serveArgs" -}}
- serve
- --port={{ .Values.ports.webhook }}
- --ops-port={{ .Values.ports.ops }}
- --drain-delay={{ .Values.drainDelaySeconds }}
- --log-level={{ .Values.logLevel }}
{{- /* An image that writes another stash format, such as one pinned by its tag, refuses this. */}}
- --stash-format={{ include "convsvc.stashFormat" . }}
- --timeout={{ .Values.timeout }}
{{- if include "convsvc.configMap" . }}
- --converters=/etc/convsvc/converters
{{- end }}
{{- if .Values.converters.image }}
- --converters=/converters
{{- end }}
{{- if .Values.converters.bundled }}
- --bundled
{{- end }}
{{- include "convsvc.upstreamArgs" . }}
{{- range .Values.quarantine }}
- {{ print "--quarantine=" . | quote }}
{{- end }}
{{- /* Old pods share a ConfigMap, so there one bad file would leave no pod that can restart. */}}
{{- if and (or .Values.converters.image .Values.converters.bundled) (not (include "convsvc.configMap" .)) }}
- --require-all
{{- end }}
- --service={{ include "convsvc.service" . }}:{{ .Values.service.port }}
{{- if eq .Values.certificates.source "managed" }}
- --cert-secret={{ include "convsvc.certificateSecret" . }}
{{- else }}
- --cert-dir=/etc/convsvc/tls
{{- end }}
{{- if not .Values.guard.enabled }}
- --no-guard
{{- end }}
{{- range include "convsvc.crds" . | fromJsonArray }}
- {{ print "--wire=" . | quote }}
{{- end }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{/* Whole seconds, above `timeout` so that the pods' own answer arrives first. Kubernetes allows 30. */}}
{{- define "convsvc.guardTimeout" -}}
{{- $seconds := 0.0 }}
{{- range regexFindAll "[0-9.]+[a-z]*" (toString .Values.timeout) -1 }}
{{- $unit := get (dict "ms" 0.001 "s" 1 "" 1 "m" 60) (regexFind "[a-z]+" .) }}
{{- $seconds = addf $seconds (mulf (regexFind "[0-9.]+" .) $unit) }}
{{- end }}
{{- min (add1 (ceil $seconds)) 30 }}
{{- end }}
