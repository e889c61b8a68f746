"""Answering a ConversionReview in a worker, one object at a time."""

import difflib
import sys
from collections.abc import Callable

from convsvc.engine.options import NO_STEP, ConvertOptions, ConvertStats
from convsvc.errors import ConversionError, ObjectName
from convsvc.kube import review
from convsvc.kube.review import RawObject, read_object
from convsvc.plugins.converter import Converter
from convsvc.plugins.loading import Registry
from convsvc.text import printable
from convsvc.worker.messages import describe_exception, sendable
from convsvc.worker.outcome import (
    LARGEST_TO_NAME,
    FailedSteps,
    Incident,
    Notice,
    ReviewOutcome,
    ReviewResult,
)
from convsvc.worker.progress import ProgressPage

# A part of an answer fits whole in the socket's buffer, and the allocator reuses its memory.
_PART_SIZE = 2**16  # bytes
# A larger object is named on the progress page, since even built-in steps could take long on it.
_LARGE_OBJECT = 2**15  # bytes
# These two keep messages and log events readable.
_MOST_KINDS_LISTED = 10
_MOST_PATHS_LISTED = 20
_NO_OBJECT = read_object(b'{"apiVersion":"","kind":""}')


class _UnknownKindError(ConversionError):
    def __init__(self, name: str, known: list[str]) -> None:
        listed = ", ".join(sorted(known))
        if len(known) > _MOST_KINDS_LISTED:
            nearest = difflib.get_close_matches(name[:400], known, _MOST_KINDS_LISTED, cutoff=0)
            listed = f"{', '.join(nearest)} and {len(known) - len(nearest)} more"
        problem = f"there is no converter for {name}; the service has them for {listed}"
        fix = "add one to --converters, or point the CRD at the service that has it"
        super().__init__(problem, fix=fix)


class Reviewer:
    def __init__(self, registry: Registry, quarantine: frozenset[str], page: ProgressPage) -> None:
        self._registry = registry
        self._quarantine = quarantine
        self._page = page
        # The rest describes the object that is being converted.
        self._converter: Converter
        self._object = _NO_OBJECT
        self._index = 0
        self._to = ""
        self._named = False

    def answer(
        self, body: bytes | memoryview, failed: FailedSteps, send_part: Callable[[bytearray], None]
    ) -> tuple[ReviewOutcome, bytes | bytearray]:
        """Return how the review ended and, if it succeeded, the last part of the answer.

        A large answer leaves in parts as it grows, so the front reads while the worker converts.
        """
        try:
            head, objects = review.open_review(body) or review.read_review(body)
        except ConversionError as error:
            return failed_review(error), b""
        outcome = ReviewOutcome(ReviewResult.SUCCESS)
        group, _, self._to = head.desired.rpartition("/")
        opening, closing = review.success(head)
        part = bytearray(opening)
        quarantine = may_leave_out = False
        version = None
        front_names_it = len(objects) == 1 and len(body) <= LARGEST_TO_NAME
        try:
            for index, raw in enumerate(objects):
                obj = None
                self._index, self._named = index, front_names_it
                self._page.note_object(index)
                self._object = obj = read_object(raw)
                if index == 0:
                    self._converter = self._converter_for(obj, group)
                    quarantine = f"{head.desired}/{obj.kind}" in self._quarantine
                    # What is left out on the way to the storage version would be lost.
                    crd = self._converter.crd
                    may_leave_out = quarantine and not (crd and crd.storage == self._to)
                elif obj.kind != self._converter.kind or obj.group != group:
                    problem = f"the review began with a {self._converter.name}"
                    raise ConversionError(f"{problem}, and holds one kind only")
                if not front_names_it and sum(map(len, obj.fields.values())) > _LARGE_OBJECT:
                    self._name_object()
                if obj.version != version or failed:  # Objects mostly share their options.
                    version = obj.version
                    options = ConvertOptions(
                        quarantine=quarantine,
                        may_leave_out=may_leave_out,
                        source_in_quarantine=f"{group}/{version}/{obj.kind}" in self._quarantine,
                        failed=failed.get(index),
                        on_step=self._on_step,
                        needs_metadata=True,
                    )
                if index:
                    part += b","
                    if len(part) >= _PART_SIZE:
                        send_part(part)
                        part = bytearray()
                part += self._converter.convert_raw(obj, self._to, options, stats := ConvertStats())
                self._tally(outcome, stats)
        except ConversionError as error:
            if obj is None:
                error.problem = f"Object {self._index + 1} of the review: {error.problem}"
            else:
                error.object, error.from_version, error.to_version = self._names()
            outcome, part = failed_review(error), bytearray()
        else:
            part += closing
        self._page.note_idle()
        self._object = _NO_OBJECT  # A RawObject keeps the whole body in memory.
        return outcome, part

    def _names(self) -> tuple[ObjectName, str, str]:
        return self._object.name, printable(self._object.version), printable(self._to)

    def _name_object(self) -> None:
        """Name the object on the page. Parsing its metadata is too slow to do for every object."""
        self._page.name_object(self._index, *self._names())
        self._named = True

    def _converter_for(self, obj: RawObject, group: str) -> Converter:
        converter = self._registry.get(f"{obj.group}/{obj.kind}")
        if converter is None:
            raise _UnknownKindError(f"{obj.group}/{obj.kind}", list(self._registry))
        if group != converter.group:
            problem = f"the desired apiVersion is not in the object's group, {converter.group}"
            known = ", ".join(converter.versions)
            raise ConversionError(f"{problem}; the known versions are {known}")
        return converter

    def _on_step(self, step: int) -> None:
        if step != NO_STEP:
            if not self._named:
                self._name_object()
            self._page.note_step(step, self._converter.describe_step(step))
        # A MemoryError ends the worker, and the page must then still show the step that raised it.
        elif not isinstance(sys.exception(), MemoryError):
            self._page.note_step(step)

    def _tally(self, outcome: ReviewOutcome, stats: ConvertStats) -> None:
        version = self._object.version
        outcome.objects[version] = outcome.objects.get(version, 0) + 1
        outcome.stash_written += stats.stash_written
        outcome.stash_restored += stats.stash_restored
        if stats.stash_bytes:
            outcome.stash_sizes.append(stats.stash_bytes)
        if stats.stash_dropped:
            self._note(outcome, Notice.DROPPED, stats.stash_dropped)
        if stats.stash_stranded:
            paths = [sendable(path) for path in stats.stash_stranded_paths[:_MOST_PATHS_LISTED]]
            incident = self._note(outcome, Notice.STRANDED, stats.stash_stranded)
            incident.problem, incident.stranded_paths = "the converter has changed", paths
            incident.fix = "list the paths in their version's `recover`, or see the runbook"
        if stats.quarantined is not None:
            outcome.result = ReviewResult.QUARANTINED
            self._note(outcome, Notice.QUARANTINED, 1).problem = sendable(stats.quarantined)

    def _note(self, outcome: ReviewOutcome, notice: Notice, count: int) -> Incident:
        count += outcome.notices.get(notice, Incident()).count
        outcome.notices[notice] = Incident("", None, None, *self._names(), count=count)
        return outcome.notices[notice]


def failed_review(error: ConversionError) -> ReviewOutcome:
    result = ReviewResult.ERROR if error.object else ReviewResult.BAD_REQUEST
    if isinstance(error, _UnknownKindError):
        result = ReviewResult.UNKNOWN_KIND
    problem, fix, path = (sendable(text or "") for text in (error.problem, error.fix, error.path))
    failure = Incident(problem, fix, path, error.object, error.from_version, error.to_version)
    if error.__cause__:
        failure.traceback = describe_exception(error.__cause__)
    in_a_step = error.path is not None or error.__cause__ is not None
    unreadable = isinstance(error, review.NotAReviewError)
    return ReviewOutcome(result, failure, unreadable, quarantine_would_help=in_a_step)
