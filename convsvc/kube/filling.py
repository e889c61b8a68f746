"""Filling an object field by field, with values whose loss would show."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from random import Random

import msgspec

from convsvc.kube.examples import awkward_values, plain_value, smallest_value
from convsvc.kube.paths import EACH, FieldPath
from convsvc.kube.schema import ENVELOPE, Schema
from convsvc.kube.validation import is_valid
from convsvc.kube.values import ABSENT, Json, same

# Text in the forms that webhooks parse.
TEXTS = ("example", "7", "2h", "example.com:80", "2Gi", "a/b", '{"key":"a"}', "1 2 3 4 5")
_NUMBERS = (7, 3600, 1)


@lru_cache(maxsize=1024)
def leaf_fields(schema: Schema) -> dict[FieldPath, Schema]:
    """Return each field that can hold a value and has no listed field below it, by path."""
    return dict(_leaves(schema, ()))


def _leaves(schema: Schema, path: FieldPath) -> Iterator[tuple[FieldPath, Schema]]:
    if schema.kind == "array" or (schema.kind == "map" and not schema.fields):
        # Under `additionalProperties: true`, a schema is its own items' schema.
        if schema.items.items is not schema.items:
            yield from _leaves(schema.items, (*path, EACH))
    elif schema.kind in ("object", "map") and (schema.fields or schema.embedded or not schema.open):
        implied = ENVELOPE if schema.root or schema.embedded else ()
        for name, field in schema.fields.items():
            if name not in implied:
                yield from _leaves(field, (*path, name))
    elif path:
        yield path, schema


def place_of(schema: Schema, path: FieldPath) -> FieldPath:
    """Return the part of a path that a field manager can own without knowing any key or item."""
    for end in range(1, len(path)):
        schema = schema.known_at(path[end - 1 : end])
        if schema.kind != "object" or schema.atomic or path[end] not in schema.fields:
            return path[:end]
    return path


def is_free_text(schema: Schema) -> bool:
    """Tell whether a field may hold something that a webhook parses, or packs other fields into."""
    return schema.enum is None and schema.kind not in ("integer", "number", "boolean")


@lru_cache(maxsize=4096)
def telling_values(schema: Schema) -> list[Json]:
    """Return valid values for a leaf, but not the one that its absence stands for."""
    rules = {keyword: rule for keyword, rule in schema.raw.items() if keyword != "description"}
    return _telling_values(msgspec.json.encode(rules))


# Most of a cluster's fields are plain strings and numbers.
@lru_cache(maxsize=4096)
def _telling_values(rules: bytes) -> list[Json]:
    schema, rng = Schema(msgspec.json.decode(rules)), Random(0)
    usual: list[Json] = [{"key": text} for text in TEXTS[:2]]
    if schema.kind not in ("object", "any"):
        # Go writes 0, "" and false as absence.
        usual = [*_NUMBERS, True, *([False] if schema.default is True else [])]
        usual += [] if schema.format else TEXTS
    unusual = schema.enum or schema.format or schema.pattern
    if unusual or not any(is_valid(value, schema) for value in usual):
        usual += filter(None, [plain_value(schema, rng), *awkward_values(schema, rng)])
    valid = (
        value for value in usual if is_valid(value, schema) and not same(value, schema.default)
    )
    return list({repr(value): value for value in valid}.values())[: len(TEXTS)]


def with_field(node: Json, schema: Schema, path: FieldPath, value: Json) -> Json:
    """Return `node` with a value at a schema's path. A new parent gets what it requires."""
    if not path:
        return value
    node, key = smallest_value(schema) if node in (ABSENT, None) else node, path[0]
    if isinstance(node, list):
        return [with_field(node[0] if node else ABSENT, schema.items, path[1:], value), *node[1:]]
    if key is EACH:
        key = next(iter(node), "key")
    child = with_field(node.get(key, ABSENT), schema.known_at((key,)), path[1:], value)
    return {**node, key: child}


def values_at(node: Json, path: FieldPath) -> list[Json]:
    """Return every value at a schema's path."""
    if not path:
        return [] if node is None else [node]
    if path[0] is not EACH:
        return values_at(node.get(path[0]), path[1:]) if isinstance(node, dict) else []
    items = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return list(chain.from_iterable(values_at(item, path[1:]) for item in items))
