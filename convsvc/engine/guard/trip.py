"""Taking an object to every other version and back, to see what a write of it would do."""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from convsvc.engine.guard.refusal import RefusalReason
from convsvc.engine.options import ConvertStats, Rounding, Troubles
from convsvc.engine.stash.sent import SentStash, stash_of, with_stash
from convsvc.errors import ConversionError
from convsvc.kube.crd import Crd, version_of
from convsvc.kube.paths import FieldPath, format_path, overlap
from convsvc.kube.values import ABSENT, JsonObject, differing_paths, value_at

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
    # Each is a reason for refusal, and a path at which the author accepts it.
    accepted: Sequence[tuple[str, FieldPath]]
    may_hang: bool
    # The steps do not fit `crd`, so a round trip is not sure to be exact.
    may_lose: bool = False

    def has_status_subresource(self, version: str) -> bool:
        """With no CRD to tell, assume that it has, which loses nothing and admits less."""
        subresources: Mapping[str, list[str]] = self.crd.subresources if self.crd else {}
        return "status" in subresources.get(version, ["status"])

    def accepts(self, why: RefusalReason, *paths: FieldPath) -> bool:
        return any(
            rule == why and overlap(at, path) for rule, at in self.accepted for path in paths
        )

    def is_read_in(self, version: str) -> bool:
        crd = self.crd if self.follows_cluster else None
        return crd is None or version in (*crd.served, crd.storage)


class RoundTrips:
    def __init__(self, obj: JsonObject, kind: GuardedKind, convert: ConvertTo) -> None:
        self.obj, home = obj, version_of(obj)
        # The object in each other version, or why it does not get there and back.
        self.views: dict[str, JsonObject] = {}
        self.errors: dict[str, ConversionError] = {}
        # For a version with an error: each step that fails on the way, with its path and cause.
        self.failed: dict[str, list[tuple[object, str]]] = {}
        self.doubtful: Counter[tuple[str, FieldPath]] = Counter()
        self.rounded: Counter[Rounding] = Counter()
        self.dropped = 0
        for version in (version for version in kind.versions if version != home):
            stats = ConvertStats(troubles=(troubles := Troubles()))
            try:
                view = convert(obj, version, False, stats)
                if kind.may_lose or stash_of(obj):  # Else the conversion has tried the way back.
                    back = convert(view, home, False, ConvertStats())
                    if kind.may_lose:
                        _check_nothing_lost(obj, back)
                    obj = with_stash(obj, stash_of(back))
                self.views[version] = view
            except ConversionError as error:
                # Quarantine goes on past each failure, and so shows the object's other faults.
                stats = ConvertStats(troubles=(troubles := Troubles()))
                with contextlib.suppress(ConversionError):
                    convert(obj, version, True, stats)
                self.errors[version], self.failed[version] = error, troubles.failed
            self.dropped += stats.stash_dropped
            self.doubtful += Counter(
                one for one in troubles.doubtful if not kind.accepts(RefusalReason.DOUBTFUL, one[1])
            )
            self.rounded |= Counter(
                one
                for one in (troubles.rounded if kind.is_read_in(version) else ())
                if not kind.accepts(RefusalReason.INEXACT, *one.paths)
            )
        # The stash without what edits have overruled, as a write through another version leaves it.
        self.renewed = SentStash(stash_of(obj), kind.name)


def _check_nothing_lost(obj: JsonObject, back: JsonObject) -> None:
    for path in differing_paths(obj, back):
        if path[0] != "metadata" and value_at(obj, path) not in (ABSENT, None):
            problem = "the converter does not fit the cluster's CRD, and would lose this value"
            fix = "update the converter; the service's log has the cause under 'schema changed'"
            raise ConversionError(problem, path=format_path(path), fix=fix)
