"""The two sides of a comparison, and the judgements that stored and made-up objects share."""

from collections.abc import Awaitable, Callable, Iterator
from functools import lru_cache

from convsvc.cluster.compare.present import PresentWebhook
from convsvc.cluster.compare.report import ComparisonReport, Effect, label_of
from convsvc.engine.comparison import comparable, differing_fields, is_empty
from convsvc.engine.stash.sent import stash_of, with_stash
from convsvc.kube.crd import Crd, version_of
from convsvc.kube.filling import leaf_fields, place_of
from convsvc.kube.metadata import EDITABLE
from convsvc.kube.paths import EACH, FieldPath, overlap
from convsvc.kube.pruning import prune, prune_and_default
from convsvc.kube.schema import Schema
from convsvc.kube.values import ABSENT, JsonObject, value_at

# Converts an object to a version, such as "v2". It gives None if it fails on that object.
Ours = Callable[[JsonObject, str], Awaitable[JsonObject | None]]
ANNOTATIONS: FieldPath = ("metadata", "annotations")


class Sides:
    def __init__(
        self, crd: Crd, theirs: PresentWebhook, ours: Ours, report: ComparisonReport
    ) -> None:
        self.crd, self.theirs, self._ours, self.report = crd, theirs, ours, report
        # For a version and the path of an empty object: whether the webhook always adds it.
        self._padding: dict[tuple[str, FieldPath], bool] = {}

    async def convert(self, obj: JsonObject, to: str) -> JsonObject | None:
        """Return our result as the API server would prune it."""
        result = await self._ours(obj, to)
        return prune(result, self.crd.schemas[to]) if result and self.crd.prunes else result

    async def way_back(
        self, written: JsonObject, stored: JsonObject, answer: JsonObject
    ) -> tuple[JsonObject, list[FieldPath]] | None:
        """Read what we have `stored`, and return that and where the webhook's `answer` differs.

        Where both change what was `written`, it is no difference that our stash gives it back.
        """
        stored = prune_and_default(stored, self.crd.schemas[version_of(stored)])
        if not (back := await self.convert(stored, version_of(written))):
            return None
        paths = await self.data_differences(answer, back, written)
        if paths and stash_of(stored):
            plain = await self.convert(with_stash(stored, {}), version_of(written))
            still = await self.data_differences(answer, plain, written) if plain else paths
            paths = [path for path in paths if any(overlap(path, each) for each in still)]
        return back, paths

    def differing(self, one: JsonObject, other: JsonObject) -> list[FieldPath]:
        return differing_fields(one, other, self.crd.schemas[version_of(one)])

    def record(
        self,
        obj: JsonObject,
        to: str,
        paths: list[FieldPath],
        effect: Effect,
        results: tuple[JsonObject, JsonObject] | None = None,
    ) -> None:
        for path in paths:
            self.report.differ(obj, to, self.crd.schemas[to], path, effect, results)

    async def data_differences(
        self, theirs: JsonObject, ours: JsonObject, written: JsonObject
    ) -> list[FieldPath]:
        """Return where two results differ, but for the empty values that Go adds or leaves out.

        `written` is the object in their version before any round trip.
        """
        schema, found = self.crd.schemas[version_of(theirs)], []
        for path in self.differing(theirs, ours):
            their, our = value_at(theirs, path), value_at(ours, path)
            if their is ABSENT and _is_omitted(our, schema.known_at(path)):
                continue
            if not (our is ABSENT and is_empty(their) and await self._is_padding(written, path)):
                found.append(path)
        return found

    async def _is_padding(self, obj: JsonObject, path: FieldPath) -> bool:
        """Tell whether an empty value comes back when it is left out. One that is data does not."""
        if value_at(obj, path) is ABSENT:
            return True
        version = version_of(obj)
        key = version, self.crd.schemas[version].generalised(path)
        if key not in self._padding and "uid" in obj["metadata"]:
            notes = [ANNOTATIONS] * (value_at(obj, ANNOTATIONS) is not ABSENT)
            if answer := await self.theirs.write_back(obj, version, [path, *notes]):
                self._padding[key] = is_empty(value_at(answer, path))
        # Without the right to dry runs, the report says that it is incomplete.
        return self._padding.get(key, self.theirs.denied is not None)

    async def not_by_admission(
        self, paths: list[FieldPath], sent: JsonObject, answer: JsonObject | None, version: str
    ) -> list[FieldPath]:
        """Leave out the paths of `version` that change even in a write of the storage version."""
        if not (answer and self.differing(sent, answer)):
            return paths
        before, after = [await self.convert(obj, version) for obj in (sent, answer)]
        mutated = self.differing(before, after) if before and after else []
        rest = [path for path in paths if not any(overlap(path, each) for each in mutated)]
        if rest != paths:
            text = "Where admission changes a dry run, the values written were not compared"
            self.report.limit(text, label_of(sent))
        return rest

    def watched(self, to: str, *objects: JsonObject) -> set[FieldPath]:
        """Return the places in `to`, with each label and annotation that is known to matter."""
        schema = self.crd.schemas[to]
        metadata = (comparable(obj, schema)["metadata"] for obj in objects)
        keys = {("metadata", s, key) for m in metadata for s in EDITABLE for key in m.get(s, {})}
        known = (*self.report.accept, *(each.path for each in self.report.found.values()))
        named = (path for path in known if path[0] == "metadata" and len(path) == 3)
        return {*_places(schema), *keys, *(path for path in named if EACH not in path)}

    def unlike_presence(
        self,
        watched: set[FieldPath],
        arrived: set[FieldPath],
        sent: JsonObject,
        ours: JsonObject,
        seen: JsonObject,
    ) -> Iterator[FieldPath]:
        """Yield the places that only one side fills. `seen` shows what the webhook's may hold."""
        schema = self.crd.schemas[version_of(ours)]
        for path in sorted(watched, key=str):
            field, our = schema.known_at(path), value_at(ours, path)
            if path in arrived:
                # The API server may give ours the same value as a default.
                is_filled = our is not ABSENT or field.default is not ABSENT
                # Go writes a nil list or map as null, which arrives but is never stored or read.
                # A real value in a field that both versions have would show in the round trip.
                is_null = (
                    field.kind in ("array", "map")
                    and self.crd.schemas[version_of(sent)].at(path) is not None
                    and value_at(sent, path) is value_at(seen, path) is ABSENT
                )
                if not (is_filled or is_empty(value_at(seen, path)) or is_null):
                    yield path
            elif our not in (ABSENT, field.default) and not _is_omitted(our, field):
                yield path


@lru_cache(maxsize=64)
def _places(schema: Schema) -> set[FieldPath]:
    return {place_of(schema, path) for path in leaf_fields(schema)}


def _is_omitted(value: object, schema: Schema) -> bool:
    """Tell whether Go's `omitempty` drops a value that is neither a scalar nor a struct."""
    return value in ([], {}) and schema.kind in ("array", "map")
