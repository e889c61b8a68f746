"""The sample that comes with a new converter."""

from random import Random

from convsvc import yaml
from convsvc.authoring.new.plan import VersionPlan
from convsvc.authoring.suggest.differences import StepSpec
from convsvc.kube.crd import Crd
from convsvc.kube.generator import ObjectGenerator, with_envelope
from convsvc.kube.paths import FieldPath, field_names, overlap

_HEADING = "# This object is made up. Put real ones here, for `check` and `serve` to test with."
# Changed fields in the sample: enough to show what happens, and few enough to fit on a screen.
_FIELDS = 5


def sample_text(crd: Crd, plans: list[VersionPlan]) -> str:
    """Return an object of the oldest version, with some of the fields that the next one changes."""
    version = plans[0].version
    generator = ObjectGenerator(crd.schemas[version], Random(0))
    leaves = {
        path: field_names(path)
        for path, field in generator.schema.walk()
        if path[0] != "status" and field.kind not in ("object", "array", "map")
    }

    def leaves_of(step: StepSpec) -> list[FieldPath]:
        names = field_names(step.path)
        # The step's path may be the longer one, where `to_list` has given a map's values a name.
        return [leaf for leaf, own in leaves.items() if overlap(own, names)]

    for step in (step for one in plans for step in _likely_steps(one)):
        if (value := _readable_value(step)) is not None:
            for leaf in leaves_of(step):
                generator.learn(leaf, value)
    aims: dict[FieldPath, None] = {}
    for step in _likely_steps(plans[1]):
        # No value can be made up for a function that is yet to be written.
        if len(aims) < _FIELDS and step.name not in ("transform", "parse") and leaves_of(step):
            aims[min(leaves_of(step), key=len)] = None
    body = generator.body(aims or [path[:1] for path in list(leaves)[:1]])
    return f"{_HEADING}\n{yaml.dump(with_envelope(body, crd, version))}"


def _likely_steps(plan: VersionPlan) -> list[StepSpec]:
    steps = []
    for first, *rest in (question.choices[0] for question in plan.questions):
        steps.append(first)
        # The steps after a move have the new path, and the sample needs the old one.
        for step in rest:
            moved = dict(first.arguments)["to"]
            steps.append(step._replace(path=(*first.path, *step.path[len(moved) :])))
    return steps + plan.calls


def _readable_value(step: StepSpec) -> str | int | None:
    """Return a value that the step accepts, or None if it accepts any."""
    arguments = dict(step.arguments)
    if step.name not in ("retype", "duration"):
        return None
    if arguments["old"] == "str":
        return "true" if arguments["new"] == "bool" else "1"
    return "90s" if arguments["old"] == "go" else 1
