"""Findings from the API server's calls to a webhook: calls that fail, and calls that are slow."""

import json
from collections.abc import Callable

from msgspec.structs import replace

from convsvc.cluster.causes import Cause
from convsvc.cluster.doctor.checks import proxy, suspects
from convsvc.cluster.doctor.checks.repair import repair
from convsvc.cluster.doctor.observe.route import NetworkRoute, find_route
from convsvc.cluster.doctor.observe.state import CrdState, FailedCall, WebhookState
from convsvc.cluster.doctor.report import Finding, LikelyCause, Severity, command
from convsvc.kube.crd import Crd, ServiceRef
from convsvc.text import counted, sentence, some

# Each likely cause, with the failures that it can explain; the most specific comes first.
# A kubelet on the webhook's port answers with its own certificate, or with an HTTP error.
_SUSPECTS: dict[Callable[[NetworkRoute], LikelyCause | None], set[Cause]] = {
    suspects.kubelet_port: {*Cause} - {Cause.NO_SERVICE, Cause.NO_AGENT},
    suspects.network_policy: {Cause.SILENT, Cause.REFUSED},
    suspects.eks_overlay: {Cause.SILENT},
    suspects.mesh: {Cause.SILENT, Cause.DROPPED, Cause.CLIENT_CERTIFICATE, Cause.WRONG_NAME},
    suspects.konnectivity: {Cause.SILENT, Cause.NO_AGENT},
    suspects.firewall: {Cause.SILENT},
}
# A failed call's finding is left out beside any of these findings, which name its cause.
_EXPLAINED_BY = {
    "no-service": {"service-missing", "service-port-missing"},
    "no-endpoints": {"no-ready-endpoint"},
    "refused": {"service-port-missing", "no-ready-endpoint"},
    "untrusted": {"ca-bundle-empty", "ca-bundle-placeholder", "ca-bundle-expired"},
    "expired": {"ca-bundle-expired"},
    "unserved-version-failing": {"service-missing"},
}


async def check(state: CrdState) -> list[Finding]:
    by_cause: dict[Cause, list[FailedCall]] = {}
    for failure in state.failures:
        # If other objects convert, a call that hangs or is dropped is blamed on its object.
        own_fault = failure.cause in {Cause.SILENT, Cause.DROPPED} and state.conversions
        by_cause.setdefault(Cause.FAILED if own_fault else failure.cause, []).append(failure)
    findings = [
        await (
            _bad_answers(state, calls) if cause is Cause.FAILED else failed_call(state, calls[0])
        )
        for cause, calls in by_cause.items()
    ]
    return [*findings, _slow(state)] if state.is_slow else findings


def without_effects(findings: list[Finding]) -> list[Finding]:
    """Leave out each finding whose cause another one names."""
    ids = {finding.id for finding in findings}
    return [finding for finding in findings if not ids & _EXPLAINED_BY.get(finding.id, set())]


async def failed_call(state: WebhookState, failure: FailedCall) -> Finding:
    """Return the finding for a failure that no object's content explains."""
    cause, ref, evidence = failure.cause, state.target, str(failure)
    if isinstance(state, CrdState) and proxy.is_upstreams_fault(state, failure):
        return proxy.upstream_failing(state, failure)
    id, summary = str(cause).replace("_", "-"), sentence(cause.problem)
    remedy = await repair(state) if cause is Cause.UNTRUSTED else (sentence(cause.fix),)
    if cause is Cause.SILENT:
        summary = "The webhook is silent: the API server's calls get no answer."
    if cause is Cause.FAILED:
        id, summary = "failing", "The webhook answers, but failed on everything that was tried."
        advice = "Read its log, and see that it is called at the right Service, port and path."
        remedy = (f"Act on its message. {advice}",)
    elif state.conversions:
        evidence += f" Yet {counted(state.conversions, 'other call')} passed: is one replica bad?"
    route = await find_route(state, ref) if isinstance(ref, ServiceRef) else None
    if route and cause in (Cause.SILENT, Cause.REFUSED):
        addresses = f" at {some(route.addresses)}" if route.addresses else ""
        evidence += f" The call has to reach port {route.port} of the pods{addresses}."
    found = (suspect(route) for suspect, causes in _SUSPECTS.items() if route and cause in causes)
    finding = state.outage(id, summary, evidence, *remedy)
    finding = replace(finding, likely_causes=tuple(filter(None, found)))
    if route and cause is Cause.SILENT and isinstance(state, CrdState):
        firewalled = suspects.firewall(route) is not None
        finding = replace(
            finding, workaround=await proxy.offer(state, route, firewalled=firewalled)
        )
    return finding


async def _bad_answers(state: CrdState, failures: list[FailedCall]) -> Finding:
    failures = sorted(failures, key=lambda failure: str(failure.object))
    names = [str(failure.object) for failure in failures if failure.object]
    first = failures[0].object
    if not (state.conversions and first):
        finding = await failed_call(state, failures[0])
        summary = f"{finding.summary[:-1]}: {some(names)}." if names else finding.summary
        return replace(finding, summary=summary, objects=tuple(names))
    version = failures[0].readable or state.crd.stored[0]
    where = ["-n", first.namespace] if first.namespace else []
    resource = f"{state.crd.plural}.{version}.{state.crd.group}"
    commands = [command("kubectl", "edit", resource, first.name, *where)]
    culprit = f"the upstream {state.upstream}" if state.upstream else "the converter"
    fix = f"Fix {culprit}, or correct or delete each object through its stored version"
    if version != state.crd.storage:
        fix += f". Its writes need no conversion only while {version} is the storage version again"
        commands = [
            _store_in(state.crd, version),
            *commands,
            _store_in(state.crd, state.crd.storage),
        ]
    workaround, ref = None, state.target
    hangs = any(failure.cause is Cause.SILENT for failure in failures)
    if hangs and isinstance(ref, ServiceRef) and (route := await find_route(state, ref)):
        workaround = await proxy.offer(state, route, firewalled=False)
    return Finding(
        id="failing-objects",
        severity=Severity.ERROR,
        summary=f"The webhook fails on {counted(len(names), 'object')}: {some(names)}.",
        evidence=f"{failures[0]} {counted(state.conversions, 'other')} converted.",
        affected="Readers of these objects and, once the API server refills its cache, every "
        "watch and full list in that version, in all namespaces.",
        fix=f"{fix}. For the first:",
        commands=tuple(commands),
        objects=tuple(names),
        workaround=workaround,
    )


def _slow(state: CrdState) -> Finding:
    objects = len(state.objects)
    affected = "Every read and write that is converted; a write takes up to 10 calls."
    if objects:
        affected += (
            f" Objects are converted one by one, so listing {counted(objects, 'object')} takes "
            f"{objects * state.latency:.0f} s; the API server gives up at 60 s."
        )
    evidence = f"It adds {state.latency:.2f} s to a call, at the best of several tries."
    fix = "See whether its pods are short of CPU, and whether it calls another service."
    return Finding("slow", Severity.WARNING, "The webhook is slow.", evidence, affected, fix)


def _store_in(crd: Crd, version: str) -> str:
    patch = [
        {"op": "replace", "path": f"/spec/versions/{index}/storage", "value": name == version}
        for index, name in enumerate(crd.schemas)
    ]
    return command("kubectl", "patch", "crd", crd.name, "--type=json", "-p", json.dumps(patch))
