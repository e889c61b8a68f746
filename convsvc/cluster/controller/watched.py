"""One object, kept up to date by a watch."""

import asyncio
from collections.abc import Callable

from convsvc.cluster.client import Cluster
from convsvc.cluster.errors import ClusterError
from convsvc.kube.values import JsonObject


class Watched:
    """Follows an object by field selector, which RBAC can limit to its name."""

    def __init__(
        self, cluster: Cluster, collection: str, name: str, on_change: Callable[[], None]
    ) -> None:
        self.name = name
        self.object: JsonObject | None = None
        # Why `object` cannot be relied on, if so.
        self.error: ClusterError | None = None
        self.tried = asyncio.Event()
        self._cluster = cluster
        self._collection = collection
        self._on_change = on_change

    async def follow(self) -> bool:
        """Read the object, and follow it until the watch ends. Return whether that went well."""
        selector = {"fieldSelector": f"metadata.name={self.name}"}
        try:
            page = await self._cluster.get(self._collection, params=selector)
        except ClusterError as error:
            self._set(self.object, error)
            return False
        self._set(next(iter(page["items"] or []), None), None)
        since = {"resourceVersion": page["metadata"]["resourceVersion"]}
        try:
            async for event in self._cluster.watch(self._collection, params=selector | since):
                self._set(None if event["type"] == "DELETED" else event["object"], None)
        except ClusterError:
            return False  # The next read says whether more than the watch is wrong.
        return True

    def _set(self, obj: JsonObject | None, error: ClusterError | None) -> None:
        self.object, self.error = obj, error
        self.tried.set()
        self._on_change()
