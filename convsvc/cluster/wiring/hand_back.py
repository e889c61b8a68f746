"""Giving a CRD back to the webhook that `wire` replaced, if that still works."""

import asyncio

from convsvc.cluster import annotations as marks
from convsvc.cluster import canary, crds
from convsvc.cluster.causes import Cause, classify
from convsvc.cluster.client import Cluster
from convsvc.cluster.errors import ApiError
from convsvc.cluster.migrate import versions
from convsvc.cluster.migrate.limits import Pace
from convsvc.cluster.migrate.ownership import is_denial, object_path
from convsvc.cluster.probe import temporary_canary
from convsvc.kube.crd import Crd
from convsvc.kube.values import JsonObject
from convsvc.tls.issue import read_certificates

# The API server holds the first create of a new CRD for 2 s; the rest is for the webhook.
_CALL = {"timeout": "6s"}
# A CRD is served within a second, or within 5 s more where there are several API servers.
_SERVED_TRIES, _POLL_INTERVAL = 150, 0.2


async def why_silent(cluster: Cluster, conversion: JsonObject) -> str | None:
    """Why the API server cannot reach this webhook, or None if it can.

    A throw-away CRD finds out, so that the real one never points at a dead webhook. That the
    webhook refuses a kind which it does not know shows that the call arrived.
    """
    bundle = crds.ca_bundle({"spec": {"conversion": conversion}})
    if bundle and not read_certificates(bundle):  # The probe would never be established.
        return "its caBundle is a placeholder"
    async with temporary_canary(cluster, conversion) as group:
        api_version = f"{group}/{canary.OTHER}"
        path = f"/apis/{api_version}/{canary.PLURAL}"
        obj = {"apiVersion": api_version, "kind": canary.KIND, "metadata": {"name": "probe"}}
        tries = 0
        while True:
            try:
                await cluster.create(path, obj, dry_run=True, params=_CALL)
                return None
            except ApiError as error:
                if cause := classify(error.message, error.status):
                    return None if cause is Cause.FAILED else cause.replace("_", " ")
                tries += 1
                if error.status != 404 or tries == _SERVED_TRIES:
                    raise
            await asyncio.sleep(_POLL_INTERVAL)


async def switch(
    cluster: Cluster, crd: JsonObject, former: marks.Replaced, pace: Pace
) -> str | None:
    """Put the former webhook back. If it cannot convert, undo that and say why."""
    sample = await _sample(cluster, crd)
    before = marks.annotations(crd)
    parsed = Crd.parse(crd)
    target = crds.webhook_target({"spec": {"conversion": former.conversion}})
    # A later `wire` is to serve again only what an earlier, unfinished run stopped serving.
    earlier = marks.read_unwired(crd)
    served = earlier.served if earlier else []
    mark = marks.Unwired(served=served, storage=parsed.storage, restored=str(target))
    changed = former.annotations | {marks.REPLACED: None, marks.UNWIRED: marks.encode(mark)}

    async def undo() -> None:
        now = await cluster.get(crds.crd_path(parsed.name))
        back = versions.conversion_change(crd["spec"]["conversion"])
        await versions.change(cluster, now, [back], {key: before.get(key) for key in changed})

    try:
        there = versions.conversion_change(former.conversion)
        await versions.change(cluster, crd, [there], changed)
        failure = await _why_unreadable(cluster, crd, sample, pace) if sample else None
    except asyncio.CancelledError:
        await undo()  # Or a second run would take the untested webhook for a working one.
        raise
    if not failure:
        return None
    await undo()
    await asyncio.sleep(pace.settle)
    return failure


async def _why_unreadable(
    cluster: Cluster, crd: JsonObject, obj: JsonObject, pace: Pace
) -> str | None:
    await asyncio.sleep(pace.settle)
    try:
        for version in Crd.parse(crd).served:
            await cluster.get(object_path(crd, version, obj), params=_CALL)
    except ApiError as error:
        if classify(error.message, error.status):
            return error.message
    return None


async def _sample(cluster: Cluster, crd: JsonObject) -> JsonObject | None:
    """Any one object, read through whichever version still works."""
    for version in Crd.parse(crd).served:
        try:
            page = await cluster.get(crds.objects_path(crd, version), params={"limit": 1, **_CALL})
            return next(iter(page.get("items") or []), None)
        except ApiError as error:
            if is_denial(error):
                raise
    return None
