import pytest

from convsvc.engine.comparison import differences_between, lost_between
from convsvc.kube.paths import EACH, format_path
from convsvc.kube.schema import Schema
from tests.support.retiring import NUMBER, OPEN, SET, TEXT, fields, keyed
from tests.support.schemas import list_of, map_of

SPEC = fields(
    a=TEXT, n=NUMBER | {"default": 1}, free=OPEN, tags=SET, plain=list_of(TEXT),
    ports=keyed(port=NUMBER), notes=map_of(TEXT),
)  # fmt: skip
SCHEMA = Schema(fields(spec=SPEC, status=fields(b=TEXT)), root=True)
WEB, OPS = {"name": "web", "port": 1}, {"name": "ops", "port": 2}


def spec(**content):
    return {"spec": content}


def metadata(**content):
    return {"metadata": content}


@pytest.mark.parametrize(
    ("before", "after", "differing", "lost"),
    [
        pytest.param(spec(a="x"), spec(), "spec.a", True, id="dropped"),
        pytest.param(spec(a="x"), spec(a="y"), "spec.a", True, id="changed"),
        pytest.param(spec(), spec(a="y"), "spec.a", False, id="added"),
        pytest.param(spec(unknown=1, a=None), spec(n=1.0), "", False, id="pruned and defaulted"),
        pytest.param(spec(n=0), spec(), "spec.n", True, id="zero becomes the default"),
        pytest.param(spec(free={"a": 1}), spec(free={"a": True}), "spec.free.a", True, id="type"),
        pytest.param(spec(free={}), spec(), "spec.free", True, id="an empty object is a value"),
        pytest.param({"status": {}}, {}, "status", False, id="but not at the top"),
        pytest.param(spec(notes={"k": "v"}), spec(notes={}), "spec.notes[]", True, id="no map key"),
        pytest.param(spec(tags=[*"ab"]), spec(tags=[*"ba"]), "spec.tags[]", False, id="set"),
        pytest.param(spec(plain=[*"ab"]), spec(plain=[*"ba"]), "spec.plain[]", True, id="list"),
        pytest.param(spec(ports=[WEB, OPS]), spec(ports=[OPS]), "spec.ports", True, id="item"),
        pytest.param(metadata(labels={"k": "v"}), {}, "metadata.labels.k", True, id="label"),
        pytest.param(
            metadata(generation=1, annotations={"convsvc/stash": "", "convsvc/stash.v1.a-0": ""}),
            metadata(generation=2, labels={"convsvc/quarantined": "true"}),
            "",
            False,
            id="stash, marks and the API server's metadata",
        ),
    ],
)
def test_what_differs_and_what_is_lost(before, after, differing, lost):
    paths = differences_between(before, after, SCHEMA)
    assert list(map(format_path, paths)) == differing.split()
    assert lost_between(before, after, SCHEMA) == (paths if lost else [])


@pytest.mark.parametrize("compare", [differences_between, lost_between])
def test_an_accepted_path_covers_what_is_below_it_and_nothing_above(compare):
    before, port = spec(ports=[WEB]), ("spec", "ports", EACH, "port")
    for accepted in (port, port[:2]):
        assert compare(before, spec(ports=[{"name": "web"}]), SCHEMA, [accepted]) == []
    assert compare(before, spec(), SCHEMA, [port]) == [("spec", "ports")]


def test_an_object_may_go_once_each_of_its_values_may():
    before, one, other = spec(free={"a": 1, "b": {}}), ("spec", "free", "a"), ("spec", "free", "b")
    assert lost_between(before, spec(), SCHEMA, [one]) == [("spec", "free")]
    assert lost_between(before, spec(), SCHEMA, [one, other]) == []
