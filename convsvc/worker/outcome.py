"""How a review ended, and a worker's position and size. Data only, for the scheduler to use."""

import signal
from enum import StrEnum
from typing import NamedTuple

import msgspec

from convsvc.engine.guard.refusal import RefusalReason
from convsvc.engine.options import NO_STEP
from convsvc.errors import ObjectName, format_subject, render

# The exit status of a worker that reached its memory limit. A converter is unlikely to use it.
OUT_OF_MEMORY = 113
# A message is cut here, because it is shown on terminals and copied into events and conditions.
LONGEST_MESSAGE = 4000  # characters
# After a fault, the front names the only object of a review of up to this size. That takes it well
# under a millisecond, and spares the worker naming it in each call.
LARGEST_TO_NAME = 2**16  # bytes
# The object index of a worker that is not converting any object.
NOWHERE = -1

# The steps that must not run again, each with the reason, by object index and then by step id.
FailedSteps = dict[int, dict[int, str]]


class ReviewResult(StrEnum):
    """How a review ended: the `result` label of the metrics."""

    SUCCESS = "success"
    QUARANTINED = "quarantined"
    ERROR = "error"
    TIMEOUT = "timeout"
    CRASH = "crash"
    SHED = "shed"
    UNKNOWN_KIND = "unknown_kind"
    BAD_REQUEST = "bad_request"


class Notice(StrEnum):
    """Trouble with an object that was converted all the same. The value is the log's event."""

    QUARANTINED = "object quarantined"
    DROPPED = "stashed values dropped"
    STRANDED = "stashed values stranded"


class Incident(msgspec.Struct, omit_defaults=True, gc=False):
    """What went wrong with an object or a review, in the fields of a ConversionError."""

    problem: str = ""
    fix: str | None = None
    path: str | None = None
    object: ObjectName | None = None
    from_version: str | None = None
    to_version: str | None = None
    traceback: str = ""
    # The version and path of each stranded value, such as "v2 spec.vent".
    stranded_paths: list[str] = []
    # For a notice: how many of the whole review's values or objects it concerns.
    count: int = 0

    def __str__(self) -> str:
        subject = format_subject(self.object, self.from_version, self.to_version)
        return render(self.problem, self.fix, subject, self.path)[:LONGEST_MESSAGE]


class ReviewOutcome(msgspec.Struct, omit_defaults=True, gc=False):
    """How a review ended. There are converted objects unless there is a `failure`."""

    result: ReviewResult
    failure: Incident | None = None
    # The body is not a review, so the answer is a plain HTTP error.
    unreadable: bool = False
    quarantine_would_help: bool = False
    # The review's last object with each kind of trouble.
    notices: dict[Notice, Incident] = {}
    # How many objects came from each version.
    objects: dict[str, int] = {}
    stash_written: int = 0
    stash_restored: int = 0
    stash_sizes: list[int] = []
    # For an AdmissionReview: the guard has changed the stash; or its `failure` refuses the write.
    patched: bool = False
    refusal: RefusalReason | None = None
    # The converter's blueprint, if the call asked for it. An empty one means that there is none.
    blueprint: bytes | None = None


class WorkerPosition(NamedTuple):
    """The object that a worker is converting, and the step if that could hang or crash."""

    object_index: int = NOWHERE
    object_began: float = 0.0
    step: int = NO_STEP
    step_began: float = 0.0
    path: str = ""
    # A worker notes the names only for a large object, or before such a step if the front cannot.
    object: ObjectName | None = None
    from_version: str | None = None
    to_version: str | None = None


IDLE = WorkerPosition()


class Footprint(NamedTuple):
    """A process's size in bytes."""

    # What its limit counts, touched or not.
    allocated: int
    resident: int
    # The resident part without files, such as shared libraries.
    private: int


def describe_exit(status: int) -> str:
    """Say how a process ended, in words that follow a subject such as "the converter"."""
    if status == OUT_OF_MEMORY:
        return "ran out of memory"
    if status >= 0:
        return f"exited with status {status}"
    name = next((s.name for s in signal.Signals if s == -status), f"signal {-status}")
    return f"crashed with {name}"
