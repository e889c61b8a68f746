# Generated from the chart by `make manifests`. Do not edit.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: convsvc-ca
  namespace: convsvc-system
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
spec:
  isCA: true
  commonName: convsvc-ca
  secretName: convsvc-ca
  duration: 87600h
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Never
  issuerRef:
    name: convsvc-self-signed
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: convsvc
  namespace: convsvc-system
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
spec:
  secretName: convsvc-tls
  dnsNames:
  - convsvc.convsvc-system.svc
  usages:
  - digital signature
  - server auth
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Always
  issuerRef:
    name: convsvc-ca
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: convsvc-self-signed
  namespace: convsvc-system
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: convsvc-ca
  namespace: convsvc-system
  labels:
    app.kubernetes.io/name: convsvc
    app.kubernetes.io/instance: convsvc
    app.kubernetes.io/version: 0.2.0
spec:
  ca:
    secretName: convsvc-ca
