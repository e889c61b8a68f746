apiVersion: compute.gcp.upbound.io/v1beta2
kind: Subnetwork
metadata:
  name: batch
spec:
  forProvider:
    ipCidrRange: 10.20.32.0/20
    logConfig:
      metadata: CUSTOM_METADATA
      metadataFields:
      - src_vpc
      - dest_vpc
    region: asia-east1
  initProvider:
    logConfig:
      flowSampling: 0.1
status:
  atProvider:
    logConfig:
      flowSampling: 0.1
      metadata: CUSTOM_METADATA
      metadataFields:
      - src_vpc
      - dest_vpc
---
apiVersion: compute.gcp.upbound.io/v1beta1
kind: Subnetwork
metadata:
  name: batch
spec:
  forProvider:
    ipCidrRange: 10.20.32.0/20
    logConfig:
    - metadata: CUSTOM_METADATA
      metadataFields:
      - src_vpc
      - dest_vpc
    region: asia-east1
  initProvider:
    logConfig:
    - flowSampling: 0.1
status:
  atProvider:
    logConfig:
    - flowSampling: 0.1
      metadata: CUSTOM_METADATA
      metadataFields:
      - src_vpc
      - dest_vpc
