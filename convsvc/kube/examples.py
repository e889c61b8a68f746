"""Made-up values that are valid in a schema: edge cases, plain values and smallest objects."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from random import Random

from convsvc.kube.paths import Keys
from convsvc.kube.patterns import text_for
from convsvc.kube.schema import Schema
from convsvc.kube.validation import violations
from convsvc.kube.values import ABSENT, Json, JsonObject

_WORDS = ("example", "alpha", "bravo", "delta", "kilo", "lima", "oscar", "tango", "zulu")
# Text that people type, text that steps parse, and text that parsers stumble on.
_TEXTS = (
    *("", "example", " ", "two words", " padded ", "Mixed-Case_1", "é✓", "line\nbreak"),
    *("0", "1", "007", "-1", "1.5", "true", "null"),
    *("90s", "1h30m", "1500ms", "2Gi", "500m", "a,b", "a,,b", "host:80", "a/b.c", "key: value"),
)
_SHORT_TEXTS = ("a", "1", "A", "abc", "/", "a/b", "example.com", "v1", "1.0.0", "1Gi", "* * * * *")
_INTEGERS = (0, 1, -1, 7, 1500, 2**31 - 1, 2**53 + 1, 2**63 - 1, -(2**63))
_FRACTIONS = (0.5, -1.25, 0.1, 1e21)
_ANYTHING: tuple[Json, ...] = ("example", "", 0, 1.5, False, {}, [], {"key": "value"}, [1, "a"])
# Valid text for each format that the API server checks. It reads `date-time` as `datetime`.
FORMATS = {
    "bsonobjectid": ("507f1f77bcf86cd799439011",),
    "byte": ("ZXhhbXBsZQ==", "YQ=="),
    "cidr": ("192.0.2.0/24", "2001:db8::/32"),
    "creditcard": ("4111111111111111",),
    "date": ("2024-02-29", "1970-01-01"),
    "datetime": ("2024-02-29T12:00:00Z", "2001-02-03T04:05:06.789+01:00"),
    # Beyond Go's syntax, the API server admits days, weeks, units in words, and spaces.
    "duration": ("90s", "1h30m", "1500ms", "0s", "1d", "1d12h", "2 weeks", "90 sec", "1h 30m"),
    "email": ("user@example.com",),
    "hexcolor": ("#ff8800",),
    "hostname": ("example.com", "a"),
    "ipv4": ("192.0.2.1",),
    "ipv6": ("2001:db8::1",),
    "isbn": ("0306406152", "978-0306406157"),
    "isbn10": ("0306406152",),
    "isbn13": ("978-0306406157",),
    "mac": ("00:00:5e:00:53:01",),
    "rgbcolor": ("rgb(255,136,0)",),
    "ssn": ("000-00-0000",),
    "uri": ("https://example.com/a?b=c", "https://example.com"),
    "uuid": ("6f1c0a52-8e4b-4c57-9d3a-2b7e5f9a1c30",),
    **{f"uuid{n}": (f"6f1c0a52-8e4b-{n}c57-9d3a-2b7e5f9a1c30",) for n in (3, 4, 5)},
}
# In characters. Longer text finds no more faults, and makes a finding hard to read.
_LONGEST_TEXT = 300
# Attempts at text that matches a pattern and the bounds on its length.
_TRIES = 20
# In a CEL rule: a test that a field is present.
_PRESENCE_TEST = re.compile(r"(?<!!)has\(self\.([\w.]+)\)")


def awkward_values(schema: Schema, rng: Random) -> list[Json]:
    """Return each enum value of a scalar, or else the edge cases of its type."""
    candidates = (*_awkward(schema, rng), *[None] * schema.nullable)
    return list({repr(one): one for one in candidates if not any(violations(one, schema))}.values())


def plain_value(schema: Schema, rng: Random) -> Json:
    """Return an everyday value for a scalar. It is invalid if no valid one was found."""
    return _first_valid(_plain(schema, rng), schema)


def _first_valid(candidates: Iterable[Json], schema: Schema) -> Json:
    value = None
    for value in candidates:
        if not any(violations(value, schema)):
            break
    return value


def _formatted(schema: Schema) -> tuple[str, ...]:
    return FORMATS.get((schema.format or "").replace("-", ""), ())


def _awkward(schema: Schema, rng: Random) -> Iterator[Json]:
    if schema.default is not ABSENT:
        yield schema.default
    if schema.enum is not None:
        yield from schema.enum
    elif schema.kind == "any":
        yield from _ANYTHING
    elif schema.kind == "boolean":
        yield from (False, True)
    elif texts := _formatted(schema):
        yield from texts
    else:
        if schema.kind != "string":
            yield from (*_INTEGERS, *_FRACTIONS, *_near_bounds(schema))
        yield from _TEXTS
        yield from ("x" * n for n in (schema.min_size, schema.max_size) if 0 < n <= _LONGEST_TEXT)
        if schema.pattern:
            yield from (text_for(schema.pattern, rng) for _ in range(5))


def _near_bounds(schema: Schema) -> Iterator[float]:
    step = schema.raw.get("multipleOf") or 1
    for bound in (schema.raw.get("minimum"), schema.raw.get("maximum")):
        if bound is not None:
            nearest = math.ceil(bound / step) * step
            yield from (nearest, nearest + step, nearest - step)
    yield step


def _plain(schema: Schema, rng: Random) -> Iterator[Json]:
    if schema.enum:
        yield rng.choice(schema.enum)
    elif schema.kind == "boolean":
        yield rng.random() < 0.5
    elif schema.kind in ("integer", "number", "int-or-string"):
        yield rng.randint(1, 99)
    elif not _formatted(schema):
        yield rng.choice(_WORDS)
        yield rng.choice(_WORDS).ljust(schema.min_size, "x")[: schema.max_size]
        if schema.pattern:
            yield from (text_for(schema.pattern, rng) for _ in range(_TRIES))
    yield from _awkward(schema, rng)


@lru_cache(maxsize=1024)
def smallest_bodies(schema: Schema) -> tuple[JsonObject, ...]:
    """Return a few guesses at a valid object without its envelope, the smallest first.

    CEL rules often demand fields that `required` does not, so the later guesses also fill in the
    first field that each rule tests with `has()`, and then all of them.
    """
    seen = []
    for tests_per_rule in (0, 1, None):
        body = _smallest_object(schema, tests_per_rule, [("spec",)])
        body.pop("metadata", None)
        if body not in seen:
            seen.append(body)
    return tuple(seen)


@lru_cache(maxsize=1024)
def smallest_value(schema: Schema) -> Json:
    """Return a guess at the smallest valid value of a field."""
    return _smallest(schema, 1, [])


def _smallest(schema: Schema, tests_per_rule: int | None, wanted: list[Keys]) -> Json:
    if schema.enum:
        return schema.enum[0]
    if schema.kind == "array":
        item = _smallest(schema.items, tests_per_rule, [])
        return [item] * min(schema.min_size or int(tests_per_rule != 0), schema.max_size)
    if schema.kind in ("object", "map", "any"):
        return _smallest_object(schema, tests_per_rule, wanted)
    texts = _formatted(schema) or [text.ljust(schema.min_size, text[-1]) for text in _SHORT_TEXTS]
    return _first_valid(
        chain([False], _near_bounds(schema), texts, _plain(schema, Random(0))), schema
    )


def _smallest_object(schema: Schema, tests_per_rule: int | None, wanted: list[Keys]) -> JsonObject:
    alternative = next(iter(schema.raw.get("oneOf") or schema.raw.get("anyOf") or [{}]))
    required = [*schema.required, *alternative.get("required", [])]
    for rule in schema.raw.get("x-kubernetes-validations", []):
        tested = _PRESENCE_TEST.findall(rule["rule"])[:tests_per_rule]
        wanted = [*wanted, *(tuple(path.split(".")) for path in tested)]
    result = {}
    for name in [*required, *(path[0] for path in wanted if path[0] in schema.fields)]:
        child = schema.known_at((name,))
        below = [path[1:] for path in wanted if path[0] == name and path[1:]]
        if below or child.default is ABSENT:
            result[name] = _smallest(child, tests_per_rule, below)
    if schema.embedded:
        result |= {"apiVersion": "v1", "kind": "ConfigMap"}
    for number in range(schema.min_size if schema.kind == "map" else 0):
        result[f"a{number}"] = _smallest(schema.items, tests_per_rule, [])
    return result
