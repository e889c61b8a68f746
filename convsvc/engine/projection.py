"""Schemas as the steps leave them, so that each step knows the types and defaults around it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from convsvc.engine.compare import OTHER_DEFAULTS
from convsvc.engine.schema import (
    FREE,
    LIST_KEYS,
    OPEN,
    UNKNOWN,
    Schema,
    child_schema,
    default_of,
    schema_at,
    with_envelope,
)
from convsvc.kube.paths import Path
from convsvc.kube.values import same

if TYPE_CHECKING:
    from convsvc.engine.steps.base import Step


def stages(
    steps: Sequence["Step"], schema: Schema, up: bool, hints: Sequence[Schema] | None = None
) -> list[Schema]:
    """Carry a schema through the steps. Stage `i` is the one before step `i`, in both directions.

    What a step makes anew is `UNKNOWN`, or is taken from the same stage of `hints`.
    """
    result = [schema]
    for index in range(len(steps)) if up else reversed(range(len(steps))):
        hint = hints[index + 1 if up else index] if hints else UNKNOWN
        result.append(UNKNOWN if schema is UNKNOWN else steps[index].reshape(schema, up, hint))
        schema = result[-1]
    return result if up else result[::-1]


def carry(steps: Sequence["Step"], source: Schema, target: Schema, up: bool) -> Schema:
    """Return `source` as the steps leave it, with what they make anew taken from `target`."""
    return stages(steps, source, up, stages(steps, target, not up))[-1 if up else 0]


def project(steps: Sequence["Step"], older: Schema, newer: Schema) -> Schema:
    """Return the older schema as the steps leave it. No step handles where `newer` differs."""
    enveloped = with_envelope(newer)
    result = _fill(carry(steps, with_envelope(older), enveloped, up=True), enveloped)
    fields = dict(result["properties"])
    for key in ("apiVersion", "kind", "metadata"):
        fields.pop(key, None)
        if key in newer.get("properties", {}):
            fields[key] = newer["properties"][key]
    return {**result, "properties": fields}


def _fill(schema: Schema, target: Schema) -> Schema:
    if schema is UNKNOWN:
        return target
    result = dict(schema)
    if "properties" in schema:
        result["properties"] = {
            key: _fill(child, child_schema(target, key) or UNKNOWN)
            for key, child in schema["properties"].items()
        }
    for member in ("items", "additionalProperties"):
        if isinstance(schema.get(member), dict) and isinstance(target.get(member), dict):
            result[member] = _fill(schema[member], target[member])
    return result


def put(schema: Schema, path: Path, new: Schema, required: bool = False) -> Schema:
    """Return `schema` with `new` at `path`, making the parents that it lacks."""
    if not path:
        return new
    if schema is UNKNOWN or schema is FREE:
        return schema
    key = path[0]
    below = child_schema(schema, key)
    made = below is None or len(path) == 1
    below = put({"type": "object"} if below is None else below, path[1:], new, required)
    result = {**schema, "properties": {**schema.get("properties", {}), key: below}}
    if required and made and key not in schema.get("required", ()):
        result["required"] = [*schema.get("required", ()), key]
    return result


def remove(schema: Schema, path: Path, hint: Schema) -> Schema:
    """Return `schema` without `path`, and without an emptied parent that `hint` lacks."""
    key, fields = path[0], schema.get("properties", {})
    if key not in fields:
        return schema
    if len(path) > 1:
        parent = child_schema(hint, key)
        below = remove(fields[key], path[1:], UNKNOWN if parent is None else parent)
        holds_more = any(below.get(m) for m in ("properties", "additionalProperties", OPEN))
        if holds_more or parent is not None:
            return {**schema, "properties": {**fields, key: below}}
    result = {**schema, "properties": {k: v for k, v in fields.items() if k != key}}
    if key in schema.get("required", ()):
        result["required"] = [name for name in schema["required"] if name != key]
    return result


def is_required(schema: Schema, path: Path) -> bool:
    """Tell whether the field at `path` is there whenever its parent is."""
    return path[-1] in (schema_at(schema, path[:-1]) or {}).get("required", ())


def note_defaults(schema: Schema, other: Schema, version: str) -> Schema:
    """Return `schema`, with the other defaults and the list keys of `version`, in its shape."""
    if schema is UNKNOWN or schema is FREE or other is UNKNOWN or other is schema:
        return schema
    result = dict(schema)
    if LIST_KEYS in other:
        result.setdefault(LIST_KEYS, other[LIST_KEYS])
    if not same(default_of(schema), default_of(other)):
        result[OTHER_DEFAULTS] = {**schema.get(OTHER_DEFAULTS, {}), version: default_of(other)}
    if "properties" in schema:
        result["properties"] = {
            key: note_defaults(child, other.get("properties", {}).get(key, UNKNOWN), version)
            for key, child in schema["properties"].items()
        }
    for member in ("items", "additionalProperties"):
        if isinstance(schema.get(member), dict) and isinstance(other.get(member), dict):
            result[member] = note_defaults(schema[member], other[member], version)
    return result
