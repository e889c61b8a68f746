"""Findings from the API server's calls to a webhook: calls that fail, and calls that are slow."""

from collections.abc import Callable

from msgspec.structs import replace

from convsvc.cluster.causes import Cause
from convsvc.cluster.doctor.checks import bundle, suspects
from convsvc.cluster.doctor.observe.route import NetworkRoute, find_route
from convsvc.cluster.doctor.observe.state import CrdState, FailedCall
from convsvc.cluster.doctor.report import Finding, LikelyCause, Severity, command, some
from convsvc.kube.crd import ServiceRef
from convsvc.text import counted

# Each likely cause, with the failures that it can explain; the most specific comes first.
# A kubelet on the webhook's port answers with its own certificate, or with an HTTP error.
_SUSPECTS: dict[Callable[[NetworkRoute], LikelyCause | None], set[Cause]] = {
    suspects.kubelet_port: {*Cause} - {Cause.NO_SERVICE},
    suspects.network_policy: {Cause.SILENT, Cause.REFUSED},
    suspects.eks_overlay: {Cause.SILENT},
    suspects.mesh: {Cause.SILENT, Cause.DROPPED, Cause.CLIENT_CERTIFICATE, Cause.WRONG_NAME},
    suspects.firewall: {Cause.SILENT},
}


async def check(state: CrdState) -> list[Finding]:
    by_cause: dict[Cause, list[FailedCall]] = {}
    for failure in state.failures:
        # If other objects convert, a call that hangs or is dropped is blamed on its object.
        own_fault = failure.cause in {Cause.SILENT, Cause.DROPPED} and state.conversions
        by_cause.setdefault(Cause.FAILED if own_fault else failure.cause, []).append(failure)
    findings = [
        await (_bad_answers if cause is Cause.FAILED else _unreachable)(state, failures)
        for cause, failures in by_cause.items()
    ]
    return [*findings, _slow(state)] if state.is_slow else findings


async def _unreachable(state: CrdState, failures: list[FailedCall]) -> Finding:
    cause = failures[0].cause
    summary, fix = _sentence(cause.problem), _sentence(cause.fix)
    if cause is Cause.SILENT:
        summary = "The webhook is silent: the API server's calls get no answer."
    remedy = bundle.repair(state) if cause is Cause.UNTRUSTED else [fix]
    evidence = str(failures[0])
    if state.conversions:
        evidence += f" Yet {counted(state.conversions, 'object')} converted: is one replica bad?"
    finding = state.outage(str(cause).replace("_", "-"), summary, evidence, *remedy)
    return replace(finding, likely_causes=await _likely_causes(state, cause))


async def _bad_answers(state: CrdState, failures: list[FailedCall]) -> Finding:
    failures = sorted(failures, key=lambda failure: str(failure.object))
    names = [str(failure.object) for failure in failures if failure.object]
    first = failures[0].object
    if not (state.conversions and first):
        summary = "The webhook answers, but failed on everything that was tried"
        summary += f": {some(names)}." if names else "."
        advice = "Read its log, and see that the CRD has the right Service, port and path."
        fix = f"Act on its message. {advice}"
        finding = state.outage("failing", summary, str(failures[0]), fix)
        causes = await _likely_causes(state, Cause.FAILED)
        return replace(finding, objects=tuple(names), likely_causes=causes)
    resource = f"{state.crd.plural}.{state.crd.stored[0]}.{state.crd.group}"
    where = ["-n", first.namespace] if first.namespace else []
    return Finding(
        id="failing-objects",
        severity=Severity.ERROR,
        summary=f"The webhook fails on {counted(len(names), 'object')}: {some(names)}.",
        evidence=f"{failures[0]} {counted(state.conversions, 'other')} converted.",
        affected="Readers of these objects and, once the API server refills its cache, every "
        "watch and full list in that version, in all namespaces.",
        fix="Fix the converter, or correct or delete each object through the version that it is "
        "stored in. For the first:",
        commands=(command("kubectl", "edit", resource, first.name, *where),),
        objects=tuple(names),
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


async def _likely_causes(state: CrdState, cause: Cause) -> tuple[LikelyCause, ...]:
    ref = state.crd.webhook
    route = await find_route(state, ref) if isinstance(ref, ServiceRef) else None
    if route is None:
        return ()
    found = (suspect(route) for suspect, causes in _SUSPECTS.items() if cause in causes)
    return tuple(filter(None, found))


def _sentence(words: str) -> str:
    return f"{words[:1].upper()}{words[1:]}."
