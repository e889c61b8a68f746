"""The objects that `check` generates for one version: edge cases in turn, then random ones."""

from collections.abc import Iterator
from functools import partial
from random import Random

from convsvc.authoring.check.step_index import StepIndex
from convsvc.kube.crd import Crd
from convsvc.kube.examples import awkward_values
from convsvc.kube.generator import ObjectGenerator, with_envelope
from convsvc.kube.paths import FieldPath, field_names
from convsvc.kube.schema import ENVELOPE, Schema
from convsvc.kube.values import Json, JsonObject, descendants, with_value

# Steps that carry a value along without reading it.
_CARRIERS = {"added", "removed", "move"}
# Edge cases to try in a field that steps only carry along. More would show nothing new.
_CARRIED_VALUES = 3


class CaseGenerator:
    def __init__(self, crd: Crd, version: str, index: StepIndex, rng: Random) -> None:
        self._index, self._rng = index, rng
        # There were more edge cases than could be tried.
        self.has_cut_cases = False
        self._object = partial(with_envelope, crd=crd, version=version)
        self.generator = ObjectGenerator(crd.schemas[version], rng)
        self._paths = dict(crd.schemas[version].walk())
        others = [_kinds(one) for name, one in crd.schemas.items() if name != version]
        kinds = _kinds(crd.schemas[version])

        def differs(names: tuple[str, ...]) -> bool:
            return any(kinds[names] != one.get(names) and names[:-1] in one for one in others)

        # The fields that a step names or that differ, and the further ones that a step reads.
        self._aims = [p for p in self._paths if index.at(p) or differs(field_names(p))]
        aimed = set(self._aims)
        self._read = [p for p in self._paths if p not in aimed and index.is_read(p)]

    def learn(self, obj: JsonObject, unless: JsonObject) -> None:
        """Reuse the strings in `obj`, which converted, but not those that `unless` has too."""
        common = {value for _, value in descendants(unless) if isinstance(value, str)}
        for path, value in descendants(obj):
            if isinstance(value, str) and value not in common and path[0] not in ENVELOPE:
                self.generator.learn(self.generator.schema.generalised(path), value)

    def edge_cases(self, limit: int) -> Iterator[JsonObject]:
        """Yield objects that hold little but one edge case."""
        self._rng.shuffle(self._read)
        pins = [(path, value) for path in self._aims for value in self._edges(path)]
        self.has_cut_cases = len(pins) > limit
        if self.has_cut_cases:
            pins = self._rng.sample(pins, limit)
        for path in self._read:
            if len(pins) >= limit:
                self.has_cut_cases = True
                break
            pins += [(path, value) for value in self._edges(path)]
        yield self._object(self.generator.body([]))
        for path, value in pins:
            yield self._object(self.generator.body([path], pinned=value))

    def random(self) -> JsonObject:
        aims = []
        for paths, most in ((self._aims, 6), (self._read, 3), (list(self._paths), 2)):
            aims += self._rng.sample(paths, min(len(paths), self._rng.randint(1, most)))
        awkward = self._rng.choice((0, 0.1, 0.4))
        obj = self._object(self.generator.body(aims, spare=25, awkward=awkward))
        if self._rng.random() < 0.5:  # Defaults are treated differently once an object is stored.
            obj["metadata"]["creationTimestamp"] = "2024-02-29T12:00:00Z"
        return obj

    def _edges(self, path: FieldPath) -> list[Json]:
        schema = self._paths[path]
        if schema.kind in ("object", "map", "array"):
            values = [self.generator.value(path, spare=spare) for spare in (0, 6)]
            if schema.kind != "object" and not schema.fields:
                values.append(self.generator.several(path))
            return values + [None] * schema.nullable
        values = awkward_values(schema, self._rng)
        steps = self._index.at(path)
        carried = steps and steps <= _CARRIERS and not self._index.is_read(path)
        return values[:_CARRIED_VALUES] if carried and schema.enum is None else values


def emptied(obj: JsonObject, index: StepIndex) -> Iterator[JsonObject]:
    """Yield `obj` with each value that a step reads made empty: edge cases that need no schema."""
    for path, value in descendants(obj):
        if value and path[0] not in ENVELOPE and index.is_read(path):
            yield with_value(obj, path, type(value)())


def _kinds(schema: Schema) -> dict[tuple[str, ...], list[str]]:
    """Return the types under each chain of field names: a list's own, then its items'."""
    kinds: dict[tuple[str, ...], list[str]] = {(): []}
    for path, field in schema.walk():
        kinds.setdefault(field_names(path), []).append(field.kind)
    return kinds
