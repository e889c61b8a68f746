"""The workers of one template: keeping them busy, holding each call to its deadline, replacing."""

import asyncio
import logging
import time
from collections.abc import Callable

from convsvc.engine.run import NO_STEP
from convsvc.server.scheduler import faults
from convsvc.server.scheduler.call import LARGE, Answer, Call
from convsvc.server.scheduler.queue import EXTRA_WORKERS, Lane, Queue
from convsvc.server.telemetry.metrics import Metrics
from convsvc.server.token_bucket import Allowance
from convsvc.server.workers.forkserver import Template, describe_exit
from convsvc.server.workers.worker import Worker
from convsvc.worker.messages import OUT_OF_MEMORY, Outcome
from convsvc.worker.progress import NOWHERE

_log = logging.getLogger(__name__)

# One timer for all calls is cheaper than one each. For a call that is stuck for a whole tick
# another worker is forked, which keeps the others within Kubernetes' 50 ms target.
_TICK = 0.02
# Far longer than a worker waits for the CPU, unless the machine is badly overloaded.
_SURELY_STUCK = 0.25
# A tick this late means that the front itself was held up, and answers may be waiting to be read.
_LATE_TICK = 0.25
# A call is blamed only when it has had nearly all of its time to itself.
_FAIR_SHARE = 0.9
# With quarantine, the share of the time for a step that hangs and for a second one of the same
# object. The rest is for converting without them.
_FIRST_STEP_SHARE, _SECOND_STEP_SHARE = 0.5, 0.25
# A backstop for workers that die as they start. Crashes are limited for each kind, well below it.
_FORKS_A_SECOND, _FORKS_AT_ONCE = 50, 100
# Trouble tends to come back, so an extra worker stays for a while.
_KEEP_EXTRA_FOR = 5.0


class Pool:
    """`workers` processes and a spare, and more while calls are stuck."""

    def __init__(self, template: Template, workers: int, memory: int, metrics: Metrics) -> None:
        self.queue = Queue(workers)
        # The last is used first, so that its caches are warm and the spare stays fresh.
        self.idle: list[Worker] = []
        self.busy: dict[Worker, tuple[Lane, Call]] = {}
        self.starting: set[asyncio.Task[None]] = set()
        self._template = template
        self._size = workers + 1
        self._memory = memory
        self._metrics = metrics
        self._faults = faults.Faults(memory)
        self._forks = Allowance(_FORKS_A_SECOND, _FORKS_AT_ONCE)
        self._by_pid: dict[int, Worker] = {}
        self._timer: asyncio.TimerHandle | None = None
        template.on_worker_exit = self._exited

    async def start(self) -> None:
        """Fork the first workers."""
        self._replenish(time.monotonic())
        await asyncio.gather(*self.starting)

    async def convert(self, lane: Lane, call: Call) -> Answer:
        """Submit a call and wait for its answer."""
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self.submit(lane, call, answer.set_result)
        return await asyncio.shield(answer)

    def submit(self, lane: Lane, call: Call, on_answer: Callable[[Answer], None]) -> None:
        """Take a call. `on_answer` is called once, by the deadline, whatever happens."""
        call.on_answer = on_answer
        call.queued = now = time.monotonic()
        if not self._faults.recall(call, now):
            self.queue.add(lane, call)
            self._dispatch(now)
            if self._timer is None:
                self._set_timer(now)

    def unanswered(self) -> bool:
        """Whether a caller still waits."""
        return bool(self.queue) or any(not call.answered for _, call in self.busy.values())

    def tidy(self) -> None:
        """Measure the workers, and let go of those that are bloated or no longer needed."""
        now = time.monotonic()
        self._faults.forget_old(now)
        for worker in self._by_pid.values():
            self._metrics.worker_cpu.inc(worker.measure())
        for worker in list(self.idle):
            # Else a converter's leak would end in the middle of some innocent call.
            if worker.memory > (self._memory + worker.first_memory) / 2:
                self._remove(worker, "recycled")
            elif len(self.idle) > self._size and now - worker.idle_since > _KEEP_EXTRA_FOR:
                self._remove(worker, None)
        self._replenish(now)

    def close(self) -> None:
        """Stop every worker."""
        if self._timer is not None:
            self._timer.cancel()
        for task in self.starting:
            task.cancel()
        for worker in list(self._by_pid.values()):
            self._remove(worker, None)

    def _dispatch(self, now: float) -> None:
        while self.idle and (turn := self.queue.take(len(self.idle), len(self.busy), now)):
            lane, call = turn
            call.waited += now - call.queued
            if call.waited and now + min(lane.recent_durations) > call.deadline:
                call.finish(faults.shed(call))  # It would only take the time of one that can.
                continue
            worker = self.idle.pop(0 if call.retries else -1)
            call.started = now
            self.busy[worker] = turn
            lane.running.append(call)
            worker.send(call)

    def _answered(self, worker: Worker, outcome: Outcome, body: list[bytes]) -> None:
        if worker not in self.busy:
            return
        lane, call = self._release(worker)
        worker.idle_since = now = time.monotonic()
        if not lane.large:
            lane.recent_durations.append(now - call.started)
        self.idle.append(worker)
        call.finish(outcome, body)
        if self.queue:
            self._dispatch(now)

    def _release(self, worker: Worker) -> tuple[Lane, Call]:
        lane, call = self.busy.pop(worker)
        lane.running.remove(call)
        return lane, call

    def _set_timer(self, now: float, *, strict: bool = False) -> None:
        self._timer = asyncio.get_running_loop().call_later(_TICK, self._tick, now, strict)

    def _tick(self, set_at: float, strict: bool) -> None:
        now = time.monotonic()
        if now - set_at > _LATE_TICK and not strict:
            self._set_timer(now, strict=True)
            return
        self._timer = None
        if self.busy or self.queue:
            self._set_timer(now)
        for worker, (_, call) in list(self.busy.items()):
            if now - call.started >= _TICK or now >= call.deadline:
                self._hold_to_deadline(worker, call, now)
        self._move_on(now)

    def _hold_to_deadline(self, worker: Worker, call: Call, now: float) -> None:
        place = worker.progress.read()
        limit = None
        unread = place.position == NOWHERE and call.size <= LARGE
        if unread and not call.retries and now - call.started >= call.budget / 2:
            # The worker has not even begun, so it is at fault, and there is time to try another.
            call.retries += 1
            self._run_again(*self._release(worker), now)
            self._remove(worker, "timeout")
            return
        if call.quarantine and place.step != NO_STEP:
            share = _SECOND_STEP_SHARE if place.position in call.failed else _FIRST_STEP_SHARE
            if now - place.step_began >= call.budget * share:
                limit = call.budget * share
        if now >= call.deadline and now - call.started >= call.budget * _FAIR_SHARE:
            limit = limit or call.budget
        if limit is not None:
            lane, _ = self._release(worker)
            self._remove(worker, "timeout")
            if self._faults.timed_out(call, place, limit, now):
                self._run_again(lane, call, now)
        elif now >= call.deadline and not call.answered:
            # It runs on with nobody waiting: a healthy worker is spared, and a stuck one found out.
            call.finish(faults.out_of_time(call, place, now))

    def _hung_up(self, worker: Worker) -> None:
        """Make sure of the worker's death; the template then tells how it died."""
        if self._by_pid.get(worker.pid) is worker:
            worker.kill()
            if worker in self.idle:
                self.idle.remove(worker)

    def _exited(self, pid: int, status: int) -> None:
        worker = self._by_pid.get(pid)
        if worker is None:
            return
        now = time.monotonic()
        if worker in self.busy:
            lane, call = self._release(worker)
            lane.crashes.spend(now)
            if self._faults.crashed(call, worker.progress.read(), status, worker.served > 0, now):
                self._run_again(lane, call, now)
        else:
            _log.warning("an idle worker ended", extra={"cause": f"it {describe_exit(status)}"})
        self._remove(worker, "memory" if status == OUT_OF_MEMORY else "crash", dead=True)
        self._move_on(now)

    def _run_again(self, lane: Lane, call: Call, now: float) -> None:
        if not call.answered:
            call.queued = now
            self.queue.add(lane, call, first=True)

    def _move_on(self, now: float) -> None:
        """Answer the waiting calls that are hopeless, and find workers for the rest."""

        def settled(_: Lane, call: Call) -> bool:
            if not self._faults.recall(call, now) and now >= call.deadline:
                call.waited += now - call.queued
                call.finish(faults.shed(call))
            return call.answered

        self.queue.remove_if(settled)
        self._dispatch(now)
        self._replenish(now)
        if self.queue and not self.starting:
            self._make_way(now)

    def _make_way(self, now: float) -> None:
        """Stop a call that nobody waits for, unblamed, if it keeps another of its kind waiting."""
        for worker, (lane, call) in self.busy.items():
            waiting = lane.next_other() if call.answered and not lane.large else None
            # Only for one with half of its time left, or a flood would have workers killed in turn.
            if waiting and _TICK < now - waiting.queued < waiting.deadline - now:
                self._release(worker)
                self._remove(worker, "timeout")
                self._dispatch(now)
                self._replenish(now)
                return

    def _remove(self, worker: Worker, cause: str | None, *, dead: bool = False) -> None:
        del self._by_pid[worker.pid]
        if worker in self.idle:
            self.idle.remove(worker)
        if not dead:
            self._metrics.worker_cpu.inc(worker.measure())
            worker.kill()
        worker.close()
        if cause is not None:
            self._metrics.worker_restarts.labels(cause).inc()

    def _replenish(self, now: float) -> None:
        stuck = sum(_seems_stuck(worker, call, now) for worker, (_, call) in self.busy.items())
        wanted = self._size + min(stuck, EXTRA_WORKERS)
        for _ in range(wanted - len(self.idle) - len(self.busy) - len(self.starting)):
            if not (self._template.alive and self._forks.take(now)):
                return
            self.starting.add(asyncio.create_task(self._fork()))

    async def _fork(self) -> None:
        try:
            await Worker(self._answered, self._hung_up).start(self._template, self._started)
        except OSError as error:
            _log.error("a worker could not be started", extra={"cause": str(error)})
        finally:
            self.starting.discard(asyncio.current_task())

    def _started(self, worker: Worker) -> None:
        self._by_pid[worker.pid] = worker
        self.idle.insert(0, worker)
        self._dispatch(time.monotonic())


def _seems_stuck(worker: Worker, call: Call, now: float) -> bool:
    """A small call outside an author's code only lacks CPU, which a fork would make worse."""
    ran = now - call.started
    if ran < _TICK:
        return False
    return ran >= _SURELY_STUCK or call.size > LARGE or worker.progress.read().step != NO_STEP
