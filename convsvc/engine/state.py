"""What the hops of one object's conversion share."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from convsvc.engine.mapping import Way
from convsvc.engine.options import ConvertOptions, ConvertStats
from convsvc.engine.stash.entries import Stash, value_paths
from convsvc.engine.stash.format import Entry
from convsvc.engine.steps.base import Step, StepContext
from convsvc.kube.metadata import read_metadata
from convsvc.kube.pruning import with_defaults
from convsvc.kube.values import JsonObject

# The versions and revisions of the entries to leave in the stash. None is every revision.
Withheld = Collection[tuple[str, str | None]]


@dataclass
class ConvertState:
    """One object's stash and tallies, on its way from the client's version to the target."""

    converter: str
    options: ConvertOptions
    stats: ConvertStats
    # The object as it came, and its whole way to the target.
    obj: JsonObject
    way: Way
    stash: Stash | None = None
    # Some field is in quarantine, so an empty object may stand in for it.
    placeholders = False
    withheld: Withheld = ()
    # As in StepContext, for trials.
    skips_readers = False
    # Whether to write the defaults of fields that the source lacks, and whether any was written.
    fills, filled = True, False
    # The paths of the stranded values, by version.
    stranded: dict[str, list[str]] | None = None

    # Every step was sure of its result, and there was no stash.
    exact = True

    @cached_property
    def _metadata(self) -> JsonObject:
        return read_metadata({"metadata": self.obj.get("metadata")})

    def is_live(self) -> bool:
        """Tell whether the object comes from an API server, and is not a manifest."""
        return bool(self._metadata.get("creationTimestamp"))

    def is_complete(self) -> bool:
        """Tell whether the object has had its defaults. A manifest usually has not."""
        return self.is_live() or self._has_defaults

    @cached_property
    def _has_defaults(self) -> bool:
        return with_defaults(self.obj, self.way[0].source) is self.obj

    def may_be_new(self) -> bool:
        """Tell whether the object may be one that is just being created."""
        return self._metadata.get("generation") in (None, 1)

    def open_stash(self) -> Stash:
        self.stash = self.stash or Stash()
        return self.stash

    def note_stranded(self, version: str, entries: Sequence[Entry]) -> None:
        """Record the paths of a version's values that could not be restored, and stay stashed."""
        paths = [path for entry in entries if not entry.waiting for path in value_paths(entry)]
        self.stranded = {**(self.stranded or {}), version: paths}

    def context(self, *, tolerant: bool) -> StepContext:
        """Return the context for the real conversion of a hop."""
        context = StepContext(self.options, tolerant)
        context.fills = self.fills
        if self.stats.troubles is not None:
            context.rounded = []
        context.exact, context.placeholders = self.options.trust_exact, self.placeholders
        return context

    def trial(self) -> StepContext:
        """Return the context for a conversion whose result is only compared."""
        options = replace(self.options, explain=None) if self.options.explain else self.options
        context = StepContext(options, tolerant=True)
        context.exact, context.placeholders = False, self.placeholders
        context.skips_readers = self.skips_readers
        return context

    def along(self, way: Way, obj: JsonObject) -> tuple[JsonObject, list[Step]]:
        """Convert with no stash, and return the result and the steps that failed."""
        failed = []
        for mapping in way:
            obj = mapping(obj, context := self.trial())
            failed += [failure.step for failure in context.failures or ()]
        return obj, failed
