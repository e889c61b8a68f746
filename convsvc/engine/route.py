"""The way between two versions, and what to do when a kept value spoils it."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from convsvc.engine.operation import Hop
from convsvc.engine.passage import Passage
from convsvc.engine.run import Run
from convsvc.engine.stash import annotation
from convsvc.engine.stash.format import Entry, Stash
from convsvc.errors import ConversionError
from convsvc.kube.metadata import EDITABLE, check_sections, read_metadata
from convsvc.kube.values import JsonObject, copy

# Each suspect costs one more conversion, and a forged stash must not cost many.
_SUSPECTS = 16

_Place = tuple[str, str, int]


class Route:
    """Takes an object through the passages from one version to another."""

    def __init__(self, source: str, passages: tuple[Passage, ...]) -> None:
        self.source = source
        self.passages = passages
        roots = set().union(*(passage.roots for passage in passages))
        reads_all = any(passage.reads_all for passage in passages)
        # The top-level fields that it reads besides metadata, or None for all of the object.
        self.roots = None if reads_all else tuple(sorted(roots - {"metadata"}))
        self.edits_metadata = reads_all or "metadata" in roots

    def follow(self, load: Callable[[], JsonObject], run: Run) -> JsonObject:
        """Convert the object of which `load` gives a fresh copy. Unread fields may be undecoded."""
        if not self.passages:
            return load()
        try:
            obj, mistyped = self._attempt(load(), run)
        except ConversionError:
            if run.stash_restored and (result := self._without_culprit(load, run, None)):
                return result
            raise
        return (mistyped and self._without_culprit(load, run, mistyped)) or obj

    def _attempt(
        self, obj: JsonObject, run: Run, skip: "_Skip | None" = None
    ) -> tuple[JsonObject, set[object]]:
        """Return the converted object, and where an unchecked kept value may have a wrong type."""
        # Left raw, it is known to hold no stash.
        metadata = {} if type(obj.get("metadata")) is msgspec.Raw else read_metadata(obj)
        hop = Hop(run, self.source, obj.get("metadata"))
        stash = annotation.take(obj, run) if "annotations" in metadata else None
        aside = skip.take(stash) if skip and stash else []
        before = {key: copy(metadata.get(key)) for key in EDITABLE} if self.edits_metadata else {}
        mistyped: set[object] = set()
        for passage in self.passages:
            restored = run.stash_restored
            obj, stash = passage.cross(obj, stash, hop)
            if skip or run.stash_restored > restored:
                mistyped.update(passage.unvouched(obj))
        if self.edits_metadata:
            check_sections(obj, before)
            annotation.check_size(obj)
        if stash is not None:
            for owner, neighbour, entry in aside:
                stash.kept.setdefault(owner, {}).setdefault(neighbour, []).append(entry)
            if stash.kept:
                annotation.put(obj, stash, run)
        return obj, mistyped

    def _without_culprit(
        self, load: Callable[[], JsonObject], run: Run, mistyped: set[object] | None
    ) -> JsonObject | None:
        """Convert without the entry that made a step fail or a type wrong, if one did."""
        stash = annotation.take(load(), Run()) or Stash(0)
        suspects = [
            (passage.target, passage.source, index)
            for passage in self.passages
            for index, entry in enumerate(
                stash.kept.get(passage.target, {}).get(passage.source, [])
            )
            if entry.address in passage.program.owned
        ]
        # A value that fails only on the way to a further version may be genuine, so it is not lost.
        carry = mistyped is None and len(self.passages) > 1

        def attempt(places: list[_Place]) -> tuple[JsonObject, set[object], Run] | None:
            trial = Run(quarantine=run.quarantine, failed=run.failed, on_step=run.on_step)
            try:
                obj, wrong = self._attempt(load(), trial, _Skip(places, carry))
            except ConversionError:
                return None
            trial.stash_dropped += len(places)
            return obj, wrong, trial

        best = attempt(suspects)
        if best is None or (mistyped is not None and mistyped <= best[1]):
            return None
        for suspect in suspects[:_SUSPECTS] if len(suspects) > 1 else ():
            if (outcome := attempt([suspect])) and outcome[1] <= best[1]:
                best = outcome
                break
        for name, value in msgspec.structs.asdict(best[2]).items():
            if name != "explain":
                setattr(run, name, value)
        return best[0]


@dataclass
class _Skip:
    """Entries that a conversion is not to apply, and whether they travel on all the same."""

    places: list[_Place]
    carry: bool

    def take(self, stash: Stash) -> list[tuple[str, str, Entry]]:
        taken = [
            (owner, neighbour, stash.kept[owner][neighbour].pop(index))
            for owner, neighbour, index in reversed(self.places)
        ]
        return taken[::-1] if self.carry else []
