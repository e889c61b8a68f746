"""Making the API server call a webhook without storing anything, and classifying the answer."""

import time
from dataclasses import dataclass

from convsvc.cluster.causes import Cause, classify
from convsvc.cluster.client import Cluster, Params
from convsvc.cluster.errors import ApiError, ClusterError
from convsvc.cluster.retry import retry
from convsvc.kube.values import JsonObject
from convsvc.text import one_line

# Seconds that we wait beyond the API server's own timeout, since its error says more than ours.
_MARGIN = 5.0
# Seconds between tries after a 429 that names no webhook: the server is busy, or a cache starts.
_BUSY_PAUSES = (0.5, 1.0, 2.0)


@dataclass(frozen=True)
class RequestOutcome:
    """How a request ended: with a `body`, or an `error` and, if it may be a webhook's, a cause."""

    seconds: float
    body: JsonObject | None = None
    error: ClusterError | None = None
    cause: Cause | None = None
    # The request's own timeout ended it, so nothing names the webhook as the culprit.
    timed_out: bool = False

    @property
    def status(self) -> int | None:
        """The HTTP status of an error, or None if there was no error or no answer."""
        return self.error.status if isinstance(self.error, ApiError) else None

    @property
    def message(self) -> str:
        """The error, in the API server's words if it answered."""
        return one_line(self.error.message if isinstance(self.error, ApiError) else str(self.error))


async def dry_run(cluster: Cluster, path: str, obj: JsonObject, timeout: float) -> RequestOutcome:
    """Create an object in a dry run, which converts it to the storage version and back."""
    return await _send(cluster, "POST", path, obj, {"dryRun": "All"}, "", timeout)


async def read_metadata(
    cluster: Cluster, path: str, timeout: float, page: Params | None = None
) -> RequestOutcome:
    """Read an object, or a `page` of a list. All of it is converted, and only metadata is sent."""
    shape = f";as=PartialObjectMetadata{'List' if page else ''};g=meta.k8s.io;v=v1"
    return await _send(cluster, "GET", path, None, page or {}, shape, timeout)


async def _send(
    cluster: Cluster,
    method: str,
    path: str,
    body: JsonObject | None,
    params: Params,
    shape: str,
    timeout: float,
) -> RequestOutcome:
    params = {**params, "timeout": f"{timeout:.3f}s"}
    headers = {"Accept": f"application/json{shape}"}
    began = 0.0

    async def send() -> JsonObject:
        nonlocal began
        began = time.monotonic()
        return await cluster.request(
            method, path, body, params=params, headers=headers, timeout=timeout + _MARGIN
        )

    try:
        answer = await retry(send, lambda e: e.status == 429 and not classify(e), _BUSY_PAUSES)
    except ClusterError as error:
        seconds = time.monotonic() - began
        status, cause = (
            (error.status, classify(error)) if isinstance(error, ApiError) else (0, None)
        )
        # At its timeout the API server answers 504 or, now and then, 500 or nothing.
        timed_out = status == 504 or (status in (0, 500) and not cause and seconds >= timeout)
        return RequestOutcome(seconds, None, error, Cause.SILENT if timed_out else cause, timed_out)
    return RequestOutcome(time.monotonic() - began, answer)
