"""Posting reviews to one upstream, over connections that are kept.

This uses aiohttp's response parser without its session, whose work for each call takes longer than
a whole conversion does.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial
from http import HTTPStatus

from aiohttp import ClientError
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError

from convsvc.server.upstream.dialer import REACH_IT, Dialer
from convsvc.server.upstream.errors import SEE_ITS_LOG, UpstreamCause, UpstreamError, malformed

# A proxy that gets a call with this in its Via header does not forward it again.
VIA = "1.1 convsvc"
# As many as the API server keeps.
_MOST_IDLE = 25  # connections
# A NAT or a firewall may forget an idle connection without a word, and a call would then hang.
_LONGEST_IDLE = 30.0  # seconds
_HEAD = (
    "POST {} HTTP/1.1\r\nHost: {}\r\nUser-Agent: convsvc\r\nVia: {}\r\n"
    "Accept: application/json\r\nContent-Type: application/json\r\nContent-Length: "
)


class _UpstreamConnection(ResponseHandler):
    def __init__(self, dialer: Dialer) -> None:
        super().__init__(asyncio.get_running_loop())
        self.set_response_params(read_until_eof=True, auto_decompress=False)
        self.epoch = dialer.epoch
        # When its last answer ended, or 0 if it has had none.
        self.idle_since = 0.0


class UpstreamClient:
    def __init__(self, dialer: Dialer) -> None:
        self.dialer = dialer
        self._head = _HEAD.format(dialer.path, dialer.host_header, VIA).encode()
        self._connect = partial(dialer.connect, partial(_UpstreamConnection, dialer))
        self._idle: list[_UpstreamConnection] = []
        self._closed = False

    async def post(
        self, chunks: Sequence[bytes], seconds: float, on_size: Callable[[int], None]
    ) -> list[bytes]:
        """Return the body of an HTTP 200, or raise UpstreamError. `on_size` may raise to end it."""
        connection = None
        try:
            async with asyncio.timeout(seconds):
                if (connection := self._take_idle()) is not None:
                    if (body := await self._exchange(connection, chunks, on_size)) is not None:
                        return body
                    # It may have been closed while idle, and a conversion is safe to repeat.
                    connection = None
                connection = await self._connect()
                body = await self._exchange(connection, chunks, on_size)
        except TimeoutError:
            raise self._silence(seconds, reached=connection is not None) from None
        if body is None:
            problem = "closed the connection without an answer"
            raise UpstreamError(UpstreamCause.CONNECTION, problem, reached=True)
        return body

    async def shake_hands(self, seconds: float) -> None:
        """Raise UpstreamError unless a new connection can be made and verified."""
        try:
            async with asyncio.timeout(seconds):
                (await self._connect()).close()
        except TimeoutError:
            raise self._silence(seconds, reached=False) from None

    def close(self) -> None:
        """Close the idle connections, and each of the others when its call ends."""
        self._closed = True
        self.dialer.close()
        while self._idle:
            self._idle.pop().abort()

    def _take_idle(self) -> _UpstreamConnection | None:
        while self._idle:
            connection = self._idle.pop()
            fresh = time.monotonic() < connection.idle_since + _LONGEST_IDLE
            if fresh and connection.epoch == self.dialer.epoch and _is_sound(connection):
                return connection
            connection.abort()
        return None

    async def _exchange(
        self,
        connection: _UpstreamConnection,
        chunks: Sequence[bytes],
        on_size: Callable[[int], None],
    ) -> list[bytes] | None:
        """Return the answer's body, or None if the connection ends before the answer begins."""
        body: list[bytes] = []
        size = status = 0
        try:
            if (transport := connection.transport) is None or transport.is_closing():
                return None
            length = sum(map(len, chunks))
            transport.write(b"%b%d\r\n\r\n%b" % (self._head, length, chunks[0]))
            for chunk in chunks[1:]:
                await asyncio.sleep(0)  # Encrypting a large review at once would hold up calls.
                if not transport.is_closing():
                    transport.write(chunk)
            while status < HTTPStatus.OK:
                message, payload = await connection.read()
                status = message.code
            if status != HTTPStatus.OK:  # Its body may quote the object.
                raise UpstreamError(UpstreamCause.ANSWER, f"answered HTTP {status}", reached=True)
            while not payload.at_eof():
                body.append(await payload.readany())
                on_size(size := size + len(body[-1]))
        except BaseException as error:
            connection.abort()
            if isinstance(error, HttpProcessingError):
                raise malformed("it is not HTTP/1.1") from None
            if not isinstance(error, ClientError | OSError):
                raise
            if status:
                raise malformed("it was cut short") from None
            return None
        if _is_sound(connection) and len(self._idle) < _MOST_IDLE and not self._closed:
            connection.idle_since = time.monotonic()
            self._idle.append(connection)
        else:
            connection.abort()
        return body

    def _silence(self, seconds: float, *, reached: bool) -> UpstreamError:
        self.dialer.suspect_change()
        if reached:
            fix = f"{SEE_ITS_LOG}; raise --timeout if it is only slow"
            problem = f"did not answer within {seconds:.2g} s"
            return UpstreamError(UpstreamCause.SILENCE, problem, fix, reached=True)
        problem = f"did not accept a connection within {seconds:.2g} s"
        return UpstreamError(UpstreamCause.SILENCE, problem, REACH_IT)


def _is_sound(connection: _UpstreamConnection) -> bool:
    return connection.is_connected() and not connection.should_close
