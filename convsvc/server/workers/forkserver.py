"""The front's end of a template: the process that holds the converters and forks workers."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Self

import msgspec

from convsvc.errors import ConvsvcError, DefinitionError
from convsvc.server.token_bucket import Allowance
from convsvc.worker.messages import (
    LENGTH,
    OUT_OF_MEMORY,
    Event,
    Exited,
    Forked,
    Loaded,
    Loading,
    Plan,
    frame,
)

_log = logging.getLogger(__name__)
_decode_event = msgspec.msgpack.Decoder(Event).decode

# For Python to start on a starved node, and for the keeper to clear up.
_START_LIMIT, _STOP_LIMIT = 60.0, 10.0
# Enough to debug with print(), and too little to slow the front down or fill a disk.
_LINES_A_SECOND, _LINES_AT_ONCE, _LONGEST_LINE = 100, 500, 2000


def describe_exit(status: int) -> str:
    """Say how a process ended, after a subject such as "the converter"."""
    if status == OUT_OF_MEMORY:
        return "ran out of memory"
    if status >= 0:
        return f"exited with status {status}"
    name = next((s.name for s in signal.Signals if s == -status), f"signal {-status}")
    return f"crashed with {name}"


class Template:
    """A running template, with the keeper above it."""

    def __init__(self, keeper: asyncio.subprocess.Process, control: socket.socket) -> None:
        self.alive = True
        self.on_worker_exit: Callable[[int, int], None] = lambda pid, status: None
        self._keeper = keeper
        self._control = control
        self._loading: asyncio.Queue[Loading | Loaded | Exited] = asyncio.Queue()
        self._forks: deque[Callable[[int | None], None]] = deque()
        self._listening = asyncio.create_task(self._listen())
        self._relaying = asyncio.create_task(self._relay_output())

    @classmethod
    async def start(cls) -> Self:
        """Start the processes; `load` tells them what to load."""
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with theirs:
            try:
                keeper = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-u", "-m", "convsvc.worker", str(theirs.fileno())),
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=asyncio.subprocess.STDOUT,
                    pass_fds=[theirs.fileno()],
                    # A signal to the front's process group must not reach a call in flight.
                    start_new_session=True,
                )
            except OSError as error:
                ours.close()
                raise ConvsvcError(f"cannot start a worker process: {error.strerror}") from error
        return cls(keeper, ours)

    async def load(self, plan: Plan, limit: float) -> Loaded:
        """Load the converters. DefinitionError names a source that hangs or ends the template."""
        source = None
        try:
            async with asyncio.timeout(_START_LIMIT) as timer:
                with contextlib.suppress(ConnectionError):  # Then an event says how it ended.
                    await asyncio.get_running_loop().sock_sendall(self._control, frame(plan))
                while isinstance(event := await self._loading.get(), Loading):
                    source = event.source
                    timer.reschedule(asyncio.get_running_loop().time() + limit)
        except TimeoutError:
            if source is None:
                raise ConvsvcError("the worker process did not start in time") from None
            problem = (
                f"it did not load within {limit:g} s. "
                "Fix: do no slow work on import, or raise --load-timeout."
            )
            raise DefinitionError(problem, file=source) from None
        if isinstance(event, Loaded):
            return event
        ending = describe_exit(event.status)
        if source is None:
            raise ConvsvcError(f"the worker process {ending} as it started; see the log")
        raise DefinitionError(f"it {ending} while it was loading.", file=source)

    def fork(self, calls: int, page: int, done: Callable[[int | None], None]) -> None:
        """Ask for a worker with these descriptors. `done` gets its id, or None if there is none."""
        if not self.alive:
            raise OSError("the template has ended")
        socket.send_fds(self._control, [b"f"], [calls, page])
        self._forks.append(done)

    async def close(self) -> None:
        """End the template, its workers and all that they started."""
        self._lose()
        self._listening.cancel()
        assert self._keeper.stdin is not None
        self._keeper.stdin.close()
        try:
            await asyncio.wait([self._listening])
            self._control.close()
            await asyncio.wait_for(asyncio.gather(self._keeper.wait(), self._relaying), _STOP_LIMIT)
        except TimeoutError:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._keeper.pid, signal.SIGKILL)

    async def _listen(self) -> None:
        loop = asyncio.get_running_loop()
        received = bytearray()
        with contextlib.suppress(ConnectionError, msgspec.DecodeError):
            while data := await loop.sock_recv(self._control, 2**16):
                received += data
                while len(received) >= LENGTH.size:
                    end = LENGTH.size + LENGTH.unpack_from(received)[0]
                    if len(received) < end:
                        break
                    self._handle(_decode_event(received[LENGTH.size : end]))
                    del received[:end]
        self._handle(Exited(None, 1))

    def _handle(self, event: Event) -> None:
        if isinstance(event, Forked):
            if self._forks:
                self._forks.popleft()(event.pid)
        elif isinstance(event, Exited) and event.pid is not None:
            self.on_worker_exit(event.pid, event.status)
            if (lifeline := self._keeper.stdin) and not lifeline.is_closing():
                lifeline.write(b"x")
        else:
            self._loading.put_nowait(event)
            if isinstance(event, Exited):
                self._lose()

    def _lose(self) -> None:
        self.alive = False
        while self._forks:
            self._forks.popleft()(None)

    async def _relay_output(self) -> None:
        """Log what converters print. It is always read, so that printing never blocks them."""
        assert self._keeper.stdout is not None
        allowance = Allowance(_LINES_A_SECOND, _LINES_AT_ONCE)
        unfinished = b""
        while data := await self._keeper.stdout.read(2**16):
            lines, _, unfinished = (unfinished + data).rpartition(b"\n")
            unfinished = unfinished[:_LONGEST_LINE]
            for line in lines.split(b"\n", _LINES_AT_ONCE) if lines else ():
                if not allowance.take(time.monotonic()):
                    _log.warning("converters print too much; some lines are dropped")
                    break
                _log_line(line)
        if unfinished:
            _log_line(unfinished)


def _log_line(line: bytes) -> None:
    _log.info("converter output", extra={"text": line[:_LONGEST_LINE].decode(errors="replace")})
