"""Reading a review's body within the limits of size, memory and time."""

import asyncio
import functools
import time
from http import HTTPStatus
from urllib.parse import parse_qs

from aiohttp import web
from aiohttp.http import HttpProcessingError

from convsvc.errors import ConvsvcError
from convsvc.kube import admission, review
from convsvc.kube.review import Head
from convsvc.server.http.room import BODY_LIMIT, Room
from convsvc.server.scheduler.call import LARGE, ReviewCall
from convsvc.server.settings import seconds
from convsvc.worker.outcome import ReviewResult

# Smaller chunks are joined, or a caller that trickles would make an object for each byte.
_SMALLEST_CHUNK = 2**14  # bytes
# However it is nested, a body of this size is parsed in a few milliseconds.
QUICK_TO_PARSE = 2**14  # bytes
# Added to --timeout. It is about 25 times what built-in steps take, to allow for Python functions.
_TIME_FOR_SIZE = 0.5 / 2**20  # seconds a byte
# Answer this long before the caller's own timeout, but give up at most a fifth of that timeout.
_MARGIN = 0.5  # seconds


class BodyError(ConvsvcError):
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


class BodyReader:
    """Reads bodies, and counts each from `admit` until `release`.

    A body stays in the chunks in which it came. Joining a large one would stall every other call.
    """

    def __init__(self, timeout: float, room: Room) -> None:
        self.in_flight = 0
        self.room = room
        self._timeout = timeout
        self._parsing = asyncio.Lock()

    def admit(self, head: Head, body: bytes, began: float, limit: float) -> ReviewCall:
        """Make a call with a budget, and a deadline that is also within the caller's `limit`."""
        size = len(body)
        self.in_flight += 1
        self.room.count(size, 1)
        budget = self._timeout + size * _TIME_FOR_SIZE
        return ReviewCall(head, [body], size, began, budget, began + min(budget, limit))

    def release(self, call: ReviewCall) -> None:
        self.in_flight -= 1
        self.room.count(call.size, -1)

    async def read(self, request: web.BaseRequest, call: ReviewCall, limit: float) -> Head:
        """Add the request's body to a call and return the review's head, or raise BodyError."""
        try:
            self._add(call, request.content.read_nowait(), limit)
            if not request.content.at_eof():
                await self._read_rest(request, call, limit)
            peek = admission.peek if call.guard else review.peek
            read_head = admission.read_head if call.guard else review.read_head
            if (head := peek(call.chunks[0])) is not None:
                return head
            if call.size <= QUICK_TO_PARSE:
                return read_head(b"".join(call.chunks))
            async with self._parsing:  # One at a time, since joining makes a copy.
                if call.size > LARGE and not self.room.has_free(call.size):
                    raise _no_room()
                with self.room.holding(call.size):
                    head = await asyncio.to_thread(lambda: read_head(b"".join(call.chunks)))
            if call.size > LARGE and not head.kind:  # A worker would index all of its items first.
                call.head = head
                raise BodyError(HTTPStatus.BAD_REQUEST, "the review's first object has no kind")
            return head
        except review.NotAReviewError as error:
            raise BodyError(HTTPStatus.BAD_REQUEST, error.problem) from None
        except (ConnectionError, web.RequestPayloadError, HttpProcessingError):
            problem = "the body was cut short, or is not valid HTTP"
            raise BodyError(HTTPStatus.BAD_REQUEST, problem) from None
        except TimeoutError:
            problem = f"the body did not arrive within {time.monotonic() - call.arrived:.1f} s"
            raise BodyError(HTTPStatus.REQUEST_TIMEOUT, problem) from None

    async def _read_rest(self, request: web.BaseRequest, call: ReviewCall, limit: float) -> None:
        self._check_size(request.content_length or 0)
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        content, loop = request.content, asyncio.get_running_loop()
        while not content.at_eof():
            left = call.deadline - time.monotonic()
            timer = loop.call_later(left, content.set_exception, TimeoutError())
            try:
                self._add(call, await content.readany(), limit)
            finally:
                timer.cancel()

    def _add(self, call: ReviewCall, chunk: bytes, limit: float) -> None:
        if len(call.chunks[-1]) < _SMALLEST_CHUNK:
            call.chunks[-1] += chunk
        else:
            call.chunks.append(chunk)
        self.room.count(call.size, -1)
        call.size += len(chunk)
        fits = self.room.fits(call.size)
        self.room.count(call.size, 1)
        # Only the bytes that have arrived earn time, so a large Content-Length earns none.
        call.budget = self._timeout + call.size * _TIME_FOR_SIZE
        call.deadline = call.arrived + min(call.budget, limit)
        self._check_size(call.size)
        if not fits:
            raise _no_room()

    def _check_size(self, size: int) -> None:
        if size > self.room.largest_body:
            problem = f"the body is larger than the limit of {self.room.largest_body >> 20} MiB"
            fix = "send fewer objects in one review"
            if self.room.largest_body < BODY_LIMIT:
                fix += ", or raise the container's memory limit"
            raise BodyError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, problem, fix)


def _no_room() -> BodyError:
    problem = "the service holds as many reviews as its memory allows"
    return BodyError(HTTPStatus.TOO_MANY_REQUESTS, problem, "try again, or add replicas")
