"""Putting back the webhook that `wire --take-over` replaced, if it works."""

import asyncio

from convsvc.cluster.annotations import REPLACED, Replaced, Unwired
from convsvc.cluster.causes import Cause, classify, is_denial
from convsvc.cluster.client import Cluster, retry
from convsvc.cluster.errors import ApiError, ClusterError
from convsvc.cluster.migrate import versions
from convsvc.cluster.migrate.options import OBJECT_TIMEOUT
from convsvc.cluster.probe import CanaryFailed, probe, temporary_canary
from convsvc.kube.crd import Crd, ca_bundle_of, target_of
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
    """Put the former webhook back. If it cannot convert an object, undo that and say why."""
    sample, target = await _any_object(cluster, crd), target_of(former.conversion)
    # `served` is what a later `wire` serves again. Only an unfinished `unwire` has unserved any.
    served = earlier.served if (earlier := Unwired.read(crd)) else []
    record = Unwired(served=served, storage=crd.storage, restored=str(target))
    notes = former.annotations | {REPLACED: None} | record.as_annotation()

    def switch(now: Crd) -> list[JsonObject]:
        return now.patch(conversion=former.conversion, annotations=notes)

    def undo(now: Crd) -> list[JsonObject]:
        before = {key: crd.annotations.get(key) for key in notes}
        switched = now.webhook == target
        return now.patch(conversion=crd.conversion, annotations=before) if switched else []

    try:
        await versions.change(cluster, crd, switch)
        failure = await _why_unreadable(cluster, crd, sample, settle) if sample else None
    except (asyncio.CancelledError, ClusterError):
        # Left in place, the untested webhook would pass for a working one in a second run.
        await versions.write(cluster, crd, undo)
        raise
    if failure:
        await versions.write(cluster, crd, undo)
        await asyncio.sleep(settle)
    return failure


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
