"""Doctor's requests for objects. They only read or dry-run, and return errors as outcomes."""

import asyncio

from convsvc.cluster.client import Cluster
from convsvc.cluster.dry_run import RequestOutcome, dry_run, read_metadata
from convsvc.kube.values import JsonObject

# A quarter of the reads that an API server takes at once by default. A call to a silent webhook
# costs it nothing but the wait.
_IN_FLIGHT = 100


class Requests:
    """Sends the requests of all CRDs, each with a short timeout and a limited number at once."""

    def __init__(self, cluster: Cluster, timeout: float) -> None:
        self.timeout = timeout
        self.namespace = cluster.namespace
        self._cluster = cluster
        self._slots = asyncio.Semaphore(_IN_FLIGHT)
        self._control: asyncio.Task[RequestOutcome] | None = None

    async def get(self, path: str, timeout: float | None = None) -> RequestOutcome:
        """Read one object's metadata. The API server never answers that from a cache."""
        async with self._slots:
            return await read_metadata(self._cluster, path, timeout or self.timeout)

    async def page(self, path: str, limit: int, token: str) -> RequestOutcome:
        """Read the metadata of one page of objects."""
        page = {"limit": str(limit), "continue": token}
        async with self._slots:
            return await read_metadata(self._cluster, path, self.timeout, page)

    async def create(self, path: str, obj: JsonObject, extra_seconds: float = 0) -> RequestOutcome:
        """Create an object in a dry run."""
        async with self._slots:
            return await dry_run(self._cluster, path, obj, self.timeout + extra_seconds)

    async def control(self, path: str) -> RequestOutcome:
        """Time the API server alone, by reading an absent object. Callers share one request."""
        if self._control is None or self._control.done():
            self._control = asyncio.create_task(self._best_of_two(path))
        return await self._control

    async def _best_of_two(self, path: str) -> RequestOutcome:
        # The first may wait for a new connection, or behind our own burst of requests.
        outcomes = [await read_metadata(self._cluster, path, self.timeout) for _ in range(2)]
        return min(outcomes, key=lambda outcome: outcome.seconds)
