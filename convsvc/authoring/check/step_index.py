"""Which fields a converter's steps name, and which steps a field's value has passed through."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from convsvc.engine.steps.base import Step, all_steps, source_path, sources_of
from convsvc.engine.versions import Edge
from convsvc.kube.paths import EACH, FieldPath, Keys, field_names, overlap
from convsvc.plugins.converter import Converter

# Steps whose result depends on the values below their path.
_READERS = {"transform", "parse", "embed", "to_map", "to_list", "implode", "explode"}
# Steps under which a change to one field may rightly change another.
_MIXERS = _READERS | {"move", "split", "join"}
# Steps that may round a value or leave it out, and tell the guard so.
_ROUNDERS = {"duration", "scale", "quantity", "retype", "to_map", "to_list"}


class Crossing(NamedTuple):
    edge: Edge
    up: bool
    # Where the value is in the edge's newer version.
    paths: list[FieldPath]
    # The steps that name the field, or a field that holds it.
    steps: list[Step]


class StepIndex:
    def __init__(self, converter: Converter) -> None:
        self._steps = {edge: list(_flatten(edge.steps)) for edge in converter.edges}
        # By field names alone, since one version may have a list where another has an object.
        self._step_names: dict[Keys, set[str]] = defaultdict(set)
        for prefix, step in (pair for steps in self._steps.values() for pair in steps):
            for path in step.paths():
                self._step_names[field_names(prefix + path)].add(step.name)
        self.runs_python = any("transform" in names for names in self._step_names.values())
        self.rounded_paths = [
            source_path(step, edge.steps, up) or ()
            for edge, steps in self._steps.items()
            for _, step in steps
            if step.name in _ROUNDERS
            for up in (True, False)
        ]

    def at(self, path: FieldPath) -> set[str]:
        """Return the kinds of step that name this very field."""
        return self._step_names.get(field_names(path), set())

    def drops(self, path: FieldPath) -> bool:
        """Tell whether `added` or `removed` names this very field."""
        return bool(self.at(path) & {"added", "removed"})

    def forms(self, path: FieldPath) -> set[FieldPath]:
        """Return a path, and those that the same value may have in the other versions."""
        forms, edges = {path}, list(self._steps)
        for edge, up in [*((edge, True) for edge in edges[::-1]), *((e, False) for e in edges)]:
            forms |= {form for one in forms for form in sources_of(one, edge.steps, up)}
        return forms

    def is_read(self, path: FieldPath) -> bool:
        """Tell whether a step looks into this field, or into one that holds it."""
        return any(self.at(path[:end]) & _READERS for end in range(len(path) + 1))

    def is_mixed(self, path: FieldPath) -> bool:
        """Tell whether this field's value may depend on that of another."""
        return any(self.at(path[:end]) & _MIXERS for end in range(len(path) + 1))

    def is_parsed(self, version: str, path: FieldPath) -> bool:
        """Tell whether a field of a version holds what `parse` or `embed` has read from text."""
        steps = ((step.name, one.up) for one in self.trace(version, path) for step in one.steps)
        return any(step in (("parse", True), ("embed", False)) for step in steps)

    def is_waived(self, version: str, path: FieldPath) -> bool:
        """Tell whether a field of a version has `keep=False`, and so need not come back."""
        return any(not step.lossless for one in self.trace(version, path) for step in one.steps)

    def trace(self, version: str, path: FieldPath, via: Edge | None = None) -> Iterator[Crossing]:
        """Follow a field of a version back along every edge by which its value can have come."""
        for edge, steps in self._steps.items():
            if edge is via or version not in (edge.older, edge.newer):
                continue
            up, paths, named = version == edge.newer, [path], []
            for prefix, step in steps[::-1] if up else steps:
                if any(_is_within(one, prefix + step.segments) for one in paths):
                    named.append(step)
                paths = [old for one in paths for old in _sources(one, prefix, step, up)]
            yield Crossing(edge, up, [path] if up else paths, named)
            for one in paths:
                yield from self.trace(edge.older if up else edge.newer, one, edge)


def discards(step: Step) -> bool:
    return any(not one.lossless or one.options.get("back") is False for one in all_steps([step]))


def _flatten(steps: Iterable[Step], prefix: FieldPath = ()) -> Iterator[tuple[FieldPath, Step]]:
    """Yield each step after the path of the items that it runs on. Outside `each` that is ()."""
    for step in steps:
        yield prefix, step
        yield from _flatten(step.steps, (*prefix, *step.segments, EACH))


def _is_within(path: FieldPath, parent: FieldPath) -> bool:
    return len(path) >= len(parent) and overlap(path, parent)


def _sources(path: FieldPath, prefix: FieldPath, step: Step, up: bool) -> list[FieldPath]:
    if step.steps or not _is_within(path, prefix):  # The steps in an `each` are taken one by one.
        return [path]
    return [path[: len(prefix)] + old for old in step.sources(path[len(prefix) :], up)]
