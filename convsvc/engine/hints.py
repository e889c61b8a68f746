"""What steps tell the stash about the places that they touch, in the source version's paths.

The stash finds what a conversion loses by comparing, so a round trip is exact without any hint.
Hints say what comparing cannot show, such as which list item a client has edited.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Final, NamedTuple, TypeAlias

from convsvc.kube.paths import EACH, FieldPath, Keys, Wildcard, starts_with
from convsvc.kube.values import Json

# Given a path after a step, returns the paths at which that value may have been before it.
PathTracer: TypeAlias = Callable[[FieldPath], list[FieldPath]]


class TextFormat(NamedTuple):
    """How to read a string that holds a structure, and how to write an edit into that string."""

    read: Callable[[str], Json]
    rewrite: Callable[[str, Json], str]


class SharedField(NamedTuple):
    """Two fields of an object that the other version shows as one."""

    # The reverse conversion puts the value at `returns_to`, although it may be from `other`.
    returns_to: Keys
    other: Keys
    # Which value the other version shows when both fields are set.
    other_wins: bool


@dataclass(slots=True)
class Hints:
    """The hints for one place in an object, and for those below it."""

    children: "dict[str | int | Wildcard, Hints]" = field(default_factory=dict)
    # A step converts this value as a whole, so a client that deletes it deletes all within it.
    whole: bool = False
    # The value here must never reach an annotation.
    discarded: bool = False
    # The reverse conversion puts a default here.
    has_default: bool = False
    # A move makes or removes this object, so it may be empty or absent whatever a client does.
    vacated: bool = False
    # The author has listed a place below this one in `recover`.
    recovers_below: bool = False
    # Sets of fields, each of which tells the items of this list apart; the best comes first.
    item_keys: list[list[Keys]] = field(default_factory=list)
    # The keys of lists that a function below this place may have renamed.
    likely_keys: list[list[Keys]] = field(default_factory=list)
    # The other version shows the first item of this list alone.
    first_item_only: bool = False
    # The lists at and below this place may come back in another order.
    reorders: bool = False
    shared_fields: list[SharedField] = field(default_factory=list)
    text: TextFormat | None = None
    # Reads a value, so that two spellings of it, such as 5m and 5m0s, give equal results.
    meaning: Callable[[Json], object] | None = None

    def child(self, key: str | int | Wildcard) -> "Hints":
        """Return the hints for a field, an item or a map's value."""
        found = self.children.get(key) or self.children.get(EACH)
        if not self.reorders:
            return found or NO_HINTS
        found = found or Hints()
        found.reorders, found.likely_keys = True, found.likely_keys or self.likely_keys
        return found

    def with_vacated(self, other: "Hints") -> "Hints":
        """Return these hints, with each place vacated that is so in `other`."""
        keys = {**self.children, **other.children}
        children = {key: self.child(key).with_vacated(other.child(key)) for key in keys}
        return replace(self, children=children, vacated=self.vacated or other.vacated)

    def at(self, path: FieldPath) -> "Hints":
        """Return the hints for a place, to add to them."""
        hints = self
        for key in path:
            hints = hints.children.setdefault(key, Hints())
        return hints


NO_HINTS: Final = Hints()


@dataclass(frozen=True)
class HintWriter:
    """Files each step's hints under the paths that the values had in the source version."""

    root: Hints
    # The tracer of each step that has run before, in that order.
    earlier: tuple[PathTracer, ...] = ()

    def after(self, tracer: PathTracer) -> "HintWriter":
        """Return the writer for what follows a step."""
        return HintWriter(self.root, (*self.earlier, tracer))

    def sources(self, path: FieldPath) -> list[FieldPath]:
        """Return the paths in the source version that a value may have come from."""
        paths = [path]
        for tracer in reversed(self.earlier):
            paths = [source for path in paths for source in tracer(path)]
        return paths

    def at(self, path: FieldPath) -> Iterator[Hints]:
        """Yield the hints for each place that the value at `path` may have come from."""
        return map(self.root.at, self.sources(path))

    def list_at(self, path: FieldPath) -> Iterator[Hints]:
        """Yield the hints for each list whose items are now those of the list at `path`."""
        items = self.sources((*path, EACH))
        return (self.root.at(item[:-1]) for item in items if item[-1:] == (EACH,))

    def add_item_key(self, path: FieldPath, key: list[Keys]) -> None:
        """Say that the fields `key` tell apart the items of the list at `path`."""
        sources = [self.sources((*path, EACH, *part)) for part in key]
        for item in self.sources((*path, EACH)) if key else ():
            found = [_first_below(item, paths) for paths in sources]
            if item[-1:] == (EACH,) and None not in found:
                self.root.at(item[:-1]).item_keys.append(fields := [part or () for part in found])
                for outer in (self.root.at(item[:length]) for length in range(len(item) - 1)):
                    outer.likely_keys += [fields] if outer.whole else []

    def add_shared_field(self, returns_to: Keys, other: Keys, *, other_wins: bool) -> None:
        """Say that two fields become one."""
        for one, two in zip(self.sources(returns_to), self.sources(other), strict=False):
            depth = next((n for n, (a, b) in enumerate(zip(one, two, strict=False)) if a != b), -1)
            ends = [_first_below(one[:depth], [path]) for path in (one, two)]
            # If an earlier step converts only one of the two fields, they cannot swap values.
            alike = self.root.at(one).whole == self.root.at(two).whole
            if depth >= 0 and ends[0] and ends[1] and alike:
                shared = SharedField(ends[0], ends[1], other_wins)
                self.root.at(one[:depth]).shared_fields.append(shared)


def _first_below(parent: FieldPath, paths: list[FieldPath]) -> Keys | None:
    """Return the keys that lead from `parent` to the first of `paths` that needs no index."""
    for path in paths:
        keys = tuple(key for key in path[len(parent) :] if isinstance(key, str))
        if starts_with(path, parent) and len(parent) + len(keys) == len(path):
            return keys
    return None
