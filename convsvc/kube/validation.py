"""Whether a value is valid in a structural schema. CEL rules and formats are not evaluated.

JSON Schema libraries refuse Go's patterns, and know neither `nullable` nor list keys.
"""

import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from convsvc.authoring.schemas import ROOT_FIELDS, Trail, child_of, kind_of, list_keys
from convsvc.engine.schema import Schema
from convsvc.kube.patterns import matches
from convsvc.kube.values import same

_ALLOWED = {
    "map": ("object",),
    "number": ("number", "integer"),
    "int-or-string": ("integer", "string"),
}
_SIZES: dict[type, str] = {str: "Length", list: "Items", dict: "Properties"}
_TYPES: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    list: "array",
    dict: "object",
    type(None): "null",
}


class Violation(NamedTuple):
    """The rule that a value breaks, by its keyword in the schema."""

    trail: Trail
    keyword: str
    value: Any
    schema: Schema


def type_of(value: Any) -> str:
    """Return the schema type of `value`."""
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    return _TYPES[type(value)]


def is_valid(value: Any, schema: Schema, trail: Trail = ()) -> bool:
    """Whether `value` breaks no rule."""
    return next(violations(value, schema, trail), None) is None


def violations(value: Any, schema: Schema, trail: Trail = ()) -> Iterator[Violation]:
    """Yield every rule that `value`, which lies at `trail` in its object, breaks."""
    kind = kind_of(schema)
    if value is None and (schema.get("nullable") or kind == "any"):
        return
    if kind != "any" and type_of(value) not in _ALLOWED.get(kind, (kind,)):
        yield Violation(trail, "type", value, schema)
        return
    for keyword in _broken_rules(value, schema, trail):
        yield Violation(trail, keyword, value, schema)
    if isinstance(value, dict):
        for name in schema.get("required", ()):
            if name not in value:
                yield Violation((*trail, name), "required", None, child_of(schema, name))
        for name, child in value.items():
            if trail or name not in ROOT_FIELDS:
                yield from violations(child, child_of(schema, name), (*trail, name))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from violations(child, child_of(schema, index), (*trail, index))


def identity(item: Any, schema: Schema) -> str | None:
    """Return what no two items of the list `schema` may share, if there is such a thing."""
    if list_keys(schema) and isinstance(item, dict):
        return json.dumps([item.get(key) for key in list_keys(schema)])
    if schema.get("x-kubernetes-list-type") == "set":
        return json.dumps(item, sort_keys=True)
    return None


def _broken_rules(value: Any, schema: Schema, trail: Trail) -> Iterator[str]:
    if "enum" in schema and not any(same(value, option) for option in schema["enum"]):
        yield "enum"
    if size := _SIZES.get(type(value)):
        if len(value) < schema.get(f"min{size}", 0):
            yield f"min{size}"
        if len(value) > schema.get(f"max{size}", math.inf):
            yield f"max{size}"
    if isinstance(value, str) and "pattern" in schema and not matches(schema["pattern"], value):
        yield "pattern"
    if isinstance(value, list):
        names = [name for item in value if (name := identity(item, schema)) is not None]
        if len(names) != len(set(names)):
            yield "x-kubernetes-list-type"
    if type(value) in (int, float):
        yield from _broken_bounds(value, schema)
    for keyword in ("allOf", "anyOf", "oneOf"):
        if options := schema.get(keyword):
            count = sum(is_valid(value, option, trail) for option in options)
            if not {"allOf": count == len(options), "anyOf": count, "oneOf": count == 1}[keyword]:
                yield keyword
    if "not" in schema and is_valid(value, schema["not"], trail):
        yield "not"


def _broken_bounds(value: float, schema: Schema) -> Iterator[str]:
    low, high = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
    if value < low or (value == low and schema.get("exclusiveMinimum")):
        yield "minimum"
    if value > high or (value == high and schema.get("exclusiveMaximum")):
        yield "maximum"
    if schema.get("multipleOf") and value % schema["multipleOf"]:
        yield "multipleOf"
    limit = 2**31 if schema.get("format") == "int32" else 2**63
    if kind_of(schema) in ("integer", "int-or-string") and not -limit <= value < limit:
        yield "range"
