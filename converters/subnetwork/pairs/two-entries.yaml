apiVersion: compute.gcp.upbound.io/v1beta1
kind: Subnetwork
metadata:
  name: backend
spec:
  forProvider:
    ipCidrRange: 10.20.16.0/20
    logConfig:
    - aggregationInterval: INTERVAL_5_SEC
    - aggregationInterval: INTERVAL_15_MIN
    region: europe-north1
  initProvider:
    logConfig: []
---
apiVersion: compute.gcp.upbound.io/v1beta2
kind: Subnetwork
metadata:
  name: backend
spec:
  forProvider:
    ipCidrRange: 10.20.16.0/20
    logConfig:
      aggregationInterval: INTERVAL_5_SEC
    region: europe-north1
  initProvider: {}
