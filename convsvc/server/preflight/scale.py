"""Undoing a `kubectl scale`, since Helm 4 fails on a field that another manager has changed."""

from convsvc.cluster.client import Cluster
from convsvc.kube.crd import ServiceRef
from convsvc.kube.values import value_at
from convsvc.server.preflight.verdict import PreflightVerdict, warning


def deployment_path(service: ServiceRef) -> str:
    return f"/apis/apps/v1/namespaces/{service.namespace}/deployments/{service.name}"


async def restore_scale(
    cluster: Cluster, service: ServiceRef, replicas: int
) -> list[PreflightVerdict]:
    """Scale the Service's Deployment as Helm is about to. Equal values are no conflict."""
    found = await cluster.find(path := deployment_path(service))
    if found is None or (present := found["spec"]["replicas"]) == replicas:
        return []
    entries = found["metadata"].get("managedFields", [])
    # Helm 3 and Argo CD have no such conflict, and Argo CD may be told to leave the count alone.
    helm = [e for e in entries if e["manager"].startswith("helm") and e["operation"] == "Apply"]
    owners = [e for e in entries if value_at(e, ("fieldsV1", "f:spec", "f:replicas")) == {}]
    if not helm or all(owner in helm for owner in owners):
        return []
    await cluster.patch(f"{path}/scale", {"spec": {"replicas": replicas}})
    return [warning(f"scaled the Deployment from {present} to the chart's replicas={replicas}")]
