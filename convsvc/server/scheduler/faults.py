"""Which object is to blame for a stopped worker, what its caller is told, and for how long."""

import contextlib

from convsvc.engine.options import NO_STEP
from convsvc.errors import ConvsvcError
from convsvc.kube import review
from convsvc.server.scheduler.call import ReviewCall
from convsvc.text import printable
from convsvc.worker.outcome import (
    IDLE,
    LARGEST_TO_NAME,
    NOWHERE,
    OUT_OF_MEMORY,
    FailedSteps,
    Incident,
    ReviewOutcome,
    ReviewResult,
    WorkerPosition,
    describe_exit,
)

# How long an object that timed out or crashed is refused. At the default deadline a stuck object
# then holds a worker a sixth of the time, and an object that was only unlucky is soon served again.
_REFUSE_FOR = 10.0  # seconds
# How long a quarantined step is left out. Its object is served, so a retry only delays readers.
_SKIP_STEP_FOR = 60.0  # seconds
_MOST_REMEMBERED = 4096  # reviews
# Retries for a call whose worker may be at fault. Several workers can end for one cause.
_MOST_RETRIES = 10
_SHED = "no worker was free in time to answer within {:.3g} s, through no fault of this object"
_NO_MEMORY = "other calls held the memory that it needs to be answered within {:.3g} s"
_TIMED_OUT = "the conversion timed out after {:.3g} s"
_FIX_TIMEOUT = "correct what makes the converter hang, or raise --timeout if it is only slow"

# What is remembered of a fault: the answer to give, or the steps to leave out.
_Memory = ReviewOutcome | FailedSteps
# An answer, or None to run the call (again).
Verdict = ReviewOutcome | None


class FaultMemory:
    def __init__(self, worker_memory: int) -> None:
        self._worker_memory = worker_memory
        # By call key, oldest first: when the fault expires, and what is remembered of it.
        self._remembered: dict[bytes, tuple[float, _Memory]] = {}
        # The remembered reviews' lengths and expiries. A call of another length is not hashed.
        self._lengths: dict[int, float] = {}

    def recall(self, call: ReviewCall, now: float) -> Verdict:
        """Return the remembered answer to a call, or else mark its remembered failed steps."""
        if self._lengths and _length(call) in self._lengths:
            until, memory = self._remembered.get(call.key, (0.0, {}))
            if until >= now:
                if isinstance(memory, ReviewOutcome):
                    return memory
                call.failed = memory
        return None

    def forget_old(self, now: float) -> None:
        self._remembered = {key: kept for key, kept in self._remembered.items() if kept[0] >= now}
        self._lengths = {length: until for length, until in self._lengths.items() if until >= now}

    def timed_out(self, call: ReviewCall, at: WorkerPosition, limit: float, now: float) -> Verdict:
        """Judge a call whose worker was killed after `limit` seconds."""
        problem = _TIMED_OUT.format(limit)
        if limit == call.budget and (outcome := _too_slow_in_all(call, at, problem, now)):
            self._remember(call, outcome, now + _REFUSE_FOR)
            return outcome
        outcome = failure_of(call, ReviewResult.TIMEOUT, problem, _FIX_TIMEOUT, at)
        # After the deadline, leaving the step out helps only the next call for this object.
        again = self._blame(call, at, outcome, problem, now) and now < call.deadline
        return None if again else outcome

    def crashed(
        self, call: ReviewCall, at: WorkerPosition, status: int, used: bool, now: float
    ) -> Verdict:
        """Judge a call whose worker has died. A `used` worker had answered other calls before.

        Those may have left it a leak, a thread or a timer, so only a new worker's end is proof.
        """
        unread = at.object_index == NOWHERE and status != OUT_OF_MEMORY
        if (unread or used) and call.retries < _MOST_RETRIES:
            call.retries += 1
            return None
        problem = f"the converter {describe_exit(status)}"
        fix = "correct the converter; what it printed is in the service's log"
        if status == OUT_OF_MEMORY:
            fix = "make the converter use less memory"
            if at.object_index == NOWHERE:
                problem, fix = "reading it ran out of memory", "send fewer objects in one review"
            problem += f" (a worker may take {self._worker_memory / 2**20:.0f} MiB)"
            fix += ", or raise --worker-memory and the container's memory limit"
        outcome = failure_of(call, ReviewResult.CRASH, problem, fix, at)
        return None if self._blame(call, at, outcome, problem, now) else outcome

    def _blame(
        self, call: ReviewCall, at: WorkerPosition, outcome: ReviewOutcome, problem: str, now: float
    ) -> bool:
        """Remember the fault, and return whether quarantine can convert the object without it."""
        if at.object_index == NOWHERE:  # The worker never got to an object, so none is to blame.
            return False
        earlier = call.failed.get(at.object_index, {})
        if call.quarantine and NO_STEP not in earlier:
            # There is time for one more attempt only, so a second fault rules out all such steps.
            step = NO_STEP if earlier else at.step
            call.failed = {**call.failed, at.object_index: {**earlier, step: problem}}
            self._remember(call, call.failed, now + _SKIP_STEP_FOR)
            return True
        outcome.quarantine_would_help = at.step != NO_STEP
        self._remember(call, outcome, now + _REFUSE_FOR)
        return False

    def _remember(self, call: ReviewCall, memory: _Memory, until: float) -> None:
        self._remembered[call.key] = until, memory
        self._lengths[_length(call)] = max(until, self._lengths.get(_length(call), 0))
        if len(self._remembered) > _MOST_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]


def out_of_time(call: ReviewCall, at: WorkerPosition, now: float) -> ReviewOutcome:
    """Return the answer, at its deadline, to a call that has not run long enough to be blamed."""
    if now - call.started < call.waited or (call.lacked_memory and call.waited > call.budget / 10):
        return shed(call)
    allowed = call.deadline - call.arrived
    problem, fix = _TIMED_OUT.format(allowed), _FIX_TIMEOUT
    if call.deadline < call.arrived + call.budget:
        fix = "correct what makes the converter slow, since the caller waits no longer than this"
    if call.waited > allowed / 100:
        problem += f", of which it waited {call.waited:.2f} s for a worker"
    too_slow = _too_slow_in_all(call, at, problem, now)
    return too_slow or failure_of(call, ReviewResult.TIMEOUT, problem, fix, at)


def _too_slow_in_all(call: ReviewCall, at: WorkerPosition, problem: str, now: float) -> Verdict:
    """Blame the review as a whole, if the objects before the current one took most of its time."""
    before, current = at.object_began - call.started, now - at.object_began
    if at.object_index <= 0 or current >= before:
        return None
    number = f"{at.object_index + 1} ({at.object})" if at.object else at.object_index + 1
    problem += f"; the objects before number {number} had taken {before:.2f} s, "
    problem += f"and that one {current:.2f} s"
    fix = "make the converter faster, send fewer objects in one review, or raise --timeout"
    return failure_of(call, ReviewResult.TIMEOUT, problem, fix)


def shed(call: ReviewCall) -> ReviewOutcome:
    problem = _SHED.format(call.deadline - call.arrived)
    fix = "look in the service's log for objects that time out, or add replicas or --workers"
    if call.lacked_memory:
        problem = _NO_MEMORY.format(call.deadline - call.arrived)
        fix = "raise the container's memory limit, or make the converters use less memory"
    return failure_of(call, ReviewResult.SHED, problem, f"try again; if it lasts, {fix}")


def failure_of(
    call: ReviewCall, result: ReviewResult, problem: str, fix: str = "", at: WorkerPosition = IDLE
) -> ReviewOutcome:
    """Make a failure that names the worker's object, or the call's only one, or else its kind."""
    if at.object:
        failure = Incident(problem, fix, at.path, at.object, at.from_version, at.to_version)
        return ReviewOutcome(result, failure)
    to = printable(call.head.desired.rpartition("/")[2])
    if call.guard:
        problem = f"A write of {printable(call.head.kind)} in {to}: {problem}"
        return ReviewOutcome(result, Incident(problem, fix))
    if call.size <= LARGEST_TO_NAME:
        with contextlib.suppress(ConvsvcError, ValueError):
            only = review.only_object(b"".join(call.chunks))
            failure = Incident(
                problem, fix, at.path or None, only.name, printable(only.version), to
            )
            return ReviewOutcome(result, failure)
    problem = f"A review of {printable(call.head.kind or 'objects')} for {to}: {problem}"
    return ReviewOutcome(result, Incident(problem, fix))


def _length(call: ReviewCall) -> int:
    return call.size - len(call.head.uid)
