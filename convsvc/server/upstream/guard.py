"""The guard for a kind that an upstream answers.

An upstream's failure does not say whether the object is to blame. So a write is refused only if
the upstream converts a control meanwhile: the old object, or for a create an earlier review.
"""

import asyncio
import time
from dataclasses import dataclass

from msgspec import Raw

from convsvc.engine.guard.refusal import RefusalReason
from convsvc.kube import admission, review
from convsvc.kube.guard import GuardPath
from convsvc.kube.review import Head
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.upstream import answers
from convsvc.server.upstream.errors import UpstreamCause, UpstreamError
from convsvc.server.upstream.kind import Answered, ProxiedKind
from convsvc.server.upstream.share import Holding
from convsvc.text import one_line
from convsvc.worker.outcome import LONGEST_MESSAGE, ReviewOutcome, ReviewResult

# The control has this long past the deadline. The API server waits a second past it.
_CONTROL_TIME = 0.4  # seconds


@dataclass
class ProxiedWrite:
    kind: ProxiedKind
    call: ReviewCall
    holding: Holding

    async def judge(self) -> Answered:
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
        error = await self._try(*written, deadline)
        if error and error.reached:
            control = self._review([old] if old else [], desired)
            control = control if old else self.kind.controls.get(desired, control)
            deadline = max(deadline, time.monotonic() + _CONTROL_TIME)
            if before := await self._try(*control, deadline):
                if old and before.reached and before.cause is not UpstreamCause.SILENCE:
                    return None  # It was bad before, and must stay open to a repair or a deletion.
            elif error.cause is UpstreamCause.SILENCE or (
                (error := await self._try(*written, deadline)) and error.reached
            ):
                return self._refusal(error, *written)
        return (self.kind.failed(self.call, error, [], desired), []) if error else None

    def _refusal(self, error: UpstreamError, head: Head, body: bytes) -> Answered:
        said = ""
        if error.cause is UpstreamCause.FAILURE:
            error.problem, error.fix = "cannot convert it", "correct it, or else that webhook"
            said = f" It said: {one_line(answers.message_of(error.answer)[:LONGEST_MESSAGE])}"
        outcome = self.kind.failed(self.call, error, answers.outlines(body), head.desired)
        outcome.refusal = RefusalReason.UNCONVERTIBLE
        # Its words may quote the object, so they go to the writer and not to the log.
        return outcome, [admission.denied(self.call.head, f"{outcome.failure}{said}")]

    def _review(self, objects: list[Raw], desired: str) -> tuple[Head, bytes]:
        head = Head("apiextensions.k8s.io/v1", self.call.head.uid, desired, self.call.head.kind)
        return head, review.request(head.uid, objects, desired)

    async def _try(self, head: Head, body: bytes, deadline: float) -> UpstreamError | None:
        try:
            await self.kind.forward(head, [body], answers.outlines(body), deadline, self.holding)
        except UpstreamError as error:
            error.index = None
            return error
        return None
