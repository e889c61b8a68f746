"""Finding the fields that do not reach another version, with no stored object.

No request shows what an object of the storage version becomes in another, and a create drops the
status. But the API server converts a new object to the version of each of its field managers, and
takes from that manager the fields that the result has. So a made-up manager that owns all of the
other version shows which fields arrive there, though not their values.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from convsvc.cluster.influence import ALWAYS_KEPT, owned_by_witness, witness
from convsvc.cluster.trials import MadeUpObjects
from convsvc.kube.crd import Crd
from convsvc.kube.filling import is_free_text, leaf_fields, place_of, values_at
from convsvc.kube.paths import FieldPath, field_names
from convsvc.kube.pruning import with_defaults
from convsvc.kube.values import JsonObject

_METADATA: list[FieldPath] = [("metadata", "labels"), ("metadata", "annotations")]

# Creates an object in a dry run, and gives None if it is refused.
Create = Callable[[JsonObject], Awaitable[JsonObject | None]]


@dataclass
class PresenceResult:
    lost: list[FieldPath] = field(default_factory=list)
    mistyped: list[FieldPath] = field(default_factory=list)
    # Another field or an annotation may hold these.
    unclear: list[FieldPath] = field(default_factory=list)
    refused: list[FieldPath] = field(default_factory=list)


class PresenceProbe:
    """Creates objects of the version `source` in dry runs, and sees their fields in `target`."""

    def __init__(
        self,
        crd: Crd,
        source: str,
        target: str,
        create: Create,
        samples: list[JsonObject],
        budget: int,
    ) -> None:
        self._create, self._target = create, crd.schemas[target]
        self._api_version = f"{crd.group}/{target}"
        self.objects = MadeUpObjects(crd, source, self._arriving, samples, budget)
        # The webhook failed on these, or gave them a field or a type that `target` lacks.
        self.unconverted: list[JsonObject] = []
        self._leaves = leaf_fields(self._target)
        self.place_of = partial(place_of, self._target)
        self._by_names = {field_names(path): path for path in self._leaves}
        places = {*map(self.place_of, self._leaves)}
        parents = {place[:end] for place in places for end in range(1, len(place))}
        self._watched = {tuple(f"f:{key}" for key in p): p for p in (*places, *parents, *_METADATA)}
        ours = {field_names(path): leaf for path, leaf in self.objects.leaves.items()}
        # The fields of `target` that `source` lacks or types otherwise. A webhook has to fill them.
        self.own_fields = [
            path
            for names, path in self._by_names.items()
            if names not in ours or ours[names].kind != self._leaves[path].kind
        ]

    def namesake(self, path: FieldPath) -> FieldPath | None:
        """Return the same field in `target`, even if one version has a list for an object."""
        return path if self._target.at(path) else self._by_names.get(field_names(path))

    def is_within_item(self, path: FieldPath) -> bool:
        """Tell whether a field is in a list or a map in `target`, which arrives without it too."""
        namesake = self.namesake(path) or ()
        return field_names(self.place_of(namesake)) != field_names(namesake)

    async def search(self, paths: list[FieldPath]) -> PresenceResult:
        result, objects, missing = PresenceResult(), self.objects, []
        async for group, _, arrived in objects.covering(paths):
            namesakes = {path: self.namesake(path) for path in group}
            missing += [p for p, n in namesakes.items() if not n or self.place_of(n) not in arrived]
        before = await objects.find_base() if missing else None
        for path in missing:
            if before is None or not (alone := await objects.accepted([path])):
                result.refused.append(path)
            elif (fate := self._fate(path, *alone, before, result)) is not None:
                fate.append(path)
        for path in objects.refused:
            # The webhook may fail to parse made-up text, if it has a field to parse it for.
            may_refuse = self.own_fields and is_free_text(objects.leaves[path])
            if objects.has_base:
                is_to_blame = objects.holding([path]) in self.unconverted
            else:
                is_to_blame = bool(self.unconverted and values_at(objects.base, path))
            if may_refuse or not is_to_blame:
                result.refused.append(path)
            elif (namesake := self.namesake(path)) is None:
                result.lost.append(path)
            else:
                (result.mistyped if namesake in self.own_fields else result.refused).append(path)
        return result

    def _fate(
        self,
        path: FieldPath,
        sent: JsonObject,
        arrived: set[FieldPath],
        before: set[FieldPath],
        result: PresenceResult,
    ) -> list[FieldPath] | None:
        """Return the list for a field that was sent alone, or None if something arrived for it."""
        sent, base = (with_defaults(obj, self.objects.schema) for obj in (sent, self.objects.base))
        others = [p for p in self.objects.leaves if p != path and values_at(sent, p)]
        explained = {namesake for p in others if (namesake := self.namesake(p))}
        holders = [p for p in self._leaves if p not in explained and self.place_of(p) in arrived]
        # A list or a map arrives whatever its items hold, so only a field of its own counts there.
        holders = [p for p in holders if p in self.own_fields or self.place_of(p) == p]
        holders += [place for place in _METADATA if place in arrived]
        # An object that is there or not can stand for a boolean.
        flags = (p for p in arrived - before if self.objects.schema.at(p) is None)
        if any(p in arrived - before for p in holders) or any(flags):
            return None
        if holders and values_at(base, path):  # It cannot be left out to compare.
            rivals = [p for p in others if not self.namesake(p)]
            return None if len(holders) > len(rivals) else result.unclear
        leaves = map(self._target.known_at, holders)
        may_hold = any(p not in before for p in holders) or any(
            is_free_text(leaf) or leaf.has_defaults for leaf in leaves
        )
        return result.unclear if may_hold else result.lost

    async def _arriving(self, obj: JsonObject) -> set[FieldPath] | None:
        owner = witness(self._api_version, {ALWAYS_KEPT, *self._watched})
        created = await self._create(
            obj | {"metadata": obj["metadata"] | {"managedFields": [owner]}}
        )
        if created is None:
            return None
        if not (kept := owned_by_witness(created)):
            self.unconverted.append(obj)
            return None
        return {path for member, path in self._watched.items() if member not in kept}
