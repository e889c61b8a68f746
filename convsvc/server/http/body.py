"""Reading a review's body within the limits of size, memory and time."""

import asyncio
import functools
import time
from http import HTTPStatus
from urllib.parse import parse_qs

from aiohttp import web
from aiohttp.http import HttpProcessingError

from convsvc.errors import ConvsvcError
from convsvc.server.scheduler.call import LARGE
from convsvc.server.settings import seconds
from convsvc.worker.messages import Result

# Kubernetes' scale target is a review of 100 MB.
BODY_LIMIT = 128 * 2**20
# Two such reviews, or 100 calls at once with the largest object that etcd stores. Large reviews
# leave the last part to small ones.
IN_FLIGHT_LIMIT, _KEPT_FOR_SMALL = 256 * 2**20, 32 * 2**20
# Added to the timeout: about 25 times what a plain conversion takes, for converters in Python.
_SECONDS_A_BYTE = 0.5 / 2**20
# For the answer to reach a caller before it gives up, and at most this share of its time.
_MARGIN, _MARGIN_SHARE = 0.5, 0.2


class RefusedError(ConvsvcError):
    """A body was not read to its end."""

    def __init__(self, status: HTTPStatus, result: Result, problem: str) -> None:
        super().__init__(problem)
        self.status = status
        self.result = result


@functools.lru_cache(maxsize=32)
def read_target(target: str) -> tuple[str, float]:
    """Return a request's path, and the time that its `?timeout=` leaves for an answer."""
    path, _, query = target.partition("?")
    try:
        allowed = seconds(parse_qs(query)["timeout"][0])
    except (KeyError, ValueError):
        allowed = 0
    if allowed <= 0:
        return path, float("inf")
    return path, allowed - min(_MARGIN, allowed * _MARGIN_SHARE)


class Body:
    """A body as the chunks in which it came: joining a large one would stall every other call."""

    __slots__ = ("chunks", "size")

    def __init__(self) -> None:
        self.chunks: list[bytes] = []
        self.size = 0


class Intake:
    """Reads bodies, and counts the bytes of those that are not answered yet."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._held = 0

    def budget(self, size: int) -> float:
        """How long a review of `size` bytes may take."""
        return self._timeout + size * _SECONDS_A_BYTE

    async def read(self, request: web.BaseRequest, body: Body, began: float, limit: float) -> None:
        """Fill `body`, or raise RefusedError. Either way, `release` it afterwards."""
        content = request.content
        try:
            if content.is_eof():
                self._add(body, content.read_nowait())
            else:
                await self._read_the_rest(request, body, began, limit)
        except (ConnectionError, web.RequestPayloadError, HttpProcessingError):
            problem = "the body was cut short, or is not valid HTTP"
            raise RefusedError(HTTPStatus.BAD_REQUEST, Result.BAD_REQUEST, problem) from None
        except TimeoutError:
            problem = f"the body did not arrive within {time.monotonic() - began:.1f} s"
            raise RefusedError(HTTPStatus.REQUEST_TIMEOUT, Result.BAD_REQUEST, problem) from None

    def admit(self, size: int) -> bool:
        """Count a small body that has been read already, if there is room. `release` it later."""
        if self._held + size > IN_FLIGHT_LIMIT:
            return False
        self._held += size
        return True

    def release(self, size: int) -> None:
        """Make room for other bodies."""
        self._held -= size

    async def _read_the_rest(
        self, request: web.BaseRequest, body: Body, began: float, limit: float
    ) -> None:
        declared = request.content_length or 0
        content = request.content
        if declared > BODY_LIMIT:
            self._add(body, content.read_nowait())  # It may hold a uid to answer with.
            _check_size(declared)
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        while not content.at_eof():
            # The allowance is for the bytes that have come, so a promise of more buys no time.
            left = began + min(limit, self.budget(body.size)) - time.monotonic()
            timer = asyncio.get_running_loop().call_later(
                left, content.set_exception, TimeoutError()
            )
            try:
                self._add(body, await content.readany())
            finally:
                timer.cancel()

    def _add(self, body: Body, chunk: bytes) -> None:
        # A chunk costs memory of its own, so a caller that trickles must not make one of each byte.
        if body.chunks and len(body.chunks[-1]) < 2**14:
            body.chunks[-1] += chunk
        else:
            body.chunks.append(chunk)
        body.size += len(chunk)
        self._held += len(chunk)
        _check_size(body.size)
        if self._held > IN_FLIGHT_LIMIT - (_KEPT_FOR_SMALL if body.size > LARGE else 0):
            raise RefusedError(
                HTTPStatus.TOO_MANY_REQUESTS,
                Result.SHED,
                f"the service holds its limit of {IN_FLIGHT_LIMIT >> 20} MiB of reviews. "
                "Fix: try again, or add replicas.",
            )


def _check_size(size: int) -> None:
    if size > BODY_LIMIT:
        raise RefusedError(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            Result.BAD_REQUEST,
            f"the body is larger than the limit of {BODY_LIMIT >> 20} MiB. "
            "Fix: send fewer objects in one review.",
        )
