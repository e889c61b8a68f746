"""Putting a mistake in a YAML converter into words, and finding its line."""

from collections.abc import Iterator
from typing import Any

import yaml
from pydantic import ValidationError

from convsvc.engine.steps import STEPS
from convsvc.engine.steps.base import suggest
from convsvc.errors import DefinitionError
from convsvc.kube.paths import FieldPath, format_path
from convsvc.kube.values import ABSENT, Json, type_name, value_at
from convsvc.plugins.yaml_model import json_schema
from convsvc.yaml.scalars import resolve_plain, spell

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


def find(node: yaml.Node, path: FieldPath) -> tuple[yaml.Node, int]:
    """Return the node at `path`, or the nearest above it, and the line that introduces it."""
    line = node.start_mark.line
    for part in path:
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


def likely_mistakes(root: yaml.Node) -> Iterator[DefinitionError]:
    """Yield an error, with its line, for what YAML allows but an author hardly means."""
    pending = [(root, False)]
    while pending:
        node, is_data = pending.pop()
        if isinstance(node, yaml.SequenceNode):
            pending += [(item, is_data) for item in reversed(node.value)]
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, _ in node.value:
                if key.value in seen and key.value != "<<":
                    problem = f"{key.value!r} is given twice"
                    yield DefinitionError(problem, fix="remove one", line=key.start_mark.line + 1)
                seen.add(key.value)
            for key, value in reversed(node.value):
                pending += [(value, is_data or key.value in ("values", "default")), (key, is_data)]
        elif is_data and isinstance(node, yaml.ScalarNode) and not node.style:
            meaning = resolve_plain(node.value)
            if isinstance(meaning, bool) and node.value.lower() != spell(meaning):
                yield DefinitionError(
                    f"YAML reads {node.value} as a boolean",
                    fix=f"write {spell(meaning)}, or quote it to make it text",
                    line=node.start_mark.line + 1,
                )


def explain(error: ValidationError, document: Json) -> tuple[FieldPath, str, str | None]:
    """Return the path, the problem and the fix for the most telling of pydantic's findings."""
    # A misspelt key is reported as unknown and as missing. Prefer unknown, which has a suggestion.
    findings = sorted(error.errors(), key=_rank)
    kind, given = findings[0]["type"], findings[0]["input"]
    path: FieldPath = findings[0]["loc"]
    name = str(path[-1])
    if kind == "extra_forbidden":
        return path, *_unknown(name, path[:-1], document)
    if kind == "missing":
        return path[:-1], f"{_subject(path[:-1])} needs {name!r}", None

    path = _within(document, path)
    subject = _subject(path)
    if kind == "literal_error":
        expected = findings[0]["ctx"]["expected"]
        newer = str(given).startswith("convsvc/") and path == ("apiVersion",)
        fix = "upgrade, since a newer format needs a newer convsvc" if newer else None
        found = repr(given) if isinstance(given, str) else type_name(given)
        return path, f"{subject} must be {expected}, not {found}", fix
    # Each member of a union has a finding of its own.
    alike = [one for one in findings if _within(document, one["loc"]) == path]
    expected = " or ".join(dict.fromkeys(_EXPECTED.get(one["type"], one["msg"]) for one in alike))
    if kind in ("too_short", "string_pattern_mismatch"):
        return path, f"{subject} needs {expected}", None
    problem = f"{subject} must be {expected}, not {type_name(given)}"
    if kind == "string_type" and not isinstance(given, list):
        return path, problem, "put it in quotes"
    if kind == "list_type" and isinstance(given, dict):
        return path, problem, "start each entry with '- '"
    if kind == "model_type":
        problem += f"; its keys are among: {', '.join(_keys(path))}"
    return path, problem, None


def _rank(finding: Any) -> tuple[bool, bool]:
    return finding["loc"] != ("apiVersion",), finding["type"] != "extra_forbidden"


def _unknown(name: str, parent: FieldPath, document: Json) -> tuple[str, str | None]:
    if _model(parent) != "Step":
        return f"{_subject(parent)} has no {name!r}; {suggest(name, _keys(parent))}", None
    if meant := next((key for key in value_at(document, parent) if key in STEPS), None):
        return f"{name!r} stands beside {meant!r}", "indent it further, to make it an argument"
    return f"there is no step {name!r}; {suggest(name, STEPS)}", None


def _model(path: FieldPath) -> str:
    match path:
        case ():
            return "Converter"
        case ("versions", int()):
            return "VersionSpec"
        case (*_, int()):
            return "Step"
    return str(path[-1])


def _keys(path: FieldPath) -> list[str]:
    schema = json_schema()
    return list(schema["$defs"].get(_model(path), schema)["properties"])


def _subject(path: FieldPath) -> str:
    """Name a part of the document, starting at its step. The line number tells which step."""
    if not path:
        return "the converter"
    if isinstance(path[-1], int) and path[-2] in ("versions", "steps"):
        return "a version" if len(path) == 2 else "a step"
    entries = [at + 2 for at, part in enumerate(path[:-2]) if part in ("versions", "steps")]
    return format_path(path[max(entries, default=0) :])


def _within(document: Json, path: FieldPath) -> FieldPath:
    """Cut off what pydantic appends to name a member of a union."""
    while value_at(document, path) is ABSENT:
        path = path[:-1]
    return path
