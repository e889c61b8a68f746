"""Reading the cluster: each thing once, however many CRDs ask, and a refusal becomes a Gap."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

from convsvc.cluster.client import Cluster
from convsvc.cluster.doctor.report import Gap
from convsvc.cluster.errors import ApiError, ClusterError

Document = dict[str, Any]
T = TypeVar("T")


class Facts:
    """A remembering view of the cluster. Errors are remembered too, and raised to each caller."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._reads: dict[tuple[str, ...], asyncio.Future[Any]] = {}

    async def find(self, path: str) -> Document | None:
        """Return an object, or None if there is none."""
        return await self._once(("find", path), lambda: self._cluster.find(path))

    async def items(self, path: str, selector: str = "") -> list[Document]:
        """Return a collection, which is empty if the cluster does not have its API."""
        return await self._once(("items", path, selector), lambda: self._list(path, selector))

    async def first(self, path: str) -> Document | None:
        """Return one item of a collection that may be huge."""
        page = await self._once(
            ("first", path), lambda: self._cluster.get(path, params={"limit": "1"})
        )
        return next(iter(page["items"]), None)

    async def _list(self, path: str, selector: str) -> list[Document]:
        try:
            return await self._cluster.items(path, params={"labelSelector": selector})
        except ApiError as error:
            if error.status == 404:
                return []
            raise

    async def _once(self, key: tuple[str, ...], read: Callable[[], Awaitable[T]]) -> T:
        if key not in self._reads:
            self._reads[key] = asyncio.ensure_future(read())
        result: T = await self._reads[key]
        return result


@contextlib.contextmanager
def checking(what: str, gaps: list[Gap]) -> Iterator[None]:
    """Turn a failed read in the block into a Gap, so that the other checks still run."""
    try:
        yield
    except ClusterError as error:
        gaps.append(Gap(what, str(error)))
