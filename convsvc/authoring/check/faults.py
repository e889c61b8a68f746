"""One object's breach of a rule, and how the breaches of many become a few findings."""

import difflib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from convsvc import yaml
from convsvc.authoring.check.findings import Finding, Rule, Severity
from convsvc.authoring.check.messages import Conversion
from convsvc.authoring.schemas import Place, spell
from convsvc.kube.values import JsonObject


@dataclass(frozen=True)
class Fault:
    """What went wrong with one object. Only `detail` and `sides` hold its values."""

    rule: Rule
    versions: str
    place: Place
    problem: str
    fix: str
    severity: Severity = "failure"
    detail: str = ""
    # Two objects to show the difference between, each under its title.
    sides: dict[str, Any] | None = None
    # The conversion that gave no result, which may be of an edited or a converted object.
    failed: Conversion | None = None

    @property
    def key(self) -> tuple[object, ...]:
        """What the faults that make one finding have in common."""
        return self.rule, self.versions, self.place, self.severity

    def finding(self) -> Finding:
        """Return the finding, without the object's values."""
        path = spell(self.place)
        return Finding(self.severity, self.rule, self.problem, self.fix, self.versions, path)

    def illustrate(self, finding: Finding, example: JsonObject) -> None:
        """Add the object's values to `finding`."""
        finding.example = example
        finding.details += [self.detail] * bool(self.detail)
        finding.diff = unified_diff(self.sides) if self.sides else ""


def unified_diff(sides: dict[str, Any]) -> str:
    """Return how two objects, each under its title, differ as YAML."""
    one, other = (yaml.dump(obj, sort_keys=True).splitlines() for obj in sides.values())
    before, after = sides
    return "\n".join(difflib.unified_diff(one, other, before, after, lineterm=""))


class ConversionFailedError(Exception):
    """A conversion gave no result, so the law that needed it cannot go on."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.problem)
        self.fault = fault


# A law, applied to one object.
Law = Callable[[JsonObject], Iterable[Fault]]


def faults_of(law: Law, obj: JsonObject) -> list[Fault]:
    """Return what `law` finds, up to and with a conversion that fails."""
    faults: list[Fault] = []
    try:
        faults += law(obj)
    except ConversionFailedError as error:
        faults.append(error.fault)
    return faults
