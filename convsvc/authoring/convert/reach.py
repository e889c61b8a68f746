"""Which paths a conversion leaves alone, and where it carries a value unchanged."""

from convsvc.engine.steps.base import all_steps, in_order
from convsvc.engine.steps.move import Move
from convsvc.engine.versions import routes_from
from convsvc.kube.losses import losses
from convsvc.kube.paths import FieldPath, overlap, rebased, starts_with
from convsvc.kube.schema import Schema
from convsvc.plugins.converter import Converter

# No webhook can change these, whatever its functions are given.
_FIXED = (("kind",), ("metadata", "name"), ("metadata", "namespace"))


class Reach:
    """The conversion from one version to another, as far as steps and schemas show it."""

    def __init__(self, converter: Converter, source: str, to: str) -> None:
        route = routes_from(source, converter.edges).get(to, [])
        self._steps = [(step, up) for edge, up in route for step in in_order(edge.steps, up)]
        self.reads_all = any(step.sees_object for step in all_steps(s for s, _ in self._steps))
        schemas = converter.crd.schemas if converter.crd and route else {}
        self._schemas = [schemas[version] for version in (source, to) if schemas]

    def destination(self, path: FieldPath) -> FieldPath | None:
        """Return where the value at `path` ends up, or None if more than moves happens to it."""
        if path in _FIXED:
            return path
        there = path
        for step, up in self._steps:
            if not any(overlap(there, named) for named in step.paths()):
                continue
            if not (isinstance(step, Move) and step.back and starts_with(there, step.ends(up)[0])):
                return None
            there = rebased(there, *step.ends(up))
        if self.reads_all:
            return None
        if not self._schemas or "metadata" in (*path[:1], *there[:1]):
            return there
        old, new = _schema_at(self._schemas[0], path), _schema_at(self._schemas[1], there)
        lost = any(losses(old, new)) if old and new else old is not new
        return None if lost else there


def _schema_at(schema: Schema, path: FieldPath) -> Schema | None:
    """Return the schema at a path, or that of the first list on the way."""
    for depth in range(len(path) + 1):
        found = schema.at(path[:depth])
        if found is None or found.type == "array":
            break
    return found
