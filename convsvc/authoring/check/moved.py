"""The rule `moved`: a field that goes and one that comes, which look like one field."""

from collections.abc import Iterator, Sequence

from convsvc.authoring.check.acceptance import Acceptance, entry_for
from convsvc.authoring.check.findings import CheckFinding, Rule
from convsvc.authoring.suggest.moves import WEAKEST_CLUE, find_moves
from convsvc.engine.versions import Edge
from convsvc.kube.crd import Crd
from convsvc.kube.paths import FieldPath, format_path, starts_with


def missed_moves(
    crd: Crd,
    edge: Edge,
    gone: Sequence[FieldPath],
    came: Sequence[FieldPath],
    acceptance: Acceptance,
) -> Iterator[CheckFinding]:
    """`gone` has the older version's paths that the newer never sees, and `came` the reverse."""
    older, newer = crd.schemas[edge.older], crd.schemas[edge.newer]
    for move in find_moves(older, newer) if gone else ():
        # A deprecated field may also fold into one that both versions have.
        folds = move.sure and older.at(move.new) is not None
        if move.clue == WEAKEST_CLUE or not any(starts_with(move.old, one) for one in gone):
            continue
        if not (folds or any(starts_with(move.new, one) for one in came)):
            continue
        if acceptance.covers(Rule.MOVED, move.old, move.new):
            continue
        old, new = format_path(move.old), format_path(move.new)
        problem = f"never arrives in {edge.newer}, whose {new} looks like the same field"
        fix = f"if the two are one field, replace their `removed` and `added` with a move to {new}"
        finding = CheckFinding("failure", Rule.MOVED, problem, fix, f"{edge.older} -> {edge.newer}")
        finding.path, finding.details = old, [f"The clue: {move.clue}"]
        finding.accept = [entry_for(Rule.MOVED, move.old)]
        yield finding
