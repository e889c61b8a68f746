"""Requests for a CRD's objects, each with a short timeout and an outcome instead of an error."""

import asyncio
import time
from dataclasses import dataclass

from convsvc.cluster.causes import Cause, classify
from convsvc.cluster.client import Cluster
from convsvc.cluster.errors import ApiError, ClusterError
from convsvc.kube.values import JsonObject
from convsvc.text import one_line

# A quarter of the reads that an API server takes at once by default. A call to a silent webhook
# costs it nothing but the wait.
_IN_FLIGHT = 100
# Our own timeout is later than the API server's, whose answer says more.
_MARGIN = 5.0
# A 429 that names no webhook means that the API server is busy, or a cache is starting.
_BUSY_PAUSES = (0.5, 1.0, 2.0)


@dataclass(frozen=True)
class Outcome:
    """How a request ended: with a `body` or an `error`, and a `cause` if that may be a webhook."""

    seconds: float
    body: JsonObject | None = None
    error: ClusterError | None = None
    cause: Cause | None = None
    timed_out: bool = False

    @property
    def status(self) -> int | None:
        """The HTTP status of an error."""
        return self.error.status if isinstance(self.error, ApiError) else None

    @property
    def message(self) -> str:
        """The API server's own words."""
        return one_line(self.error.message if isinstance(self.error, ApiError) else str(self.error))


class Requests:
    """Reads and dry runs: nothing sent through here can store anything."""

    def __init__(self, cluster: Cluster, timeout: float) -> None:
        self.timeout = timeout
        self.namespace = cluster.namespace
        self._cluster = cluster
        self._slots = asyncio.Semaphore(_IN_FLIGHT)
        self._control: asyncio.Task[Outcome] | None = None

    async def get(self, path: str, *, timeout: float | None = None) -> Outcome:
        """Read one object's metadata. The API server converts all of it, and never from a cache."""
        async with self._slots:
            return await self._send(path, {}, timeout=timeout)

    async def control(self, path: str) -> Outcome:
        """Time the API server alone, by reading an absent object. Callers share one request."""
        if self._control is None or self._control.done():
            self._control = asyncio.create_task(self._best_of_two(path))
        return await self._control

    async def page(self, path: str, limit: int, token: str) -> Outcome:
        """Read the metadata of one page of objects."""
        async with self._slots:
            return await self._send(path, {"limit": str(limit), "continue": token})

    async def dry_run(
        self, path: str, body: JsonObject, *, timeout: float | None = None
    ) -> Outcome:
        """Create an object without storing it: it is converted to the storage version and back."""
        async with self._slots:
            return await self._send(path, {"dryRun": "All"}, body, timeout)

    async def _best_of_two(self, path: str) -> Outcome:
        # The first may pay for a new connection, or for our own burst of requests.
        outcomes = [await self._send(path, {}) for _ in range(2)]
        return min(outcomes, key=lambda outcome: outcome.seconds)

    async def _send(
        self,
        path: str,
        params: dict[str, str],
        body: JsonObject | None = None,
        timeout: float | None = None,
    ) -> Outcome:
        timeout = timeout or self.timeout
        shape = "PartialObjectMetadataList" if "limit" in params else "PartialObjectMetadata"
        pauses = list(_BUSY_PAUSES)
        while True:
            began = time.monotonic()
            try:
                answer = await self._cluster.request(
                    "GET" if body is None else "POST",
                    path,
                    body,
                    params={**params, "timeout": f"{timeout:.3f}s"},
                    headers={"Accept": f"application/json;as={shape};g=meta.k8s.io;v=v1"},
                    timeout=timeout + _MARGIN,
                )
            except ClusterError as error:
                outcome = _failure(error, time.monotonic() - began, timeout)
                if outcome.status != 429 or outcome.cause or not pauses:
                    return outcome
            else:
                return Outcome(time.monotonic() - began, answer)
            await asyncio.sleep(pauses.pop(0))


def _failure(error: ClusterError, seconds: float, timeout: float) -> Outcome:
    status = error.status if isinstance(error, ApiError) else None
    cause = classify(error.message, status) if isinstance(error, ApiError) else None
    # At its timeout the API server answers 504 or, now and then, just drops the connection.
    timed_out = status == 504 or (status in {None, 500} and cause is None and seconds >= timeout)
    return Outcome(seconds, None, error, Cause.SILENT if timed_out else cause, timed_out)
