"""One connection to an upstream: writes a request, and reads its HTTP answer."""

import asyncio
from collections.abc import Callable
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from convsvc.errors import ConvsvcError
from convsvc.server.upstream.errors import UpstreamCause, UpstreamError, malformed

# The statuses that the API server takes for a success.
_OK, _LAST_OK = 200, 206
# Gets the body of a success, or an error, or None if the connection ended before any answer.
OnAnswered = Callable[[list[bytes] | ConvsvcError | None], None]


class UpstreamConnection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, epoch: int) -> None:
        self.epoch = epoch
        # When its last call began, or 0 if none has been answered.
        self.idle_since = 0.0
        self.reusable = True
        self._body: list[bytes] = []
        self._received = self._status = 0
        self._is_whole = False
        self._on_size: Callable[[int], None] | None = None
        self._on_answered: OnAnswered | None = None
        self._parser: HttpResponseParser | None = HttpResponseParser(self)

    def ask(self, request: bytes, on_size: Callable[[int], None], on_answered: OnAnswered) -> None:
        self._on_size, self._on_answered = on_size, on_answered
        self._received, self._status, self._is_whole = 0, 0, False
        if self._parser is None:
            asyncio.get_running_loop().call_soon(self._end, None)
        elif not self.transport.is_closing():
            self.transport.write(request)

    def abort(self) -> None:
        self._on_size = self._on_answered = None
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._on_size is None or self._parser is None:
            self.reusable = False
            return self.abort()
        self._received += len(data)
        try:
            self._on_size(self._received)
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self._end(malformed("it is not HTTP/1.1"))
        except ConvsvcError as error:
            self._end(error)
        else:
            if self._status > _LAST_OK:  # Its body may quote the object.
                problem = f"answered HTTP {self._status}"
                refusal = UpstreamError(UpstreamCause.ANSWER, problem, reached=True)
                refusal.status = self._status
                self._end(refusal)
            elif self._is_whole:
                self._end(self._body)

    def connection_lost(self, exc: Exception | None) -> None:
        self.reusable, self._parser = False, None
        # An answer may end with its connection. One that was cut short is no JSON.
        self._end(self._body if self._received else None)

    # The parser calls the next four.

    def on_message_begin(self) -> None:
        if self._is_whole:
            raise ValueError("a second answer")

    def on_headers_complete(self) -> None:
        assert self._parser
        self._status = self._parser.get_status_code()
        self.reusable = self._parser.should_keep_alive()

    def on_body(self, chunk: bytes) -> None:
        self._body.append(chunk)

    def on_message_complete(self) -> None:
        self._is_whole = self._status >= _OK

    def _end(self, result: list[bytes] | ConvsvcError | None) -> None:
        on_answered, self._body = self._on_answered, []
        self._on_size = self._on_answered = None
        if on_answered:
            on_answered(result)
