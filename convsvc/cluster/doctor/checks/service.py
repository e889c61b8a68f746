"""Findings about the Service that a CRD points at: gone, without the port, or with no pod ready."""

from convsvc.cluster.canary import is_canary
from convsvc.cluster.causes import Cause
from convsvc.cluster.crds import ServiceRef
from convsvc.cluster.doctor.observe.backend import Backend, find_backend
from convsvc.cluster.doctor.observe.state import Subject
from convsvc.cluster.doctor.report import Finding, Severity, command, patch_command
from convsvc.text import counted

_NO_ANSWER = {Cause.SILENT, Cause.REFUSED, Cause.NO_ENDPOINTS, Cause.NO_SERVICE}


async def check(subject: Subject) -> list[Finding]:
    """Find the first link that is missing between the CRD and a pod."""
    ref = subject.webhook
    # Even if the webhook has just answered: an open connection outlives its Service.
    if not isinstance(ref, ServiceRef):
        return []
    backend = await find_backend(subject.facts, ref)
    if backend is None:
        return [_gone(subject, ref)]
    if not subject.calls_webhook or backend.spec.get("type") == "ExternalName":
        return []
    if backend.port is None:
        return [_no_port(subject, backend)]
    endpoints = await backend.endpoints()
    if any(each.get("conditions", {}).get("ready") is not False for each in endpoints):
        return []
    # Any answer at all, even a bad one, came from something behind the Service.
    answered = subject.conversions or any(each.cause not in _NO_ANSWER for each in subject.failures)
    if answered and not endpoints:
        return []
    return [_no_endpoint(subject, backend, len(endpoints))]


def _gone(subject: Subject, ref: ServiceRef) -> Finding:
    fix = "Install the webhook again. To do without it, keep one version; "
    fix += "this stops rather than lose data:"
    way_out = command("convsvc", "unwire", subject.name, "--keep", subject.storage)
    if is_canary(subject.crd):
        fix = "It is a canary that convsvc left behind, and holds nothing. Delete it:"
        way_out = command("kubectl", "delete", "crd", subject.name)
    return Finding(
        id="service-missing",
        severity=Severity.ERROR if subject.calls_webhook else Severity.WARNING,
        summary="The webhook's Service is gone, as after an uninstall.",
        evidence=f"The CRD points at the Service {ref.namespace}/{ref.name}, which does not exist.",
        affected=subject.affected_by_outage(),
        fix=fix,
        commands=(way_out,),
    )


def _no_port(subject: Subject, backend: Backend) -> Finding:
    ref = backend.ref
    ports = [each["port"] for each in backend.spec.get("ports", []) if each["protocol"] == "TCP"]
    fix = f"Add port {ref.port} to the Service, or point the CRD at the webhook's port"
    commands: tuple[str, ...] = ()
    if len(ports) == 1:
        webhook = {"webhook": {"clientConfig": {"service": {"port": ports[0]}}}}
        commands = (patch_command("crd", subject.name, patch={"spec": {"conversion": webhook}}),)
    return Finding(
        id="service-port-missing",
        severity=Severity.ERROR,
        summary=f"The webhook's Service has no port {ref.port}.",
        evidence=f"The TCP ports of {ref.namespace}/{ref.name} are: "
        f"{', '.join(map(str, ports)) or 'none'}.",
        affected=subject.affected_by_outage(),
        fix=f"{fix}{':' if commands else '.'}",
        commands=commands,
    )


def _no_endpoint(subject: Subject, backend: Backend, unready: int) -> Finding:
    ref = backend.ref
    if backend.selector:
        fix = "See whether its pods exist, have that port and are ready:"
        look = ["pods", "-l", backend.selector]
    else:
        fix = "The Service has no selector, so see to whatever keeps its EndpointSlices:"
        look = ["service", ref.name]
    return Finding(
        id="no-ready-endpoint",
        severity=Severity.ERROR,
        summary="No pod behind the webhook's Service is ready.",
        evidence=f"{ref.namespace}/{ref.name} has {counted(unready, 'endpoint')} for port "
        + str(ref.port)
        + (", none of them ready." if unready else "."),
        affected=subject.affected_by_outage(),
        fix=fix,
        commands=(command("kubectl", "describe", *look, "-n", ref.namespace),),
    )
