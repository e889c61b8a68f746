"""What one replica knows to be wrong, each with its fix."""

import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta

from convsvc.cluster.controller.state import ControllerStatus, WiringState
from convsvc.cluster.problems import GO_BACK, ON_NONE, Problem, ProblemReason
from convsvc.server.reload import Converters
from convsvc.server.schemas import SchemaState
from convsvc.tls.serving import ServingCertificate
from convsvc.worker.outcome import Notice

_NOTICES = {
    Notice.QUARANTINED: (
        ProblemReason.QUARANTINED,
        "objects are served without the fields that could not be converted",
        f"correct those with the label convsvc/quarantined, or {GO_BACK}",
    ),
    Notice.DROPPED: (
        ProblemReason.DROPPED,
        "a stashed value did not come back in the last hour",
        f"set it again in the object that the log's `{Notice.DROPPED}` names",
    ),
    Notice.STRANDED: (
        ProblemReason.STRANDED,
        "stashes hold values that this converter does not restore",
        f"list the paths of the log's `{Notice.STRANDED}` in `recover`, or {GO_BACK}",
    ),
}
_RESTORE_ROLE = "restore the pods' role"
# Issuers renew with a third or more of the lifetime left, so at a fifth renewal has failed.
_SHARE_LEFT, _MOST_LEFT = 1 / 5, timedelta(days=14)


def of_readiness(gates: Mapping[str, str | None]) -> Iterator[Problem]:
    for gate, cause in gates.items():
        if cause:
            yield Problem(ProblemReason.NOT_READY, "", f"the gate `{gate}` fails: {cause}")


def of_converters(converters: Converters) -> Iterator[Problem]:
    now, results = time.time(), converters.results()
    for cause in converters.load_errors():
        yield Problem(ProblemReason.NOT_LOADED, "", *_with_fix(cause, f"correct it, or {GO_BACK}"))
    if converters.unknown_results.is_failing(now):
        message = "a CRD points here, and its kind has no converter"
        fix = "add one for the kind that the log's `conversion failed` names"
        yield Problem(ProblemReason.FAILING, "", message, fix)
    yield from converters.upstreams.problems()
    for info, recent in results:
        subject = converters.crd_of(info) or info.name
        if recent.is_failing(now):
            message = f"a conversion failed in the last minute ({recent.failure})"
            fix = f"correct the object that the log's `conversion failed` names, or {GO_BACK}"
            if proxied := converters.upstreams.kinds.get(info.name):
                why, remedy = proxied.last_failure or ("shed", None)
                message = f"{message}, at the upstream {info.source} ({why})"
                fix = remedy or "see why it is slow"
            yield Problem(ProblemReason.FAILING, subject, message, fix)
        for reason, message, fix in map(_NOTICES.__getitem__, recent.notices(now)):
            if reason is ProblemReason.QUARANTINED and recent.is_mostly_quarantined(now):
                message, fix = f"most {message}", GO_BACK
            yield Problem(reason, subject, message, fix)
    for crd, schema in converters.schemas.states().items():
        if schema["state"] != SchemaState.CURRENT:
            unread = schema["state"] == SchemaState.UNREAD
            fix = _RESTORE_ROLE if unread else "run `convsvc check --crd` with the cluster's CRD"
            yield Problem(ProblemReason.SCHEMA, crd, *_with_fix(schema["detail"], fix))


def of_certificate(serving: ServingCertificate) -> Iterator[Problem]:
    if (leaf := serving.leaf) is None:
        return  # The readiness gate says why.
    if serving.problem:
        fix = "put a sound certificate there before a pod restarts; the last good one serves on"
        yield Problem(ProblemReason.REFUSED_CERTIFICATE, "", serving.problem, fix)
    end = leaf.not_valid_after_utc
    if end - datetime.now(UTC) < min((end - leaf.not_valid_before_utc) * _SHARE_LEFT, _MOST_LEFT):
        message = f"the certificate has not been renewed, and ends at {end.isoformat()}"
        yield Problem(ProblemReason.EXPIRING, "", message, "find out why its issuer has stopped")


def of_controller(status: ControllerStatus) -> Iterator[Problem]:
    if status.reachable is False:
        message = "the pods cannot use the API server, so nothing is kept wired or renewed"
        fix = "check their egress rules and their service account's token"
        yield Problem(ProblemReason.NO_API_SERVER, "", message, fix)
    for call in sorted(status.denied):
        message = f"the pods may not {' '.join(call).strip()}"
        yield Problem(ProblemReason.DENIED, "", message, _RESTORE_ROLE)
    if status.canary and status.canary.cause:
        yield Problem(ProblemReason.CANARY, "", f"{status.canary.cause}: {status.canary.detail}")
    for crd, wiring in status.wiring.items():
        if status.unconverted.get(crd):
            yield Problem(ProblemReason.UNCONVERTED, crd, ON_NONE, "stop its writers, and wire it")
        if wiring.state is WiringState.CONTESTED:
            yield Problem(ProblemReason.CONTESTED, crd, wiring.detail)
        elif wiring.problem:
            yield wiring.problem
        elif not wiring.fine:
            yield Problem(ProblemReason.NOT_WIRED, crd, f"{wiring.state}: {wiring.detail}")
    for crd, guard in status.guard.items():
        if not guard.fine:
            message = f"{guard.state}: {guard.detail}"
            yield Problem(ProblemReason.UNGUARDED, crd, *_with_fix(message, _RESTORE_ROLE))


def _with_fix(message: str, fix: str) -> tuple[str, str | None]:
    """Give a fix to a message that has none of its own."""
    return message, None if " Fix: " in message else fix
