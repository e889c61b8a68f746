apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: /run/node/inside.kubeconfig}
mode: iptables
clusterCIDR: 10.244.0.0/24
oomScoreAdj: 0
# The zeros leave the host's conntrack table as it is.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
