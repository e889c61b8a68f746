"""Strings, numbers and booleans that are valid in a schema: the awkward ones, and plain ones."""

import math
from collections.abc import Iterator
from random import Random
from typing import Any

from convsvc.authoring.schemas import kind_of
from convsvc.engine.schema import Schema
from convsvc.kube.patterns import text_for
from convsvc.kube.validation import is_valid

_WORDS = ("example", "alpha", "bravo", "delta", "kilo", "lima", "oscar", "tango", "zulu")
# What free text tends to hold, what steps parse, and what parsers stumble on.
_TEXTS = (
    *("", "example", " ", "two words", " padded ", "Mixed-Case_1", "é✓", "line\nbreak"),
    *("0", "1", "007", "-1", "1.5", "true", "null"),
    *("90s", "1h30m", "1500ms", "2Gi", "500m", "a,b", "a,,b", "host:80", "a/b.c", "key: value"),
)
_INTEGERS = (0, 1, -1, 7, 1500, 2**31 - 1, 2**53 + 1, 2**63 - 1, -(2**63))
_FRACTIONS = (0.5, -1.25, 0.1, 1e21)
_ANYTHING: tuple[Any, ...] = ("example", "", 0, 1.5, False, {}, [], {"key": "value"}, [1, "a"])
# The API server checks these formats, so other text never reaches a converter.
_FORMATS = {
    "byte": ("ZXhhbXBsZQ==", "YQ=="),
    "cidr": ("192.0.2.0/24", "2001:db8::/32"),
    "date": ("2024-02-29", "1970-01-01"),
    "date-time": ("2024-02-29T12:00:00Z", "2001-02-03T04:05:06.789+01:00"),
    "datetime": ("2024-02-29T12:00:00Z",),
    "duration": ("90s", "1h30m", "1500ms", "0s"),
    "email": ("user@example.com",),
    "hostname": ("example.com", "a"),
    "ipv4": ("192.0.2.1",),
    "ipv6": ("2001:db8::1",),
    "mac": ("00:00:5e:00:53:01",),
    "uri": ("https://example.com/a?b=c", "https://example.com"),
    "uuid": ("6f1c0a52-8e4b-4c57-9d3a-2b7e5f9a1c30",),
}
# Longer text finds no more faults, and hides the finding.
_LONGEST = 300
_TRIES = 20


def awkward_values(schema: Schema, rng: Random) -> list[Any]:
    """Return each enum value, or the edge cases of the schema's type."""
    found = {repr(value): value for value in _awkward(schema, rng) if is_valid(value, schema)}
    return [*found.values(), *[None] * bool(schema.get("nullable") and "None" not in found)]


def plain_value(schema: Schema, rng: Random) -> Any:
    """Return an everyday value; an invalid one if none that is valid could be found."""
    value = None
    for value in _plain(schema, rng):
        if is_valid(value, schema):
            break
    return value


def _awkward(schema: Schema, rng: Random) -> Iterator[Any]:
    kind = kind_of(schema)
    if "default" in schema:
        yield schema["default"]
    if "enum" in schema:
        yield from schema["enum"]
    elif kind == "any":
        yield from _ANYTHING
    elif kind == "boolean":
        yield from (False, True)
    elif schema.get("format") in _FORMATS:
        yield from _FORMATS[schema["format"]]
    else:
        if kind != "string":
            yield from (*_INTEGERS, *_FRACTIONS, *_near_bounds(schema))
        yield from _TEXTS
        for length in (schema.get("minLength"), schema.get("maxLength")):
            if length and length <= _LONGEST:
                yield "x" * length
        if "pattern" in schema:
            yield from (text_for(schema["pattern"], rng) for _ in range(5))


def _near_bounds(schema: Schema) -> Iterator[float]:
    step = schema.get("multipleOf") or 1
    for bound in (schema.get("minimum"), schema.get("maximum")):
        if bound is not None:
            nearest = math.ceil(bound / step) * step
            yield from (nearest, nearest + step, nearest - step)
    yield step


def _plain(schema: Schema, rng: Random) -> Iterator[Any]:
    kind = kind_of(schema)
    if schema.get("enum"):
        yield rng.choice(schema["enum"])
    elif kind == "boolean":
        yield rng.random() < 0.5
    elif kind in ("integer", "number", "int-or-string"):
        yield rng.randint(1, 99)
    elif schema.get("format") not in _FORMATS:
        yield rng.choice(_WORDS)
        yield rng.choice(_WORDS).ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]
        if "pattern" in schema:
            yield from (text_for(schema["pattern"], rng) for _ in range(_TRIES))
    yield from _awkward(schema, rng)
