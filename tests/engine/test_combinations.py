"""Edits under steps that work together on one value, or that hide from each other what they do."""

import pytest

import convsvc as cs
from tests.support.generated import LIVE, make_converter, obj, text
from tests.support.widgets import converter, counted, widget


def written(steps, older, newer):
    """Read a v1 spec as v2, write `newer` in its place, and return the v1 spec that results."""
    widgets = converter(*steps)
    there = widgets.convert(widget("v1", older, **LIVE), "v2")
    back, stats = counted(widgets, {**there, "spec": newer}, "v1")
    assert (stats.stash_dropped, stats.stash_stranded) == (0, 0)
    assert widgets.convert(back, "v2")["spec"] == newer
    return back["spec"]


def renamed(old, new):
    return lambda fields: {new if key == old else key: value for key, value in fields.items()}


USER = [cs.split("a", "{user}@{host}"), cs.removed("user")]
LOWER = cs.transform("n", up=str.lower)
CASES = {
    "split, removed": (
        [cs.split("spec.a", "{user}@{host}"), cs.removed("spec.user")],
        ({"a": "me@db"}, {"host": "db2"}, {"a": "me@db2"}),
    ),
    "the same in each item": (
        [cs.each("spec.l", *USER, key="n")],
        (
            {"l": [{"n": 1, "a": "me@db"}, {"n": 2, "a": "you@db"}]},
            {"l": [{"n": 2, "host": "x"}, {"n": 1, "host": "y"}]},
            {"l": [{"n": 2, "a": "you@x"}, {"n": 1, "a": "me@y"}]},
        ),
    ),
    "explode, unwrap": (
        [cs.explode("spec.a"), cs.unwrap("spec.a")],
        ({"a": "a,b"}, {"a": "c"}, {"a": "c,b"}),
    ),
    "a field of a removed text is deleted": (
        [cs.parse("spec.c"), cs.move("spec.c.a", to="spec.a"), cs.removed("spec.c")],
        ({"c": "a: 1\nb: 2\n"}, {}, {"c": "b: 2\n"}),
    ),
    "a converted field is folded into": (
        [cs.wrap("spec.b"), cs.move("spec.a", to="spec.b")],
        ({"b": 1}, {"b": [2]}, {"b": 2}),
    ),
    "a key is respelt before to_map": (
        [cs.each("spec.l", LOWER, cs.removed("x"), key="n"), cs.to_map("spec.l", key="n")],
        (
            {"l": [{"n": "C", "v": 1, "x": 3}, {"n": "B", "v": 1, "x": 2}, {"n": "A", "v": 1}]},
            {"l": {"a": {"v": 1}, "c": {"v": 9}}},
            {"l": [{"n": "C", "v": 9, "x": 3}, {"n": "A", "v": 1}]},
        ),
    ),
    "a key is respelt after to_list": (
        [cs.to_list("spec.m", key="n"), cs.each("spec.m", LOWER, cs.removed("x"), key="n")],
        (
            {"m": {"A": {"x": 1, "v": 1}, "B": {"x": 2, "v": 1}}},
            {"m": [{"n": "a", "v": 7}, {"n": "b", "v": 1}]},
            {"m": {"A": {"x": 1, "v": 7}, "B": {"x": 2, "v": 1}}},
        ),
    ),
    "a function sorts and respells": (
        [
            cs.transform(
                "spec.l",
                up=lambda items: sorted(item["n"].lower() for item in items),
                down=lambda names: [{"n": name} for name in names],
            )
        ],
        (
            {"l": [{"n": "C", "x": 3}, {"n": "A", "x": 1}, {"n": "B", "x": 2}]},
            {"l": ["b", "c"]},
            {"l": [{"n": "C", "x": 3}, {"n": "B", "x": 2}]},
        ),
    ),
    "a function renames a list that has a key": (
        [
            cs.transform("spec", up=renamed("l", "m"), down=renamed("m", "l")),
            cs.each("spec.m", cs.removed("x"), key="n"),
        ],
        (
            {"l": [{"n": "a", "v": 1, "x": 1}, {"n": "b", "v": 1, "x": 2}]},
            {"m": [{"n": "b", "v": 3}, {"n": "a", "v": 4}]},
            {"l": [{"n": "b", "v": 3, "x": 2}, {"n": "a", "v": 4, "x": 1}]},
        ),
    ),
    "a function reads a stashed field": (
        [
            cs.transform(
                "spec.size",
                up=lambda n, obj: {"n": n, "spot": obj["spec"].get("tier") == "batch"},
                down=lambda size: size["n"],
            ),
            cs.removed("spec.tier"),
        ],
        ({"tier": "batch"}, {"size": {"n": 2, "spot": False}}, {"tier": "batch", "size": 2}),
    ),
    "a key of a map is discarded": (
        [cs.to_map("spec.l", key="n", value="v"), cs.removed("spec.l.pw", keep=False)],
        (
            {"l": [{"n": "z", "v": 1}, {"n": "pw", "v": 2}, {"n": "a", "v": 3}]},
            {"l": {"a": 3, "z": 1}},
            {"l": [{"n": "z", "v": 1}, {"n": "a", "v": 3}]},
        ),
    ),
    **{
        f"a function renames a discarded {type(value).__name__}": (
            [
                cs.transform("spec", up=renamed("password", "token")),
                cs.removed("spec.token", keep=False),
                cs.removed("spec.user"),
            ],
            ({"password": value, "user": value}, {}, {"user": value}),
        )
        for value in ("admin", 4242)
    },
    "an item with no key is deleted": (
        [cs.each("spec.l", cs.removed("x"))],
        ({"l": [{"name": "a", "x": 1}, {"name": "b"}]}, *[{"l": [{"name": "b"}]}] * 2),
    ),
}


@pytest.mark.parametrize(("steps", "specs"), CASES.values(), ids=CASES)
def test_an_edit_wins_and_the_rest_comes_back(steps, specs):
    older, edited, expected = specs
    assert written(steps, older, edited) == expected


def test_an_only_item_with_another_name_is_another_item():
    widgets = converter(cs.each("spec.l", cs.removed("sudo")))
    there = widgets.convert(widget("v1", {"l": [{"name": "ann", "uid": 1, "sudo": True}]}), "v2")
    spec = {"l": [{"name": "bob", "uid": 2}]}
    assert widgets.convert({**there, "spec": spec}, "v1")["spec"] == spec


@pytest.mark.parametrize(("client", "older"), [("v3", {"fan": {"noise": 1}}), ("v2", {})])
def test_a_parent_is_deleted_only_by_a_client_that_can_see_it(client, older):
    second = cs.Version("v2", cs.removed("spec.fan.noise"))
    third = cs.Version("v3", cs.move("spec.fan.speed", to="spec.speed"))
    widgets = make_converter([cs.Version("v1"), second, third])
    there = widgets.convert(widget("v1", {"fan": {"noise": 1, "speed": 2}}), client)
    back = widgets.convert({**there, "spec": {}}, "v1")
    again = widgets.convert(back, client)
    assert (back["spec"], again["spec"]) == (older, {})
    assert widgets.convert(again, "v1") == back


def test_a_parent_that_one_step_makes_and_the_next_empties_is_not_left_behind():
    inner, outer = cs.move("spec.a", to="spec.b.a"), cs.move("spec.b", to="spec.b.c")
    widgets, newer = converter(inner, outer), widget("v2", {"b": {"c": {}}})
    there = widgets.convert(newer, "v1")
    assert (there["spec"], widgets.convert(there, "v2")) == ({}, newer)
    older = widget("v1", {"b": {}})
    assert widgets.convert(widgets.convert(older, "v2"), "v1") == older


def test_a_null_that_overrules_a_stashed_value_is_stashed_if_the_target_has_no_null():
    older = obj(l={"type": "array", "items": obj(n={"type": "number"}, s=text())})
    fields = {"n": {"type": "integer", "nullable": True}, "s": {"type": "array", "items": text()}}
    newer = obj(l={"type": "array", "items": obj(**fields)})
    step = cs.each("spec.l", cs.retype("n", float, int), cs.wrap("s"))
    widgets = converter(step, v1=older, v2=newer)
    there = widgets.convert(widget("v1", {"l": [{"n": 2.5, "s": "a"}]}), "v2")
    spec = {"l": [{"n": None, "s": ["a"]}]}
    back = widgets.convert({**there, "spec": spec}, "v1")
    assert (back["spec"], widgets.convert(back, "v2")["spec"]) == ({"l": [{"s": "a"}]}, spec)


def test_a_value_comes_back_from_a_list_that_holds_only_what_the_other_version_added():
    inside = cs.each("spec.a", cs.removed("old"), cs.added("new"))
    widgets = converter(cs.move("spec.a", to="spec.a.old"), cs.wrap("spec.a"), inside)
    there = widgets.convert(widget("v1", {"a": 1}), "v2")
    assert widgets.convert({**there, "spec": {"a": [{"new": 2}]}}, "v1")["spec"] == {"a": 1}


@pytest.mark.parametrize(("path", "older"), [("spec.a", {"a": 1}), ("spec.a.b", {"a": {"b": 1}})])
def test_a_value_comes_back_from_such_a_list_when_a_client_adds_an_item(path, older):
    nested = cs.move(path, to="spec.a.b.old"), cs.wrap("spec.a.b"), cs.wrap("spec.a")
    inside = cs.each("spec.a", cs.each("b", cs.removed("old"), cs.added("new")))
    widgets = converter(cs.transform("spec", up=dict, down=dict), *nested, inside)
    there = widgets.convert(widget("v1", older), "v2")
    spec = {"a": [{"b": [{"new": 2}]}, {"b": [{"new": 3}]}]}
    assert widgets.convert({**there, "spec": spec}, "v1")["spec"] == older
