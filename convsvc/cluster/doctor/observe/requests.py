"""Doctor's requests for objects. They only read or dry-run, and return errors as outcomes."""

import asyncio

from convsvc.cluster.client import Cluster, Params
from convsvc.cluster.dry_run import RequestOutcome, try_request
from convsvc.kube.values import Json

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

    async def send(
        self, path: str, create: Json = None, page: Params | None = None, extra_seconds: float = 0
    ) -> RequestOutcome:
        async with self._slots:
            timeout = self.timeout + extra_seconds
            return await try_request(self._cluster, path, timeout, create, page)

    async def control(self, path: str) -> RequestOutcome:
        """Time the API server alone, by reading an absent object. Callers share one request."""
        if self._control is None or self._control.done():
            self._control = asyncio.create_task(self._best_of_two(path))
        return await self._control

    async def _best_of_two(self, path: str) -> RequestOutcome:
        # The first may wait for a new connection, or behind our own burst of requests.
        outcomes = [await try_request(self._cluster, path, self.timeout) for _ in range(2)]
        return min(outcomes, key=lambda outcome: outcome.seconds)
