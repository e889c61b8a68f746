"""A review on its way through the queue and a worker."""

import hashlib
from collections.abc import Mapping

import msgspec

from convsvc.kube.guard import GuardPath
from convsvc.kube.review import Head
from convsvc.worker.outcome import FailedSteps

# A review of this size takes a worker a few milliseconds. A larger one would hold up small ones.
LARGE = 2**20  # bytes


class ReviewCall(msgspec.Struct, eq=False, gc=False):
    """One review. Times are in seconds, on the clock whose time the scheduler is given."""

    head: Head
    chunks: list[bytes]
    size: int
    arrived: float
    # How long it may run before it is blamed, however long it waited or its caller allows.
    budget: float
    # When it is answered at the latest.
    deadline: float
    # The converter's "group/Kind". All calls that have no converter share the empty name.
    kind: str = ""
    quarantine: bool = False
    # Set for an AdmissionReview.
    guard: GuardPath | None = None
    # The cluster's CRD, as JSON, while it is not the one that the converter was loaded with.
    crd: bytes = b""
    wants_blueprint: bool = False
    # The request's headers, which may name the caller's trace.
    headers: Mapping[str, str] = {}
    failed: FailedSteps = {}
    # When it last joined the queue, when it last got a worker, and its whole time in the queue.
    queued: float = 0.0
    started: float = 0.0
    waited: float = 0.0
    retries: int = 0
    # The bytes that it waits for after it was stopped for lack of them, and whether it had to wait.
    hunger: int = 0
    lacked_memory: bool = False
    # Whether its present run has been given extra memory.
    has_extra: bool = False
    answered: bool = False
    _key: bytes = b""

    @property
    def key(self) -> bytes:
        """A digest of the body without the review's uid: equal for calls with the same objects."""
        if not self._key:
            first, *rest = self.chunks
            digest = hashlib.sha256(first.replace(f'"{self.head.uid}"'.encode(), b"", 1))
            for chunk in rest:
                digest.update(chunk)
            self._key = digest.digest()
        return self._key
