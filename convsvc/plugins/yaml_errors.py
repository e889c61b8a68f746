"""Finding the mistakes in a YAML converter, each in plain words and with its line."""

import re
from collections.abc import Iterator

import yaml

from convsvc.engine.steps.base import suggest
from convsvc.errors import DefinitionError
from convsvc.kube.paths import FieldPath, format_path
from convsvc.kube.schema import Schema
from convsvc.kube.values import Json, JsonObject, type_name
from convsvc.plugins.yaml_model import STEP
from convsvc.yaml.scalars import resolve_plain, spell

_TYPE_WORDS = {"string": "text", "integer": "a number", "number": "a number", "null": "empty"}
_TYPE_WORDS |= {"boolean": "true or false", "array": "a list", "object": "a mapping"}
# A path in the document, the problem there, and its fix.
_Mistakes = Iterator[tuple[FieldPath, str, str | None]]


def find(node: yaml.Node, path: FieldPath) -> tuple[yaml.Node, int]:
    """Return the node at `path`, or the nearest above it, and the line that introduces it."""
    line = node.start_mark.line
    for part in path:
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        if isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            start = node = node.value[part]
        elif named := [(key, value) for key, value in pairs if key.value == part]:
            start, node = named[0]
        else:
            break
        line = start.start_mark.line
    return node, line + 1


def refuse_likely_mistakes(node: yaml.Node, file: str, is_data: bool = False) -> None:
    """Raise DefinitionError for what YAML allows but an author hardly means."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            refuse_likely_mistakes(item, file, is_data)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if key.value in seen and key.value != "<<":
                problem, line = f"{key.value!r} is given twice", key.start_mark.line + 1
                raise DefinitionError(problem, fix="remove one", file=file, line=line)
            seen.add(key.value)
            refuse_likely_mistakes(key, file, is_data)
            refuse_likely_mistakes(value, file, is_data or key.value in ("values", "default"))
    elif is_data and not node.style:  # type: ignore[attr-defined]
        meaning = resolve_plain(node.value)
        if isinstance(meaning, bool) and node.value.lower() != spell(meaning):
            problem = f"YAML reads {node.value} as a boolean"
            fix = f"write {spell(meaning)}, or quote it to make it text"
            raise DefinitionError(problem, fix=fix, file=file, line=node.start_mark.line + 1)


def shape_mistakes(value: Json, rules: JsonObject, path: FieldPath = ()) -> _Mistakes:
    rules = STEP if "$ref" in rules else rules
    subject, types = _subject(path), rules.get("type", [None])
    if "enum" in rules and value not in rules["enum"]:
        newer = path == ("apiVersion",) and str(value).startswith("convsvc/")
        found = repr(value) if isinstance(value, str) else type_name(value)
        problem = f"{subject} must be {' or '.join(map(repr, rules['enum']))}, not {found}"
        yield path, problem, "upgrade, since a newer format needs a newer convsvc" * newer or None
    elif value is None and "null" in types:
        return
    elif not any(Schema({"type": name}).has_type(value) for name in types):
        expected = " or ".join(dict.fromkeys(_TYPE_WORDS[n] for n in types if n != "null"))
        problem, fix = f"{subject} must be {expected}, not {type_name(value)}", None
        if "properties" in rules:
            problem += f"; its keys are among: {', '.join(rules['properties'])}"
        elif "array" in types and value is not None:
            fix = "start each entry with '- '"
        elif "string" in types and value is not None and not isinstance(value, list):
            fix = "put it in quotes"
        yield path, problem, fix
    elif "pattern" in rules and not re.search(rules["pattern"], value):
        yield path, f"{subject} needs a function, as file.py:name", None
    elif isinstance(value, list) and "items" in rules:
        if len(value) < rules.get("minItems", 0):
            yield path, f"{subject} needs at least one entry", None
        for index, item in enumerate(value):
            yield from shape_mistakes(item, rules["items"], (*path, index))
    elif isinstance(value, dict) and "additionalProperties" in rules:
        yield from _mistakes_in_mapping(value, rules, path)


def _mistakes_in_mapping(value: JsonObject, rules: JsonObject, path: FieldPath) -> _Mistakes:
    known = rules.get("properties", {})
    if rules is STEP and len(value) != 1:
        steps, others = value.keys() & known, [name for name in value if name not in known]
        if steps and others:
            problem = f"{others[0]!r} stands beside {min(steps)!r}"
            yield (*path, others[0]), problem, "indent it further, to make it an argument"
        elif not others:
            yield path, "each entry of steps holds one step", "start each with '- '"
    # The apiVersion comes first, since a newer format may have any keys.
    for name in sorted(value, key=lambda name: name != "apiVersion"):
        here = (*path, name)
        if (inner := known.get(name, rules["additionalProperties"])) is not False:
            yield from shape_mistakes(value[name], inner, here)
        else:
            lacks = "there is no step" if rules is STEP else f"{_subject(path)} has no"
            yield here, f"{lacks} {name!r}; {suggest(name, known)}", None
    for name in rules.get("required", ()):
        if name not in value:
            yield path, f"{_subject(path)} needs {name!r}", None


def _subject(path: FieldPath) -> str:
    """Name a part of the document, starting at its step. The line number tells which step."""
    if not path:
        return "the converter"
    if isinstance(path[-1], int) and path[-2] in ("versions", "steps"):
        return "a version" if len(path) == 2 else "a step"
    entries = [at + 2 for at, part in enumerate(path[:-2]) if part in ("versions", "steps")]
    return format_path(path[max(entries, default=0) :])
