"""Reading a review's body within the limits of size, memory and time."""

import asyncio
import functools
import time
from http import HTTPStatus
from urllib.parse import parse_qs

from aiohttp import web
from aiohttp.http import HttpProcessingError

from convsvc.errors import ConvsvcError
from convsvc.kube import review
from convsvc.kube.review import Head
from convsvc.server.scheduler.call import LARGE, ReviewCall
from convsvc.server.settings import seconds
from convsvc.worker.outcome import ReviewResult

# Kubernetes' scale target is a review of 100 MB.
BODY_LIMIT = 128 * 2**20  # bytes
# Room for two such reviews, or for 100 calls at once with the largest object that etcd stores.
IN_FLIGHT_LIMIT = 256 * 2**20  # bytes
# The part of that room which large reviews leave to small ones.
_KEPT_FOR_SMALL = 32 * 2**20  # bytes
# Smaller chunks are joined, or a caller that trickles would make an object for each byte.
_SMALLEST_CHUNK = 2**14  # bytes
# However it is nested, a body of this size is parsed in a few milliseconds.
QUICK_TO_PARSE = 2**14  # bytes
# Added to --timeout. It is about 25 times what built-in steps take, to allow for Python functions.
_TIME_FOR_SIZE = 0.5 / 2**20  # seconds a byte
# Answer this long before the caller's own timeout, but give up at most a fifth of that timeout.
_MARGIN = 0.5  # seconds


class BodyError(ConvsvcError):
    """A body was not read to its end, or is not a review."""

    def __init__(self, status: HTTPStatus, problem: str, fix: str | None = None) -> None:
        super().__init__(problem, fix=fix)
        self.status = status
        overloaded = status is HTTPStatus.TOO_MANY_REQUESTS
        self.result = ReviewResult.SHED if overloaded else ReviewResult.BAD_REQUEST


@functools.lru_cache(maxsize=32)
def read_target(target: str) -> tuple[str, float]:
    """Return a request's path, and the seconds that its `?timeout=` leaves for an answer."""
    path, _, query = target.partition("?")
    try:
        allowed = seconds(parse_qs(query)["timeout"][0])
    except (KeyError, ValueError):
        allowed = 0
    return path, allowed - min(_MARGIN, allowed / 5) if allowed > 0 else float("inf")


class RequestBody:
    """A body as the chunks in which it came. Joining a large one would stall every other call."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []
        self.size = 0

    def peek(self) -> Head | None:
        """Return the review's head, if its start has arrived in the API server's order."""
        return review.peek(self.chunks[0]) if self.chunks else None


class BodyReader:
    """Reads bodies, and counts each from `admit` or `read` until `release`."""

    def __init__(self, timeout: float) -> None:
        self.in_flight = 0
        self._timeout = timeout
        self._bytes_held = 0

    def make_call(
        self, head: Head, chunks: list[bytes], size: int, began: float, limit: float
    ) -> ReviewCall:
        """Give a review its budget, and a deadline that is also within the caller's `limit`."""
        budget = self._timeout + size * _TIME_FOR_SIZE
        return ReviewCall(head, chunks, size, began, budget, began + min(budget, limit))

    def admit(self, size: int) -> bool:
        """Count a small body that has been read already, if there is room for it."""
        if self._bytes_held + size > IN_FLIGHT_LIMIT:
            return False
        self.in_flight += 1
        self._bytes_held += size
        return True

    def release(self, size: int) -> None:
        """Make room for other bodies."""
        self.in_flight -= 1
        self._bytes_held -= size

    async def read(
        self, request: web.BaseRequest, body: RequestBody, began: float, limit: float
    ) -> Head:
        """Fill `body` and return its head, or raise BodyError. Either way, `release` it later."""
        self.in_flight += 1
        try:
            self._add(body, request.content.read_nowait())
            if not request.content.at_eof():
                await self._read_the_rest(request, body, began, limit)
            if (head := body.peek()) is not None:
                return head
            if body.size <= QUICK_TO_PARSE:
                return review.read_head(b"".join(body.chunks))
            return await asyncio.to_thread(lambda: review.read_head(b"".join(body.chunks)))
        except review.NotAReviewError as error:
            raise BodyError(HTTPStatus.BAD_REQUEST, error.problem) from None
        except (ConnectionError, web.RequestPayloadError, HttpProcessingError):
            problem = "the body was cut short, or is not valid HTTP"
            raise BodyError(HTTPStatus.BAD_REQUEST, problem) from None
        except TimeoutError:
            problem = f"the body did not arrive within {time.monotonic() - began:.1f} s"
            raise BodyError(HTTPStatus.REQUEST_TIMEOUT, problem) from None

    async def _read_the_rest(
        self, request: web.BaseRequest, body: RequestBody, began: float, limit: float
    ) -> None:
        _check_size(request.content_length or 0)
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        content, loop = request.content, asyncio.get_running_loop()
        while not content.at_eof():
            # Only the bytes that have arrived earn time, so a large Content-Length earns none.
            left = began + min(limit, self._timeout + body.size * _TIME_FOR_SIZE) - time.monotonic()
            timer = loop.call_later(left, content.set_exception, TimeoutError())
            try:
                self._add(body, await content.readany())
            finally:
                timer.cancel()

    def _add(self, body: RequestBody, chunk: bytes) -> None:
        if body.chunks and len(body.chunks[-1]) < _SMALLEST_CHUNK:
            body.chunks[-1] += chunk
        else:
            body.chunks.append(chunk)
        body.size += len(chunk)
        self._bytes_held += len(chunk)
        _check_size(body.size)
        if self._bytes_held > IN_FLIGHT_LIMIT - (_KEPT_FOR_SMALL if body.size > LARGE else 0):
            problem = f"the service holds its limit of {IN_FLIGHT_LIMIT >> 20} MiB of reviews"
            raise BodyError(HTTPStatus.TOO_MANY_REQUESTS, problem, "try again, or add replicas")


def _check_size(size: int) -> None:
    if size > BODY_LIMIT:
        problem = f"the body is larger than the limit of {BODY_LIMIT >> 20} MiB"
        fix = "send fewer objects in one review"
        raise BodyError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, problem, fix)
