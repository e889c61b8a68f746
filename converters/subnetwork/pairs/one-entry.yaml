apiVersion: compute.gcp.upbound.io/v1beta1
kind: Subnetwork
metadata:
  name: frontend
spec:
  forProvider:
    ipCidrRange: 10.20.0.0/20
    logConfig:
    - aggregationInterval: INTERVAL_30_SEC
      flowSampling: 0.5
    region: europe-north1
---
apiVersion: compute.gcp.upbound.io/v1beta2
kind: Subnetwork
metadata:
  name: frontend
spec:
  forProvider:
    ipCidrRange: 10.20.0.0/20
    logConfig:
      aggregationInterval: INTERVAL_30_SEC
      flowSampling: 0.5
    region: europe-north1
