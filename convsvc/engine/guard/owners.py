"""Keeping `managedFields` as if there were no stash, and each version could show every field."""

from collections.abc import Container

from convsvc.engine.guard.trip import GuardedKind, RoundTrips
from convsvc.engine.stash.annotation import is_stash_key
from convsvc.kube.crd import version_of
from convsvc.kube.managed_fields import combined, fields_of, members, with_members
from convsvc.kube.metadata import read_metadata
from convsvc.kube.pruning import with_defaults
from convsvc.kube.schema import UNKNOWN
from convsvc.kube.values import JsonObject, same, value_at

_ORDER = ("operation", "time", "manager", "apiVersion", "subresource")
_ANNOTATIONS = ("f:metadata", "f:annotations")


def with_old_owners(
    kind: GuardedKind, entries: list[JsonObject], before: RoundTrips, after: RoundTrips
) -> list[JsonObject]:
    """Return `entries` with what the old managers of other versions owned, if it is unchanged.

    The API server updates them before admission, so it took a missing stash for a deletion.
    """
    # A manager applies in one version at a time, so one that has moved owns nothing in the other.
    applies = {_applier(entry): version_of(entry) for entry in entries if _applier(entry)}
    restored = []
    for entry in read_metadata(before.obj).get("managedFields") or ():
        version = version_of(entry)
        moved = applies.get(_applier(entry), version) != version
        if moved or version not in before.views or version not in after.views:
            continue
        schema = kind.crd.schemas.get(version, UNKNOWN) if kind.crd else UNKNOWN
        views = (with_defaults(trips.views[version], schema) for trips in (before, after))
        old, new = (fields_of(view, schema) for view in views)
        kept = members(entry) & old.keys() & new.keys()
        unchanged = (p for p in kept if not old[p].leaf or same(old[p].value, new[p].value))
        restored.append(with_members(entry, unchanged))
    # In the API server's order, or a write that changes nothing would be stored.
    return sorted(combined([*entries, *restored]), key=lambda e: [e.get(k, "") for k in _ORDER])


def without_stash_owners(entries: list[JsonObject], foreign: Container[str]) -> list[JsonObject]:
    """Return `entries` with no owner of a stash annotation, but for those copied from other kinds.

    An owner would get conflicts, and would keep an apply from removing the field that is stashed.
    """

    def disowned(entry: JsonObject) -> JsonObject:
        owned = value_at(entry, ("fieldsV1", *_ANNOTATIONS))
        keys = {key for key in owned if key != "."} if type(owned) is dict else set()
        ours = (key for key in keys if is_stash_key(key[2:]) and key[2:] not in foreign)
        if not (stash := {(*_ANNOTATIONS, key) for key in ours}):
            return entry
        # The map of annotations may be there only for the stash, and then goes with it.
        whole = {_ANNOTATIONS} if len(stash) == len(keys) else set()
        return with_members(entry, members(entry) - stash - whole)

    kept = list(map(disowned, entries))
    return entries if kept == entries else combined(kept)


def _applier(entry: JsonObject) -> tuple[str, ...]:
    is_apply = entry.get("operation") == "Apply"
    return (entry.get("manager", ""), entry.get("subresource", "")) if is_apply else ()
