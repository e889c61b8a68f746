apiVersion: example.com/v1
kind: Widget
metadata: {name: shop}
spec:
  hostPort: db:5432
  image: shop:1.4
  tls: [{secretName: shop-tls}]
---
apiVersion: example.com/v2
kind: Widget
metadata: {name: shop}
spec:
  host: db
  port: 5432
  imageRef: shop:1.4
  tls: {secretName: shop-tls}
