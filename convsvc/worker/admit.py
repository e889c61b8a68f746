"""Answering an AdmissionReview in a worker."""

import sys
from functools import partial

from convsvc.engine.guard.refusal import WriteRefusedError
from convsvc.engine.guard.write import GuardedWrite
from convsvc.engine.options import NO_STEP, ConvertOptions, ConvertStats
from convsvc.errors import ConversionError
from convsvc.kube import admission
from convsvc.kube.crd import version_of
from convsvc.kube.guard import GuardPath
from convsvc.kube.metadata import describe
from convsvc.kube.values import JsonObject, too_deep
from convsvc.plugins.converter import Converter
from convsvc.plugins.loading import Registry
from convsvc.text import printable
from convsvc.worker.convert import failed_review
from convsvc.worker.outcome import ReviewOutcome, ReviewResult
from convsvc.worker.progress import ProgressPage


class Admitter:
    def __init__(self, registry: Registry, quarantine: frozenset[str], page: ProgressPage) -> None:
        self._registry = registry
        self._quarantine = quarantine
        self._page = page

    def answer(self, body: bytes | memoryview, path: GuardPath) -> tuple[ReviewOutcome, bytes]:
        """Return how the review ended and, unless it has a failure, the answer."""
        self._page.note_object(0)
        try:
            answer = self._judge(admission.read_request(body), path)
        except ConversionError as error:
            answer = failed_review(error), b""
            answer[0].refusal = error.why if isinstance(error, WriteRefusedError) else None
        except RecursionError:
            answer = failed_review(too_deep()), b""
        self._page.note_idle()
        return answer

    def _judge(
        self, request: admission.AdmissionRequest, path: GuardPath
    ) -> tuple[ReviewOutcome, bytes]:
        changes, new, name = {}, request.object, f"{request.kind.group}/{request.kind.kind}"
        converter = self._registry.get(name)
        if converter is None or request.kind.version not in converter.versions:
            problem = f"there is no converter for {name} in {request.kind.version}"
            raise ConversionError(printable(problem), fix="add one to --converters")
        if new is not None:
            convert_new, convert_old = (partial(self._convert, converter, n) for n in (True, False))
            try:
                old = request.old_object
                write = GuardedWrite(converter.guarded, new, old, convert_new, convert_old)
                if path is GuardPath.MUTATE:
                    changes = write.metadata_to_replace(of_status=request.sub_resource == "status")
                else:
                    write.check(may_write_status=path is GuardPath.RESTORE)
            except ConversionError as error:
                error.object = describe(new)
                error.from_version = error.to_version and printable(version_of(new))
                raise
        outcome = ReviewOutcome(ReviewResult.SUCCESS, patched=bool(changes))
        return outcome, admission.allowed(request.head, changes)

    def _convert(
        self,
        converter: Converter,
        is_new: bool,
        obj: JsonObject,
        to: str,
        quarantine: bool,
        stats: ConvertStats,
    ) -> JsonObject:
        page, source = self._page, version_of(obj)
        if not is_new:
            page.note_object(0)

        def on_step(step: int) -> None:
            if step != NO_STEP:
                if is_new:  # The front refuses a write for a hang or crash only if it is named.
                    page.name_object(0, describe(obj), printable(source), printable(to))
                page.note_step(step, converter.describe_step(step))
            elif not isinstance(sys.exception(), MemoryError):
                page.note_step(step)

        options = ConvertOptions(
            quarantine=quarantine,
            source_in_quarantine=f"{converter.group}/{source}/{converter.kind}" in self._quarantine,
            on_step=on_step,
        )
        return converter.convert(obj, to, options, stats)
