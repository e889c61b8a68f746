"""Showing by dry runs that an object loses nothing on its way to a version, with any webhook."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from convsvc.cluster.annotations import annotations_of
from convsvc.cluster.causes import names_webhook
from convsvc.cluster.client import Cluster
from convsvc.cluster.dry_run import read_in, round_trip
from convsvc.cluster.errors import ApiError
from convsvc.cluster.influence import Influence
from convsvc.cluster.migrate.ownership import OwnershipMigrator
from convsvc.engine.comparison import comparable, lost_between
from convsvc.engine.stash.contents import paths_held
from convsvc.kube.crd import Crd, version_of
from convsvc.kube.guard import MIGRATE_MANAGER
from convsvc.kube.metadata import EDITABLE
from convsvc.kube.paths import FieldPath, format_path
from convsvc.kube.schema import UNKNOWN
from convsvc.kube.values import ABSENT, JsonObject, descendants, differing_paths, same, value_at


@dataclass
class LossFindings:
    # Each as in "v1 spec.size".
    lost: list[str] = field(default_factory=list)
    # The annotations that the webhook adds on the way, in which it may keep fields.
    added_annotations: set[str] = field(default_factory=set)


@dataclass
class LossFinder:
    cluster: Cluster
    crd: Crd
    influence: Influence
    migrator: OwnershipMigrator
    accepted: Sequence[FieldPath]

    async def examine(self, obj: JsonObject) -> LossFindings:
        """Examine an object in each version that it may be stored in. `obj` is in the one to stay.

        If that is the storage version, the answer is exact. Otherwise it shows only dropped fields.
        """
        crd, target, found = self.crd, version_of(obj), LossFindings()
        for version in (v for v in crd.stored if v != target and v in crd.served and crd.webhook):
            try:
                before = await read_in(self.cluster, crd, obj, version)
            except ApiError as error:
                if names_webhook(error):  # A read in the version that it is stored in calls none.
                    continue
                raise
            if crd.storage == target:
                paths = await self.lost_in_round_trip(before, obj)
            else:
                dropped = await self.dropped(before, obj)
                paths = list(dict.fromkeys(map(crd.schemas[version].generalised, dropped)))
            found.lost += [f"{version} {format_path(path)}" for path in paths]
            if before["metadata"]["resourceVersion"] == obj["metadata"]["resourceVersion"]:
                added = annotations_of(comparable(obj, UNKNOWN)).keys() - annotations_of(before)
                found.added_annotations |= added
        return found

    async def lost_in_round_trip(self, before: JsonObject, obj: JsonObject) -> list[FieldPath]:
        """Return what a write of `before` would lose. `obj` is its form in the storage version."""
        crd = self.crd
        after = await round_trip(self.cluster, crd, before, MIGRATE_MANAGER)
        aside = _not_at_stake(before, obj, after, has_third=len(crd.schemas) > 2)
        return lost_between(
            before, after, crd.schemas[version_of(before)], [*self.accepted, *aside]
        )

    async def dropped(self, before: JsonObject, obj: JsonObject) -> list[FieldPath]:
        """Return the fields of `before` that leave no trace in its other form, `obj`."""
        aside = list(_not_at_stake(before, obj, before, has_third=False))
        effects = await self.influence.effects(before, obj, [*self.accepted, *aside], zeros=False)
        if idle := [path for path, has_effect in effects.items() if has_effect is False]:
            return idle
        schema = self.crd.schemas[version_of(obj)]
        suspects = [p for p, effect in effects.items() if effect is None and schema.at(p) is None]
        # A field whose loss is accepted would be pruned as well, and so hides any other.
        hidden = any(schema.at(path) is None for path in self.accepted)
        if hidden or not suspects or not await self.influence.is_pruned(before, obj):
            return []
        return await self._likeliest(suspects, before, obj)

    async def _likeliest(
        self, suspects: list[FieldPath], before: JsonObject, obj: JsonObject
    ) -> list[FieldPath]:
        """One of `suspects` is pruned. Rule out those that the webhook is seen to move or stash."""
        version, followed = version_of(before), set()
        if "managedFields" in obj["metadata"]:
            sources = (await self.migrator.move(obj, {version})).maps[version].sources
            followed = {member for members in sources.values() for member in members}
        stashed = (paths_held(annotations_of(obj)) or {}).get(version, [])
        shown = [value for _, value in descendants(comparable(obj, UNKNOWN))]
        clues: tuple[Callable[[FieldPath], bool], ...] = (
            lambda path: tuple(f"f:{key}" for key in path) in followed,
            lambda path: format_path(self.crd.schemas[version].generalised(path)) in stashed,
            lambda path: any(same(value_at(before, path), value) for value in shown),
        )
        for is_kept in clues:
            suspects = [path for path in suspects if not is_kept(path)] or suspects
        return suspects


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
