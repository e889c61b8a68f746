"""One pass over a CRD's objects, which writes each again in the storage version."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field

from convsvc.cluster import crds
from convsvc.cluster.causes import classify
from convsvc.cluster.client import Cluster
from convsvc.cluster.errors import ApiError
from convsvc.cluster.migrate.limits import Pace
from convsvc.cluster.migrate.owners import version_of
from convsvc.cluster.migrate.ownership import CALL, Changed, Mover, is_denial, object_path
from convsvc.cluster.migrate.versions import MANAGER
from convsvc.engine.stash.format import (
    QUARANTINE_LABEL,
    SIDE_STASH,
    STASH,
    paths_held,
    versions_held,
    without_version,
)
from convsvc.kube.crd import Crd
from convsvc.kube.values import JsonObject

# Enough to reach the default rate when a write takes 150 ms.
_AT_ONCE = 8
# A writer has to win this many races in a row to make an object fail.
_CONFLICT_TRIES = 20
# Rides out a restart of the webhook or of one API server, at one try a second.
_FAULT_TRIES = 3
# Owners that are not put back are lost, so this waits for a pod to be replaced.
_RESTORE_TRIES = 60
_PASSING = (429, 500, 502, 503)
# Time for a full page at 50 ms a conversion, and less than the client waits.
_LIST = {"timeout": "30s"}
# So many failures in a row have one cause, and the rest would only repeat it.
_GIVE_UP_AFTER = 16


@dataclass(frozen=True)
class Job:
    """What a pass does to each object."""

    version: str
    rewrite: bool  # write it even if nothing in it changes
    retiring: frozenset[str] = frozenset()
    alone: bool = False  # no other version will be left, so no stash will be of use
    drop_stash: bool = False
    guess_owners: bool = False  # go by place and name if the webhook does not answer
    dry_run: bool = False


@dataclass
class Tally:
    """What a pass found and did. Objects are named NAMESPACE/NAME."""

    objects: int = 0
    rewritten: int = 0
    owners_moved: int = 0
    stash_stripped: int = 0
    stashed: dict[str, list[str]] = field(default_factory=dict)  # with the paths still held
    quarantined: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    owners_guessed: list[str] = field(default_factory=list)
    without_counterpart: Counter[str] = field(default_factory=Counter)
    gave_up: bool = False

    @property
    def complete(self) -> bool:
        """Whether every object is as the job wants it."""
        return not (self.failed or self.quarantined)


class _Refused(Exception):
    """One object cannot be done, and trying again would not help."""


class Pass:
    """Reads the objects in pages, and patches each under its `resourceVersion`."""

    def __init__(
        self, cluster: Cluster, crd: JsonObject, job: Job, mover: Mover, pace: Pace
    ) -> None:
        self._cluster, self._crd, self._job, self._mover, self._pace = (
            cluster,
            crd,
            job,
            mover,
            pace,
        )
        self._storage = Crd.parse(crd).storage
        self._tally = Tally()
        self._failures_in_a_row = 0
        self._total: int | None = None

    async def run(self, stage: str) -> Tally:
        """Do the job. An object that fails is listed, and the rest go on."""
        async for page in self._pages():
            queue = iter(page)
            workers = [asyncio.create_task(self._work(queue, stage)) for _ in range(_AT_ONCE)]
            try:
                await asyncio.gather(*workers)
            finally:
                for worker in workers:
                    worker.cancel()
                await asyncio.wait(workers)
            if self._tally.gave_up:
                break
        self._pace.progress(stage, self._tally.objects, self._tally.objects)
        return self._tally

    async def _pages(self) -> AsyncIterator[list[JsonObject]]:
        """Each object once. A list that outlasts etcd's history, 5 minutes, is begun again."""
        path = crds.objects_path(self._crd, self._job.version)
        seen: set[str] = set()
        faults = 0
        while True:
            try:
                listed = 0
                async for page in self._cluster.pages(
                    path, limit=self._pace.page_size, params=_LIST
                ):
                    listed += len(page["items"])
                    self._total = listed + page["metadata"].get("remainingItemCount", 0)
                    if new := [obj for obj in page["items"] if obj["metadata"]["uid"] not in seen]:
                        seen.update(obj["metadata"]["uid"] for obj in new)
                        faults = 0
                        yield new
                return
            except ApiError as error:
                faults += 1
                if error.status not in (410, *_PASSING) or faults == _FAULT_TRIES:
                    raise
                await asyncio.sleep(1)

    async def _work(self, queue: Iterator[JsonObject], stage: str) -> None:
        tally = self._tally
        for obj in queue:
            try:
                await self._settle(obj)
                self._failures_in_a_row = 0
            except _Refused as refusal:
                tally.failed[name_of(obj)] = str(refusal)
                self._failures_in_a_row += 1
            tally.objects += 1
            self._pace.progress(stage, tally.objects, self._total)
            tally.gave_up |= self._failures_in_a_row >= _GIVE_UP_AFTER
            if tally.gave_up:
                return

    async def _settle(self, obj: JsonObject) -> None:
        path, faults = object_path(self._crd, self._job.version, obj), 0
        for attempt in range(_CONFLICT_TRIES):
            try:
                if attempt:
                    obj = await self._read(path)
                return await self._do(obj, path)
            except Changed:
                continue
            except ApiError as error:
                if is_denial(error):
                    raise
                if error.status == 404:
                    return await self._confirm_deleted(path, error)
                if error.status != 409:
                    faults += 1
                    if error.status not in _PASSING or faults == _FAULT_TRIES:
                        raise _Refused(error.message) from error
                    await asyncio.sleep(1)
        raise _Refused("another writer changed it every time; run this again")

    async def _confirm_deleted(self, path: str, error: ApiError) -> None:
        """Admission answers 404 too, for an object that is still stored."""
        if error.details.get("kind") == "namespaces":
            why = "its namespace is gone, so it cannot be written; create that namespace again"
        else:
            why = error.message
        try:
            await self._read(path)
        except ApiError as reading:
            if reading.status == 404:
                return
        raise _Refused(why) from error

    async def _read(self, path: str) -> JsonObject:
        await self._pace.turn()
        return await self._cluster.get(path, params=CALL)

    async def _do(self, obj: JsonObject, path: str) -> None:
        job, tally, metadata = self._job, self._tally, obj["metadata"]
        if QUARANTINE_LABEL in metadata.get("labels", {}):
            # Written now, it would be stored without the fields that could not be converted.
            tally.quarantined.append(name_of(obj))
            return
        change: JsonObject = {}
        present = {version["name"] for version in self._crd["spec"]["versions"]}
        named = {version_of(entry) for entry in metadata.get("managedFields", [])}
        # An entry of a version that is gone makes the API server wipe them all at the next write.
        leaving = (named & job.retiring) | (named - present)
        moved = await self._mover.move(obj, leaving) if leaving else None
        if moved:
            if moved.unproven and not job.guess_owners:
                raise _Refused(f"cannot tell who owns its changed fields: {moved.unproven}")
            change["managedFields"] = moved.entries
        held, stripped = _stash(metadata.get("annotations", {}), job)
        if stripped and job.drop_stash:
            change["annotations"] = stripped
        if change or job.rewrite:
            stored_again = await self._write(obj, path, change)
            tally.rewritten += stored_again
        if moved:
            tally.owners_moved += 1
            tally.without_counterpart.update(moved.without_counterpart)
            tally.owners_guessed += [name_of(obj)] if moved.unproven else []
        if "annotations" in change:
            tally.stash_stripped += 1
        elif held:
            tally.stashed[name_of(obj)] = held

    async def _write(self, obj: JsonObject, path: str, change: JsonObject) -> bool:
        """Patch the object, and say whether the API server had to store it again."""
        before = obj["metadata"]
        if self._job.dry_run and self._job.version != self._storage:
            await self._rehearse_early(path, change, before)
            return True
        owners = change.get("managedFields", before.get("managedFields", []))
        # Entries of other versions need the webhook. If it fails, the API server does not refuse
        # the write, but drops every entry.
        at_risk = any(entry and version_of(entry) != self._job.version for entry in owners)
        if at_risk or self._job.dry_run:
            rehearsed = await self._patch(path, change, before, dry_run=True)
            if at_risk and not rehearsed.get("managedFields"):
                raise _Refused("the webhook fails on it, so a write would wipe its managedFields")
        if self._job.dry_run:
            return True
        after = await self._patch(path, change, before)
        stored_again: bool = after["resourceVersion"] != before["resourceVersion"]
        if at_risk and not after.get("managedFields"):
            await self._restore_owners(path, owners, after)
        return stored_again

    async def _rehearse_early(self, path: str, change: JsonObject, before: JsonObject) -> None:
        """Try a write that is to come once the job's version is the storage version."""
        # A list can come from a cache. Only a read by name shows that the object converts.
        await self._read(path)
        try:
            await self._patch(path, change, before, dry_run=True)
        except ApiError as error:
            # This write is converted to the present storage version; the real one will not be.
            if classify(error.message, error.status) is None:
                raise

    async def _restore_owners(self, path: str, owners: list[JsonObject], now: JsonObject) -> None:
        """The webhook failed between the rehearsal and the write: put back what was dropped."""
        for _ in range(_RESTORE_TRIES):
            with contextlib.suppress(ApiError):
                now = await self._patch(path, {"managedFields": owners}, now)
            if now.get("managedFields"):
                return
            await asyncio.sleep(1)
        raise _Refused("the webhook failed during the write, and its managedFields were wiped")

    async def _patch(
        self, path: str, change: JsonObject, seen: JsonObject, *, dry_run: bool = False
    ) -> JsonObject:
        """Change the metadata if it is still as `seen`, and return the new metadata."""
        await self._pace.turn()
        body = {"metadata": change | {"resourceVersion": seen["resourceVersion"]}}
        patched = await self._cluster.patch(
            path, body, manager=MANAGER, dry_run=dry_run, params=CALL
        )
        return dict(patched["metadata"])


def name_of(obj: JsonObject) -> str:
    """NAMESPACE/NAME, or the name alone outside a namespace."""
    return "/".join(filter(None, (obj["metadata"].get("namespace"), obj["metadata"]["name"])))


def _stash(annotations: dict[str, str], job: Job) -> tuple[list[str], dict[str, str | None]]:
    """The paths that the stash holds for the versions that go, and the annotations without them."""
    held: list[str] = []
    stripped: dict[str, str | None] = {}
    for key in (STASH, SIDE_STASH) if job.retiring or job.alone else ():
        text: str | None = annotations.get(key)
        if text is None:
            continue
        versions = versions_held(text)
        if versions is None:
            held.append(f"whatever is in {key}, which this release cannot read")
        for version in sorted(
            (versions or set()) if job.alone else (versions or set()) & job.retiring
        ):
            held += [f"{version} {path}" for path in paths_held(annotations[key], version)]
            text = text and without_version(text, version)
        if job.alone or text != annotations[key]:
            stripped[key] = None if job.alone else text
    return held, stripped
