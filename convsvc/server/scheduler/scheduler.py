"""The decisions about calls and workers. An event and the time go in, and actions come out.

Isolation. Calls get a worker first come, first served, with these exceptions:

1. Kinds that have calls waiting take turns, so that none waits for another's backlog.
2. The last free worker goes only to a kind that has no worker, and to a large call only after that
   call has waited 0.25 s.
3. For each call that is large or in an author's code after 20 ms, or still running after 0.25 s,
   another worker is forked, up to 12. An extra worker goes after 5 s of idleness.
4. One kind may hold four extra workers, each with a different object. Six are kept for kinds that
   have no worker, so it takes at least eight stuck kinds to hold up another.
5. A call that runs on after its answer gives way to a waiting call of its kind.
6. After 20 crashes in a row, a kind is slowed to ten crashes a second.

Deadlines. Every call is answered by its deadline, and:

7. Its object is blamed, and its worker killed, only after nine tenths of its budget in a worker.
   A call that lost its time in the queue is not blamed, nor is an object that follows slow ones.
8. A blamed object is refused at once for 10 s, since the API server asks ten times a second.
9. A call is retried if its worker ended before it read the call, or had answered earlier calls.
10. With quarantine, a step has half of the budget, and is then left out for that object for 60 s.

Memory. Extra workers and extra memory are given only while the budget of `memory.py` has room, and:

11. A call runs within its worker's allowance, and a large one gets extra memory for its size.
12. A call that outgrows that, with its children and its answer, gets more as it runs. If there is
    no room it is hungry: its worker is killed, and it runs again when there is.
13. A kind that has extra memory gets more only if enough is left for another kind's hungry call.
14. An object is blamed only if it outgrows all that a worker can get.
"""

from collections.abc import Container, Mapping

import msgspec

from convsvc.engine.options import NO_STEP
from convsvc.server.scheduler import faults
from convsvc.server.scheduler.call import LARGE, ReviewCall
from convsvc.server.scheduler.memory import MemoryBudget, WorkerSizes
from convsvc.server.scheduler.queue import EXTRA_WORKERS, CallQueue, Lane
from convsvc.server.token_bucket import TokenBucket
from convsvc.worker.outcome import NOWHERE, OUT_OF_MEMORY, ReviewOutcome, WorkerPosition

# The period of the one timer that all calls share. Forking for a call that is stuck for one tick
# keeps other calls within Kubernetes' target of 50 ms.
TICK = 0.02  # seconds
# Any call that runs this long is stuck. A worker waits far less for the CPU, short of overload.
_SURELY_STUCK = 0.25  # seconds
# A tick this late means that the front itself was held up, and answers may be waiting to be read.
_LATE_TICK = 0.25  # seconds
# The share of its budget that a call must have spent in a worker before it is blamed.
_BLAME_SHARE = 0.9
# With quarantine, the share of the budget for a step that hangs.
_FIRST_STEP_SHARE = 0.5
# The share for a second such step of the same object. The rest is for converting without them.
_SECOND_STEP_SHARE = 0.25
# An idle extra worker stays this long, because the trouble that needed it tends to come back.
_KEEP_EXTRA_FOR = 5.0  # seconds
# A large review's extra memory: for its body, its answer, and the index of its objects.
_MEMORY_FOR_SIZE = 2.5  # bytes a byte
# A call that outgrows its memory gets this much of what it holds, and a further allowance.
_ROOM_TO_GROW = 1.25


class SendCall(msgspec.Struct, gc=False):
    pid: int
    call: ReviewCall


class AnswerCall(msgspec.Struct, gc=False):
    """Answer a call. This happens exactly once for each."""

    call: ReviewCall
    outcome: ReviewOutcome
    body: list[bytes]


class KillWorker(msgspec.Struct, gc=False):
    """Kill a worker. `cause` labels the restart metric, and is None if no replacement is needed."""

    pid: int
    cause: str | None


class AllowMemory(msgspec.Struct, gc=False):
    """Tell a worker how many bytes it may take beyond its allowance."""

    pid: int
    extra: int


class ForkWorker(msgspec.Struct, gc=False):
    """Fork a worker, and report the result with `forked`."""


class SetTimer(msgspec.Struct, gc=False):
    """Call `tick` after `TICK` seconds."""


Actions = list[SendCall | AnswerCall | KillWorker | AllowMemory | ForkWorker | SetTimer]


class _WorkerState(msgspec.Struct):
    idle_since: float
    # Whether it has answered a call.
    used: bool = False
    # Its resident bytes when they were first measured.
    first_memory: int = 0


class Scheduler:
    """Schedules calls on the budget's workers and a spare, and on more while calls are stuck."""

    def __init__(self, budget: MemoryBudget, sizes: WorkerSizes) -> None:
        self.queue = CallQueue(budget.workers, self._has_memory, self._affordable)
        self.sizes = sizes
        # The last pid is used first, so that its caches are warm and the spare stays unused.
        self.idle: list[int] = []
        self.busy: dict[int, tuple[Lane, ReviewCall]] = {}
        self.starting = 0
        self._workers: dict[int, _WorkerState] = {}
        # The busy workers that the last tick found stuck.
        self._stuck: set[int] = set()
        self._usual_size = budget.workers + 1
        self._budget = budget
        # By pid: the extra memory that a worker has. An ended one keeps it until it has gone.
        self.extra: dict[int, int] = {}
        self._faults = faults.FaultMemory(sizes.cap)
        # A backstop for workers that die as they start. Each kind's limit on crashes is far lower.
        self._forks = TokenBucket(rate=50, burst=100)
        self._timer_set_at: float | None = None
        self._skipped_a_tick = False
        self._actions: Actions = []

    def claim(self) -> int:
        """Return the bytes that are promised to the fork server and its workers."""
        workers = max(len(self._workers) + self.starting, self._usual_size)
        return self.sizes.parents + workers * self.sizes.worker + sum(self.extra.values())

    def submitted(self, call: ReviewCall, now: float) -> Actions:
        call.queued = now
        if (remembered := self._faults.recall(call, now)) is not None:
            self._answer(call, remembered, [])
        else:
            self.queue.add(call)
            self._dispatch(now)
            if self._timer_set_at is None:
                self._set_timer(now)
        return self._take_actions()

    def answered(self, pid: int, outcome: ReviewOutcome, body: list[bytes], now: float) -> Actions:
        if pid in self.busy:
            lane, call = self._release(pid)
            worker = self._workers[pid]
            worker.idle_since, worker.used = now, True
            if not lane.large:
                lane.recent_durations.append(now - call.started)
            self.idle.append(pid)
            self._answer(call, outcome, body)
            if self.queue.waiting:
                self._dispatch(now)
        return self._take_actions()

    def shrunk(self, pid: int, resident: int) -> Actions:
        """A worker with extra memory has been measured as it answered."""
        self._take_back(pid, resident)
        return self._take_actions()

    def forked(self, pid: int | None, now: float) -> Actions:
        """A worker has started. With no `pid` the fork failed, and a later event asks again."""
        self.starting -= 1
        if pid is not None:
            self._workers[pid] = _WorkerState(now)
            self.idle.insert(0, pid)
            self._dispatch(now)
        return self._take_actions()

    def disconnected(self, pid: int) -> None:
        """A worker can take no more calls. `exited` follows."""
        if pid in self.idle:
            self.idle.remove(pid)

    def exited(self, pid: int, status: int, at: WorkerPosition, now: float) -> Actions:
        """A worker has ended that the scheduler did not kill."""
        self.disconnected(pid)
        if pid in self.busy:
            self._judge_end(pid, status, at, now)
        del self._workers[pid]
        self._serve_the_queue(now)
        return self._take_actions()

    def gone(self, pid: int) -> None:
        """An ended worker and its children have gone, and the kernel has their memory back."""
        self.extra.pop(pid, None)

    def tick(
        self, positions: Mapping[int, WorkerPosition], memory: Mapping[int, int], now: float
    ) -> Actions:
        """The timer has run out. Each busy worker has a position, and each slow one a size."""
        assert self._timer_set_at is not None
        late = now - self._timer_set_at > _LATE_TICK
        self._timer_set_at = None
        if self.busy or self.queue.waiting:
            self._set_timer(now)
        # Skip a late tick, so that waiting answers are read first, but never two in a row.
        self._skipped_a_tick = late and not self._skipped_a_tick
        for pid, size in memory.items():
            if self._is_too_large(pid, size):
                self._grow_or_stop(pid, size, positions[pid], now)
        if not self._skipped_a_tick:
            for pid, (_, call) in list(self.busy.items()):
                if now - call.started >= TICK or now >= call.deadline:
                    self._check_running(pid, call, positions[pid], now)
            self._serve_the_queue(now)
        return self._take_actions()

    def measured(
        self, memory: Mapping[int, int], now: float, leaking: Container[int] = ()
    ) -> Actions:
        """Each second: each worker's resident bytes, and the workers that leak descriptors."""
        self._faults.forget_old(now)
        short = self._unwanted() < self.sizes.most_extra + self.sizes.worker
        for pid, worker in list(self._workers.items()):
            worker.first_memory = worker.first_memory or memory[pid]
            if pid not in self.idle:
                continue
            self._take_back(pid, memory[pid])
            # Replace a leaking worker between calls, before it hits its limit in an innocent one.
            leaks = pid in leaking or memory[pid] > (self.sizes.cap + worker.first_memory) / 2
            if leaks or self._is_too_large(pid, memory[pid]) or (short and self.extra.get(pid)):
                self._kill(pid, "recycled")
            elif len(self.idle) > self._usual_size and (
                short or now - worker.idle_since > _KEEP_EXTRA_FOR
            ):
                self._kill(pid, None)
        self._replenish(now)
        return self._take_actions()

    def _dispatch(self, now: float) -> None:
        queue, idle = self.queue, self.idle
        while queue.waiting and idle and (turn := queue.take(len(idle), len(self.busy), now)):
            lane, call = turn
            call.waited += now - call.queued
            # Shed a call that cannot finish in time, to leave the worker to a call that can.
            if call.waited and now + min(lane.recent_durations) > call.deadline:
                self._answer(call, faults.shed(call), [])
                continue
            pid = idle.pop(0 if call.retries or call.hunger else -1)  # The newest for a retry.
            if lane.large:
                self._give(pid, call, self.extra.get(pid, 0) + self._needs(call))
            call.started = now
            self.busy[pid] = turn
            lane.running.append(call)
            self._actions.append(SendCall(pid, call))

    def _needs(self, call: ReviewCall) -> int:
        return call.hunger or min(int(call.size * _MEMORY_FOR_SIZE), self.sizes.most_extra)

    def _has_memory(self, call: ReviewCall) -> bool:
        return self._has_room(call, self._needs(call))

    def _has_room(self, call: ReviewCall, more: int) -> bool:
        others = [c.kind for _, c in self.busy.values() if c.has_extra and c is not call]
        # The call will count as stuck, and the worker that is forked for that needs room too.
        kept = (call.kind in others) * self.sizes.most_extra + bool(others) * self.sizes.worker
        return not more or self._unwanted() >= more + kept

    def _unwanted(self) -> int:
        return self._budget.free() - self._budget.wanted

    def _affordable(self) -> int:
        extra = max(len(self._workers) + self.starting - self._usual_size, 0)
        return max(extra + self._unwanted() // self.sizes.worker, 0)

    def _give(self, pid: int, call: ReviewCall, extra: int) -> None:
        call.has_extra = True
        self._allow(pid, min(extra, self.sizes.most_extra))

    def _take_back(self, pid: int, resident: int) -> None:
        """Leave a worker the extra memory that it still uses, as for a cache or an import."""
        if extra := self.extra.get(pid):
            needed = resident + self._budget.allowance // 2 - self.sizes.resident
            self._allow(pid, max(min(needed, extra), 0))

    def _allow(self, pid: int, extra: int) -> None:
        self.extra[pid] = extra
        self._actions.append(AllowMemory(pid, extra))

    def _is_too_large(self, pid: int, resident: int) -> bool:
        return resident > self.sizes.resident + self.extra.get(pid, 0)

    def _grow_or_stop(self, pid: int, size: int, at: WorkerPosition, now: float) -> None:
        (lane, call), most = self.busy[pid], self.sizes.most_extra
        over = size - self.sizes.resident
        wanted = min(int(over * _ROOM_TO_GROW) + self._budget.allowance, most)
        if over > most:
            self._judge_end(pid, OUT_OF_MEMORY, at, now)
            self._kill(pid, "memory")
        elif self._has_room(call, wanted - self.extra.get(pid, 0)):
            self._give(pid, call, wanted)
        else:
            lane.crashes.spend(now)
            self._kill(pid, "memory")
            call.hunger = most if call.hunger else wanted  # No call is stopped a third time.
            self._answer_or_retry(call, None, now)

    def _judge_end(self, pid: int, status: int, at: WorkerPosition, now: float) -> None:
        lane, call = self._release(pid)
        lane.crashes.spend(now)
        used = self._workers[pid].used
        self._answer_or_retry(call, self._faults.crashed(call, at, status, used, now), now)

    def _check_running(self, pid: int, call: ReviewCall, at: WorkerPosition, now: float) -> None:
        ran = now - call.started
        # A small call outside an author's code only lacks CPU, and a fork would make that worse.
        if ran >= _SURELY_STUCK or call.size > LARGE or at.step != NO_STEP:
            self._stuck.add(pid)
        unread = at.object_index == NOWHERE and call.size <= LARGE
        if unread and not call.retries and ran >= call.budget / 2:
            # The worker has not even begun, so it is at fault, and there is time to try another.
            call.retries += 1
            self._kill(pid, "timeout")
            self._answer_or_retry(call, None, now)
        elif (limit := _exceeded_limit(call, at, now)) is not None:
            self._kill(pid, "timeout")
            self._answer_or_retry(call, self._faults.timed_out(call, at, limit, now), now)
        elif now >= call.deadline and not call.answered:
            # The worker runs on: it is spared if it finishes, and the object is blamed if not.
            self._answer(call, faults.out_of_time(call, at, now), [])

    def _serve_the_queue(self, now: float) -> None:
        """Answer the waiting calls that are due or known to fail; find workers for the rest."""

        def settled(call: ReviewCall) -> bool:
            if (remembered := self._faults.recall(call, now)) is not None:
                self._answer(call, remembered, [])
            elif now >= call.deadline:
                call.waited += now - call.queued
                self._answer(call, faults.shed(call), [])
            return call.answered

        self.queue.remove_if(settled)
        self._dispatch(now)
        self._replenish(now)
        if self.queue.waiting and not self.starting:
            self._preempt(now)

    def _preempt(self, now: float) -> None:
        """Kill one call that is answered already, without blame, if it holds up its own kind."""
        for pid, (lane, call) in self.busy.items():
            waiting = lane.next_other() if call.answered and not lane.large else None
            # Preempt only for a call with half of its deadline left. Under overload we would
            # otherwise kill every worker in turn.
            if waiting and TICK < now - waiting.queued < waiting.deadline - now:
                self._kill(pid, "timeout")
                self._dispatch(now)
                self._replenish(now)
                return

    def _replenish(self, now: float) -> None:
        wanted = self._usual_size + min(len(self._stuck), EXTRA_WORKERS)
        while (workers := len(self._workers) + self.starting) < wanted:
            has_room = workers < self._usual_size or self._budget.free() >= self.sizes.worker
            if not (has_room and self._forks.take(now)):
                return
            self.starting += 1
            self._actions.append(ForkWorker())

    def _answer_or_retry(self, call: ReviewCall, outcome: faults.Verdict, now: float) -> None:
        if outcome is not None:
            self._answer(call, outcome, [])
        elif not call.answered:
            call.queued, call.has_extra = now, False
            self.queue.add(call, first=True)

    def _answer(self, call: ReviewCall, outcome: ReviewOutcome, body: list[bytes]) -> None:
        if not call.answered:
            call.answered = True
            self._actions.append(AnswerCall(call, outcome, body))

    def _release(self, pid: int) -> tuple[Lane, ReviewCall]:
        lane, call = turn = self.busy.pop(pid)
        lane.running.remove(call)
        self._stuck.discard(pid)
        return turn

    def _kill(self, pid: int, cause: str | None) -> None:
        if pid in self.busy:
            self._release(pid)
        self.disconnected(pid)
        del self._workers[pid]
        self._actions.append(KillWorker(pid, cause))

    def _set_timer(self, now: float) -> None:
        self._timer_set_at = now
        self._actions.append(SetTimer())

    def _take_actions(self) -> Actions:
        actions, self._actions = self._actions, []
        return actions


def _exceeded_limit(call: ReviewCall, at: WorkerPosition, now: float) -> float | None:
    """Return the limit in seconds for which a running call must be killed now, if there is one."""
    if call.quarantine and at.step != NO_STEP:
        share = _SECOND_STEP_SHARE if at.object_index in call.failed else _FIRST_STEP_SHARE
        if now - at.step_began >= call.budget * share:
            return call.budget * share
    if now >= call.deadline and now - call.started >= call.budget * _BLAME_SHARE:
        return call.budget
    return None
