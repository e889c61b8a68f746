"""Gathering what the laws find into one finding for each cause, with its smallest example."""

import time
from collections.abc import Callable, Iterator
from functools import partial

from convsvc.authoring.check.acceptance import Acceptance, entry_for
from convsvc.authoring.check.coverage import narrower_finding
from convsvc.authoring.check.edits import broken_rules
from convsvc.authoring.check.faults import Law, ObjectFault, faults_of, unified_diff
from convsvc.authoring.check.findings import CheckFinding, CheckOutcome, Rule
from convsvc.authoring.check.simulator import FakeApiServer
from convsvc.kube.crd import version_of
from convsvc.kube.paths import FieldPath, field_names, format_path, overlap
from convsvc.kube.values import ABSENT, Json, JsonObject, descendants, value_at, with_value

# Examples to shrink. Each can take seconds, and the text report shows only ten in full.
_SHRUNK = 12
# Faults that an unhandled difference causes. Each becomes the example of that finding.
_CONSEQUENCES = (Rule.PRUNED, Rule.TYPE, Rule.ENUM)
# The failures that an author may mean. Any other failure is a fault whatever was meant.
_ACCEPTABLE_FAILURES = (Rule.CHANGED, Rule.STRANDED, Rule.STASH_KEYS)
# The share of the timeout after which a conversion counts as stuck again, while shrinking.
_STUCK_AGAIN = 0.05
# Seconds to shrink one object. Most need a tenth; a slow converter must not hold up the report.
_SHRINK_SECONDS = 4.0
_NEVER_SHRUNK = {("apiVersion",), ("kind",), ("metadata",), ("metadata", "name")}
_Example = tuple[ObjectFault, JsonObject]


class StuckError(Exception):
    """A conversion was stuck. The check stops, since each further object may take as long."""


class FindingCollector:
    def __init__(
        self,
        server: FakeApiServer,
        outcome: CheckOutcome,
        acceptance: Acceptance,
        unhandled: dict[FieldPath, CheckFinding],
    ) -> None:
        self._server, self._outcome, self._findings = server, outcome, outcome.findings
        self._acceptance, self._unhandled = acceptance, unhandled
        self._by_key: dict[tuple[object, ...], CheckFinding] = {}
        self._shrunk = 0
        # The objects are a cluster's, so their values must stay out of the findings.
        self.secret = False

    def apply(self, law: Law, obj: JsonObject, real: str = "") -> bool:
        """Tell whether `obj` obeys `law`. `real` is the name of a sample or a cluster's object."""
        faults = faults_of(law, obj)
        for fault in faults:
            self.record(fault, law, obj, real)
            if fault.rule is Rule.STUCK:
                raise StuckError
        return not any(one.severity == "failure" or one.rule is Rule.REFUSED for one in faults)

    def record(self, fault: ObjectFault, law: Law, obj: JsonObject, real: str) -> None:
        """Add `fault` to its finding. If that has no example yet, shrink `obj` to make one."""
        if fault.rule is Rule.REFUSED and fault.failed and fault.failed.obj is not obj:
            real = ""  # The sample converts. An edit or a result of it was refused.
        refused = fault.rule is Rule.REFUSED and bool(real)
        acceptable = (fault.severity == "warning" and not refused) or (
            fault.rule in _ACCEPTABLE_FAILURES
        )
        # The laws ask the guard about `inexact`, so that `check` and the guard cannot disagree.
        by_entry = acceptable and fault.rule is not Rule.INEXACT
        if by_entry and self._acceptance.covers(fault.rule, fault.path):
            return
        if fault.rule is Rule.NARROWER:
            self._add_to_narrower(fault)
            return
        if fault.severity == "warning" and not real and not self._server.converter.crd:
            return  # Without a CRD, nothing says that this made-up value can exist.
        key = (*self._key(fault), refused)
        finding = self._cause_of(fault) or self._by_key.get(key)
        if finding is None:
            where = fault.versions, format_path(fault.path)
            finding = CheckFinding(fault.severity, fault.rule, fault.problem, fault.fix, *where)
            finding.accept = [entry_for(fault.rule, fault.path)] * acceptable
            self._by_key[key] = finding
            self._findings.append(finding)
            if refused:
                finding.severity, finding.problem = "failure", fault.refusal
                finding.fix = "correct the object, or make the step convert its value"
            # Shrinking runs the converter on other objects, and one of them may end the process.
            self._server.tell(self._outcome)
        if real and real not in finding.seen_in[-1:]:
            finding.seen_in.append(real)
        if finding.example is None and not self.secret:
            if fault.failed and fault.failed.obj is not obj:
                law, obj = partial(self._converts, to=fault.failed.to), fault.failed.obj
            if self._shrunk < _SHRUNK:
                self._shrunk += 1
                fault, obj = self._smallest(fault, law, obj)
            finding.example, finding.diff = obj, unified_diff(fault.sides) if fault.sides else ""
            finding.details += [fault.detail] if fault.detail else []

    def _converts(self, obj: JsonObject, to: str) -> list[ObjectFault]:
        """A law that asks only for a result, with which to shrink an object that gives none."""
        self._server.convert(obj, to)
        return []

    def _key(self, fault: ObjectFault) -> tuple[object, ...]:
        if fault.failed is None:
            return fault.key
        # A failing step fails the conversion to every version beyond it, which is one finding.
        position = self._server.converter.versions.index
        up = position(version_of(fault.failed.obj)) < position(fault.failed.to)
        return fault.rule, up, fault.path, fault.severity

    def _add_to_narrower(self, fault: ObjectFault) -> None:
        found = (f for f in self._findings if (f.rule, f.versions) == (fault.rule, fault.versions))
        if (finding := next(found, None)) is None:
            self._findings.append(finding := narrower_finding(fault.versions))
        if (line := f"{format_path(fault.path)}: {fault.problem}") not in finding.details:
            finding.details.append(line)
        if (entry := entry_for(fault.rule, fault.path)) not in finding.accept:
            finding.accept.append(entry)

    def _cause_of(self, fault: ObjectFault) -> CheckFinding | None:
        if fault.rule not in _CONSEQUENCES or not fault.path:
            return None
        names = field_names(fault.path)
        causes = [path for path in self._unhandled if overlap(names, field_names(path))]
        nearest = min(causes, key=lambda one: abs(len(field_names(one)) - len(names)), default=None)
        return None if nearest is None else self._unhandled[nearest]

    def _smallest(self, fault: ObjectFault, law: Law, obj: JsonObject) -> _Example:
        schema = self._server.schema(version_of(obj))
        allowed = broken_rules(obj, schema)

        def fault_in(candidate: JsonObject) -> ObjectFault | None:
            broken = broken_rules(candidate, schema) - allowed
            if any(fault.rule is not Rule.FRAGMENT or rule != "required" for _, rule in broken):
                return None
            if fault.rule is not Rule.FRAGMENT and self._server.stored(candidate) != candidate:
                return None  # The API server would default the field again.
            return next((one for one in faults_of(law, candidate) if one.key == fault.key), None)

        timeout = self._server.timeout
        self._server.timeout *= _STUCK_AGAIN if fault.rule is Rule.STUCK else 1
        try:
            return _shrink((fault, obj), fault_in)
        finally:
            self._server.timeout = timeout


def _shrink(example: _Example, fault_in: Callable[[JsonObject], ObjectFault | None]) -> _Example:
    """Delete and simplify one part after another, until no such change keeps the fault."""
    fault, obj = example
    deadline = time.monotonic() + _SHRINK_SECONDS
    shrinking = True
    while shrinking:
        shrinking = False
        paths = [path for path, _ in descendants(obj) if path not in _NEVER_SHRUNK]
        # Outer values first, and list items from the end, so a deletion shifts no untried index.
        paths.reverse()
        for path in sorted(paths, key=len):
            for simpler in _simpler(value_at(obj, path)):
                if time.monotonic() > deadline:
                    return fault, obj
                if again := fault_in(candidate := with_value(obj, path, simpler)):
                    fault, obj, shrinking = again, candidate, True
                    break
    return fault, obj


def _simpler(value: Json) -> Iterator[Json]:
    if value is not ABSENT:
        yield ABSENT
    if isinstance(value, str) and len(value) > 1:
        yield from ("a", value[: len(value) // 2], value[len(value) // 2 :])
    elif type(value) in (int, float) and value not in (0, 1):
        yield 1
