apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: backups.vendor.example.com
spec:
  group: vendor.example.com
  scope: Cluster
  names: {kind: Backup, plural: backups}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {cron: {type: string}}}
    - name: v2
      served: true
      storage: false
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {schedule: {type: string}}}
---
apiVersion: vendor.example.com/v1
kind: Backup
metadata:
  name: nightly
spec:
  cron: 0 3 * * *
