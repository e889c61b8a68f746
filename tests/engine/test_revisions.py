"""What becomes of a stashed value when its converter changes."""

import pytest

import convsvc as cs
from convsvc.engine.options import ConvertOptions
from convsvc.errors import DefinitionError
from convsvc.plugins.loading import load_all
from tests.support.folders import write
from tests.support.generated import array, make_converter, obj
from tests.support.widgets import converter, counted, stash_of, widget

INTEGER = {"type": "integer"}
SOURCE = """
from convsvc import Converter, Version, transform

STEP = 10

def coarse(spec):
    return {"heat": spec["heat"] // STEP}

step = transform("spec", up=coarse)
converter = Converter("example.com/Widget", Version("v1"), Version("v2", step))
"""
LAID_OUT_ANEW = '''
# Kilns.
from convsvc import Converter, Version, transform
UNUSED = 1
STEP = 1_0
def coarse(spec):
    """Round down."""
    return {
        'heat': (spec['heat'] // STEP),  # in steps
    }
converter = Converter(
    "example.com/Widget",
    Version("v1"),
    Version("v2", transform("spec", up=coarse)),
)
'''


def test_comments_and_layout_change_no_byte_of_a_stash_and_code_does(tmp_path):
    def stash(name, source):
        write(tmp_path / name, {"converter.py": source})
        widgets = load_all([tmp_path / name])[0].converter
        return stash_of(widgets.convert(widget("v1", {"heat": 9}), "v2"))

    first = stash("first", SOURCE)
    assert stash("anew", LAID_OUT_ANEW) == first
    assert stash("constant", SOURCE.replace("10", "20")) != first


def without_speed(spec):
    return {"fan": {k: v for k, v in spec["vent"].items() if k != "speed"}}


ALIKE = {
    "as written": [cs.added("spec.fan.speed"), cs.move("spec.fan", to="spec.vent")],
    "reordered": [cs.move("spec.fan", to="spec.vent"), cs.added("spec.vent.speed")],
    "in more steps": [
        cs.move("spec.fan.lit", to="spec.lit"),
        cs.move("spec.lit", to="spec.vent.lit"),
        cs.added("spec.vent.speed"),
    ],
    "a transform": [cs.transform("spec", up=lambda s: {"vent": s["fan"]}, down=without_speed)],
}


@pytest.mark.parametrize("second", ALIKE)
@pytest.mark.parametrize("first", ALIKE)
def test_steps_are_reordered_or_merged_or_become_a_transform(first, second):
    newer = widget("v2", {"vent": {"lit": True, "speed": 3}})
    stored = converter(*ALIKE[first]).convert(newer, "v1")
    assert stored["spec"] == {"fan": {"lit": True}}
    assert converter(*ALIKE[second]).convert(stored, "v2") == newer


def test_a_path_is_narrowed():
    newer = widget("v2", {"vent": {"speed": 3}})
    stored = converter(cs.added("spec.vent")).convert(newer, "v1")
    narrowed = converter(cs.added("spec.vent.speed"))
    opened = narrowed.convert(stored, "v2")
    assert opened["spec"] == newer["spec"]
    assert narrowed.convert(narrowed.convert(opened, "v1"), "v2")["spec"] == newer["spec"]


@pytest.mark.parametrize(("home", "away"), [("v1", "v2"), ("v2", "v1")])
@pytest.mark.parametrize("steps_come", ["before", "after"])
def test_a_version_is_inserted(home, away, steps_come):
    steps = [cs.removed("spec.v1"), cs.added("spec.v2"), cs.move("spec.a", to="spec.b")]
    halves = (steps, []) if steps_come == "before" else ([], steps)
    versions = cs.Version("v1"), cs.Version("v1x", *halves[0]), cs.Version("v2", *halves[1])
    widgets = make_converter(versions)
    original = widget(home, {home: 1, "a" if home == "v1" else "b": 2})
    stored = converter(*steps).convert(original, away)
    assert widgets.convert(stored, home) == original
    written = widgets.convert(widgets.convert(stored, "v1x"), away)
    assert widgets.convert(written, home) == original


CORRECTIONS = {
    "a move": (
        {"steps": [cs.removed("spec.heat"), cs.added("spec.celsius")]},
        {"steps": [cs.move("spec.heat", to="spec.celsius")]},
        "celsius",
    ),
    "the other version gains the field": ({"steps": [cs.removed("spec.heat")]}, {}, "heat"),
    "it gains a field that no step named": (
        {"v1": obj(heat=INTEGER), "v2": obj()},
        {"v1": obj(heat=INTEGER), "v2": obj(heat=INTEGER)},
        "heat",
    ),
}


def built(steps=(), **options):
    return converter(*steps, **options)


@pytest.mark.parametrize(("before", "after", "name"), CORRECTIONS.values(), ids=CORRECTIONS)
def test_a_value_that_the_client_could_now_see_is_stranded_until_recovered(before, after, name):
    older = widget("v1", {"heat": 900})
    stored = built(**before).convert(older, "v2")
    corrected, recovering = built(**after), built(**after, recover={"v1": ["spec.heat"]})

    read, stats = counted(corrected, stored, "v1")
    assert (read["spec"], stats.stash_stranded_paths) == ({}, ["v1 spec.heat"])
    rewritten, stats = counted(corrected, read, "v2")
    assert (rewritten["spec"], stats.stash_stranded) == ({}, 1)

    for either in (stored, rewritten):
        assert recovering.convert(either, "v1") == older
    assert recovering.convert(older, "v2") == widget("v2", {name: 900})
    set_since = {**stored, "spec": {name: 5}}
    assert recovering.convert(set_since, "v1") == widget("v1", {"heat": 5})


def test_recover_reaches_only_the_listed_paths_also_in_list_items():
    stored = converter(cs.each("spec.a", cs.removed("x"), cs.removed("y"))).convert(
        widget("v1", {"a": [{"n": 1, "x": 2, "y": 3}]}), "v2"
    )
    read, stats = counted(converter(recover={"v1": ["spec.a[].x"]}), stored, "v1")
    assert (read["spec"], stats.stash_stranded_paths) == (
        {"a": [{"n": 1, "x": 2}]},
        ["v1 spec.a[].y"],
    )


def test_a_stranded_value_does_not_outlive_an_edit_and_a_rollback():
    first = converter(cs.removed("spec.ventSpeed"), cs.added("spec.vent"))
    second = converter(cs.move("spec.ventSpeed", to="spec.vent.speed"))
    read = second.convert(first.convert(widget("v2", {"vent": {"speed": 3}}), "v1"), "v2")
    assert first.convert(second.convert(read, "v1"), "v2")["spec"] == {"vent": {"speed": 3}}
    stored = second.convert({**read, "spec": {"vent": {"speed": 9}}}, "v1")
    assert "speed" not in str(stash_of(stored))


def test_a_value_in_quarantine_is_recovered_once_its_step_is_mended():
    def hours(text):
        return {"overnight": 8}.get(text) or int(text)

    older = widget("v1", {"a": "overnight"})
    quarantine = ConvertOptions(quarantine=True)
    stored = converter(cs.retype("spec.a", str, int)).convert(older, "v2", quarantine)
    step = cs.transform("spec.a", up=hours, down=str)
    assert counted(converter(step), stored, "v1")[1].stash_stranded_paths == ["v1 spec.a"]
    assert converter(step, recover={"v1": ["spec.a"]}).convert(stored, "v1") == older


def test_its_version_leaves_the_converter():
    versions = [cs.Version("v1"), cs.Version("v2", cs.removed("spec.a")), cs.Version("v3")]
    stored = make_converter(versions).convert(widget("v1", {"a": 1}), "v2")
    read, stats = counted(make_converter([cs.Version("v2"), cs.Version("v3")]), stored, "v3")
    assert (stash_of(read), stats.stash_stranded_paths) == (stash_of(stored), ["v1 spec.a"])


def test_a_stash_that_is_copied_to_another_kind_is_not_applied():
    versions = cs.Version("v1"), cs.Version("v2", cs.added("spec.paused"))
    parent = make_converter(versions).convert(widget("v2", {"paused": True}), "v1")
    firings = make_converter(versions, name="example.com/Firing")
    child, stats = counted(firings, {**parent, "kind": "Firing", "spec": {"heat": 5}}, "v2")
    assert (child["spec"], stats.stash_stranded) == ({"heat": 5}, 0)
    paused = {**child, "spec": {"paused": False}}
    assert firings.convert(firings.convert(paused, "v1"), "v2") == paused


def test_two_revisions_take_turns():
    shared = [cs.added("spec.x"), cs.each("spec.a", cs.added("x"))]
    old = converter(*shared)
    new = converter(cs.added("spec.y"), cs.each("spec.a", cs.added("y"), cs.added("x")), shared[0])
    newer = widget("v2", {"x": 1, "y": 2, "a": [{"n": 1, "x": 3}, {"n": 2, "y": 4}]})
    seen = old.convert(new.convert(newer, "v1"), "v2")
    assert seen["spec"] == {"x": 1, "a": [{"n": 1, "x": 3}, {"n": 2}]}
    seen["spec"]["x"] = newer["spec"]["x"] = 9
    seen["spec"]["a"].reverse()
    newer["spec"]["a"].reverse()
    assert new.convert(old.convert(seen, "v1"), "v2") == newer


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["spec.hot"], "recover= names spec.hot, which v1 lacks"),
        (["spec.a.x"], r"write a list's items as spec\.ports\[\]\.name"),
        ("spec.heat", "is a list of paths"),
        (["metadata"], "cannot name 'metadata'"),
    ],
)
def test_a_mistake_in_recover_is_named(paths, message):
    schema = obj(heat=INTEGER, a=array(obj(x=INTEGER)))
    with pytest.raises(DefinitionError, match=message):
        converter(v1=schema, v2=schema, recover={"v1": paths})


@pytest.mark.parametrize(
    "edited",
    [{"mode": "S", "l": [{"name": "b"}], "p": {}, "one": 1}, {}],
    ids=["edits", "deletions"],
)
def test_an_ordinary_edit_strands_nothing_after_the_steps_have_changed(edited):
    def steps(modes, *more):
        listed = (
            cs.each("spec.l", cs.removed("x"), *more),
            cs.each("spec.k", cs.removed("x"), *more),
        )
        return cs.remap("spec.mode", modes), *listed, cs.unwrap("spec.one")

    modes, items = {"fast": "F", "quick": "F"}, [{"name": "a", "x": 1}, {"name": "b"}]
    older = widget("v1", {"mode": "quick", "l": items, "k": items, "one": [1]})
    stored = converter(*steps(modes)).convert(older, "v2")
    changed = converter(*steps({**modes, "slow": "S"}, cs.added("y")))
    assert stash_of(changed.convert({**stored, "spec": edited}, "v1")) == {}


def test_recover_restores_a_value_whose_step_had_a_default():
    older = widget("v1", {"heat": 900})
    stored = converter(cs.removed("spec.heat", default=3)).convert(older, "v2")
    assert converter(recover={"v1": ["spec.heat"]}).convert(stored, "v1") == older
