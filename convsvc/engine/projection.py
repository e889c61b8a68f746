"""Schemas as the steps leave them, so that each step knows the types and defaults around it."""

import functools
from typing import Protocol

from convsvc.kube.paths import Keys
from convsvc.kube.schema import ANY, UNKNOWN, Schema
from convsvc.kube.values import ABSENT

OBJECT = Schema({"type": "object"})


class Reshapes(Protocol):
    def __hash__(self) -> int: ...

    def reshape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """Return an object's schema after the step."""


@functools.lru_cache(maxsize=64)  # Checking a hop and compiling its two directions need the same.
def stages(
    steps: tuple[Reshapes, ...], schema: Schema, up: bool, hints: tuple[Schema, ...] = ()
) -> tuple[Schema, ...]:
    """Carry a schema through the steps. Stage `i` is the one before step `i`, in both directions.

    What a step makes anew is `UNKNOWN`, or is taken from the same stage of `hints`.
    """
    result = [schema]
    for index in range(len(steps)) if up else reversed(range(len(steps))):
        hint = hints[index + 1 if up else index] if hints else UNKNOWN
        result.append(UNKNOWN if schema is UNKNOWN else steps[index].reshape(schema, up, hint))
        schema = result[-1]
    return tuple(result if up else reversed(result))


def carry(steps: tuple[Reshapes, ...], source: Schema, target: Schema, up: bool) -> Schema:
    """Return `source` as the steps leave it, with what they make anew taken from `target`."""
    return stages(steps, source, up, stages(steps, target, not up))[-1 if up else 0]


def project(steps: tuple[Reshapes, ...], older: Schema, newer: Schema) -> Schema:
    """Return the older schema after the steps. Where `newer` differs from it, a step is missing."""
    result = _known(carry(steps, older, newer, up=True), newer)
    return result.with_fields({k: newer.fields.get(k) for k in ("apiVersion", "kind", "metadata")})


def _known(schema: Schema, target: Schema) -> Schema:
    """Replace each UNKNOWN in `schema` by what `target` has there."""
    if schema is UNKNOWN:
        return target
    if schema.fields:
        fields = schema.fields.items()
        schema = schema.with_fields({k: _known(v, target.known_at((k,))) for k, v in fields})
    if schema.kind == target.kind and schema.kind in ("array", "map"):
        items = _known(schema.items, target.items)
        return schema if items is schema.items else schema.with_items(items)
    return schema


def put(schema: Schema, path: Keys, new: Schema, required: bool = False) -> Schema:
    """Return `schema` with `new` at `path`, making the parents that it lacks."""
    if not path:
        return new
    if schema is UNKNOWN or schema is ANY:
        return schema
    key, below = path[0], schema.field(path[0])
    result = _changed(schema, key, put(below or OBJECT, path[1:], new, required))
    if required and (below is None or len(path) == 1) and key not in schema.required:
        return result.with_keywords(required=[*schema.required, key])
    return result


def remove(schema: Schema, path: Keys, hint: Schema) -> Schema:
    """Return `schema` without `path`, and without an emptied parent that `hint` lacks."""
    key = path[0]
    if key not in schema.fields:
        return schema
    if len(path) > 1:
        parent = hint.field(key)
        below = remove(schema.fields[key], path[1:], parent or OBJECT)
        if parent or below.fields or below.other_fields:
            return _changed(schema, key, below)
    return _changed(schema, key, None)


def _changed(parent: Schema, key: str, field: Schema | None) -> Schema:
    return without_default(parent).with_fields({key: field})


def without_default(schema: Schema) -> Schema:
    """Forget a default, which no longer means the same once a step has changed the value."""
    return schema if schema.default is ABSENT else schema.with_keywords(default=ABSENT)


def altered(schema: Schema) -> Schema:
    """Mark a changed field that has a default, so that it equals no field of the target schema."""
    return schema if schema.default is ABSENT else schema.with_keywords(altered=True)


def is_required(schema: Schema, path: Keys) -> bool:
    """Tell whether the field at `path` is there whenever its parent is."""
    return path[-1] in schema.known_at(path[:-1]).required
