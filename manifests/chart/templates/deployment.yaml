{{- include "convsvc.checks" . -}}
{{- include "convsvc.checkUpstreams" . -}}
{{- include "convsvc.checkName" . -}}
{{- include "convsvc.checkPolicies" . -}}
{{- include "convsvc.checkStashFormat" . -}}
{{- $configMap := include "convsvc.configMap" . -}}
{{- $managed := eq .Values.certificates.source "managed" -}}
{{- $selector := include "convsvc.selector" . | fromYaml -}}
{{- $_ := set $selector "convsvc/stash-format" (include "convsvc.stashFormat" .) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "convsvc.metadata" (list . "") | nindent 2 }}
spec:
  {{- with .Values.replicas }}
  replicas: {{ . }}
  {{- end }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "convsvc.labels" . | fromYaml) $selector .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* The API server is outside the mesh, so a sidecar that wants mutual TLS would refuse it. */}}
        {{- $port := .Values.ports.webhook | int | toString }}
        {{- $mesh := dict "traffic.sidecar.istio.io/excludeInboundPorts" $port "config.linkerd.io/skip-inbound-ports" $port }}
        {{- mergeOverwrite $mesh .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "convsvc.name" . | quote }}
      {{- include "convsvc.pod" . | nindent 6 }}
      # The drain delay, then the API server's 30 s limit for a call in flight, and 5 s to exit.
      terminationGracePeriodSeconds: {{ add .Values.drainDelaySeconds 35 }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- range .Values.topologySpreadConstraints }}
        {{- $ours := dict "labelSelector" (dict "matchLabels" $selector) "matchLabelKeys" (list "pod-template-hash") }}
        - {{ hasKey . "labelSelector" | ternary . (merge (dict) . $ours) | toYaml | indent 10 | trim }}
        {{- end }}
      containers:
        - name: convsvc
          {{- include "convsvc.container" . | nindent 10 }}
          args:
            {{- include "convsvc.serveArgs" . | nindent 12 }}
          ports:
            - name: https
              containerPort: {{ .Values.ports.webhook }}
            - name: ops
              containerPort: {{ .Values.ports.ops }}
          # A minute for Python to start on a starved node.
          startupProbe:
            httpGet: {path: /livez, port: ops}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 60
          # Slow to restart: a restart loses the calls in flight, and the API server retries none.
          livenessProbe:
            httpGet: {path: /livez, port: ops}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Quick to admit a pod, and one slow answer does not take it out.
          readinessProbe:
            httpGet: {path: /readyz, port: ops}
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 3
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $configMap }}
            - {name: converters, mountPath: /etc/convsvc/converters, readOnly: true}
            {{- end }}
            {{- if not $managed }}
            - {name: tls, mountPath: /etc/convsvc/tls, readOnly: true}
            {{- end }}
            {{- if include "convsvc.upstreamCas" . }}
            - {name: upstreams, mountPath: /etc/convsvc/upstreams, readOnly: true}
            {{- end }}
      volumes:
        # Scratch space for converters. In memory, or the cluster autoscaler would not move the pod.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        {{- if include "convsvc.upstreamCas" . }}
        - name: upstreams
          configMap:
            name: {{ include "convsvc.name" . }}-upstreams
        {{- end }}
        {{- if $configMap }}
        - name: converters
          configMap:
            name: {{ $configMap | quote }}
        {{- end }}
        {{- if not $managed }}
        - name: tls
          secret:
            secretName: {{ include "convsvc.certificateSecret" . | quote }}
        {{- end }}
