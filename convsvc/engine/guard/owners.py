"""Giving stashed fields back to their managers, after an update that lacked the stash.

The API server updates `managedFields` before admission, and so takes those fields for deleted.
"""

from convsvc.engine.guard.trip import GuardedKind, RoundTrips
from convsvc.kube.crd import version_of
from convsvc.kube.managed_fields import combined, fields_of, members, with_members
from convsvc.kube.metadata import read_metadata
from convsvc.kube.schema import UNKNOWN
from convsvc.kube.values import JsonObject, same


def with_old_owners(
    kind: GuardedKind, entries: list[JsonObject], before: RoundTrips, after: RoundTrips
) -> list[JsonObject]:
    """Return `entries` with what the old managers of other versions owned, if it is unchanged."""
    # A manager applies in one version at a time, so one that has moved owns nothing in the other.
    applies = {_applier(entry): version_of(entry) for entry in entries if _applier(entry)}
    restored = []
    for entry in read_metadata(before.obj).get("managedFields") or ():
        version = version_of(entry)
        moved = applies.get(_applier(entry), version) != version
        if moved or version not in before.views or version not in after.views:
            continue
        schema = kind.crd.schemas.get(version, UNKNOWN) if kind.crd else UNKNOWN
        old, new = (fields_of(trips.views[version], schema) for trips in (before, after))
        kept = members(entry) & old.keys() & new.keys()
        unchanged = (p for p in kept if not old[p].leaf or same(old[p].value, new[p].value))
        restored.append(with_members(entry, unchanged))
    return combined([*entries, *restored])


def _applier(entry: JsonObject) -> tuple[str, ...]:
    is_apply = entry.get("operation") == "Apply"
    return (entry.get("manager", ""), entry.get("subresource", "")) if is_apply else ()
