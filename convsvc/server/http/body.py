"""Reading a review's body within the limits of size, memory and time."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Iterator
from http import HTTPStatus
from urllib.parse import parse_qs

from aiohttp import web
from aiohttp.http import HttpProcessingError

from convsvc.errors import ConvsvcError
from convsvc.kube import admission, review
from convsvc.kube.review import Head
from convsvc.server.scheduler.call import LARGE, ReviewCall
from convsvc.server.scheduler.memory import MemoryBudget
from convsvc.server.settings import seconds
from convsvc.worker.outcome import ReviewResult

# Kubernetes' scale target is a review of 100 MB.
BODY_LIMIT = 128 * 2**20  # bytes
# A review is in memory three times: here, in its worker, and as the answer. With this share of the
# memory limit for one body, that fits beside the workers.
_BODY_SHARE = 1 / 12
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

    def __init__(self, timeout: float, budget: MemoryBudget) -> None:
        self.in_flight = 0
        self._largest = min(BODY_LIMIT, int(budget.limit * _BODY_SHARE))
        # The bytes of the small bodies and of the large ones.
        self._small = self._large = 0
        self._timeout = timeout
        self._budget = budget
        self._parsing = asyncio.Lock()
        budget.claims.add(lambda: self._large + max(self._small - budget.for_small_bodies, 0))

    def has_room(self, size: int) -> bool:
        """Tell whether one more body fits. Small bodies have a share that nothing else takes."""
        kept = self._budget.for_small_bodies
        if size <= LARGE and self._small + size <= kept:
            return True
        # Room for two of the largest reviews, or for 100 with the largest object that etcd stores.
        room = 2 * self._largest - self._large - max(self._small, kept)
        return size <= min(room, self._budget.free())

    def admit(self, head: Head, body: bytes, began: float, limit: float) -> ReviewCall:
        """Make a call with a budget, and a deadline that is also within the caller's `limit`."""
        size = len(body)
        self.in_flight += 1
        self._count(size, 1)
        budget = self._timeout + size * _TIME_FOR_SIZE
        return ReviewCall(head, [body], size, began, budget, began + min(budget, limit))

    def release(self, call: ReviewCall) -> None:
        self.in_flight -= 1
        self._count(call.size, -1)

    @contextlib.contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Count bytes that are held beside a body."""
        self._count(size, 1)
        try:
            yield
        finally:
            self._count(size, -1)

    def _count(self, size: int, sign: int) -> None:
        if size > LARGE:
            self._large += sign * size
        else:
            self._small += sign * size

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
                if call.size > self._budget.free() and call.size > LARGE:
                    raise _no_room()
                with self.holding(call.size):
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
        self._count(call.size, -1)
        call.size += len(chunk)
        fits = self.has_room(call.size)
        self._count(call.size, 1)
        # Only the bytes that have arrived earn time, so a large Content-Length earns none.
        call.budget = self._timeout + call.size * _TIME_FOR_SIZE
        call.deadline = call.arrived + min(call.budget, limit)
        self._check_size(call.size)
        if not fits:
            raise _no_room()

    def _check_size(self, size: int) -> None:
        if size > self._largest:
            problem = f"the body is larger than the limit of {self._largest >> 20} MiB"
            fix = "send fewer objects in one review"
            if self._largest < BODY_LIMIT:
                fix += ", or raise the container's memory limit"
            raise BodyError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, problem, fix)


def _no_room() -> BodyError:
    problem = "the service holds as many reviews as its memory allows"
    return BodyError(HTTPStatus.TOO_MANY_REQUESTS, problem, "try again, or add replicas")
