apiVersion: cloudsql.cloud.google.com/v1
kind: AuthProxyWorkload
metadata:
  name: shop
spec:
  authProxyContainer:
    rolloutStrategy: None
    telemetry:
      prometheus: true
  instances:
  - connectionString: shop:europe-north1:orders
    portEnvName: ORDERS_PORT
    psc: true
  - connectionString: shop:europe-north1:stock
    unixSocketPath: /sockets/stock
  workloadSelector:
    kind: Deployment
    name: shop
---
apiVersion: cloudsql.cloud.google.com/v1alpha1
kind: AuthProxyWorkload
metadata:
  name: shop
spec:
  authProxyContainer: {}
  instances:
  - connectionString: shop:europe-north1:orders
    portEnvName: ORDERS_PORT
  - connectionString: shop:europe-north1:stock
  workloadSelector:
    kind: Deployment
    name: shop
