"""Judging values by a schema: is that a client's edit, and is this of the right type?"""

from collections.abc import Iterator

from convsvc.engine.schema import (
    FREE,
    INT_OR_STRING,
    UNKNOWN,
    Schema,
    child_schema,
    default_of,
    item_schema,
)
from convsvc.kube.values import ABSENT, Json, copy, same

# On a schema: the default in each further version, where it differs from this version's.
OTHER_DEFAULTS = "x-convsvc-other-defaults"

_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
}


def agreed_default(schema: Schema) -> Json:
    """Return the default that every version with this field gives it, or `ABSENT`."""
    return ABSENT if OTHER_DEFAULTS in schema else default_of(schema)


def fill_defaults(value: Json, schema: Schema) -> None:
    """Write the agreed defaults beneath `value`, in place."""
    if type(value) is list and "items" in schema:
        for item in value:
            fill_defaults(item, schema["items"])
    elif type(value) is dict and schema is not UNKNOWN and schema is not FREE:
        for key, child in value.items():
            fill_defaults(child, child_schema(schema, key) or UNKNOWN)
        for key, below in schema.get("properties", {}).items():
            if key not in value and (default := agreed_default(below)) is not ABSENT:
                value[key] = copy(default)


def unedited(given: Json, sent: Json, schema: Schema | None, version: str) -> bool:
    """Tell whether `sent` is `given`, but for an API server's pruning and defaulting in `version`.

    A `schema` of None is a field that the version lacks.
    """
    if schema is None:
        return sent is ABSENT or same(given, sent)
    if given is None and sent is not None and (schema is UNKNOWN or not schema.get("nullable")):
        given = ABSENT
    if given is ABSENT or sent is ABSENT:
        default = schema.get(OTHER_DEFAULTS, {}).get(version, default_of(schema))
        return given is sent or same(given if sent is ABSENT else sent, default)
    if type(given) is dict and type(sent) is dict:
        for key in given.keys() | sent.keys():
            below = child_schema(schema, key)
            if not unedited(given.get(key, ABSENT), sent.get(key, ABSENT), below, version):
                return False
        return True
    if type(given) is list and type(sent) is list and len(given) == len(sent):
        items = item_schema(schema)
        for left, right in zip(given, sent, strict=True):
            if not unedited(left, right, items, version):
                return False
        return True
    return same(given, sent)


def lacks_required(value: Json, schema: Schema) -> bool:
    """Tell whether a field is missing that the schema requires and does not default."""
    if type(value) is list:
        return any(lacks_required(item, item_schema(schema)) for item in value)
    if type(value) is not dict or schema is UNKNOWN:
        return False
    below = {
        key: child_schema(schema, key) or UNKNOWN for key in (*value, *schema.get("required", ()))
    }
    return any(
        lacks_required(value[key], field) if key in value else "default" not in field
        for key, field in below.items()
    )


def has_type(value: Json, schema: Schema) -> bool:
    """Tell whether the value itself, not what is in it, has the schema's type."""
    if type(value) is float and value.is_integer():
        value = 0
    if schema.get(INT_OR_STRING):
        return type(value) in (int, str)
    return "type" not in schema or type(value) in _TYPES.get(schema["type"], ())


def mistyped(
    value: Json, schema: Schema, trail: tuple[str | int, ...] = ()
) -> Iterator[tuple[str | int, ...]]:
    """Yield the paths at which a value lacks the schema's type. The API server sees to nulls."""
    if value is ABSENT or schema is UNKNOWN or schema is FREE:
        return
    if value is None:
        if trail and isinstance(trail[-1], int) and not schema.get("nullable"):
            yield trail
    elif not has_type(value, schema):
        yield trail
    elif type(value) is list:
        for index, item in enumerate(value):
            yield from mistyped(item, item_schema(schema), (*trail, index))
    elif type(value) is dict:
        for key, child in value.items():
            yield from mistyped(child, child_schema(schema, key) or UNKNOWN, (*trail, key))


def fits(value: Json, schema: Schema) -> bool:
    """Tell whether a value has the schema's types throughout."""
    return next(mistyped(value, schema), None) is None
