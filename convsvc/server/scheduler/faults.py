"""Whose fault a stopped worker is, what to say about it, and not to try that object again soon."""

import contextlib
import signal

from msgspec.structs import replace

from convsvc.engine.run import NO_STEP
from convsvc.errors import ConversionError, ConvsvcError
from convsvc.kube import review
from convsvc.kube.metadata import printable
from convsvc.kube.review import read_object
from convsvc.server.scheduler.call import Call
from convsvc.server.workers.forkserver import describe_exit
from convsvc.worker.convert import subject_of
from convsvc.worker.messages import OUT_OF_MEMORY, FailedSteps, Outcome, Result
from convsvc.worker.progress import NOWHERE, Place

# The API server asks again ten times a second. At the default deadline a stuck object then holds
# a worker a sixth of the time, and one that was only unlucky is soon served again.
_REMEMBER_FOR = 10.0
# A quarantined object is served, so trying it again only costs its readers a wait.
_REMEMBER_QUARANTINED_FOR = 60.0
_MOST_REMEMBERED = 4096
# Endings that may come from outside, or from memory that earlier calls left behind.
_DOUBTFUL = (-signal.SIGKILL, -signal.SIGTERM, OUT_OF_MEMORY)
# What killed a worker before it read the call may have killed all the idle ones with it.
_RETRIES_UNREAD = 10
# Reading a body of this size takes the front well under a millisecond.
_SMALL_ENOUGH_TO_NAME = 2**16


class Faults:
    """The recent faults of one set of converters, by the content of the review."""

    def __init__(self, memory_limit: int) -> None:
        self._memory_limit = memory_limit
        # When each is forgotten, and the answer to give or the steps to leave out; oldest first.
        self._remembered: dict[bytes, tuple[float, Outcome | FailedSteps]] = {}
        # Hashing takes time, so it is done only for a review that is as long as a remembered one.
        self._lengths: dict[int, float] = {}

    def recall(self, call: Call, now: float) -> bool:
        """Answer `call` or mark its failed steps from memory. Return whether it is answered."""
        if not self._lengths or _length(call) not in self._lengths:
            return False
        until, verdict = self._remembered.get(call.key, (0.0, {}))
        if until < now:
            return False
        if isinstance(verdict, Outcome):
            call.finish(verdict)
            return True
        call.failed = verdict
        return False

    def forget_old(self, now: float) -> None:
        """Drop what has been remembered long enough."""
        self._remembered = {key: kept for key, kept in self._remembered.items() if kept[0] >= now}
        self._lengths = {length: until for length, until in self._lengths.items() if until >= now}

    def timed_out(self, call: Call, place: Place, limit: float, now: float) -> bool:
        """Settle a call whose worker was stopped after `limit`. Return whether to run it again."""
        error = _timeout(limit)
        if limit == call.budget and _is_bystander(call, place, now):
            outcome = _too_slow_in_all(call, place, error, now)
            self._remember(call, outcome, now + _REMEMBER_FOR)
            call.finish(outcome)
            return False
        again = self._blame(call, place, Result.TIMEOUT, error, now)
        if again and now >= call.deadline:  # Too late for this caller; the next one is served.
            call.finish(_outcome(call, place, Result.TIMEOUT, error))
        return again

    def crashed(self, call: Call, place: Place, status: int, used: bool, now: float) -> bool:
        """Settle a call whose worker has died. Return whether to run it again."""
        unread = place.position == NOWHERE and status != OUT_OF_MEMORY
        doubtful = used and status in _DOUBTFUL
        if call.retries < (_RETRIES_UNREAD if unread else 1 if doubtful else 0):
            call.retries += 1
            return True
        cause = f"the converter {describe_exit(status)}"
        fix = "correct the converter; what it printed is in the service's log"
        if status == OUT_OF_MEMORY:
            cause += f" (a worker may take {self._memory_limit / 2**20:.0f} MiB)"
            fix = "make the converter use less memory, or raise --worker-memory"
        return self._blame(call, place, Result.CRASH, ConversionError(cause, fix=fix), now)

    def _blame(
        self, call: Call, place: Place, result: Result, error: ConversionError, now: float
    ) -> bool:
        outcome = _outcome(call, place, result, error)
        if place.position == NOWHERE:  # The worker never got to an object, so none is to blame.
            call.finish(outcome)
            return False
        earlier = call.failed.get(place.position, {})
        if call.quarantine and NO_STEP not in earlier:
            # There is time for one more attempt only, so a second fault rules out all such steps.
            step = NO_STEP if earlier else place.step
            call.failed = {**call.failed, place.position: {**earlier, step: error.cause}}
            self._remember(call, call.failed, now + _REMEMBER_QUARANTINED_FOR)
            return True
        outcome = replace(outcome, curable=place.step != NO_STEP)
        self._remember(call, outcome, now + _REMEMBER_FOR)
        call.finish(outcome)
        return False

    def _remember(self, call: Call, verdict: Outcome | FailedSteps, until: float) -> None:
        self._remembered[call.key] = until, verdict
        self._lengths[_length(call)] = max(until, self._lengths.get(_length(call), 0))
        if len(self._remembered) > _MOST_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]


def out_of_time(call: Call, place: Place, now: float) -> Outcome:
    """The answer at the deadline of a call that has not run long enough to be blamed."""
    allowed, ran = call.deadline - call.arrived, now - call.started
    if ran < call.waited:
        return shed(call)
    error = _timeout(allowed)
    if call.deadline < call.arrived + call.budget:
        error.fix = "correct what makes the converter slow, or call with a longer ?timeout="
    if call.waited > allowed / 100:
        error.cause += f", of which it waited {call.waited:.2f} s for a worker"
    if _is_bystander(call, place, now):
        return _too_slow_in_all(call, place, error, now)
    return _outcome(call, place, Result.TIMEOUT, error)


def _is_bystander(call: Call, place: Place, now: float) -> bool:
    """Whether the objects before the one at `place` took most of the review's time."""
    return place.position > 0 and now - place.began < place.began - call.started


def _too_slow_in_all(call: Call, place: Place, error: ConversionError, now: float) -> Outcome:
    name = f" ({place.subject.partition(', ')[0]})" if place.subject else ""
    error.cause += (
        f"; the objects before number {place.position + 1}{name} had taken "
        f"{place.began - call.started:.2f} s, and that one {now - place.began:.2f} s"
    )
    error.fix = "make the converter faster, send fewer objects in one review, or raise --timeout"
    return _outcome(call, None, Result.TIMEOUT, error)


def shed(call: Call) -> Outcome:
    """The answer to a call that has waited too long for a worker."""
    error = ConversionError(
        f"no worker was free in time to answer within {call.deadline - call.arrived:.3g} s, "
        "through no fault of this object",
        fix="try again; if it lasts, look in the service's log for objects that time out, "
        "or add replicas or --workers",
    )
    return _outcome(call, None, Result.SHED, error)


def _timeout(limit: float) -> ConversionError:
    return ConversionError(
        f"the conversion timed out after {limit:.3g} s",
        fix="correct what makes the converter hang, or raise --timeout if it is only slow",
    )


def _outcome(call: Call, place: Place | None, result: Result, error: ConversionError) -> Outcome:
    error.path = place.path if place else None
    error.subject = place.subject if place and place.subject else name_call(call)
    return Outcome(result, message=str(error), subject=error.subject)


def name_call(call: Call) -> str:
    """Name a call's only object and its versions as a worker would, or else its kind."""
    to = call.head.desired.rpartition("/")[2]
    if call.size <= _SMALL_ENOUGH_TO_NAME:
        with contextlib.suppress(ConvsvcError, ValueError):
            (only,) = review.read_review(b"".join(call.chunks))[1]
            return subject_of(read_object(only), to)
    return f"A review of {printable(call.head.kind or 'objects')} for {printable(to)}"


def _length(call: Call) -> int:
    return call.size - len(call.head.uid)
