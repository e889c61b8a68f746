"""The workers of one fork server: tells the scheduler each event, and performs its actions."""

import asyncio
import logging
import time
from collections.abc import Callable

from convsvc.server.scheduler import scheduler
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.settings import Settings
from convsvc.server.telemetry.metrics import Metrics
from convsvc.server.workers.forkserver import ForkServer
from convsvc.server.workers.worker import Worker
from convsvc.worker.outcome import OUT_OF_MEMORY, ReviewOutcome, describe_exit

_log = logging.getLogger(__name__)

# Is given a review's outcome and, unless it failed, the pieces of its answer's body.
OnAnswer = Callable[[ReviewOutcome, list[bytes]], None]


class WorkerPool:
    def __init__(self, fork_server: ForkServer, settings: Settings, metrics: Metrics) -> None:
        self.scheduler = scheduler.Scheduler(settings.worker_count, settings.worker_memory)
        self.workers: dict[int, Worker] = {}
        self._unanswered: dict[ReviewCall, OnAnswer] = {}
        self.fork_server = fork_server
        # When `measure` last found any worker.
        self.had_workers = time.monotonic()
        self._metrics = metrics
        self._forking: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        fork_server.on_worker_exit = self._exited

    async def start(self) -> None:
        self.measure()
        await asyncio.gather(*self._forking)

    def submit(self, call: ReviewCall, on_answer: OnAnswer) -> None:
        """Take a call. `on_answer` is called once, by the deadline, whatever happens."""
        self._unanswered[call] = on_answer
        self._perform(self.scheduler.submitted(call, time.monotonic()))

    def measure(self) -> None:
        """Measure the workers, so that the scheduler can replace or add some."""
        self._metrics.worker_cpu.inc(sum(worker.measure() for worker in self.workers.values()))
        memory = {pid: worker.memory for pid, worker in self.workers.items()}
        if memory:
            self.had_workers = time.monotonic()
        self._perform(self.scheduler.measured(memory, time.monotonic()))

    async def retire(self) -> None:
        """Close once every call is answered, which is by its deadline at the latest."""
        try:
            while self._unanswered:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        finally:
            await self.close()

    async def close(self) -> None:
        for pending in filter(None, (self._timer, *self._forking)):
            pending.cancel()
        self._perform([scheduler.KillWorker(pid, None) for pid in self.workers])
        await self.fork_server.close()

    def _perform(self, actions: scheduler.Actions) -> None:
        for action in actions:
            if type(action) is scheduler.SendCall:
                self.workers[action.pid].send(action.call)
            elif type(action) is scheduler.AnswerCall:
                self._unanswered.pop(action.call)(action.outcome, action.body)
            elif type(action) is scheduler.SetTimer:
                self._timer = asyncio.get_running_loop().call_later(scheduler.TICK, self._tick)
            elif type(action) is scheduler.KillWorker:
                self._metrics.worker_cpu.inc(self.workers[action.pid].measure())
                self.workers[action.pid].kill()
                self._remove(action.pid, action.cause)
            else:
                self._forking.add(task := asyncio.create_task(self._fork()))
                task.add_done_callback(self._forking.discard)

    def _tick(self) -> None:
        positions = {pid: self.workers[pid].page.read() for pid in self.scheduler.busy}
        self._perform(self.scheduler.tick(positions, time.monotonic()))

    def _answered(self, pid: int, outcome: ReviewOutcome, body: list[bytes]) -> None:
        self._perform(self.scheduler.answered(pid, outcome, body, time.monotonic()))

    def _disconnected(self, worker: Worker) -> None:
        """Make sure that the worker dies. The fork server then reports its exit status."""
        if self.workers.get(worker.pid) is worker:
            worker.kill()
            self.scheduler.disconnected(worker.pid)

    def _exited(self, pid: int, status: int) -> None:
        if pid not in self.workers:
            return
        if pid not in self.scheduler.busy:
            _log.warning("an idle worker ended", extra={"cause": f"it {describe_exit(status)}"})
        position = self.workers[pid].page.read()
        self._remove(pid, "memory" if status == OUT_OF_MEMORY else "crash")
        self._perform(self.scheduler.exited(pid, status, position, time.monotonic()))

    def _remove(self, pid: int, cause: str | None) -> None:
        self.workers.pop(pid).close()
        if cause is not None:
            self._metrics.worker_restarts.labels(cause).inc()

    async def _fork(self) -> None:
        worker = Worker(self._answered, self._disconnected)
        try:
            await worker.start(self.fork_server)
            self.workers[worker.pid] = worker
        except OSError as error:
            if self.fork_server.alive:  # The reload reports the end of the fork server.
                _log.error("a worker could not be started", extra={"cause": str(error)})
        self._perform(self.scheduler.forked(worker.pid or None, time.monotonic()))
