"""Putting back the webhook that `wire --take-over` replaced, if it works."""

import asyncio

from msgspec import UNSET
from msgspec.structs import replace

from convsvc.cluster.annotations import REPLACED, UNWIRED, Replaced, Unwired
from convsvc.cluster.causes import Cause, classify, is_denial
from convsvc.cluster.client import Cluster, retry
from convsvc.cluster.errors import ApiError, ClusterError
from convsvc.cluster.migrate import versions
from convsvc.cluster.migrate.options import OBJECT_TIMEOUT
from convsvc.cluster.probe import CanaryFailed, probe, temporary_canary
from convsvc.kube.crd import Crd, WebhookTarget, ca_bundle_of, same_webhook, target_of
from convsvc.kube.values import JsonObject
from convsvc.tls.issue import read_certificates

# Seconds between tries while a new CRD is not served yet, which takes 6 s with several API servers.
_UNSERVED_PAUSES = (0.2,) * 150


async def why_unreachable(cluster: Cluster, conversion: JsonObject) -> str | None:
    """Say why the API server cannot reach this webhook, or return None if it can.

    A temporary canary finds out, so that the real CRD never points at a dead webhook.
    """
    bundle = ca_bundle_of(conversion)
    if bundle and not read_certificates(bundle):  # The canary would never be established.
        return "its caBundle is a placeholder"
    async with temporary_canary(cluster, conversion) as group:
        try:
            await retry(lambda: probe(cluster, group), lambda e: e.status == 404, _UNSERVED_PAUSES)
        except CanaryFailed as failure:
            # Another program cannot convert a canary, but any answer shows that the call arrived.
            if failure.cause not in (Cause.FAILED, Cause.WRONG_ANSWER):
                return str(failure.cause).replace("_", " ")
    return None


async def hand_back(cluster: Cluster, crd: Crd, former: Replaced, settle: float) -> str | None:
    """Put the former webhook back, until `confirm`. If it cannot convert, undo that and say why."""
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
    except (asyncio.CancelledError, ClusterError):
        await versions.write(cluster, crd, _undo)
        raise
    if failure:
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
        if classify(error):
            return error.message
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
