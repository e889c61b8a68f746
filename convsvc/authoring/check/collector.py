"""Applying laws to objects, and gathering what they find into one finding for each cause."""

from functools import partial

from convsvc.authoring.check.coverage import narrower_finding
from convsvc.authoring.check.edits import broken_rules
from convsvc.authoring.check.faults import Fault, Law, faults_of
from convsvc.authoring.check.findings import Finding, Rule
from convsvc.authoring.check.shrink import shrink
from convsvc.authoring.check.simulator import Trips, version_of
from convsvc.authoring.schemas import Place, names_in, spell, starts_with
from convsvc.kube.values import JsonObject

# The text report shows ten findings in full, and each example takes up to seconds to shrink.
_SHRUNK = 12
# What an unhandled difference leads to: these illustrate its finding, and make none of their own.
_CONSEQUENCES = (Rule.PRUNED, Rule.TYPE, Rule.ENUM, Rule.ROUND_TRIP, Rule.EDIT)
# While shrinking, a fraction of the time is proof enough that a conversion is stuck again.
_STUCK_AGAIN = 0.05


class StuckError(Exception):
    """A conversion was stuck. More objects would only take as long again."""


class Collector:
    """Adds to `findings`, which may hold those about the `unhandled` places already."""

    def __init__(
        self, trips: Trips, findings: list[Finding], unhandled: dict[Place, Finding]
    ) -> None:
        self._trips, self._findings, self._unhandled = trips, findings, unhandled
        self._by_key: dict[tuple[object, ...], Finding] = {}
        self._shrunk = 0

    def apply(self, law: Law, obj: JsonObject, *, real: str = "", secret: bool = False) -> bool:
        """Return whether `obj` keeps `law`, warnings aside. `real` names a sample or live one."""
        faults = faults_of(law, obj)
        for fault in faults:
            self.record(fault, law, obj, real=real, secret=secret)
            if fault.rule is Rule.STUCK:
                raise StuckError
        return not any(one.severity == "failure" or one.rule is Rule.REFUSED for one in faults)

    def record(self, fault: Fault, law: Law, obj: JsonObject, *, real: str, secret: bool) -> None:
        """Add `fault` to its finding. The values of a `secret` object stay out of it."""
        if fault.rule is Rule.NARROWER:
            self._add_to_narrower(fault)
            return
        if fault.rule is Rule.REFUSED and fault.failed and fault.failed.obj is not obj:
            real = ""  # What was refused is the value that an edit made up.
        refused = fault.rule is Rule.REFUSED and bool(real)
        if fault.rule is Rule.REFUSED and not real and not self._trips.converter.crd:
            return  # No schema says that the value can exist.
        key = (*self._key(fault), refused)
        finding = self._cause_of(fault) or self._by_key.get(key)
        if finding is None:
            finding = self._by_key[key] = fault.finding()
            self._findings.append(finding)
            if refused:
                finding.severity = "failure"
                finding.problem = fault.problem.replace("a value that the schema allows", "it")
                finding.fix = "mend the object, or make the step convert its value"
        if real and real not in finding.seen_in[-1:]:
            finding.seen_in.append(real)
        if finding.example is None and not secret:
            if fault.failed and fault.failed.obj is not obj:
                law, obj = partial(self._trips.converts, to=fault.failed.to), fault.failed.obj
            if self._shrunk < _SHRUNK:
                self._shrunk += 1
                fault, obj = self._smallest(fault, law, obj)
            fault.illustrate(finding, obj)

    def _key(self, fault: Fault) -> tuple[object, ...]:
        if fault.failed is None:
            return fault.key
        # One step that fails does so on the way to each version beyond it.
        position = self._trips.converter.versions.index
        up = position(version_of(fault.failed.obj)) < position(fault.failed.to)
        return fault.rule, up, fault.place, fault.severity

    def _add_to_narrower(self, fault: Fault) -> None:
        for finding in self._findings:
            if (finding.rule, finding.versions) == (fault.rule, fault.versions):
                break
        else:
            self._findings.append(finding := narrower_finding(fault.versions, []))
        if (line := f"{spell(fault.place)}: {fault.problem}") not in finding.details:
            finding.details.append(line)

    def _cause_of(self, fault: Fault) -> Finding | None:
        if fault.rule not in _CONSEQUENCES or not fault.place:
            return None
        names = names_in(fault.place)
        causes = [
            place
            for place in self._unhandled
            if starts_with(names, names_in(place)) or starts_with(names_in(place), names)
        ]
        nearest = min(causes, key=lambda one: abs(len(names_in(one)) - len(names)), default=None)
        return None if nearest is None else self._unhandled[nearest]

    def _smallest(self, fault: Fault, law: Law, obj: JsonObject) -> tuple[Fault, JsonObject]:
        schema = self._trips.schema(version_of(obj))
        allowed = broken_rules(obj, schema)
        latest = fault

        def shows_fault(candidate: JsonObject) -> bool:
            nonlocal latest
            broken = broken_rules(candidate, schema) - allowed
            if any(fault.rule is not Rule.FRAGMENT or rule != "required" for _, rule in broken):
                return False
            if fault.rule is not Rule.FRAGMENT and self._trips.stored(candidate) != candidate:
                return False  # The API server would default the field again.
            again = [one for one in faults_of(law, candidate) if one.key == fault.key]
            if again and fault.rule is Rule.STUCK and not faults_of(law, candidate):
                return False  # It was the machine that paused.
            latest = again[0] if again else latest
            return bool(again)

        timeout = self._trips.timeout
        self._trips.timeout *= _STUCK_AGAIN if fault.rule is Rule.STUCK else 1
        try:
            obj = shrink(obj, shows_fault)
        finally:
            self._trips.timeout = timeout
        return latest, obj
