"""Changing which versions of a CRD are stored and served, and waiting for that to hold."""

import asyncio
import base64
import hashlib
from collections.abc import Callable, Collection, Mapping

from convsvc.cluster import annotations as marks
from convsvc.cluster import crds
from convsvc.cluster.client import Cluster
from convsvc.cluster.migrate.limits import Pace
from convsvc.errors import ConvsvcError
from convsvc.kube.crd import Crd
from convsvc.kube.values import JsonObject

MANAGER = "convsvc-migrate"
# Discovery follows a change within a second; far longer means that something else is wrong.
_DISCOVERY_LIMIT = 60.0
_POLL_INTERVAL = 0.2


def version_changes(
    crd: JsonObject, *, storage: str | None = None, unserve: Collection[str] = ()
) -> list[JsonObject]:
    """The JSON patch that makes it so, and fails if the versions were reordered meanwhile."""
    operations = []
    for index, version in enumerate(crd["spec"]["versions"]):
        wanted = {"served": False} if version["name"] in unserve else {}
        if storage:
            wanted["storage"] = version["name"] == storage
        for flag, value in wanted.items():
            if version[flag] != value:
                at = f"/spec/versions/{index}"
                operations.append({"op": "test", "path": f"{at}/name", "value": version["name"]})
                operations.append({"op": "replace", "path": f"{at}/{flag}", "value": value})
    return operations


def conversion_change(conversion: JsonObject) -> JsonObject:
    """The JSON patch operation that sets `spec.conversion`."""
    return {"op": "replace", "path": "/spec/conversion", "value": conversion}


def unwired_mark(crd: JsonObject) -> dict[str, str | None]:
    """The annotation that keeps `serve --wire` off, unless a run that was stopped has set it."""
    parsed = Crd.parse(crd)
    record = marks.Unwired(served=list(parsed.served), storage=parsed.storage)
    earlier = marks.read_unwired(crd)
    return {} if earlier and not earlier.restored else {marks.UNWIRED: marks.encode(record)}


async def change(
    cluster: Cluster,
    crd: JsonObject,
    operations: list[JsonObject],
    annotations: Mapping[str, str | None] | None = None,
) -> JsonObject:
    """Apply a JSON patch and set or delete annotations, all at once. Return the new CRD."""
    present, operations = marks.annotations(crd), list(operations)
    if not present and any((annotations or {}).values()):
        operations.append({"op": "add", "path": "/metadata/annotations", "value": {}})
    for key, value in (annotations or {}).items():
        at = f"/metadata/annotations/{key.replace('/', '~1')}"
        if value is not None:
            operations.append({"op": "add", "path": at, "value": value})
        elif key in present:
            operations.append({"op": "remove", "path": at})
    if not operations:
        return crd
    path = crds.crd_path(crd["metadata"]["name"])
    return await cluster.patch(path, operations, kind="json", manager=MANAGER)


async def wait_for_storage(cluster: Cluster, crd: JsonObject, pace: Pace) -> None:
    """Wait until a write is stored in the storage version. One made sooner would keep the old."""
    spec, storage = crd["spec"], Crd.parse(crd).storage
    digest = hashlib.sha256(f"{spec['group']}/{storage}/{spec['names']['kind']}".encode()).digest()
    expected = base64.b64encode(digest[:8]).decode()

    def stores(resource: JsonObject | None) -> bool:
        return resource is not None and resource.get("storageVersionHash", expected) == expected

    await _wait(cluster, crd, storage, stores, f"store objects as {storage}")
    await asyncio.sleep(pace.settle)


async def wait_until_unserved(
    cluster: Cluster, crd: JsonObject, versions: Collection[str], pace: Pace
) -> None:
    """Wait until no client can write through `versions`."""
    for version in versions:
        await _wait(cluster, crd, version, lambda found: found is None, f"stop serving {version}")
    await asyncio.sleep(pace.settle)


async def _wait(
    cluster: Cluster,
    crd: JsonObject,
    version: str,
    holds: Callable[[JsonObject | None], bool],
    what: str,
) -> None:
    spec, loop = crd["spec"], asyncio.get_running_loop()
    deadline = loop.time() + _DISCOVERY_LIMIT
    while True:
        discovery = await cluster.find(f"/apis/{spec['group']}/{version}") or {}
        resources = {resource["name"]: resource for resource in discovery.get("resources", [])}
        if holds(resources.get(spec["names"]["plural"])):
            return
        if loop.time() > deadline:
            raise ConvsvcError(
                f"{crd['metadata']['name']}: after {_DISCOVERY_LIMIT:.0f} s the API server still "
                f"does not {what}. Fix: pause whatever applies this CRD, and run this again."
            )
        await asyncio.sleep(_POLL_INTERVAL)


async def trim_stored_versions(cluster: Cluster, crd: JsonObject) -> JsonObject:
    """Record that all is stored in the storage version, if `crd` is still what the pass saw."""
    name, storage = crd["metadata"]["name"], Crd.parse(crd).storage
    now = await cluster.get(crds.crd_path(name))
    # Any change of the spec could hide a storage version that was switched and switched back.
    if any(now["metadata"][key] != crd["metadata"][key] for key in ("uid", "generation")):
        raise ConvsvcError(
            f"{name} was changed during the migration, so its storedVersions were left as they "
            "are. Fix: run this again."
        )
    if now["status"]["storedVersions"] == [storage]:
        return now
    body = {
        "metadata": {"resourceVersion": now["metadata"]["resourceVersion"]},
        "status": {"storedVersions": [storage]},
    }
    return await cluster.patch(f"{crds.crd_path(name)}/status", body, manager=MANAGER)
