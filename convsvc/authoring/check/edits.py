"""What clients do to an object: edits, and the fragments that server-side apply cuts out."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from random import Random
from typing import Any, Literal

from convsvc.authoring.check.trees import at, nodes, replaced
from convsvc.authoring.schemas import (
    ROOT_FIELDS,
    Trail,
    child_of,
    fields_of,
    kind_of,
    list_keys,
    place_of,
)
from convsvc.engine.schema import Schema, normalise
from convsvc.kube.generator import Generator
from convsvc.kube.paths import format_path
from convsvc.kube.validation import type_of, violations
from convsvc.kube.values import ABSENT, JsonObject


@dataclass(frozen=True)
class Edit:
    """One change to an object."""

    action: Literal["sets", "deletes", "reverses", "inserts an item into"]
    trail: Trail
    value: Any = None

    def __str__(self) -> str:
        return f"a client {self.action} {format_path(self.trail)}"

    def apply(self, obj: JsonObject, schema: Schema) -> JsonObject | None:
        """Return the edited object, or None if the edit does not fit it or makes it invalid."""
        old = at(obj, self.trail)
        if self.action == "sets" and (
            old is not ABSENT or isinstance(at(obj, self.trail[:-1]), dict)
        ):
            new = self.value
        elif self.action == "deletes" and old is not ABSENT:
            new = ABSENT
        elif self.action != "sets" and isinstance(old, list):
            new = old[::-1] if self.action == "reverses" else [self.value, *old]
        else:
            return None
        edited: JsonObject = replaced(obj, self.trail, new)
        # The API server defaults first, which can give two items of a list the same key.
        edited = normalise(edited, schema)
        return edited if broken_rules(edited, schema) <= broken_rules(obj, schema) else None


def broken_rules(obj: JsonObject, schema: Schema) -> set[tuple[object, str]]:
    """Return the rules that `obj` breaks, each as its place and keyword."""
    return {(place_of(one.trail, schema), one.keyword) for one in violations(obj, schema)}


def pick_edit(obj: JsonObject, generator: Generator, rng: Random) -> Edit | None:
    """Return an edit of some part of `obj`, whose schema is the generator's."""
    parts = [(trail, value) for trail, value in nodes(obj) if trail[0] not in ROOT_FIELDS]
    if not parts:
        return None
    trail, value = rng.choice(parts)
    schema = reduce(child_of, trail, generator.schema)

    def made(trail: Trail, schema: Schema, like: Any) -> Any:
        if kind_of(schema) == "any" and like is not None:
            schema = {"type": type_of(like)}
        return generator.value(schema, place_of(trail, generator.schema), spare=4, awkward=0.2)

    if rng.random() < 0.25:
        return Edit("deletes", trail)
    if isinstance(value, list):
        if len(value) > 1 and rng.random() < 0.5:
            return Edit("reverses", trail)
        item = made((*trail, 0), child_of(schema, 0), value[0] if value else None)
        return Edit("inserts an item into", trail, item)
    if isinstance(value, dict) and fields_of(schema):
        name = rng.choice(list(fields_of(schema)))
        trail, schema, value = (*trail, name), child_of(schema, name), value.get(name)
    return Edit("sets", trail, made(trail, schema, value))


def bare_fragments(obj: JsonObject) -> Iterator[JsonObject]:
    """Yield `obj` with no body, with no name either, and with an empty body."""
    head = {name: obj[name] for name in ROOT_FIELDS if name in obj}
    yield head
    yield {**head, "metadata": {}}
    yield {name: {} for name, part in obj.items() if isinstance(part, dict)} | head


def pick_fragment(obj: JsonObject, schema: Schema, rng: Random) -> JsonObject:
    """Return some of the fields of `obj`, as one field manager might own them."""
    fragment: JsonObject = _some_of(obj, schema, rng, ROOT_FIELDS)
    return fragment


def _some_of(value: Any, schema: Schema, rng: Random, kept: tuple[str, ...] = ()) -> Any:
    # Apply never divides an atomic list or map, nor parts an item from its keys.
    if isinstance(value, list) and list_keys(schema):
        keys = tuple(list_keys(schema))
        return [_some_of(item, child_of(schema, 0), rng, keys) for item in value]
    if isinstance(value, dict) and schema.get("x-kubernetes-map-type") != "atomic":
        return {
            name: child if name in kept else _some_of(child, child_of(schema, name), rng)
            for name, child in value.items()
            if name in kept or rng.random() < 0.7
        }
    return value
