"""Asking the API server again: until a condition holds, after an error, or after a conflict."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from convsvc.cluster.client import FIELD_MANAGER, Cluster
from convsvc.cluster.errors import ApiError, ClusterError
from convsvc.kube.crd import Crd, crd_path
from convsvc.kube.values import JsonObject

# Seconds between tries. The API server's own controllers write a CRD's status just after a change.
_CONFLICT_PAUSES = (0.0, 0.1, 0.2, 0.4)

_T = TypeVar("_T")


async def poll(holds: Callable[[], Awaitable[bool]], *, seconds: float, interval: float) -> bool:
    """Wait until a condition holds. Return False if it still does not after `seconds`."""
    deadline = time.monotonic() + seconds
    while not await holds():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(interval)
    return True


async def retry(
    call: Callable[[], Awaitable[_T]], when: Callable[[ApiError], bool], pauses: Iterable[float]
) -> _T:
    """Make a call, and again after each of `pauses` seconds while `when` accepts its error."""
    left = iter(pauses)
    while True:
        try:
            return await call()
        except ApiError as error:
            if not when(error) or (pause := next(left, None)) is None:
                raise
        await asyncio.sleep(pause)


def is_conflict(error: ApiError) -> bool:
    return error.status == 409


async def update(
    cluster: Cluster,
    name: str,
    change: Callable[[Crd], list[JsonObject]],
    *,
    seen: Crd | None = None,
    subresource: str = "",
    manager: str = FIELD_MANAGER,
    dry_run: bool = False,
) -> Crd:
    """Read a CRD, send the `Crd.patch` that `change` makes of it, and return the result.

    Every change of a CRD goes through here. The patch holds the `resourceVersion` that was read,
    so it cannot undo another writer's change; after a conflict, `change` gets the newer CRD.
    A caller that watches the CRD passes it as `seen`, and then handles a conflict itself.
    """

    async def write() -> Crd:
        crd = seen or Crd(await cluster.get(crd_path(name)))
        if not (patch := change(crd)):
            return crd
        version = crd.resource_version
        patch = [*patch, {"op": "replace", "path": "/metadata/resourceVersion", "value": version}]
        path = crd_path(name) + subresource
        return Crd(await cluster.patch(path, patch, kind="json", manager=manager, dry_run=dry_run))

    if seen:
        return await write()
    try:
        return await retry(write, is_conflict, _CONFLICT_PAUSES)
    except ApiError as error:
        if not is_conflict(error):
            raise
        problem = f"cannot change {name}: something else keeps writing it"
        raise ClusterError(problem, fix="pause that writer, and run this again") from error
