"""The guard for a kind that an upstream answers.

An upstream's failure does not say whether the object is to blame. So a write is refused only if
the upstream converts a control meanwhile: the old object, or for a create an earlier review.
"""

import asyncio
import time
from dataclasses import dataclass

from msgspec import Raw

from convsvc.engine.guard.refusal import RefusalReason
from convsvc.errors import ConversionError
from convsvc.kube import admission, review
from convsvc.kube.guard import GuardPath
from convsvc.kube.review import Head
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
_CONTROL_TIME = 0.4  # seconds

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
        deadline, written = self.call.deadline, self._review([new], desired)
        tried = await self._try(*written, deadline)
        if cause := _cause_once_reached(tried):
            control = self._review([old] if old else [], desired)
            control = control if old else self.kind.controls.get(desired, control)
            deadline = max(deadline, time.monotonic() + _CONTROL_TIME)
            if (before := await self._try(*control, deadline)).error:
                if old and _cause_once_reached(before) not in (None, UpstreamCause.SILENCE):
                    return None  # It was bad before, and must stay open to a repair or a deletion.
            elif cause is UpstreamCause.SILENCE or _cause_once_reached(
                tried := await self._try(*written, deadline)
            ):
                return self._refusal(tried)
        return (self.kind.failed(self.call, tried, blames=False), []) if tried.error else None

    def _refusal(self, tried: Forwarding) -> Answered:
        said, error = "", tried.error
        if isinstance(error, UpstreamError) and error.answer:
            error.problem, error.fix = "cannot convert it", "correct it, or else that webhook"
            said = f" It said: {one_line(answers.message_of(error.answer)[:LONGEST_MESSAGE])}"
        outcome = self.kind.failed(self.call, tried, blames=True)
        outcome.refusal = RefusalReason.UNCONVERTIBLE
        # Its words may quote the object, so they go to the writer and not to the log.
        return outcome, [admission.denied(self.call.head, f"{outcome.failure}{said}")]

    def _review(self, objects: list[Raw], desired: str) -> tuple[Head, bytes]:
        head = Head("apiextensions.k8s.io/v1", self.call.head.uid, desired, self.call.head.kind)
        return head, review.request(head.uid, objects, desired)

    async def _try(self, head: Head, body: bytes, deadline: float) -> Forwarding:
        ended: asyncio.Future[Forwarding] = asyncio.Future()
        self.kind.send(Forwarding(head, [body], self.holding, ended.set_result), deadline)
        if not (forwarding := await asyncio.shield(ended)).error:
            self.kind.succeeded(forwarding)
        return forwarding


def _cause_once_reached(tried: Forwarding) -> UpstreamCause | None:
    """Return why a review failed, if the upstream got it, so that its object may be to blame."""
    error = tried.error
    return error.cause if isinstance(error, UpstreamError) and error.reached else None
