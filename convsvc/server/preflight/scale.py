"""Undoing a `kubectl scale`, since Helm 4 fails on a field that another manager has changed."""

from convsvc.cluster.client import Cluster
from convsvc.kube.crd import ServiceRef
from convsvc.kube.values import value_at
from convsvc.server.preflight.verdict import Verdict, warning

_HELM = "helm", "helm-controller"


async def restore_scale(cluster: Cluster, service: ServiceRef, replicas: int) -> list[Verdict]:
    """Scale the Service's Deployment as Helm is about to. Equal values are no conflict."""
    path = f"/apis/apps/v1/namespaces/{service.namespace}/deployments/{service.name}"
    found = await cluster.find(path)
    if found is None or (present := found["spec"]["replicas"]) == replicas:
        return []
    owners = {
        entry.get("manager")
        for entry in found["metadata"].get("managedFields", [])
        if value_at(entry, ("fieldsV1", "f:spec", "f:replicas")) == {}
    }
    if owners.issubset(_HELM):
        return []
    await cluster.patch(f"{path}/scale", {"spec": {"replicas": replicas}})
    return [warning(f"scaled the Deployment from {present} to the chart's replicas={replicas}")]
