"""Which fields a converter's steps name.

Paths are compared by their field names alone, since one version may have a list where another has
an object.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from convsvc.authoring.schemas import names_in
from convsvc.engine.steps import Step
from convsvc.engine.steps.each import Each
from convsvc.engine.steps.move import Move
from convsvc.plugins.converter import Converter

# Steps whose result depends on what lies below their path.
_READERS = {"transform", "parse", "embed", "to_map", "to_list", "implode", "explode"}
# Steps under which a change to one field may rightly change another.
_MIXERS = _READERS | {"move", "split", "join"}


class Named:
    """The steps of a converter, by the fields that they name."""

    def __init__(self, converter: Converter) -> None:
        self._steps: dict[tuple[str, ...], set[str]] = defaultdict(set)
        # The names of fields that hold parsed text in some version.
        self.parsed: set[str] = set()
        # The names of fields with `keep=False`.
        self.waived: set[str] = set()
        moves = []
        for prefix, step in flatten(one for edge in converter.edges for one in edge.steps):
            paths = [(*prefix, *path) for path in step.paths()]
            for path in paths:
                self._steps[path].add(step.name)
            if not step.lossless:
                self.waived.add(paths[0][-1])
            elif step.name in ("parse", "embed"):
                self.parsed.add(paths[0][-1])
            elif step.name == "move":
                moves.append({name for path in paths for name in path[-1:]})
        for names in (*moves, *reversed(moves)):
            for followed in (self.parsed, self.waived):
                followed.update(names if names & followed else ())
        self.runs_python = any("transform" in names for names in self._steps.values())

    def at(self, path: Sequence[object]) -> set[str]:
        """Return the kinds of step that name this very field."""
        return self._steps.get(names_in(path), set())

    def is_read(self, path: Sequence[object]) -> bool:
        """Whether a step looks into this field, or into one that holds it."""
        return bool(self._at_or_above(path) & _READERS)

    def is_mixed(self, path: Sequence[object]) -> bool:
        """Whether this field's value may depend on that of another."""
        return bool(self._at_or_above(path) & _MIXERS)

    def _at_or_above(self, path: Sequence[object]) -> set[str]:
        return {name for end in range(len(path) + 1) for name in self.at(path[:end])}


def flatten(
    steps: Iterable[Step], prefix: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Step]]:
    """Yield each step, those inside `each` too, with the path that its own starts at."""
    for step in steps:
        yield prefix, step
        if isinstance(step, Each):
            yield from flatten(step.steps, (*prefix, *step.segments))


def discards(step: Step) -> bool:
    """Whether the step, or one inside it, has `keep=False` or `back=False`."""
    return any(
        not one.lossless or (isinstance(one, Move) and not one.back) for _, one in flatten([step])
    )
