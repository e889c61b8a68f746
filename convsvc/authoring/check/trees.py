"""Walking, comparing and changing JSON values by their paths."""

from collections.abc import Iterator
from typing import Any

from convsvc.authoring.schemas import Trail
from convsvc.engine.stash.format import STASH
from convsvc.kube.values import ABSENT, JsonObject, same


def nodes(value: Any, trail: Trail = ()) -> Iterator[tuple[Trail, Any]]:
    """Yield everything below `value`, parents first."""
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*trail, key), child
            yield from nodes(child, (*trail, key))


def at(value: Any, trail: Trail) -> Any:
    """Return what is at `trail`, or ABSENT."""
    for key in trail:
        if isinstance(key, int):
            value = value[key] if isinstance(value, list) and key < len(value) else ABSENT
        else:
            value = value.get(key, ABSENT) if isinstance(value, dict) else ABSENT
    return value


def replaced(value: Any, trail: Trail, new: Any) -> Any:
    """Return `value` with `new` at `trail`, whose parent exists; ABSENT deletes."""
    if not trail:
        return new
    changed = value.copy()
    child = replaced(at(value, trail[:1]), trail[1:], new)
    if child is ABSENT:
        del changed[trail[0]]
    else:
        changed[trail[0]] = child
    return changed


def differing(one: Any, other: Any, trail: Trail = ()) -> Iterator[Trail]:
    """Yield the smallest paths at which two values differ."""
    if isinstance(one, dict) and isinstance(other, dict):
        for key in {**one, **other}:
            yield from differing(one.get(key, ABSENT), other.get(key, ABSENT), (*trail, key))
    elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        for index, pair in enumerate(zip(one, other, strict=True)):
            yield from differing(*pair, (*trail, index))
    elif one is ABSENT or other is ABSENT or not same(one, other):
        yield trail


def with_sorted_keys(value: Any) -> Any:
    """Return a copy with its keys in the order that the API server sends them."""
    if isinstance(value, dict):
        return {key: with_sorted_keys(value[key]) for key in sorted(value)}
    return [with_sorted_keys(item) for item in value] if isinstance(value, list) else value


def stash_of(obj: JsonObject) -> str | None:
    """Return the text of the object's stash."""
    text = at(obj, ("metadata", "annotations", STASH))
    return text if isinstance(text, str) else None


def with_stash(obj: JsonObject, text: str | None) -> JsonObject:
    """Return `obj` with this stash or with none, and without an empty map of annotations."""
    metadata: Any = obj.get("metadata")
    if not isinstance(metadata, dict):
        return obj
    annotations = {k: v for k, v in (metadata.get("annotations") or {}).items() if k != STASH}
    if text is not None:
        annotations[STASH] = text
    rest = {key: value for key, value in metadata.items() if key != "annotations"}
    return {**obj, "metadata": {**rest, "annotations": annotations} if annotations else rest}
