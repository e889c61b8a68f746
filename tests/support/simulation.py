"""The scheduler on a fake clock, with workers that only do what each object's script says."""

import heapq
import itertools
import signal
from typing import NamedTuple

from convsvc.engine.options import NO_STEP
from convsvc.errors import ObjectName
from convsvc.kube import review
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.scheduler.memory import MemoryBudget
from convsvc.server.scheduler.scheduler import (
    TICK,
    AllowMemory,
    AnswerCall,
    ForkWorker,
    KillWorker,
    Scheduler,
    SendCall,
    SetTimer,
)
from convsvc.worker.outcome import (
    Footprint,
    ReviewOutcome,
    ReviewResult,
    WorkerPosition,
)

START = 1000.0  # seconds on the scheduler's clock
FORK_TIME = 0.004  # seconds
MIB = 2**20


def scheduler_for(workers, limit=None):
    """A scheduler whose fork server takes 20 MiB, and whose workers may take 512 MiB."""
    budget = MemoryBudget(limit, 512 * MIB, workers)
    scheduler = Scheduler(budget, budget.sizes(Footprint(20 * MIB, 20 * MIB, 20 * MIB)))
    budget.claims.add(scheduler.claim)
    return scheduler, budget


class Attempt(NamedTuple):
    """What a worker does with a call: it answers after `seconds`, or else exits with `status`."""

    seconds: float = 0.001
    status: int | None = None
    # The author's function in which it spends that time, if any.
    step: int = NO_STEP
    # Whether it reads the call at all.
    reads: bool = True
    # The index of the object that it is converting, and how long the objects before it took.
    index: int = 0
    earlier: float = 0.0
    # The MiB that it allocates as soon as it may, and that a child process does without asking.
    allocates: int = 0
    child: int = 0


QUICK = Attempt()
HANGS = Attempt(float("inf"), step=0)
CRASHES = Attempt(status=-signal.SIGSEGV, step=0)


class Review(NamedTuple):
    """A call for the object `name` at `at` seconds. The name's first letter is its kind."""

    name: str
    at: float = 0.0
    # One for each time that a worker gets the call. The last repeats.
    attempts: tuple[Attempt, ...] = (QUICK,)
    large: bool = False
    quarantine: bool = False
    # The caller's own limit, if it is shorter than the budget.
    limit: float = float("inf")


class Simulation:
    """Runs reviews to their end. Every time in its records is in seconds from the start."""

    def __init__(self, reviews, *, workers=2, budget=2.0, until=120.0, memory_limit=None):
        self.scheduler, self._memory_budget = scheduler_for(workers, memory_limit)
        self.now = 0.0
        self.sent = []  # (time, name)
        self.answers = []  # (time, name, outcome)
        self.kills = []  # (time, cause)
        self.forks = []  # time
        self.most_workers = 0
        self.memory = {}  # Resident bytes by pid, for each live worker.
        self.most_allocated = 0  # MiB, by all running calls at once.
        self._attempt_of = {}
        self._extra, self._paused = {}, {}
        self._budget = budget
        self._events, self._order, self._pids = [], itertools.count(), itertools.count(1)
        self._reviews, self._attempts, self._running = {}, {}, {}
        self._measure()
        self._run(FORK_TIME)
        self.now, self.forks, self._epoch = 0.0, [], START + FORK_TIME
        for each in reviews:
            self._later(each.at, self._submit, each)
        self._run(until)

    _epoch = START

    def first_sent(self, name):
        """When a worker first got a call for this object, or None."""
        return next((time for time, sent in self.sent if sent == name), None)

    def results(self, name):
        """The time and result of each answer for this object."""
        return [(time, str(outcome.result)) for time, of, outcome in self.answers if of == name]

    def message(self, name):
        """The last Failure's message for this object."""
        return [str(outcome.failure) for _, of, outcome in self.answers if of == name][-1]

    def _later(self, delay, function, *arguments):
        heapq.heappush(self._events, (self.now + delay, next(self._order), function, arguments))

    def _run(self, until):
        while self._events and self._events[0][0] <= until:
            self.now, _, function, arguments = heapq.heappop(self._events)
            function(*arguments)

    def _tell(self, event, *arguments):
        for action in event(*arguments, self._epoch + self.now):
            match action:
                case SendCall(pid, call):
                    self._start(pid, call)
                case AnswerCall(call, outcome):
                    self.answers.append((self.now, self._reviews.pop(call).name, outcome))
                case KillWorker(pid, cause):
                    self.kills.append((self.now, cause))
                    self._running.pop(pid, None)
                    del self.memory[pid]
                    self._later(FORK_TIME, self.scheduler.gone, pid)
                case AllowMemory(pid, extra):
                    self._extra[pid] = extra
                    self._go_on(pid)
                case ForkWorker():
                    self.forks.append(self.now)
                    self._later(FORK_TIME, self._forked)
                case SetTimer():
                    self._later(TICK, self._tick)
        assert self._memory_budget.free() >= 0

    def _submit(self, each):
        kind = each.name[0].upper()
        obj = {"apiVersion": "a.io/v1", "kind": kind, "metadata": {"name": each.name}}
        body = review.request(f"uid-{next(self._order)}", [obj], "a.io/v2")
        size, now = len(body) + 2 * MIB * each.large, self._epoch + self.now
        deadline = now + min(self._budget, each.limit)
        call = ReviewCall(review.peek(body), [body], size, now, self._budget, deadline, kind)
        call.quarantine = each.quarantine
        self._reviews[call] = each
        self._attempts[call] = itertools.chain(each.attempts, itertools.repeat(each.attempts[-1]))
        self._tell(self.scheduler.submitted, call)

    def _start(self, pid, call):
        assert pid in self.memory, "a call went to a dead worker"
        assert pid not in self._running, "a call went to a busy worker"
        name, attempt = self._reviews[call].name, next(self._attempts[call])
        self.sent.append((self.now, name))
        skipped = call.failed.get(attempt.index, {})
        while attempt.step != NO_STEP and (attempt.step in skipped or NO_STEP in skipped):
            following = next(self._attempts[call])
            attempt = QUICK if following == attempt else following
        position, began = WorkerPosition(), self._epoch + self.now + attempt.earlier
        if attempt.reads:
            position = WorkerPosition(attempt.index, began, attempt.step, began)
        if attempt.step != NO_STEP:
            names = ObjectName(call.kind, "", name), "v1", "v2"
            position = WorkerPosition(*position[:4], "spec.job", *names)
        self._running[pid], self._attempt_of[pid] = position, attempt
        result = ReviewResult.QUARANTINED if call.failed else ReviewResult.SUCCESS
        self._paused[pid] = ReviewOutcome(result)
        self._go_on(pid)

    def _go_on(self, pid):
        if pid not in self._running or pid not in self._paused:
            return
        self.most_allocated = max(self.most_allocated, sum(map(self._allocated, self._running)))
        if self._allocated(pid) == (attempt := self._attempt_of[pid]).allocates:
            self._later(attempt.seconds, self._end, pid, attempt.status, self._paused.pop(pid))

    def _allocated(self, pid):
        """A worker pauses just past what it is allowed."""
        allowed = self.scheduler.sizes.resident - 20 * MIB + self._extra.get(pid, 0)
        return min(self._attempt_of[pid].allocates, allowed // MIB + 1)

    def _end(self, pid, status, outcome):
        if (position := self._running.pop(pid, None)) is None:
            return  # The scheduler has killed the worker.
        if status is None:
            self._tell(lambda _: self.scheduler.shrunk(pid, 20 * MIB))
            self._tell(self.scheduler.answered, pid, outcome, [b"{}"])
        else:
            del self.memory[pid]
            self.scheduler.gone(pid)
            self._tell(self.scheduler.exited, pid, status, position)

    def _forked(self):
        pid = next(self._pids)
        self.memory[pid] = 20 * MIB
        self.most_workers = max(self.most_workers, len(self.memory))
        self._tell(self.scheduler.forked, pid)

    def _tick(self):
        sizes = {pid: self._allocated(pid) + self._attempt_of[pid].child for pid in self._running}
        memory = {pid: (20 + size) * MIB for pid, size in sizes.items()}
        self._tell(self.scheduler.tick, dict(self._running), memory)

    def _measure(self):
        self._tell(self.scheduler.measured, self.memory.copy())
        self._later(1, self._measure)
