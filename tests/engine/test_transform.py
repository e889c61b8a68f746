import copy
import datetime
import enum
import sys
from typing import Literal

import pytest
from pydantic import AliasChoices, BaseModel, Field, SecretStr, field_serializer, field_validator

import convsvc as cs
from tests.support.generated import LIVE, obj, text
from tests.support.widgets import converter, stash_of, widget


def up(function, value, path="spec.a"):
    return converter(cs.transform(path, up=function)).convert(widget("v1", {"a": value}), "v2")


def failure(function, value="SECRET", path="spec.a"):
    with pytest.raises(cs.ConversionError) as caught:
        up(function, value, path)
    assert "SECRET" not in str(caught.value)
    return caught.value


def test_a_function_gets_a_copy_and_the_input_is_left_alone():
    older = widget("v1", {"a": [1]})
    converter(cs.transform("spec.a", up=lambda items: items.clear() or items)).convert(older, "v2")
    assert older == widget("v1", {"a": [1]})


def test_obj_is_the_whole_object_and_is_read_only():
    assert up(lambda value, obj: obj["metadata"]["name"] + value, "!")["spec"] == {"a": "w!"}
    assert up(lambda value, obj: copy.deepcopy(obj["spec"]).pop("a"), 1)["spec"] == {"a": 1}
    assert "read-only" in str(failure(lambda value, obj: obj["spec"].clear()))


def test_within_each_every_item_sees_the_same_obj():
    step = cs.transform(up=lambda item, obj: item + obj["spec"]["a"][0])
    result = converter(cs.each("spec.a", step)).convert(widget("v1", {"a": [1, 2]}), "v2")
    assert result["spec"] == {"a": [2, 3]}


def test_within_each_the_way_back_is_tried_on_the_object_that_it_will_see():
    def share(weight, obj):
        return weight * 100 // sum(obj["spec"]["a"])

    def weigh(share, obj):
        assert obj["apiVersion"] == "example.com/v2"
        return share * sum(obj["spec"]["a"]) // 100

    widgets = converter(cs.each("spec.a", cs.transform(up=share, down=weigh)))
    older = widget("v1", {"a": [1, 3]})
    assert widgets.convert(widgets.convert(older, "v2"), "v1") == older


def test_a_fragment_that_a_function_cannot_take_converts_and_comes_back():
    needs = {**obj(name=text(), other=text()), "required": ["name"]}
    step = cs.transform("spec.a", up=lambda value: value["name"])
    widgets = converter(step, v1=obj(a=needs), v2=obj(a=text()))
    older = widget("v1", {"a": {"other": "x"}})
    there = widgets.convert(older, "v2")
    assert (there["spec"], there["metadata"].get("labels")) == ({}, None)
    assert widgets.convert(there, "v1") == older


def test_with_no_path_it_gets_the_object_and_the_servers_metadata_stays_out_of_the_stash():
    def label(whole):
        assert whole["apiVersion"] == "example.com/v1"
        whole["metadata"].update(labels={"a": whole["spec"].pop("a")}, finalizers=["ignored"])
        return whole

    widgets = converter(cs.transform(up=label))
    there = widgets.convert(widget("v1", {"a": "x"}, resourceVersion="1"), "v2")
    assert (there["spec"], there["metadata"]["labels"]) == ({}, {"a": "x"})
    there["metadata"]["resourceVersion"] = "2"
    assert widgets.convert(there, "v1") == widget("v1", {"a": "x"}, resourceVersion="2")


def with_metadata(**changes):
    return lambda whole: {**whole, "metadata": {**whole["metadata"], **changes}}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (with_metadata(name="other"), "metadata.name: the function"),
        (with_metadata(namespace=None), "metadata.namespace: the function"),
        (with_metadata(uid="other"), "metadata.uid: the function"),
        (with_metadata(labels={"a b": "c"}), 'metadata.labels["a b"]: the key is not valid'),
        (with_metadata(annotations={"a": 1}), "annotations hold strings"),
        (with_metadata(labels=[]), "metadata.labels: the value is a list"),
        (lambda whole: {**whole, "kind": "Other"}, "kind: the function"),
        (lambda whole: None, "gave null in place of the object"),
    ],
)
def test_what_the_api_server_would_refuse_is_named(function, message):
    assert message in str(failure(function, path=None))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ({"b": [{1}]}, "spec.a.b[0]: the result is a Python set"),
        (float("nan"), "spec.a: the result is NaN"),
        pytest.param(10**5000, "over 4,000 digits", id="huge"),
        (b"", "is a Python bytes"),
        ({1: 2}, "has a key that is an integer"),
        ("\ud800", "has a lone surrogate"),
        (datetime.date.min, "is a Python date"),
    ],
)
def test_a_result_must_be_plain_json(result, message):
    assert message in str(failure(lambda value: result))


def test_an_exception_is_named_by_type_and_line_and_a_refusal_in_its_own_words():
    error = failure(lambda value: int(value))
    assert "raised ValueError at test_transform.py:" in str(error)
    assert isinstance(error.__cause__, ValueError)
    assert "raised SystemExit" in str(failure(lambda value: sys.exit()))

    def refuse(value):
        raise cs.ConversionError("gold is sold out")

    error = failure(refuse)
    assert str(error) == "Widget prod/w, v1 -> v2: spec.a: gold is sold out"
    assert str(error) == f"{error.subject}: {error.path}: {error.cause}"


def test_with_the_crd_a_value_of_the_targets_type_is_not_given_to_the_function():
    step = cs.transform("spec.a", up=lambda name: {"name": name.title()})
    widgets = converter(step, v1=obj(a=text()), v2=obj(a=obj(name=text())))
    assert widgets.convert(widget("v1", {"a": {}}), "v2") == widget("v2", {"a": {}})


class Colour(enum.Enum):
    RED = "red"


class Port(BaseModel):
    number: int
    name: str | None = None


class Service(BaseModel):
    ports: list[Port] = []
    replicas: int = 1
    ratio: float = 0.5
    since: datetime.datetime | None = None
    token: SecretStr | None = None
    image_ref: str | None = Field(None, alias="imageRef")

    @field_validator("image_ref")
    @classmethod
    def no_latest(cls, value):
        assert "latest" not in value, value
        return value


class Wrapper(BaseModel):
    service: Service
    note: str | None = None


ODD = {
    "ports": [{"number": "080", "unknown": None}, {"number": 2, "name": None}],
    "ratio": 2**63 - 1,
    "since": "2026-01-01T01:00:00+00:00",
    "token": "t",
    "imageRef": "x",
    "unknown": {"a": [1]},
}


def unchanged(service: Service):
    return service


def reversed_ports(service: Service):
    service.ports.reverse()
    service.image_ref = None
    return service


def copied(service: "Service"):
    return service.model_copy(update={"replicas": 1})


def wrapped(service: Service):
    return Wrapper(service=service, note=None)


def appended(service: Service):
    service.ports.append(Port(number=1))
    return service


def rebuilt(service: Service):
    ports = [Port(number=port.number, name="x") for port in reversed(service.ports)]
    return Service(ports=ports)


class Rich(BaseModel):
    protocol: Literal["tcp"] = "tcp"
    host: str = Field("", validation_alias=AliasChoices("hostName", "server"))
    wait: datetime.timedelta = datetime.timedelta()
    tags: set[str] = set()
    counts: dict[Colour, int] = {}

    @field_serializer("wait")
    def seconds(self, wait):
        return f"{wait.total_seconds():.0f}s"


def enriched(rich: Rich):
    rich.host += "!"
    rich.wait *= 2
    rich.tags.add("a")
    return rich


def first(ports: list[Port]):
    return {"first": ports[0], "number": ports[0].number}


@pytest.mark.parametrize(
    ("function", "value", "expected"),
    [
        (unchanged, ODD, ODD),
        (unchanged, {}, {}),
        (copied, ODD, {**ODD, "replicas": 1}),
        (wrapped, ODD, {"service": ODD}),
        (appended, {}, {"ports": [{"number": 1}]}),
        (first, ODD["ports"], {"first": ODD["ports"][0], "number": 80}),
        (reversed_ports, {"ports": ODD["ports"], "imageRef": "x"}, {"ports": ODD["ports"][::-1]}),
        (
            rebuilt,
            {"ports": [{"number": 1, "u": "one"}, {"number": 2, "u": "two"}]},
            {
                "ports": [
                    {"number": 2, "name": "x", "u": "two"},
                    {"number": 1, "name": "x", "u": "one"},
                ]
            },
        ),
        (
            enriched,
            {"server": "h", "wait": 45, "tags": ["b"], "counts": {"red": 1}},
            {"server": "h!", "wait": "90s", "tags": ["a", "b"], "counts": {"red": 1}},
        ),
        (lambda value: Rich(), 1, {"protocol": "tcp"}),
        (lambda number: Port(number=number), 1, {"number": 1}),
    ],
)
def test_a_model_changes_only_what_the_function_changes(function, value, expected):
    result = up(function, value)
    assert result["spec"] == {"a": expected}
    assert bool(stash_of(result)) == (value != expected)


def test_a_value_that_does_not_fit_the_model_is_named_by_path():
    assert "spec.a.ports[0].number: the value does not fit the model Service" in str(
        failure(unchanged, {"ports": [{"number": "SECRET"}]})
    )
    assert "spec.a.imageRef: " in str(failure(unchanged, {"imageRef": "SECRET:latest"}))


def test_a_stored_object_gets_the_defaults_of_fields_that_the_source_cannot_show():
    def renamed(old, new):
        return lambda spec: {new if key == old else key: value for key, value in spec.items()}

    number = {"type": "integer", "default": 3}
    step = cs.transform("spec", up=renamed("a", "b"), down=renamed("b", "a"))
    widgets = converter(step, v1=obj(a={"type": "integer"}), v2=obj(b=number, c=number))
    assert widgets.convert(widget("v1", {}, **LIVE), "v2")["spec"] == {"c": 3}
    assert widgets.convert(widget("v1", {}), "v2")["spec"] == {}
    assert widgets.convert(widget("v2", {"b": 1, "c": 3}), "v1") == widget("v1", {"a": 1})


def test_a_function_may_return_null_for_an_object_that_has_a_default():
    newer = obj(a={**obj(x=text()), "default": {}})
    ours = converter(cs.transform("spec.a", up=lambda text: None), v1=obj(a=text()), v2=newer)
    result = ours.convert(widget("v1", {"a": "x"}), "v2")
    assert result["spec"] == {}
    assert ours.convert(result, "v1") == widget("v1", {"a": "x"})
