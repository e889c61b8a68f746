"""Whether every replica is there, answers, and has the converters that it should have."""

import base64
from collections.abc import AsyncIterator, Iterator

from convsvc.cluster.client import Cluster
from convsvc.cluster.problems import Problem, ProblemReason
from convsvc.cluster.replicas import Replica
from convsvc.kube.crd import ServiceRef
from convsvc.kube.values import JsonObject
from convsvc.plugins import revision


def of_replicas(service: ServiceRef, replicas: list[Replica]) -> Iterator[Problem]:
    kubectl = f"kubectl -n {service.namespace}"
    staying = [replica for replica in replicas if not replica.draining]
    if not any(replica.ready for replica in staying):
        fix = (
            f"restore the pods; `{kubectl} describe deployments` says why they are missing. "
            "If they are there, correct the Service's selector"
        )
        message = "no replica is ready, so every conversion fails"
        yield Problem(ProblemReason.NO_REPLICA, "", message, None if staying else fix)
    for replica in staying:
        name = replica.name
        if not replica.ready:
            if not (replica.report and replica.report.problems):
                fix = f"read `{kubectl} describe pod {name}` and `{kubectl} logs {name}`"
                yield Problem(ProblemReason.NOT_READY, name, f"not ready: {replica.cause}", fix)
        elif replica.reached is False:
            fix = f"let the control plane reach {replica.address}; `convsvc doctor` says how"
            yield Problem(ProblemReason.UNREACHABLE, name, str(replica.cause), fix)
        elif not replica.report:
            message = replica.cause or "it gives no status, so it is not convsvc 0.2.0 or later"
            yield Problem(ProblemReason.UNREACHABLE, name, message, "run `convsvc doctor` instead")
    # A draining replica still answers calls, so it counts here.
    served = {
        (report.version, *sorted((c.group, c.kind, c.revision) for c in report.converters))
        for replica in replicas
        if (report := replica.report) and report.converters
    }
    if len(served) > 1:
        message = "the replicas differ in their release or their converters"
        yield Problem(ProblemReason.OUT_OF_DATE, "", message, "wait for the rollout, or undo it")


async def of_deployments(
    cluster: Cluster, service: ServiceRef, selector: dict[str, str]
) -> AsyncIterator[Problem]:
    """Find a rollout that is unfinished, though the pods that it has may all be well."""
    for each in await cluster.items(f"/apis/apps/v1/namespaces/{service.namespace}/deployments"):
        spec, status, name = each["spec"], each.get("status", {}), each["metadata"]["name"]
        counts = {status.get(field, 0) for field in ("replicas", "updatedReplicas")}
        seen = status.get("observedGeneration") == each["metadata"]["generation"]
        ours = selector.items() <= spec["template"]["metadata"].get("labels", {}).items()
        if ours and not (seen and counts == {spec["replicas"]}):
            fix = (
                f"follow it with `kubectl -n {service.namespace} rollout status deployment/{name}`"
            )
            message = "its rollout is unfinished"
            # A pod that a quota or a policy refuses is nowhere else to be seen.
            for condition in status.get("conditions", []):
                if (condition["type"], condition["status"]) == ("ReplicaFailure", "True"):
                    message, fix = f"{message}: {condition.get('message')}", "allow that pod"
            yield Problem(ProblemReason.OUT_OF_DATE, name, message, fix)


async def of_config_maps(
    cluster: Cluster, pods: list[JsonObject], replicas: list[Replica]
) -> AsyncIterator[Problem]:
    """Compare the folders that each replica has loaded with the ConfigMaps mounted there."""
    reports = {replica.name: replica.report for replica in replicas if not replica.draining}
    for pod in pods:
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        folders = report.folders if (report := reports.get(name)) else {}
        for folder, source in _mounted_config_maps(pod):
            if folder in folders:
                path = f"/api/v1/namespaces/{namespace}/configmaps/{source['name']}"
                if folders[folder] != _revision(await cluster.find(path) or {}, source):
                    message = f"it does not serve what the ConfigMap {source['name']} holds now"
                    fix = "wait for the kubelet, which takes up to two minutes"
                    refused = report and ProblemReason.NOT_LOADED in (
                        each.reason for each in report.problems
                    )
                    yield Problem(
                        ProblemReason.OUT_OF_DATE, name, message, None if refused else fix
                    )


def _mounted_config_maps(pod: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    sources = {each["name"]: each.get("configMap") for each in pod["spec"].get("volumes", [])}
    mounts = [m for each in pod["spec"]["containers"] for m in each.get("volumeMounts", [])]
    for mount in mounts:
        folder = mount["mountPath"].rstrip("/")
        # The kubelet never updates a `subPath`, and a mount within the folder adds other files.
        nested = any(other["mountPath"].rstrip("/").startswith(f"{folder}/") for other in mounts)
        if (source := sources.get(mount["name"])) and "subPath" not in mount and not nested:
            yield folder, source


def _revision(config_map: JsonObject, source: JsonObject) -> str:
    files = {key: text.encode() for key, text in config_map.get("data", {}).items()}
    files |= {key: base64.b64decode(data) for key, data in config_map.get("binaryData", {}).items()}
    if items := source.get("items"):
        files = {item["path"]: files[item["key"]] for item in items if item["key"] in files}
    return revision.of_folder(files)
