"""The rule `moved`: a field that goes and one that comes, which look like one field."""

from collections.abc import Iterator, Sequence

from convsvc.authoring.check.acceptance import Acceptance, entry_for
from convsvc.authoring.check.findings import CheckFinding, Rule
from convsvc.authoring.suggest.moves import missed_by
from convsvc.engine.versions import Edge
from convsvc.kube.crd import Crd
from convsvc.kube.paths import FieldPath, format_path
from convsvc.kube.schema import Schema


def missed_moves(
    crd: Crd,
    edge: Edge,
    gone: Sequence[FieldPath],
    came: Sequence[FieldPath],
    acceptance: Acceptance,
) -> Iterator[CheckFinding]:
    """`gone` has the older version's paths that the newer never sees, and `came` the reverse."""
    older, newer = crd.schemas[edge.older], crd.schemas[edge.newer]
    for old, new, clue in _lookalikes(older, newer, gone, came):
        if acceptance.covers(Rule.MOVED, old, new):
            continue
        there = format_path(new)
        problem = f"never arrives in {edge.newer}, whose {there} looks like the same field"
        mend = f"replace their `removed` and `added` with a move to {there}"
        fix = f"if the two are one field, {'let the steps keep it' if old == new else mend}"
        finding = CheckFinding("failure", Rule.MOVED, problem, fix, f"{edge.older} -> {edge.newer}")
        finding.path, finding.details = format_path(old), [f"The clue: {clue}"]
        finding.accept = [entry_for(Rule.MOVED, old)]
        yield finding


def _lookalikes(
    older: Schema, newer: Schema, gone: Sequence[FieldPath], came: Sequence[FieldPath]
) -> Iterator[tuple[FieldPath, FieldPath, str]]:
    for path in (path for path in gone if path in came):
        old, new = older.at(path), newer.at(path)
        if old and new and _types(old) == _types(new):
            yield path, path, "the same path and type"
    for move in missed_by(older, newer, gone, came):
        yield move.old, move.new, move.clue


def _types(schema: Schema) -> dict[FieldPath, str]:
    return {path: one.kind for path, one in [((), schema), *schema.walk()]}
