"""The guard for a kind that an upstream answers.

An upstream's failure does not say whether the object is to blame. So a write is refused only if
the upstream converts a control meanwhile: the old object, or for a create an earlier review,
or else an empty one.
"""

import asyncio
import time
from dataclasses import dataclass

from msgspec import Raw

from convsvc.engine.guard.refusal import RefusalReason
from convsvc.errors import ConversionError
from convsvc.kube import admission, review
from convsvc.kube.guard import GuardPath
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.scheduler.faults import failure_of
from convsvc.server.upstream import answers
from convsvc.server.upstream.errors import UpstreamCause, UpstreamError
from convsvc.server.upstream.forwarding import Forwarding
from convsvc.server.upstream.kind import OnDone, ProxiedKind
from convsvc.server.upstream.share import Holding
from convsvc.text import one_line
from convsvc.worker.outcome import LONGEST_MESSAGE, ReviewOutcome, ReviewResult

# The control has this long past the deadline. The API server waits a second past it.
_CONTROL_TIME = 0.6  # seconds

# How a review ended, and the pieces of its answer.
Answered = tuple[ReviewOutcome, list[bytes]]


@dataclass
class ProxiedWrite:
    kind: ProxiedKind
    call: ReviewCall
    holding: Holding

    async def answer(self, done: OnDone) -> None:
        try:
            answered = await self._judge()
        except ConversionError as error:
            answered = failure_of(self.call, ReviewResult.BAD_REQUEST, error.problem), []
        done(*answered)

    async def _judge(self) -> Answered:
        call, kind = self.call, self.kind
        faults: list[Answered] = []
        if call.guard is not GuardPath.MUTATE:  # That path only carries the stash over.
            new, old = admission.raw_objects(b"".join(call.chunks))
            versions = {f"{kind.info.group}/{version}" for version in kind.in_use}
            others = sorted(versions - {call.head.desired})
            tried = await asyncio.gather(*(self._fault(new, old, to) for to in others if new))
            faults = sorted(filter(None, tried), key=lambda fault: fault[0].refusal is None)
        allowed = ReviewOutcome(ReviewResult.SUCCESS), [admission.allowed(call.head)]
        return faults[0] if faults else allowed

    async def _fault(self, new: Raw, old: Raw | None, desired: str) -> Answered | None:
        """Return the refusal, or the failure to judge, or None if the write may go on."""
        call, kind = self.call, self.kind
        tried = first = await self._try([new], desired, call.deadline)
        if not tried.error:
            return None
        cause = _cause_once_reached(tried)
        was_hurried = call.deadline < call.arrived + call.budget
        if cause and not (cause is UpstreamCause.SILENCE and was_hurried):
            earlier = kind.controls.get(desired)
            control = [old] if old else review.read_review(earlier)[1] if earlier else []
            deadline = max(call.deadline, time.monotonic() + _CONTROL_TIME)
            # The write goes once more, since its first try may have met a replica that was failing.
            tried, before = await asyncio.gather(
                self._try([new], desired, deadline), self._try(control, desired, deadline)
            )
            if not tried.error:
                return None
            if _cause_once_reached(tried) and not before.error:
                # A second silence was shorter, and the message should tell the whole wait.
                is_silent = _cause_once_reached(tried) is cause is UpstreamCause.SILENCE
                return self._refusal(first if is_silent else tried)
            if old and _cause_once_reached(before) not in (None, UpstreamCause.SILENCE):
                kind.failed(call, tried, blames=False)
                return None  # It was bad before, and must stay open to a repair or a deletion.
        return kind.failed(call, tried, blames=False), []

    def _refusal(self, tried: Forwarding) -> Answered:
        said, error = "", tried.error
        if isinstance(error, UpstreamError) and error.answer:
            error.problem, error.fix = "cannot convert it", "correct it, or else that webhook"
            said = f" It said: {one_line(answers.message_of(error.answer)[:LONGEST_MESSAGE])}"
        outcome = self.kind.failed(self.call, tried, blames=True)
        outcome.refusal = RefusalReason.UNCONVERTIBLE
        # Its words may quote the object, so they go to the writer and not to the log.
        return outcome, [admission.denied(self.call.head, f"{outcome.failure}{said}")]

    async def _try(self, objects: list[Raw], desired: str, deadline: float) -> Forwarding:
        head, body = self.kind.review_of(self.call.head.uid, objects, desired)
        return await self.kind.ask(head, body, self.holding, deadline)


def _cause_once_reached(tried: Forwarding) -> UpstreamCause | None:
    """Return why a review failed, if the upstream got it, so that its object may be to blame."""
    error = tried.error
    return error.cause if isinstance(error, UpstreamError) and error.reached else None
