"""Sending made-up objects through a webhook, to find the fields that do not come back."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Generic, TypeVar

from convsvc.cluster.client import Cluster
from convsvc.cluster.probe import convert_by_canary
from convsvc.engine.comparison import comparable, is_accepted, lost_between
from convsvc.kube.crd import Crd
from convsvc.kube.examples import smallest_bodies
from convsvc.kube.filling import TEXTS, leaf_fields, telling_values, values_at, with_field
from convsvc.kube.generator import with_envelope
from convsvc.kube.paths import EACH, FieldPath, format_path, overlap
from convsvc.kube.pruning import prune_and_default
from convsvc.kube.schema import ENVELOPE
from convsvc.kube.validation import is_valid
from convsvc.kube.values import ABSENT, Json, JsonObject, descendants, same

# The most objects to send for one pair of versions. A sound webhook that refuses none needs one.
MOST_TRIALS = 200
# The time for them, since a webhook may hang on a made-up value.
_MOST_SECONDS = 30
TRIAL_NAME = "convsvc-trial"
_METADATA: list[FieldPath] = [("metadata", "labels", EACH), ("metadata", "annotations", EACH)]

_T = TypeVar("_T")


@dataclass
class FieldFaults:
    """Fields, each named as in "v1 spec.size", with the stored objects that show its fault."""

    accepted: Sequence[FieldPath] = ()
    lost: dict[str, list[str]] = field(default_factory=dict)
    mistyped: dict[str, list[str]] = field(default_factory=dict)
    untested: dict[str, list[str]] = field(default_factory=dict)

    def note(
        self, fate: dict[str, list[str]], crd: Crd, version: str, path: FieldPath, obj: str = ""
    ) -> None:
        if fate is self.mistyped or not is_accepted(path, self.accepted):
            name = f"{version} {format_path(crd.schemas[version].without_keys(path))}"
            objects = fate.setdefault(name, [])
            objects += [obj] if obj and obj not in objects[-1:] else []


class MadeUpObjects(Generic[_T]):
    """Finds objects of one version that hold given fields, and for which `send` gives a result.

    A schema rarely says which text a webhook or a CEL rule takes, so the values of `samples` come
    first, and a refused object is halved until the refused fields are alone.
    """

    def __init__(
        self,
        crd: Crd,
        version: str,
        send: Callable[[JsonObject], Awaitable[_T | None]],
        samples: Sequence[JsonObject] = (),
        budget: int = MOST_TRIALS,
    ) -> None:
        self.crd, self.version, self.schema = crd, version, crd.schemas[version]
        self._send, self._samples, self._budget = send, samples, budget
        self.head = with_envelope({}, crd, version) | {"metadata": {"name": TRIAL_NAME}}
        self.values = cache(self._values)
        self.leaves = {
            p: leaf for p, leaf in leaf_fields(self.schema).items() if telling_values(leaf)
        }
        # What every object has, since the schema or its rules require it.
        # Until one has been accepted, it is the guess that meets most CEL rules.
        self.base = smallest_bodies(self.schema)[:2][-1] | self.head
        self.has_base = False
        self._seconds = 0.0
        # The fields that no accepted object had.
        self.refused: list[FieldPath] = []

    async def send(self, obj: JsonObject) -> _T | None:
        if self._budget <= 0:
            return None
        began = time.monotonic()
        result = await self._send(obj)
        self._seconds += time.monotonic() - began
        self._budget = self._budget - 1 if self._seconds < _MOST_SECONDS else 0
        return result

    def holding(self, paths: Sequence[FieldPath], choice: int = 0) -> JsonObject:
        obj = self.base
        for path in paths:
            if choice or not (self.has_base and any(values_at(self.base, path))):
                values = self.values(path)
                obj = with_field(obj, self.schema, path, values[choice % len(values)])
        return obj

    async def find_base(self) -> _T | None:
        for base in self._bases():
            if (result := await self.send(base)) is not None:
                self.base, self.has_base = base, True
                return result
        return None

    async def covering(
        self, paths: list[FieldPath]
    ) -> AsyncIterator[tuple[list[FieldPath], JsonObject, _T]]:
        """Yield accepted objects, each between those of `paths` that it is for and its result."""
        if (result := await self.send(obj := self.holding(paths))) is not None:
            yield paths, obj, result
            return
        if await self.find_base() is None:
            self.refused += paths
            return
        groups = [paths]
        while groups:
            if found := await self.accepted(group := groups.pop()):
                yield group, *found
            elif len(group) > 1 and self._budget > 0:
                groups += group[len(group) // 2 :], group[: len(group) // 2]
            else:
                self.refused += group

    async def accepted(self, paths: list[FieldPath]) -> tuple[JsonObject, _T] | None:
        """Send an object with these fields. A single field is tried with each of its values."""
        for choice in range(len(self.values(paths[0])) if len(paths) == 1 else 1):
            if (result := await self.send(obj := self.holding(paths, choice))) is not None:
                return obj, result
        return None

    def _values(self, path: FieldPath) -> list[Json]:
        leaf = self.schema.known_at(path)
        seen = [value for value in self._seen(path) if not same(value, leaf.default)]
        return [*seen[:1], *telling_values(leaf)]

    def _seen(self, path: FieldPath) -> list[Json]:
        samples = () if path[0] == "metadata" else self._samples
        return [value for sample in samples for value in values_at(sample, path) if value]

    def _bases(self) -> Iterator[JsonObject]:
        tried = []
        for base in self._guesses():
            if base not in tried:
                tried.append(base)
                yield base | self.head

    def _guesses(self) -> Iterator[JsonObject]:
        bodies = smallest_bodies(self.schema)
        for body in bodies:
            for path in (
                path for path in self.leaves if self._seen(path) and values_at(body, path)
            ):
                body = with_field(body, self.schema, path, self._seen(path)[0])
            yield body
        for sample in self._samples[:1]:
            yield {name: value for name, value in sample.items() if name not in ENVELOPE}
        for choice in range(len(TEXTS)):
            body = bodies[0]
            for path in (path for path in self.leaves if values_at(bodies[0], path)):
                values = self.values(path)
                body = with_field(body, self.schema, path, values[choice % len(values)])
            yield body
        yield {name: {} for name, value in bodies[0].items() if isinstance(value, dict)}


async def round_trips(
    objects: MadeUpObjects[JsonObject], paths: list[FieldPath], faults: FieldFaults
) -> list[FieldPath]:
    """Return those of `paths` that are lost, where a result is the object after a round trip."""
    crd, version, schema, lost = objects.crd, objects.version, objects.schema, []
    async for group, sent, back in objects.covering(paths):
        mistyped = [schema.generalised(path) for path in schema.mistyped(back)]
        for path in mistyped:
            faults.note(faults.mistyped, crd, version, path)
        changed = lost_between(sent, back, schema, [*faults.accepted, *mistyped])
        for path in (path for path in group if any(overlap(path, each) for each in changed)):
            if not any(overlap(path, each) for each in mistyped):
                lost += [path] if await _is_lost(objects, path, sent, back) else []
    for path in objects.refused:
        faults.note(faults.untested, crd, version, path)
    return lost + await _reset(objects, [path for path in paths if path not in lost])


async def _reset(objects: MadeUpObjects[JsonObject], paths: list[FieldPath]) -> list[FieldPath]:
    """Return the fields whose 0 turns into their default, or whose default of true into false.

    Go writes 0 and false as absence, so losing one matters only where a default takes its place.
    """
    obj, resets = objects.base, {}
    for path in (path for path in paths if path in objects.leaves and path not in objects.refused):
        leaf = objects.leaves[path]
        value, reset = (True, False) if leaf.default is True else (0, leaf.default)
        if leaf.default not in (ABSENT, 0) and is_valid(value, leaf):
            obj, resets[path] = with_field(obj, objects.schema, path, value), reset
    if not resets or (back := await objects.send(obj)) is None:
        return []
    back = comparable(back, objects.schema)
    return [path for path, reset in resets.items() if same(values_at(back, path), [reset])]


async def _is_lost(
    objects: MadeUpObjects[JsonObject], path: FieldPath, sent: JsonObject, back: JsonObject
) -> bool:
    def shown(obj: JsonObject) -> list[Json]:
        return values_at(comparable(obj, objects.schema), path)

    if any(same(values_at(sent, path)[0], value) for value in shown(back)):
        return False
    # Fields may exclude each other, and a deprecated one may come back as its successor.
    if alone := await objects.accepted([path]):
        sent, back = alone
        before, after = (dict(descendants(comparable(o, objects.schema))) for o in alone)
        new = (value for at, value in after.items() if at not in before)
        if any(same(values_at(sent, path)[0], value) for value in (*shown(back), *new)):
            return False
    if not shown(back):
        return True
    # Another spelling varies with the value. A default that has replaced the value does not.
    results = [await objects.send(objects.holding([path], choice)) for choice in (1, 2)]
    others = [shown(result) for result in results if result is not None]
    if len(objects.values(path)) == 1:
        return same(shown(back), [objects.schema.known_at(path).default])
    return bool(others) and all(same(shown(back), other) for other in others)


def fields_to_try(objects: MadeUpObjects[_T], other: str) -> list[FieldPath]:
    """Return a version's leaves. Those that the version `other` lacks come first."""
    schema = objects.crd.schemas[other]
    return [*sorted(objects.leaves, key=lambda path: schema.at(path) is not None), *_METADATA]


async def convertible_bodies(
    cluster: Cluster, group: str, crd: Crd, version: str, other: str
) -> tuple[JsonObject, ...]:
    """Return small objects that the convsvc of the canary of `group` can convert to `other`."""
    convert = partial(convert_by_canary, cluster, group, crd, to=other)
    objects = MadeUpObjects(crd, version, convert)
    bodies = (objects.head | body for body in smallest_bodies(objects.schema))
    if found := [body for body in bodies if await convert(body)]:
        return tuple(found)
    return (objects.base,) if await objects.find_base() else ()


async def try_converter(
    cluster: Cluster,
    group: str,
    crd: Crd,
    versions: Sequence[str],
    faults: FieldFaults,
    budget: int = MOST_TRIALS,
) -> None:
    """Send every field from the storage version to each of `versions` and back, and the reverse.

    The canary of `group` carries the objects to a convsvc, so the CRD need not be wired.
    """

    async def convert(obj: JsonObject, to: str) -> JsonObject | None:
        result = await convert_by_canary(cluster, group, crd, obj, to)
        return prune_and_default(result, crd.schemas[to]) if result and crd.prunes else result

    async def try_pair(source: str, other: str) -> None:
        async def there_and_back(obj: JsonObject) -> JsonObject | None:
            there = await convert(prune_and_default(obj, crd.schemas[source]), other)
            for path in crd.schemas[other].mistyped(there or {}):
                faults.note(faults.mistyped, crd, other, path)
            return there and await convert(there, source)

        objects = MadeUpObjects(crd, source, there_and_back, budget=budget)
        for path in await round_trips(objects, fields_to_try(objects, other), faults):
            faults.note(faults.lost, crd, source, path)

    for version in (version for version in versions if version != crd.storage):
        await try_pair(version, crd.storage)
        await try_pair(crd.storage, version)
