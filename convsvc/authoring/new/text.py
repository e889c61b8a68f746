"""The steps and open questions of a new converter, and their text in Python or in YAML."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from convsvc.authoring.suggest import differences, source
from convsvc.authoring.suggest.differences import Difference, SchemaComparison, StepSpec
from convsvc.authoring.suggest.grouping import SharedSteps, nest, share
from convsvc.authoring.suggest.source import Expression, python_step, python_text, yaml_text
from convsvc.kube.crd import Crd, oldest_first
from convsvc.kube.paths import EACH, format_path

# In characters; the widest usual ruff setting. Ruff would rejoin a split string that fits in it.
_LONGEST_LINE = 100
_HEADING = "Each version lists how it differs from the one before; the reverse is derived."


class VersionPlan(NamedTuple):
    version: str
    calls: list[StepSpec]
    questions: list[Difference]
    # `removed` steps that must come last, after the questions' moves took fields out of them.
    last: list[StepSpec]


def plan(crd: Crd) -> list[VersionPlan]:
    versions = oldest_first(list(crd.schemas))
    plans = [VersionPlan(versions[0], [], [], [])]
    for older, newer in pairwise(versions):
        comparison = SchemaComparison(crd.schemas[older], crd.schemas[newer], (older, newer))
        found = [*differences.with_renames(comparison), *differences.renamed_values(comparison)]
        calls = [step for one in found if not one.question for step in one.choices[0]]
        questions = [one for one in found if one.question]
        parents = {one.path[:end] for one in questions for end in range(len(one.path))}
        last = [step for step in calls if step.name == "removed" and step.path in parents]
        calls = [step for step in calls if step not in last]
        plans.append(VersionPlan(newer, calls, questions, last))
    return plans


def python_converter(name: str, plans: list[VersionPlan]) -> str:
    functions: list[str] = []
    body = [f"    {python_text(name)},"]
    for one in plans:
        groups, rest = share(one.calls)
        parts = [Expression(python_text(one.version))]
        for group in groups:
            function = "shared" + (f"_{len(functions) + 1}" if functions else "")
            functions.append(_function(function, group))
            parents = [Expression(python_text(format_path(parent))) for parent in group.parents]
            parts += [Expression(f"*{function}(", [parent], ")") for parent in parents]
        parts += map(python_step, nest(rest))
        lines = Expression("Version(", parts, ")", tall=bool(one.calls or one.questions)).lines(4)
        questions = [line for question in one.questions for line in _python_question(question)]
        last = [line for step in nest(one.last) for line in python_step(step).lines(8)]
        body += [*lines[:-1], *questions, *last, lines[-1]]

    calls = [step for one in plans for step in one.calls + one.last]
    steps = {step.name for step in calls} | {"each" for step in calls if EACH in step.path}
    steps |= {"undecided" for one in plans if one.questions}
    names = ["Converter", *["Step"] * bool(functions), "Version", *sorted(steps)]
    imports = f"from convsvc import {', '.join(names)}"
    if len(imports) > source.WIDTH:
        imports = "\n".join(["from convsvc import (", *(f"    {name}," for name in names), ")"])
    converter = "\n".join(["converter = Converter(", *body, '    crd="crd.yaml",', ")"])
    gap = "\n\n\n" if functions else "\n\n"
    return f'"""{_HEADING}"""\n\n{gap.join([imports, *functions, converter])}\n'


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
    for number, choice in enumerate(difference.choices):
        yield "# or with:" if number else f"# TODO: replace `undecided`, {where}, with:"
        if as_yaml:
            lines = source.one_line(choice, as_yaml=True)
        else:  # Format the step for the 12 columns of indentation and `#` that precede it.
            lines = [line[12:] for step in nest(choice) for line in python_step(step).lines(12)]
        yield from (f"#   {line}" for line in lines)


def yaml_converter(name: str, plans: list[VersionPlan]) -> str:
    lines = [f"# {_HEADING}", "apiVersion: convsvc/v1", "kind: Converter"]
    lines += [f"for: {yaml_text(name)}", "crd: crd.yaml", "versions:"]
    for one in plans:
        lines.append(f"  - name: {yaml_text(one.version)}")
        steps = [line for step in nest(one.calls) for line in source.yaml_lines(step)]
        for question in one.questions:
            steps += _choices(question, as_yaml=True)
            steps.append(f"- undecided: {yaml_text(str(question.question))}")
        steps += [line for step in nest(one.last) for line in source.yaml_lines(step)]
        if steps:
            lines += ["    steps:", *(f"      {line}" for line in steps)]
    return "\n".join(lines) + "\n"
