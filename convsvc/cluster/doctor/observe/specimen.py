"""Made-up objects for a dry run. The API server validates before it converts, so they must pass."""

import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any

from convsvc.cluster.doctor.observe.cache import Document

_FORMATS = {
    "byte": "YQ==",
    "cidr": "192.0.2.0/24",
    "date": "2000-01-01",
    "date-time": "2000-01-01T00:00:00Z",
    "duration": "1s",
    "email": "a@example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
# Tried in turn against a `pattern`.
_STRINGS = ("a", "1", "A", "abc", "/", "a/b", "example.com", "v1", "1.0.0", "1Gi", "* * * * *")
_PRESENCE_TEST = re.compile(r"(?<!!)has\(self\.([\w.]+)\)")

_Path = tuple[str, ...]


def specimens(schema: Document) -> Iterator[Document]:
    """Yield a few guesses at a valid body, the smallest first.

    CEL rules often demand fields that `required` does not, so the later guesses also fill in the
    first field that each rule tests with `has()`, and then all of them.
    """
    seen = []
    for tests_per_rule in (0, 1, None):
        body = _value({**schema, "type": "object"}, tests_per_rule, [("spec",)])
        body.pop("metadata", None)
        if body not in seen:
            seen.append(body)
            yield body


def _value(schema: Document, tests_per_rule: int | None, wanted: list[_Path]) -> Any:
    if schema.get("enum"):
        return schema["enum"][0]
    if schema.get("x-kubernetes-int-or-string"):
        return 1
    match schema.get("type"):
        case "string":
            return _string(schema)
        case "integer" | "number":
            least = schema.get("minimum", min(1, schema.get("maximum", 2) - 1))
            step = schema.get("multipleOf", 1)
            return math.ceil((least + schema.get("exclusiveMinimum", False)) / step) * step
        case "boolean":
            return False
        case "array":
            item = _value(schema.get("items", {}), tests_per_rule, [])
            return [item] * schema.get("minItems", 0 if tests_per_rule == 0 else 1)
        case _:
            return _object(schema, tests_per_rule, wanted)


def _object(schema: Document, tests_per_rule: int | None, wanted: list[_Path]) -> Document:
    properties = schema.get("properties", {})
    alternative = next(iter(schema.get("oneOf") or schema.get("anyOf") or [{}]))
    required = [*schema.get("required", []), *alternative.get("required", [])]
    for rule in schema.get("x-kubernetes-validations", []):
        tested = _PRESENCE_TEST.findall(rule["rule"])[:tests_per_rule]
        wanted = [*wanted, *(tuple(path.split(".")) for path in tested)]
    result = {}
    for name in [*required, *(path[0] for path in wanted if path[0] in properties)]:
        child = properties.get(name, {})
        below = [path[1:] for path in wanted if path[0] == name and path[1:]]
        if below or "default" not in child:
            result[name] = _value(child, tests_per_rule, below)
    if schema.get("x-kubernetes-embedded-resource"):
        result |= {"apiVersion": "v1", "kind": "ConfigMap"}
    if isinstance(values := schema.get("additionalProperties"), dict):
        for number in range(schema.get("minProperties", 0)):
            result[f"a{number}"] = _value(values, tests_per_rule, [])
    return result


def _string(schema: Document) -> str:
    if schema.get("format") in _FORMATS:
        return _FORMATS[schema["format"]]
    guesses = [text.ljust(schema.get("minLength", 0), text[-1]) for text in _STRINGS]
    with contextlib.suppress(re.error):  # Go's syntax is not quite Python's.
        for text in [*guesses, *_FORMATS.values()]:
            if re.search(schema.get("pattern", ""), text):
                return text
    return guesses[0]
