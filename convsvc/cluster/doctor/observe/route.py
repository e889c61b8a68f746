"""The network between the API server and a webhook's pods, as far as the cluster shows it."""

from dataclasses import dataclass, field

from convsvc.cluster.doctor.observe.backend import find_backend
from convsvc.cluster.doctor.observe.cache import ClusterCache, checking
from convsvc.cluster.doctor.observe.state import CrdState
from convsvc.kube.crd import ServiceRef
from convsvc.kube.values import JsonObject


@dataclass
class NetworkRoute:
    """What a call passes on its way to the pods. A part that may not be read is left empty."""

    service: ServiceRef
    # The port on the pods, not on the Service.
    port: int
    selector: dict[str, str]
    pods: list[JsonObject]
    platform: str | None = None  # "gke", "eks", "other", or None if nothing shows it.
    policies: list[JsonObject] = field(default_factory=list)
    daemon_sets: list[JsonObject] = field(default_factory=list)


async def find_route(state: CrdState, ref: ServiceRef) -> NetworkRoute | None:
    """Read the route, or return None if it ends at the Service, which other checks report."""
    cache, skipped = state.cache, state.skipped
    backend = None
    with checking("what blocks the webhook", skipped):
        backend = await find_backend(cache, ref)
    if backend is None or backend.port is None:
        return None
    pods = []
    with checking("the webhook's pods", skipped):
        pods = await backend.pods()
    port = backend.target_port(pods)
    if port is None:
        return None
    route = NetworkRoute(ref, port, backend.spec.get("selector", {}), pods)

    with checking("the platform", skipped):
        route.platform = await _platform(cache)
    with checking("NetworkPolicies", skipped):
        route.policies = await cache.items(
            f"/apis/networking.k8s.io/v1/namespaces/{ref.namespace}/networkpolicies"
        )
    if route.platform == "eks":
        with checking("the network plugin", skipped):
            route.daemon_sets = await cache.items("/apis/apps/v1/daemonsets")
    return route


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
    return "eks" if any(key.startswith("eks.amazonaws.com/") for key in labels) else "other"
