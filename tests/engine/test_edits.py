import pytest

import convsvc as cs
from convsvc.kube.pruning import prune_and_default
from tests.support.generated import LIVE, PARSED, array, make_converter, obj, text
from tests.support.widgets import converter, counted, widget

INTEGER = {"type": "integer"}
THREE = {"type": "integer", "default": 3}


def edit(widgets, older, newer):
    """Read a v1 spec as v2, write `newer` in its place, and return the v1 spec and the tallies."""
    there = widgets.convert(widget("v1", older), "v2")
    back, stats = counted(widgets, {**there, "spec": newer}, "v1")
    return back["spec"], stats


@pytest.mark.parametrize(
    ("steps", "older", "edited", "expected"),
    [
        pytest.param([cs.unwrap("spec.a")], {"a": [1, 2]}, {"a": 3}, {"a": [3, 2]}, id="tail"),
        pytest.param([cs.unwrap("spec.a")], {"a": [1, 2]}, {}, {}, id="list deleted"),
        pytest.param([cs.unwrap("spec.a")], {"a": []}, {"a": 3}, {"a": [3]}, id="list filled"),
        pytest.param(
            [cs.transform("spec.a", up=lambda items: items[0], down=lambda item: [item])],
            {"a": ["a", "b"]},
            {"a": "c"},
            {"a": ["c", "b"]},
            id="tail of a transform",
        ),
        pytest.param([cs.removed("spec.a.b")], {"a": {"b": 1}}, {}, {}, id="parent deleted"),
        pytest.param(
            [cs.retype("spec.a", str, int)], {"a": "01"}, {"a": 2}, {"a": "2"}, id="stale"
        ),
        pytest.param(
            [cs.move("spec.a", to="spec.b")],
            {"a": 1, "b": 2},
            {"b": 5},
            {"a": 1, "b": 5},
            id="both",
        ),
        pytest.param([cs.move("spec.a", to="spec.b")], {"a": 1, "b": 2}, {}, {}, id="both deleted"),
        pytest.param(
            [cs.removed("spec.a.z"), cs.move("spec.a.x", to="spec.x")],
            {"a": {"x": 1, "z": 2}},
            {},
            {"a": {"z": 2}},
            id="a parent that the client never saw",
        ),
        pytest.param(
            [cs.move("spec.a.x", to="spec.x"), cs.removed("spec.a.z")],
            {"a": {"x": 1, "z": 2}},
            {"x": 1},
            {"a": {"x": 1, "z": 2}},
            id="a parent that the API server pruned",
        ),
        pytest.param(
            [cs.each("spec.a", cs.removed("z")), cs.unwrap("spec.a")],
            {"a": [{"x": 1, "z": 2}]},
            {"a": {"x": 9}},
            {"a": [{"x": 9, "z": 2}]},
            id="an unwrapped item is known by its place",
        ),
        pytest.param(
            [cs.to_map("spec.a", key="k", value="v")],
            {"a": [{"k": "z", "v": 1, "w": 0}, {"k": "y", "v": 2}, {"k": "x", "v": 3}]},
            {"a": {"a": 4, "x": 3, "z": 9}},
            {"a": [{"k": "z", "v": 9, "w": 0}, {"k": "x", "v": 3}, {"k": "a", "v": 4}]},
            id="order and fields of map entries",
        ),
        pytest.param(
            [cs.transform("spec", up=lambda spec: {k: v.lower() for k, v in spec.items()})],
            {"a": "A", "b": "B", "c": "C"},
            {"a": "a", "b": "x"},
            {"a": "A", "b": "x"},
            id="parts of a transform",
        ),
        pytest.param(
            [cs.parse("spec.a", "yaml")],
            {"a": "# top\nz: 1 # why\nb:\n  - x # first\n  - y\n"},
            {"a": {"b": ["x"], "z": 2}},
            {"a": "# top\nz: 2 # why\nb:\n  - x # first\n"},
            id="comments",
        ),
        pytest.param(
            [cs.parse("spec.a", "yaml")],
            {"a": "b: 1 # why\nc:\n"},
            {"a": {"b": 1}},
            {"a": "b: 1 # why\nc:\n"},
            id="a pruned null is no edit",
        ),
    ],
)
def test_an_edit_wins_and_the_rest_comes_back(steps, older, edited, expected):
    result, stats = edit(converter(*steps), older, edited)
    assert result == expected
    assert stats.stash_dropped == 0


def test_an_edit_that_the_way_forward_would_flatten_still_shows():
    capped = converter(
        cs.transform("spec", up=lambda spec: {k: min(v, 10) for k, v in spec.items()})
    )
    assert edit(capped, {"a": 50, "b": 60}, {"a": 20, "b": 10})[0] == {"a": 20, "b": 60}


def test_both_versions_can_keep_something_for_one_value():
    def up(text):
        return {"name": text.lower()}

    widgets = converter(cs.transform("spec.a", up=up, down=lambda value: value["name"]))
    newer = widget("v2", {"a": {"name": "x", "more": 1}})
    there = widgets.convert({**widgets.convert(newer, "v1"), "spec": {"a": "Y"}}, "v2")
    assert there["spec"] == {"a": {"name": "y", "more": 1}}
    assert widgets.convert(there, "v1")["spec"] == {"a": "Y"}


def item(host, port=80, **more):
    return {"host": host, "port": port, "scheme": "tcp", **more}


@pytest.mark.parametrize(
    ("key", "edited", "kept", "dropped"),
    [
        pytest.param(None, [item("c"), item("b"), item("a")], [3, None, 1], 0, id="reordered"),
        pytest.param(None, [item("n"), item("a"), item("c")], [None, 1, 3], 0, id="inserted"),
        pytest.param(None, [item("b"), item("c")], [None, 3], 0, id="deleted"),
        pytest.param(None, [item("a", 1), item("b"), item("c")], [1, None, 3], 0, id="edited"),
        pytest.param(None, [item("x"), item("b"), item("c")], [1, None, 3], 0, id="renamed"),
        pytest.param(None, [item("b", 1), item("c")], [None, 3], 0, id="a neighbour slides in"),
        pytest.param(
            None, [item("c", 1), item("b"), item("a", 1)], [None] * 3, 2, id="swapped too"
        ),
        pytest.param(None, [item("n"), item("a", 1), item("b")], [None] * 3, 2, id="pushed along"),
        pytest.param(None, [item("a"), item("a"), item("c")], [None, None, 3], 1, id="duplicated"),
        pytest.param(
            None, [{"host": "x"}, item("b"), item("c")], [None, None, 3], 1, id="replaced"
        ),
        pytest.param(None, [item(h, new=1) for h in "cba"], [3, None, 1], 0, id="defaulted"),
        pytest.param("host", [item("c", 1), {"host": "a"}], [3, 1], 0, id="by key"),
        pytest.param("host", [item("x"), item("b"), item("c")], [None, None, 3], 0, id="new key"),
        pytest.param(("host", "port"), [item("c"), item("a", 1)], [3, None], 0, id="two fields"),
    ],
)
def test_a_kept_value_follows_its_item_or_goes(key, edited, kept, dropped):
    older = {"a": [item("a", kept=1), item("b"), item("c", kept=3)]}
    result, stats = edit(
        converter(cs.each("spec.a", cs.removed("kept"), key=key)), older, {"a": edited}
    )
    assert [entry.pop("kept", None) for entry in result["a"]] == kept
    assert result == {"a": edited}
    assert stats.stash_dropped == dropped


def test_an_insert_into_an_inner_list_leaves_an_item_mostly_the_same():
    widgets = converter(cs.each("spec.a", cs.removed("kept")))
    result, _ = edit(widgets, {"a": [{"args": [*"xyz"], "kept": 1}]}, {"a": [{"args": [*"wxyz"]}]})
    assert result == {"a": [{"args": [*"wxyz"], "kept": 1}]}


def test_a_twin_that_is_edited_into_another_items_double_is_in_doubt():
    widgets = converter(cs.each("spec.a", cs.removed("kept")))
    older = {"a": [{"kept": 1}, {"x": 1, "kept": 2}, {"kept": 3}]}
    edited = {"a": [{"x": 1}, {"x": 1}, {}]}
    result, stats = edit(widgets, older, edited)
    assert (result, stats.stash_dropped) == (edited, 3)


def test_twins_come_back_in_order_until_one_is_deleted():
    widgets = converter(cs.each("spec.a", cs.removed("kept")))
    older = {"a": [item("a"), item("a", kept=1), item("a", kept=2)]}
    assert edit(widgets, older, {"a": [item("a")] * 3})[0] == older
    result, stats = edit(widgets, older, {"a": [item("a")] * 2})
    assert (result, stats.stash_dropped) == ({"a": [item("a")] * 2}, 2)


@pytest.mark.parametrize("keyed", ["v1", "v2"])
def test_either_versions_list_keys_serve_even_if_renamed(keyed):
    v1, v2 = array(obj(old=text(), n=INTEGER, kept=INTEGER)), array(obj(new=text(), n=INTEGER))
    {"v1": v1, "v2": v2}[keyed]["x-kubernetes-list-map-keys"] = ["old" if keyed == "v1" else "new"]
    step = cs.each("spec.a", cs.move("old", to="new"), cs.removed("kept"))
    older = {"a": [{"old": "x", "n": 1, "kept": 1}, {"old": "y", "n": 2}]}
    edited = {"a": [{"new": "y", "n": 1}, {"new": "x", "n": 2}]}
    result, _ = edit(converter(step, v1=obj(a=v1), v2=obj(a=v2)), older, edited)
    assert result == {"a": [{"old": "y", "n": 1}, {"old": "x", "n": 2, "kept": 1}]}


def test_many_edits_in_one_transform_cost_no_other_item_its_value():
    step = cs.transform("spec.a", up=lambda items: [{**i, "v": i["v"].lower()} for i in items])
    older = [{"name": n, "x": -n, "v": "V"} for n in range(400)]
    edited = [{**i, "v": "w" if i["name"] % 2 else "v"} for i in older]
    result, stats = edit(converter(step), {"a": older}, {"a": edited})
    assert [i["v"] for i in result["a"]] == ["V", "w"] * 200
    assert stats.stash_dropped == 0


def test_parts_that_hold_only_together_come_back_together():
    def up(times):
        return {name: t["n"] * (1000 if t["unit"] == "s" else 1) for name, t in times.items()}

    def down(times):
        return {name: {"n": n, "unit": "ms"} for name, n in times.items()}

    older = {f"t{n}": {"n": n, "unit": "s"} for n in range(1, 101)}
    edits = {f"t{n}": 7 for n in range(1, 101, 10)}
    result, _ = edit(converter(cs.transform("spec", up=up, down=down)), older, up(older) | edits)
    assert result == older | down(edits)


A, B, HIDDEN = {"k": "a", "v": 1}, {"k": "b", "v": 2}, {"k": "h", "from": {}}


@pytest.mark.parametrize(
    ("older", "edited", "expected"),
    [
        pytest.param([A, HIDDEN, B], {"b": 2}, [HIDDEN, B], id="it stays before the next"),
        pytest.param([B, HIDDEN, A], {"0": 1, "b": 2}, [B, HIDDEN, {"k": "0", "v": 1}], id="after"),
        pytest.param([HIDDEN], {"h": 1}, [{"k": "h", "v": 1}], id="it yields its key"),
        pytest.param(
            [{"k": 80, "v": 1}, {"k": 443, "v": 1}],
            {"443": 1, "80": 2},
            [{"k": 80, "v": 2}, {"k": 443, "v": 1}],
            id="integer keys",
        ),
    ],
)
def test_entries_that_a_map_cannot_show(older, edited, expected):
    widgets = converter(cs.to_map("spec.a", key="k", value="v"))
    assert edit(widgets, {"a": older}, {"a": edited})[0] == {"a": expected}


@pytest.mark.parametrize(
    ("older", "edited"),
    [
        ([{"path": "/", "kept": 1}, item("a")], [item("a"), {"host": "b", "path": "/"}]),
        ([{"port": 80, "kept": 1}, {"host": "b"}], [{"host": "b", "port": 80}]),
        ([item("a", 1, x=0, y=0, kept=1), item("b", x=0, y=0)], [item(h, x=0, y=0) for h in "zb"]),
    ],
)
def test_a_look_alike_does_not_inherit(older, edited):
    widgets = converter(cs.each("spec.a", cs.removed("kept")))
    assert edit(widgets, {"a": older}, {"a": edited})[0] == {"a": edited}


def test_a_transform_goes_by_the_other_versions_list_keys():
    step = cs.transform("spec.a", up=lambda items: [item(i["host"]) for i in items])
    fields = {"host": text(), "port": INTEGER, "scheme": text()}
    keyed = {**array(obj(**fields)), "x-kubernetes-list-map-keys": ["host"]}
    widgets = converter(step, v1=obj(a=array(obj(**fields, kept=INTEGER))), v2=obj(a=keyed))
    assert edit(widgets, {"a": [item("a", kept=1)]}, {"a": [item("z")]})[0] == {"a": [item("z")]}


def test_what_a_transform_passes_on_and_the_target_prunes_is_kept():
    widgets = converter(cs.transform("spec", up=dict), v1=obj(a=INTEGER), v2=obj())
    assert edit(widgets, {"a": 1}, {})[0] == {"a": 1}
    assert widgets.convert(widget("v1", {"unknown": 1}), "v2") == widget("v2", {"unknown": 1})


def test_a_parent_that_the_target_lacks_comes_back_from_inside_a_wrapped_object():
    steps = cs.unwrap("spec.a"), cs.move("spec.a.x", to="spec.a.p.x"), cs.added("spec.a.p.y")
    v1, v2 = array(obj(x=INTEGER)), obj(p=obj(x=INTEGER, y=INTEGER))
    widgets = converter(*steps, v1=obj(a=v1), v2=obj(a=v2))
    newer = widget("v2", {"a": {"p": {"y": 1}}})
    there = widgets.convert(newer, "v1")
    assert there["spec"] == {"a": [{}]}
    assert widgets.convert(there, "v2") == newer


def test_items_with_one_key_all_come_back():
    keyed = {**array(obj(k=THREE, v=INTEGER)), "x-kubernetes-list-map-keys": ["k"]}
    steps = cs.unwrap("spec.a"), cs.removed("spec.a.k")
    widgets = converter(*steps, v1=obj(a=keyed), v2=obj(a=obj(v=INTEGER)))
    older = {"a": [{"k": 3, "v": 1}, {"k": 3}]}
    assert edit(widgets, older, {"a": {"v": 1}})[0] == {"a": [{"v": 1}, {"k": 3}]}


def test_a_null_that_only_one_version_allows_comes_back():
    v1 = obj(a={**text(), "nullable": True})
    widgets = converter(cs.retype("spec.a", str, int), v1=v1, v2=obj(a=INTEGER))
    assert edit(widgets, {"a": None}, {})[0] == {"a": None}


def test_a_parent_that_was_made_for_a_kept_value_does_not_show_to_the_client():
    steps = cs.removed("spec.a.z"), cs.move("spec.a.x", to="spec.x")
    v1, v2 = obj(a=obj(x=INTEGER, y=INTEGER, z=INTEGER)), obj(a=obj(y=INTEGER), x=INTEGER)
    widgets = converter(*steps, v1=v1, v2=v2)
    there = {**widgets.convert(widget("v1", {"a": {"x": 1, "z": 2}}), "v2"), "spec": {}}
    back = widgets.convert(there, "v1")
    assert back["spec"] == {"a": {"z": 2}}
    again = widgets.convert(back, "v2")
    assert (again["spec"], widgets.convert(again, "v1")) == ({}, back)


def test_a_kept_label_does_not_need_other_labels():
    widgets = converter(cs.added("metadata.labels.a"))
    newer = widget("v2", {}, labels={"a": "1"})
    there = widgets.convert(newer, "v1")
    assert "labels" not in there["metadata"]
    assert widgets.convert(there, "v2") == newer


def test_a_field_that_the_client_fills_joins_what_was_kept_beside_it():
    widgets = converter(cs.move("spec.a.n", to="spec.a"))
    assert edit(widgets, {"a": {"unit": "x"}}, {"a": 2})[0] == {"a": {"n": 2, "unit": "x"}}


def test_a_default_in_its_own_spelling_needs_no_stash():
    v1, v2 = obj(a={"type": "string", "default": "5m"}), obj(a={**INTEGER, "default": 300})
    widgets = converter(cs.duration("spec.a", "go", "seconds"), v1=v1, v2=v2)
    assert widgets.convert(widget("v1", {"a": "5m"}), "v2") == widget("v2", {"a": 300})
    assert widgets.convert(widget("v2", {"a": 300}), "v1") == widget("v1", {"a": "5m"})


def test_an_entry_that_another_revision_carried_yields_to_the_object():
    new, old = converter(cs.added("spec.a", default=3)), converter()
    seen = {**old.convert(new.convert(widget("v2", {"a": 5}), "v1"), "v2"), "spec": {"a": 3}}
    assert new.convert(new.convert(seen, "v1"), "v2") == widget("v2", {"a": 3})


def test_a_default_is_not_stashed_and_a_stored_object_still_has_it():
    widgets = converter(cs.added("spec.a"), v1=obj(), v2=obj(a=THREE))
    assert widgets.convert(widget("v2", {"a": 3}), "v1") == widget("v1", {})
    assert widgets.convert(widget("v1", {}), "v2") == widget("v2", {})
    stored = widget("v1", {}, creationTimestamp="2026-01-01T00:00:00Z")
    assert widgets.convert(stored, "v2")["spec"] == {"a": 3}


def test_a_default_that_a_further_version_does_not_share_is_stashed():
    schemas = {"v1": obj(spec=obj()), "v2": obj(spec=obj(a=THREE)), "v3": obj(spec=obj(a=INTEGER))}
    versions = cs.Version("v1"), cs.Version("v2", cs.added("spec.a")), cs.Version("v3")
    widgets = make_converter(versions, schemas)
    for spec in ({"a": 3}, {}):
        newest = widget("v3", spec, creationTimestamp="2026-01-01T00:00:00Z")
        assert widgets.convert(widgets.convert(newest, "v1"), "v3") == newest


def test_with_the_crd_defaulting_and_pruning_are_no_edits_but_deleting_a_null_is():
    widgets = converter(cs.parse("spec.c", "yaml"), v1=obj(c=text()), v2=obj(c=PARSED))
    older = {"c": "b:\nz:\n# why\n"}
    assert edit(widgets, older, {"c": {"a": 5, "z": None}})[0] == older
    assert edit(widgets, older, {"c": {"a": 5}})[0] == {"c": "b:\n# why\n"}


@pytest.mark.parametrize(
    "steps",
    [
        [cs.removed("spec.a.key", keep=False)],
        [cs.removed("spec.a.key", keep=False), cs.removed("spec.a")],
        [
            cs.move("spec.a", to="spec.b"),
            cs.removed("spec.b.key", keep=False),
            cs.removed("spec.b"),
        ],
        [
            cs.transform("spec.a", up=lambda a: {"k": a.get("key")}, down=lambda a: 1 / 0),
            cs.removed("spec.a.k", keep=False),
        ],
    ],
    ids=["alone", "in a stashed parent", "after a move", "after a function that cannot go back"],
)
def test_a_discarded_value_is_in_no_annotation(steps):
    there = converter(*steps).convert(widget("v1", {"a": {"key": "SECRET", "n": 1}}), "v2")
    assert "SECRET" not in str(there)


def test_the_value_of_a_deleted_map_entry_lands_nowhere():
    widgets = converter(cs.each("spec.a", cs.removed("x")), cs.to_map("spec.a", key="k"))
    older = {"a": [{"k": "a", "x": 1}, {"k": "b"}, {"k": "c", "x": 3}]}
    assert edit(widgets, older, {"a": {"b": {}, "c": {}}})[0] == {"a": older["a"][1:]}


@pytest.mark.parametrize("count", [30, 300])
def test_one_deletion_among_many_folded_items_takes_a_fixed_number_of_conversions(count):
    calls = []
    probe = cs.transform("spec.probe", up=lambda value: calls.append(value) or value)
    widgets = converter(probe, cs.each("spec.a", cs.move("old", to="new", back=False)))
    older = [{"name": f"n{n}", "old": n} for n in range(count)]
    newer = [{"name": f"n{n}", "new": n} for n in range(count) if n != 7]
    result, _ = edit(widgets, {"probe": 1, "a": older}, {"probe": 1, "a": newer})
    assert (result["a"], len(calls)) == (older[:7] + older[8:], 2)


def test_the_later_documents_of_a_text_outlast_an_edit():
    widgets = converter(cs.parse("spec.a", "yaml"))
    result, _ = edit(widgets, {"a": "a: 1 # why\n---\nb: 2\n"}, {"a": {"a": 5}})
    assert result == {"a": "a: 5 # why\n---\nb: 2\n"}


@pytest.mark.parametrize(
    ("older", "edited"),
    [
        ([{"clay": "red", "height": 2}], [{"clay": "red", "height": 3}]),
        ([{"height": 2}], [{"height": 3}]),
        (
            [{"clay": "red", "height": 2}, {"clay": "grey"}],
            [{"clay": "red", "height": 3}, {"clay": "grey"}],
        ),
        ([{"height": 2}, {"height": 5}], [{"height": 3}, {"height": 5}]),
    ],
)
def test_a_small_item_with_no_key_keeps_its_value_through_an_edit(older, edited):
    widgets = converter(cs.each("spec.a", cs.removed("glaze")))
    result, _ = edit(widgets, {"a": [{**older[0], "glaze": "ash"}, *older[1:]]}, {"a": edited})
    assert result == {"a": [{**edited[0], "glaze": "ash"}, *edited[1:]]}


def as_stored(widgets, value):
    """Do to an object what the API server does at a write."""
    return prune_and_default(value, widgets.crd.schemas[value["apiVersion"].rpartition("/")[2]])


@pytest.mark.parametrize("name", ["heat", "celsius"])
def test_an_explicit_null_does_not_come_back_as_the_other_versions_default(name):
    steps = [cs.move("spec.heat", to=f"spec.{name}")] if name != "heat" else []
    v1, v2 = obj(heat={**INTEGER, "nullable": True}), obj(**{name: THREE})
    widgets = converter(*steps, v1=v1, v2=v2)
    stored = as_stored(widgets, widgets.convert(older := widget("v1", {"heat": None}), "v2"))
    assert (stored["spec"], widgets.convert(stored, "v1")) == ({name: 3}, older)


def test_a_write_that_only_gets_a_default_adds_no_field_and_a_real_value_does():
    widgets = converter(v1=obj(cooling=INTEGER), v2=obj(cooling=THREE))
    written = as_stored(widgets, widgets.convert(older := widget("v1", {}, **LIVE), "v2"))
    assert widgets.convert(written, "v1") == older
    assert widgets.convert({**written, "spec": {"cooling": 4}}, "v1")["spec"] == {"cooling": 4}


OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def test_objects_that_additional_properties_true_empties_are_stashed():
    v1, v2 = obj(a=OPEN), obj(b={"type": "object", "additionalProperties": True})
    widgets = converter(cs.move("spec.a", to="spec.b"), v1=v1, v2=v2)
    older = widget("v1", {"a": {"cone": 6, "ramp": {"rate": 80}}})
    stored = as_stored(widgets, widgets.convert(older, "v2"))
    assert (stored["spec"], widgets.convert(stored, "v1")) == (
        {"b": {"cone": 6, "ramp": {}}},
        older,
    )


def test_a_label_that_is_deleted_from_an_embedded_resource_stays_deleted():
    job = {**obj(metadata={"type": "object"}), "x-kubernetes-embedded-resource": True}
    widgets = converter(cs.parse("spec.a", "yaml"), v1=obj(a=text()), v2=obj(a=job))
    start = "# bisque\napiVersion: v1\nkind: Firing\nmetadata:\n  name: x\n"
    edited = {"apiVersion": "v1", "kind": "Firing", "metadata": {"name": "x"}}
    assert edit(widgets, {"a": start + "  labels: {a: b}\n"}, {"a": edited})[0] == {"a": start}


def test_a_client_deletes_the_parent_that_a_field_moves_out_of():
    step = cs.move("spec.extra.a", to="spec.a")
    widgets = converter(step, v1=obj(extra=OPEN), v2=obj(extra=OPEN, a=text()))
    older = {**widgets.convert(widget("v2", {"a": "a", "extra": {}}), "v1"), "spec": {}}
    assert widgets.convert(older, "v2") == widget("v2", {})


def test_an_empty_parent_outlasts_a_default_that_would_move_into_it():
    steps = cs.move("spec.a", to="spec.b.a"), cs.removed("spec.b.a")
    widgets = converter(*steps, v1=obj(a=THREE), v2=obj(b=obj()))
    there = widgets.convert(newer := widget("v2", {"b": {}}), "v1")
    assert widgets.convert(there, "v2") == widgets.convert(as_stored(widgets, there), "v2") == newer
