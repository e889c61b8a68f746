"""Taking an object to every other version and back, to see what a write of it would do."""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from typing import TypeAlias

from convsvc.engine.options import ConvertStats, Rounding, Troubles
from convsvc.engine.stash.sent import SentStash, stash_of, with_stash
from convsvc.errors import ConversionError
from convsvc.kube.crd import Crd, version_of
from convsvc.kube.paths import FieldPath, overlap
from convsvc.kube.values import JsonObject

# Takes an object, the version to convert to, whether to use quarantine, and the stats to fill.
ConvertTo: TypeAlias = Callable[[JsonObject, str, bool, ConvertStats], JsonObject]


@dataclass(frozen=True)
class GuardedKind:
    """What the guard knows of a converter."""

    name: str
    versions: Sequence[str]
    neighbours: Sequence[set[str]]
    crd: Crd | None
    # `crd` is the cluster's own, and not the author's copy.
    follows_cluster: bool
    # The paths at which the author accepts rounding.
    inexact: Sequence[FieldPath]
    may_hang: bool

    def has_status_subresource(self, version: str) -> bool:
        """With no CRD to tell, assume that it has, which loses nothing and admits less."""
        subresources: Mapping[str, list[str]] = self.crd.subresources if self.crd else {}
        return "status" in subresources.get(version, ["status"])

    def accepts(self, rounding: Rounding) -> bool:
        return any(overlap(path, accepted) for path in rounding.paths for accepted in self.inexact)

    def is_read_in(self, version: str) -> bool:
        crd = self.crd if self.follows_cluster else None
        return crd is None or version in (*crd.served, crd.storage)


class RoundTrips:
    def __init__(self, obj: JsonObject, kind: GuardedKind, convert: ConvertTo) -> None:
        self.obj, self._convert = obj, convert
        home = version_of(obj)
        # The object in each other version, or why it does not get there and back.
        self.views: dict[str, JsonObject] = {}
        self.errors: dict[str, ConversionError] = {}
        self.doubtful: Counter[tuple[str, FieldPath]] = Counter()
        self.rounded: Counter[Rounding] = Counter()
        self.dropped = 0
        for version in (version for version in kind.versions if version != home):
            stats = ConvertStats(troubles=(troubles := Troubles()))
            try:
                view = convert(obj, version, False, stats)
                back = convert(view, home, False, ConvertStats())
            except ConversionError as error:
                self.errors[version] = error
                continue
            self.views[version] = view
            obj = with_stash(obj, stash_of(back))
            self.doubtful += Counter(troubles.doubtful)
            if kind.is_read_in(version):
                self.rounded |= Counter(filterfalse(kind.accepts, troubles.rounded))
            self.dropped += stats.stash_dropped
        # The stash without what edits have overruled, as a write through another version leaves it.
        self.renewed = SentStash(stash_of(obj), kind.name)

    def failed_steps(self, version: str) -> list[tuple[object, str]]:
        """Return each step that fails on the way to a version, with its path and cause."""
        troubles = Troubles()
        with contextlib.suppress(ConversionError):
            self._convert(self.obj, version, True, ConvertStats(troubles=troubles))
        return troubles.failed
