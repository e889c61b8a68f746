"""Findings about the Service of a webhook: gone, without the port, or with no pod ready."""

from msgspec.structs import replace

from convsvc.cluster.canary import is_canary
from convsvc.cluster.causes import Cause
from convsvc.cluster.doctor.observe.route import endpoints_of, tcp_ports
from convsvc.cluster.doctor.observe.state import CrdState, WebhookState
from convsvc.cluster.doctor.report import Finding, Severity, command
from convsvc.kube.crd import ServiceRef
from convsvc.kube.pods import pod_selector
from convsvc.text import counted

_NO_ANSWER = {Cause.SILENT, Cause.REFUSED, Cause.NO_ENDPOINTS, Cause.NO_SERVICE, Cause.NO_AGENT}


async def check(state: WebhookState) -> list[Finding]:
    """Find the first link that is missing on the way to a pod."""
    ref = state.target
    if not isinstance(ref, ServiceRef):
        return []
    # Look even if the webhook has just answered: an open connection outlives its Service.
    service = await state.cache.find(ref.api_path)
    if service is None:
        return [_gone(state, ref)] if isinstance(state, CrdState) else []
    if not state.calls_webhook or service["spec"].get("type") == "ExternalName":
        return []
    if ref.port not in (ports := tcp_ports(service)):
        return [await _no_port(state, ref, list(ports))]
    endpoints = await endpoints_of(state.cache, ref, service)
    if any(each.get("conditions", {}).get("ready") is not False for each in endpoints):
        return []
    # Any answer at all, even a bad one, came from something behind the Service.
    answered = state.conversions or any(each.cause not in _NO_ANSWER for each in state.failures)
    if (answered or state.answers_elsewhere) and not endpoints:
        return []
    return [_no_endpoint(state, ref, pod_selector(service), len(endpoints))]


def _gone(state: CrdState, ref: ServiceRef) -> Finding:
    fix = "Install the webhook again, or keep one version. This command stops if data is at risk:"
    way_out = command("convsvc", "unwire", state.crd.name, "--keep", state.crd.storage)
    if is_canary(state.crd):
        fix = "It is a canary that convsvc left behind, and holds nothing. Delete it:"
        way_out = command("kubectl", "delete", "crd", state.crd.name)
    summary = "The webhook's Service is gone, as after an uninstall."
    evidence = f"The CRD points at the Service {ref.namespace}/{ref.name}, which does not exist."
    finding = state.outage("service-missing", summary, evidence, fix, way_out)
    return finding if state.calls_webhook else replace(finding, severity=Severity.WARNING)


async def _no_port(state: WebhookState, ref: ServiceRef, ports: list[int]) -> Finding:
    summary = f"The webhook's Service has no port {ref.port}."
    listed = ", ".join(map(str, ports)) or "none"
    evidence = f"The TCP ports of {ref.namespace}/{ref.name} are: {listed}."
    fix = f"Add port {ref.port} to the Service, or call the webhook's port"
    if len(ports) != 1:
        return state.outage("service-port-missing", summary, evidence, f"{fix}.")
    patch = await state.patch_client_config({"service": {"port": ports[0]}})
    return state.outage("service-port-missing", summary, evidence, f"{fix}:", patch)


def _no_endpoint(state: WebhookState, ref: ServiceRef, selector: str, unready: int) -> Finding:
    summary = "No pod behind the webhook's Service is ready."
    found = f"{counted(unready, 'endpoint')}, and none is ready" if unready else "no endpoint"
    evidence = f"For port {ref.port}, {ref.namespace}/{ref.name} has {found}."
    if selector:
        fix = "See whether its pods exist, have that port and are ready:"
        look = command("kubectl", "describe", "pods", "-l", selector, "-n", ref.namespace)
    else:
        fix = "The Service has no selector, so check whatever writes its EndpointSlices:"
        look = command("kubectl", "describe", "service", ref.name, "-n", ref.namespace)
    return state.outage("no-ready-endpoint", summary, evidence, fix, look)
