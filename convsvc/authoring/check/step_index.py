"""Which fields a converter's steps name, and where those fields are in each version."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from convsvc.engine.steps import Step
from convsvc.engine.steps.each import Each
from convsvc.engine.steps.lists import MapListStep
from convsvc.engine.steps.move import Move, NestStep
from convsvc.engine.versions import Edge
from convsvc.kube.paths import EACH, FieldPath, Keys, field_names, overlap, parse_path, starts_with
from convsvc.plugins.converter import Converter

# A field: a version's name, and a path in that version.
VersionedPath: TypeAlias = tuple[str, FieldPath]
# A step, after the path of the items that it runs on. That path is empty outside an `each`.
_PlacedStep: TypeAlias = tuple[FieldPath, Step]

# Steps whose result depends on the values below their path.
_READERS = {"transform", "parse", "embed", "to_map", "to_list", "implode", "explode"}
# Steps under which a change to one field may rightly change another.
_MIXERS = _READERS | {"move", "split", "join"}


class StepIndex:
    """A converter's steps, by the fields that they name."""

    def __init__(self, converter: Converter) -> None:
        self._edges = [(edge, list(_flatten(edge.steps))) for edge in converter.edges]
        # By field names alone, since one version may have a list where another has an object.
        self._step_names: dict[Keys, set[str]] = defaultdict(set)
        # The fields that hold what `parse` or `embed` read from text.
        self.parsed: list[VersionedPath] = []
        # The fields with `keep=False`, which need not come back.
        self.waived: list[VersionedPath] = []
        for edge, steps in self._edges:
            for position, (prefix, step) in enumerate(steps):
                for path in step.paths():
                    self._step_names[field_names(prefix + path)].add(step.name)
                if step.name in ("parse", "embed") or not step.lossless:
                    up = step.name in ("parse", "added")  # Towards the versions that have it.
                    rest = steps[position + 1 :] if up else steps[:position][::-1]
                    fields = self.parsed if step.lossless else self.waived
                    fields += self._follow(prefix + step.segments, edge, up, rest)
        self.runs_python = any("transform" in names for names in self._step_names.values())

    def beyond(self, path: FieldPath, edge: Edge, *, up: bool) -> Iterator[VersionedPath]:
        """Yield where a field of the edge's newer version is, in each version on one side of it."""
        return self._follow(path, edge, up, [] if up else list(_flatten(edge.steps))[::-1])

    def _follow(
        self, path: FieldPath, edge: Edge, up: bool, steps: list[_PlacedStep]
    ) -> Iterator[VersionedPath]:
        """Carry a path through `steps` to one end of `edge`, and on through the further edges."""
        paths = [path]
        for prefix, step in steps:
            paths = [new for old in paths for new in _carried(old, prefix, step, up)]
        version = edge.newer if up else edge.older
        for path in paths:
            yield version, path
            for other, steps in self._edges:
                if other is not edge and version in (other.older, other.newer):
                    on_up = version == other.older
                    yield from self._follow(path, other, on_up, steps if on_up else steps[::-1])

    def at(self, path: FieldPath) -> set[str]:
        """Return the kinds of step that name this very field."""
        return self._step_names.get(field_names(path), set())

    def is_read(self, path: FieldPath) -> bool:
        """Tell whether a step looks into this field, or into one that holds it."""
        return any(self.at(path[:end]) & _READERS for end in range(len(path) + 1))

    def is_mixed(self, path: FieldPath) -> bool:
        """Tell whether this field's value may depend on that of another."""
        return any(self.at(path[:end]) & _MIXERS for end in range(len(path) + 1))


def is_within(fields: Iterable[VersionedPath], version: str, path: FieldPath) -> bool:
    """Tell whether a path in an object of `version` is one of `fields`, or lies below one."""
    return any(v == version and len(path) >= len(one) and overlap(path, one) for v, one in fields)


def discards(step: Step) -> bool:
    """Tell whether the step, or one inside it, has `keep=False` or `back=False`."""
    return any(not one.lossless or _stays(one) for _, one in _flatten([step]))


def _stays(step: Step) -> bool:
    return isinstance(step, Move) and not step.back


def _flatten(steps: Iterable[Step], prefix: FieldPath = ()) -> Iterator[_PlacedStep]:
    for step in steps:
        yield prefix, step
        if isinstance(step, Each):
            yield from _flatten(step.steps, (*prefix, *step.segments, EACH))


def _carried(path: FieldPath, prefix: FieldPath, step: Step, up: bool) -> list[FieldPath]:
    """Return where the data at `path` is after one step."""
    here = prefix + parse_path(step.path)
    if isinstance(step, Move | NestStep):
        source, target = (here, prefix + step.to) if up else (prefix + step.to, here)
        if starts_with(path, source):
            return [target + path[len(source) :], *[path] * (_stays(step) and not up)]
        return [path, target] if starts_with(source, path) else [path]
    if not starts_with(path, here):
        return [path]
    below = path[len(here) :]
    if step.name == ("removed" if up else "added"):
        return []
    if step.name in ("wrap", "unwrap"):
        return [here + ((EACH, *below) if (step.name == "wrap") == up else below[1:])]
    if isinstance(step, MapListStep) and step.value is not None and below:
        if (step.name == "to_list") == up:
            return [(*here, EACH, step.value, *below[1:])]
        return [(*here, EACH, *below[2:])] if below[1:2] == (step.value,) else []
    return [path]
