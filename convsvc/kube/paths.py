"""Dotted paths, such as `spec.size` or `metadata.labels["example.com/tier"]`."""

import enum
import json
import re
from collections.abc import Iterable
from typing import Final, TypeAlias

from convsvc.errors import ConversionError, DefinitionError


class Wildcard(enum.Enum):
    EACH = "[]"

    def __repr__(self) -> str:
        return "EACH"


# In a path: every item of a list, or every value of a map.
EACH: Final = Wildcard.EACH
# Field names, list indexes and EACH.
FieldPath: TypeAlias = tuple[str | int | Wildcard, ...]
# A FieldPath that goes through objects only, as the paths in steps do.
Keys: TypeAlias = tuple[str, ...]

_BARE = r"""[^.\[\]"'\s*\x00-\x1f\x7f]+"""
_is_bare = re.compile(_BARE).fullmatch
_SEGMENT = re.compile(
    rf"""(?:^|(?<=.)\.)(?P<bare>{_BARE})|\[(?P<double>"(?:[^"\\]|\\.)*")\]|\['(?P<single>[^']*)'\]"""
)


def parse_path(text: str) -> Keys:
    """Split a path into its keys. The empty path, or ".", is the object or item itself."""
    if not isinstance(text, str):
        raise DefinitionError(f"a path is a string such as 'spec.size', not {text!r}")
    if text == ".":
        return ()
    keys: list[str] = []
    position = 0
    while position < len(text):
        found = _SEGMENT.match(text, position)
        if found is None:
            raise _unreadable(text, position)
        try:
            keys.append(json.loads(found["double"]) if found["double"] else found[0])
        except ValueError:
            raise _unreadable(text, position) from None
        if not found["double"]:
            keys[-1] = found["bare"] or found["single"]
        position = found.end()
    return tuple(keys)


def _unreadable(text: str, position: int) -> DefinitionError:
    if re.match(r"\[(\d*|\*)\]|\.?\*", text[position:]):
        advice = f"to reach inside a list or map, use each({text[:position]!r}, ...)"
    else:
        advice = (
            'join keys with dots, and quote an unusual key: metadata.labels["example.com/tier"]'
        )
    return DefinitionError(f"cannot read the path {text!r} at character {position + 1}; {advice}")


def format_path(segments: Iterable[str | int | Wildcard]) -> str:
    """Write a path as `parse_path` reads it; an index is `[0]`, and EACH is `[]`."""
    text = ""
    for segment in segments:
        if segment is EACH:
            text += "[]"
        elif isinstance(segment, int):
            text += f"[{segment}]"
        elif _is_bare(segment):
            text += f".{segment}" if text else segment
        else:
            text += f"[{json.dumps(segment)}]"
    return text


def join_paths(outer: str, inner: str | None) -> str:
    if not outer or not inner:
        return outer or inner or ""
    return outer + inner if inner.startswith("[") else f"{outer}.{inner}"


def field_names(path: FieldPath) -> Keys:
    """Return a path without its indexes and EACH, so that a list and its item have the same."""
    return tuple(key for key in path if isinstance(key, str))


def lineage(path: FieldPath) -> list[FieldPath]:
    """Return the paths of a field's parents, and then its own."""
    return [path[:end] for end in range(1, len(path) + 1)]


def starts_with(path: FieldPath, prefix: FieldPath) -> bool:
    return path[: len(prefix)] == prefix


def overlap(one: FieldPath, other: FieldPath) -> bool:
    """Tell whether either path is the other or lies below it. EACH matches any key."""
    return all(a == b or EACH in (a, b) for a, b in zip(one, other, strict=False))


def rebased(path: FieldPath, old: FieldPath, new: FieldPath) -> FieldPath:
    """Return `path`, which starts with `old`, starting with `new` instead."""
    return new + path[len(old) :]


def locate(error: ConversionError, keys: tuple[str | int, ...]) -> ConversionError:
    """Put `keys` in front of an error's path, as the error passes up through an object."""
    error.keys = keys + error.keys
    error.path = join_paths(format_path(keys), error.path)
    return error
