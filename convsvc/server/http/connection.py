"""One HTTP connection: aiohttp's, with a shortcut for the API server's plain call.

A list costs one call for each object, and aiohttp's task, request and response take longer than the
conversion does. So a request of exactly the API server's form is recognised here and answered
directly. The first request of any other form goes to aiohttp, which then keeps the connection.
"""

import asyncio
import re
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, cast

from aiohttp import web

from convsvc.text import one_line

# Takes a connection, a request's target and its body, and returns whether it will answer.
Shortcut = Callable[["Connection", str, bytes], bool]

# Long enough for a refused caller to finish sending and read why.
LINGER = 5.0  # seconds

# None of these headers affects how the request is framed or answered.
_HEADERS = (
    rb"(?:(?:Host|User-Agent|Accept|Accept-Encoding|Content-Type): [ -~]{0,300}+\r\n"
    rb"|Connection: keep-alive\r\n){0,6}+"
)
_PLAIN_CALL = re.compile(
    rb"POST (/(?:convert|mutate|validate)(?:\?timeout=\w{1,20})?) HTTP/1\.1\r\n"
    rb"%bContent-Length: (\d{1,6})\r\n%b\r\n" % (_HEADERS, _HEADERS)
)
# Most objects are a few kB. Keep this small: a body that is arriving here is not counted in flight.
_LARGEST_PLAIN_CALL = 2**17  # bytes
# A body that takes longer to arrive is left to aiohttp's handler, which enforces the deadline.
_BODY_WAIT = 0.2  # seconds
# TLS and HTTP buffers grow to about this many times a connection's largest read, and stay so.
_BUFFERS_FOR_A_READ = 4
# The budget's margin covers the buffers for reads of up to this size.
_ORDINARY_READ = 2**14  # bytes
_JSON = b"application/json"
_ANSWER = b"HTTP/1.1 %b\r\nContent-Type: %b\r\n%bContent-Length: %d\r\n\r\n%b"


def refusal(status: int, line: str, **headers: str) -> web.Response:
    """Make a one-line HTTP error. It ends the connection, because the body may be unread."""
    response = web.Response(status=status, text=f"{one_line(line)}\n", headers=headers)
    response.force_close()
    return response


class Connection(web.RequestHandler):
    def __init__(
        self,
        server: web.Server,
        shortcut: Shortcut | None,
        on_lost: Callable[["Connection"], None],
        on_buffers: Callable[["Connection", int], None],
    ) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            # aiohttp does not see every call, so it is the listener that closes idle connections.
            keepalive_timeout=10**9,
            lingering_time=LINGER,
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
        )
        self._shortcut = shortcut
        self._on_lost = on_lost
        # Is told by how many bytes the buffers have changed, and may abort the connection.
        self._on_buffers = on_buffers
        self._largest_read = _ORDINARY_READ
        # The bytes that have arrived, and that neither the shortcut nor aiohttp has taken yet.
        self._held = b""
        # Whether a timer for `_watch_body` is running.
        self._watching = False
        # When the present request's first byte came, or 0 between requests.
        self.began = 0.0
        self.idle_since = time.monotonic()
        # Whether a request is being answered now, and whether any has been.
        self.busy = self.used = False
        # Whether the next answer ends the connection.
        self.closing = False

    def data_received(self, data: bytes) -> None:
        if not self.began and data:
            self.began = time.monotonic()
        if len(data) > self._largest_read:
            self._note_read(len(data))
            if self.transport is None or self.transport.is_closing():
                return
        if self._shortcut is None:
            super().data_received(data)
            return
        self._held = data = self._held + data
        if self.busy:  # A pipelined request waits until the one before it is answered.
            if self.transport is not None:
                self.transport.pause_reading()
            return
        plain = _PLAIN_CALL.match(data)
        size = plain.end() + int(plain[2]) if plain else 0
        if plain is None or not len(data) <= size <= _LARGEST_PLAIN_CALL or self.writing_paused:
            self._leave_to_aiohttp()
        elif len(data) < size:
            if not self._watching:
                self._watch_body()
        else:
            self._held, self.busy = b"", True
            if not self._shortcut(self, plain[1].decode(), data[plain.end() :]):
                self._held, self.busy = data, False
                self._leave_to_aiohttp()

    def answer(self, body: bytes, status: bytes = b"200 OK", media_type: bytes = _JSON) -> None:
        """Answer without aiohttp."""
        self.mark_idle()
        if self.transport is None or self.transport.is_closing():
            return
        ending = b"Connection: close\r\n" if self.closing else b""
        self.transport.write(_ANSWER % (status, media_type, ending, len(body), body))
        if self.closing:
            self.force_close()
        elif self._held:
            self.began = self.idle_since
            self.transport.resume_reading()
            self._leave_to_aiohttp()

    def refuse(self, status: HTTPStatus, line: str) -> None:
        """Send an HTTP error without aiohttp, and end the connection."""
        self.closing = True
        text, status_line = f"{one_line(line)}\n", f"{status} {status.phrase}"
        self.answer(text.encode(), status_line.encode(), b"text/plain; charset=utf-8")

    def mark_idle(self) -> None:
        self.busy, self.used = False, True
        self.began, self.idle_since = 0.0, time.monotonic()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._on_lost(self)
        self._note_read(_ORDINARY_READ)

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, *args: Any, **kw: Any
    ) -> web.StreamResponse:
        """Refuse what is not HTTP in one line. aiohttp would log it, and quote its bytes."""
        if status != HTTPStatus.BAD_REQUEST:
            return super().handle_error(request, status, *args, **kw)
        return refusal(status, "the request is not valid HTTP/1.1, or its headers are too large")

    def log_exception(self, *args: Any, **kw: Any) -> None:
        """Log an exception, unless it comes from discarding the body of a refused request."""
        if not isinstance(kw.get("exc_info"), web.RequestPayloadError | OSError):
            super().log_exception(*args, **kw)

    def _note_read(self, size: int) -> None:
        change, self._largest_read = size - self._largest_read, size
        self._on_buffers(self, _BUFFERS_FOR_A_READ * change)

    def _leave_to_aiohttp(self) -> None:
        held, self._held, self._shortcut = self._held, b"", None
        super().data_received(held)

    def _watch_body(self) -> None:
        """Hand a slow body to aiohttp. The timer is never cancelled, which would slow each call."""
        self._watching = bool(self._held) and not self.busy
        if self._watching:
            left = self.began + _BODY_WAIT - time.monotonic()
            if left > 0:
                asyncio.get_running_loop().call_later(left, self._watch_body)
            else:
                self._leave_to_aiohttp()


def connection_of(request: web.BaseRequest) -> Connection:
    return cast(Connection, request.protocol)
