"""Comparing both sides on one stored object: its reads, and the writes of clients' copies."""

import asyncio
from collections.abc import AsyncIterator

from convsvc.cluster.annotations import annotations_of
from convsvc.cluster.compare.present import revision_of
from convsvc.cluster.compare.report import Effect
from convsvc.cluster.compare.sides import ANNOTATIONS, Sides
from convsvc.cluster.errors import overtaken
from convsvc.engine.comparison import is_empty
from convsvc.engine.stash.sent import stash_of, with_stash
from convsvc.kube.crd import name_of, version_of
from convsvc.kube.paths import FieldPath, format_path, overlap, starts_with
from convsvc.kube.pruning import with_defaults
from convsvc.kube.values import ABSENT, JsonObject, value_at, with_value


class StoredPair:
    """One revision of an object, as the cluster's webhook shows it in each version."""

    def __init__(self, sides: Sides, named: JsonObject) -> None:
        self._sides, self._named, self._name = sides, named, name_of(named)
        self._storage, self._report = sides.crd.storage, sides.report
        self.views: dict[str, JsonObject] = {}
        # What a view reads as after it is written back, or None if that is refused.
        self._written: dict[str, JsonObject | None] = {}

    async def load(self, versions: list[str], *, writes: bool) -> bool:
        """Tell whether the object still exists. Raise a conflict if it is written meanwhile."""
        theirs, obj = self._sides.theirs, self._named
        others = [version for version in versions if writes and version != self._storage]
        # All at once, to fit between two writes of a busy object.
        reads = (theirs.read(obj, version) for version in versions)
        answers = await asyncio.gather(*reads, *(theirs.write_back(obj, v) for v in others))
        self.views = {v: view for v, view in zip(versions, answers, strict=False) if view}
        self._written = dict(zip(others, answers[len(versions) :], strict=True))
        revisions = {revision_of(answer) for answer in answers if answer}
        if self.views and (len(self.views) < len(versions) or len(revisions) > 1):
            raise overtaken(self._sides.crd.name)
        return bool(self.views)

    async def compare_reads(self) -> None:
        async for obj, theirs, ours in self._reads():
            paths = await self._sides.data_differences(theirs, ours, theirs)
            self._sides.record(obj, version_of(theirs), paths, Effect.READ, (theirs, ours))

    async def compare_hand_back(self) -> None:
        """Find the values that ours shows and the webhook does not, also in a copy written back."""
        sides, stored = self._sides, self.views.get(self._storage)
        async for obj, theirs, ours in self._reads(into_storage=True):
            paths = [
                path
                for path in await sides.data_differences(theirs, ours, theirs)
                # What the webhook keeps in annotations, and Go's zeros, are its own affair.
                if not starts_with(path, ANNOTATIONS)
                and (value_at(ours, path) is not ABSENT or value_at(theirs, path))
            ]
            sides.record(obj, version_of(theirs), paths, Effect.READ)
            # The webhook cannot read our stash, and the guard refuses a write that changes one.
            notes = annotations_of(with_stash(ours, stash_of(theirs)))
            if obj is stored and notes != annotations_of(theirs):
                changed = await sides.theirs.changed_with(theirs, notes, obj)
                sides.record(ours, self._storage, sorted(changed or (), key=str), Effect.STRANDED)
                if changed is None:
                    self._not_written()

    async def _reads(
        self, *, into_storage: bool = False
    ) -> AsyncIterator[tuple[JsonObject, JsonObject, JsonObject]]:
        """Yield each form that may be the stored one, with both results in another version."""
        for obj in (view for v, view in self.views.items() if v in self._sides.crd.stored):
            for to, theirs in self.views.items():
                # The way into the storage version is compared as a write.
                is_wanted = theirs is not obj and (into_storage or to != self._storage)
                if is_wanted and (ours := await self._convert(obj, to)):
                    yield obj, theirs, ours

    async def compare_writes(self) -> None:
        for version, answer in self._written.items():
            copy = with_defaults(self.views[version], self._sides.crd.schemas[version])
            answer = answer or await self._through_status(copy)
            if self._sides.theirs.denied:
                return
            if not (ours := await self._convert(copy, self._storage)):
                continue
            if stored := self.views.get(self._storage):
                await self._compare_stored(copy, stored, ours, answer or copy)
            if answer:
                await self._compare_round_trip(copy, answer, ours)
            else:
                self._not_written()

    async def _compare_stored(
        self, copy: JsonObject, stored: JsonObject, ours: JsonObject, answer: JsonObject
    ) -> None:
        """Compare what each would store for a client's copy, of which no request shows theirs.

        Theirs is the stored object again, unless the webhook loses, respells or adds something.
        """
        sides, storage = self._sides, self._storage
        watched = sides.watched(storage, copy, stored, ours)
        created = await sides.theirs.create(copy, storage, watched)
        arrived = created[1] if created else None
        doubts, kept_aside = sides.differing(stored, ours), None
        if doubts and annotations_of(copy):
            kept_aside = await sides.theirs.changed_with(copy, {}, stored)
        if sides.theirs.denied:
            return
        if arrived is None:
            text = "No dry run could create a copy, so fields that a write adds may be unseen"
            self._report.limit(text, self._name)
            found = []
        else:
            found = [*sides.unlike_presence(watched, arrived, copy, ours, stored)]
        for path in doubts:
            is_note = starts_with(path, ANNOTATIONS)
            was, our = value_at(stored, path), value_at(ours, path)
            # `kept_aside` names a keyless list as a whole, also for what Go adds to its items.
            is_padded = was is ABSENT and is_empty(our)
            if not (is_note or is_padded) and any(overlap(path, p) for p in kept_aside or ()):
                sides.record(copy, storage, [path], Effect.STRANDED, (stored, ours))
            elif any(overlap(path, each) for each in found):
                continue
            elif arrived is not None and path in watched - arrived:
                continue  # Both lose it.
            elif (
                (annotations_of(copy) and kept_aside is None and not is_note)
                or (arrived is None and is_note)
                or await self._shows(stored, path, ours, answer)
            ):
                sides.record(copy, storage, [path], Effect.WRITTEN, (stored, ours))
            elif is_padded or is_empty(was) or (is_note and our == value_at(copy, path)):
                continue
            elif was is not ABSENT:
                sides.record(copy, storage, [path], Effect.UNPROVEN, (stored, ours))
            else:
                field = format_path(sides.crd.schemas[storage].generalised(path))
                text = f"A write adds {storage} {field}, and no dry run shows its exact value"
                self._report.limit(text, self._name)
        sides.record(copy, storage, found, Effect.WRITTEN)

    async def _shows(
        self, stored: JsonObject, path: FieldPath, ours: JsonObject, answer: JsonObject
    ) -> bool:
        """Tell whether our value at `path` makes the object read less like the webhook's `answer`.

        Our own round trip cannot tell, since the stash gives back what was written.
        """
        sides, found = self._sides, []
        value = value_at(with_defaults(ours, sides.crd.schemas[self._storage]), path)
        for obj in stored, with_value(stored, path, value):
            if not (view := await sides.convert(obj, version_of(answer))):
                return True
            found.append({*await sides.data_differences(answer, view, answer)})
        return not found[1] <= found[0]

    async def _compare_round_trip(
        self, copy: JsonObject, answer: JsonObject, ours: JsonObject
    ) -> None:
        sides, version = self._sides, version_of(copy)
        if not (result := await sides.way_back(copy, ours, answer)):
            return self._report.fail(ours, version)
        back, paths = result
        if paths and sides.differing(copy, answer):
            if unadmitted := await self._through_status(copy):
                still = await sides.data_differences(unadmitted, back, copy)
                paths = [path for path in paths if any(overlap(path, each) for each in still)]
            elif stored := self.views.get(self._storage):
                control = await sides.theirs.write_back(stored, self._storage)
                # The object may have changed since, which would pass for the work of admission.
                if control and revision_of(control) == revision_of(stored):
                    paths = await sides.not_by_admission(paths, stored, control, version)
        sides.record(copy, version, paths, Effect.WRITTEN, (answer, back))

    async def _through_status(self, copy: JsonObject) -> JsonObject | None:
        answer = None if self._sides.theirs.denied else await self._sides.theirs.write_status(copy)
        return answer if answer and revision_of(answer) == revision_of(copy) else None

    async def _convert(self, obj: JsonObject, to: str) -> JsonObject | None:
        if (result := await self._sides.convert(obj, to)) is None:
            self._report.fail(obj, to)
        return result

    def _not_written(self) -> None:
        if not self._sides.theirs.denied:
            problem = "validation or admission refuses a dry run, so writes were not compared"
            fix = "see why with `kubectl replace --dry-run=server`, in each version"
            self._report.gap(problem, fix, self._name)
