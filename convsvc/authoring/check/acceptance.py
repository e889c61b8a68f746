"""Matching findings with a converter's `accept=`, and naming the entries that match none."""

from collections.abc import Collection, Iterator

from convsvc.authoring.check.findings import CheckFinding, Rule
from convsvc.authoring.check.step_index import StepIndex
from convsvc.engine.comparison import is_accepted
from convsvc.engine.guard.refusal import RefusalReason
from convsvc.kube.paths import FieldPath, format_path, overlap
from convsvc.plugins.converter import Converter


def entry_for(rule: str, path: FieldPath = ()) -> str:
    """Return what to write in `accept=`."""
    return f"{rule} {format_path(path)}".rstrip()


class Acceptance:
    def __init__(self, converter: Converter, index: StepIndex) -> None:
        self._converter, self._index = converter, index
        self._entries = dict.fromkeys(converter.guarded.accepted)
        self._used: set[tuple[str, FieldPath]] = set()

    def covers(self, rule: Rule, *paths: FieldPath) -> bool:
        """Tell whether an entry names one of `paths`, as any version has it, or a parent."""
        entries = [entry for entry in self._entries if entry[0] == rule]
        forms = [form for path in paths for form in self._index.forms(path)] if entries else []
        if rule is Rule.STRANDED:  # Each version has stashed values of its own to give up.
            forms = list(paths)
        # An entry with no path is for a finding with none. It does not switch its rule off.
        found = [
            (name, at)
            for name, at in entries
            if (any(is_accepted(form, [at]) for form in forms) if at else not any(paths))
        ]
        self._used.update(found)
        return bool(found)

    @property
    def used(self) -> list[str]:
        return [entry_for(*entry) for entry in self._entries if self._applies(*entry)]

    def stale(self, judged: Collection[str]) -> Iterator[CheckFinding]:
        """Yield a warning for each idle entry of the rules `judged`, which have run in full."""
        for rule, path in self._entries:
            if rule in judged and not self._applies(rule, path):
                problem = f"accept has {entry_for(rule, path)!r}, and there is no such finding"
                fix = "remove the entry, or correct its path"
                yield CheckFinding("warning", Rule.STALE, problem, fix)

    def _applies(self, rule: str, path: FieldPath) -> bool:
        # The guard needs its entries for any object, so the few that were tried cannot judge them.
        rounds = any(overlap(path, rounded) for rounded in self._index.rounded_paths)
        if rule == RefusalReason.DOUBTFUL or (rule == RefusalReason.INEXACT and rounds):
            crd = self._converter.crd
            return crd is None or any(schema.at(path) for schema in crd.schemas.values())
        return (rule, path) in self._used
