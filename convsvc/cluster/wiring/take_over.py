"""What `wire` does before and after it replaces another webhook."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from convsvc.cluster.annotations import REPLACED, Replaced
from convsvc.cluster.canary import Reply
from convsvc.cluster.client import Cluster, poll
from convsvc.cluster.compare.report import ComparisonReport
from convsvc.cluster.compare.run import Purpose, compare
from convsvc.cluster.crds import read_crd, update
from convsvc.cluster.errors import ApiError
from convsvc.cluster.migrate.options import ShowProgress
from convsvc.cluster.owners import StanzaOwner, rival
from convsvc.cluster.probe import (
    NO_CONVSVC,
    CanaryFailed,
    Unproven,
    canary_converter,
    probe_webhook,
)
from convsvc.errors import ConvsvcError
from convsvc.kube.crd import Crd, ServiceRef, WebhookTarget, same_webhook, target_of
from convsvc.kube.paths import FieldPath
from convsvc.kube.values import JsonObject
from convsvc.tls.issue import read_certificates

# Seconds to watch for another writer. Knative's webhooks take up to 2, and longer under load.
_WATCH_SECONDS, _WATCH_KNATIVE_SECONDS = 3, 8


class TakeOverVerdict(NamedTuple):
    report: ComparisonReport
    objections: list[ConvsvcError]
    warnings: list[str]


def upstreams_of(crd: Crd, replies: list[Reply]) -> list[str | None]:
    """Return where each replica forwards the CRD's kind, or None if it has a converter."""
    return [reply.upstreams.get(f"{crd.group}/{crd.kind}") for reply in replies]


def forwards_to(webhook: WebhookTarget | None, upstreams: list[str | None]) -> bool:
    """Tell whether every replica is a proxy for this very webhook."""

    def is_it(upstream: str | None) -> bool:
        if not (upstream and isinstance(webhook, ServiceRef) and "://" in upstream):
            return upstream == str(webhook)
        url = urlsplit(upstream)
        is_host = f"{url.hostname}.".startswith(f"{webhook.host}.")
        return is_host and (url.port or 443, url.path or "/") == (webhook.port, webhook.path)

    return all(map(is_it, upstreams))


async def compare_with(
    cluster: Cluster,
    crd: Crd,
    group: str,
    replies: list[Reply],
    accept: Sequence[FieldPath],
    progress: ShowProgress,
) -> TakeOverVerdict:
    """Compare the CRD's webhook with the convsvc of the canary of `group`."""
    is_proxy = forwards_to(crd.webhook, upstreams_of(crd, replies))
    purpose = Purpose.FORWARD if is_proxy else Purpose.REPLACE
    ours = canary_converter(cluster, group, crd)
    try:
        report = await compare(cluster, crd, ours, accept, purpose=purpose, progress=progress)
    except (Unproven, ApiError) as error:
        problem = f"the comparison did not finish: {error.problem}"
        return TakeOverVerdict(ComparisonReport(), [ConvsvcError(problem, fix=error.fix)], [])
    # A webhook that the API server cannot reach is what a proxy is for. A missing right is not.
    excused = is_proxy and not report.is_denied
    gaps = [seen.after(problem) for (problem, _), seen in report.gaps.items() if excused]
    warnings = [f"The proxy is not proven to answer alike: {gap}." for gap in gaps]
    objections = report.objections("--accept-difference PATH", gaps=not excused)
    return TakeOverVerdict(report, objections, warnings)


async def keeps_record(cluster: Cluster, crd: Crd, target: WebhookTarget) -> bool:
    """Tell whether the recorded webhook is still the original, with a convsvc in its place."""
    record = Replaced.read(crd)
    recorded = record and target_of(record.conversion)
    if not recorded or crd.points_at(recorded) or same_webhook(recorded, target):
        return False
    try:
        await probe_webhook(cluster, crd.conversion)
    except CanaryFailed as failure:
        # Another program has taken the CRD since. One that is dead is nothing to hand back to.
        return failure.cause not in NO_CONVSVC
    return True


async def see_that_it_stays(
    cluster: Cluster, before: Crd, wired: Crd, owners: list[StanzaOwner]
) -> None:
    """If another writer spoils the new stanza in the next seconds, put back the old and raise."""
    trusted, now = set(read_certificates(wired.ca_bundle)), wired

    async def is_spoilt() -> bool:
        nonlocal now
        now = await read_crd(cluster, wired.name) or wired
        # Our own pods may add a CA or drop one.
        return now.webhook != wired.webhook or trusted.isdisjoint(read_certificates(now.ca_bundle))

    is_knative = any(owner.id == "knative" for owner in owners)
    seconds = _WATCH_KNATIVE_SECONDS if is_knative else _WATCH_SECONDS
    if not await poll(is_spoilt, seconds=seconds, interval=0.1):
        return

    def undo(crd: Crd) -> list[JsonObject]:
        notes = {key: before.annotations.get(key) for key in (REPLACED, *before.injectors)}
        # A writer that has put in a whole webhook of its own knows best where that is.
        is_broken = crd.webhook is None or same_webhook(wired.webhook, crd.webhook)
        return crd.patch(conversion=before.conversion if is_broken else None, annotations=notes)

    await asyncio.shield(update(cluster, wired.name, undo))
    problem = (
        f"{wired.name} has its former webhook again: within seconds of the wiring, "
        f"{rival(now)} wrote over spec.conversion"
    )
    fixes = [owner.fix for owner in owners] or ["take its right to update this CRD away"]
    raise ConvsvcError(problem, fix="; ".join(fixes))
