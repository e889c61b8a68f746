"""POST /convert: read a review, have it converted, answer, and tell how it went."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from http import HTTPStatus

from aiohttp import hdrs, web

from convsvc.kube import review
from convsvc.kube.review import Head
from convsvc.server.http.body import Body, Intake, RefusedError, read_target
from convsvc.server.http.connection import Connection, connection_of, refusal
from convsvc.server.reload import Converters, Route
from convsvc.server.scheduler.call import LARGE, Answer, Call
from convsvc.server.scheduler.faults import name_call
from convsvc.server.telemetry.reporting import Reporter
from convsvc.worker.messages import LONGEST_MESSAGE, Outcome, Result

_JSON = {hdrs.CONTENT_TYPE: "application/json"}
_NO_HEAD = Head("", "", "", "")
# A message is for a person to read.
_MOST_FAILURES_LISTED = 5
# However it is nested, a body of this size is read in a few milliseconds.
_READ_AT_ONCE = 2**14


class Webhook:
    """The handler of the webhook port."""

    def __init__(
        self,
        converters: Converters,
        intake: Intake,
        reporter: Reporter,
        answer_canary: Callable[[str, bytes], bytes | None],
    ) -> None:
        self.in_flight = 0
        self._converters = converters
        self._intake = intake
        self._reporter = reporter
        self._answer_canary = answer_canary

    def take_plain_call(self, connection: Connection, target: str, body: bytes) -> bool:
        """Take a small review for a converter that serves. Any other is left to `handle`."""
        head = review.peek(body)
        if head is None and len(body) <= _READ_AT_ONCE:
            with contextlib.suppress(review.NotAReviewError):
                head = review.read_head(body)
        generation = self._converters.current
        if head is None or generation is None:
            return False
        route, size, began = self._converters.route(head), len(body), connection.began
        if route.kind is None or route.kind.error or not self._intake.admit(size):
            return False
        call = self._call(head, [body], size, began, read_target(target)[1])
        call.quarantine = route.quarantine

        def answer(answer: Answer) -> None:
            outcome, pieces = answer
            if outcome.unreadable:
                connection.refuse(HTTPStatus.BAD_REQUEST, outcome.message)
            else:
                connection.answer(b"".join(pieces) or self._explain(head, route, outcome))
            self.in_flight -= 1
            self._intake.release(size)
            self._reporter.tell({}, head, route, outcome, began, call.waited)

        self.in_flight += 1
        generation.pool.submit(route.small, call, answer)
        return True

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Answer one request."""
        path, limit = read_target(request.raw_path)
        if path != "/convert":
            return refusal(HTTPStatus.NOT_FOUND, "reviews go to POST /convert")
        if request.method != hdrs.METH_POST:
            return refusal(
                HTTPStatus.METHOD_NOT_ALLOWED, "reviews go to POST /convert", Allow="POST"
            )
        began = connection_of(request).began or time.monotonic()
        body = Body()
        self.in_flight += 1
        try:
            await self._intake.read(request, body, began, limit)
            head = review.peek(body.chunks[0]) or await _read_head(body)
            if canary := self._answer_canary(head.desired, body.chunks[0]):
                return _last(_json(canary))
            call = self._call(head, body.chunks, body.size, began, limit)
            return await self._convert(request, call)
        except RefusedError as error:
            start = review.peek(body.chunks[0]) if body.chunks else None
            return self._refuse(request, start, began, error)
        except review.NotAReviewError as error:
            refused = RefusedError(HTTPStatus.BAD_REQUEST, Result.BAD_REQUEST, str(error))
            return self._refuse(request, None, began, refused)
        finally:
            self.in_flight -= 1
            self._intake.release(body.size)

    def _call(self, head: Head, chunks: list[bytes], size: int, began: float, limit: float) -> Call:
        budget = self._intake.budget(size)
        return Call(head, chunks, size, began, budget, began + min(budget, limit))

    async def _convert(self, request: web.BaseRequest, call: Call) -> web.StreamResponse:
        converters = self._converters
        if converters.current is None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(converters.loaded.wait(), call.deadline - time.monotonic())
        route = converters.route(call.head)
        if converters.current is None:
            outcome, pieces = _not_served(call, Result.SHED, "the converters are still loading")
        elif route.kind and route.kind.error:
            problem = f"its converter failed to load: {route.kind.error}"
            outcome, pieces = _not_served(call, Result.ERROR, problem)
        else:
            call.quarantine = route.quarantine
            lane = route.large if call.size > LARGE else route.small
            outcome, pieces = await converters.current.pool.convert(lane, call)
        self._reporter.tell(request.headers, call.head, route, outcome, call.arrived, call.waited)
        if len(pieces) == 1:
            return _json(pieces[0])
        if pieces:
            call.chunks.clear()
            return await _relay(request, pieces, call.budget)
        if outcome.unreadable:
            return refusal(HTTPStatus.BAD_REQUEST, outcome.message)
        return _json(self._explain(call.head, route, outcome))

    def _refuse(
        self, request: web.BaseRequest, head: Head | None, began: float, error: RefusedError
    ) -> web.StreamResponse:
        route = self._converters.route(head or _NO_HEAD)
        self._reporter.tell(
            request.headers,
            head or _NO_HEAD,
            route,
            Outcome(error.result, message=str(error)),
            began,
            None,
        )
        if head is None:
            return refusal(error.status, str(error))
        return _last(_json(review.failure(head, str(error))))

    def _explain(self, head: Head, route: Route, outcome: Outcome) -> bytes:
        message = outcome.message + self._advice(route, outcome)
        return review.failure(head, message)

    def _advice(self, route: Route, outcome: Outcome) -> str:
        """What only the front knows that may help."""
        if outcome.result is Result.UNKNOWN_KIND and (failures := self._converters.failures()):
            errors = "; ".join(list(failures.values())[:_MOST_FAILURES_LISTED])
            return f" It may be in a source that failed to load: {errors}"[:LONGEST_MESSAGE]
        if outcome.curable and route.kind and not route.quarantine:
            info = route.kind.info
            if route.version in info.versions and route.version != info.storage:
                condition = (
                    "" if info.storage else f" and {route.version} is not the storage version"
                )
                return (
                    f"{'' if outcome.message.endswith('.') else '.'} If the object is stored"
                    f"{condition}, --quarantine {info.group}/{route.version}/{info.kind} "
                    "lets lists and watches go on meanwhile."
                )
        return ""


async def _read_head(body: Body) -> Head:
    """Read the head of a body that is not in the API server's order, or is no review."""
    if body.size <= _READ_AT_ONCE:
        return review.read_head(b"".join(body.chunks))
    return await asyncio.to_thread(lambda: review.read_head(b"".join(body.chunks)))


def _not_served(call: Call, result: Result, problem: str) -> Answer:
    subject = name_call(call)
    return Outcome(result, message=f"{subject}: {problem}", subject=subject), []


def _json(body: bytes) -> web.Response:
    # A Failure is HTTP 200 too: kubectl prints its message, and would lose that of an HTTP error.
    return web.Response(body=body, headers=_JSON)


def _last(response: web.Response) -> web.Response:
    response.force_close()
    return response


async def _relay(request: web.BaseRequest, pieces: list[bytes], limit: float) -> web.StreamResponse:
    """Send a large answer piece by piece, and free each as it goes."""
    response = web.StreamResponse(headers=_JSON)
    response.content_length = sum(map(len, pieces))
    if connection_of(request).closing:
        response.force_close()
    pieces.reverse()
    try:
        async with asyncio.timeout(limit):
            await response.prepare(request)
            while pieces:
                await response.write(pieces.pop())
                await asyncio.sleep(0)  # A write that the kernel takes whole does not yield.
    except (TimeoutError, ConnectionError):
        if request.transport is not None:
            request.transport.abort()
    return response
