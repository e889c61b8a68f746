"""Objects that are valid in one version, built around the places that matter.

A CRD can have thousands of fields, so an object holds what is required, the places that it is
aimed at, and a little more.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any

from convsvc.authoring.schemas import ROOT_FIELDS, Place, fields_of, item_of, kind_of, list_keys
from convsvc.engine.schema import OPEN, Schema
from convsvc.kube.crd import Crd
from convsvc.kube.examples import awkward_values, plain_value
from convsvc.kube.validation import identity, is_valid
from convsvc.kube.values import JsonObject, copy

_MAP_KEYS = ("first", "example.com/second", "third")
# Enough to tell items apart, and few enough to stay quick.
_KNOWN_VALUES = 20
# Attempts at an object whose fields exclude each other, as with `oneOf`.
_TRIES = 10


@dataclass
class _Order:
    """What is asked of the value that is being built."""

    # The places that it is to have, with all their parents.
    wanted: set[Place]
    pinned: Mapping[Place, Any]
    # How many optional parts it may still get.
    spare: int
    # The chance that a scalar is an edge case.
    awkward: float


class Generator:
    """Builds the values of one schema."""

    def __init__(self, schema: Schema, rng: Random) -> None:
        self.schema = schema
        self._rng = rng
        self._known: dict[Place, list[Any]] = defaultdict(list)

    def learn(self, place: Place, schema: Schema, value: Any) -> None:
        """Remember a value that converts: a schema rarely says which text a step can read."""
        known = self._known[place]
        if len(known) < _KNOWN_VALUES and value not in known and is_valid(value, schema):
            known.append(value)

    def body(
        self,
        aims: Iterable[Place] = (),
        *,
        pinned: Mapping[Place, Any] | None = None,
        spare: int = 0,
        awkward: float = 0,
    ) -> JsonObject:
        """Return an object's `spec` and so on, with values at `aims`, and `pinned` ones."""
        pinned = pinned or {}
        wanted = {aim[:end] for aim in (*aims, *pinned) for end in range(len(aim) + 1)}
        return self._object(self.schema, (), _Order(wanted, pinned, spare, awkward), True)

    def value(self, schema: Schema, place: Place, *, spare: int, awkward: float = 0) -> Any:
        """Return a value for `place`, whose schema is `schema`."""
        return self._value(schema, place, _Order({place}, {}, spare, awkward), True)

    def several(self, schema: Schema, place: Place) -> Any:
        """Return a list or a map with two items, if it may have as many."""
        size = "Items" if kind_of(schema) == "array" else "Properties"
        count = max(schema.get(f"min{size}", 0), min(schema.get(f"max{size}", 2), 2))
        order = _Order({(*place, None)}, {}, spare=4, awkward=0)
        return self._value({**schema, f"min{size}": count}, place, order, True)

    def _value(self, schema: Schema, place: Place, order: _Order, first: bool) -> Any:
        if first and place in order.pinned:
            return copy(order.pinned[place])
        kind = kind_of(schema)
        if kind == "object":
            return self._object(schema, place, order, first)
        if kind in ("array", "map"):
            items = self._items(schema, place, order, first)
            keys = [*_MAP_KEYS, *(f"key{number}" for number in range(len(items)))]
            return items if kind == "array" else dict(zip(keys, items, strict=False))
        if self._rng.random() < order.awkward and (values := awkward_values(schema, self._rng)):
            return copy(self._rng.choice(values))
        if known := self._known.get(place):
            return self._rng.choice(known)
        return plain_value(schema, self._rng)

    def _object(self, schema: Schema, place: Place, order: _Order, first: bool) -> JsonObject:
        fields = {n: f for n, f in fields_of(schema).items() if place or n not in ROOT_FIELDS}
        rules = [*schema.get("oneOf", ()), *schema.get("anyOf", ())]
        value: JsonObject = {}
        for _ in range(_TRIES if rules or "not" in schema else 1):
            branches = [schema, *schema.get("allOf", ()), *self._rng.sample(rules, bool(rules))]
            required = {name for branch in branches for name in branch.get("required", ())}
            required.update(list(fields)[: schema.get("minProperties", 0)])
            value = {}
            for name, field in fields.items():
                here = (*place, name)
                aimed = here in order.wanted and (first or self._rng.random() < 0.6)
                if name in required or aimed or self._spends(order, place, len(fields)):
                    value[name] = self._value(field, here, order, first)
            if not rules or is_valid(value, schema, ("",)):
                break
        if schema.get("x-kubernetes-embedded-resource"):
            value |= {"apiVersion": "example.com/v1", "kind": "Example"}
        elif schema.get(OPEN) and place and self._spends(order, place, 1):
            value["unknown"] = self._value({}, (*place, "unknown"), order, first)
        return value

    def _items(self, schema: Schema, place: Place, order: _Order, first: bool) -> list[Any]:
        size = "Items" if kind_of(schema) == "array" else "Properties"
        count = max(schema.get(f"min{size}", 0), int((*place, None) in order.wanted))
        while count < min(schema.get(f"max{size}", 3), 3) and self._spends(order, place, 1):
            count += 1
        item = item_of(schema)
        item = {**item, "required": [*item.get("required", ()), *list_keys(schema)]}
        items: dict[object, Any] = {}
        for attempt in range(count * _TRIES):
            if len(items) == count:
                break
            value = self._value(item, (*place, None), order, first and not items)
            items.setdefault(identity(value, schema) or attempt, value)
        return list(items.values())

    def _spends(self, order: _Order, parent: Place, choices: int) -> bool:
        """Decide on one optional part: about three for each object that is aimed at."""
        chance = min(0.6, 3 / choices) * (1 if parent in order.wanted else 0.6)
        if order.spare <= 0 or not parent or self._rng.random() >= chance:
            return False
        order.spare -= 1
        return True


def with_identity(body: JsonObject, crd: Crd, version: str) -> JsonObject:
    """Return `body` as an object of the CRD's kind."""
    return {
        "apiVersion": f"{crd.group}/{version}",
        "kind": crd.kind,
        "metadata": {"name": "example"},
        **body,
    }
