"""The limits that docs/stash.md states for the engine. tests/e2e has those of the API server."""

import convsvc as cs
from convsvc.engine.stash.format import STASH
from tests.support.generated import LIVE, make_converter, obj, text
from tests.support.widgets import converter, counted, widget

INTEGER = {"type": "integer"}


def written(widgets, older, newer):
    """Read a v1 spec as v2, write `newer` in its place, and return the v1 spec."""
    there = widgets.convert(widget("v1", older, **LIVE), "v2")
    return widgets.convert({**there, "spec": newer}, "v1")["spec"]


def test_without_a_crd_a_field_that_no_step_names_is_pruned():
    assert written(converter(), {"a": 1}, {}) == {}
    assert written(converter(v1=obj(a=INTEGER), v2=obj()), {"a": 1}, {}) == {"a": 1}


def test_without_a_crd_a_default_is_an_edit():
    schemas = {"v1": obj(a=INTEGER), "v2": obj(a={**INTEGER, "default": 3})}
    assert written(converter(), {}, {"a": 3}) == {"a": 3}
    assert written(converter(**schemas), {}, {"a": 3}) == {}


def test_writing_a_default_on_purpose_is_no_edit():
    widgets = converter(v1=obj(a=INTEGER), v2=obj(a={**INTEGER, "default": 3}))
    assert (written(widgets, {}, {"a": 3}), written(widgets, {}, {"a": 4})) == ({}, {"a": 4})


def test_without_a_crd_deleting_a_null_from_parsed_text_is_no_edit():
    step, older = cs.parse("spec.a", "yaml"), {"a": "b: 1\nc:\n"}
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    informed = converter(step, v1=obj(a=text()), v2=obj(a=anything))
    assert written(converter(step), older, {"a": {"b": 1}}) == older
    assert written(informed, older, {"a": {"b": 1}}) == {"a": "b: 1\n"}


def test_scale_truncates_only_where_it_sees_the_schema():
    def halved(*more, **schemas):
        widgets = converter(cs.scale("spec.a", 0.5), *more, **schemas)
        return widgets.convert(widget("v1", {"a": 3}), "v2")["spec"]["a"]

    schemas = {"v1": obj(a=INTEGER), "v2": obj(a=INTEGER)}
    hidden = halved(cs.transform("spec", up=dict), **schemas)
    assert (halved(**schemas), halved(), hidden) == (1, 1.5, 1.5)


def test_without_a_crd_an_object_that_has_the_child_counts_as_moved_into_it():
    step, older = cs.move("spec.a", to="spec.a.b"), widget("v1", {"a": {"b": 1}})
    informed = converter(step, v1=obj(a=obj(b=INTEGER)), v2=obj(a=obj(b=obj(b=INTEGER))))
    assert converter(step).convert(older, "v2")["spec"] == {"a": {"b": 1}}
    assert informed.convert(older, "v2")["spec"] == {"a": {"b": {"b": 1}}}


def test_an_unwrapped_value_is_the_first_place_and_not_an_item():
    widgets = converter(cs.each("spec.a", cs.removed("x"), key="name"), cs.unwrap("spec.a"))
    older = {"a": [{"name": "a", "x": 1}]}
    assert written(widgets, older, {"a": {"name": "b"}}) == {"a": [{"name": "b", "x": 1}]}


def test_an_item_with_no_key_loses_its_value_if_it_both_moves_and_changes():
    there = widget("v1", {"a": [{"id": 1, "n": 1, "x": 9}, {"id": 2, "n": 2}]})
    edited = [{"id": 2, "n": 2}, {"id": 1, "n": 5}]
    for key, kept, dropped in ((None, None, 1), ("id", 9, 0)):
        widgets = converter(cs.each("spec.a", cs.removed("x"), key=key))
        back, stats = counted(
            widgets, {**widgets.convert(there, "v2"), "spec": {"a": edited}}, "v1"
        )
        assert (back["spec"]["a"][1].get("x"), stats.stash_dropped) == (kept, dropped)


def test_a_value_that_is_converted_and_then_folded_is_stashed_whole_though_it_shows():
    widgets = converter(cs.unwrap("spec.b"), cs.move("spec.a", to="spec.b"))
    there = widgets.convert(widget("v1", {"b": ["shown"]}), "v2")
    assert there["spec"] == {"b": "shown"}
    assert "shown" in str(there["metadata"]["annotations"])
    assert widgets.convert(there, "v1") == widget("v1", {"b": ["shown"]})
    assert widgets.convert({**there, "spec": {"b": "new"}}, "v1")["spec"] == {"b": ["new"]}


def test_keep_false_does_not_reach_into_a_text_that_an_earlier_hop_has_stashed():
    steps, older = (
        (cs.parse("spec.a"), cs.removed("spec.a.key", keep=False)),
        {"a": "key: SECRET #"},
    )
    apart = make_converter(
        [cs.Version("v1"), cs.Version("v2", steps[0]), cs.Version("v3", steps[1])]
    )
    assert "SECRET" in str(apart.convert(widget("v1", older), "v3"))
    assert "SECRET" not in str(converter(*steps).convert(widget("v1", older), "v2"))


def test_a_stash_of_format_1_does_not_say_whose_it_is():
    old = '{"format":1,"kept":{"v2":{"v1":[{"step":"added","path":"spec.a","value":1}]}}}'
    versions = cs.Version("v1"), cs.Version("v2", cs.added("spec.a"))
    child = {**widget("v1", {}, annotations={STASH: old}), "kind": "Firing"}
    assert make_converter(versions, name="example.com/Firing").convert(child, "v2")["spec"] == {
        "a": 1
    }


def test_an_entry_that_a_client_forges_for_its_own_version_shows_after_a_round_trip():
    widgets = converter(cs.removed("spec.a"))
    annotations = widgets.convert(widget("v1", {"a": 1}), "v2")["metadata"]["annotations"]
    stored, stats = counted(widgets, widget("v1", {}, annotations=annotations), "v2")
    assert (stats.stash_stranded, widgets.convert(stored, "v1")) == (1, widget("v1", {"a": 1}))
