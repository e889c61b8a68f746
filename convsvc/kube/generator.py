"""Random objects that are valid in a schema.

A CRD can have thousands of fields, so an object holds the required ones, those that the caller
aims at, and a few more.
"""

from collections import defaultdict
from dataclasses import dataclass
from random import Random

from convsvc.kube.crd import Crd
from convsvc.kube.examples import awkward_values, plain_value
from convsvc.kube.paths import EACH, FieldPath
from convsvc.kube.schema import Schema, type_of
from convsvc.kube.validation import is_valid, item_identity
from convsvc.kube.values import ABSENT, Json, JsonObject, copy

_MAP_KEYS = ("first", "example.com/second", "third")
# Values remembered for each field: enough to tell items apart, and few enough to stay quick.
_KNOWN_VALUES = 20
# Attempts at an object whose fields exclude each other (`oneOf`), and at each distinct list item.
_TRIES = 10


@dataclass
class _Wishes:
    # The paths that the generated object should have, with all their parents.
    wanted: set[FieldPath]
    # Exact values for some paths. In a list, only the first item gets them.
    pinned: dict[FieldPath, Json]
    # How many more optional fields and items the object may get.
    spare: int
    # The chance that a scalar is an edge case.
    awkward: float


class ObjectGenerator:
    """Builds the objects of one version, and their parts. All paths are paths in the schema."""

    def __init__(self, schema: Schema, rng: Random) -> None:
        self.schema = schema
        self._rng = rng
        self._known: dict[FieldPath, list[Json]] = defaultdict(list)

    def learn(self, path: FieldPath, value: Json) -> None:
        """Prefer this value for the field, since a schema rarely says which text makes sense."""
        known, schema = self._known[path], self.schema.known_at(path)
        if len(known) < _KNOWN_VALUES and value not in known and is_valid(value, schema):
            known.append(value)

    def body(
        self, aims: list[FieldPath], *, pinned: Json = ABSENT, spare: int = 0, awkward: float = 0
    ) -> JsonObject:
        """Return an object without its envelope. At `aims` it has `pinned`, or else any value."""
        wanted = {aim[:end] for aim in aims for end in range(len(aim) + 1)}
        pins = {} if pinned is ABSENT else dict.fromkeys(aims, pinned)
        return self._object(self.schema, (), _Wishes(wanted, pins, spare, awkward), True)

    def value(self, path: FieldPath, *, spare: int, awkward: float = 0, like: Json = None) -> Json:
        """Return a value for `path`. If the schema allows any type, it has the type of `like`."""
        schema = self.schema.known_at(path)
        if schema.kind == "any" and like is not None:
            schema = Schema({"type": type_of(like)})
        return self._value(schema, path, _Wishes({path}, {}, spare, awkward), True)

    def several(self, path: FieldPath) -> Json:
        """Return a list or a map with two items, if it may have as many."""
        schema = self.schema.known_at(path)
        wishes = _Wishes({(*path, EACH)}, {}, spare=4, awkward=0)
        return self._items(schema, path, wishes, True, least=min(schema.max_size, 2))

    def _value(self, schema: Schema, path: FieldPath, wishes: _Wishes, first: bool) -> Json:
        if first and path in wishes.pinned:
            return copy(wishes.pinned[path])
        if schema.kind in ("object", "map") and (schema.fields or schema.kind == "object"):
            return self._object(schema, path, wishes, first)
        if schema.kind in ("array", "map"):
            return self._items(schema, path, wishes, first, int((*path, EACH) in wishes.wanted))
        if self._rng.random() < wishes.awkward and (values := awkward_values(schema, self._rng)):
            return copy(self._rng.choice(values))
        if known := self._known.get(path):
            return self._rng.choice(known)
        return plain_value(schema, self._rng)

    def _object(self, schema: Schema, path: FieldPath, wishes: _Wishes, first: bool) -> JsonObject:
        fields = {name: one for name, one in schema.fields.items() if not schema.is_envelope(name)}
        rules = schema.raw
        options = [*rules.get("oneOf", ()), *rules.get("anyOf", ())]
        value: JsonObject = {}
        for _ in range(_TRIES):
            branches = [rules, *rules.get("allOf", ()), *self._rng.sample(options, bool(options))]
            required = {name for branch in branches for name in branch.get("required", ())}
            required.update(list(fields)[: schema.min_size])
            value = {}
            for name, field in fields.items():
                here = (*path, name)
                aimed = here in wishes.wanted and (first or self._rng.random() < 0.6)
                if name in required or aimed or self._adds_optional(wishes, path, len(fields)):
                    value[name] = self._value(field, here, wishes, first)
            if not (options or "not" in rules) or is_valid(value, schema):
                break
        if schema.embedded:
            value |= {"apiVersion": "example.com/v1", "kind": "Example"}
            if self._adds_optional(wishes, path, 1):  # It has these fields even if none is listed.
                value["metadata"] = {"name": "example", "labels": {"tier": "first"}}
        elif schema.other_fields and self._adds_optional(wishes, path, 1):
            value["unknown"] = self._value(Schema({}), (*path, "unknown"), wishes, first)
        return value

    def _items(
        self, schema: Schema, path: FieldPath, wishes: _Wishes, first: bool, least: int
    ) -> Json:
        count = max(schema.min_size, least)
        while count < min(schema.max_size, 3) and self._adds_optional(wishes, path, 1):
            count += 1
        item = schema.items.with_keywords(required=[*schema.items.required, *schema.list_keys])
        items: dict[object, Json] = {}
        for attempt in range(count * _TRIES):
            if len(items) == count:
                break
            value = self._value(item, (*path, EACH), wishes, first and not items)
            items.setdefault(item_identity(value, schema) or attempt, value)
        if schema.kind == "array":
            return list(items.values())
        keys = [*_MAP_KEYS, *(f"key{number}" for number in range(count))]
        return dict(zip(keys, items.values(), strict=False))

    def _adds_optional(self, wishes: _Wishes, parent: FieldPath, choices: int) -> bool:
        """Decide on one of `choices` optional parts, so that a wanted object gets about three."""
        chance = min(0.6, 3 / choices) * (1 if parent in wishes.wanted else 0.6)
        if wishes.spare <= 0 or not parent or self._rng.random() >= chance:
            return False
        wishes.spare -= 1
        return True


def with_envelope(body: JsonObject, crd: Crd, version: str) -> JsonObject:
    metadata = {"name": "example"}
    return {"apiVersion": f"{crd.group}/{version}", "kind": crd.kind, "metadata": metadata, **body}
