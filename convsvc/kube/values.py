"""JSON values as Kubernetes treats them."""

import enum
import math
import sys
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, Final, TypeAlias

import msgspec

from convsvc.errors import ConversionError, Reason
from convsvc.kube.paths import FieldPath, format_path

# A recursive union would need a cast at every subscript, in authors' code too.
Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

INT64_MAX = 2**63 - 1
# Python refuses to write much longer integers.
_MOST_DIGITS = 10**4000


class Absent(enum.Enum):
    ABSENT = "ABSENT"

    def __repr__(self) -> str:
        return "ABSENT"


ABSENT: Final = Absent.ABSENT
"""No value at all, which is not `None` (JSON's null). A `transform` returns it to drop a field."""

TYPE_NAMES: Final[dict[type, str]] = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "a boolean",
    list: "a list",
    dict: "an object",
    type(None): "null",
}
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def copy(value: Json) -> Json:
    if isinstance(value, (dict, list)):
        return _decode(_encode(value))
    return value


def same(a: Json, b: Json) -> bool:
    """Compare as the API server does: `true` is not `1`, but `1.0` is."""
    if a is b:
        return True
    kind = type(a)
    if kind is dict:
        if type(b) is not dict or len(a) != len(b):
            return False
        # A loop, since a generator would put a C frame on the stack for each level.
        for key, value in a.items():  # noqa: SIM110
            if not same(value, b.get(key, ABSENT)):
                return False
        return True
    if kind is list:
        if type(b) is not list or len(a) != len(b):
            return False
        for left, right in zip(a, b, strict=True):  # noqa: SIM110
            if not same(left, right):
                return False
        return True
    if kind is type(b):
        return bool(a == b)
    if {kind, type(b)} != {int, float}:
        return False
    whole, number = (a, b) if kind is int else (b, a)
    return bool(a == b or whole == as_written(number))


def is_identical(a: Json, b: Json) -> bool:
    """Tell quickly that two values are the same. If their keys differ in order, it says no."""
    return a is b or (a == b and _encode(a) == _encode(b))


def as_written(number: float) -> int | float:
    """Return a float as the API server writes it: 1.0 as 1, and 2.0**63 as 9223372036854776000."""
    return int(Decimal(repr(number))) if number.is_integer() and abs(number) < 1e21 else number


def value_at(node: Json, path: FieldPath) -> Json:
    """Return the value at a path, or `ABSENT`."""
    for key in path:
        if type(node) is dict:
            node = node.get(key, ABSENT)
        elif type(node) is list and type(key) is int and key < len(node):
            node = node[key]
        else:
            return ABSENT
    return node


def with_value(node: Json, path: FieldPath, value: Json) -> Json:
    """Return `node` with `value` at `path`. Missing parents are made, and `ABSENT` deletes.

    Only the lists and objects along the path are copied.
    """
    if not path:
        return value
    if value is ABSENT and value_at(node, path) is ABSENT:
        return node
    changed: Json = node.copy() if isinstance(node, dict | list) else {}
    child = with_value(value_at(node, path[:1]), path[1:], value)
    if child is ABSENT:
        del changed[path[0]]
    else:
        changed[path[0]] = child
    return changed


def descendants(node: Json, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Json]]:
    """Yield every value below `node` with its path, parents first."""
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield (*path, key), child
            yield from descendants(child, (*path, key))


def differing_paths(a: Json, b: Json, path: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the deepest paths at which two values differ. Lists of two lengths differ whole."""
    if a is b:
        return
    if isinstance(a, dict) and isinstance(b, dict):
        for key in {**a, **b}:
            yield from differing_paths(a.get(key, ABSENT), b.get(key, ABSENT), (*path, key))
    elif isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        for index, pair in enumerate(zip(a, b, strict=True)):
            yield from differing_paths(*pair, (*path, index))
    elif not same(a, b):
        yield path


def type_name(value: Json) -> str:
    """Name a value's type, for a message that must not show the value."""
    return TYPE_NAMES.get(type(value), f"a Python {type(value).__name__}")


def plain(value: object, trail: list[str | int] | None = None) -> Json:
    """Copy what an author's code made into plain JSON, and refuse what an encoder would rewrite."""
    if value is None or type(value) is bool or (type(value) is str and value.isascii()):
        return value
    trail = [] if trail is None else trail
    if isinstance(value, enum.Enum) and value is not ABSENT:
        return plain(value.value, trail)
    if isinstance(value, str):
        return _text(value, trail)
    if isinstance(value, dict):
        fields = {}
        for key, child in value.items():
            if type(key) is type(child) is str and key.isascii() and child.isascii():
                fields[key] = child
            elif not isinstance(key, str):
                raise _not_json(f"has a key that is {type_name(key)}", trail)
            elif child is not ABSENT:
                name = _text(key, trail)
                trail.append(name)
                fields[name] = plain(child, trail)
                trail.pop()
        return fields
    if isinstance(value, list | tuple):
        items = []
        for index, child in enumerate(value):
            trail.append(index)
            items.append(plain(child, trail))
            trail.pop()
        return items
    if isinstance(value, int):
        if abs(value) > _MOST_DIGITS:
            raise _not_json("is an integer of over 4,000 digits", trail)
        return int(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise _not_json("is NaN or infinite", trail)
        return float(value)
    raise _not_json(f"is {type_name(value)}", trail)


def _text(value: str, trail: list[str | int]) -> str:
    if type(value) is str and value.isascii():
        return value
    try:
        return value.encode().decode()
    except UnicodeEncodeError:
        raise _not_json("has a lone surrogate", trail) from None


def _not_json(problem: str, trail: list[str | int]) -> ConversionError:
    error = ConversionError(
        f"the result {problem}, which JSON cannot hold",
        path=format_path(trail),
        fix="return only dicts with string keys, lists, strings, finite numbers, booleans and None",
    )
    error.keys, error.reason = tuple(trail), Reason.INVALID_RESULT
    return error


def too_deep() -> ConversionError:
    # From 3.12 on, C code has a limit of its own, which no setting raises.
    native = {(3, 12): 1_400, (3, 13): 9_900}.get(sys.version_info[:2], sys.maxsize)
    return ConversionError(
        "it is nested more deeply than this Python can follow, which is about "
        f"{min(native, sys.getrecursionlimit()):,} levels",
        fix="flatten the object",
    )
