"""POST /convert, and the guard's paths: reads a review, submits it, and writes the answer."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from aiohttp import hdrs, web

from convsvc.kube import admission, review
from convsvc.kube.guard import GuardPath
from convsvc.kube.review import Head
from convsvc.server.dispatch import Dispatcher, HttpAnswer
from convsvc.server.http.body import QUICK_TO_PARSE, BodyError, BodyReader, read_target
from convsvc.server.http.connection import Connection, connection_of, refusal
from convsvc.server.scheduler.call import ReviewCall
from convsvc.worker.outcome import Incident, ReviewOutcome

_JSON = {hdrs.CONTENT_TYPE: "application/json"}
_NO_HEAD = Head("", "", "", "")
_USAGE = "reviews go to POST /convert"
_GUARD_PATHS = {path.value: path for path in GuardPath}


@dataclass
class Webhook:
    reader: BodyReader
    dispatcher: Dispatcher
    status: Callable[[], web.Response]
    connections: Callable[[], int]

    def take_plain_call(self, connection: Connection, target: str, body: bytes) -> bool:
        """Take a small review that has arrived whole, or return False to leave it to `handle`."""
        path, limit = read_target(target)
        if guard := _GUARD_PATHS.get(path):
            head = admission.peek(body)
        # `peek` fails for an object with a top-level field that sorts before "kind".
        elif (head := review.peek(body)) is None and len(body) <= QUICK_TO_PARSE:
            with contextlib.suppress(review.NotAReviewError):
                head = review.read_head(body)
        if head is None or not self.reader.room.fits(len(body)):
            return False
        call = self.reader.admit(head, body, connection.began, limit)
        call.guard = guard
        self.dispatcher.submit(call, partial(self._answer_plainly, connection, call))
        return True

    def _answer_plainly(self, connection: Connection, call: ReviewCall, answer: HttpAnswer) -> None:
        self.reader.release(call)
        if answer.error:
            connection.refuse(answer.status, answer.error)
        else:
            connection.closing |= self._ends_connection(call, answer)
            connection.answer(b"".join(answer.pieces))

    def _ends_connection(self, call: ReviewCall, answer: HttpAnswer) -> bool:
        if call.size <= QUICK_TO_PARSE:
            return answer.close_connection
        keep = self.reader.room.may_keep_connection(call.size, self.connections())
        return answer.close_connection or not keep

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path, limit = read_target(request.raw_path)
        # Served here too, since a firewall may let the API server reach this port alone.
        if path == "/converters" and request.method == hdrs.METH_GET:
            connection_of(request).closing = True  # Each call is also a test of the route.
            return self.status()
        if path != "/convert" and path not in _GUARD_PATHS:
            return refusal(HTTPStatus.NOT_FOUND, _USAGE)
        if request.method != hdrs.METH_POST:
            return refusal(HTTPStatus.METHOD_NOT_ALLOWED, _USAGE, Allow="POST")
        connection = connection_of(request)
        call = self.reader.admit(_NO_HEAD, b"", connection.began or time.monotonic(), limit)
        call.headers, call.guard, error_status = request.headers, _GUARD_PATHS.get(path), None
        answered: asyncio.Future[HttpAnswer] = asyncio.Future()
        try:
            try:
                call.head = await self.reader.read(request, call, limit)
                self.dispatcher.submit(call, answered.set_result)
            except BodyError as error:
                # The rest of the body is unread, so the connection cannot be used again.
                error_status, connection.closing = error.status, True
                call.head = (admission if call.guard else review).peek(call.chunks[0]) or call.head
                failure = Incident(error.problem, error.fix)
                outcome = ReviewOutcome(error.result, failure, unreadable=call.head is _NO_HEAD)
                self.dispatcher.refuse(call, answered.set_result, outcome)
                call.chunks.clear()  # The error's traceback keeps the call until a collection.
            answer = await asyncio.shield(answered)
            connection.closing |= self._ends_connection(call, answer)
            if answer.error:
                return refusal(error_status or answer.status, answer.error)
            if len(answer.pieces) == 1:
                return web.Response(body=answer.pieces[0], headers=_JSON)
            call.chunks.clear()
            with self.reader.room.holding(max(sum(map(len, answer.pieces)) - call.size, 0)):
                return await _relay(request, answer.pieces, call.budget)
        finally:
            self.reader.release(call)


async def _relay(request: web.BaseRequest, pieces: list[bytes], limit: float) -> web.StreamResponse:
    """Send a large answer piece by piece, and free each piece once it is sent."""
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
