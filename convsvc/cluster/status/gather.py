"""Finding the installations, and putting together what their replicas and the cluster say."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection

from convsvc.cluster import canary
from convsvc.cluster.client import Cluster
from convsvc.cluster.crds import list_crds
from convsvc.cluster.errors import ApiError, ClusterError, ignoring
from convsvc.cluster.problems import Problem, ProblemReason
from convsvc.cluster.replicas import ask_replicas
from convsvc.cluster.status import rollout
from convsvc.cluster.status.kinds import KindSurvey
from convsvc.cluster.status.logs import PodLogs
from convsvc.cluster.status.report import InstallationStatus, SeenProblem
from convsvc.errors import ConvsvcError
from convsvc.kube.crd import Crd, ServiceRef
from convsvc.kube.pods import pod_selector
from convsvc.kube.values import JsonObject

_NAME_ONE = "name an installation with --service NS/NAME"
_WAIT_PERIOD = 1.0  # seconds


async def list_if_allowed(cluster: Cluster) -> list[Crd] | None:
    """List the CRDs, once for a whole command, since that can take many megabytes."""
    with ignoring(403):
        return await list_crds(cluster)
    return None


async def find_installations(cluster: Cluster, crds: list[Crd] | None) -> list[ServiceRef]:
    """Return each Service that has convsvc's label or a canary."""
    ours = {"labelSelector": "app.kubernetes.io/name=convsvc"}
    try:
        services = await cluster.items("/api/v1/services", ours)
    except ApiError as error:
        error.fix = error.fix or _NAME_ONE
        raise
    found = {(each["metadata"]["namespace"], each["metadata"]["name"]) for each in services}
    for crd in crds or ():
        is_lasting = crd.document["metadata"].get("labels", {}).get(canary.LABEL) == "true"
        if is_lasting and isinstance(crd.webhook, ServiceRef):
            found.add((crd.webhook.namespace, crd.webhook.name))
    if not found:
        raise ConvsvcError("found no installation of convsvc", fix=_NAME_ONE)
    return [ServiceRef(*each) for each in sorted(found)]


async def read_status(
    cluster: Cluster,
    ref: ServiceRef,
    crds: list[Crd] | None,
    timeout: float,
    *,
    strict: bool = False,
) -> InstallationStatus:
    """With `strict`, raise if it cannot be told whether the replicas are up to date."""
    status = InstallationStatus(f"{ref.namespace}/{ref.name}", [])
    if (service := await cluster.find(ref.api_path)) is None:
        message, fix = "there is no such Service", "install convsvc, or correct --service"
        status.problems.append(SeenProblem(ProblemReason.NO_REPLICA, "", message, fix))
        return status
    if not (selector := service["spec"].get("selector")):
        message = f"the Service {status.service} has no selector, so its replicas are unknown"
        raise ConvsvcError(message, fix="run `convsvc doctor` instead")
    labels = {"labelSelector": pod_selector(service)}
    pods = await cluster.items(f"/api/v1/namespaces/{ref.namespace}/pods", labels)
    port = _port(service, ref)
    ref = ServiceRef(ref.namespace, ref.name, port["port"])
    replicas = status.replicas = await ask_replicas(cluster, pods, port["targetPort"], timeout)

    ports = {p["port"] for p in service["spec"]["ports"] if p["targetPort"] == port["targetPort"]}
    kinds = KindSurvey(cluster, ref, ports, replicas, timeout)
    await kinds.run(crds or [])
    if crds is None:
        kinds.not_checked.append("the CRDs that are not in --wire: you may not list CRDs")
    status.crds = [kinds.crds[name] for name in sorted(kinds.crds)]
    status.not_checked = sorted(kinds.not_checked)
    found = [*rollout.of_replicas(ref, replicas), *kinds.problems]

    async def add(what: str, problems: AsyncIterator[Problem]) -> None:
        try:
            found.extend([each async for each in problems])
        except ClusterError as error:
            if strict:
                raise
            status.not_checked.append(f"{what}: {error}")

    await add("the rollout", rollout.of_deployments(cluster, ref, selector))
    await add("the ConfigMap", rollout.of_config_maps(cluster, pods, replicas))

    seen: dict[Problem, list[str]] = {problem: [] for problem in found}
    for replica in replicas:
        for problem in replica.report.problems if replica.report and not replica.draining else ():
            if not (
                problem.reason is ProblemReason.QUARANTINED and problem.subject in kinds.cleared
            ):
                seen.setdefault(problem, []).append(replica.name)
    log = PodLogs(cluster, ref.namespace, replicas)
    for problem in sorted(seen, key=lambda each: list(ProblemReason).index(each.reason)):
        if await log.is_of_refused_writes(problem, seen[problem]):
            continue
        fields = problem.reason, problem.subject, problem.message, problem.fix
        status.problems.append(SeenProblem(*fields, tuple(seen[problem]), await log.about(problem)))
    return status


async def wait(
    cluster: Cluster,
    ref: ServiceRef,
    crds: list[Crd] | None,
    timeout: float,
    until: float,
    pending: Collection[str],
    tell: Callable[[str], None],
) -> InstallationStatus:
    """Read the status until nothing is left to wait for, or the monotonic clock is at `until`."""
    told = None
    while True:
        try:
            status = await read_status(cluster, ref, crds, timeout, strict=True)
            if not (reasons := status.waits_for(pending)) or time.monotonic() >= until:
                return status
        except ClusterError as error:
            if error.status in (401, 403) or time.monotonic() >= until:
                raise
            reasons = [str(error)]
        if reasons[0] != told:
            tell(told := reasons[0])
        await asyncio.sleep(_WAIT_PERIOD)


def _port(service: JsonObject, ref: ServiceRef) -> JsonObject:
    """Return the Service's webhook port, also if that is not `ref`'s default."""
    ports: list[JsonObject] = service["spec"]["ports"]
    wanted = (port for port in ports if port["port"] == ref.port)
    return next(wanted, next((port for port in ports if port.get("name") != "ops"), ports[0]))
