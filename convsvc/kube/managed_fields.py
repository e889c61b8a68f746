"""The `fieldsV1` format of `managedFields`, and the fields that an object has in it."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from convsvc.kube.values import Json, JsonObject

# As in `fieldsV1`: `f:name`, `k:{"key":1}` for an item of a map list, `v:1` for one of a set.
Path = tuple[str, ...]

_NAMES: JsonObject = {"type": "object", "additionalProperties": {"type": "string"}}
# All that a converter can change in `metadata`.
_METADATA: JsonObject = {"properties": {"labels": _NAMES, "annotations": _NAMES}}


@dataclass(frozen=True)
class Field:
    """A place in an object that a manager can own."""

    path: Path
    shape: Path  # the path, with `*` for each map key and list item
    value: Json
    schema: JsonObject
    leaf: bool  # owned whole: a scalar, or an atomic or empty list or map
    identifies: bool  # a list item's key, or a member of a set: another value is another item


def read_set(fields: JsonObject, prefix: Path = ()) -> Iterator[Path]:
    """The members of a `fieldsV1`."""
    for segment, below in fields.items():
        if segment == ".":
            yield prefix
            continue
        if segment.startswith(("k:", "v:")):
            segment = _segment(segment[0], json.loads(segment[2:]))
        yield from read_set(below, (*prefix, segment)) if below else [(*prefix, segment)]


def write_set(paths: Iterable[Path]) -> JsonObject:
    """The `fieldsV1` with these members."""
    root: dict[str, Any] = {}
    # Longest first, so that a member which has members below it is known to need its dot.
    for path in sorted(paths, key=lambda path: (-len(path), path)):
        node = root
        for segment in path:
            node = node.setdefault(segment, {})
        if node:
            node["."] = {}
    return root


def spelt(path: Path) -> str:
    """A path as the API server's conflict messages give it: `.spec.ports[name="a"].port`."""
    parts = []
    for segment in path:
        kind, text = segment[0], segment[2:]
        if kind == "k":
            keys = (f"{name}={_compact(value)}" for name, value in json.loads(text).items())
            parts.append(f"[{','.join(keys)}]")
        else:
            parts.append({"f": f".{text}", "v": f"[={text}]"}.get(kind, f"[{text}]"))
    return "".join(parts)


def convertible(path: Path) -> bool:
    """Whether a converter could move this field, as it cannot most of `metadata`."""
    return path[0] != "f:metadata" or path[1:2] in (("f:labels",), ("f:annotations",))


def fields_of(obj: JsonObject, schema: JsonObject) -> dict[Path, Field]:
    """Every convertible field of `obj`, parents too, as server-side apply divides it."""
    metadata = {
        name: obj["metadata"][name] for name in _METADATA["properties"] if name in obj["metadata"]
    }
    content = {k: v for k, v in obj.items() if k not in ("apiVersion", "kind")} | {
        "metadata": metadata
    }
    root = {"properties": schema.get("properties", {}) | {"metadata": _METADATA}}
    found = _walk(content, root, (), (), ())
    return {field.path: field for field in found if field.path and convertible(field.path)}


def _walk(
    value: Json,
    schema: JsonObject,
    path: Path,
    shape: Path,
    keys: Path,
    *,
    identifies: bool = False,
) -> Iterator[Field]:
    list_type = schema.get("x-kubernetes-list-type")
    divided = bool(value) and (
        (isinstance(value, dict) and schema.get("x-kubernetes-map-type") != "atomic")
        or (isinstance(value, list) and list_type in ("map", "set"))
    )
    yield Field(path, shape, value, schema, not divided, identifies)
    if divided and isinstance(value, dict):
        for name, child in value.items():
            general = f"f:{name}" if name in schema.get("properties", {}) else "*"
            below = (*path, f"f:{name}"), (*shape, general)
            yield from _walk(child, child_schema(schema, name), *below, (), identifies=name in keys)
    elif divided and isinstance(value, list):
        items, names = schema.get("items", {}), tuple(schema.get("x-kubernetes-list-map-keys", ()))
        for item in value:
            if list_type == "set" or not isinstance(item, dict):
                yield Field((*path, _segment("v", item)), (*shape, "*"), item, items, True, True)
            else:
                key = _segment("k", {name: item[name] for name in names if name in item})
                yield from _walk(item, items, (*path, key), (*shape, "*"), names)


def child_schema(schema: JsonObject, name: str) -> JsonObject:
    """The schema of one field or map value; empty where anything goes."""
    child = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
    return child if isinstance(child, dict) else {}


def only(path: Path, value: Json) -> Json:
    """The least that an apply must send to set the field at `path` to `value`."""
    for segment in reversed(path):
        if segment.startswith("f:"):
            value = {segment[2:]: value}
        elif segment.startswith("k:") and isinstance(value, dict):
            value = [json.loads(segment[2:]) | value]
        else:
            value = [value]
    return value


def _segment(kind: str, value: Json) -> str:
    return f"{kind}:{_compact(value)}"


def _compact(value: Json) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True, ensure_ascii=False)
