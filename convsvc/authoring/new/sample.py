"""The sample object of a new converter, which must convert however its questions are answered."""

from collections import defaultdict
from random import Random

from convsvc.authoring.new.text import VersionPlan
from convsvc.authoring.suggest.differences import StepSpec
from convsvc.authoring.suggest.moves import PathOrigins
from convsvc.kube.crd import Crd
from convsvc.kube.generator import ObjectGenerator, with_envelope
from convsvc.kube.paths import FieldPath, field_names, lineage
from convsvc.kube.values import Json, JsonObject

# Changed fields in the sample: enough to show what happens, and few enough to fit on a screen.
_SAMPLE_FIELDS = 5
_NUMERIC = ("duration", "retype")


def sample(crd: Crd, plans: list[VersionPlan]) -> JsonObject:
    """Return an object of the oldest version, with some of the fields that the others change."""
    version, schema = plans[0].version, crd.schemas[plans[0].version]
    generator = ObjectGenerator(schema, Random(0))
    # The scalars at and below each field. The keys leave out EACH, since steps reshape lists.
    below: dict[FieldPath, list[FieldPath]] = defaultdict(list)
    for path, one in schema.walk():
        if one.kind not in ("object", "array", "map") and path[0] != "status":
            for parent in lineage(field_names(path)):
                below[parent].append(path)
    origins = PathOrigins()

    def scalars_of(path: FieldPath) -> list[FieldPath]:
        # The path may be the longer one, where `to_list` has given a map's values a name.
        names = origins.of(field_names(path))
        parent = below.get(names[:-1], [])
        return below.get(names, parent if len(parent) == 1 else [])

    changed: list[FieldPath] = []
    values: dict[FieldPath, Json] = {}
    in_doubt: set[FieldPath] = set()

    def follow(step: StepSpec) -> None:
        changed.extend(scalars_of(step.path)[:1])
        if (value := _readable_value(step)) is not None:
            values.update({path: values.get(path, value) for path in scalars_of(step.path)})
        if step.name == "move":
            origins.move(field_names(step.path), field_names(dict(step.arguments)["to"]))

    for plan in plans:
        for step in plan.calls:
            follow(step)
        for question in plan.questions:
            # The answer may be a step that takes only some values, so the sample does without.
            paths = [question.path, *(step.path for step in question.choices[0])]
            in_doubt.update(scalar for path in paths for scalar in scalars_of(path))
            if len({choice[0].name for choice in question.choices if choice} & {*_NUMERIC}) > 1:
                values.update(dict.fromkeys(scalars_of(question.path), "0"))  # Each reads this.
            for step in question.choices[0]:
                follow(step)
    for path, value in values.items():
        generator.learn(path, value)
    others = (paths[0] for paths in below.values())
    aims = [path for path in dict.fromkeys(changed) if path not in in_doubt][:_SAMPLE_FIELDS]
    aims = aims or [path for path in others if path not in in_doubt][:1] or [("spec",)]
    return with_envelope(generator.body(aims), crd, version)


def _readable_value(step: StepSpec) -> Json:
    """Return a value that the step accepts, or None if it accepts any."""
    arguments = dict(step.arguments)
    if step.name == "retype" and arguments["old"] == "str":
        return "true" if arguments["new"] == "bool" else "1"
    if step.name in _NUMERIC:
        return "90s" if arguments["old"] == "go" else 1
    return {"quantity": "1Gi", "parse": "{}", "transform": "example.com/v1"}.get(step.name)
