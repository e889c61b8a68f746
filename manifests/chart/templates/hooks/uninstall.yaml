{{- define "convsvc.uninstallRules" }}
ClusterRole:
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list]}
{{- end }}

{{- if not .Values.uninstall.keepWiring }}
# The check lists every CRD, because one that was wired by hand, or taken out of `crds`, points here
# too. So it has an account of its own.
{{ include "convsvc.hookAccount" (list . "uninstall" (include "convsvc.hookAnnotations" (list 0 "pre-delete")) (include "convsvc.uninstallRules" .)) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "convsvc.metadata" (list . "-uninstall") | nindent 2 }}
  annotations:
    {{- include "convsvc.hookAnnotations" (list 1 "pre-delete") | nindent 4 }}
    helm.sh/hook-output-log-policy: hook-failed
spec:
  {{- include "convsvc.hookJob" (list . "uninstall") | nindent 2 }}
      containers:
        - name: uninstall
          {{- include "convsvc.container" . | nindent 10 }}
          args:
            - unwire
            - --check
            - --service={{ include "convsvc.service" . }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
{{- end }}
