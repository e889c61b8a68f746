apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
# Stop, and do not write, if a sysctl of the host has another value than it wants.
protectKernelDefaults: true
resolvConf: ""
volumePluginDir: /var/lib/volume-plugins
# No image can be pulled again, so keep them all.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
authentication:
  x509: {clientCAFile: /run/node/ca.crt}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
