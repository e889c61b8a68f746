"""Converting the files of one command together: whole objects first, then their patches."""

import gc
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from convsvc.authoring.convert.kustomizations import real
from convsvc.authoring.convert.manifest import ConvertedFile
from convsvc.authoring.convert.patches import PatchReview
from convsvc.authoring.convert.target import TargetVersion
from convsvc.authoring.files import STDIN, InputFile
from convsvc.errors import UsageError

# New objects between two runs of the garbage collector: some tens of megabytes.
_GC_THRESHOLD = 200_000


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Nearly all that is built here stays, and the collector would go over it again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


class ConvertedBatch:
    @_rare_collections()
    def __init__(
        self, inputs: Sequence[InputFile], target: TargetVersion, reviewed: Sequence[Path]
    ) -> None:
        if missing := [file for file in reviewed if not file.is_file()]:
            raise UsageError(f"--reviewed {missing[0]}: there is no such file")
        files = {real(file.path): file for file in inputs}
        review = PatchReview([file.path for file in inputs if file.path != STDIN], target)
        done = {
            path: ConvertedFile(file, target)
            for path, file in files.items()
            if path not in review.patch_files
        }
        documents = [(path, one) for path, result in done.items() for one in result.documents]
        review.place({path: result.objects for path, result in done.items()}, documents)
        for path in (path for path in files if path in review.patch_files):
            done[path] = ConvertedFile(files[path], target, partial(review.rewrite, path))

        self.results = [(file, done[path]) for path, file in files.items()]
        changed = {path for path, result in done.items() if result.changed}
        settled = set(map(real, reviewed))

        def lines(found: Iterable[tuple[Path, str]], lead: str = "") -> list[str]:
            open_ones = ((file, text) for file, text in found if real(file) not in settled)
            return [*{f"{os.path.relpath(file)}: {lead}{text}": None for file, text in open_ones}]

        # What must be settled before anything is written.
        self.problems = lines(review.problems(changed), "needs a person: ")
        # What stays in another version. The review speaks for a kustomization's inline patches.
        quiet = settled | review.own_files
        self.left = [line for path in files if path not in quiet for line in done[path].left]
        self.left += lines(review.stale_targets())
