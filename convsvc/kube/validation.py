"""Whether a value is valid in a structural schema. CEL rules and string formats are not evaluated.

We use no JSON Schema library, since none knows Go's patterns, `nullable` or list keys.
"""

import json
import math
from collections.abc import Iterator
from typing import NamedTuple

from convsvc.errors import DefinitionError
from convsvc.kube.paths import FieldPath, format_path
from convsvc.kube.patterns import matches
from convsvc.kube.schema import Schema
from convsvc.kube.values import Json, same

_TYPES = ("object", "array", "string", "integer", "number", "boolean")
_SIZES: dict[type, str] = {str: "Length", list: "Items", dict: "Properties"}
_LOWER_BOUNDS = ("minimum", "minLength", "minItems", "minProperties")
_UPPER_BOUNDS = ("maximum", "maxLength", "maxItems", "maxProperties")
_KEYWORD_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys((*_LOWER_BOUNDS, *_UPPER_BOUNDS), (int,)),
    **dict.fromkeys(("minimum", "maximum", "multipleOf"), (int, float)),
    **dict.fromkeys(("pattern", "format"), (str,)),
    **dict.fromkeys(("allOf", "anyOf", "oneOf", "x-kubernetes-list-map-keys"), (list,)),
}
# A field with one of these formats holds as much as a field with no format.
_WIDEST_FORMATS = ("int64", "double")


class Violation(NamedTuple):
    path: FieldPath
    keyword: str
    value: Json
    schema: Schema

    @property
    def refused(self) -> bool:
        """False for an int32 that overflows: the API server 1.34 stores it. Go clients fail."""
        return self.keyword != "format"


def is_valid(value: Json, schema: Schema) -> bool:
    """Tell whether the API server accepts a value that it has pruned and defaulted."""
    return not any(violation.refused for violation in violations(value, schema))


def violations(value: Json, schema: Schema, path: FieldPath = ()) -> Iterator[Violation]:
    if value is None and (schema.nullable or schema.kind == "any"):
        return
    if not schema.has_type(value):
        yield Violation(path, "type", value, schema)
        return
    for keyword in _broken_rules(value, schema):
        yield Violation(path, keyword, value, schema)
    if isinstance(value, dict):
        for name in (*schema.required, *("apiVersion", "kind") * schema.embedded):
            if name not in value:
                yield Violation((*path, name), "required", None, schema.known_at((name,)))
        for name, child in value.items():
            if not schema.is_envelope(name) and (field := schema.field(name)):
                yield from violations(child, field, (*path, name))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from violations(child, schema.list_items, (*path, index))


def item_identity(item: Json, schema: Schema) -> str | None:
    """Return what no two items of the list `schema` may share, or None if they may be equal."""
    if schema.list_keys and isinstance(item, dict):
        return json.dumps([item.get(key) for key in schema.list_keys])
    return json.dumps(item, sort_keys=True) if schema.list_type == "set" else None


def _broken_rules(value: Json, schema: Schema) -> Iterator[str]:
    rules = schema.raw
    if schema.enum is not None and not any(same(value, option) for option in schema.enum):
        yield "enum"
    if size := _SIZES.get(type(value)):
        if len(value) < rules.get(f"min{size}", 0):
            yield f"min{size}"
        if len(value) > rules.get(f"max{size}", math.inf):
            yield f"max{size}"
    if isinstance(value, str) and schema.pattern and not matches(schema.pattern, value):
        yield "pattern"
    if isinstance(value, list):
        names = [name for item in value if (name := item_identity(item, schema)) is not None]
        if len(names) != len(set(names)):
            yield "x-kubernetes-list-type"
    if type(value) in (int, float):
        yield from _broken_bounds(value, schema)
    for keyword in ("allOf", "anyOf", "oneOf"):
        if options := rules.get(keyword):
            count = sum(is_valid(value, Schema(option)) for option in options)
            if not {"allOf": count == len(options), "anyOf": count, "oneOf": count == 1}[keyword]:
                yield keyword
    if "not" in rules and is_valid(value, Schema(rules["not"])):
        yield "not"


def _broken_bounds(value: float, schema: Schema) -> Iterator[str]:
    rules = schema.raw
    low, high = rules.get("minimum", -math.inf), rules.get("maximum", math.inf)
    if value < low or (value == low and rules.get("exclusiveMinimum")):
        yield "minimum"
    if value > high or (value == high and rules.get("exclusiveMaximum")):
        yield "maximum"
    if (factor := rules.get("multipleOf")) and value % factor:
        # The API server allows for rounding, so that 0.3 is a multiple of 0.1.
        exact = type(value) is int and type(factor) is int
        if exact or not math.isclose(value, value - math.remainder(value, factor), rel_tol=1e-9):
            yield "multipleOf"
    if schema.kind in ("integer", "int-or-string"):
        if not -(2**63) <= value < 2**63:
            yield "range"
        elif schema.format == "int32" and not -(2**31) <= value < 2**31:
            yield "format"


def tighter_rules(source: Schema, target: Schema) -> Iterator[tuple[str, Json]]:
    """Yield each bound, pattern or format of `target` that a value of `source` can break."""
    for keyword in (*_LOWER_BOUNDS, *_UPPER_BOUNDS, "pattern", "format", "multipleOf"):
        loose, tight = source.raw.get(keyword), target.raw.get(keyword)
        if tight is None or tight == loose or tight in _WIDEST_FORMATS:
            continue
        is_bound = keyword in _LOWER_BOUNDS + _UPPER_BOUNDS
        if loose is None or not is_bound or (tight < loose) == (keyword in _UPPER_BOUNDS):
            yield keyword, tight


def check_keywords(schemas: dict[str, Schema]) -> None:
    """Raise DefinitionError if a version has a malformed rule, which the API server refuses too."""
    for version, schema in schemas.items():
        for path, field in [((), schema), *schema.walk()]:
            where = f"in the CRD's version {version}, {format_path(path) or 'the schema'}"
            if field.type not in (None, *_TYPES):
                raise DefinitionError(f"{where} has a type that is none of {', '.join(_TYPES)}")
            for keyword, types in _KEYWORD_TYPES.items():
                if keyword in field.raw and not isinstance(field.raw[keyword], types):
                    raise DefinitionError(f"{where} has a malformed {keyword}")
