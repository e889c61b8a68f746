"""How each program of the sandbox is started: quickly, idling cheaply, and on loopback alone."""

TOKENS = "tokens.csv"
CERTIFICATE = "apiserver.crt"  # The API server writes it, with its CA, at its first start.

# etcd listens on sockets in the private folder, so it needs no port and admits no other user.
# It wants their names in the form host:port.
_CLIENTS = "unix://etcd:1"
_PEERS = "unix://etcd:2"

ETCD = (
    "--data-dir=etcd",
    f"--listen-client-urls={_CLIENTS}",
    f"--advertise-client-urls={_CLIENTS}",
    f"--listen-peer-urls={_PEERS}",
    f"--initial-advertise-peer-urls={_PEERS}",
    f"--initial-cluster=default={_PEERS}",
    "--unsafe-no-fsync",
)

API_SERVER = (
    f"--etcd-servers={_CLIENTS}",
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--endpoint-reconciler-type=none",  # An endpoint may not be a loopback address.
    "--permit-port-sharing",  # The sandbox holds the port, so that it survives a restart.
    # Services get loopback addresses, so the API server reaches a local process through a Service
    # with no kube-proxy, and never dials another machine. A /12 is the largest range it accepts.
    "--service-cluster-ip-range=127.64.0.0/12",
    "--cert-dir=.",
    f"--token-auth-file={TOKENS}",
    "--authorization-mode=RBAC",
    "--service-account-issuer=https://kubernetes.default.svc",
    "--service-account-key-file=tls.crt",  # A pair that the sandbox writes, for tokens alone.
    "--service-account-signing-key-file=tls.key",
    # No controller makes each namespace's default ServiceAccount, which this plugin asks of a Pod.
    "--disable-admission-plugins=ServiceAccount",
    "--enable-priority-and-fairness=false",
    "--profiling=false",
)

CONTROLLERS = ("namespace", "garbagecollector", "clusterrole-aggregation")
CONTROLLER_MANAGER = ("--leader-elect=false", "--secure-port=0")
