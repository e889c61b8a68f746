"""The objects that `check` generates for one version: edge cases in turn, then random ones."""

from collections.abc import Iterator
from random import Random
from typing import Any

from convsvc.authoring.check.step_index import Named
from convsvc.authoring.check.trees import nodes, replaced
from convsvc.authoring.schemas import ROOT_FIELDS, Place, kind_of, names_in, place_of, walk
from convsvc.engine.schema import Schema
from convsvc.kube.crd import Crd
from convsvc.kube.examples import awkward_values
from convsvc.kube.generator import Generator, with_identity
from convsvc.kube.values import JsonObject

_CONTAINERS = ("object", "map", "array")
# Steps that carry a value along without reading it: a few values prove as much as all.
_CARRIERS = {"added", "removed", "move"}
_CARRIED_VALUES = 3


class Cases:
    """Generates objects of one version, aimed at what the steps name and where versions differ."""

    def __init__(self, crd: Crd, version: str, named: Named, rng: Random) -> None:
        self._crd, self._version, self._named, self._rng = crd, version, named, rng
        self.generator = Generator(crd.raw_schemas[version], rng)
        self._places = dict(walk(crd.raw_schemas[version]))
        others = [_kinds(one) for name, one in crd.raw_schemas.items() if name != version]
        kinds = _kinds(crd.raw_schemas[version])

        def differs(names: tuple[str, ...]) -> bool:
            return any(kinds[names] != one.get(names) and names[:-1] in one for one in others)

        self._aims = [p for p in self._places if named.at(p) or differs(names_in(p))]
        aimed = set(self._aims)
        self._read = [p for p in self._places if p not in aimed and named.is_read(p)]

    def learn(self, obj: JsonObject, unless: JsonObject) -> None:
        """Remember the text in `obj` as text that steps can read, unless they only carried it."""
        common = {value for _, value in nodes(unless) if isinstance(value, str)}
        for trail, value in nodes(obj):
            if isinstance(value, str) and value not in common and trail[0] not in ROOT_FIELDS:
                place = place_of(trail, self.generator.schema)
                if place in self._places:
                    self.generator.learn(place, self._places[place], value)

    def edge_cases(self, limit: int) -> Iterator[JsonObject]:
        """Yield objects that hold little but one edge case."""
        self._rng.shuffle(self._read)
        pins = [(place, value) for place in self._aims for value in self._edges(place)]
        if len(pins) > limit:
            pins = self._rng.sample(pins, limit)
        for place in self._read:
            if len(pins) < limit:
                pins += [(place, value) for value in self._edges(place)]
        yield self._object(self.generator.body())
        for place, value in pins:
            yield self._object(self.generator.body(pinned={place: value}))

    def random(self) -> JsonObject:
        """Return an object with several of the aims, and a few other fields."""
        aims = [
            place
            for places, most in ((self._aims, 6), (self._read, 3), (list(self._places), 2))
            for place in self._rng.sample(places, min(len(places), self._rng.randint(1, most)))
        ]
        awkward = self._rng.choice((0, 0.1, 0.4))
        obj = self._object(self.generator.body(aims, spare=25, awkward=awkward))
        if self._rng.random() < 0.5:  # Defaults are treated differently once an object is stored.
            obj["metadata"]["creationTimestamp"] = "2024-02-29T12:00:00Z"
        return obj

    def _edges(self, place: Place) -> list[Any]:
        schema = self._places[place]
        if kind_of(schema) in _CONTAINERS:
            values = [self.generator.value(schema, place, spare=spare) for spare in (0, 6)]
            if kind_of(schema) != "object":
                values.append(self.generator.several(schema, place))
            return values + [None] * bool(schema.get("nullable"))
        values = awkward_values(schema, self._rng)
        steps = self._named.at(place)
        carried = steps and steps <= _CARRIERS and not self._named.is_read(place)
        return values[:_CARRIED_VALUES] if carried and "enum" not in schema else values

    def _object(self, body: JsonObject) -> JsonObject:
        return with_identity(body, self._crd, self._version)


def emptied(obj: JsonObject, named: Named) -> Iterator[JsonObject]:
    """Yield `obj` with each value that a step reads made empty: edge cases that need no schema."""
    for trail, value in nodes(obj):
        if value and trail[0] not in ROOT_FIELDS and named.is_read(trail):
            yield replaced(obj, trail, type(value)())


def _kinds(schema: Schema) -> dict[tuple[str, ...], list[str]]:
    """Return the types under each chain of field names: a list's own, then its items'."""
    kinds: dict[tuple[str, ...], list[str]] = {(): []}
    for place, field in walk(schema):
        kinds.setdefault(names_in(place), []).append(kind_of(field))
    return kinds
