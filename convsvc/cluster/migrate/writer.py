"""Writing an object's metadata so that each field keeps its owner."""

from contextlib import suppress

from convsvc.cluster.causes import classify
from convsvc.cluster.client import Cluster, is_conflict, poll
from convsvc.cluster.dry_run import read_in
from convsvc.cluster.errors import ApiError
from convsvc.cluster.migrate.last_applied import LAST_APPLIED
from convsvc.cluster.migrate.options import OBJECT_TIMEOUT
from convsvc.kube.crd import Crd, version_of
from convsvc.kube.guard import MIGRATE_MANAGER
from convsvc.kube.managed_fields import Member, reclaimed, with_claims
from convsvc.kube.values import JsonObject

# How long to try putting back wiped managedFields: long enough for a pod to be replaced.
_RESTORE_SECONDS = 60
# Dry runs in a row that may wipe managedFields, as when one replica of several has just died.
_TRIES = 5


class ObjectFailedError(Exception):
    """One object cannot be rewritten, and trying again would not help."""


class MetadataWriter:
    """Patches an object through the version that it was read in, if it has not changed since."""

    def __init__(self, cluster: Cluster, crd: Crd) -> None:
        self._cluster, self._crd = cluster, crd

    async def write(self, obj: JsonObject, change: JsonObject) -> JsonObject:
        """Return the object after a change of its metadata. `return_fields` must follow."""
        taken: list[Member] = (
            [("f:metadata", "f:ownerReferences")] if "ownerReferences" in change else []
        )
        if LAST_APPLIED in change.get("annotations", {}):
            taken += [("f:metadata", "f:annotations", f"f:{LAST_APPLIED}")]
        owners = (obj["metadata"] | change).get("managedFields", [])
        if taken and owners:
            owners = with_claims(owners, taken)
            change = change | {"managedFields": owners}
        if not _versions_at_risk(obj, change):
            return await self._patch(obj, change)
        await self._try(obj, change)
        after = await self._patch(obj, change)
        return after if _has_owners(after) else await self._restore_owners(after, owners)

    async def return_fields(self, obj: JsonObject) -> JsonObject:
        """Give back the fields that our writes have taken, also those of a run that was killed."""
        entries = reclaimed(obj["metadata"].get("managedFields", []), MIGRATE_MANAGER)
        return await self.write(obj, {"managedFields": entries}) if entries else obj

    async def dry_run(self, obj: JsonObject, change: JsonObject) -> None:
        if version_of(obj) == self._crd.storage:
            return await self._try(obj, change)
        # A list can come from a cache. Only a read by name shows that the object converts.
        await self._cluster.get(self._crd.path_of(obj, version_of(obj)), OBJECT_TIMEOUT)
        try:
            await self._patch(obj, change, dry_run=True)
        except ApiError as error:
            # This write is converted to the present storage version; the real one will not be.
            if classify(error) is None:
                raise

    async def _try(self, obj: JsonObject, change: JsonObject) -> None:
        at_risk = _versions_at_risk(obj, change)
        for _ in range(_TRIES):
            if _has_owners(await self._patch(obj, change, dry_run=True)) or not at_risk:
                return
            # That failure is silent. A read names its cause, and waits for an outage to end.
            for version in at_risk.intersection(self._crd.served):
                await read_in(self._cluster, self._crd, obj, version)
        raise ObjectFailedError("it does not convert, so a write would wipe its managedFields")

    async def _restore_owners(self, obj: JsonObject, owners: list[JsonObject]) -> JsonObject:
        """Put back managedFields, wiped because the webhook failed just after the dry run."""

        async def restored() -> bool:
            nonlocal obj
            with suppress(ApiError):
                try:
                    obj = await self._patch(obj, {"managedFields": owners})
                except ApiError as error:
                    if is_conflict(error):
                        obj = await read_in(self._cluster, self._crd, obj, version_of(obj))
            return _has_owners(obj)

        if not await poll(restored, seconds=_RESTORE_SECONDS, interval=1):
            raise ObjectFailedError("the webhook failed during the write: managedFields are wiped")
        return obj

    async def _patch(
        self, obj: JsonObject, change: JsonObject, *, dry_run: bool = False
    ) -> JsonObject:
        body = {"metadata": change | {"resourceVersion": obj["metadata"]["resourceVersion"]}}
        path = self._crd.path_of(obj, version_of(obj))
        return await self._cluster.patch(
            path, body, manager=MIGRATE_MANAGER, dry_run=dry_run, params=OBJECT_TIMEOUT
        )


def _versions_at_risk(obj: JsonObject, change: JsonObject) -> set[str]:
    """Return the other versions that entries name. If the webhook fails, a write drops them all."""
    owners = (obj["metadata"] | change).get("managedFields", [])
    return {version_of(entry) for entry in owners if entry} - {version_of(obj)}


def _has_owners(obj: JsonObject) -> bool:
    return bool(obj["metadata"].get("managedFields"))
