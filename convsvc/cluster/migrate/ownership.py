"""Restating an object's `managedFields` in another version, with the same owner for each field."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from convsvc.cluster.causes import fields_in_conflict, is_denial
from convsvc.cluster.client import Cluster
from convsvc.cluster.errors import ApiError, overtaken
from convsvc.cluster.migrate.field_map import FieldMap, FieldMapper
from convsvc.cluster.migrate.options import OBJECT_TIMEOUT
from convsvc.kube import managed_fields
from convsvc.kube.crd import Crd, version_of
from convsvc.kube.guard import MIGRATE_MANAGER
from convsvc.kube.managed_fields import Member, OwnableField, key_fields, members
from convsvc.kube.values import Json, JsonObject, same

_Fields = dict[Member, OwnableField]
_Values = list[tuple[Member, Json]]


class _ApplyFailsError(Exception):
    """Even an empty apply to the object fails, so the API server cannot be asked about it."""


@dataclass
class MovedOwners:
    """An object's new `managedFields`."""

    entries: list[JsonObject]
    # Owned fields that the target version lacks, each such as "v1 .spec.a".
    lost: set[str] = field(default_factory=set)
    # The webhook's error, if it made us match moved fields by place and name alone.
    guessed: str | None = None
    # By old version.
    maps: dict[str, FieldMap] = field(default_factory=dict)


@dataclass
class OwnershipMigrator:
    """Works out the `managedFields` of one CRD's objects in `version`, by reads and dry runs."""

    cluster: Cluster
    crd: Crd
    version: str
    # By old version.
    _mappers: dict[str, FieldMapper] = field(default_factory=lambda: defaultdict(FieldMapper))
    # Objects share most fields, so we ask about one object at a time and reuse the answers.
    _asking: asyncio.Lock = field(default_factory=asyncio.Lock)
    # The error of the first apply that timed out. No apply is sent after that.
    _timeout: str | None = None

    async def move(self, obj: JsonObject, leaving: set[str]) -> MovedOwners:
        entries = obj["metadata"]["managedFields"]
        fields = managed_fields.fields_of(obj, self.crd.schemas[self.version])
        moved = MovedOwners([entry for entry in entries if version_of(entry) not in leaving])
        # While an entry names a version that the CRD no longer has, every apply fails.
        can_ask = all(version_of(entry) in self.crd.schemas for entry in entries)
        for version in sorted(leaving):
            old = _entries_in(obj, version)
            found, failure = None, None
            try:
                found = await self._ask(obj, version, fields) if can_ask else None
            except _ApplyFailsError as error:
                failure = str(error)
            if found is None:
                found = await FieldMapper().map(old, fields, _no_answer)
                moved.guessed = moved.guessed or (failure if found.moved else None)
            moved.maps[version] = found
            api_version = f"{self.crd.group}/{self.version}"
            moved.entries += [restate(entry, found, fields, api_version) for entry in old]
            moved.lost |= {
                f"{version} {managed_fields.format_member(path)}"
                for path in found.without_counterpart
            }
        # To the API server, an empty list means "leave managedFields as they are".
        moved.entries = managed_fields.combined(moved.entries) or [{}]
        return moved

    async def _ask(self, obj: JsonObject, version: str, fields: _Fields) -> FieldMap:
        tried: _Values = []

        async def ask(leaf: OwnableField, value: Json) -> set[Member] | None:
            tried.append((leaf.path, value))
            # Twice, so that a brief outage of the webhook is not taken for a refused value.
            for _ in range(2):
                answer = await self._apply(obj, managed_fields.minimal_apply(leaf.path, value))
                if not isinstance(answer, str):
                    return fields_in_conflict(answer, _entries_in(obj, version))
                if isinstance(control := await self._apply(obj, {}), str):
                    raise _ApplyFailsError(control)
            return None

        async with self._asking:
            found = await self._mappers[version].map(_entries_in(obj, version), fields, ask)
            if tried and not await self._unchanged(obj, version, tried):
                del self._mappers[version]  # Some of its answers may be about the changed object.
                raise overtaken(self.crd.name)
            return found

    async def _apply(self, obj: JsonObject, body: JsonObject) -> JsonObject | str:
        """Return the `details` of a dry-run apply's conflicts, or the error that hid them."""
        if self._timeout:
            return self._timeout
        path = self.crd.path_of(obj, self.version)
        if "status" in body and "status" in self.crd.subresources[self.version]:
            path += "/status"
        metadata = body.get("metadata", {}) | {"name": obj["metadata"]["name"]}
        api_version = f"{self.crd.group}/{self.version}"
        body = body | {"apiVersion": api_version, "kind": self.crd.kind, "metadata": metadata}
        try:
            # This manager owns nothing, so each change of a field conflicts.
            await self.cluster.patch(
                path,
                body,
                kind="apply",
                dry_run=True,
                manager=MIGRATE_MANAGER,
                params=OBJECT_TIMEOUT,
            )
        except ApiError as error:
            if error.status == 409:
                return error.details
            if is_denial(error):
                raise
            if error.status == 504:
                self._timeout = error.message
            if error.status >= 500 or error.status == 429:
                return error.message
        # Validation and admission come after the search for conflicts, so their refusal means none.
        return {}

    async def _unchanged(self, obj: JsonObject, version: str, tried: _Values) -> bool:
        """Tell whether the object still has the same owners, and none of the `tried` values."""
        now = await self.cluster.find(self.crd.path_of(obj, self.version))
        if now is None or _owned(now, version) != _owned(obj, version):
            return False
        fields = managed_fields.fields_of(now, self.crd.schemas[self.version])
        return not any(path in fields and same(fields[path].value, value) for path, value in tried)


def restate(entry: JsonObject, found: FieldMap, fields: _Fields, api_version: str) -> JsonObject:
    """Return an entry as its manager would have left it by the same write in `api_version`."""
    old = members(entry)
    parents = old.difference(*found.sources.values())
    new = {
        p
        for p in parents
        if not managed_fields.convertible(p) or (p in fields and not fields[p].leaf)
    }
    for path, sources in found.sources.items():
        if not sources.isdisjoint(old):
            new.add(path)
            if path not in old:
                new |= _enclosing(fields[path], applied=entry["operation"] == "Apply")
    return managed_fields.with_members(entry | {"apiVersion": api_version}, new)


def _enclosing(leaf: OwnableField, *, applied: bool) -> set[Member]:
    """Return the list items and map entries around a field, which its owner owns with it.

    Without them, an item that the manager stops applying would stay behind as a bare key.
    """
    if not applied:
        return {leaf.path[:-1]} if leaf.path in key_fields(leaf.path[:-1]) else set()
    items = {leaf.path[:n] for n in range(1, len(leaf.path)) if leaf.shape[n - 1] == "*"}
    return items.union(*map(key_fields, items))


def _entries_in(obj: JsonObject, version: str) -> list[JsonObject]:
    return [e for e in obj["metadata"].get("managedFields", []) if version_of(e) == version]


def _owned(obj: JsonObject, version: str) -> set[tuple[str, str, Member]]:
    entries = _entries_in(obj, version)
    return {(e.get("manager", ""), e["operation"], path) for e in entries for path in members(e)}


async def _no_answer(leaf: OwnableField, value: Json) -> None:
    return None
