"""Finding out, by dry runs, what a field of one version becomes in another.

No request shows a round trip that starts in the storage version. But on each write the API server
converts the old and the new object to each field manager's version, and takes from that manager the
fields that differ. So we send a dry run that changes one field, with a made-up manager that owns
all of the other version, and see what that manager is left with.
"""

from collections.abc import Iterator, Sequence

from convsvc.cluster.causes import is_denial, is_outage
from convsvc.cluster.client import Cluster, is_conflict
from convsvc.cluster.dry_run import read_in
from convsvc.cluster.errors import ApiError, overtaken
from convsvc.engine.comparison import comparable, is_accepted
from convsvc.engine.stash.format import STASH
from convsvc.kube.crd import Crd, version_of
from convsvc.kube.guard import MIGRATE_MANAGER
from convsvc.kube.managed_fields import Member, fields_of, members, with_members
from convsvc.kube.paths import FieldPath
from convsvc.kube.pruning import is_default
from convsvc.kube.schema import Schema
from convsvc.kube.values import ABSENT, Json, JsonObject, descendants, same, value_at
from convsvc.kube.variations import variations

_WITNESS = "convsvc-witness"
# No object has this field, so the witness keeps it unless the webhook fails.
ALWAYS_KEPT = (f"f:{_WITNESS}",)
_METADATA = [
    ("f:metadata", "f:labels"),
    ("f:metadata", "f:annotations"),
    ("f:metadata", "f:annotations", f"f:{STASH}"),
]
# Bounds the memory for remembered answers, since a map's keys may never repeat.
_MOST_ANSWERS = 10_000
# Dry runs in a row that must lose the witness, since a replica that dies can make one do so.
_TRIES = 3


class Influence:
    """Asks about the objects of one CRD. `obj` and `other` are one object in two versions."""

    def __init__(self, cluster: Cluster, crd: Crd) -> None:
        self._cluster, self._crd = cluster, crd
        self._answers: dict[tuple[str, str, FieldPath], bool | None] = {}

    async def effects(
        self, obj: JsonObject, other: JsonObject, accepted: Sequence[FieldPath], *, zeros: bool
    ) -> dict[FieldPath, bool | None]:
        """Tell for each value that `other` does not show in place whether it has an effect there.

        If it has none, `other` cannot hold it. None means that no dry run could tell. Values such
        as 0, which a webhook may write as absence, are asked about only with `zeros`. An answer is
        reused for the same path in later objects.
        """
        schema, found = self._crd.schemas[version_of(obj)], {}
        for path, value in descendants(comparable(obj, schema)):
            is_parent = isinstance(value, dict | list) and (value or len(path) == 1)
            if is_parent or path == ("apiVersion",) or is_accepted(path, accepted):
                continue
            if not (same(value, value_at(other, path)) or is_default(value, schema.known_at(path))):
                found[path] = await self._has_effect(obj, other, path) if value or zeros else None
        return found

    async def is_pruned(self, obj: JsonObject, other: JsonObject) -> bool:
        """Tell whether the webhook passes on a field that the schema of `other` lacks.

        The API server then cannot work out any owners, and drops them all.
        """
        if any(self._crd.schemas[version_of(other)].mistyped(other)):  # That has the same effect.
            return False
        owner = witness(other["apiVersion"], {ALWAYS_KEPT})
        for _ in range(_TRIES):
            if await self._try(obj, ("kind",), obj["kind"], owner) != set():
                return False
            # An outage of the webhook has that effect too. One of these reads waits for its end.
            for each in (obj, other):
                await read_in(self._cluster, self._crd, each, version_of(each))
        return True

    async def _has_effect(self, obj: JsonObject, other: JsonObject, path: FieldPath) -> bool | None:
        # A webhook may keep only a list's first item, so the second stands for all the later.
        shape = tuple(min(key, 1) if isinstance(key, int) else key for key in path)
        key = version_of(obj), version_of(other), shape
        if key not in self._answers:
            changed = await self.changed_by(obj, other, path)
            if len(self._answers) >= _MOST_ANSWERS:
                self._answers.clear()
            self._answers[key] = None if changed is None else bool(changed)
        return self._answers[key]

    async def changed_by(
        self, obj: JsonObject, other: JsonObject, path: FieldPath, values: Sequence[Json] = ()
    ) -> set[Member] | None:
        """Return the fields of `other` that change with one of `obj`; None if no try passes.

        The field is given each of `values`, by default some like its own.
        """
        if obj["metadata"]["resourceVersion"] != other["metadata"]["resourceVersion"]:
            raise overtaken(self._crd.name)
        if (value := value_at(obj, path)) is ABSENT and not values:  # It has only a default.
            return None
        schema = self._crd.schemas[version_of(obj)].known_at(path)
        watched = {ALWAYS_KEPT, *_watched(other, self._crd.schemas[version_of(other)])}
        owner = witness(other["apiVersion"], watched)
        changed = None
        for attempt in values or (*variations(value, schema), ABSENT):
            kept = await self._try(obj, path, attempt, owner)
            if kept and (changed := watched - kept):
                break
        return changed

    async def _try(
        self, obj: JsonObject, path: FieldPath, value: Json, owner: JsonObject
    ) -> set[Member] | None:
        """Return what the witness owns after a change, or None if that is refused."""
        verb = "add" if value_at(obj, path) is ABSENT else "replace"
        edit = {"op": "remove"} if value is ABSENT else {"op": verb, "value": value}
        metadata = {
            "managedFields": [owner],
            "resourceVersion": obj["metadata"]["resourceVersion"],
        }
        patch = [{"op": "add", "path": f"/metadata/{k}", "value": v} for k, v in metadata.items()]
        patch.append(edit | {"path": pointer_to(path)})
        url = self._crd.path_of(obj, version_of(obj))
        try:
            answer = await self._cluster.patch(
                url, patch, kind="json", dry_run=True, manager=MIGRATE_MANAGER
            )
        except ApiError as error:
            if is_conflict(error) or is_denial(error) or is_outage(error) or error.status == 404:
                raise
            return None
        return owned_by_witness(answer)


def pointer_to(path: FieldPath) -> str:
    """Return a path as a JSON patch writes it."""
    return "".join(f"/{str(key).replace('~', '~0').replace('/', '~1')}" for key in path)


def witness(api_version: str, owned: set[Member]) -> JsonObject:
    """Return the `managedFields` entry of the made-up manager."""
    entry = {"manager": _WITNESS, "operation": "Update", "fieldsType": "FieldsV1"}
    return with_members(entry | {"apiVersion": api_version}, owned)


def owned_by_witness(obj: JsonObject) -> set[Member]:
    entries = obj["metadata"].get("managedFields", [])
    return {path for e in entries if e.get("manager") == _WITNESS for path in members(e)}


def _watched(obj: JsonObject, schema: Schema) -> Iterator[Member]:
    """Yield an object's fields, and those that it may gain."""
    yield from _METADATA
    yield from ((f"f:{name}",) for name in schema.fields if not schema.is_envelope(name))
    for path, field in fields_of(obj, schema).items():
        if field.leaf:
            yield path
        if isinstance(field.value, dict) and not field.schema.atomic and path[0] != "f:metadata":
            yield from ((*path, f"f:{n}") for n in field.schema.fields if n not in field.value)
