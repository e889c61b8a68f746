"""Reading the cluster for the checks: each object or list once, however many CRDs ask for it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

from convsvc.cluster.client import Cluster
from convsvc.cluster.doctor.report import SkippedCheck
from convsvc.cluster.errors import ClusterError, ignoring
from convsvc.kube.values import JsonObject

T = TypeVar("T")


class ClusterCache:
    """Remembers each read. A read that failed raises its error to every caller."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._reads: dict[object, asyncio.Future[Any]] = {}

    async def find(self, path: str) -> JsonObject | None:
        return await self._once(self._cluster.find, path)

    async def items(self, path: str, selector: str = "") -> list[JsonObject]:
        """Return a collection, which is empty if the cluster does not have its API."""
        return await self._once(self._list, path, selector)

    async def first(self, path: str) -> JsonObject | None:
        return await self._once(self._cluster.first, path)

    async def _list(self, path: str, selector: str) -> list[JsonObject]:
        with ignoring(404):
            return await self._cluster.items(path, params={"labelSelector": selector})
        return []

    async def _once(self, read: Callable[..., Awaitable[T]], *arguments: str) -> T:
        if (key := (read, arguments)) not in self._reads:
            self._reads[key] = asyncio.ensure_future(read(*arguments))
        result: T = await self._reads[key]
        return result


@contextlib.contextmanager
def checking(what: str, skipped: list[SkippedCheck]) -> Iterator[None]:
    """Add a failed read in the block to `skipped`, so that the other checks still run."""
    try:
        yield
    except ClusterError as error:
        skipped.append(SkippedCheck(what, str(error)))
