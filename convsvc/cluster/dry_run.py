"""Making the API server call a webhook without storing anything."""

import asyncio
import time

from convsvc.cluster.causes import Cause, classify, is_busy
from convsvc.cluster.client import BUSY_PAUSES, PATCH_TYPES, Cluster, Params, retry
from convsvc.cluster.errors import ApiError, ClusterError
from convsvc.kube.crd import Crd, version_of
from convsvc.kube.values import Json, JsonObject
from convsvc.text import one_line

# Seconds that we wait beyond the API server's own timeout, since its error says more than ours.
_MARGIN = 5.0
# A quarter of the reads that an API server takes at once by default. A call to a silent webhook
# costs it nothing but the wait.
_IN_FLIGHT = 100


class RequestOutcome:
    """How a request ended: with a `body`, or an `error` and, if it may be a webhook's, a cause."""

    def __init__(self, result: JsonObject | ClusterError, seconds: float, timeout: float) -> None:
        self.seconds = seconds
        self.body = result if isinstance(result, dict) else None
        self.error = error = result if isinstance(result, ClusterError) else None
        self.status = error.status if error else None
        # The error, in the API server's words if it answered.
        self.message = one_line(error.message if isinstance(error, ApiError) else str(error))
        cause = classify(error) if error else None
        # At its timeout the API server answers 504 or, now and then, 500 or nothing. Nothing then
        # names the webhook as the culprit.
        unexplained = error is not None and self.status in (None, 500) and not cause
        self.timed_out = self.status == 504 or (unexplained and seconds >= timeout)
        self.cause = Cause.SILENT if self.timed_out else cause


class Requests:
    """Reads and dry runs, each with a short timeout, and a limited number at once."""

    def __init__(self, cluster: Cluster, timeout: float) -> None:
        self.cluster, self.timeout = cluster, timeout
        self._slots = asyncio.Semaphore(_IN_FLIGHT)
        self._control: asyncio.Task[RequestOutcome] | None = None

    async def send(
        self,
        path: str,
        create: Json = None,
        page: Params | None = None,
        extra_seconds: float = 0,
        patch: list[JsonObject] | None = None,
    ) -> RequestOutcome:
        """Read the object at `path`, or a `page` of that list, or `create` or `patch` in a dry run.

        A dry run converts to the storage version and back. A list converts the whole of each
        object, though we ask for its metadata alone.
        """
        async with self._slots:
            return await _try(self.cluster, path, self.timeout + extra_seconds, create, page, patch)

    async def control(self, path: str) -> RequestOutcome:
        """Time the API server alone, by reading an absent object. Callers share one request."""
        if self._control is None or self._control.done():
            self._control = asyncio.create_task(self._best_of_two(path))
        return await self._control

    async def _best_of_two(self, path: str) -> RequestOutcome:
        # The first may wait for a new connection, or behind our own burst of requests.
        outcomes = [await _try(self.cluster, path, self.timeout) for _ in range(2)]
        return min(outcomes, key=lambda outcome: outcome.seconds)


async def read_in(cluster: Cluster, crd: Crd, obj: JsonObject, version: str) -> JsonObject:
    """Read an object again, in `version`. A read by name is never answered from a cache."""
    return await cluster.get(crd.path_of(obj, version))


async def round_trip(cluster: Cluster, crd: Crd, obj: JsonObject, manager: str) -> JsonObject:
    """Return what an object would read as in its version, had it been written again unchanged.

    The API server converts it to the storage version and back, status included, and stores nothing.
    """
    unchanged = {"metadata": {"resourceVersion": obj["metadata"]["resourceVersion"]}}
    path = crd.path_of(obj, version_of(obj))
    return await cluster.patch(path, unchanged, dry_run=True, manager=manager)


async def _try(
    cluster: Cluster,
    path: str,
    timeout: float,
    create: Json = None,
    page: Params | None = None,
    patch: list[JsonObject] | None = None,
) -> RequestOutcome:
    method, params, accept = "POST", {"dryRun": "All"}, "application/json"
    if patch is not None:
        method, create = "PATCH", patch
    elif create is None:
        method, params = "GET", {}
        accept += ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1" if page else ""
    query = {**params, **(page or {}), "timeout": f"{timeout:.3f}s"}
    headers, began = {"Accept": accept}, 0.0
    if patch is not None:
        headers["Content-Type"] = PATCH_TYPES["json"]

    async def send() -> JsonObject:
        nonlocal began
        began = time.monotonic()
        return await cluster.send(method, path, create, query, headers, timeout + _MARGIN)

    try:
        answer = await retry(send, is_busy, BUSY_PAUSES, within=timeout + _MARGIN)
    except ClusterError as error:
        return RequestOutcome(error, time.monotonic() - began, timeout)
    return RequestOutcome(answer, time.monotonic() - began, timeout)
