# Generated from the chart by `make manifests`. Do not edit.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../base
- resources.yaml
patches:
- target:
    kind: Secret
    name: convsvc-certs
  patch: |
    $patch: delete
    kind: Secret
    metadata:
      name: convsvc-certs
- target:
    kind: Role
    name: convsvc
  patch: |
    - op: replace
      path: /rules
      value:
      - apiGroups:
        - ''
        resources:
        - events
        verbs:
        - create
      - apiGroups:
        - discovery.k8s.io
        resources:
        - endpointslices
        verbs:
        - list
- target:
    kind: Deployment
    name: convsvc
  patch: |
    - op: replace
      path: /spec/template/spec/containers/0/args/9
      value: --cert-dir=/etc/convsvc/tls
    - op: add
      path: /spec/template/spec/containers/0/volumeMounts/-
      value:
        name: tls
        mountPath: /etc/convsvc/tls
        readOnly: true
    - op: add
      path: /spec/template/spec/volumes/-
      value:
        name: tls
        secret:
          secretName: convsvc-tls
