"""The sample that comes with a new converter."""

from dataclasses import replace
from random import Random
from typing import cast

from convsvc import yaml
from convsvc.authoring.new.plan import Plan
from convsvc.authoring.schemas import Place, kind_of, names_in, starts_with, walk
from convsvc.authoring.suggest.differences import Call
from convsvc.kube.crd import Crd
from convsvc.kube.generator import Generator, with_identity

_HEADING = "# Made up from the schema. Put real objects here: `check` and `serve` test with them."
# Enough changed fields to show what happens, in a sample that fits on a screen.
_FIELDS = 5


def sample_text(crd: Crd, plans: list[Plan]) -> str:
    """Return an object of the oldest version, with some of the fields that the next one changes."""
    version = plans[0].version
    generator = Generator(crd.raw_schemas[version], Random(0))
    leaves = {
        place: field
        for place, field in walk(generator.schema)
        if place[0] != "status" and kind_of(field) not in ("object", "array", "map")
    }
    leaf_names = {leaf: names_in(leaf) for leaf in leaves}

    def leaves_of(step: Call) -> list[Place]:
        names = names_in(step.place)
        # The step's path may be the longer one, where `to_list` has given a map's values a name.
        return [
            leaf
            for leaf, own in leaf_names.items()
            if starts_with(own, names) or starts_with(names, own)
        ]

    for step in (step for one in plans for step in _likely_steps(one)):
        if (value := _readable_value(step)) is not None:
            for leaf in leaves_of(step):
                generator.learn(leaf, leaves[leaf], value)
    aims: dict[Place, None] = {}
    for step in _likely_steps(plans[1]):
        # No value can be made up for a function that is yet to be written.
        if len(aims) < _FIELDS and step.name not in ("transform", "parse") and leaves_of(step):
            aims[min(leaves_of(step), key=len)] = None
    body = generator.body(aims or [place[:1] for place in list(leaves)[:1]])
    return f"{_HEADING}\n{yaml.dump(with_identity(body, crd, version))}"


def _likely_steps(plan: Plan) -> list[Call]:
    steps = []
    for first, *rest in (question.choices[0] for question in plan.questions):
        steps.append(first)
        # What follows a move names the new place, and the sample has the old one.
        for step in rest:
            moved = cast(Place, dict(first.arguments)["to"])
            steps.append(replace(step, place=(*first.place, *step.place[len(moved) :])))
    return steps + plan.calls


def _readable_value(step: Call) -> str | int | None:
    """Return a value that the step can convert, if it cannot convert all."""
    arguments = dict(step.arguments)
    if step.name not in ("retype", "duration"):
        return None
    if arguments["old"] == "str":
        return "true" if arguments["new"] == "bool" else "1"
    return "90s" if arguments["old"] == "go" else 1
