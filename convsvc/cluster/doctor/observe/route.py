"""The way from the API server to a webhook's pods, as far as the cluster shows it."""

from dataclasses import dataclass, field

from convsvc.cluster.crds import ServiceRef
from convsvc.cluster.doctor.observe.backend import find_backend
from convsvc.cluster.doctor.observe.cache import Document, checking
from convsvc.cluster.doctor.observe.state import Subject


@dataclass
class Route:
    """What may not be read is left empty, and noted among the subject's gaps."""

    service: ServiceRef
    port: int  # On the pods.
    selector: dict[str, str]
    pods: list[Document]
    platform: str | None = None  # "gke", "eks", "other", or None if nothing shows it.
    policies: list[Document] = field(default_factory=list)
    daemon_sets: list[Document] = field(default_factory=list)


async def trace(subject: Subject, ref: ServiceRef) -> Route | None:
    """Gather the route; None if it ends at the Service, which other findings report."""
    facts, gaps = subject.facts, subject.gaps
    backend = None
    with checking("what blocks the webhook", gaps):
        backend = await find_backend(facts, ref)
    if backend is None or backend.port is None:
        return None
    pods = []
    with checking("the webhook's pods", gaps):
        pods = await backend.pods()
    port = backend.target_port(pods)
    if port is None:
        return None
    route = Route(ref, port, backend.spec.get("selector", {}), pods)

    with checking("the platform", gaps):
        version = await facts.find("/version") or {}
        route.platform = _platform(version.get("gitVersion", ""), None) or _platform(
            "", await facts.first("/api/v1/nodes")
        )
    with checking("NetworkPolicies", gaps):
        route.policies = await facts.items(
            f"/apis/networking.k8s.io/v1/namespaces/{ref.namespace}/networkpolicies"
        )
    if route.platform == "eks":
        with checking("the network plugin", gaps):
            route.daemon_sets = await facts.items("/apis/apps/v1/daemonsets")
    return route


def _platform(version: str, node: Document | None) -> str | None:
    labels = node["metadata"].get("labels", {}) if node else {}
    if "-gke." in version or "cloud.google.com/gke-nodepool" in labels:
        return "gke"
    if "-eks-" in version or any(key.startswith("eks.amazonaws.com/") for key in labels):
        return "eks"
    return "other" if node else None
