"""A CRD's structural schemas, and the pruning and defaulting that the API server does by them."""

from collections.abc import Iterator
from typing import Any, Final, TypeAlias

from convsvc.kube.paths import Path
from convsvc.kube.values import ABSENT, Json, JsonObject, copy

Schema: TypeAlias = dict[str, Any]

OPEN = "x-kubernetes-preserve-unknown-fields"
LIST_KEYS = "x-kubernetes-list-map-keys"
INT_OR_STRING = "x-kubernetes-int-or-string"
# Stands for any value about which no schema tells: without a CRD, or after a `transform`.
UNKNOWN: Final[Schema] = {OPEN: True, "nullable": True}
# A value beneath an open object: allowed, and neither pruned nor defaulted.
FREE: Final[Schema] = {OPEN: True, "nullable": True}

_ENVELOPE = ("apiVersion", "kind", "metadata")
_STRINGS: Schema = {"type": "object", "additionalProperties": {"type": "string"}}
_METADATA: Schema = {
    "type": "object",
    OPEN: True,
    "properties": {"labels": _STRINGS, "annotations": _STRINGS},
}


def with_envelope(schema: Schema) -> Schema:
    """Add the fields that every object has, whether or not its schema lists them."""
    text = {"type": "string"}
    implied = {"apiVersion": text, "kind": text, "metadata": _METADATA}
    return {**schema, "properties": {**schema.get("properties", {}), **implied}}


def child_schema(schema: Schema, key: str) -> Schema | None:
    """Return the schema of one field, or None if the API server would prune the field."""
    if schema is UNKNOWN:
        return UNKNOWN
    found: Schema | bool | None = schema.get("properties", {}).get(key)
    if found is None:
        found = schema.get("additionalProperties")
    if isinstance(found, dict):
        return found
    embedded = key in _ENVELOPE and schema.get("x-kubernetes-embedded-resource")
    return FREE if found or embedded or schema.get(OPEN) else None


def item_schema(schema: Schema) -> Schema:
    """Return the schema of a list's items or a map's values."""
    found = schema.get("items", schema.get("additionalProperties"))
    if isinstance(found, dict):
        return found
    return FREE if schema is not UNKNOWN and schema.get(OPEN) else UNKNOWN


def schema_at(schema: Schema, path: Path) -> Schema | None:
    """Return the schema at a path, or None if there is no such field."""
    for key in path:
        found = child_schema(schema, key)
        if found is None:
            return None
        schema = found
    return schema


def known_at(schema: Schema, path: Path) -> Schema:
    """Return the schema at a path, or `UNKNOWN`."""
    found = schema_at(schema, path)
    return UNKNOWN if found is None else found


def beneath(schema: Schema) -> Iterator[Schema]:
    """Yield a schema and all those within it."""
    yield schema
    inner = (schema.get("items"), schema.get("additionalProperties"))
    for child in (*schema.get("properties", {}).values(), *inner):
        if isinstance(child, dict):
            yield from beneath(child)


def default_of(schema: Schema) -> Json:
    """Return what the API server puts in place of an absent field, or `ABSENT`."""
    if schema.get("default") is None:
        return ABSENT
    return stored(copy(schema["default"]), schema, defaults=True)


def prune(obj: JsonObject, schema: Schema) -> JsonObject:
    """Return a copy of an object without the fields and nulls that the API server would drop."""
    result: JsonObject = stored(copy(obj), with_envelope(schema), defaults=False)
    return result


def normalise(obj: JsonObject, schema: Schema) -> JsonObject:
    """Return a copy of an object, pruned and defaulted as the API server does on a write."""
    result: JsonObject = stored(copy(obj), with_envelope(schema), defaults=True)
    return result


def stored(value: Json, schema: Schema, *, defaults: bool) -> Json:
    """Prune `value` in place, fill in its `defaults` if asked, and return it."""
    if schema is UNKNOWN or schema is FREE:
        return value
    if type(value) is list:
        items = item_schema(schema)
        for index, item in enumerate(value):
            if defaults and item is None and "default" in items and not items.get("nullable"):
                value[index] = default_of(items)
            else:
                stored(item, items, defaults=defaults)
    elif type(value) is dict:
        for key, child in list(value.items()):
            below = child_schema(schema, key)
            if below is None:
                del value[key]
            elif child is not None or below.get("nullable"):
                stored(child, below, defaults=defaults)
            elif defaults and below.get("default") is not None:
                value[key] = default_of(below)
            else:
                del value[key]
        if defaults:
            for key, below in schema.get("properties", {}).items():
                if below.get("default") is not None and key not in value:
                    value[key] = default_of(below)
    return value
