"""Changing which versions of a CRD are stored and served, and waiting for that to take effect."""

import base64
import hashlib
from collections.abc import Callable

from convsvc.cluster.client import Cluster, poll
from convsvc.cluster.crds import update
from convsvc.errors import ConvsvcError
from convsvc.kube.crd import Crd
from convsvc.kube.values import JsonObject

MANAGER = "convsvc-migrate"
# Discovery follows a change within a second; far longer means that something undoes the change.
_DISCOVERY_SECONDS = 60


async def change(cluster: Cluster, crd: Crd, patch: Callable[[Crd], list[JsonObject]]) -> Crd:
    """Patch the CRD, unless its webhook or versions are no longer those of `crd`.

    The decision to patch rests on that webhook and those versions, and may be minutes old.
    """

    def basis(crd: Crd) -> object:
        return crd.uid, crd.webhook, list(crd.schemas), crd.served, crd.storage, crd.stored

    def checked(now: Crd) -> list[JsonObject]:
        if basis(now) != basis(crd):
            raise _changed_meanwhile(crd, "its webhook or its versions")
        return patch(now)

    return await update(cluster, crd.name, checked, manager=MANAGER)


async def trim_stored_versions(cluster: Cluster, crd: Crd) -> Crd:
    """Record that every object is in the storage version, if the spec is still that of `crd`."""

    def trim(now: Crd) -> list[JsonObject]:
        # Any change of the spec could hide a storage version that was switched and switched back.
        if (now.uid, now.generation) != (crd.uid, crd.generation):
            raise _changed_meanwhile(crd, "its spec, so storedVersions was left as it is")
        return now.patch(stored=(crd.storage,))

    return await update(cluster, crd.name, trim, subresource="/status", manager=MANAGER)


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
