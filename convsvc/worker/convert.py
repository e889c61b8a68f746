"""A worker's life: read a review, convert its objects one at a time, write the answer."""

import contextlib
import difflib
import mmap
import os
import sys
import traceback
from collections.abc import Callable
from typing import BinaryIO

import msgspec

from convsvc.engine.raw import convert_raw
from convsvc.engine.run import NO_STEP, Run
from convsvc.errors import ConversionError
from convsvc.kube import review
from convsvc.kube.metadata import printable
from convsvc.kube.review import RawObject, read_object
from convsvc.plugins.converter import Converter
from convsvc.plugins.registry import Registry
from convsvc.worker.messages import LENGTHS, LONGEST_MESSAGE, FailedSteps, Outcome, Result
from convsvc.worker.progress import NOWHERE, Progress

# A call of up to this size takes one read, and its answer one write.
_BUFFER = 2**18
# Small enough for the socket to take whole, and for the allocator to give the same memory again.
_PART = 2**16
# A huge page. Filling a larger body page by page takes a sixth of the time of converting it.
_HUGE = 2**21
# Below this size, the built-in steps cannot take long or use much memory.
_NAMED_FROM = 2**15
_NO_OBJECT = read_object(b'{"apiVersion":"","kind":""}')
# A message is for a person to read.
_MOST_KINDS_LISTED, _MOST_FRAMES = 10, 20


class _UnknownKindError(ConversionError):
    pass


class Reviewer:
    """Answers reviews with one set of converters."""

    def __init__(self, registry: Registry, quarantine: frozenset[str], progress: Progress) -> None:
        self._registry = registry
        self._quarantine = quarantine
        self._progress = progress
        # Where it is in the review.
        self._converter: Converter
        self._object = _NO_OBJECT
        self._position = 0
        self._to = ""
        self._named = False

    def answer(
        self, body: bytes | memoryview, failed: FailedSteps, send_part: Callable[[bytearray], None]
    ) -> tuple[Outcome, bytes | bytearray]:
        """Return how the review ended and, if it succeeded, the last part of the answer.

        A large answer leaves in parts as it grows, so the front reads while the worker converts.
        """
        try:
            head, objects = review.read_review(body)
        except review.NotAReviewError as error:
            return Outcome(Result.BAD_REQUEST, message=str(error), unreadable=True), b""
        except ConversionError as error:
            result = Result.ERROR if error.subject else Result.BAD_REQUEST
            return Outcome(result, message=str(error), subject=error.subject or ""), b""
        outcome = Outcome(Result.SUCCESS)
        group, _, self._to = head.desired.rpartition("/")
        opening, closing = review.success(head)
        part = bytearray(opening)
        quarantine = False
        try:
            for position, raw in enumerate(objects):
                obj = None
                self._position, self._named = position, False
                self._progress.note_object(position)
                self._object = obj = read_object(raw)
                if position == 0:
                    self._converter = self._converter_for(obj, group)
                    quarantine = f"{head.desired}/{obj.kind}" in self._quarantine
                elif obj.kind != self._converter.kind or obj.group != group:
                    raise ConversionError(
                        f"the review began with a {self._converter.name}, and holds one kind only"
                    )
                if len(raw) > _NAMED_FROM:
                    self._name_object()
                run = Run(quarantine=quarantine, on_step=self._on_step, failed=failed.get(position))
                if position:
                    part += b","
                    if len(part) >= _PART:
                        send_part(part)
                        part = bytearray()
                part += convert_raw(self._converter, obj, self._to, run)
                self._tally(outcome, run)
        except ConversionError as error:
            error.subject = self._subject() if obj else f"Object {self._position + 1} of the review"
            outcome, part = _refusal(error, readable=obj is not None), bytearray()
        else:
            part += closing
        self._progress.note_object(NOWHERE)
        self._object = _NO_OBJECT  # It holds on to the whole body.
        return outcome, part

    def _subject(self) -> str:
        return subject_of(self._object, self._to)

    def _name_object(self) -> None:
        """Name the object to the front. That takes time, so it is done only where there is risk."""
        self._progress.note_object(self._position, self._subject())
        self._named = True

    def _converter_for(self, obj: RawObject, group: str) -> Converter:
        converter = self._registry.get(obj.group, obj.kind)
        if converter is None:
            raise _unknown_kind(f"{obj.group}/{obj.kind}", [c.name for c in self._registry])
        if group != converter.group:
            raise ConversionError(
                f"the desired apiVersion is not in the object's group, {converter.group}; "
                f"the known versions are {', '.join(converter.versions)}"
            )
        return converter

    def _on_step(self, step: int) -> None:
        if step != NO_STEP:
            if not self._named:
                self._name_object()
            self._progress.note_step(step, self._converter.describe_step(step))
        elif not isinstance(sys.exception(), MemoryError):  # The worker dies of it, in that step.
            self._progress.note_step(step)

    def _tally(self, outcome: Outcome, run: Run) -> None:
        version = self._object.version
        outcome.objects[version] = outcome.objects.get(version, 0) + 1
        outcome.stash_written += run.stash_written
        outcome.stash_restored += run.stash_restored
        outcome.stash_dropped += run.stash_dropped
        if run.stash_bytes:
            outcome.stash_sizes.append(run.stash_bytes)
        if run.quarantined is not None:
            outcome.quarantined += 1
            outcome.result = Result.QUARANTINED
            outcome.subject = self._subject()
            outcome.message = encodable(run.quarantined[:LONGEST_MESSAGE])
        elif run.stash_dropped and not outcome.quarantined:
            outcome.subject = self._subject()


def subject_of(obj: RawObject, to: str) -> str:
    """Name an object and its versions, as in "Widget prod/a, v1 -> v2"."""
    return f"{obj.label}, {printable(obj.version)} -> {printable(to)}"


def _refusal(error: ConversionError, *, readable: bool) -> Outcome:
    result = Result.ERROR if readable else Result.BAD_REQUEST
    return Outcome(
        Result.UNKNOWN_KIND if isinstance(error, _UnknownKindError) else result,
        message=encodable(str(error)[:LONGEST_MESSAGE]),
        subject=error.subject or "",
        traceback=describe_exception(error.__cause__) if error.__cause__ else "",
        curable=error.path is not None or error.__cause__ is not None,
    )


def _unknown_kind(name: str, known: list[str]) -> ConversionError:
    listed = ", ".join(sorted(known))
    if len(known) > _MOST_KINDS_LISTED:
        nearest = difflib.get_close_matches(name[:400], known, _MOST_KINDS_LISTED, cutoff=0)
        listed = f"{', '.join(nearest)} and {len(known) - len(nearest)} more"
    return _UnknownKindError(
        f"there is no converter for {name}; the service has them for {listed}",
        fix="add one to --converters, or point the CRD at the service that has it",
    )


def describe_exception(error: BaseException) -> str:
    """Return a traceback without the exception's text, which often quotes a value."""
    frames = traceback.format_tb(error.__traceback__, limit=-_MOST_FRAMES)
    return encodable(f"Traceback (most recent call last):\n{''.join(frames)}{type(error).__name__}")


def encodable(text: str) -> str:
    """Return `text` without the lone surrogates that no message to the front can hold."""
    return text.encode(errors="replace").decode()


def serve_calls(descriptor: int, reviewer: Reviewer) -> None:
    """Answer the front's calls until it hangs up.

    The socket stays open to the end, or the front would kill the worker before it gave its status.
    """
    encode = msgspec.msgpack.Encoder().encode
    pid = os.getpid()
    with (
        open(descriptor, "rb", _BUFFER, closefd=False) as reader,
        open(descriptor, "wb", _BUFFER, closefd=False) as writer,
    ):

        def send(body: bytes | bytearray, note: bytes = b"") -> None:
            if os.getpid() != pid:  # A converter has forked, and the child has come back here.
                os._exit(0)
            writer.write(LENGTHS.pack(len(note), len(body)) + note)
            writer.write(body)
            writer.flush()

        while lengths := reader.read(LENGTHS.size):
            note_size, size = LENGTHS.unpack(lengths)
            failed: FailedSteps = {}
            if note_size:
                failed = msgspec.msgpack.decode(reader.read(note_size), type=FailedSteps)
            outcome, rest = reviewer.answer(_read_body(reader, size), failed, send)
            send(rest, encode(outcome))
            del rest  # An idle worker holds no objects.


def _read_body(reader: BinaryIO, size: int) -> bytes | memoryview:
    if size < _HUGE:
        return reader.read(size)
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError:
        raise MemoryError from None
    with contextlib.suppress(AttributeError, OSError):  # Only Linux has them, and may refuse.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(pages)[: reader.readinto(pages)]  # type: ignore[attr-defined]
