"""Findings about the guard of a CRD that convsvc converts."""

from convsvc.cluster import canary
from convsvc.cluster.doctor.observe.state import ClusterCache, CrdState
from convsvc.cluster.doctor.report import Finding, Severity, command
from convsvc.cluster.errors import ClusterError
from convsvc.cluster.wiring.guard import COLLECTIONS, guard_name, webhooks_of, why_unguarded
from convsvc.kube.crd import ServiceRef, WebhookTarget, ca_bundle_of
from convsvc.kube.guard import BUNDLE_WEBHOOK
from convsvc.kube.values import JsonObject
from convsvc.text import some
from convsvc.tls.issue import read_certificates

_UNCHECKED = "A write that cannot be converted is stored, and can freeze the kind."
_DROPPED = "When the CRD is replaced, calls fail for a moment, and a write can wipe managedFields."


async def check(state: CrdState) -> list[Finding]:
    """Find a guard that is absent or cannot be called, where conversion itself works."""
    crd, cache, target = state.crd, state.cache, state.crd.webhook
    if not (target and state.conversions) or canary.is_canary(crd):
        return []
    try:
        pair = [_named(await cache.items(each), guard_name(target)) for each in COLLECTIONS]
    except ClusterError:  # The report lists that once, for all admission webhooks.
        return []
    hooks, cas = webhooks_of(crd.name, pair), set(read_certificates(crd.ca_bundle))
    if isinstance(target, ServiceRef):
        wire = command("convsvc", "wire", crd.name, "--service", str(target))
    else:
        wire = command("convsvc", "wire", crd.name, "--url", target, "--ca-file", "ca.crt")

    if (cause := why_unguarded(crd.name, pair, target)) and (hooks or await _wanted(cache, target)):
        summary, affected = "Its writes are not guarded.", _UNCHECKED
        if BUNDLE_WEBHOOK in cause:  # It is named only if the others are sound.
            summary, affected = "Its caBundle is not guarded.", _DROPPED
        evidence = f"In {guard_name(target)}, {cause}."
        fix = "`wire` writes the guard's webhooks for it:"
        return [
            Finding("guard-missing", Severity.WARNING, summary, evidence, affected, fix, (wire,))
        ]
    if cas and (untrusting := [hook["name"] for hook in hooks if not cas & _trusted_by(hook)]):
        summary = "The guard's webhooks do not trust the service."
        evidence = f"The caBundle of {some(untrusting)} has none of the CRD's CAs."
        affected = f"{_UNCHECKED} Each change of a stash is refused, as in a restore."
        fix = (
            "Pods with --service write that caBundle, unless they have --no-guard or lack the "
            "right. For webhooks that `wire` added, run it again:"
        )
        return [
            Finding("guard-untrusted", Severity.WARNING, summary, evidence, affected, fix, (wire,))
        ]
    return []


async def _wanted(cache: ClusterCache, target: WebhookTarget) -> bool:
    """Tell whether the webhook is a convsvc, by its canary, and runs without `--no-guard`."""
    replies = await cache.replies_of(target)
    return bool(replies) and all(reply.guard_timeout for reply in replies)


def _named(configurations: list[JsonObject], name: str) -> JsonObject | None:
    return next((each for each in configurations if each["metadata"]["name"] == name), None)


def _trusted_by(hook: JsonObject) -> set[object]:
    return set(read_certificates(ca_bundle_of({"webhook": hook})))
