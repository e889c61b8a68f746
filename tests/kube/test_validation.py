"""Our verdicts and our made-up values, against those of a real API server."""

import json
from random import Random

import pytest

from convsvc.kube import patterns
from convsvc.kube.crd import Crd
from convsvc.kube.examples import FORMATS, awkward_values, plain_value, smallest_bodies
from convsvc.kube.generator import ObjectGenerator
from convsvc.kube.schema import Schema
from convsvc.kube.validation import is_valid
from tests.support.dry_runs import admin_client, create
from tests.support.platforms import kubernetes_minor
from tests.support.schemas import INTEGER, TEXT, crd_of, enum, fields, list_of, map_of

RULES = fields(
    word={**TEXT, "pattern": r"^[[:lower:]][^/]{2,4}-(x|\d+)\z"},
    sized={**TEXT, "minLength": 12, "maxLength": 14},
    time={**TEXT, "format": "date-time"},
    data={**TEXT, "format": "byte"},
    port={**INTEGER, "format": "int32", "minimum": 1000, "exclusiveMinimum": True},
    tens={**INTEGER, "multipleOf": 10, "maximum": -5},
    either={"x-kubernetes-int-or-string": True},
    maybe={**TEXT, "nullable": True},
    tags=list_of(enum("a", "b"), minItems=2, **{"x-kubernetes-list-type": "set"}),
    keyed=list_of(
        {**fields(name=TEXT, size=INTEGER), "required": ["name"]},
        **{"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
    ),
    pairs={**map_of(TEXT), "minProperties": 1, "maxProperties": 2},
    one={**fields(a=TEXT, b=TEXT), "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
    job={**fields(spec=fields(a=TEXT)), "x-kubernetes-embedded-resource": True},
)


WRONG = {"word": "ab/c-x", "sized": "", "port": 1000, "tens": -11, "either": True}
WRONG |= {"tags": ["a", "a"], "keyed": [{"name": "a"}] * 2, "pairs": {}, "one": {}}
WRONG |= {"job": {"kind": "Firing"}}
# Each schema, with values that the API server accepts and values that it refuses.
VERDICTS = [
    ({**TEXT, "pattern": pattern}, valid, invalid)
    for pattern, valid, invalid in [
        ("^[[:graph:]]+$", ["cone-6"], ["cone 6"]),
        ("^[[:print:]]+$", ["cone 6"], ["cone\t6"]),
        ("^[[:ascii:]]+$", ["cone-6"], ["cône"]),
        ("^[[:punct:]]+$", ["-+"], ["a"]),
        ("^[[:^space:]]+$", ["cone-6"], ["cone 6"]),
        (r"^\p{L}+$", ["cône"], ["6"]),
        (r"^\Qa.b\E$", ["a.b"], ["axb", "6"]),
        ("^(?i)oxidation$", ["OXIDATION"], ["6"]),
        ("^(?<n>[a-z]+)$", ["cone"], ["6"]),
        (r"^(\d+|x)$", ["6", "x"], ["6\n", "٣"]),
        (r"^(a$|\x41\.[]\\-]{2})", ["a", "A.]-"], ["a\n"]),
    ]
] + [
    ({"type": "number", "multipleOf": 0.1}, [0.3, 0.7], [0.35]),
    ({"type": "number", "multipleOf": 0.01}, [1.1], [1.105]),
    ({**INTEGER, "multipleOf": 10}, [10**18], [10**18 + 1]),
    ({**INTEGER, "format": "int32"}, [2**31], [2**63]),
]
CASES = fields(**{f"f{number}": row[0] for number, row in enumerate(VERDICTS)})
FORMATTED = fields(**{name: {**TEXT, "format": name} for name in FORMATS})
DOCUMENT = crd_of(RULES, CASES, FORMATTED, group="validation.example.com")
CRD = Crd.parse(DOCUMENT)


@pytest.fixture(scope="module")
def accepts(sandbox):
    """Tell whether the API server accepts a spec, and assert that `is_valid` says the same."""

    def accepts(version, spec, *, compare=True):
        response = create(client, DOCUMENT, version, spec)
        assert response.status_code in (201, 422), response.text
        if compare:
            assert is_valid({"spec": spec}, CRD.schemas[version]) == response.is_success, spec
        return response.is_success

    # The Go of older releases knows only the longer spelling of a named group.
    group = "(?<n>" if kubernetes_minor() >= 30 else "(?P<n>"
    sandbox.apply(json.loads(json.dumps(DOCUMENT).replace("(?<n>", group)))
    with admin_client(sandbox) as client:
        yield accepts
    sandbox.kubectl("delete", "crd", CRD.name)


def test_generated_objects_are_valid(accepts):
    schema, rng = CRD.schemas["v1"], Random(0)
    everything = [path for path, _ in schema.walk() if "one" not in path[:-1]]
    for _ in range(40):
        body = ObjectGenerator(schema, rng).body(everything, spare=9, awkward=0.5)
        assert accepts("v1", body["spec"]), body


@pytest.mark.parametrize("name", WRONG)
def test_a_broken_rule_is_invalid(accepts, name):
    assert not accepts("v1", {name: WRONG[name]})


@pytest.mark.parametrize("number", range(len(VERDICTS)), ids=[str(row[0]) for row in VERDICTS])
def test_patterns_and_numbers_are_judged_and_made_up_as_in_go(accepts, number):
    schema, valid, invalid = VERDICTS[number]
    if "pattern" in schema:
        valid = [*valid, patterns.text_for(schema["pattern"], Random(0))]
    assert [value for value in valid + invalid if accepts("v2", {f"f{number}": value})] == valid


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_is_checked_by_the_api_server_and_its_examples_pass(accepts, name):
    assert [text for text in FORMATS[name] if not accepts("v3", {name: text})] == []
    assert not accepts("v3", {name: "?"}, compare=False)


def test_the_smallest_object_has_text_for_any_pattern(accepts):
    names = [name for name, schema in CASES["properties"].items() if "pattern" in schema]
    [body] = smallest_bodies(Schema(fields(spec={**CASES, "required": names}), root=True))
    assert list(body["spec"]) == names
    assert accepts("v2", body["spec"])


def test_without_pythons_parser_the_fixed_strings_are_tried(monkeypatch):
    monkeypatch.setattr(patterns, "_parser", None)
    assert plain_value(Schema({**TEXT, "pattern": "^[0-9]{3}m$"}), Random(0)) == "500m"


@pytest.mark.parametrize(
    ("schema", "some"),
    [
        pytest.param(TEXT, ["", " "], id="empty text"),
        pytest.param({**INTEGER, "minimum": 3, "maximum": 5}, [3, 5], id="bounds"),
        pytest.param({**TEXT, "format": "duration"}, ["1d", "2 weeks"], id="durations beyond Go's"),
        pytest.param(INTEGER, [0, 2**63 - 1], id="int64"),
        pytest.param({**enum("a", "b"), "nullable": True}, ["a", "b", None], id="enum and null"),
        pytest.param({**TEXT, "pattern": r"^\p{Greek}+$"}, ["λ"], id="a Go-only pattern"),
    ],
)
def test_edge_cases(schema, some):
    assert set(some) <= set(awkward_values(Schema(schema), Random(0)))
