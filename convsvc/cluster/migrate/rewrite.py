"""One pass over a CRD's objects, which writes each again in the storage version."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from convsvc.cluster.annotations import annotations_of
from convsvc.cluster.causes import classify, is_denial
from convsvc.cluster.client import Cluster, Params, is_conflict, poll, retry
from convsvc.cluster.errors import ApiError
from convsvc.cluster.migrate.options import OBJECT_TIMEOUT, MigrationOptions
from convsvc.cluster.migrate.ownership import OwnershipMigrator
from convsvc.cluster.migrate.versions import MANAGER
from convsvc.engine.stash.annotation import is_stash_key
from convsvc.engine.stash.contents import paths_held, without_versions
from convsvc.engine.stash.format import QUARANTINE_LABEL
from convsvc.kube.crd import Crd, name_of, version_of
from convsvc.kube.values import JsonObject

# Objects in flight: enough to reach the default rate when a write takes 150 ms.
_AT_ONCE = 8
# Seconds between tries after a conflict: another writer must win 20 races in a row to stop us.
_CONFLICT_PAUSES = (0.0,) * 19
# Seconds between tries after a server error, to ride out a restart of a webhook or API server.
_OUTAGE_PAUSES = (1.0, 1.0)
# How long to try putting back wiped managedFields: long enough for a pod to be replaced.
_RESTORE_SECONDS = 60
# The API server's timeout for a page: enough at 50 ms a conversion, and under the client's own.
_LIST_TIMEOUT = "30s"
# This many failures in a row have one cause, and the remaining objects would only repeat it.
_GIVE_UP_AFTER = 16


@dataclass(frozen=True)
class RewriteOptions:
    version: str
    retiring: frozenset[str] = frozenset()
    # Write the object even if nothing in it changes.
    rewrite: bool = False
    # No convsvc will convert the object afterwards, so none of its stash will be of use.
    unwiring: bool = False
    # If the webhook does not answer, match owned fields by their place and name.
    guess_owners: bool = False
    dry_run: bool = False


@dataclass
class RewriteCounts:
    """What a pass found and did. Objects are named NAMESPACE/NAME."""

    objects: int = 0
    rewritten: int = 0
    owners_moved: int = 0
    stash_stripped: int = 0
    # The paths that each object's stash still holds for the versions that go.
    stashed: dict[str, list[str]] = field(default_factory=dict)
    quarantined: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    owners_guessed: list[str] = field(default_factory=list)
    without_counterpart: Counter[str] = field(default_factory=Counter)
    gave_up: bool = False


class _ObjectFailedError(Exception):
    """One object cannot be rewritten, and trying again would not help."""


@dataclass
class Rewriter:
    """Reads the objects in pages, and patches each under its `resourceVersion`."""

    cluster: Cluster
    crd: Crd
    options: RewriteOptions
    migrator: OwnershipMigrator
    flags: MigrationOptions
    # The name of this pass in the progress display.
    stage: str
    counts: RewriteCounts
    _seen_uids: set[str] = field(default_factory=set)
    _failures_in_a_row: int = 0

    async def run(self) -> RewriteCounts:
        """Make the pass. An object that fails is listed, and the rest go on."""

        def pauses() -> Iterator[float]:
            """Allow more tries for as long as they reach new objects."""
            before = -1
            while before < (before := len(self._seen_uids)):
                yield from _OUTAGE_PAUSES

        # A list that outlasts etcd's history, 5 minutes, ends in 410 and must start again.
        await retry(self._rewrite_unseen, lambda e: e.status == 410 or _is_outage(e), pauses())
        self._show_progress(self.counts.objects)
        return self.counts

    async def _rewrite_unseen(self) -> None:
        path, listed = self.crd.objects_path(self.options.version), 0
        query: Params = {"limit": self.flags.page_size, "timeout": _LIST_TIMEOUT}
        async for page in self.cluster.pages(path, query):
            listed += len(page["items"])
            total = listed + page["metadata"].get("remainingItemCount", 0)
            queue = (obj for obj in page["items"] if obj["metadata"]["uid"] not in self._seen_uids)
            workers = [asyncio.create_task(self._work(queue, total)) for _ in range(_AT_ONCE)]
            try:
                await asyncio.gather(*workers)
            finally:
                for worker in workers:
                    worker.cancel()
                await asyncio.wait(workers)
            if self.counts.gave_up:
                return

    async def _work(self, queue: Iterator[JsonObject], total: int) -> None:
        counts = self.counts
        while not counts.gave_up and (obj := next(queue, None)):
            self._seen_uids.add(obj["metadata"]["uid"])
            try:
                await self._rewrite_with_retries(obj)
                self._failures_in_a_row = 0
            except _ObjectFailedError as error:
                counts.failed[name_of(obj)] = str(error)
                self._failures_in_a_row += 1
            counts.objects += 1
            counts.gave_up |= self._failures_in_a_row >= _GIVE_UP_AFTER
            self._show_progress(total)

    def _show_progress(self, total: int) -> None:
        self.flags.progress(f"{self.crd.name}: {self.stage}", self.counts.objects, total)

    async def _rewrite_with_retries(self, obj: JsonObject) -> None:
        path, as_listed = self.crd.path_of(obj, self.options.version), [obj]

        async def attempt() -> None:
            await self._rewrite(as_listed.pop() if as_listed else await self._read(path), path)

        try:
            await retry(
                lambda: retry(attempt, is_conflict, _CONFLICT_PAUSES), _is_outage, _OUTAGE_PAUSES
            )
        except ApiError as error:
            if is_denial(error):
                raise
            # Admission answers 404 too, for an object that is still stored.
            if error.status == 404 and await self._is_deleted(path):
                return
            why = "another writer changed it at every try" if is_conflict(error) else error.message
            if error.status == 404 and error.details.get("kind") == "namespaces":
                why = "its namespace is gone, so it cannot be written; create that namespace again"
            raise _ObjectFailedError(why) from error

    async def _is_deleted(self, path: str) -> bool:
        try:
            await self._read(path)
        except ApiError as error:
            return error.status == 404
        return False

    async def _read(self, path: str) -> JsonObject:
        await self.flags.turn()
        return await self.cluster.get(path, params=OBJECT_TIMEOUT)

    async def _rewrite(self, obj: JsonObject, path: str) -> None:
        options, counts, metadata, name = self.options, self.counts, obj["metadata"], name_of(obj)
        if QUARANTINE_LABEL in metadata.get("labels", {}):
            # Written now, it would be stored without the fields that could not be converted.
            counts.quarantined.append(name)
            return
        change: JsonObject = {}
        named = {version_of(entry) for entry in metadata.get("managedFields", [])}
        # One entry of a version that the CRD has lost makes the next write wipe all managedFields.
        leaving = (named & options.retiring) | (named - self.crd.schemas.keys())
        moved = await self.migrator.move(obj, leaving) if leaving else None
        if moved:
            if moved.guessed and not options.guess_owners:
                raise _ObjectFailedError(f"cannot tell who owns its moved fields: {moved.guessed}")
            change["managedFields"] = moved.entries
        held, stripped = _stash(obj, options)
        if stripped and self.flags.drop_stash and not await self._is_in_use(obj, held):
            change["annotations"] = stripped
        if change or options.rewrite:
            stored_again = await self._write(path, change, metadata)
            counts.rewritten += stored_again
        if moved:
            counts.owners_moved += 1
            counts.without_counterpart.update(moved.lost)
            counts.owners_guessed += [name] if moved.guessed else []
        if "annotations" in change:
            counts.stash_stripped += 1
        elif held:
            counts.stashed[name] = held

    async def _is_in_use(self, obj: JsonObject, held: list[str]) -> bool:
        """Tell whether a version that stays served shows a value that is `held` for one that goes.

        A version in the middle of a converter also keeps the fields of the versions beyond it.
        Converting to those takes the value out of the stash.
        """
        options = self.options
        staying = set(self.crd.served) - options.retiring - {options.version}
        for version in () if options.unwiring else staying:
            converted = await self._read(self.crd.path_of(obj, version))
            if not set(held) <= set(_stash(converted, options)[0]):
                return True
        return False

    async def _write(self, path: str, change: JsonObject, before: JsonObject) -> bool:
        """Change an object's metadata, and tell whether the API server stored the object again."""
        version, dry_run = self.options.version, self.options.dry_run
        if dry_run and version != self.crd.storage:
            # A list can come from a cache. Only a read by name shows that the object converts.
            await self._read(path)
            try:
                await self._patch(path, change, before, dry_run=True)
            except ApiError as error:
                # This write is converted to the present storage version; the real one will not be.
                if classify(error) is None:
                    raise
            return True
        owners = (before | change).get("managedFields", [])
        # Entries of other versions need the webhook. If it fails, the API server does not refuse
        # the write, but drops every entry.
        at_risk = any(entry and version_of(entry) != version for entry in owners)
        if at_risk or dry_run:
            tried = await self._patch(path, change, before, dry_run=True)
            if at_risk and not tried.get("managedFields"):
                why = "the webhook fails on it, so a write would wipe its managedFields"
                raise _ObjectFailedError(why)
        if dry_run:
            return True
        after = await self._patch(path, change, before)
        if at_risk and not after.get("managedFields"):
            await self._restore_owners(path, owners, after)
        return bool(after["resourceVersion"] != before["resourceVersion"])

    async def _restore_owners(self, path: str, owners: list[JsonObject], now: JsonObject) -> None:
        """Put back managedFields, wiped because the webhook failed just after the dry run."""

        async def restored() -> bool:
            with contextlib.suppress(ApiError):
                now.update(await self._patch(path, {"managedFields": owners}, now))
            return bool(now.get("managedFields"))

        if not await poll(restored, seconds=_RESTORE_SECONDS, interval=1):
            raise _ObjectFailedError("the webhook failed during the write: managedFields are wiped")

    async def _patch(
        self, path: str, change: JsonObject, seen: JsonObject, *, dry_run: bool = False
    ) -> JsonObject:
        """Change the metadata if it is still as `seen`, and return the new metadata."""
        await self.flags.turn()
        body = {"metadata": change | {"resourceVersion": seen["resourceVersion"]}}
        patched = await self.cluster.patch(
            path, body, manager=MANAGER, dry_run=dry_run, params=OBJECT_TIMEOUT
        )
        return dict(patched["metadata"])


def _is_outage(error: ApiError) -> bool:
    return error.status in (429, 500, 502, 503)


def _stash(obj: JsonObject, options: RewriteOptions) -> tuple[list[str], dict[str, str | None]]:
    """Return the paths that the stash holds for the versions that go, and a patch to drop them."""
    if not (options.retiring or options.unwiring):
        return [], {}
    annotations = annotations_of(obj)
    if (paths := paths_held(annotations)) is None:
        held = ["whatever is in a stash that this release cannot read"]
    else:
        going = [version for version in paths if options.unwiring or version in options.retiring]
        held = [f"{version} {path}" for version in going for path in paths[version]]
    if options.unwiring:
        return held, dict.fromkeys(filter(is_stash_key, annotations))
    return held, without_versions(annotations, set(options.retiring))
