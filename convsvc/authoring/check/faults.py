"""How one object breaks a rule. The collector gathers many such faults into one finding."""

import difflib
from collections.abc import Callable, Iterable
from typing import NamedTuple

from convsvc import yaml
from convsvc.authoring.check.findings import Rule, Severity
from convsvc.authoring.check.messages import Conversion
from convsvc.kube.paths import FieldPath
from convsvc.kube.values import JsonObject

# Two objects to show the difference between, each under its title.
Sides = dict[str, JsonObject]


class ObjectFault(NamedTuple):
    """What went wrong with one object. Only `detail` and `sides` hold its values."""

    rule: Rule
    versions: str
    path: FieldPath
    problem: str
    fix: str
    severity: Severity = "failure"
    detail: str = ""
    sides: Sides | None = None
    # The conversion that gave no result, which may be of an edited or a converted object.
    failed: Conversion | None = None
    # If the converter refused the object: "it is refused: ", and its own words.
    refusal: str = ""

    @property
    def key(self) -> tuple[object, ...]:
        """What the faults that make one finding have in common."""
        stashed = self.problem if self.rule is Rule.STASH else ""  # It names the stashed field.
        return self.rule, self.versions, self.path, self.severity, stashed


def unified_diff(sides: Sides, context: int = 3) -> str:
    one, other = (yaml.dump(obj, sort_keys=True).splitlines() for obj in sides.values())
    before, after = sides
    return "\n".join(difflib.unified_diff(one, other, before, after, n=context, lineterm=""))


class ConversionFailedError(Exception):
    """A conversion gave no result, so the law that needed it cannot go on."""

    def __init__(self, fault: ObjectFault) -> None:
        super().__init__(fault.problem)
        self.fault = fault


# A law, applied to one object.
Law = Callable[[JsonObject], Iterable[ObjectFault]]


def faults_of(law: Law, obj: JsonObject) -> list[ObjectFault]:
    """Return the faults that `law` finds. A conversion that fails is the last of them."""
    faults: list[ObjectFault] = []
    try:
        faults += law(obj)
    except ConversionFailedError as error:
        faults.append(error.fault)
    return faults
