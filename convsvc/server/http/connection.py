"""One HTTP connection: aiohttp's, with a shortcut for the API server's plain call.

A list costs one call for each object, and aiohttp's task, request and response take longer than the
conversion does. So a request of exactly the API server's form is recognised here and answered
directly. At the first that is not, aiohttp gets its bytes, and keeps the connection.
"""

import asyncio
import re
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, cast

from aiohttp import web

# Given a connection, a request's target and its body. Returns whether it will answer.
Shortcut = Callable[["Connection", str, bytes], bool]

# Long enough for a refused caller to finish sending and read why.
LINGER = 5.0

# No header among these bears on how the request is framed or answered.
_HEADERS = (
    rb"(?:(?:Host|User-Agent|Accept|Accept-Encoding|Content-Type): [ -~]{0,300}+\r\n"
    rb"|Connection: keep-alive\r\n){0,6}+"
)
_PLAIN_CALL = re.compile(
    rb"POST (/convert(?:\?timeout=\w{1,20})?) HTTP/1\.1\r\n%bContent-Length: (\d{1,6})\r\n%b\r\n"
    % (_HEADERS, _HEADERS)
)
# Most objects are a few kB. The shortcut holds a body outside the limit on bytes in flight.
_LARGEST_PLAIN_CALL = 2**17
# A body that takes longer is left to the handler, which holds it to its deadline.
_PATIENCE = 0.2
_ANSWER = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n%bContent-Length: %d\r\n\r\n%b"
_REFUSAL = (
    b"HTTP/1.1 %d %b\r\nContent-Type: text/plain; charset=utf-8\r\nConnection: close\r\n"
    b"Content-Length: %d\r\n\r\n%b"
)


def refusal(status: int, line: str, **headers: str) -> web.Response:
    """An HTTP error with one line of text. The body may be unread, so the connection ends."""
    response = web.Response(status=status, text=_one_line(line), headers=headers)
    response.force_close()
    return response


def _one_line(text: str) -> str:
    return f"{' '.join(text.split())}\n"


class Connection(web.RequestHandler):
    """Knows when its request began, and whether one is being answered."""

    __slots__ = (
        "_held",
        "_on_lost",
        "_shortcut",
        "_watching",
        "began",
        "busy",
        "closing",
        "idle_since",
        "used",
    )  # fmt: skip

    def __init__(
        self, server: web.Server, shortcut: Shortcut | None, on_lost: Callable[["Connection"], None]
    ) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            # In effect never: aiohttp does not see each call, so the listener closes what is idle.
            keepalive_timeout=10**9,
            lingering_time=LINGER,
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
        )
        self._shortcut = shortcut
        self._on_lost = on_lost
        self._held = b""
        self._watching = False
        self.began = 0.0
        self.idle_since = time.monotonic()
        self.busy = self.used = False
        # Whether the next answer ends the connection.
        self.closing = False

    def data_received(self, data: bytes) -> None:
        """Note the time of a request's first byte, and take the shortcut if it applies."""
        if not self.began and data:
            self.began = time.monotonic()
        if self._shortcut is None:
            super().data_received(data)
            return
        self._held = data = self._held + data
        if self.busy:  # A second request before the first is answered: it waits its turn.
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

    def answer(self, body: bytes) -> None:
        """Answer a call that took the shortcut."""
        self.rest()
        if self.transport is None or self.transport.is_closing():
            return
        ending = b"Connection: close\r\n" if self.closing else b""
        self.transport.write(_ANSWER % (ending, len(body), body))
        if self.closing:
            self.force_close()
        elif self._held:
            self.began = self.idle_since
            self.transport.resume_reading()
            self._leave_to_aiohttp()

    def refuse(self, status: HTTPStatus, line: str) -> None:
        """Send an HTTP error for a request that no handler has, and end the connection."""
        self.rest()
        if self.transport is not None and not self.transport.is_closing():
            text = _one_line(line).encode()
            self.transport.write(_REFUSAL % (status, status.phrase.encode(), len(text), text))
            self.force_close()

    def rest(self) -> None:
        """Note that a request has been answered."""
        self.busy, self.used = False, True
        self.began, self.idle_since = 0.0, time.monotonic()

    def connection_lost(self, exc: BaseException | None) -> None:
        """Tell the listener."""
        super().connection_lost(exc)
        self._on_lost(self)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """Refuse what is not HTTP in one line. aiohttp would log it, and quote its bytes."""
        if status != HTTPStatus.BAD_REQUEST:
            return super().handle_error(request, status, exc, message)
        return refusal(status, "the request is not valid HTTP/1.1, or its headers are too large")

    def log_exception(self, *args: Any, **kw: Any) -> None:
        """Log, unless it is only that a refused body was malformed too."""
        if not isinstance(kw.get("exc_info"), web.RequestPayloadError | OSError):
            super().log_exception(*args, **kw)

    def _leave_to_aiohttp(self) -> None:
        held, self._held, self._shortcut = self._held, b"", None
        super().data_received(held)

    def _watch_body(self) -> None:
        """Hand over a body that is slow. Cancelling the timer would cost each call, so it runs."""
        self._watching = bool(self._held) and not self.busy
        if self._watching:
            left = self.began + _PATIENCE - time.monotonic()
            if left > 0:
                asyncio.get_running_loop().call_later(left, self._watch_body)
            else:
                self._leave_to_aiohttp()


def connection_of(request: web.BaseRequest) -> Connection:
    """Return the connection on which a request came."""
    return cast(Connection, request.protocol)
