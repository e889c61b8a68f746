"""Comparing both sides on made-up objects, for the fields that no stored object has."""

from convsvc.cluster.causes import Cause
from convsvc.cluster.compare.present import NoConversion
from convsvc.cluster.compare.report import Effect
from convsvc.cluster.compare.sides import ANNOTATIONS, Sides
from convsvc.cluster.trials import MadeUpObjects
from convsvc.engine.comparison import comparable
from convsvc.engine.stash.format import STASH
from convsvc.kube.paths import FieldPath, format_path, starts_with
from convsvc.kube.pruning import prune_and_default
from convsvc.kube.values import ABSENT, JsonObject, value_at, with_value
from convsvc.text import some

# If the webhook is a convsvc too, this explains its annotations.
_STASH = (*ANNOTATIONS, STASH)


class MadeUpPair:
    """Creates objects of `source` in dry runs, and has both sides convert them to `to`."""

    def __init__(
        self, sides: Sides, source: str, to: str, namespace: str, samples: list[JsonObject]
    ) -> None:
        self._sides, self._source, self._to, self._namespace = sides, source, to, namespace
        self._objects = MadeUpObjects(sides.crd, source, self._compare, samples)
        # The last object that the webhook converted and ours did not.
        self._refused: JsonObject | None = None
        self._count = 0
        self._is_blind = False

    async def compare(self, unused: list[FieldPath] | None) -> bool:
        """Tell whether any object could be compared. With None, try only the smallest."""
        objects, report = self._objects, self._sides.report
        await objects.find_base()  # What the webhook adds shows in an object that has little.
        # A stored object may already have the annotation that a new one would only be given.
        unseen = [p for p in objects.leaves if not self._sides.crd.schemas[self._to].at(p)]
        if unused is not None and (paths := list(dict.fromkeys(unseen + unused))):
            async for _ in objects.covering(paths):
                pass
        if self._sides.theirs.denied:
            return False
        report.made_up += self._count
        if self._refused and not self._count:
            report.fail(self._refused, self._to)
        untried = {path for path in unused or () if self._is_blind or path in objects.refused}
        tried = {*(unused or ())} - untried
        texts = {
            "Not compared, for want of an object that has them and is accepted": untried,
            "Compared on made-up objects only, which hide the values in the other version": tried,
        }
        for text, fields in texts.items():
            if names := sorted(f"{self._source} {format_path(path)}" for path in fields):
                report.limit(f"{text}: {some(names)}")
        return self._count > 0

    async def _compare(self, obj: JsonObject) -> bool | None:
        """Return None if either side does not take the object."""
        sides, crd, to = self._sides, self._sides.crd, self._to
        obj = prune_and_default(obj, crd.schemas[self._source])
        if crd.namespaced:
            obj = with_value(obj, ("metadata", "namespace"), self._namespace)
        ours = await sides.convert(obj, to)
        watched = sides.watched(to, ours or obj)
        if not (created := await self._create(obj, to, {*watched, ANNOTATIONS, _STASH})):
            return None
        answer, arrived = created
        if arrived is None and to != crd.storage:  # Nothing shows that the webhook took it.
            return None
        if not ours or (to == crd.storage and not await self._round_trip(obj, answer)):
            self._refused = obj
            return None
        self._count += 1
        self._is_blind |= arrived is None
        if arrived is not None:
            paths = [*sides.unlike_presence(watched, arrived, obj, ours, {})]
            # The key of an annotation shows only if it is known beforehand.
            has_own = value_at(comparable(ours, crd.schemas[to]), ANNOTATIONS) is not ABSENT
            notes = [path for path in arrived if starts_with(path, ANNOTATIONS)]
            paths += [ANNOTATIONS] * (notes == [ANNOTATIONS] and not has_own)
            sides.record(obj, to, paths, Effect.WRITTEN if to == crd.storage else Effect.READ)
        return True

    async def _round_trip(self, obj: JsonObject, answer: JsonObject) -> bool:
        sides, source = self._sides, self._source
        if "status" in sides.crd.subresources[source]:  # A create drops it.
            obj = with_value(obj, ("status",), ABSENT)
        stored = await sides.convert(obj, self._to)
        if not (stored and (result := await sides.way_back(obj, stored, answer))):
            return False
        back, paths = result
        if paths and self._to in sides.crd.served:
            control = await self._create(stored, source, set())
            paths = await sides.not_by_admission(
                paths, stored, control[0] if control else None, source
            )
        sides.record(obj, source, paths, Effect.WRITTEN, (answer, back))
        return True

    async def _create(
        self, obj: JsonObject, to: str, watched: set[FieldPath]
    ) -> tuple[JsonObject, set[FieldPath] | None] | None:
        try:
            return await self._sides.theirs.create(obj, to, watched)
        except NoConversion as error:
            if error.cause is not Cause.FAILED:
                raise
            return None
