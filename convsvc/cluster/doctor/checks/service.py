"""Findings about the Service that a CRD points at: gone, without the port, or with no pod ready."""

from convsvc.cluster.canary import is_canary
from convsvc.cluster.causes import Cause
from convsvc.cluster.doctor.observe.backend import Backend, find_backend
from convsvc.cluster.doctor.observe.state import CrdState
from convsvc.cluster.doctor.report import Finding, Severity, command, patch_command
from convsvc.kube.crd import ServiceRef
from convsvc.text import counted

_NO_ANSWER = {Cause.SILENT, Cause.REFUSED, Cause.NO_ENDPOINTS, Cause.NO_SERVICE}


async def check(state: CrdState) -> list[Finding]:
    """Find the first link that is missing between the CRD and a pod."""
    ref = state.crd.webhook
    if not isinstance(ref, ServiceRef):
        return []
    # Look even if the webhook has just answered: an open connection outlives its Service.
    backend = await find_backend(state.cache, ref)
    if backend is None:
        return [_gone(state, ref)]
    if not state.calls_webhook or backend.spec.get("type") == "ExternalName":
        return []
    if backend.port is None:
        return [_no_port(state, backend)]
    endpoints = await backend.endpoints()
    if any(each.get("conditions", {}).get("ready") is not False for each in endpoints):
        return []
    # Any answer at all, even a bad one, came from something behind the Service.
    answered = state.conversions or any(each.cause not in _NO_ANSWER for each in state.failures)
    if answered and not endpoints:
        return []
    return [_no_endpoint(state, backend, len(endpoints))]


def _gone(state: CrdState, ref: ServiceRef) -> Finding:
    fix = "Install the webhook again, or keep one version. This command stops if data is at risk:"
    way_out = command("convsvc", "unwire", state.crd.name, "--keep", state.crd.storage)
    if is_canary(state.crd):
        fix = "It is a canary that convsvc left behind, and holds nothing. Delete it:"
        way_out = command("kubectl", "delete", "crd", state.crd.name)
    return Finding(
        id="service-missing",
        severity=Severity.ERROR if state.calls_webhook else Severity.WARNING,
        summary="The webhook's Service is gone, as after an uninstall.",
        evidence=f"The CRD points at the Service {ref.namespace}/{ref.name}, which does not exist.",
        affected=state.affected_by_outage(),
        fix=fix,
        commands=(way_out,),
    )


def _no_port(state: CrdState, backend: Backend) -> Finding:
    ref = backend.ref
    ports = [each["port"] for each in backend.spec.get("ports", []) if each["protocol"] == "TCP"]
    fix = f"Add port {ref.port} to the Service, or point the CRD at the webhook's port"
    commands: tuple[str, ...] = ()
    if len(ports) == 1:
        webhook = {"webhook": {"clientConfig": {"service": {"port": ports[0]}}}}
        commands = (patch_command("crd", state.crd.name, patch={"spec": {"conversion": webhook}}),)
    return Finding(
        id="service-port-missing",
        severity=Severity.ERROR,
        summary=f"The webhook's Service has no port {ref.port}.",
        evidence=f"The TCP ports of {ref.namespace}/{ref.name} are: "
        f"{', '.join(map(str, ports)) or 'none'}.",
        affected=state.affected_by_outage(),
        fix=f"{fix}{':' if commands else '.'}",
        commands=commands,
    )


def _no_endpoint(state: CrdState, backend: Backend, unready: int) -> Finding:
    ref = backend.ref
    if backend.selector:
        fix = "See whether its pods exist, have that port and are ready:"
        look = ["pods", "-l", backend.selector]
    else:
        fix = "The Service has no selector, so check whatever writes its EndpointSlices:"
        look = ["service", ref.name]
    return Finding(
        id="no-ready-endpoint",
        severity=Severity.ERROR,
        summary="No pod behind the webhook's Service is ready.",
        evidence=f"For port {ref.port}, {ref.namespace}/{ref.name} has "
        + (f"{counted(unready, 'endpoint')}, and none is ready." if unready else "no endpoint."),
        affected=state.affected_by_outage(),
        fix=fix,
        commands=(command("kubectl", "describe", *look, "-n", ref.namespace),),
    )
