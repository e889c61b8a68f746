"""The workers of one fork server: tells the scheduler each event, and performs its actions."""

import asyncio
import logging
import time
from collections.abc import Callable

from convsvc.server.scheduler import scheduler
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.scheduler.memory import MemoryBudget, WorkerSizes
from convsvc.server.telemetry.metrics import Metrics
from convsvc.server.workers.families import Families
from convsvc.server.workers.forkserver import ForkServer
from convsvc.server.workers.worker import Worker
from convsvc.worker.children import kill
from convsvc.worker.outcome import OUT_OF_MEMORY, ReviewOutcome, describe_exit

_log = logging.getLogger(__name__)

# A reload lets extra workers go first for this long, since healthy kinds may need them. It then
# insists, since it may be what corrects the stuck calls.
_YIELD_FOR = 30.0  # seconds

# A shorter call is not measured, since that would slow ordinary calls down.
_MEASURE_AFTER = 0.005  # seconds

# Is given a review's outcome and, unless it failed, the pieces of its answer's body.
OnAnswer = Callable[[ReviewOutcome, list[bytes]], None]


async def claim(budget: MemoryBudget, size: Callable[[], int]) -> None:
    """Claim memory for a new generation, and wait until calls have left it."""
    budget.wanted, insist_at = size(), time.monotonic() + _YIELD_FOR
    while budget.free() < budget.wanted and time.monotonic() < insist_at:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    budget.wanted = 0
    budget.claims.add(size)
    while budget.free() < 0:  # noqa: ASYNC110
        await asyncio.sleep(0.05)


class WorkerPool:
    def __init__(
        self, fork_server: ForkServer, budget: MemoryBudget, sizes: WorkerSizes, metrics: Metrics
    ) -> None:
        self.scheduler = scheduler.Scheduler(budget, sizes)
        self._budget = budget
        self._families = Families()
        # Removed workers whose memory counts until their last process has gone.
        self._ending: set[int] = set()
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
        await claim(self._budget, self.scheduler.claim)
        self.measure()
        await asyncio.gather(*self._forking)

    def submit(self, call: ReviewCall, on_answer: OnAnswer) -> None:
        """Take a call. `on_answer` is called once, by the deadline, whatever happens."""
        self._unanswered[call] = on_answer
        self._perform(self.scheduler.submitted(call, time.monotonic()))

    def measure(self) -> None:
        """Measure the workers, so that the scheduler can replace or add some."""
        self._metrics.worker_cpu.inc(sum(worker.used_cpu() for worker in self.workers.values()))
        self._look_at_families()
        memory = self._families.resident(self.workers)
        for pid, worker in self.workers.items():
            worker.memory = memory[pid]
        if memory:
            self.had_workers = time.monotonic()
        limit = self.fork_server.descriptors
        leaking = [pid for pid, worker in self.workers.items() if worker.leaks_descriptors(limit)]
        self._perform(self.scheduler.measured(memory, time.monotonic(), leaking))

    def hand_over(self, successor: "WorkerPool") -> None:
        """Give the waiting calls to another pool, as this one can fork no worker for them."""
        for call in self.scheduler.queue.take_all():
            successor.submit(call, self._unanswered.pop(call))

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
        self._budget.claims.discard(self.scheduler.claim)

    def _perform(self, actions: scheduler.Actions) -> None:
        for action in actions:
            if type(action) is scheduler.SendCall:
                self.workers[action.pid].send(action.call)
            elif type(action) is scheduler.AnswerCall:
                self._unanswered.pop(action.call)(action.outcome, action.body)
            elif type(action) is scheduler.SetTimer:
                self._timer = asyncio.get_running_loop().call_later(scheduler.TICK, self._tick)
            elif type(action) is scheduler.AllowMemory:
                self.workers[action.pid].page.allow(action.extra)
            elif type(action) is scheduler.KillWorker:
                self._metrics.worker_cpu.inc(self.workers[action.pid].used_cpu())
                self.workers[action.pid].kill()
                self._remove(action.pid, action.cause)
            else:
                self._forking.add(task := asyncio.create_task(self._fork()))
                task.add_done_callback(self._forking.discard)

    def _tick(self) -> None:
        busy, now = self.scheduler.busy, time.monotonic()
        slow = [pid for pid, (_, call) in busy.items() if now - call.started >= _MEASURE_AFTER]
        if slow or self._ending:
            self._look_at_families()
        sizes = self._families.resident(slow) if slow else {}
        memory = {pid: size + self.workers[pid].answer_size() for pid, size in sizes.items()}
        positions = {pid: self.workers[pid].page.read() for pid in busy}
        self._perform(self.scheduler.tick(positions, memory, now))

    def _look_at_families(self) -> None:
        self._families.look(self.workers.keys() | self._ending)
        for worker in list(self._ending):
            # The supervisor would kill orphans too, but only after they had grown for a while.
            for pid in (members := self._families.members(worker)):
                kill(pid)
            if not members:
                self._ending.remove(worker)
                self.scheduler.gone(worker)

    def _answered(self, pid: int, outcome: ReviewOutcome, body: list[bytes]) -> None:
        if self.scheduler.extra.get(pid):
            self._perform(self.scheduler.shrunk(pid, self._families.resident([pid])[pid]))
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
        self._ending.add(pid)
        self._look_at_families()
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
