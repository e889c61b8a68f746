"""The front's end of one worker."""

import asyncio
import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable
from typing import cast

import msgspec
import psutil

from convsvc.server.scheduler.call import Call
from convsvc.server.workers.forkserver import Template
from convsvc.worker.messages import LENGTHS, Outcome, Result
from convsvc.worker.progress import Progress

_CONVERTED = (Result.SUCCESS, Result.QUARANTINED)
_decode_outcome = msgspec.msgpack.Decoder(Outcome).decode


class Worker(asyncio.Protocol):
    """Sends a worker one call at a time, and hands on its answers."""

    def __init__(
        self,
        on_answer: Callable[["Worker", Outcome, list[bytes]], None],
        on_hang_up: Callable[["Worker"], None],
    ) -> None:
        self.pid = 0
        self.served = 0
        self.idle_since = time.monotonic()
        self.first_memory = self.memory = 0
        self._on_answer = on_answer
        self._on_hang_up = on_hang_up
        self._cpu = 0.0
        self._unread = b""
        self._outcome: Outcome | None = None
        self._body: list[bytes] = []
        self._missing = 0

    async def start(self, template: Template, on_start: Callable[["Worker"], None]) -> None:
        """Have the process forked, or raise OSError. `on_start` comes before news of its end."""
        loop = asyncio.get_running_loop()
        forked: asyncio.Future[bool] = loop.create_future()

        def hear(pid: int | None) -> None:
            if not forked.cancelled():
                forked.set_result(pid is not None)
                if pid is not None:
                    self.pid = pid
                    on_start(self)

        with contextlib.ExitStack() as always, contextlib.ExitStack() as on_failure:
            ours, theirs = socket.socketpair()
            always.enter_context(theirs)
            await loop.connect_accepted_socket(lambda: self, ours)
            on_failure.callback(self._transport.abort)
            page = Progress.allocate()
            always.callback(os.close, page)
            self.progress = Progress(page)
            on_failure.callback(self.progress.close)
            template.fork(theirs.fileno(), page, hear)
            if not await forked:
                raise OSError("the template could not fork")
            on_failure.pop_all()

    def send(self, call: Call) -> None:
        """Hand the worker a call. A large body goes out as the chunks that came in."""
        note = msgspec.msgpack.encode(call.failed) if call.failed else b""
        start = LENGTHS.pack(len(note), call.size) + note
        if len(call.chunks) == 1:
            self._transport.write(start + call.chunks[0])
        else:
            self._transport.writelines([start, *call.chunks])

    def measure(self) -> float:
        """Bring `memory` up to date, and return the CPU seconds used since the last time."""
        before = self._cpu
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            self._cpu = max(before, sum(process.cpu_times()[:4]))
            self.memory = process.memory_info().rss
            self.first_memory = self.first_memory or self.memory
        return self._cpu - before

    def kill(self) -> None:
        """End the process and its group. No converter can catch or put off this signal."""
        # Both, in case the converter has left the group.
        for target in (-self.pid, self.pid):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(target, signal.SIGKILL)

    def close(self) -> None:
        """Free the front's side."""
        self._transport.abort()
        self.progress.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Keep the transport."""
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        """Tell the pool."""
        self._on_hang_up(self)

    def data_received(self, data: bytes) -> None:
        """Collect an answer. Each part has two lengths, an outcome if it is the last, and bytes."""
        if self._unread:
            data, self._unread = self._unread + data, b""
        start = 0
        while start < len(data):
            if not self._missing:
                end = start + LENGTHS.size
                note, size = LENGTHS.unpack_from(data, start) if len(data) >= end else (0, 0)
                if len(data) < end + note:
                    self._unread = data[start:]
                    return
                try:
                    self._outcome = _decode_outcome(data[end : end + note]) if note else None
                except msgspec.DecodeError:  # A converter has written to a descriptor of ours.
                    self._transport.abort()
                    return
                start, self._missing = end + note, size
            if piece := data[start : start + self._missing]:
                self._body.append(piece)
                self._missing -= len(piece)
                start += len(piece)
            if self._outcome is not None and not self._missing:
                outcome, body = self._outcome, self._body
                self._outcome, self._body = None, []
                self.served += 1
                # The parts that came before a failure are of no use.
                self._on_answer(self, outcome, body if outcome.result in _CONVERTED else [])
