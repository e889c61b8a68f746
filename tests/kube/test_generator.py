import json
from random import Random

import pytest

from convsvc.authoring.schemas import walk
from convsvc.kube.crd import Crd
from convsvc.kube.examples import awkward_values
from convsvc.kube.generator import Generator, with_identity
from convsvc.kube.validation import is_valid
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
)


def test_the_api_server_agrees_on_what_is_valid(sandbox):
    document = crd_of(RULES, group="generator.example.com")
    crd = Crd.parse(document)
    schema, rng = crd.raw_schemas["v1"], Random(0)
    everything = [place for place, _ in walk(schema) if "one" not in place[:-1]]
    good = [Generator(schema, rng).body(everything, spare=9, awkward=0.5) for _ in range(40)]
    wrong = {"word": "ab/c-x", "sized": "", "port": 1000, "tens": -11, "either": True}
    wrong |= {"tags": ["a", "a"], "keyed": [{"name": "a"}] * 2, "pairs": {}, "one": {}}
    bodies = good + [{"spec": {name: value}} for name, value in wrong.items()]
    objects = [
        with_identity(body, crd, "v1") | {"metadata": {"name": f"n{number}"}}
        for number, body in enumerate(bodies)
    ]
    sandbox.apply(document)
    try:
        items = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        run = sandbox.kubectl(
            "create", "--dry-run=server", "-oname", "-f-", input=items, check=False
        )
    finally:
        sandbox.kubectl("delete", "crd", crd.name)

    accepted = [line.rpartition("/")[2] for line in run.stdout.split()]
    assert accepted == [f"n{number}" for number in range(len(good))], run.stderr
    assert accepted == [obj["metadata"]["name"] for obj in objects if is_valid(obj, schema)]


@pytest.mark.parametrize(
    ("schema", "some"),
    [
        pytest.param(TEXT, ["", " "], id="empty text"),
        pytest.param({**INTEGER, "minimum": 3, "maximum": 5}, [3, 5], id="bounds"),
        pytest.param(INTEGER, [0, 2**63 - 1], id="int64"),
        pytest.param({**enum("a", "b"), "nullable": True}, ["a", "b", None], id="enum and null"),
        pytest.param({**TEXT, "pattern": r"^\p{Greek}+$"}, ["example"], id="a Go-only pattern"),
    ],
)
def test_edge_cases(schema, some):
    assert set(some) <= set(awkward_values(schema, Random(0)))
