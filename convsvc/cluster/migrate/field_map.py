"""Finding out which fields of an old version each field of the new version comes from.

Only the webhook knows, and it may be anybody's. But the API server calls it whenever it looks for
conflicts: a dry-run apply that changes one field is refused with the names, in the old version, of
the owned fields that would change with it. So we send one such apply for each distinct field.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from convsvc.engine.stash.annotation import is_stash_key
from convsvc.engine.stash.format import STASH
from convsvc.kube.managed_fields import Member, OwnableField, convertible, key_fields, members
from convsvc.kube.values import Json, JsonObject
from convsvc.kube.variations import variations

# Bounds the memory for remembered answers, since list items with unique keys never repeat a path.
_MOST_ANSWERS = 50_000
# It gets no owner, since it stands for no one field and must stay while any is stashed.
_STASH_HEADER = ("f:metadata", "f:annotations", f"f:{STASH}")

# Applies a value to a field in a dry run. Returns the old fields in conflict, or None if it failed.
Ask = Callable[[OwnableField, Json], Awaitable[set[Member] | None]]


@dataclass
class _Sources:
    # The old fields that had an owner when we asked. No others could have been named.
    among: frozenset[Member]
    sources: set[Member]
    # Empty `sources` prove that the field has no source.
    certain: bool


@dataclass
class FieldMap:
    """For each field of one object in the new version, the old fields that it comes from."""

    # The old fields that have an owner. Nothing is known of any other.
    owned: frozenset[Member] = frozenset()
    sources: dict[Member, set[Member]] = field(default_factory=dict)
    without_counterpart: set[Member] = field(default_factory=set)
    # Some owned field has another path in the new version.
    moved: bool = False


class FieldMapper:
    """Maps the fields of one old version, and remembers the answers for later objects."""

    def __init__(self) -> None:
        self._answers: dict[Member, _Sources] = {}
        self._unmoved_shapes: set[Member] = set()

    async def map(
        self, entries: list[JsonObject], fields: dict[Member, OwnableField], ask: Ask
    ) -> FieldMap:
        """Map what `entries` own in the old version to an object's `fields` in the new one."""
        paths = {path for entry in entries for path in members(entry)}
        parents = {path[:length] for path in paths for length in range(len(path))}
        owned = frozenset(p for p in paths - parents if convertible(p) and p != _STASH_HEADER)
        leaves = [each for each in fields.values() if each.leaf]
        # A manager owns a stash annotation only if it sent that annotation itself.
        leaves = [e for e in leaves if e.path in owned or not is_stash_key(e.path[-1][2:])]
        found = FieldMap(owned)
        for leaf in (leaf for leaf in leaves if leaf.path in owned):
            # A path that both versions have may still be another field, as when two were swapped.
            if leaf.shape not in self._unmoved_shapes and leaf.path[0] != "f:metadata":
                answer = await self._answer(leaf, owned, ask)
                if answer.sources and leaf.path not in answer.sources:
                    found.sources[leaf.path] = answer.sources & owned
                    found.moved = True
                    continue
                if answer.sources or answer.certain or leaf.identifies:
                    self._unmoved_shapes.add(leaf.shape)
            found.sources[leaf.path] = {leaf.path}
        moved = owned - {path for path, sources in found.sources.items() if path in sources}
        if not moved:
            return found
        unsure = []
        for leaf in (leaf for leaf in leaves if leaf.path not in owned):
            answer = await self._answer(leaf, moved, ask)
            found.sources[leaf.path] = answer.sources & owned
            if not answer.sources and not answer.certain:
                unsure.append(leaf)
        _guess(found, moved, unsure)
        left = moved.difference(*found.sources.values())
        found.without_counterpart = {p for p in left - fields.keys() if p not in key_fields(p[:-1])}
        found.moved |= left != moved or any(path not in fields for path in moved)
        return found

    async def _answer(self, leaf: OwnableField, among: frozenset[Member], ask: Ask) -> _Sources:
        known = self._answers.get(leaf.path)
        if known and among <= known.among:
            return known
        answer = _Sources(among, set(), certain=False)
        for value in variations(leaf.value, leaf.schema):
            conflicts = await ask(leaf, value)
            if conflicts is not None:
                # Changing a key or a list's items removes and adds, and neither is a conflict.
                answer.certain = not (leaf.identifies or isinstance(leaf.value, dict | list))
                answer.sources = conflicts
            if answer.sources:
                break
        if known:
            answer.among |= known.among
            answer.sources |= known.sources
        if len(self._answers) >= _MOST_ANSWERS:
            self._answers.clear()
        self._answers[leaf.path] = answer
        return answer


def _guess(found: FieldMap, moved: frozenset[Member], unsure: list[OwnableField]) -> None:
    """Where the API server could not tell, match fields by their place and then by their name."""
    for path in moved.difference(*found.sources.values()):
        for whole in (path[:length] for length in range(1, len(path))):
            if whole in found.sources:  # The new version owns as one what had parts.
                found.sources[whole].add(path)
    left = moved.difference(*found.sources.values())
    for leaf in (leaf for leaf in unsure if not found.sources[leaf.path]):
        around = {leaf.path[:length] for length in range(1, len(leaf.path))} & moved
        likeness = {path: _common_ending(path, leaf.path) for path in left}
        best = max(likeness.values(), default=0)
        found.sources[leaf.path] = around or {p for p in left if best and likeness[p] == best}


def _common_ending(a: Member, b: Member) -> int:
    pairs = zip(reversed(a), reversed(b), strict=False)
    return next((count for count, (x, y) in enumerate(pairs) if x != y), min(len(a), len(b)))
