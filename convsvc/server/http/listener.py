"""Accepting connections, and keeping their number and their idleness within bounds."""

import asyncio
import errno
import logging
import os
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from aiohttp import web

from convsvc.errors import ConvsvcError
from convsvc.server.http.connection import LINGER, Connection, Shortcut, connection_of
from convsvc.server.http.room import Room

_log = logging.getLogger(__name__)

# The API server closes an idle connection after 90 s. If we closed it first, a call that was sent
# at that moment would fail, and the API server would not retry it.
IDLE_LIMIT = 120.0  # seconds
# The time for a TLS handshake, and for a request's headers. Go allows a handshake the same.
SLOW_LIMIT = 10.0  # seconds
# A connection that is this new, or was used this recently, may have a call or an answer on the way.
_NEXT_CALL = 1.0  # seconds
_TLS_LIMITS: dict[str, Any] = {"ssl_handshake_timeout": SLOW_LIMIT, "ssl_shutdown_timeout": LINGER}
_TOO_SLOW = f"the request's headers did not arrive within {SLOW_LIMIT:g} s"


def bind(host: str | None, port: int, flag: str) -> socket.socket:
    """Listen on `host`, or on every address of both families."""
    try:
        if host in (None, "::") and socket.has_dualstack_ipv6():
            options: dict[str, Any] = {"family": socket.AF_INET6, "dualstack_ipv6": True}
            return socket.create_server(("", port), backlog=socket.SOMAXCONN, **options)
        found = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)
        family, *_, address = min(found)  # IPv4 first, for a name such as localhost.
        return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except (socket.gaierror, UnicodeError):
        reason, fix = "there is no such host", "correct --host"
    except OSError as error:
        reason = os.strerror(error.errno or errno.EIO).lower()
        fix = "correct --host" if error.errno == errno.EADDRNOTAVAIL else f"choose another {flag}"
    raise ConvsvcError(f"cannot listen on {host or '*'}:{port}: {reason}", fix=fix)


@dataclass
class Listener:
    """Serves HTTP on a socket, over TLS if there is a context."""

    listening: socket.socket
    handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
    limit: int
    room: Room
    shortcut: Shortcut | None = None
    context: Callable[[], ssl.SSLContext] | None = None
    on_drop: Callable[[str], None] = lambda cause: None

    def __post_init__(self) -> None:
        self._closing = False
        self._loop = asyncio.get_running_loop()
        self._server = web.Server(self._handle)
        # Each connection, with the task that makes its handshake.
        self._connections: dict[Connection, asyncio.Task[None]] = {}
        self.listening.setblocking(False)
        self._resume()

    def __len__(self) -> int:
        return len(self._connections)

    def sweep(self) -> None:
        now = time.monotonic()
        for connection in list(self._connections):
            if connection.busy or connection.transport is None:
                continue
            if connection.began and now - connection.began > SLOW_LIMIT:
                connection.refuse(HTTPStatus.REQUEST_TIMEOUT, _TOO_SLOW)
                self.on_drop("slow")
                self._drop(connection)
            elif now - connection.idle_since > IDLE_LIMIT:
                self._drop(connection)

    def wind_down(self) -> None:
        """From now on, end each connection with its next answer."""
        self._closing = True
        for connection in self._connections:
            connection.closing = True

    async def close(self, limit: float) -> None:
        """Stop accepting, give the requests in flight `limit` seconds, and close the rest."""
        if self.listening.fileno() < 0:
            return
        self.wind_down()
        self._accept()  # Take the connections that the kernel has queued already.
        self._loop.remove_reader(self.listening)
        self.listening.close()
        give_up = time.monotonic() + limit
        while (now := time.monotonic()) < give_up and self._in_use(now):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        for connection in list(self._connections):
            self._drop(connection)

    def _in_use(self, now: float) -> bool:
        return any(c.busy or c.began or now - c.idle_since < _NEXT_CALL for c in self._connections)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = connection_of(request)
        connection.busy = True
        try:
            response = await self.handler(request)
            if connection.closing:
                response.force_close()
            return response
        finally:
            connection.mark_idle()

    def _resume(self) -> None:
        if self.listening.fileno() >= 0:
            self._loop.add_reader(self.listening, self._accept)

    def _accept(self) -> None:
        # Accept a limited batch, so that a flood of connections leaves time for calls.
        for _ in range(128):
            try:
                accepted, peer = self.listening.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:  # Out of descriptors. Retrying at once would spin.
                _log.error("cannot accept a connection", extra={"cause": error.strerror})
                self._make_room()
                self._loop.remove_reader(self.listening)
                self._loop.call_later(0.1, self._resume)
                return
            if (full := len(self._connections) >= self.limit) and not self._make_room():
                accepted.close()
                continue
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection = Connection(self._server, self.shortcut, self._forget, self._count_buffers)
            connection.closing = self._closing
            opening = asyncio.create_task(self._open(connection, accepted, peer[0]))
            self._connections[connection] = opening
            if full and not self._closing:
                return  # The dropped connection's descriptor is closed only by the event loop.

    def _make_room(self) -> bool:
        """Drop the least useful connection, so that idle callers cannot lock the API server out."""
        _log.warning("too many connections", extra={"limit": self.limit})
        new = time.monotonic() - _NEXT_CALL
        least_useful = min(
            (connection for connection in self._connections if not connection.busy),
            key=lambda c: (c.used or c.idle_since > new, c.idle_since),
            default=None,
        )
        self.on_drop("limit")
        if least_useful is not None:
            self._drop(least_useful)
        return least_useful is not None

    def _count_buffers(self, connection: Connection, change: int) -> None:
        if not self.room.count_buffers(change) and change > 0 and connection in self._connections:
            _log.warning("no memory for a connection's buffers")
            self.on_drop("limit")
            self._drop(connection)

    async def _open(self, connection: Connection, accepted: socket.socket, peer: str) -> None:
        tls = {"ssl": self.context(), **_TLS_LIMITS} if self.context else {}
        try:
            await self._loop.connect_accepted_socket(lambda: connection, accepted, **tls)
        except OSError as error:
            self._forget(connection)
            if isinstance(error, ssl.SSLError):
                self.on_drop("handshake")
                cause = (error.reason or "unknown").lower().replace("_", " ")
                _log.warning("TLS handshake failed", extra={"cause": cause, "peer": peer})
            elif isinstance(error, ConnectionAbortedError):
                self.on_drop("slow")

    def _drop(self, connection: Connection) -> None:
        self._connections.pop(connection).cancel()
        if connection.transport is not None:
            connection.transport.abort()

    def _forget(self, connection: Connection) -> None:
        self._connections.pop(connection, None)
