"""The steps and open questions of a new converter, and their text in Python or in YAML."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from convsvc.authoring.suggest import source
from convsvc.authoring.suggest.differences import Difference, StepSpec
from convsvc.authoring.suggest.draft import SchemaDraft
from convsvc.authoring.suggest.grouping import SharedSteps, nest, share
from convsvc.authoring.suggest.source import (
    Expression,
    comment_lines,
    python_step,
    python_text,
    yaml_text,
)
from convsvc.kube.crd import Crd, oldest_first
from convsvc.kube.paths import EACH, format_path

# In characters; the widest usual ruff setting. Ruff would rejoin a split string that fits in it.
_LONGEST_LINE = 100
_HEADING = "Each version lists how it differs from the one before; the reverse is derived."


class VersionPlan(NamedTuple):
    version: str
    calls: list[StepSpec]
    questions: list[Difference]
    notes: list[str]
    # The version that this one follows, if not the one that is listed before it.
    after: str | None = None


def plan(crd: Crd, saved: Crd) -> list[VersionPlan]:
    """`saved` is the CRD as the converter will have it, perhaps without descriptions."""
    versions = oldest_first(list(crd.schemas))
    first = VersionPlan(versions[0], [], [], [])
    return [first, *(plan_after(crd, saved, *pair) for pair in pairwise(versions))]


def plan_after(crd: Crd, saved: Crd, older: str, newer: str) -> VersionPlan:
    draft = SchemaDraft(crd.schemas[older], crd.schemas[newer], (older, newer))
    calls = [step for one in draft.differences if not one.question for step in one.choices[0]]
    questions = draft.questions(saved.schemas[older], saved.schemas[newer])
    return VersionPlan(newer, calls, questions, draft.notes)


def python_converter(name: str, plans: list[VersionPlan]) -> str:
    functions: list[str] = []
    body = [f"    {python_text(name)},"]
    for one in plans:
        groups, rest = share(one.calls)
        calls = []
        for group in groups:
            function = "shared" + (f"_{len(functions) + 1}" if functions else "")
            functions.append(_function(function, group))
            parents = [Expression(python_text(format_path(parent))) for parent in group.parents]
            calls += [Expression(f"*{function}(", [parent], ")") for parent in parents]
        body += python_version(one._replace(calls=rest), calls)

    names = ["Converter", *["Step"] * bool(functions), "Version", *sorted(step_names(plans))]
    converter = "\n".join(["converter = Converter(", *body, '    crd="crd.yaml",', ")"])
    gap = "\n\n\n" if functions else "\n\n"
    return f'"""{_HEADING}"""\n\n{gap.join([import_line(names), *functions, converter])}\n'


def python_version(plan: VersionPlan, first: Iterable[Expression] = ()) -> list[str]:
    parts = [Expression(python_text(plan.version)), *first, *map(python_step, nest(plan.calls))]
    rest = [line for note in plan.notes for line in comment_lines(f"Note: {note}", " " * 8)]
    rest += [line for question in plan.questions for line in _python_question(question)]
    rest += [f"        after={python_text(plan.after)},"] if plan.after else []
    lines = Expression("Version(", parts, ")", tall=bool(parts[1:] or rest)).lines(4)
    return [*lines[:-1], *rest, lines[-1]]


def step_names(plans: list[VersionPlan]) -> set[str]:
    calls = [step for one in plans for step in one.calls]
    names = {step.name for step in calls} | {"each" for step in calls if EACH in step.path}
    return names | {"undecided" for one in plans if one.questions}


def import_line(names: list[str]) -> str:
    line = f"from convsvc import {', '.join(names)}"
    if len(line) <= source.WIDTH:
        return line
    return "\n".join(["from convsvc import (", *(f"    {name}," for name in names), ")"])


def _function(name: str, group: SharedSteps) -> str:
    steps = [python_step(step, under_parent=True) for step in nest(group.calls)]
    docstring = '    """Return the steps that several parts of the object have in common."""'
    body = Expression("return [", steps, "]", tall=True).lines(4, "")
    return "\n".join([f"def {name}(parent: str) -> list[Step]:", docstring, *body])


def _python_question(difference: Difference) -> Iterator[str]:
    question = str(difference.question)
    pieces = [question]
    if 12 + len(python_text(question)) > _LONGEST_LINE:
        pieces = re.findall(r"(?s).{1,70}(?:\Z|(?<= ))|[^ ]+ ?", question)  # Split after spaces.
    text = Expression("\n".join(map(python_text, pieces)))
    lines = [f"        {line}" for line in _choices(difference, as_yaml=False)]
    lines += Expression("undecided(", [text], ")").lines(8)
    for line in lines:  # A path is never split, and ruff excuses a line of one word.
        yield f"{line}  # noqa: E501" if len(line) > _LONGEST_LINE and line.split()[1:] else line


def _choices(difference: Difference, *, as_yaml: bool) -> Iterator[str]:
    where = "below" if as_yaml else "below and in the import"
    if difference.clue:
        yield from comment_lines(f"Clue: {difference.clue}.")
    for number, choice in enumerate(difference.choices):
        if not choice:
            yield "# or with nothing." if number else "# TODO: answer and delete `undecided`."
            continue
        yield "# or with:" if number else f"# TODO: replace `undecided`, {where}, with:"
        if as_yaml:
            lines = source.one_line(choice, as_yaml=True)
        else:  # Format the step for the 12 columns of indentation and `#` that precede it.
            lines = [line[12:] for step in nest(choice) for line in python_step(step).lines(12)]
        yield from (f"#   {line}" for line in lines)


def yaml_converter(name: str, plans: list[VersionPlan]) -> str:
    lines = [f"# {_HEADING}", "apiVersion: convsvc/v1", "kind: Converter"]
    lines += [f"for: {yaml_text(name)}", "crd: crd.yaml", "versions:"]
    return "\n".join(lines + [f"  {line}" for one in plans for line in yaml_version(one)]) + "\n"


def yaml_version(plan: VersionPlan) -> list[str]:
    lines = [f"- name: {yaml_text(plan.version)}"]
    lines += [f"  after: {yaml_text(plan.after)}"] if plan.after else []
    steps = [line for step in nest(plan.calls) for line in source.yaml_lines(step)]
    steps += [line for note in plan.notes for line in comment_lines(f"Note: {note}")]
    for question in plan.questions:
        steps += _choices(question, as_yaml=True)
        steps.append(f"- undecided: {yaml_text(str(question.question))}")
    return lines + ["  steps:"] * bool(steps) + [f"    {line}" for line in steps]


def functions_file(plans: list[VersionPlan]) -> str | None:
    """Return the Python that a YAML converter's suggestions name, if they name any."""
    choices = (choice for one in plans for question in one.questions for choice in question.choices)
    if not any(step.name == "transform" for choice in choices for step in choice):
        return None
    functions = (
        f"\n\ndef {name}({parameter}: str) -> str:\n    return {result}\n"
        for name, (parameter, result) in source.FUNCTIONS.items()
    )
    return '"""For references with an apiVersion in one version only."""\n' + "".join(functions)
