"""Restating `managedFields` entries in another version, with the same owner for each field."""

import json

from convsvc.cluster.migrate.field_map import Trace
from convsvc.kube.managed_fields import Field, Path, convertible, read_set, write_set
from convsvc.kube.values import JsonObject


def restate(
    entry: JsonObject, trace: Trace, fields: dict[Path, Field], api_version: str
) -> JsonObject:
    """`entry` as its manager would have left it by writing the same in `api_version`."""
    old = set(read_set(entry.get("fieldsV1", {})))
    parents = old.difference(*trace.sources.values())
    new = {p for p in parents if not convertible(p) or (p in fields and not fields[p].leaf)}
    for path, sources in trace.sources.items():
        if not sources.isdisjoint(old):
            new.add(path)
            if path not in old:
                new |= _holders(fields[path], fields, applied=entry["operation"] == "Apply")
    return entry | {"apiVersion": api_version, "fieldsV1": write_set(new)}


def _holders(leaf: Field, fields: dict[Path, Field], *, applied: bool) -> set[Path]:
    """The list items and map entries around a field that its owner owns with it.

    Without them, an item that the manager stops applying would stay behind as a bare key.
    """
    if not applied:
        return {leaf.path[:-1]} if leaf.identifies and leaf.path[-2].startswith("k:") else set()
    holders = set()
    for length in range(1, len(leaf.path)):
        holder = leaf.path[:length]
        if leaf.shape[length - 1] == "*":
            holders.add(holder)
        if holder[-1].startswith("k:"):
            holders |= {(*holder, f"f:{name}") for name in json.loads(holder[-1][2:])}
    return holders


def combined(entries: list[JsonObject]) -> list[JsonObject]:
    """One entry for each manager, operation, subresource and version, and none that is empty."""
    found: dict[tuple[str, ...], JsonObject] = {}
    for entry in entries:
        key = tuple(
            entry.get(name, "") for name in ("manager", "operation", "subresource", "apiVersion")
        )
        if key in found:
            paths = {
                *read_set(found[key].get("fieldsV1", {})),
                *read_set(entry.get("fieldsV1", {})),
            }
            later = max(entry, found[key], key=lambda one: one.get("time", ""))
            entry = later | {"fieldsV1": write_set(paths)}
        found[key] = entry
    return [entry for entry in found.values() if entry.get("fieldsV1")]


def version_of(entry: JsonObject) -> str:
    """The bare version that an entry is in."""
    return str(entry.get("apiVersion", "")).rpartition("/")[2]
