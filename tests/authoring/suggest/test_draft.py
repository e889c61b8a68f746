import pytest

from convsvc.authoring.suggest.draft import SchemaDraft
from convsvc.authoring.suggest.source import one_line
from convsvc.kube.schema import Schema
from tests.support.schemas import BOOLEAN, INTEGER, TEXT, described, enum, fields, list_of, map_of

PAIR = fields(name=TEXT, value=TEXT)
OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
EMBEDDED = {"x-kubernetes-embedded-resource": True}


def draft(older, newer):
    return SchemaDraft(*(Schema(fields(spec=s)) for s in (older, newer)), ("v1", "v2"))


def compare(older, newer):
    return draft(older, newer).differences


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
    "a field goes, and none comes": (fields(colour=TEXT), fields(), 'removed("spec.colour")'),
    "a duration": (
        fields(soak=TEXT),
        fields(soakSeconds=INTEGER),
        'move("spec.soak", to="spec.soakSeconds"), duration("spec.soakSeconds", "go", "seconds")',
    ),
    "another unit": (
        fields(soakMinutes=INTEGER, disk=TEXT),
        fields(soakSeconds=INTEGER, diskGiB=INTEGER),
        'move("spec.disk", to="spec.diskGiB"), quantity("spec.diskGiB", "Gi"), '
        'move("spec.soakMinutes", to="spec.soakSeconds"), scale("spec.soakSeconds", 60)',
    ),
    "the opposite": (
        fields(disableFan=BOOLEAN),
        fields(enableFan=BOOLEAN),
        'move("spec.disableFan", to="spec.enableFan"), '
        'remap("spec.enableFan", {True: False, False: True})',
    ),
    "moved in a list": (
        fields(a=list_of(fields(Host=TEXT))),
        fields(a=list_of(fields(host=TEXT))),
        'each("spec.a", move("Host", to="host"))',
    ),
    "into a new object, which has more": (
        fields(ventSpeed=INTEGER),
        fields(vent=fields(speed=INTEGER, lit=BOOLEAN)),
        'move("spec.ventSpeed", to="spec.vent.speed"), added("spec.vent.lit")',
    ),
    "a map becomes a selector": (
        fields(pods=map_of(TEXT)),
        fields(pods=fields(matchLabels=map_of(TEXT), matchExpressions=list_of(PAIR))),
        'move("spec.pods", to="spec.pods.matchLabels"), added("spec.pods.matchExpressions")',
    ),
    "may no longer be empty": (
        fields(cones=list_of(INTEGER), lid=PAIR),
        fields(cones=list_of(INTEGER, minItems=1), lid={**PAIR, "minProperties": 1}),
        'omit_empty("spec.cones"), omit_empty("spec.lid")',
    ),
    "a default would take the place of an empty list": (
        fields(cones=list_of(INTEGER)),
        fields(cones=list_of(INTEGER, minItems=1, default=[6])),
        "",
    ),
    "a reworded enum value": (
        fields(a=enum("WhenHot", "Never")),
        fields(a=enum("WhenHotOrFull", "Never")),
        'remap("spec.a", {"WhenHot": "WhenHotOrFull"})',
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
    "a field goes while another comes": (
        fields(colour=TEXT),
        fields(size=INTEGER),
        'removed("spec.colour")',
    ),
    "a field goes while its plural stays": (
        fields(file=TEXT, files=list_of(TEXT)),
        fields(files=list_of(TEXT)),
        'removed("spec.file")',
    ),
    "a negation that is part of the meaning": (
        fields(insecureSkipVerify=BOOLEAN),
        fields(insecure=BOOLEAN),
        'move("spec.insecureSkipVerify", to="spec.insecure")',
    ),
    "a dropped enum value": (
        fields(fuel=described(enum("gas", "wood", "coal"), "coal is an old name for wood.")),
        fields(fuel=enum("gas", "wood")),
        'remap("spec.fuel", {"coal": "wood"}, back=False)',
    ),
    "two fields swap": (
        fields(a=described(TEXT, "The clay."), b=described(TEXT, "The glaze.")),
        fields(a=described(TEXT, "The glaze."), b=described(TEXT, "The clay.")),
        'move("spec.a", to="spec.aSwapped"), move("spec.b", to="spec.a"), '
        'move("spec.aSwapped", to="spec.b")',
    ),
    "fewer types": (fields(a={"x-kubernetes-int-or-string": True}), fields(a=TEXT), ""),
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
    "text with a delimiter": (
        fields(a=described(TEXT, "Names, with | as the delimiter.")),
        fields(a=list_of(TEXT)),
        'explode("spec.a", ",")',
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
        'removed("spec.a"), added("spec.a")',
    ),
    "no step fits": (
        fields(a=BOOLEAN),
        fields(a=list_of(PAIR)),
        'removed("spec.a"), added("spec.a")',
    ),
}


@pytest.mark.parametrize(("older", "newer", "first"), OPEN_QUESTIONS.values(), ids=OPEN_QUESTIONS)
def test_what_they_only_suggest_becomes_one_question(older, newer, first):
    [question] = [one for one in compare(older, newer) if one.question]
    assert formatted(question.choices[0]) == first


def test_a_field_of_any_type_that_becomes_a_string_is_a_question():
    anything = {"x-kubernetes-preserve-unknown-fields": True, "nullable": True}
    [difference] = compare(fields(extra=anything), fields(extra=TEXT))
    assert "spec.extra is a value of any type in v1 and a string in v2" in difference.question


def test_a_default_that_differs_is_named():
    older = fields(a=TEXT, b={**INTEGER, "default": 1}, c={**enum("slow"), "default": "slow"})
    newer = fields(
        a={**TEXT, "default": "x"},
        b={**INTEGER, "default": 2},
        c={**enum("Slow"), "default": "Slow"},
    )
    assert draft(older, newer).notes == [
        "spec.a has a default only in v2, so any write in v2 sets the field in v1 too.",
        "spec.b has another default in v2 than in v1.",
    ]
