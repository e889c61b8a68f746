"""Finding out which fields of an old version a field of the storage version stands for.

Only the webhook knows, and it may be anybody's. But the API server asks it whenever it looks for
conflicts: a dry-run apply that changes one field is refused with the names, in the old version, of
the owned fields that would change with it. So that is what is sent, once for each distinct field.
"""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from convsvc.cluster.migrate.variations import variations
from convsvc.engine.stash.format import STASH
from convsvc.kube.managed_fields import Field, Path, convertible, read_set, spelt
from convsvc.kube.values import Json, JsonObject

# Lists keyed by names of their own never repeat a path; this bounds the memory that they take.
_MAX_ANSWERS = 50_000

# Each is an owner and a field, as the API server spells them.
Conflicts = list[tuple[str, str]]
# Applies a value to a field in a dry run. Gives None if that failed.
Ask = Callable[[Field, Json], Awaitable[Conflicts | None]]


@dataclass
class _Answer:
    among: frozenset[Path]  # the old fields that were owned then, and so could have been named
    sources: set[Path]
    certain: bool  # whether no source means that there is none


@dataclass
class Trace:
    """For each field of the storage version, the old fields that it stands for."""

    sources: dict[Path, set[Path]] = field(default_factory=dict)
    without_counterpart: set[Path] = field(default_factory=set)
    moved: bool = False  # some owned field is not where it was


class Tracer:
    """What is known of the way from one old version to the storage version."""

    def __init__(self) -> None:
        self._answers: dict[Path, _Answer] = {}
        self._unmoved: set[Path] = set()  # shapes
        # Objects are much alike, so one asks while the rest wait for what it learns.
        self.lock = asyncio.Lock()

    def forget(self) -> None:
        """Drop all answers, since some may have been about an object that had changed."""
        self._answers.clear()
        self._unmoved.clear()

    async def trace(self, entries: list[JsonObject], fields: dict[Path, Field], ask: Ask) -> Trace:
        """Trace the fields that `entries`, all of the old version, own."""
        members = {path for entry in entries for path in read_set(entry.get("fieldsV1", {}))}
        parents = {path[:length] for path in members for length in range(len(path))}
        owned = frozenset(p for p in members - parents if convertible(p) and p[-1] != f"f:{STASH}")
        leaves = [f for f in fields.values() if f.leaf and f.path[-1] != f"f:{STASH}"]
        trace = Trace()
        for leaf in (leaf for leaf in leaves if leaf.path in owned):
            # The same name may now mean another field, as when two were swapped.
            if leaf.shape not in self._unmoved and leaf.path[0] != "f:metadata":
                answer = await self._answer(leaf, owned, entries, ask)
                if answer.sources and leaf.path not in answer.sources:
                    trace.sources[leaf.path] = answer.sources & owned
                    trace.moved = True
                    continue
                if answer.sources or answer.certain or leaf.identifies:
                    self._unmoved.add(leaf.shape)
            trace.sources[leaf.path] = {leaf.path}
        moved = owned - {path for path, sources in trace.sources.items() if path in sources}
        if not moved:
            return trace
        unsure = []
        for leaf in (leaf for leaf in leaves if leaf.path not in owned):
            answer = await self._answer(leaf, moved, entries, ask)
            trace.sources[leaf.path] = answer.sources & owned
            if not answer.sources and not answer.certain:
                unsure.append(leaf)
        _by_place(trace, moved, unsure)
        left = moved.difference(*trace.sources.values())
        trace.without_counterpart = {p for p in left if p not in fields and not _is_key(p)}
        trace.moved |= left != moved or any(path not in fields for path in moved)
        return trace

    async def _answer(
        self, leaf: Field, among: frozenset[Path], entries: list[JsonObject], ask: Ask
    ) -> _Answer:
        known = self._answers.get(leaf.path)
        if known and among <= known.among:
            return known
        answer = _Answer(among, set(), certain=False)
        for value in variations(leaf.value, leaf.schema):
            conflicts = await ask(leaf, value)
            if conflicts is not None:
                # Changing a key or the items of a list removes and adds, and neither conflicts.
                answer.certain = not (leaf.identifies or isinstance(leaf.value, dict | list))
                answer.sources = _named(conflicts, entries)
            if answer.sources:
                break
        if known:
            answer = _Answer(among | known.among, answer.sources | known.sources, answer.certain)
        if len(self._answers) >= _MAX_ANSWERS:
            self._answers.clear()
        self._answers[leaf.path] = answer
        return answer


def conflicts_in(details: JsonObject) -> Conflicts:
    """Read the `details` of a refused apply."""
    return [
        (re.sub(r"^conflict with | at [\d:TZ-]+$", "", cause["message"]), cause["field"])
        for cause in details.get("causes", [])
        if cause.get("reason") == "FieldManagerConflict"
    ]


def _named(conflicts: Conflicts, entries: list[JsonObject]) -> set[Path]:
    """The fields of `entries` that `conflicts` name."""
    found = set()
    for entry in entries:
        owner = json.dumps(entry.get("manager", ""), ensure_ascii=False)
        if entry.get("subresource"):
            owner += f" with subresource {json.dumps(entry['subresource'])}"
        if entry["operation"] == "Update":
            owner += f" using {entry['apiVersion']}"
        if names := {name for whose, name in conflicts if whose == owner}:
            found |= {path for path in read_set(entry.get("fieldsV1", {})) if spelt(path) in names}
    return found


def _by_place(trace: Trace, moved: frozenset[Path], unsure: list[Field]) -> None:
    """Where the API server could not tell, go by the place and then by the name."""
    for path in moved.difference(*trace.sources.values()):
        for whole in (path[:length] for length in range(1, len(path))):
            if whole in trace.sources:  # its parts are now owned as one
                trace.sources[whole].add(path)
    left = moved.difference(*trace.sources.values())
    for leaf in (leaf for leaf in unsure if not trace.sources[leaf.path]):
        around = {leaf.path[:length] for length in range(1, len(leaf.path))} & moved
        likeness = {path: _common_ending(path, leaf.path) for path in left}
        best = max(likeness.values(), default=0)
        trace.sources[leaf.path] = around or {p for p in left if best and likeness[p] == best}


def _common_ending(a: Path, b: Path) -> int:
    pairs = zip(reversed(a), reversed(b), strict=False)
    return next((count for count, (x, y) in enumerate(pairs) if x != y), min(len(a), len(b)))


def _is_key(path: Path) -> bool:
    return len(path) > 1 and path[-2].startswith("k:") and path[-1][2:] in json.loads(path[-2][2:])
