# PID 1 of the node, in its folder. It ends, and the node with it, when its input closes.
set -eu
. "$(dirname "$0")/prepare.sh"
mkdir /run/node
mount --bind . /run/node
cd /run/node

start() {
  "$@" >"$1.log" 2>&1 </dev/null &
}
await() {
  until kubectl --kubeconfig=inside.kubeconfig "$@" >/dev/null 2>&1; do sleep 0.5; done
}

start containerd --config=containerd.toml
start etcd --data-dir=/var/lib/etcd --unsafe-no-fsync
start kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
  --advertise-address=10.250.0.1 --service-cluster-ip-range=10.96.0.0/16 \
  --tls-cert-file=tls.crt --tls-private-key-file=tls.key \
  --authorization-mode=RBAC --token-auth-file=tokens.csv \
  --service-account-issuer=https://kubernetes.default.svc \
  --service-account-key-file=tls.crt --service-account-signing-key-file=tls.key \
  --kubelet-preferred-address-types=InternalIP \
  --kubelet-client-certificate=tls.crt --kubelet-client-key=tls.key
await get --raw=/readyz

start kube-controller-manager --kubeconfig=inside.kubeconfig --leader-elect=false --secure-port=0 \
  --service-account-private-key-file=tls.key --root-ca-file=ca.crt \
  --flex-volume-plugin-dir=/var/lib/volume-plugins
start kube-scheduler --kubeconfig=inside.kubeconfig --leader-elect=false --secure-port=0
# Without CAP_SYS_RESOURCE it could not raise its limit on open files.
echo "maxOpenFiles: $(ulimit -Hn)" >>kubelet.yaml
start kubelet --kubeconfig=inside.kubeconfig --config=kubelet.yaml --node-ip=10.250.0.1
await get node node
start kube-proxy --config=kube-proxy.yaml

read -r _
