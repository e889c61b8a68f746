"""Comparing two forms of one object in one version. The results are paths, and never values.

Both are first pruned and defaulted as the API server would. Stashes, quarantine marks and the API
server's own metadata are set aside. A path in `accepted` covers all that lies below it.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec

from convsvc.engine.stash.annotation import is_stash_key
from convsvc.engine.stash.format import QUARANTINE_LABEL, QUARANTINE_REASON
from convsvc.kube.paths import FieldPath, overlap
from convsvc.kube.pruning import prune_and_default
from convsvc.kube.schema import UNKNOWN, Schema
from convsvc.kube.values import (
    ABSENT,
    Json,
    JsonObject,
    descendants,
    differing_paths,
    same,
    value_at,
)

_MARKS = {"labels": QUARANTINE_LABEL, "annotations": QUARANTINE_REASON}


def differences_between(
    one: JsonObject, other: JsonObject, schema: Schema, accepted: Sequence[FieldPath] = ()
) -> list[FieldPath]:
    """Return the paths at which two objects differ, with EACH for an index or a map's key."""
    one, other = comparable(one, schema), comparable(other, schema)
    return _reported(_differing(one, other), schema, accepted)


def differing_fields(one: JsonObject, other: JsonObject, schema: Schema) -> list[FieldPath]:
    """Return the exact paths at which the results of two programs differ.

    An object that only one has is named by its fields. JSON in an annotation is compared as parsed.
    """
    one, other = comparable(one, schema), comparable(other, schema)

    def fields(path: FieldPath) -> list[FieldPath]:
        values = value_at(one, path), value_at(other, path)
        if path[:2] == ("metadata", "annotations"):
            return [] if same(*map(_parsed, values)) else [path]
        only = values[values[0] is ABSENT]
        if ABSENT in values and isinstance(only, dict) and not is_empty(only):
            return [found for key in only for found in fields((*path, key))]
        return [path]

    return [found for path in _differing(one, other) for found in fields(path)]


def is_empty(value: Json) -> bool:
    """Tell whether a value is an empty list, or an object that holds only empty values."""
    return value == [] or (isinstance(value, dict) and all(map(is_empty, value.values())))


def _parsed(text: Json) -> Json:
    # A bare number stays text: 1.10 and 1.1 may be two releases.
    if isinstance(text, str) and text.lstrip().startswith(("{", "[", '"')):
        with suppress(msgspec.DecodeError, RecursionError):
            return [msgspec.json.decode(text)]
    return text


def lost_between(
    before: JsonObject, after: JsonObject, schema: Schema, accepted: Sequence[FieldPath] = ()
) -> list[FieldPath]:
    """Return the paths at which `after` lacks a value of `before`, or has another.

    What is only added is no loss. Nor is the order of a list that the schema calls a map or a set.
    """
    before, after = (_in_order(comparable(obj, schema), schema) for obj in (before, after))
    # Go clients write an empty `status` for none, so an empty top-level object is no value.
    before = {name: value for name, value in before.items() if value != {} or name == "metadata"}

    def is_lost(path: FieldPath) -> bool:
        if (value := value_at(before, path)) is ABSENT:
            return False
        # An object or a list may go with all that it holds, once each of those values may.
        below = [(path, value), *descendants(value, path)]
        leaves = (at for at, each in below if not (each and isinstance(each, dict | list)))
        return not all(is_accepted(at, accepted) for at in leaves)

    return _reported(filter(is_lost, _differing(before, after)), schema, ())


def comparable(obj: JsonObject, schema: Schema) -> JsonObject:
    """Return the part of an object that is compared."""
    metadata = obj.get("metadata") or {}
    kept = {name: metadata[name] for name in ("name", "namespace") if name in metadata}
    for section, mark in _MARKS.items():
        texts = (metadata.get(section) or {}).items()
        if own := {key: text for key, text in texts if key != mark and not is_stash_key(key)}:
            kept[section] = own
    return {**prune_and_default(obj, schema), "metadata": kept}


def is_accepted(path: FieldPath, accepted: Sequence[FieldPath]) -> bool:
    return any(len(each) <= len(path) and overlap(each, path) for each in accepted)


def _differing(one: JsonObject, other: JsonObject) -> Iterable[FieldPath]:
    """Compare so that each label and annotation has a path, even if one side has none at all."""
    empty: JsonObject = {section: {} for section in _MARKS}
    one, other = (obj | {"metadata": empty | obj["metadata"]} for obj in (one, other))
    return differing_paths(one, other)


def _reported(
    paths: Iterable[FieldPath], schema: Schema, accepted: Sequence[FieldPath]
) -> list[FieldPath]:
    return list(dict.fromkeys(schema.generalised(p) for p in paths if not is_accepted(p, accepted)))


def _in_order(value: Json, schema: Schema) -> Json:
    """Return a value with its sets sorted, and its map-lists sorted by key."""
    if isinstance(value, dict):
        return {key: _in_order(child, schema.field(key) or UNKNOWN) for key, child in value.items()}
    if not isinstance(value, list):
        return value

    def identity(item: Json) -> bytes:
        keyed = schema.list_keys and isinstance(item, dict)
        parts = [item.get(name) for name in schema.list_keys] if keyed else item
        return msgspec.json.encode(parts, order="sorted")

    items = [_in_order(item, schema.items) for item in value]
    return items if schema.list_type == "atomic" else sorted(items, key=identity)
