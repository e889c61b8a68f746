"""Changing which versions of a CRD are stored and served, and waiting for that to take effect."""

import base64
import hashlib
from collections.abc import Callable

from convsvc.cluster.client import Cluster, poll
from convsvc.cluster.crds import update
from convsvc.errors import ConvsvcError
from convsvc.kube.crd import Crd
from convsvc.kube.guard import MIGRATE_MANAGER
from convsvc.kube.managed_fields import reclaimed, with_claims
from convsvc.kube.values import JsonObject

# Discovery follows a change within a second; far longer means that something undoes the change.
_DISCOVERY_SECONDS = 60
# Its owner keeps this field of a CRD. What we change of `spec.conversion` is left with no owner.
_VERSIONS = ("f:spec", "f:versions")


async def change(cluster: Cluster, crd: Crd, patch: Callable[[Crd], list[JsonObject]]) -> Crd:
    """Patch the CRD, unless its webhook or versions are no longer those of `crd`.

    The decision to patch rests on that webhook and those versions, and may be minutes old.
    """

    def basis(crd: Crd) -> object:
        return crd.uid, crd.webhook, list(crd.schemas), crd.served, crd.storage, crd.stored

    sent = False

    def checked(now: Crd) -> list[JsonObject]:
        nonlocal sent
        # An earlier try may have gone through, and lost only its answer.
        if basis(now) != basis(crd) and (not sent or patch(now)):
            raise _changed_meanwhile(crd, "its webhook or its versions")
        sent = True
        return patch(now)

    return await write(cluster, crd, checked)


async def write(cluster: Cluster, crd: Crd, patch: Callable[[Crd], list[JsonObject]]) -> Crd:
    """Patch the CRD, and keep no field, or the next apply of its manifest would conflict."""

    def claiming(now: Crd) -> list[JsonObject]:
        operations = patch(now)
        if not (operations and now.managed_fields):
            return operations
        return [*operations, _set_owners(with_claims(now.managed_fields, [_VERSIONS]))]

    written = await update(cluster, crd.name, claiming, manager=MIGRATE_MANAGER)
    await return_fields(cluster, written)
    return written


async def return_fields(cluster: Cluster, crd: Crd) -> None:
    """Give back the fields that our writes have taken, also those of a run that was killed."""

    def returned(now: Crd) -> list[JsonObject]:
        entries = reclaimed(now.managed_fields, MIGRATE_MANAGER)
        return [_set_owners(entries)] if entries else []

    if returned(crd):
        await update(cluster, crd.name, returned, manager=MIGRATE_MANAGER)


def _set_owners(entries: list[JsonObject]) -> JsonObject:
    return {"op": "add", "path": "/metadata/managedFields", "value": entries}


async def trim_stored_versions(cluster: Cluster, crd: Crd, stored: tuple[str, ...]) -> Crd:
    """Record that every object is in one of these versions, if the spec is still that of `crd`."""

    def trim(now: Crd) -> list[JsonObject]:
        # Any change of the spec could hide a storage version that was switched and switched back.
        if (now.uid, now.generation) != (crd.uid, crd.generation):
            raise _changed_meanwhile(crd, "its spec, so storedVersions was left as it is")
        return now.patch(stored=stored)

    trimmed = await update(cluster, crd.name, trim, subresource="/status", manager=MIGRATE_MANAGER)
    await return_fields(cluster, trimmed)
    return trimmed


def _changed_meanwhile(crd: Crd, what: str) -> ConvsvcError:
    problem = f"{crd.name}: while this ran, another writer changed {what}"
    return ConvsvcError(problem, fix="see that the CRD is as you want it, and run this again")


async def wait_for_storage(cluster: Cluster, crd: Crd) -> None:
    digest = hashlib.sha256(f"{crd.group}/{crd.storage}/{crd.kind}".encode()).digest()
    expected = base64.b64encode(digest[:8]).decode()

    def stores(resource: JsonObject | None) -> bool:
        return resource is not None and resource.get("storageVersionHash", expected) == expected

    await _wait(cluster, crd, crd.storage, stores, f"store objects as {crd.storage}")


async def wait_until_unserved(cluster: Cluster, crd: Crd, version: str) -> None:
    await _wait(cluster, crd, version, lambda found: found is None, f"stop serving {version}")


async def _wait(
    cluster: Cluster, crd: Crd, version: str, holds: Callable[[JsonObject | None], bool], what: str
) -> None:
    async def discovered() -> bool:
        discovery = await cluster.find(f"/apis/{crd.group}/{version}") or {}
        return holds({r["name"]: r for r in discovery.get("resources", [])}.get(crd.plural))

    if not await poll(discovered, seconds=_DISCOVERY_SECONDS, interval=0.2):
        problem = f"{crd.name}: after {_DISCOVERY_SECONDS} s the API server still does not {what}"
        raise ConvsvcError(problem, fix="pause whatever applies this CRD, and run this again")
