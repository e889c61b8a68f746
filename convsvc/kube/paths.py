"""Dotted paths, such as `spec.size` or `metadata.labels["example.com/tier"]`."""

import json
import re
from collections.abc import Iterable
from typing import TypeAlias

from convsvc.errors import DefinitionError

Path: TypeAlias = tuple[str, ...]

_BARE = r"""[^.\[\]"'\s*\x00-\x1f\x7f]+"""
_SEGMENT = re.compile(
    rf"""(?:^|(?<=.)\.)(?P<bare>{_BARE})|\[(?P<double>"(?:[^"\\]|\\.)*")\]|\['(?P<single>[^']*)'\]"""
)


def parse_path(text: str) -> Path:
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


def format_path(segments: Iterable[str | int]) -> str:
    """Write a path as `parse_path` reads it; an integer is a list index."""
    text = ""
    for segment in segments:
        if isinstance(segment, int):
            text += f"[{segment}]"
        elif re.fullmatch(_BARE, segment):
            text += f".{segment}" if text else segment
        else:
            text += f"[{json.dumps(segment)}]"
    return text


def join_paths(outer: str, inner: str | None) -> str:
    """Put one written path beneath another."""
    if not outer or not inner:
        return outer or inner or ""
    return outer + inner if inner.startswith("[") else f"{outer}.{inner}"
