"""Converting in the front: the same bytes as a worker, and nothing that a worker must do."""

import asyncio
import enum
import gc
import json
import math
import random
import time
import weakref
from collections import Counter

import msgspec
import pytest

import convsvc as cs
from convsvc.engine import blueprint
from convsvc.engine.steps.lists import WrapStep
from convsvc.kube import review
from convsvc.kube.crd import Crd
from convsvc.kube.values import descendants, with_value
from convsvc.sandbox.service import LocalService
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.settings import Settings
from convsvc.server.telemetry.metrics import Metrics
from convsvc.server.workers import front
from convsvc.server.workers.front import LARGEST_IN_FRONT, convert_exactly
from convsvc.server.workers.generation import Generation
from convsvc.worker.convert import Reviewer
from convsvc.worker.progress import ProgressPage
from tests.support.calls import converted, refused
from tests.support.folders import write
from tests.support.generated import KIND, LIVE, Family, array, crd_document, obj, text
from tests.support.polling import eventually
from tests.support.widgets import converter, stash_of, widget

V2 = "example.com/v2"
ODD = [None, True, 1, 1e3, -0.0, 10**30, "", "é\u2028", [], [[]], [None], {}, {"convsvc": 1}]
SOURCE = """
from convsvc import *
converter = Converter("example.com/Widget", Version("v1"), Version("v2", {}))
"""


@pytest.fixture(autouse=True)
def no_time_limit(monkeypatch):
    monkeypatch.setattr(front, "_TIME_LIMIT", math.inf)


def in_front(converter, body):
    return convert_exactly(blueprint.read(converter.blueprint()), body)


@pytest.fixture(scope="module")
def in_worker():
    with ProgressPage.allocate() as file:
        page = ProgressPage(file.fileno())
    yield lambda converter, body: Reviewer({KIND: converter}, frozenset(), page).answer(body, {}, 0)
    page.close()


def body_of(obj, to=V2):
    return review.request("uid", [obj], to)


def varied(obj, pick):
    """Return an object with fewer fields, and now and then with a value that does not belong."""
    for path, _ in reversed([*descendants(obj["spec"], ("spec",))]):
        if type(path[-1]) is str and pick.random() < 0.2:
            obj = with_value(obj, path, cs.ABSENT)
    if pick.random() < 0.3:
        obj = with_value(obj, pick.choice([*descendants(obj)])[0], pick.choice(ODD))
    return obj


def test_generated_converters_give_the_same_bytes_in_the_front_and_in_a_worker(in_worker):
    counts, steps = Counter(), set()
    for seed in range(400):
        family, pick = Family(seed), random.Random(seed)
        ours = family.converter
        if seed % 3 == 0:
            ours = ours.following(Crd(crd_document(family.schemas)))
        if not (data := ours.blueprint()):
            continue
        graph = blueprint.read(data)
        for _ in range(20):
            source, target = pick.sample(ours.versions, 2)
            obj = varied(family.object(source), pick)
            for version in (target, source):  # The way back may bring a stash.
                body = body_of(obj, f"example.com/{version}")
                if pick.random() < 0.3:  # What is not decoded keeps its spelling.
                    body = json.dumps(json.loads(body), indent=1).encode()
                expected, answer = in_worker(ours, body), convert_exactly(graph, body)
                assert answer in (None, expected), f"seed {seed}: {body}"
                counts["front" if answer else "error" if expected[0].failure else "worker"] += 1
                if expected[0].failure:
                    break
                [obj] = json.loads(expected[1])["response"]["convertedObjects"]
        steps |= {step.name for edge in graph.edges for step in edge.steps}
    assert counts["front"] > counts.total() / 4 > 1_000
    assert counts["worker"] > 1_000
    assert counts["error"] > 100
    assert len(steps) >= 15


@pytest.mark.parametrize(
    "step",
    [
        cs.implode("spec.list"),
        cs.move("spec.text", to='metadata.labels["example.com/text"]'),
        cs.move('metadata.annotations["note"]', to="spec.note"),
    ],
    ids=repr,
)
def test_steps_that_are_not_generated_give_the_same_bytes_too(step, in_worker):
    body = body_of(widget("v1", {"list": ["a", "b"], "text": "t"}, annotations={"note": "n"}))
    assert in_front(converter(step), body) == in_worker(converter(step), body)


def changed(step, **attributes):
    vars(step).update(attributes)
    return step


class OwnStep(WrapStep):
    pass


class OwnConverter(cs.Converter):
    pass


class Name(enum.StrEnum):
    KEY = "key"


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([cs.transform("spec.a", up=str)], id="a function"),
        pytest.param([cs.each("spec.a", cs.transform(up=str))], id="a function within each"),
        pytest.param([cs.split("spec.a", "{b:int}{c:int}")], id="a pattern"),
        pytest.param([cs.parse("spec.a")], id="a parser"),
        pytest.param([OwnStep("unwrap", "spec.a")], id="a subclass under a built-in name"),
        pytest.param([changed(cs.move("spec.a", to="spec.b"), back=False)], id="a changed step"),
        pytest.param([changed(cs.unwrap("spec.a"), meaning=print)], id="a replaced method"),
        pytest.param([cs.to_map("spec.a", key=Name.KEY)], id="a subclass of str"),
        pytest.param([cs.added("spec.a", default=10**30)], id="a number that does not travel"),
        pytest.param([cs.added("spec.a", default="x" * 2**19)], id="too large"),
        pytest.param([cs.each("spec.a", cs.added("b", default="x" * 5000))], id="a long default"),
        pytest.param([cs.added(f"spec.a{n}") for n in range(200)], id="too many steps"),
    ],
)
def test_only_plain_and_short_steps_have_a_blueprint(steps):
    assert converter(cs.wrap("spec.z")).blueprint()
    assert converter(cs.wrap("spec.z"), *steps).blueprint() == b""


def test_a_subclass_and_a_converter_that_misfits_its_cluster_have_no_blueprint():
    assert OwnConverter(KIND, cs.Version("v1"), cs.Version("v2")).blueprint() == b""
    assert changed(converter(cs.wrap("spec.z")), convert_raw=print).blueprint() == b""
    crd = Crd(crd_document({"v1": obj(spec=obj(b=text())), "v2": obj(spec=obj(b=text()))}))
    assert converter(cs.unwrap("spec.a")).following(crd).blueprint() == b""


def test_a_graph_that_is_dropped_frees_its_schemas_without_a_collection():
    older, newer = obj(spec=obj(a=text())), obj(spec=obj(b=text()))
    crd = Crd(crd_document({"v1": older, "v2": newer}))
    data = converter(cs.move("spec.a", to="spec.b")).following(crd).blueprint()
    gc.disable()
    try:
        graph = blueprint.read(data)
        schema = weakref.ref(graph.schemas["v1"])
        del graph
        assert schema() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["transform", "split", "os.system"])
def test_a_blueprint_can_name_no_other_function(name):
    forged = [KIND, 1, [["v1", None, []], ["v2", "v1", [[name, ["spec.a"], {}, []]]]], {}]
    with pytest.raises(KeyError):
        blueprint.read(msgspec.msgpack.encode(forged))


EXACT = widget("v1", {"a": [1], "times": ["1s"]}, **LIVE)


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(body_of(widget("v1", {"a": [1, 2]})), id="a stash to write"),
        pytest.param(
            body_of(widget("v1", {"a": [1]}, annotations={"convsvc/stash": '{"format":2}'})),
            id="a stash",
        ),
        pytest.param(body_of(widget("v1", {"times": ["soon"]})), id="an error"),
        pytest.param(body_of(widget("v1", {"words": "a," * 100})), id="a long value"),
        pytest.param(body_of(EXACT, "example.com/v3"), id="an unknown version"),
        pytest.param(body_of(EXACT, "example.org/v2"), id="another group"),
        pytest.param(body_of({**EXACT, "kind": "Gadget"}), id="another kind"),
        pytest.param(review.request("uid", [EXACT, EXACT], V2), id="two objects"),
        pytest.param(body_of(EXACT).replace(b"[1]", b"[" * 3000 + b"]" * 3000), id="deep lists"),
        pytest.param(body_of(EXACT)[:-1], id="cut short"),
    ],
)
def test_anything_but_the_exact_case_is_left_to_a_worker(body):
    times = cs.each("spec.times", cs.duration("", "go", "seconds"))
    ours = converter(cs.unwrap("spec.a"), times, cs.explode("spec.words"))
    assert in_front(ours, body_of(EXACT))
    assert in_front(ours, body) is None


@pytest.mark.parametrize(
    ("steps", "item", "newer"),
    [
        pytest.param([cs.wrap("spec.b")], {}, None, id="a step"),
        pytest.param([cs.each("spec.a", cs.added("x"))], {}, None, id="items with no step to run"),
        pytest.param([], {"x": "x"}, obj(x=text()), id="pruning"),
    ],
)
def test_work_stops_when_the_time_is_up(steps, item, newer, monkeypatch):
    older = newer and obj(a=array(obj(x=text(), y=text())))
    ours = converter(*steps, v1=older, v2=newer and obj(a=array(newer)))
    body = body_of(widget("v1", {"a": [item], **({} if newer else {"b": 1})}))
    assert in_front(ours, body)
    monkeypatch.setattr(front, "_TIME_LIMIT", 0)
    assert in_front(ours, body) is None


class Caller:
    """Sends calls to a generation's front, and tells which of them got to a worker."""

    def __init__(self, generation):
        self.front = generation.front

    async def __call__(self, spec, crd=b"", kind="Widget"):
        body, now = body_of({**widget("v1", spec), "kind": kind}), time.monotonic()
        head, name = review.read_head(body), f"example.com/{kind}"
        call = ReviewCall(head, [body], len(body), now, 60, now + 60, name, crd=crd)
        answered = asyncio.Future()
        self.front.submit(call, lambda outcome, pieces: answered.set_result(b"".join(pieces)))
        answer = await answered
        await asyncio.gather(*self.front._building)
        result = answer and json.loads(answer)["response"]["convertedObjects"][0]
        return "worker" if call.queued else "front", result


@pytest.fixture
async def call(tmp_path):
    source = SOURCE.format("unwrap('spec.a'), retype('spec.n', str, int)")
    write(tmp_path, {"widget.py": source, "gadget.py": source.replace("Widget", "Gadget")})
    generation = await Generation.load(Settings.read({"converters": [tmp_path]}, {}), Metrics(), {})
    yield Caller(generation)
    await generation.pool.close()


async def test_the_front_learns_a_kind_from_its_first_call_that_succeeds(call):
    assert await call({"n": "one"}) == ("worker", b"")
    expected = widget("v2", {"a": 1})
    assert [await call({"a": [1]}) for _ in range(2)] == [("worker", expected), ("front", expected)]
    assert (await call({"a": ["x" * LARGEST_IN_FRONT]}))[0] == "worker"


async def test_a_new_schema_holds_from_the_next_call(call):
    both = {"a": [1], "b": "kept"}
    older = obj(spec=obj(a=array({"type": "integer"}), b=text(), n=text()))
    newer = obj(spec=obj(a={"type": "integer"}, n={"type": "integer"}))
    crd = json.dumps(crd_document({"v1": older, "v2": newer})).encode()
    await call(both)
    assert await call(both) == ("front", widget("v2", {"a": 1, "b": "kept"}))

    for _ in range(2):  # Before the front has the schema, and after.
        place, result = await call(both, crd)
        assert (place, result["spec"], bool(stash_of(result))) == ("worker", {"a": 1}, True)
    assert await call({"a": [1]}, crd) == ("front", widget("v2", {"a": 1}))
    assert (await call(both))[1] == widget("v2", {"a": 1, "b": "kept"})


async def test_after_misses_in_a_row_the_front_tries_less_often_and_then_recovers(call):
    await call({})
    for _ in range(4):
        await call({"a": [1, 2]})
    places = [(await call({"a": [1]}))[0] for _ in range(5)]
    assert places == ["worker"] * 3 + ["front"] * 2


async def test_kinds_beyond_the_fronts_memory_stay_with_the_workers(call, monkeypatch):
    monkeypatch.setattr(front, "_ROOM", 100 * 2**10)
    places = [(await call({}, kind=kind))[0] for kind in ("Widget", "Gadget") * 2]
    assert places == ["worker", "worker", "front", "worker"]


def is_served_in_front(service, obj, expected):
    before = service.metric("queue_wait_seconds_count")
    assert converted(service, obj, V2) == expected
    return service.metric("queue_wait_seconds_count") == before


def test_the_service_converts_in_the_front_counts_that_and_follows_a_reload(tmp_path):
    old = widget("v1", {"a": 1})
    write(tmp_path, {"widget.py": SOURCE.format("move('spec.a', to='spec.b')")})
    with LocalService("--converters", tmp_path, "--timeout", "25") as service:
        eventually(lambda: is_served_in_front(service, old, widget("v2", {"b": 1})))
        reviews = service.metric("reviews_total", kind="Widget", to_version="v2", result="success")
        assert reviews > service.metric("queue_wait_seconds_count")
        assert reviews == service.metric("objects_total", from_version="v1", to_version="v2")
        assert reviews == service.metric("review_duration_seconds_count", kind="Widget")

        write(tmp_path, {"widget.py": SOURCE.format("move('spec.a', to='spec.later')")})
        eventually(lambda: service.metric("reloads_total", result="success"))
        eventually(lambda: is_served_in_front(service, old, widget("v2", {"later": 1})))


def test_a_kind_with_quarantine_or_a_failed_sample_is_never_converted_in_the_front(tmp_path):
    source, gadget = SOURCE.format("retype('spec.a', str, int)"), {"kind": "Gadget"}
    files = {
        "widget.py": source,
        "gadget.py": source.replace("Widget", "Gadget"),
        "gadget.sample.yaml": json.dumps(widget("v1", {"a": "one"}) | gadget),
    }
    flags = "--timeout", "25", "--quarantine", "example.com/v1/Widget"
    write(tmp_path, files)
    with LocalService("--converters", tmp_path, *flags) as service:
        old = widget("v1", {"a": "1"})
        for _ in range(10):
            assert not is_served_in_front(service, old, widget("v2", {"a": 1}))
            assert "failed to load" in refused(service, old | gadget, V2)
