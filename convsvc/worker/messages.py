"""The messages between the front and the fork server, and the framing of calls to workers.

Both ends always run the same release, so none of this is a stored format.
"""

import struct
import traceback

import msgspec

from convsvc.kube.guard import GuardPath
from convsvc.plugins.discovery import Source
from convsvc.plugins.files import Stamp
from convsvc.worker.exits import Exited
from convsvc.worker.outcome import LONGEST_MESSAGE, FailedSteps, Footprint

# Before each call to a worker and each part of its answer: the lengths of a note and of a body.
# A call's note is a CallNote, and the note of an answer's last part is the ReviewOutcome.
LENGTHS = struct.Struct("=II")
# A longer traceback would not be readable in the log.
_MOST_FRAMES = 20
USE_LESS_MEMORY = "use less memory, or raise --worker-memory and the memory limit"


class CallNote(msgspec.Struct, frozen=True, array_like=True):
    """What a worker must know of a call besides its body. A plain conversion has no note."""

    failed: FailedSteps = {}
    guard: GuardPath | None = None
    # A kind, and the CRD to use for it from now on. An empty one means the one that was loaded.
    crd: tuple[str, bytes] | None = None
    # A kind whose blueprint the outcome is to have.
    blueprint_of: str = ""


class LoadPlan(msgspec.Struct):
    """The first message to a fork server. After it, each byte asks for a worker."""

    sources: list[Source]
    # Each entry is "group/version/Kind".
    quarantine: frozenset[str]
    # In bytes: what loading may take, what a worker may add unasked, and the most that it may take.
    load_memory: int
    allowance: int
    worker_memory: int
    # By "group/Kind": the cluster's CRD, as JSON.
    crds: dict[str, bytes] = {}


class ConverterInfo(msgspec.Struct):
    """What the front knows of a converter, which it never imports."""

    # Such as "example.com/Widget".
    name: str
    group: str
    kind: str
    versions: tuple[str, ...]
    storage: str | None
    # The versions that --quarantine names.
    quarantine: list[str]
    source: str
    revision: str
    # The name of its `crd=`, or of the plan's CRD.
    crd: str | None
    # The file name and the JSON of each sample.
    samples: list[tuple[str, bytes]]
    # Why it is out of date for the plan's CRD.
    misfit: str | None = None
    # The front sets this if a sample does not convert. The converter then does not serve.
    error: str | None = None


class LoadingSource(msgspec.Struct, tag=True):
    """The fork server starts to load a source, which is to blame for a hang or exit from now on."""

    source: str


class LoadReport(msgspec.Struct, tag=True):
    """The fork server has tried each source, and waits to be asked for workers."""

    # By "group/Kind".
    converters: dict[str, ConverterInfo] = {}
    # The error of each source that did not load.
    failures: dict[str, str] = {}
    # The failed sources that define a kind a second time.
    duplicates: set[str] = set()
    # The files that loading read.
    read: dict[str, Stamp] = {}
    # The front adds the names of all sources, including those that it left out of the plan.
    sources: list[str] = []
    footprint: Footprint = Footprint(0, 0, 0)


class Forked(msgspec.Struct, tag=True):
    """The answer to the oldest request for a worker. With no `pid`, the system refused to fork."""

    pid: int | None


ForkServerEvent = LoadingSource | LoadReport | Forked | Exited


def describe_exception(error: BaseException) -> str:
    """Return a traceback without the exception's text, which often quotes a value."""
    frames = map(sendable, traceback.format_tb(error.__traceback__, limit=-_MOST_FRAMES))
    return f"Traceback (most recent call last):\n{''.join(frames)}{type(error).__name__}"


def sendable(text: object) -> str:
    """Cut text to a message's length, and replace lone surrogates, which msgpack cannot encode."""
    return str(text)[:LONGEST_MESSAGE].encode(errors="replace").decode()
