"""Reading the cluster for the checks: each object or list once, however many CRDs ask for it."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from convsvc.cluster.client import Cluster
from convsvc.cluster.doctor.report import SkippedCheck
from convsvc.cluster.errors import ClusterError, ignoring
from convsvc.kube.values import JsonObject

_T = TypeVar("_T")


class ClusterCache:
    """Remembers each read. A read that failed raises its error to every caller."""

    def __init__(self, cluster: Cluster) -> None:
        async def items(path: str, selector: str = "") -> list[JsonObject]:
            """Return a collection, which is empty if the cluster does not have its API."""
            with ignoring(404):
                return await cluster.items(path, {"labelSelector": selector})
            return []

        self.find, self.first, self.items = _once(cluster.find), _once(cluster.first), _once(items)


def _once(read: Callable[..., Awaitable[_T]]) -> Callable[..., Awaitable[_T]]:
    # A future, unlike a coroutine, can be awaited many times.
    return functools.cache(lambda *arguments: asyncio.ensure_future(read(*arguments)))


@contextlib.contextmanager
def checking(what: str, skipped: list[SkippedCheck]) -> Iterator[None]:
    """Add a failed read in the block to `skipped`, so that the other checks still run."""
    try:
        yield
    except ClusterError as error:
        skipped.append(SkippedCheck(what, str(error)))
