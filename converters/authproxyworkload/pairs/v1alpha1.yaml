apiVersion: cloudsql.cloud.google.com/v1alpha1
kind: AuthProxyWorkload
metadata:
  name: billing
spec:
  instances:
  - connectionString: shop:europe-north1:ledger
    port: 5432
  workloadSelector:
    kind: StatefulSet
    name: billing
    namespace: finance
---
apiVersion: cloudsql.cloud.google.com/v1
kind: AuthProxyWorkload
metadata:
  name: billing
spec:
  instances:
  - connectionString: shop:europe-north1:ledger
    port: 5432
  workloadSelector:
    kind: StatefulSet
    name: billing
