"""A worker's loop: read a call from the front, have it answered, write the answer."""

import contextlib
import mmap
import os
from typing import BinaryIO

import msgspec

from convsvc.kube.crd import Crd
from convsvc.plugins.loading import Registry
from convsvc.worker.admit import Admitter
from convsvc.worker.convert import Reviewer
from convsvc.worker.messages import LENGTHS, CallNote
from convsvc.worker.progress import ProgressPage

# A call of up to this size takes one read, and its answer one write.
_BUFFER_SIZE = 2**18  # bytes
# A larger body is read into huge pages. Faulting in small ones takes a sixth of its whole time.
_HUGE_PAGE = 2**21  # bytes
_NO_NOTE = CallNote()


def serve_calls(
    descriptor: int, loaded: Registry, quarantine: frozenset[str], page: ProgressPage
) -> None:
    """Answer the front's calls until it hangs up.

    The socket stays open until the process exits. The front kills a worker whose socket closes,
    and SIGKILL would hide the real exit status.
    """
    encode, decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(CallNote).decode
    pid, registry = os.getpid(), dict(loaded)
    reviewer, admitter = Reviewer(registry, quarantine, page), Admitter(registry, quarantine, page)
    with (
        open(descriptor, "rb", _BUFFER_SIZE, closefd=False) as reader,
        open(descriptor, "wb", _BUFFER_SIZE, closefd=False) as writer,
    ):

        def send(body: bytes | bytearray, note: bytes = b"") -> None:
            if os.getpid() != pid:  # A converter has forked, and the child has come back here.
                os._exit(0)
            writer.write(LENGTHS.pack(len(note), len(body)) + note)
            writer.write(body)
            writer.flush()

        while lengths := reader.read(LENGTHS.size):
            note_size, size = LENGTHS.unpack(lengths)
            note = decode(reader.read(note_size)) if note_size else _NO_NOTE
            if note.crd:
                kind, crd = note.crd
                registry[kind] = loaded[kind]
                if crd:
                    registry[kind] = loaded[kind].following(Crd(msgspec.json.decode(crd)))
            rest: bytes | bytearray
            if note.guard:
                outcome, rest = admitter.answer(_read_body(reader, size), note.guard)
            else:
                outcome, rest = reviewer.answer(_read_body(reader, size), note.failed, send)
                if note.blueprint_of and not outcome.failure:
                    outcome.blueprint = registry[note.blueprint_of].blueprint()
            send(rest, encode(outcome))
            del rest  # An idle worker holds no objects.


def _read_body(reader: BinaryIO, size: int) -> bytes | memoryview:
    if size < _HUGE_PAGE:
        return reader.read(size)
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError:
        raise MemoryError from None
    with contextlib.suppress(AttributeError, OSError):  # Only Linux has this, and may refuse it.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(pages)[: reader.readinto(pages)]  # type: ignore[attr-defined]
