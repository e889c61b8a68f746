"""Findings about the Service that a CRD points at: gone, without the port, or with no pod ready."""

from msgspec.structs import replace

from convsvc.cluster.canary import is_canary
from convsvc.cluster.causes import Cause
from convsvc.cluster.doctor.observe.route import pod_selector, tcp_ports
from convsvc.cluster.doctor.observe.state import CrdState
from convsvc.cluster.doctor.report import Finding, Severity, command, patch_command
from convsvc.kube.crd import ServiceRef
from convsvc.kube.values import JsonObject
from convsvc.text import counted

_NO_ANSWER = {Cause.SILENT, Cause.REFUSED, Cause.NO_ENDPOINTS, Cause.NO_SERVICE}


async def check(state: CrdState) -> list[Finding]:
    """Find the first link that is missing between the CRD and a pod."""
    ref = state.crd.webhook
    if not isinstance(ref, ServiceRef):
        return []
    # Look even if the webhook has just answered: an open connection outlives its Service.
    service = await state.cache.find(ref.api_path)
    if service is None:
        return [_gone(state, ref)]
    if not state.calls_webhook or service["spec"].get("type") == "ExternalName":
        return []
    if ref.port not in (ports := tcp_ports(service)):
        return [_no_port(state, ref, list(ports))]
    path = f"/apis/discovery.k8s.io/v1/namespaces/{ref.namespace}/endpointslices"
    endpoints: list[JsonObject] = []
    for each in await state.cache.items(path, f"kubernetes.io/service-name={ref.name}"):
        offered = [port.get("name", "") for port in each.get("ports") or []]
        if ports[ref.port].get("name", "") in offered:
            endpoints += each.get("endpoints") or []
    if any(each.get("conditions", {}).get("ready") is not False for each in endpoints):
        return []
    # Any answer at all, even a bad one, came from something behind the Service.
    answered = state.conversions or any(each.cause not in _NO_ANSWER for each in state.failures)
    if answered and not endpoints:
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


def _no_port(state: CrdState, ref: ServiceRef, ports: list[int]) -> Finding:
    summary = f"The webhook's Service has no port {ref.port}."
    listed = ", ".join(map(str, ports)) or "none"
    evidence = f"The TCP ports of {ref.namespace}/{ref.name} are: {listed}."
    fix = f"Add port {ref.port} to the Service, or point the CRD at the webhook's port"
    if len(ports) != 1:
        return state.outage("service-port-missing", summary, evidence, f"{fix}.")
    webhook = {"webhook": {"clientConfig": {"service": {"port": ports[0]}}}}
    patch = patch_command("crd", state.crd.name, patch={"spec": {"conversion": webhook}})
    return state.outage("service-port-missing", summary, evidence, f"{fix}:", patch)


def _no_endpoint(state: CrdState, ref: ServiceRef, selector: str, unready: int) -> Finding:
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
