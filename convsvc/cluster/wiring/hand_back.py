"""Putting back the webhook that `wire --take-over` replaced, if it works."""

import asyncio
import base64
from collections.abc import Awaitable, Callable

from msgspec import UNSET
from msgspec.structs import replace

from convsvc.cluster.annotations import REPLACED, UNWIRED, Replaced, Unwired
from convsvc.cluster.causes import Cause, classify, is_denial
from convsvc.cluster.client import Cluster
from convsvc.cluster.compare.run import Purpose, compare
from convsvc.cluster.errors import ApiError
from convsvc.cluster.migrate import versions
from convsvc.cluster.migrate.options import OBJECT_TIMEOUT, MigrationOptions
from convsvc.cluster.probe import (
    NO_CONVSVC,
    CanaryFailed,
    Unproven,
    canary_at,
    canary_converter,
    probe_webhook,
    probe_when_served,
)
from convsvc.cluster.wiring.take_over import forwards_to, upstreams_of
from convsvc.engine.stash.sent import with_stash
from convsvc.errors import ConvsvcError
from convsvc.kube.crd import Crd, WebhookTarget, ca_bundle_of, name_of, same_webhook, target_of
from convsvc.kube.values import JsonObject, with_value
from convsvc.tls.issue import read_certificates


async def why_unreachable(cluster: Cluster, conversion: JsonObject) -> str | None:
    """Say why the API server cannot reach this webhook, or return None if it can."""
    advice = "if its CA has changed, pass the present one as --ca-file"
    bundle = ca_bundle_of(conversion)
    if bundle and not read_certificates(bundle):
        return f"its caBundle is a placeholder; {advice}"
    try:
        await probe_webhook(cluster, conversion)
    except CanaryFailed as failure:
        if failure.cause in (Cause.UNTRUSTED, Cause.EXPIRED):
            return f"{failure.cause}; {advice}"
        if failure.cause not in NO_CONVSVC:
            return str(failure.cause).replace("_", " ")
    return None


async def reachable(cluster: Cluster, former: Replaced, ca: bytes) -> Replaced | str:
    """Return the record with a caBundle that works, `ca` for choice, or else why none does."""
    bundle = base64.b64encode(ca).decode()
    renewed = with_value(former.conversion, ("webhook", "clientConfig", "caBundle"), bundle)
    # With --all, `ca` may be that of another CRD's webhook.
    if ca and not await why_unreachable(cluster, renewed):
        return replace(former, conversion=renewed)
    return await why_unreachable(cluster, former.conversion) or former


async def losses(
    cluster: Cluster, crd: Crd, former: Replaced, flags: MigrationOptions
) -> list[ConvsvcError]:
    """Compare the former webhook, once it is back, with the convsvc that `crd` names.

    Raise Unproven if that convsvc does not answer at all.
    """
    if not (crd.webhook and crd.ca_bundle):
        raise Unproven("the CRD had no caBundle for it")
    async with canary_at(cluster, crd.webhook, crd.ca_bundle) as (_, group):
        replies = await probe_when_served(cluster, group)
        if forwards_to(target_of(former.conversion), upstreams_of(crd, replies)):
            return []
        convert = canary_converter(cluster, group, crd)

        async def ours(obj: JsonObject, to: str) -> JsonObject | None:
            return await convert(with_stash(obj, {}) if flags.drop_stash else obj, to)

        try:
            found = await compare(
                cluster,
                crd,
                ours,
                flags.accept_loss,
                purpose=Purpose.HAND_BACK,
                progress=flags.progress,
            )
        except Unproven as error:
            return [ConvsvcError(f"the comparison did not finish: {error.problem}", fix=error.fix)]
    found.failures.clear()  # An object that our converter fails on can only gain.
    return found.objections("--accept-loss PATH")


async def hand_back(
    cluster: Cluster,
    crd: Crd,
    former: Replaced,
    settle: float,
    may_stay: Callable[[], Awaitable[bool]],
) -> str | None:
    """Put the former webhook back, until `confirm`. If it cannot convert, undo that and say why.

    Only now can it be asked about the objects, so `may_stay` can have it taken off again too.
    """
    sample, target = await _any_object(cluster, crd), target_of(former.conversion)
    # `served` is what a later `wire` serves again. Only an unfinished `unwire` has unserved any.
    record = Unwired.read(crd) or Unwired(served=[], storage=crd.storage)
    record = replace(record, restored=str(target), fallback=crd.conversion)
    notes = former.annotations | record.as_annotation()
    try:
        await versions.change(
            cluster, crd, lambda now: now.patch(conversion=former.conversion, annotations=notes)
        )
        failure = await _why_unreadable(cluster, crd, sample, settle) if sample else None
        stays = not failure and await may_stay()
    except (asyncio.CancelledError, ConvsvcError):
        await versions.write(cluster, crd, _undo)
        raise
    if not stays:
        await versions.write(cluster, crd, _undo)
        await asyncio.sleep(settle)
    return failure


async def confirm(cluster: Cluster, crd: Crd) -> None:
    def forget(now: Crd) -> list[JsonObject]:
        if not (record := _unconfirmed(now)):
            return []
        notes = {REPLACED: None, **replace(record, fallback=UNSET).as_annotation()}
        return now.patch(annotations=notes)

    await versions.write(cluster, crd, forget)


async def recovered(
    cluster: Cluster, crd: Crd, settle: float, only: WebhookTarget | None = None
) -> Crd:
    """Return a CRD on which nothing is left half done by an `unwire` that was killed.

    An untested webhook is taken off again, or it would pass for a working one. With `only`, that is
    done only where that webhook then comes back.
    """
    record = _unconfirmed(crd)
    if record and record.fallback and (not only or same_webhook(target_of(record.fallback), only)):
        crd = await versions.write(cluster, crd, _undo)
        await asyncio.sleep(settle)
    elif UNWIRED in crd.annotations:
        await versions.return_fields(cluster, crd)
    return crd


def _unconfirmed(crd: Crd) -> Unwired | None:
    record = Unwired.read(crd)
    return record if record and record.fallback and record.restored == str(crd.webhook) else None


def _undo(crd: Crd) -> list[JsonObject]:
    record, former = _unconfirmed(crd), Replaced.read(crd)
    if not (record and record.fallback and former):
        return []
    notes: dict[str, str | None] = dict.fromkeys([*former.annotations, UNWIRED])
    if record.served:
        notes |= Unwired(served=record.served, storage=record.storage).as_annotation()
    return crd.patch(conversion=record.fallback, annotations=notes)


async def _why_unreadable(cluster: Cluster, crd: Crd, obj: JsonObject, settle: float) -> str | None:
    await asyncio.sleep(settle)
    try:
        for version in crd.served:
            await cluster.get(crd.path_of(obj, version), params=OBJECT_TIMEOUT)
    except ApiError as error:
        if cause := classify(error):  # The webhook's own words may quote the object.
            return f"{cause.problem} for {name_of(obj)} in {version}; its log may say why"
    return None


async def _any_object(cluster: Cluster, crd: Crd) -> JsonObject | None:
    """Return one object, read through whichever version still works."""
    for version in crd.served:
        try:
            return await cluster.first(crd.objects_path(version), OBJECT_TIMEOUT)
        except ApiError as error:
            if is_denial(error):
                raise
    return None
