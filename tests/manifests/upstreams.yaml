# An upstream of each sort, and no converter.
upstreams:
  - crd: tasks.tekton.dev
    kind: Task
    caSecret: {namespace: default, name: webhook-certs, key: ca-cert.pem}
    pods: {namespace: default, labels: {app: "true"}, port: 8443, admit: true}
  - crd: pipelines.tekton.dev
    kind: Pipeline
    caSecret: {namespace: default, name: webhook-certs}
    pods: {namespace: default, labels: {app: pipelines}, port: https-webhook}
  - crd: kilns.example.com
    kind: Kiln
    url: https://192.0.2.7:9443/a=b,c:'{d}'
    caBundle: |
      # {{ .Values }}: "text"
      -----BEGIN CERTIFICATE-----
      -----END CERTIFICATE-----
    egress: [{to: [{ipBlock: {cidr: 192.0.2.7/32}}]}]
networkPolicy:
  egress: [{ports: [{port: 6443}]}]
