"""The front's end of a fork server: the process that holds the converters and forks workers."""

import asyncio
import contextlib
import logging
import os
import resource
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Self

import msgspec

from convsvc.errors import ConvsvcError, DefinitionError
from convsvc.server.token_bucket import TokenBucket
from convsvc.worker import messages
from convsvc.worker.children import kill
from convsvc.worker.exits import Exited, as_line
from convsvc.worker.messages import Forked, LoadingSource, LoadPlan, LoadReport
from convsvc.worker.outcome import OUT_OF_MEMORY, describe_exit

_log = logging.getLogger(__name__)
_decode_event = msgspec.json.Decoder(messages.ForkServerEvent).decode

# Time for Python to start on a starved node.
_START_LIMIT = 60.0  # seconds
# Time for the supervisor to kill the processes below it.
_STOP_LIMIT = 10.0  # seconds
# These three allow debugging with print(), but not slowing the front down or filling a disk.
_OUTPUT_RATE = 100  # lines a second
_OUTPUT_BURST = 500  # lines
_LONGEST_LINE = 2000  # bytes


class ForkServer:
    def __init__(self, supervisor: subprocess.Popen[bytes], control: socket.socket) -> None:
        self.alive = True
        # The limit that its workers inherit.
        self.descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self.on_worker_exit: Callable[[int, int], None] = lambda pid, status: None
        self.on_exit: Callable[[], None] = lambda: None
        self._supervisor = supervisor
        self._control = control
        self._loading: asyncio.Queue[LoadingSource | LoadReport | Exited] = asyncio.Queue()
        self._forks: deque[asyncio.Future[int | None]] = deque()
        self._listening = asyncio.create_task(self._listen())
        self._relaying = asyncio.create_task(self._relay_output())

    @classmethod
    def start(cls) -> Self:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with theirs:
            try:
                # Not the event loop's own: each time that uvloop fails here, it leaks descriptors.
                supervisor = subprocess.Popen(
                    [sys.executable, "-P", "-u", "-m", "convsvc.worker", str(theirs.fileno())],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=[theirs.fileno()],
                    # A signal to the front's process group must not reach a call in flight.
                    start_new_session=True,
                )
            except OSError as error:
                ours.close()
                problem = f"cannot start the fork server: {error.strerror}"
                fix = "raise the limit on descriptors, processes or memory"
                raise ConvsvcError(problem, fix=fix) from error
        assert supervisor.stdin is not None
        os.set_blocking(supervisor.stdin.fileno(), False)
        return cls(supervisor, ours)

    async def load(self, plan: LoadPlan, limit: float) -> LoadReport:
        """Load the converters. DefinitionError names a source that hangs or ends the process."""
        source = None
        try:
            async with asyncio.timeout(_START_LIMIT) as timer:
                with contextlib.suppress(ConnectionError):  # An Exited event follows.
                    await asyncio.get_running_loop().sock_sendall(self._control, as_line(plan))
                while isinstance(event := await self._loading.get(), LoadingSource):
                    source = event.source
                    timer.reschedule(asyncio.get_running_loop().time() + limit)
        except TimeoutError:
            if source is None:
                raise ConvsvcError("the fork server did not start in time") from None
            problem = f"it did not load within {limit:g} s"
            fix = "do no slow work on import, or raise --load-timeout"
            raise DefinitionError(problem, fix=fix, file=source) from None
        if isinstance(event, LoadReport):
            return event
        ending = describe_exit(event.status)
        if source is None:
            raise ConvsvcError(f"the fork server {ending} as it started; see the log")
        if event.status == OUT_OF_MEMORY:
            problem = f"it {ending} while it was loading"
            raise DefinitionError(problem, fix=messages.USE_LESS_MEMORY, file=source)
        raise DefinitionError(f"it {ending} while it was loading.", file=source)

    async def fork(self, calls: int, page: int) -> int:
        """Return the pid of a new worker that has these descriptors, or raise OSError."""
        if not self.alive:
            raise OSError("the fork server has ended")
        socket.send_fds(self._control, [b"f"], [calls, page])
        forked: asyncio.Future[int | None] = asyncio.Future()
        self._forks.append(forked)
        if (pid := await forked) is None:
            raise OSError("the fork server could not fork")
        return pid

    async def close(self) -> None:
        """End the fork server, its workers and every process that they started."""
        self._mark_dead()
        self._listening.cancel()
        assert self._supervisor.stdin is not None
        self._supervisor.stdin.close()
        self._control.close()
        try:
            async with asyncio.timeout(_STOP_LIMIT):
                await self._relaying
                while self._supervisor.poll() is None:  # noqa: ASYNC110
                    await asyncio.sleep(0.005)
        except TimeoutError:
            kill(-self._supervisor.pid)

    async def _listen(self) -> None:
        # A report holds every sample, and so can be far longer than the default limit of a line.
        reader, writer = await asyncio.open_unix_connection(sock=self._control.dup(), limit=2**31)
        with contextlib.suppress(ConnectionError, msgspec.DecodeError), contextlib.closing(writer):
            async for line in reader:
                self._handle(_decode_event(line))
                # Let the caller of `fork` learn the pid before that worker's exit is reported.
                await asyncio.sleep(0)
        self._handle(Exited(None, 1))

    def _handle(self, event: messages.ForkServerEvent) -> None:
        if isinstance(event, Forked):
            self._answer_fork(event.pid)
        elif isinstance(event, Exited) and event.pid is not None:
            self.on_worker_exit(event.pid, event.status)
            if (pipe := self._supervisor.stdin) and not pipe.closed:
                with contextlib.suppress(BrokenPipeError):
                    pipe.write(b"x")  # The supervisor then kills the worker's orphans.
        else:
            self._loading.put_nowait(event)
            if isinstance(event, Exited):
                self._mark_dead()
                self.on_exit()

    def _mark_dead(self) -> None:
        self.alive = False
        while self._forks:
            self._answer_fork(None)

    def _answer_fork(self, pid: int | None) -> None:
        if self._forks and not (forked := self._forks.popleft()).cancelled():
            forked.set_result(pid)

    async def _relay_output(self) -> None:
        """Log what converters print. The pipe is always read, so that printing never blocks."""
        output = asyncio.StreamReader()
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(output), self._supervisor.stdout
        )
        with contextlib.closing(pipe):
            await _log_lines(output)


async def _log_lines(output: asyncio.StreamReader) -> None:
    permitted = TokenBucket(rate=_OUTPUT_RATE, burst=_OUTPUT_BURST)
    unfinished = b""
    while data := await output.read(2**16):
        lines, _, unfinished = (unfinished + data).rpartition(b"\n")
        unfinished = unfinished[:_LONGEST_LINE]
        for line in lines.split(b"\n", _OUTPUT_BURST) if lines else ():
            if not permitted.take(time.monotonic()):
                _log.warning("converters print too much; some lines are dropped")
                break
            _log_line(line)
    if unfinished:
        _log_line(unfinished)


def _log_line(line: bytes) -> None:
    _log.info("converter output", extra={"text": line[:_LONGEST_LINE].decode(errors="replace")})
