"""Putting a mistake in a YAML converter into words, and finding its line."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import yaml
from pydantic import ValidationError

from convsvc.engine.steps import STEPS
from convsvc.engine.steps.base import suggest
from convsvc.kube.paths import format_path
from convsvc.kube.values import Json, type_name
from convsvc.plugins.yaml_model import json_schema
from convsvc.yaml.scalars import resolve_plain, spell

Place: TypeAlias = tuple[str | int, ...]

_EXPECTED = {
    "string_type": "text",
    "int_type": "a number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list",
    "model_type": "a mapping",
    "dict_type": "a mapping",
    "too_short": "at least one entry",
    "string_pattern_mismatch": "a function, as file.py:name",
}


def find(node: yaml.Node, place: Sequence[str | int]) -> tuple[yaml.Node, int]:
    """Return the node at `place`, or the nearest above it, and the line that introduces it."""
    line = node.start_mark.line
    for part in place:
        if isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            start = node = node.value[part]
        elif isinstance(node, yaml.MappingNode) and (
            pair := next((pair for pair in node.value if pair[0].value == part), None)
        ):
            start, node = pair
        else:
            break
        line = start.start_mark.line
    return node, line + 1


def slips(root: yaml.Node) -> Iterator[tuple[str, int]]:
    """Yield what YAML allows but an author hardly means, each with its line."""
    pending = [(root, False)]
    while pending:
        node, is_data = pending.pop()
        if isinstance(node, yaml.SequenceNode):
            pending += [(item, is_data) for item in reversed(node.value)]
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, _ in node.value:
                if key.value in seen and key.value != "<<":
                    yield f"{key.value!r} is given twice; remove one", key.start_mark.line + 1
                seen.add(key.value)
            for key, value in reversed(node.value):
                pending += [(value, is_data or key.value in ("values", "default")), (key, is_data)]
        elif is_data and isinstance(node, yaml.ScalarNode) and not node.style:
            meaning = resolve_plain(node.value)
            if isinstance(meaning, bool) and node.value.lower() != spell(meaning):
                advice = f"write {spell(meaning)}, or quote it to make it text"
                yield f"YAML reads {node.value} as a boolean; {advice}", node.start_mark.line + 1


def explain(error: ValidationError, document: Json) -> tuple[str, Place]:
    """Return the most telling of pydantic's findings in plain words, and its place."""
    # A misspelt name is both unknown and missing; only the first has a suggestion.
    findings = sorted(error.errors(), key=_rank)
    kind, given = findings[0]["type"], findings[0]["input"]
    place = findings[0]["loc"]
    name = str(place[-1])
    if kind == "extra_forbidden":
        return _unknown(name, place[:-1], document), place
    if kind == "missing":
        return f"{_subject(place[:-1])} needs {name!r}", place[:-1]

    place = _within(document, place)
    subject = _subject(place)
    if kind == "literal_error":
        expected = findings[0]["ctx"]["expected"]
        newer = str(given).startswith("convsvc/") and place == ("apiVersion",)
        advice = "; a newer format needs a newer convsvc" if newer else ""
        found = repr(given) if isinstance(given, str) else type_name(given)
        return f"{subject} must be {expected}, not {found}{advice}", place
    # Each member of a union has a finding of its own.
    alike = [one for one in findings if _within(document, one["loc"]) == place]
    expected = " or ".join(dict.fromkeys(_EXPECTED.get(one["type"], one["msg"]) for one in alike))
    if kind in ("too_short", "string_pattern_mismatch"):
        return f"{subject} needs {expected}", place
    problem = f"{subject} must be {expected}, not {type_name(given)}"
    if kind == "string_type" and not isinstance(given, list):
        problem += "; put it in quotes"
    elif kind == "list_type" and isinstance(given, dict):
        problem += "; start each entry with '- '"
    elif kind == "model_type":
        problem += f"; its keys are among: {', '.join(_keys(place))}"
    return problem, place


def _rank(finding: Any) -> tuple[bool, bool]:
    return finding["loc"] != ("apiVersion",), finding["type"] != "extra_forbidden"


def _unknown(name: str, parent: Place, document: Json) -> str:
    if _model(parent) != "Step":
        return f"{_subject(parent)} has no {name!r}; {suggest(name, _keys(parent))}"
    step = document
    for part in parent:
        step = step[part]
    if meant := next((key for key in step if key in STEPS), None):
        return f"{name!r} stands beside {meant!r}; indent it further, to make it an argument"
    return f"there is no step {name!r}; {suggest(name, STEPS)}"


def _model(place: Place) -> str:
    match place:
        case ():
            return "Converter"
        case ("versions", int()):
            return "Version"
        case (*_, int()):
            return "Step"
    return str(place[-1])


def _keys(place: Place) -> list[str]:
    schema = json_schema()
    return list(schema["$defs"].get(_model(place), schema)["properties"])


def _subject(place: Place) -> str:
    """Name a place from its step on; the line tells which step that is."""
    if not place:
        return "the converter"
    if isinstance(place[-1], int) and place[-2] in ("versions", "steps"):
        return "a version" if len(place) == 2 else "a step"
    entries = [at + 2 for at, part in enumerate(place[:-2]) if part in ("versions", "steps")]
    return format_path(place[max(entries, default=0) :])


def _within(document: Json, place: Place) -> Place:
    """Cut off what pydantic appends to name a member of a union."""
    for depth, part in enumerate(place):
        if not (
            (isinstance(document, dict) and part in document)
            or (isinstance(document, list) and isinstance(part, int))
        ):
            return place[:depth]
        document = document[part]  # type: ignore[index]
    return place
