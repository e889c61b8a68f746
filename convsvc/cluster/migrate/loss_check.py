"""Showing by dry runs that an object loses nothing on its way to a version, with any webhook."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from convsvc.cluster.annotations import annotations_of
from convsvc.cluster.causes import names_webhook
from convsvc.cluster.client import Cluster
from convsvc.cluster.dry_run import read_in, round_trip
from convsvc.cluster.errors import ApiError
from convsvc.cluster.influence import Influence
from convsvc.engine.comparison import comparable, lost_between
from convsvc.kube.crd import Crd, version_of
from convsvc.kube.guard import MIGRATE_MANAGER
from convsvc.kube.metadata import EDITABLE
from convsvc.kube.paths import FieldPath, format_path
from convsvc.kube.schema import UNKNOWN
from convsvc.kube.values import ABSENT, JsonObject, differing_paths, value_at


@dataclass
class LossFindings:
    # Each as in "v1 spec.size".
    lost: list[str] = field(default_factory=list)
    # The annotations that the webhook adds on the way, in which it may keep fields.
    added_annotations: set[str] = field(default_factory=set)


async def find_losses(
    cluster: Cluster, crd: Crd, obj: JsonObject, influence: Influence, accepted: Sequence[FieldPath]
) -> LossFindings:
    """Examine an object in each version that it may be stored in. `obj` is in the one that stays.

    If that is the storage version, the answer is exact. Otherwise it shows only dropped fields.
    """
    target, found = version_of(obj), LossFindings()
    for version in (v for v in crd.stored if v != target and v in crd.served and crd.webhook):
        try:
            before = await read_in(cluster, crd, obj, version)
        except ApiError as error:
            if names_webhook(error):  # A read in the version that it is stored in calls none.
                continue
            raise
        if crd.storage == target:
            after = await round_trip(cluster, crd, before, MIGRATE_MANAGER)
            aside = _not_at_stake(before, obj, after, has_third=len(crd.schemas) > 2)
            paths = lost_between(before, after, crd.schemas[version], [*accepted, *aside])
        else:
            aside = _not_at_stake(before, obj, before, has_third=False)
            paths = await influence.idle_fields(before, obj, [*accepted, *aside], doubtful=False)
        found.lost += [f"{version} {format_path(path)}" for path in paths]
        if before["metadata"]["resourceVersion"] == obj["metadata"]["resourceVersion"]:
            added = annotations_of(comparable(obj, UNKNOWN)).keys() - annotations_of(before).keys()
            found.added_annotations |= added
    return found


def _not_at_stake(
    before: JsonObject, converted: JsonObject, after: JsonObject, *, has_third: bool
) -> Iterator[FieldPath]:
    """Yield the labels and annotations whose change in a round trip is no loss."""
    for section in EDITABLE:
        for key, text in before["metadata"].get(section, {}).items():
            path = ("metadata", section, key)
            # The webhook passed it on, so admission changed it, as it does on every write.
            if value_at(converted, path) == text:
                yield path
            # A webhook's own copy of the other version, which each conversion writes afresh.
            elif (old := _json_object(text)) and (new := _json_object(value_at(after, path))):
                gone = (p for p in differing_paths(old, new) if value_at(new, p) is ABSENT)
                # Only the fields of a third version have no place but that copy.
                if value_at(converted, path) is ABSENT and not (has_third and any(gone)):
                    yield path


def _json_object(text: object) -> JsonObject | None:
    try:
        value = json.loads(text) if isinstance(text, str) else None
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
