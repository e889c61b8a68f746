"""Posting reviews to one upstream, over connections that are kept.

A call on a kept connection makes no task and no timer. Those, or a client library's work for each
request, would take longer than a whole conversion does.
"""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from convsvc.errors import ConvsvcError
from convsvc.server.upstream.connection import UpstreamConnection
from convsvc.server.upstream.dialer import REACH_IT, Dialer
from convsvc.server.upstream.errors import SEE_ITS_LOG, UpstreamCause, UpstreamError

# A proxy that gets a call with this in its Via header does not forward it again.
VIA = "1.1 convsvc"
# As many as the API server keeps.
_MOST_IDLE = 25  # connections
# A NAT or a firewall may forget an idle connection without a word, and a call would then hang.
_LONGEST_IDLE = 30.0  # seconds
_HEAD = (
    "POST {} HTTP/1.1\r\nHost: {}\r\nUser-Agent: convsvc\r\nVia: {}\r\n"
    "Accept: application/json, */*\r\nContent-Type: application/json\r\nContent-Length: "
)


class Post(msgspec.Struct, eq=False):
    chunks: Sequence[bytes]
    size: int
    began: float
    deadline: float
    # Is told how many bytes have come, and raises ConvsvcError if those are too many.
    on_size: Callable[[int], None]
    # Is called once, by the deadline, with the body of a success or with why there is none.
    on_end: Callable[[list[bytes] | ConvsvcError], None]
    connection: UpstreamConnection | None = None
    task: asyncio.Task[None] | None = None


class UpstreamClient:
    def __init__(self, dialer: Dialer) -> None:
        self.dialer = dialer
        self._head = _HEAD.format(dialer.path, dialer.host_header, VIA).encode()
        self._connect = partial(dialer.connect, lambda: UpstreamConnection(dialer.epoch))
        self._idle: list[UpstreamConnection] = []
        self._posts: set[Post] = set()
        # When the timer next looks for overdue posts. It is never cancelled.
        self._alarm = math.inf
        self._closed = False

    def send(self, post: Post) -> None:
        connection = self._take_idle(post.began)
        if connection and len(post.chunks) == 1:
            self._begin(post, connection)
        else:
            post.task = asyncio.create_task(self._send_slowly(post, connection))
        self._posts.add(post)
        if post.deadline < self._alarm:
            self._set_alarm(post.deadline)

    async def shake_hands(self, seconds: float) -> None:
        """Raise UpstreamError unless a new connection can be made and verified."""
        try:
            async with asyncio.timeout(seconds):
                (await self._connect()).transport.close()
        except TimeoutError:
            raise self._silence(seconds, reached=False) from None

    def close(self) -> None:
        """Close the idle connections, and each of the others when its call ends."""
        self._closed = True
        self.dialer.close()
        while self._idle:
            self._idle.pop().transport.abort()

    def _take_idle(self, now: float) -> UpstreamConnection | None:
        while self._idle:
            connection = self._idle.pop()
            fresh = now < connection.idle_since + _LONGEST_IDLE
            if fresh and connection.epoch == self.dialer.epoch and connection.reusable:
                return connection
            connection.transport.abort()
        return None

    def _begin(self, post: Post, connection: UpstreamConnection) -> None:
        post.connection = connection
        request = b"%b%d\r\n\r\n%b" % (self._head, post.size, post.chunks[0])
        connection.ask(request, post.on_size, partial(self._answered, post, connection))

    async def _send_slowly(self, post: Post, connection: UpstreamConnection | None) -> None:
        try:
            connection = connection or await self._connect()
        except UpstreamError as error:
            return self._end(post, error)
        self._begin(post, connection)
        for chunk in post.chunks[1:]:
            await asyncio.sleep(0)  # Encrypting a large review at once would hold up calls.
            if not connection.transport.is_closing():
                connection.transport.write(chunk)
        post.task = None

    def _answered(
        self, post: Post, connection: UpstreamConnection, result: list[bytes] | ConvsvcError | None
    ) -> None:
        if result is None and connection.idle_since:
            # It may have been closed while idle, and a conversion is safe to repeat.
            if post.task:
                post.task.cancel()
            post.connection, post.task = None, asyncio.create_task(self._send_slowly(post, None))
            return
        if result is None:
            problem = "closed the connection without an answer"
            result = UpstreamError(UpstreamCause.CONNECTION, problem, reached=True)
        # While there is a task, the request has not been sent whole.
        is_clean = isinstance(result, list) and connection.reusable and not post.task
        if is_clean and len(self._idle) < _MOST_IDLE and not self._closed:
            post.connection, connection.idle_since = None, post.began
            self._idle.append(connection)
        self._end(post, result)

    def _end(self, post: Post, result: list[bytes] | ConvsvcError) -> None:
        self._posts.discard(post)
        if post.task:
            post.task.cancel()
        if post.connection:
            post.connection.abort()
        post.task = post.connection = None
        post.on_end(result)

    def _set_alarm(self, when: float) -> None:
        self._alarm = when
        asyncio.get_running_loop().call_later(when - time.monotonic(), self._end_overdue, when)

    def _end_overdue(self, alarm: float) -> None:
        if alarm != self._alarm:  # An earlier deadline has taken this timer's place.
            return
        now, self._alarm = time.monotonic(), math.inf
        if coming := [post.deadline for post in self._posts if post.deadline > now]:
            self._set_alarm(min(coming))
        for post in [post for post in self._posts if post.deadline <= now]:
            seconds, reached = post.deadline - post.began, post.connection is not None
            self._end(post, self._silence(max(seconds, 0), reached=reached))

    def _silence(self, seconds: float, *, reached: bool) -> UpstreamError:
        self.dialer.suspect_change()
        if reached:
            fix = f"{SEE_ITS_LOG}; raise --timeout if it is only slow"
            problem = f"did not answer within {seconds:.2g} s"
            return UpstreamError(UpstreamCause.SILENCE, problem, fix, reached=True)
        problem = f"did not accept a connection within {seconds:.2g} s"
        return UpstreamError(UpstreamCause.SILENCE, problem, REACH_IT)
