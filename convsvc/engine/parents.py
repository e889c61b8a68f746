"""Empty objects that the steps leave behind, and that the target version has no field for.

The API server prunes those, and what was kept for the fields within would have nowhere to return
to. So such a parent is noted when the steps are done with it, and made again on the way back.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from convsvc.engine.operation import SELF, Operation, Scope, Site
from convsvc.engine.schema import UNKNOWN, Schema, known_at, schema_at
from convsvc.engine.stash.format import Entry
from convsvc.kube.paths import Path, format_path
from convsvc.kube.values import JsonObject

if TYPE_CHECKING:
    from convsvc.engine.steps.base import Step


def kept_beneath(scope: Scope, path: Path, but: Path | None = None) -> bool:
    """Tell whether a step has kept something beneath `path`, other than for the field `but`."""

    def within(entry: Entry, outer: Path) -> bool:
        text = format_path(outer)
        return f"{entry.path}.".startswith((f"{text}.", f"{text}["))

    return any(within(e, path) and not (but and within(e, but)) for e in scope.written)


class _Parent(Operation):
    def __init__(self, path: Path, pruned: bool = False) -> None:
        self.address = ("parent", format_path(path), 0)
        self.path = path
        self.parent, self.key = (SELF, *path[:-1]), path[-1]
        self.source = self.target = {}
        self.pruned = pruned


class _Note(_Parent):
    def run(self, node: JsonObject, scope: Scope) -> None:
        if node.get(self.key) == {} and (self.pruned or kept_beneath(scope, self.path)):
            scope.write(self.address)
            if self.pruned:
                del node[self.key]


class _Remake(_Parent):
    def run(self, node: JsonObject, scope: Scope) -> None:
        if self.address in scope.kept:
            node.setdefault(self.key, {})


def _at_risk(steps: Sequence["Step"], targets: list[Schema], up: bool) -> dict[int, list[Path]]:
    """List such parents, outermost first, under the last step that takes a field out of each."""
    last: dict[Path, int] = {}
    left = set()
    for index in range(len(steps)) if up else reversed(range(len(steps))):
        vacated = steps[index].vacates(up)
        for length in range(1, len(vacated)) if vacated[:1] != ("metadata",) else ():
            last[vacated[:length]] = index
            if steps[index].leaves_parent(up, length):
                left.add(vacated[:length])
    found = defaultdict(list)
    for path, index in sorted(last.items()):
        schema = schema_at(targets[index + 1 if up else index], path)
        # Without a schema, any parent that a `move` leaves may be one.
        if schema is None or (schema is UNKNOWN and path in left):
            found[index].append(path)
    return found


def empty_parents(
    steps: Sequence["Step"], sources: list[Schema], targets: list[Schema], site: Site
) -> list[tuple[list[Operation], list[Operation]]]:
    """Return the operations to run before each step, and after it, given the schemas' stages."""
    remade, noted = _at_risk(steps, sources, not site.up), _at_risk(steps, targets, site.up)
    return [
        (
            [_Remake(path) for path in remade.get(index, ())],
            [
                _Note(path, site.has_crd and known_at(targets[index + site.up], path) is UNKNOWN)
                for path in reversed(noted.get(index, ()))
            ],
        )
        for index in range(len(steps))
    ]
