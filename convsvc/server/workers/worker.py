"""The front's end of one worker."""

import asyncio
import contextlib
import socket
from collections.abc import Callable

import msgspec
import psutil

from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.workers.forkserver import ForkServer
from convsvc.worker.children import kill
from convsvc.worker.messages import LENGTHS, CallNote
from convsvc.worker.outcome import ReviewOutcome
from convsvc.worker.progress import ProgressPage

_decode_outcome = msgspec.msgpack.Decoder(ReviewOutcome).decode
# Is given the pid, the outcome and the pieces of the body.
_OnAnswer = Callable[[int, ReviewOutcome, list[bytes]], None]


class Worker(asyncio.Protocol):
    def __init__(self, on_answer: _OnAnswer, on_disconnect: Callable[["Worker"], None]) -> None:
        self.pid = 0
        self.memory = 0
        self._on_answer = on_answer
        self._on_disconnect = on_disconnect
        self._cpu = 0.0
        # By kind: the last CRD that was sent with a call.
        self._crds: dict[str, bytes] = {}
        self._unread = b""
        self._outcome: ReviewOutcome | None = None
        self._body: list[bytes] = []
        # The bytes of the present part that have not arrived yet.
        self._missing = 0

    async def start(self, fork_server: ForkServer) -> None:
        """Fork the process, or raise OSError."""
        loop = asyncio.get_running_loop()
        ours, theirs = socket.socketpair()
        with theirs, ProgressPage.allocate() as page:
            self.page = ProgressPage(page.fileno())
            # If the fork fails, closing `theirs` closes this transport too.
            self._transport, _ = await loop.connect_accepted_socket(lambda: self, ours)
            self.pid = await fork_server.fork(theirs.fileno(), page.fileno())

    def send(self, call: ReviewCall) -> None:
        """Hand the worker a call. A large body goes out as the chunks that came in."""
        note, crd = b"", None
        if call.crd is not self._crds.get(call.kind, b""):
            self._crds[call.kind], crd = call.crd, (call.kind, call.crd)
        if call.failed or call.guard or crd or call.wants_blueprint:
            blueprint_of = call.kind if call.wants_blueprint else ""
            note = msgspec.msgpack.encode(CallNote(call.failed, call.guard, crd, blueprint_of))
        start = LENGTHS.pack(len(note), call.size) + note
        if len(call.chunks) == 1:
            self._transport.write(start + call.chunks[0])
        else:
            self._transport.writelines([start, *call.chunks])

    def used_cpu(self) -> float:
        """Return the CPU seconds used since the last time."""
        before = self._cpu
        with contextlib.suppress(psutil.Error, OSError):
            self._cpu = max(before, sum(psutil.Process(self.pid).cpu_times()[:4]))
        return self._cpu - before

    def leaks_descriptors(self, limit: int) -> bool:
        with contextlib.suppress(psutil.Error, OSError):
            return 0 < limit < 2 * psutil.Process(self.pid).num_fds()
        return False

    def answer_size(self) -> int:
        """Return the bytes of the unfinished answer, which the front holds."""
        return sum(map(len, self._body))

    def kill(self) -> None:
        """End the process and its group. No converter can catch or put off this signal."""
        kill(-self.pid)
        kill(self.pid)  # A converter may have left the group.

    def close(self) -> None:
        self._body.clear()
        self._transport.abort()
        self.page.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_disconnect(self)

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
                except msgspec.DecodeError:  # A converter has written to the worker's socket.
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
                self._on_answer(self.pid, outcome, body)
