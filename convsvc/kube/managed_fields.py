"""The entries of `managedFields`, and how server-side apply divides an object into fields."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from convsvc.kube.metadata import EDITABLE
from convsvc.kube.schema import UNKNOWN, Schema
from convsvc.kube.values import Json, JsonObject

# A path as `fieldsV1` writes it: `f:name` for a field, `k:{"key":1}` for an item of a map list,
# and `v:1` for an item of a set.
Member: TypeAlias = tuple[str, ...]
# A top-level field that no object has. An entry lists below it the fields that it is to get back.
_CLAIMS = "f:convsvc/claims"


@dataclass(frozen=True)
class OwnableField:
    """A place in an object that a field manager can own."""

    path: Member
    # The path, with `*` for each map key and list item.
    shape: Member
    value: Json
    schema: Schema
    # It is owned as a whole: a scalar, or an atomic or empty list or map.
    leaf: bool
    # It is a list item's key, or an item of a set, so another value would mean another item.
    identifies: bool


def members(entry: JsonObject) -> set[Member]:
    """Return the paths that an entry owns."""
    return set(_read(entry.get("fieldsV1", {}), ()))


def _read(fields: JsonObject, prefix: Member) -> Iterator[Member]:
    for segment, below in fields.items():
        if segment == ".":
            yield prefix
            continue
        if segment.startswith(("k:", "v:")):
            segment = f"{segment[:2]}{_compact(json.loads(segment[2:]))}"
        yield from _read(below, (*prefix, segment)) if below else [(*prefix, segment)]


def with_members(entry: JsonObject, paths: Iterable[Member]) -> JsonObject:
    """Return the entry as the owner of these paths alone."""
    root: JsonObject = {}
    # Longest first: a member needs a "." only if it has members below it.
    for path in sorted(paths, key=lambda path: (-len(path), path)):
        node = root
        for segment in path:
            node = node.setdefault(segment, {})
        if node:
            node["."] = {}
    return entry | {"fieldsV1": root}


def combined(entries: list[JsonObject]) -> list[JsonObject]:
    """Merge the entries of one manager, operation, subresource and version, and drop empty ones."""
    found: dict[tuple[str, ...], JsonObject] = {}
    for entry in entries:
        key = tuple(entry.get(k, "") for k in ("manager", "operation", "subresource", "apiVersion"))
        if key in found:
            later = max(entry, found[key], key=lambda one: one.get("time", ""))
            entry = with_members(later, members(entry) | members(found[key]))
        found[key] = entry
    return [entry for entry in found.values() if entry.get("fieldsV1")]


def with_claims(entries: list[JsonObject], fields: Iterable[Member]) -> list[JsonObject]:
    """Return entries in which each owner of these fields has a claim to them, for `reclaimed`.

    A write takes each field that it changes from its owners, but leaves their claims.
    """
    starts, result = list(fields), []
    for entry in entries:
        owned = members(entry)
        claims = {(_CLAIMS, *p) for p in owned if any(p[: len(s)] == s for s in starts)}
        result.append(with_members(entry, owned | claims) if claims else entry)
    return result


def reclaimed(entries: list[JsonObject], writer: str) -> list[JsonObject] | None:
    """Return entries without `writer`'s and with each claim met, or None if that is no change."""
    result = []
    for entry in (entry for entry in entries if entry.get("manager") != writer):
        if _CLAIMS in entry.get("fieldsV1", {}):
            entry = with_members(entry, (p[p[0] == _CLAIMS :] for p in members(entry)))
        result.append(entry)
    # To the API server, an empty list means "leave managedFields as they are".
    return None if result == entries else result or [{}]


def format_member(path: Member) -> str:
    """Write a path as the API server does in a conflict: `.spec.ports[name="a"].port`."""
    parts = []
    for segment in path:
        kind, text = segment[0], segment[2:]
        if kind == "k":
            keys = (f"{name}={_compact(value)}" for name, value in json.loads(text).items())
            parts.append(f"[{','.join(keys)}]")
        else:
            parts.append({"f": f".{text}", "v": f"[={text}]"}.get(kind, f"[{text}]"))
    return "".join(parts)


def key_fields(item: Member) -> set[Member]:
    """Return the paths of the key fields of a map list's item; none for any other path."""
    keys = json.loads(item[-1][2:]) if item and item[-1].startswith("k:") else {}
    return {(*item, f"f:{name}") for name in keys}


def convertible(path: Member) -> bool:
    """Tell whether a webhook can change this field. Most of `metadata` it cannot."""
    return path[0] != "f:metadata" or (len(path) > 1 and path[1][2:] in EDITABLE)


def minimal_apply(path: Member, value: Json) -> Json:
    """Return the least that an apply must send to set the field at `path` to `value`."""
    for segment in reversed(path):
        if segment.startswith("f:"):
            value = {segment[2:]: value}
        elif segment.startswith("k:") and isinstance(value, dict):
            value = [json.loads(segment[2:]) | value]
        else:
            value = [value]
    return value


def fields_of(obj: JsonObject, schema: Schema) -> dict[Member, OwnableField]:
    """Return every convertible field of an object, parents too."""
    content = {name: value for name, value in obj.items() if name not in ("apiVersion", "kind")}
    content["metadata"] = {k: v for k, v in obj["metadata"].items() if k in EDITABLE}
    found = _walk(content, schema, (), ())
    return {field.path: field for field in found if field.path and convertible(field.path)}


def _walk(value: Json, schema: Schema, path: Member, shape: Member) -> Iterator[OwnableField]:
    granular = not schema.atomic if isinstance(value, dict) else schema.list_type != "atomic"
    divided = isinstance(value, dict | list) and bool(value) and granular
    yield OwnableField(path, shape, value, schema, not divided, path in key_fields(path[:-1]))
    if divided and isinstance(value, dict):
        for name, child in value.items():
            field = schema.field(name)
            general = "*" if field is schema.other_fields else f"f:{name}"
            yield from _walk(child, field or UNKNOWN, (*path, f"f:{name}"), (*shape, general))
    elif divided:
        for item in value:
            if schema.list_type == "set" or not isinstance(item, dict):
                below = (*path, f"v:{_compact(item)}")
                yield OwnableField(below, (*shape, "*"), item, schema.items, True, True)
            else:
                key = _compact({name: item[name] for name in schema.list_keys if name in item})
                yield from _walk(item, schema.items, (*path, f"k:{key}"), (*shape, "*"))


def _compact(value: Json) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True, ensure_ascii=False)
