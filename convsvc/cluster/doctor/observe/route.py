"""The network between the API server and a webhook's pods, as far as the cluster shows it."""

from dataclasses import dataclass, field

from convsvc.cluster.doctor.observe.state import ClusterCache, WebhookState, checking
from convsvc.kube.crd import ServiceRef
from convsvc.kube.pods import pod_selector, port_number
from convsvc.kube.values import JsonObject

_AGENTS = "/api/v1/namespaces/kube-system"


@dataclass
class NetworkRoute:
    """What a call passes on its way to the pods. A part that may not be read is left empty."""

    service: ServiceRef
    # The port on the pods, not on the Service, since that is the one that firewalls see.
    port: int
    selector: dict[str, str]
    pods: list[JsonObject]
    platform: str | None = None  # "gke", "eks", "aks", "other", or None if nothing shows it.
    policies: list[JsonObject] = field(default_factory=list)
    daemon_sets: list[JsonObject] = field(default_factory=list)
    addresses: list[str] = field(default_factory=list)
    # With Konnectivity, calls leave these pods, and not the control plane.
    agents: list[JsonObject] = field(default_factory=list)
    agents_namespace_labels: dict[str, str] = field(default_factory=dict)


async def find_route(state: WebhookState, ref: ServiceRef) -> NetworkRoute | None:
    """Read the route, or return None if it ends at the Service, which other checks report."""
    cache, skipped = state.cache, state.skipped
    service = None
    with checking("what blocks the webhook", skipped):
        service = await cache.find(ref.api_path)
    if service is None or ref.port not in tcp_ports(service):
        return None
    pods = []
    if selector := pod_selector(service):
        with checking("the webhook's pods", skipped):
            pods = await cache.items(f"/api/v1/namespaces/{ref.namespace}/pods", selector)
    port = port_number(pods, tcp_ports(service)[ref.port]["targetPort"])
    if port is None:
        return None
    route = NetworkRoute(ref, port, service["spec"].get("selector", {}), pods)

    with checking("the webhook's addresses", skipped):
        endpoints = await endpoints_of(cache, ref, service)
        route.addresses = [address for each in endpoints for address in each["addresses"]]
    with checking("Konnectivity", skipped):
        for key in ("app", "k8s-app"):  # On AKS, and on GKE.
            route.agents += await cache.items(f"{_AGENTS}/pods", f"{key}=konnectivity-agent")
        if route.agents and (namespace := await cache.find(_AGENTS)):
            route.agents_namespace_labels = namespace["metadata"]["labels"]
    with checking("the platform", skipped):
        route.platform = await _platform(cache)
    with checking("NetworkPolicies", skipped):
        path = f"/apis/networking.k8s.io/v1/namespaces/{ref.namespace}/networkpolicies"
        route.policies = await cache.items(path)
    if route.platform == "eks":
        with checking("the network plugin", skipped):
            route.daemon_sets = await cache.items("/apis/apps/v1/daemonsets")
    return route


async def endpoints_of(
    cache: ClusterCache, ref: ServiceRef, service: JsonObject
) -> list[JsonObject]:
    """Return the endpoints, ready or not, behind a Service's port."""
    path = f"/apis/discovery.k8s.io/v1/namespaces/{ref.namespace}/endpointslices"
    name = tcp_ports(service)[ref.port].get("name", "")
    endpoints: list[JsonObject] = []
    for each in await cache.items(path, f"kubernetes.io/service-name={ref.name}"):
        if name in [port.get("name", "") for port in each.get("ports") or []]:
            endpoints += each.get("endpoints") or []
    return endpoints


def tcp_ports(service: JsonObject) -> dict[int, JsonObject]:
    return {p["port"]: p for p in service["spec"].get("ports", []) if p["protocol"] == "TCP"}


async def _platform(cache: ClusterCache) -> str | None:
    # The version comes first, since any account may read it.
    version = (await cache.find("/version") or {}).get("gitVersion", "")
    if "-gke." in version or "-eks-" in version:
        return "gke" if "-gke." in version else "eks"
    if (node := await cache.first("/api/v1/nodes")) is None:
        return None
    labels = node["metadata"].get("labels", {})
    if "cloud.google.com/gke-nodepool" in labels:
        return "gke"
    if "kubernetes.azure.com/cluster" in labels:
        return "aks"
    return "eks" if any(key.startswith("eks.amazonaws.com/") for key in labels) else "other"
