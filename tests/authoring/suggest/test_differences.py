import pytest

from convsvc.authoring.suggest.differences import SchemaComparison, renamed_values, with_renames
from convsvc.authoring.suggest.source import one_line
from convsvc.kube.schema import Schema
from tests.support.schemas import BOOLEAN, INTEGER, TEXT, enum, fields, list_of, map_of

PAIR = fields(name=TEXT, value=TEXT)
OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
EMBEDDED = {"x-kubernetes-embedded-resource": True}


def compare(older, newer):
    comparison = SchemaComparison(*(Schema(fields(spec=s)) for s in (older, newer)), ("v1", "v2"))
    return [*with_renames(comparison), *renamed_values(comparison)]


def formatted(calls):
    return " ".join(one_line(calls, as_yaml=False)).removesuffix(",")


SETTLED = {
    "same": (fields(a=TEXT), fields(a=TEXT), ""),
    "singleton lists, nested": (
        fields(a=list_of(fields(b=list_of(PAIR)))),
        fields(a=fields(b=PAIR)),
        'unwrap("spec.a"), unwrap("spec.a.b")',
    ),
    "inside a list that stays": (
        fields(a=list_of(fields(b=list_of(PAIR)))),
        fields(a=list_of(fields(b=PAIR))),
        'each("spec.a", unwrap("b"))',
    ),
    "inside what is wrapped": (
        fields(a=fields(b=TEXT)),
        fields(a=list_of(fields(b=TEXT, c=TEXT))),
        'wrap("spec.a"), each("spec.a", added("c"))',
    ),
    "unrelated fields": (
        fields(colour=TEXT),
        fields(size=INTEGER),
        'removed("spec.colour"), added("spec.size")',
    ),
    "reformatted enum": (
        fields(a=enum("read-only", "x")),
        fields(a=enum("ReadOnly", "x", "More")),
        'remap("spec.a", {"read-only": "ReadOnly"})',
    ),
    "retype": (fields(a=TEXT), fields(a=BOOLEAN), 'retype("spec.a", str, bool)'),
    "retyped items": (
        fields(a=list_of(TEXT)),
        fields(a=list_of(INTEGER)),
        'each("spec.a", retype(".", str, int))',
    ),
    "pairs to a map": (
        fields(a=list_of(PAIR)),
        fields(a=map_of(TEXT)),
        'to_map("spec.a", key="name", value="value")',
    ),
    "pairs to a map of another type": (
        fields(a=list_of(PAIR)),
        fields(a=map_of(INTEGER)),
        'to_map("spec.a", key="name", value="value"), each("spec.a", retype(".", str, int))',
    ),
    "entries to a map": (
        fields(a=list_of(fields(id=TEXT, n=INTEGER))),
        fields(a=map_of(fields(n=INTEGER, b=BOOLEAN))),
        'to_map("spec.a", key="id"), each("spec.a", added("b"))',
    ),
    "a map to pairs": (
        fields(a=map_of(TEXT)),
        fields(a=list_of(PAIR)),
        'to_list("spec.a", key="name", value="value")',
    ),
    "a field that an open object keeps": (OPEN, {**OPEN, **fields(a=TEXT)}, ""),
    "an embedded resource keeps its envelope, listed or not": (
        fields(a={**fields(kind=TEXT, metadata=fields(name=TEXT), b=TEXT), **EMBEDDED}),
        fields(a={**fields(apiVersion=TEXT, metadata=fields()), **EMBEDDED}),
        'removed("spec.a.b")',
    ),
    "a key with a dot": (fields(), fields(**{"a.b": TEXT}), "added('spec[\"a.b\"]')"),
}


@pytest.mark.parametrize(("older", "newer", "steps"), SETTLED.values(), ids=SETTLED)
def test_what_the_schemas_prove_becomes_steps(older, newer, steps):
    found = compare(older, newer)
    assert [one.question for one in found] == [None] * len(found)
    assert formatted(step for one in found for step in one.choices[0]) == steps


OPEN_QUESTIONS = {
    "a like name": (
        fields(image=TEXT),
        fields(imageRef=TEXT),
        'move("spec.image", to="spec.imageRef")',
    ),
    "alone of its type": (
        fields(size=INTEGER),
        fields(count=INTEGER),
        'move("spec.size", to="spec.count")',
    ),
    "into a new object": (
        fields(port=INTEGER),
        fields(http=fields(port=INTEGER)),
        'move("spec.port", to="spec.http.port")',
    ),
    "in a list": (
        fields(a=list_of(fields(Host=TEXT))),
        fields(a=list_of(fields(host=TEXT))),
        'each("spec.a", move("Host", to="host"))',
    ),
    "into its own child": (
        fields(a=INTEGER),
        fields(a=fields(n=INTEGER)),
        'move("spec.a", to="spec.a.n")',
    ),
    "deprecated": (
        fields(least={**INTEGER, "description": "Deprecated."}, scale=fields(least=INTEGER)),
        fields(scale=fields(least=INTEGER)),
        'move("spec.least", to="spec.scale.least", back=False)',
    ),
    "a time": (
        fields(timeout=TEXT),
        fields(timeout=INTEGER),
        'duration("spec.timeout", "go", "seconds")',
    ),
    "text to structure": (fields(a=TEXT), fields(a=OPEN), 'parse("spec.a", "yaml")'),
    "enum values": (
        fields(a=enum("on", "x")),
        fields(a=enum("Enabled", "x")),
        'remap("spec.a", {"on": "Enabled"})',
    ),
    "any value to text": (
        fields(a={"x-kubernetes-preserve-unknown-fields": True}),
        fields(a=TEXT),
        'transform("spec.a", up=..., down=...)',
    ),
    "no step fits": (
        fields(a=BOOLEAN),
        fields(a=list_of(PAIR)),
        'transform("spec.a", up=..., down=...)',
    ),
}


@pytest.mark.parametrize(("older", "newer", "first"), OPEN_QUESTIONS.values(), ids=OPEN_QUESTIONS)
def test_what_they_only_suggest_becomes_one_question(older, newer, first):
    [question] = [one for one in compare(older, newer) if one.question]
    assert formatted(question.choices[0]) == first


def test_a_field_of_any_type_that_becomes_a_string_is_a_question():
    anything = {"x-kubernetes-preserve-unknown-fields": True, "nullable": True}
    [difference] = compare(fields(extra=anything), fields(extra=TEXT))
    assert difference.problem == "is a value of any type in v1 and a string in v2"
    assert difference.question
