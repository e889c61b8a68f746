"""A review on its way through the queue and a worker."""

import hashlib
from collections.abc import Callable

from convsvc.kube.review import Head
from convsvc.worker.messages import FailedSteps, Outcome

# A worker takes some milliseconds over this much. Beyond it, a review holds others up.
LARGE = 2**20

# How a review ended, and the body of the answer if it succeeded.
Answer = tuple[Outcome, list[bytes]]


class Call:
    """One review. Times are those of `time.monotonic`."""

    __slots__ = (
        "_key", "answered", "arrived", "budget", "chunks", "deadline", "failed", "head",
        "on_answer", "quarantine", "queued", "retries", "size", "started", "waited",
    )  # fmt: skip

    def __init__(
        self,
        head: Head,
        chunks: list[bytes],
        size: int,
        arrived: float,
        budget: float,
        deadline: float,
    ) -> None:
        self.head = head
        self.chunks = chunks
        self.size = size
        self.arrived = arrived
        # How long it may run before it is blamed, whatever it waited and its caller allows.
        self.budget = budget
        # When it is answered at the latest.
        self.deadline = deadline
        self.quarantine = False
        self.failed: FailedSteps = {}
        self.queued = self.started = arrived
        self.waited = 0.0
        self.retries = 0
        self.answered = False
        self.on_answer: Callable[[Answer], None]
        self._key = b""

    @property
    def key(self) -> bytes:
        """What is the same when the same objects are asked for again: all but the review's uid."""
        if not self._key:
            first, *rest = self.chunks
            digest = hashlib.sha256(first.replace(f'"{self.head.uid}"'.encode(), b"", 1))
            for chunk in rest:
                digest.update(chunk)
            self._key = digest.digest()
        return self._key

    def finish(self, outcome: Outcome, body: list[bytes] | None = None) -> None:
        """Answer the caller, unless the deadline has done so."""
        if not self.answered:
            self.answered = True
            self.on_answer((outcome, body or []))
            # It may refer to this call, which would then wait for the collector.
            del self.on_answer
