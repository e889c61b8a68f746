import json

import pytest

import convsvc as cs
from tests.support.generated import array, obj, text
from tests.support.widgets import converter, stash_of, widget

INTEGER = {"type": "integer"}
HOST_PORT = cs.split("spec.a", "{host}:{port:int}")
# What `format: duration` admits beyond Go's syntax.
DURATIONS = {"1d": 86_400, "1d12h": 129_600, "2 weeks": 1_209_600, "90 sec": 90, "1h 30m": 5_400}


def case(name, step, older, newer):
    return pytest.param(step, older, newer, id=name)


@pytest.mark.parametrize(
    ("step", "older", "newer"),
    [
        case("rename", cs.move("spec.a", to="spec.b"), {"a": None}, {"b": None}),
        case("parents", cs.move("spec.a.b", to="spec.c.d"), {"a": {"b": 0}}, {"c": {"d": 0}}),
        case("empty parent", cs.move("spec.a.b", to="spec.c"), {"a": {}}, {"a": {}}),
        case("own child", cs.move("spec.a", to="spec.a.b"), {"a": 1}, {"a": {"b": 1}}),
        case("object too", cs.move("spec.a", to="spec.a.b"), {"a": {}}, {"a": {"b": {}}}),
        case("own parent", cs.move("spec.a.b", to="spec.a"), {"a": {"b": 1}}, {"a": 1}),
        case("default", cs.added("spec.a", default=3), {}, {"a": 3}),
        case("no parent", cs.added("spec.a.b", default=3), {}, {}),
        case("old default", cs.removed("spec.a", default=[]), {"a": []}, {}),
        case("unwrap", cs.unwrap("spec.a"), {"a": [{}]}, {"a": {}}),
        case("wrap", cs.wrap("spec.a"), {"a": False}, {"a": [False]}),
        case("remap", cs.remap("spec.a", {"x": "X", "y": "X"}), {"a": "x"}, {"a": "X"}),
        case("not empty", cs.omit_empty("spec.a"), {"a": [[]]}, {"a": [[]]}),
        case("one way", cs.remap("spec.a", {"x": "y"}, back=False), {"a": "y"}, {"a": "y"}),
        case("other value", cs.remap("spec.a", {"x": "X"}), {"a": "z"}, {"a": "z"}),
        case("true is not 1", cs.remap("spec.a", {1: "one"}), {"a": True}, {"a": True}),
        case("int64", cs.retype("spec.a", str, int), {"a": str(2**63 - 1)}, {"a": 2**63 - 1}),
        case("bool", cs.retype("spec.a", "bool", "str"), {"a": False}, {"a": "false"}),
        case("float", cs.retype("spec.a", float, str), {"a": 1.5}, {"a": "1.5"}),
        case("go", cs.duration("spec.a", "seconds", "go"), {"a": 300}, {"a": "5m0s"}),
        case("hours", cs.duration("spec.a", "seconds", "go"), {"a": -3601}, {"a": "-1h0m1s"}),
        case("zero", cs.duration("spec.a", "seconds", "go"), {"a": 0}, {"a": "0s"}),
        case("ms", cs.duration("spec.a", "go", "milliseconds"), {"a": "1.05s"}, {"a": 1050}),
        case("under 1 s", cs.duration("spec.a", "milliseconds", "go"), {"a": 5}, {"a": "5ms"}),
        case("scale", cs.scale("spec.a", 100), {"a": 0.07}, {"a": 7}),
        case("a sixtieth", cs.scale("spec.a", 1 / 60), {"a": 120}, {"a": 2}),
        case("quantity", cs.quantity("spec.a", "m"), {"a": "500m"}, {"a": 500}),
        case("explode", cs.explode("spec.a", ","), {"a": "x,,y"}, {"a": ["x", "", "y"]}),
        case("implode", cs.implode("spec.a", " "), {"a": []}, {"a": ""}),
        case("split", HOST_PORT, {"a": "::1:80"}, {"host": "::1", "port": 80}),
        case("a missing field", HOST_PORT, {"a": "h:"}, {"host": "h"}),
        case("in place", cs.split("spec.a", "{a}/{b}"), {"a": "x/y"}, {"a": "x", "b": "y"}),
        case("join", cs.join("spec.a", "{x}-{y:bool}"), {"x": "", "y": True}, {"a": "-true"}),
        case("to_map", cs.to_map("spec.a", "k", "v"), {"a": [{"k": "x", "v": 0}]}, {"a": {"x": 0}}),
        case("to_list", cs.to_list("spec.a", key="k"), {"a": {"x": {}}}, {"a": [{"k": "x"}]}),
        case("parse", cs.parse("spec.a", "json"), {"a": '{"b":[1]}'}, {"a": {"b": [1]}}),
        case("embed", cs.embed("spec.a", "yaml"), {"a": {"b": "no"}}, {"a": 'b: "no"\n'}),
        case("items", cs.each("spec.a", cs.remap("", {1: 2})), {"a": [1, 3]}, {"a": [2, 3]}),
        case("values", cs.each("spec.a", cs.wrap("")), {"a": {"x": 1}}, {"a": {"x": [1]}}),
        case(
            "python", cs.transform("spec.a", up=str.upper, down=str.lower), {"a": "x"}, {"a": "X"}
        ),
        case("null", cs.transform("spec.a", up=str, down=int), {"a": None}, {"a": None}),
    ],
)
def test_both_ways_with_no_stash(step, older, newer):
    widgets = converter(step)
    for source, target in ((("v1", older), ("v2", newer)), (("v2", newer), ("v1", older))):
        result = widgets.convert(widget(*source), target[0])
        assert json.dumps(result, sort_keys=True) == json.dumps(widget(*target), sort_keys=True)


@pytest.mark.parametrize(
    ("step", "older", "newer"),
    [
        case("removed", cs.removed("spec.a"), {"a": None}, {}),
        case("absent, not the default", cs.removed("spec.a", default=3), {}, {}),
        case("occupied", cs.move("spec.a", to="spec.b"), {"a": 1, "b": 2}, {"b": 2}),
        case("already there", cs.move("spec.a", to="spec.b"), {"b": 2}, {"b": 2}),
        case("folded", cs.move("spec.a", to="spec.b", back=False), {"a": 1}, {"b": 1}),
        case("was empty", cs.move("spec.a", to="spec.b.c"), {"a": 1, "b": {}}, {"b": {"c": 1}}),
        case("was null", cs.move("spec.a", to="spec.b.c"), {"a": 1, "b": None}, {"b": {"c": 1}}),
        case("no items", cs.unwrap("spec.a"), {"a": []}, {}),
        case("two items", cs.unwrap("spec.a"), {"a": [1, 1]}, {"a": 1}),
        case("list of lists", cs.unwrap("spec.a"), {"a": [[1]]}, {"a": [1]}),
        case("second spelling", cs.remap("spec.a", {"x": "X", "y": "X"}), {"a": "y"}, {"a": "X"}),
        case("zeros", cs.retype("spec.a", str, int), {"a": "007"}, {"a": 7}),
        case("past int64", cs.scale("spec.a", 3), {"a": 2**63 - 1}, {"a": 3 * 2.0**63}),
        case("truncated", cs.duration("spec.a", "go", "seconds"), {"a": "1999ms"}, {"a": 1}),
        case(
            "past 292 years",
            cs.duration("spec.a", "seconds", "go"),
            {"a": 10**12},
            {"a": "2562047h47m16.854775807s"},
        ),
        *(
            case(spelling, cs.duration("spec.a", "go", "seconds"), {"a": spelling}, {"a": seconds})
            for spelling, seconds in DURATIONS.items()
        ),
        case("an empty list", cs.omit_empty("spec.a"), {"a": []}, {}),
        case("an empty object", cs.omit_empty("spec.a"), {"a": {}}, {}),
        case("folded", cs.remap("spec.a", {"x": "y"}, back=False), {"a": "x"}, {"a": "y"}),
        case("a null to split", HOST_PORT, {"a": None}, {}),
        case("another unit", cs.quantity("spec.a", "Mi"), {"a": "2Gi"}, {"a": 2048}),
        case("rounded up", cs.quantity("spec.a", "Gi"), {"a": "1e9"}, {"a": 1}),
        case("a bare number", cs.quantity("spec.a", "m"), {"a": 2}, {"a": 2000}),
        case("separator", cs.implode("spec.a", ","), {"a": ["x,y"]}, {"a": "x,y"}),
        case("beside", HOST_PORT, {"a": "h:1", "port": 2}, {"host": "h", "port": 1}),
        case(
            "order, twins and strays",
            cs.to_map("spec.a", key="k", value="v"),
            {"a": [{"k": "y", "v": 1}, {"k": "x", "v": 2, "w": 3}, {"k": "y", "v": 4}, {"v": 5}]},
            {"a": {"x": 2, "y": 4}},
        ),
        case("comments", cs.parse("spec.a", "yaml"), {"a": "b: = # why"}, {"a": {"b": "="}}),
        case("no document", cs.parse("spec.a", "yaml"), {"a": "null"}, {}),
        case("dropped", cs.transform("spec.a", up=lambda value: cs.ABSENT), {"a": 1}, {}),
        case("sorted", cs.transform("spec.a", up=sorted), {"a": [3, 1, 3]}, {"a": [1, 3, 3]}),
        case(
            "items dropped",
            cs.each("spec.a", cs.transform(up=lambda item: item if item % 2 else cs.ABSENT)),
            {"a": [2, 1, 4, 3]},
            {"a": [1, 3]},
        ),
        case(
            "the way back fails",
            cs.transform("spec.a", up=len, down=lambda count: 1 / 0),
            {"a": "xy"},
            {"a": 2},
        ),
    ],
)
def test_the_stash_brings_back_what_the_step_loses(step, older, newer):
    widgets = converter(step)
    there = widgets.convert(widget("v1", older), "v2")
    assert there["spec"] == newer
    assert stash_of(there)
    assert widgets.convert(there, "v1") == widget("v1", older)


@pytest.mark.parametrize(
    ("step", "spec"),
    [
        (cs.unwrap("spec.a"), {"a": {"b": 1}}),
        (cs.wrap("spec.a"), {"a": [1, 2]}),
        (cs.retype("spec.a", str, int), {"a": 1}),
        (cs.duration("spec.a", "go", "seconds"), {"a": 1}),
        (cs.explode("spec.a", ","), {"a": ["x"]}),
        (cs.to_map("spec.a", key="k"), {"a": {"x": {}}}),
        (cs.parse("spec.a", "yaml"), {"a": {"x": 1}}),
        (cs.added("spec.a", default=1), {"a": 2}),
        (HOST_PORT, {"host": "h"}),
    ],
    ids=repr,
)
def test_a_value_in_the_targets_shape_passes(step, spec):
    assert converter(step).convert(widget("v1", spec), "v2") == widget("v2", spec)


@pytest.mark.parametrize(
    ("step", "value", "message"),
    [
        (cs.duration("spec.a", "go", "seconds"), "SECRET", "spec.a: the value is not a duration"),
        (cs.retype("spec.a", str, int), "SECRET", "spec.a: the value is not an integer"),
        (cs.retype("spec.a", str, float), "1e999", "spec.a: the number is too large"),
        (cs.retype("spec.a", str, bool), ["SECRET"], "spec.a: the value is a list"),
        (cs.quantity("spec.a", "Mi"), "SECRET", "spec.a: the value is not a Quantity"),
        (HOST_PORT, "SECRET", "spec.a: the value does not match '{host}:{port:int}'"),
        (cs.parse("spec.a", "yaml"), "a: [SECRET", "spec.a: the text is not YAML"),
        (cs.parse("spec.a", "json"), "SECRET", "spec.a: the text is not JSON"),
        (cs.implode("spec.a", ","), ["SECRET", 1], "spec.a[1]: the item is an integer"),
        (cs.to_list("spec.a", key="k"), {"x.y": "SECRET"}, 'spec.a["x.y"]: the value is a string'),
        (
            cs.each("spec.a", cs.each("b", cs.retype("c", str, int))),
            [{}, {"b": {"x": {"c": "SECRET"}}}],
            "spec.a[1].b.x.c: the value is not an integer",
        ),
        (
            cs.move("spec.a", to='metadata.labels["a/b"]'),
            "SECRET!",
            "spec.a: the value is not valid",
        ),
        (cs.move("spec.a", to="metadata.annotations.a"), 1, "spec.a: annotations hold strings"),
        (
            cs.move("spec.a", to="metadata.annotations.a"),
            "x" * 300_000,
            "Kubernetes allows 262,144",
        ),
    ],
    ids=lambda part: part.name if isinstance(part, cs.Step) else "",
)
def test_a_bad_value_names_object_path_cause_and_fix_but_not_itself(step, value, message):
    with pytest.raises(cs.ConversionError) as caught:
        converter(step).convert(widget("v1", {"a": value}), "v2")
    text = str(caught.value)
    assert text.startswith("Widget prod/w, v1 -> v2: ")
    assert message in text
    assert ". Fix: " in text
    assert "SECRET" not in text


def test_no_input_makes_a_pattern_backtrack_for_long():
    with pytest.raises(cs.ConversionError, match="does not match"):
        converter(cs.split("spec.a", "{a}/{b}/{c}:{d}")).convert(
            widget("v1", {"a": "/" * 10**6}), "v2"
        )


def test_a_field_moves_to_a_label_and_back():
    widgets = converter(cs.move("spec.tier", to='metadata.labels["example.com/tier"]'))
    older = widget("v1", {"tier": "gold", "size": 1})
    newer = widget("v2", {"size": 1}, labels={"example.com/tier": "gold"})
    assert widgets.convert(older, "v2") == newer
    assert widgets.convert(newer, "v1") == older


def test_back_false_leaves_the_value_in_its_successor():
    widgets = converter(cs.move("spec.a", to="spec.b.a", back=False))
    assert widgets.convert(widget("v2", {"b": {"a": 1}}), "v1") == widget("v1", {"b": {"a": 1}})


def test_keep_false_discards():
    widgets = converter(cs.removed("spec.a", keep=False))
    assert widgets.convert(widget("v1", {"a": 1}), "v2") == widget("v2", {})


def test_a_value_that_the_older_enum_allows_goes_back_as_itself():
    widgets = converter(
        cs.remap("spec.a", {"old": "new"}),
        v1=obj(a={"type": "string", "enum": ["old", "new"]}),
        v2=obj(a={"type": "string", "enum": ["new"]}),
    )
    assert widgets.convert(widget("v2", {"a": "new"}), "v1") == widget("v1", {"a": "new"})
    older = widget("v1", {"a": "old"})
    assert widgets.convert(widgets.convert(older, "v2"), "v1") == older


def test_the_crd_says_where_a_number_is_whole():
    widgets = converter(cs.scale("spec.a", 1024), v1=obj(a=INTEGER), v2=obj(a=INTEGER))
    there = widgets.convert(widget("v2", {"a": 1500}), "v1")
    assert there["spec"] == {"a": 1}
    assert widgets.convert(there, "v2") == widget("v2", {"a": 1500})


def test_the_crd_says_that_a_list_is_the_single_value():
    widgets = converter(cs.wrap("spec.a"), v1=obj(a=array(text())), v2=obj(a=array(array(text()))))
    assert widgets.convert(widget("v1", {"a": ["x"]}), "v2") == widget("v2", {"a": [["x"]]})


def test_versions_branch():
    widgets = cs.Converter(
        "example.com/Widget",
        cs.Version("v1"),
        cs.Version("v2", cs.move("spec.a", to="spec.b"), cs.added("spec.two")),
        cs.Version("v3", cs.move("spec.a", to="spec.c"), after="v1"),
    )
    there = widgets.convert(widget("v2", {"b": 1, "two": 2}), "v3")
    assert there["spec"] == {"c": 1}
    assert widgets.convert(there, "v2") == widget("v2", {"b": 1, "two": 2})


@pytest.mark.parametrize(("value", "seconds"), [("P1D", 86_400), ("PT5M", 300), ("1y2d", 172_800)])
def test_the_crd_says_that_a_duration_is_read_as_the_api_server_reads_it(value, seconds):
    step, older = cs.duration("spec.a", "go", "seconds"), widget("v1", {"a": value})
    widgets = converter(step, v1=obj(a=text("duration")), v2=obj(a=INTEGER))
    there = widgets.convert(older, "v2")
    assert (there["spec"], widgets.convert(there, "v1")) == ({"a": seconds}, older)
    with pytest.raises(cs.ConversionError, match="not a duration"):
        converter(step).convert(older, "v2")
