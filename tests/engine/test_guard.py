"""The guard's judgement of single writes. test_laws.py has generated ones."""

import json

import pytest

import convsvc as cs
from convsvc import Converter, Version, added, duration, each, move, removed
from convsvc.engine.guard.refusal import WriteRefusedError
from convsvc.errors import DefinitionError
from convsvc.kube.crd import Crd
from convsvc.testing import load_converter
from tests.support.generated import KIND, array, crd_document, make_converter, obj
from tests.support.guard_laws import admit
from tests.support.widgets import converter, counted, stash_of, widget, without_stash

NUMBER, TEXT = {"type": "integer"}, {"type": "string"}
HOLD = duration("spec.a", "go", "seconds")
ENV = cs.to_map("spec.a", key="name", value="value")


def refusal(*arguments, **options):
    """Return the reason, the version and the path of a write's refusal, or None."""
    try:
        admit(*arguments, **options)
    except WriteRefusedError as error:
        return error.why, error.to_version, error.path
    return None


def following(widgets, **specs):
    schemas = {version: obj(spec=spec, status=obj()) for version, spec in specs.items()}
    return widgets.following(Crd(crd_document(schemas)))


@pytest.mark.parametrize(
    ("step", "version", "exact", "rounded"),
    [
        (HOLD, "v1", "1.5m", "1500ms"),
        (duration("spec.a", "seconds", "milliseconds"), "v2", 2000, 2500),
        (duration("spec.a", "seconds", "go"), "v1", 1.5, 10**12),
        (cs.quantity("spec.a", "Mi"), "v1", "1.5Gi", "1M"),
        (cs.retype("spec.a", float, int), "v1", 2.0, 2.5),
        (cs.retype("spec.a", int, bool), "v1", 1, 2),
        (ENV, "v1", [{"name": "b", "value": ""}, {"name": "a", "value": "1"}], [{"name": "a"}]),
        (ENV, "v1", [], [{"value": "1"}]),
        (ENV, "v1", [], [{"name": "a", "value": "1"}, {"name": "a", "value": "2"}]),
    ],
)
def test_only_a_value_that_is_rounded_is_refused(step, version, exact, rounded):
    other = {"v1": "v2", "v2": "v1"}[version]
    assert refusal(converter(step), widget(version, {"a": exact})) is None
    assert refusal(converter(step), widget(version, {"a": rounded})) == ("inexact", other, "spec.a")


def test_scale_rounds_only_into_an_integer_and_never_refuses_a_default():
    step, fraction = cs.scale("spec.a", 1 / 60), {"type": "number"}
    whole = converter(step, v1=obj(a={**NUMBER, "default": 30}), v2=obj(a=NUMBER))
    assert [refusal(whole, widget("v1", {"a": a})) is None for a in (120, 30, 100)] == [1, 1, 0]
    assert not refusal(
        converter(step, v1=obj(a=NUMBER), v2=obj(a=fraction)), widget("v1", {"a": 1})
    )


@pytest.mark.parametrize(
    ("accepted", "admitted"),
    [
        ("spec.steps[].hold", True),
        ("spec.stages[].seconds", True),
        ("spec.steps", True),
        ("spec.hold", False),
    ],
)
def test_accept_takes_the_path_in_either_version(accepted, admitted):
    inner = move("hold", to="seconds"), duration("seconds", "go", "seconds")
    steps = move("spec.steps", to="spec.stages"), each("spec.stages", *inner)
    widgets = Converter(KIND, Version("v1"), Version("v2", *steps), accept=[f"inexact {accepted}"])
    found = refusal(widgets, widget("v1", {"steps": [{"hold": "1ms"}]}))
    assert found == (None if admitted else ("inexact", "v2", "spec.steps[].hold"))


@pytest.mark.parametrize(
    "accept",
    ["inexact spec.a", ["spec.a"], ["inexact"], ["rounded spec.a"], [1], ["inexact spec..a"]],
)
def test_a_mistake_in_accept_is_named(accept):
    with pytest.raises(
        DefinitionError, match=r"test_guard.py:\d+: .*(accept=|cannot read the path)"
    ):
        Converter(KIND, Version("v1"), accept=accept)


def test_yaml_has_accept(tmp_path):
    text = f"""apiVersion: convsvc/v1
kind: Converter
for: {KIND}
accept: [%s spec.a]
versions:
  - name: v1
  - name: v2
    steps: [duration: {{path: spec.a, old: go, new: seconds}}]
"""
    (file := tmp_path / "widget.yaml").write_text(text % "inexact")
    assert refusal(load_converter(file), widget("v1", {"a": "1ms"})) is None
    file.write_text(text % "exact")
    with pytest.raises(DefinitionError, match=r"widget\.yaml:4: accept= cannot hold"):
        load_converter(file)


def test_a_rounded_value_that_is_stored_already_does_not_block_other_edits():
    hidden, shown = {"name": "a"}, {"name": "b", "value": "1"}
    old = widget("v1", {"a": [hidden]})
    assert refusal(converter(ENV), widget("v1", {"a": [shown, hidden]}), old) is None
    assert refusal(converter(ENV), widget("v1", {"a": [hidden, {"name": "c"}]}), old)


def test_a_version_that_no_client_can_read_may_round_and_one_that_is_gone_may_fail():
    crd = crd_document({"v2": obj(spec=obj(a=TEXT)), "v1": obj(spec=obj(a=NUMBER))})
    widgets = converter(duration("spec.a", "seconds", "go"))
    crd["spec"]["versions"][1]["served"] = False
    unserved = widgets.following(Crd(crd))
    assert refusal(unserved, widget("v2", {"a": "1ms"})) is None
    assert refusal(unserved, widget("v2", {"a": "long"})) == ("unconvertible", "v1", "spec.a")
    assert refusal(following(widgets, v2=obj(a=TEXT)), widget("v2", {"a": "long"})) is None


def test_fields_are_stashed_across_a_version_that_the_cluster_has_lost():
    versions = Version("v1"), Version("v2", move("spec.a", to="spec.b")), Version("v3")
    widgets = following(Converter(KIND, *versions), v1=obj(a=NUMBER), v3=obj(b=NUMBER, c=NUMBER))
    original = widget("v3", {"b": 1, "c": 2})
    there = widgets.convert(original, "v1")
    assert there["spec"] == {"a": 1}
    assert widgets.convert(there, "v3") == original


def test_a_keyless_item_is_found_again_when_its_schema_gains_a_default():
    bare = converter(each("spec.items", added("glaze")))
    items = [{"id": name, "height": 5, "glaze": name} for name in "abc"]
    stored = bare.convert(widget("v2", {"items": items}), "v1")
    fields = {"id": TEXT, "height": {**NUMBER, "default": 5}}
    v1, v2 = (obj(items=array(obj(**fields, **more))) for more in ({}, {"glaze": TEXT}))
    assert following(bare, v1=v1, v2=v2).convert(stored, "v2")["spec"]["items"] == items


def test_a_stashed_value_needs_one_version_that_admits_it():
    narrow, wide = (obj(a={**NUMBER, "maximum": most}) for most in (4, 9))
    schemas = {"v1": obj(spec=obj()), "v2": obj(spec=narrow), "v3": obj(spec=wide)}
    widgets = make_converter(
        [Version("v1"), Version("v2", added("spec.a")), Version("v3")], schemas
    )
    exports = [widgets.convert(widget("v3", {"a": a}), "v1") for a in (9, 10)]
    assert [refusal(widgets, one) for one in exports] == [None, ("invalid", "v2", "spec.a")]


def test_a_rule_that_spans_shown_and_stashed_items_is_checked():
    users = {**array(TEXT), "maxItems": 2}
    widgets = converter(cs.unwrap("spec.users"), v1=obj(users=users), v2=obj(users=TEXT))
    exports = [widgets.convert(widget("v1", {"users": [*names]}), "v2") for names in ("ab", "abc")]
    assert [refusal(widgets, one) for one in exports] == [None, ("invalid", "v1", "spec.users")]


def test_a_value_that_shows_only_after_a_later_write_is_removed_or_checked():
    v1, v2 = (
        obj(items=array(obj(id=TEXT))),
        obj(items=array(obj(id=TEXT, a={**NUMBER, "maximum": 4}))),
    )
    widgets = converter(each("spec.items", added("a"), key="id"), v1=v1, v2=v2)
    export = widgets.convert(widget("v2", {"items": [{"id": "x", "a": 9}]}), "v1")
    new = export | {"spec": {"items": []}}
    assert stash_of(admit(widgets, new)) == {}
    assert refusal(widgets, new, mutate=False) == ("invalid", "v2", "spec.items[].a")


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("status.a", {"value": 1}),
        ("", {"fields": {"status": {"value": {"a": 1}}}}),
        ("", {"value": {"status": {"a": 1}}}),
    ],
)
def test_no_spelling_of_stashed_status_passes_without_the_right(path, change):
    entry = {"converter": KIND, "version": "v2", "path": path, "revision": "", "change": change}
    annotations = {"convsvc/stash": json.dumps({"format": 2, "entries": [entry]})}
    new = widget("v1", {}, annotations=annotations)
    assert (
        refusal(converter(added("status.a")), new, mutate=False, may_write_status=False)[0]
        == "status"
    )


def test_status_is_an_ordinary_field_without_the_subresource():
    schemas = {"v1": obj(status=obj()), "v2": obj(status=obj(a=NUMBER))}
    widgets = make_converter([Version("v1"), Version("v2", added("status.a"))], schemas)
    export = widgets.convert(widget("v2", {}) | {"status": {"a": 1}}, "v1")
    assert refusal(widgets, export, may_write_status=False) is None
    assert stash_of(admit(widgets, {**without_stash(export), "status": None}, export)) == {}


def test_a_missing_stash_is_refused_if_the_mutating_webhook_was_skipped():
    widgets = converter(added("spec.a"))
    old = widgets.convert(widget("v2", {"a": 1}), "v1")
    with pytest.raises(WriteRefusedError, match=r"spec\.a: the write lacks .* Fix: try again"):
        admit(widgets, without_stash(old), old, mutate=False)


def test_a_stash_that_another_revision_has_renewed_is_admitted():
    ours = converter(removed("spec.a"))
    theirs = converter(move("spec.a", to="spec.b"), removed("spec.b"))
    old = ours.convert(widget("v1", {"a": 1}), "v2")
    renewed = admit(theirs, old | {"spec": {"c": 1}}, old)
    assert stash_of(renewed) != stash_of(old)
    assert refusal(ours, renewed, old, mutate=False) is None


def test_a_value_that_was_overruled_while_the_guard_was_down_does_not_return():
    widgets = converter(cs.unwrap("spec.users"))
    old = widgets.convert(widget("v1", {"users": ["ann", "bob"]}), "v2") | {"spec": {}}
    new = admit(widgets, old | {"spec": {"users": "cy"}}, old)
    assert widgets.convert(new, "v1")["spec"] == {"users": ["cy"]}


def test_an_old_manifest_with_a_stash_of_format_1_applies_again():
    widgets, entry = converter(added("spec.a")), {"step": "added", "path": "spec.a", "value": 1}
    stash = {"convsvc/stash": json.dumps({"format": 1, "kept": {"v2": {"v1": [entry]}}})}
    created = admit(widgets, widget("v1", {}, annotations=stash))
    edited = admit(widgets, created | {"spec": {"b": 1}}, created)
    assert stash_of(edited).keys() > stash.keys()
    applied = widget("v1", {"b": 1}, annotations=stash_of(edited) | stash)
    assert admit(widgets, applied, edited) == edited


def test_a_stash_of_a_newer_release_is_carried_over_and_cannot_be_changed():
    widgets = converter(added("spec.a"))
    old = widget("v1", {}, annotations={"convsvc/stash": '{"format":3}', "convsvc/stash.x": "1"})
    assert admit(widgets, widget("v1", {"b": 1}), old) == old | {"spec": {"b": 1}}
    forged = widget("v1", {}, annotations=stash_of(old) | {"convsvc/stash.x": "2"})
    assert refusal(widgets, forged, old) == ("stash", None, "metadata.annotations")


def test_quarantine_leaves_out_a_field_that_is_too_large_for_the_annotation_that_it_moves_to():
    widgets = converter(move("spec.a", to='metadata.annotations["example.com/a"]'))
    original = widget("v1", {"a": "x" * 300_000, "b": 1}, annotations={"own": "1"})
    result, stats = counted(widgets, original, "v2", quarantine=True, may_leave_out=True)
    assert result["spec"] == {"b": 1}
    assert sorted(result["metadata"]["annotations"]) == ["convsvc/quarantine-reason", "own"]
    assert "metadata.annotations" in stats.quarantined
    with pytest.raises(cs.ConversionError, match="too large to stash"):
        counted(widgets, result, "v1", source_in_quarantine=True)


def test_a_field_that_the_schema_lacks_is_refused_where_it_would_be_converted():
    widgets = following(converter(), v1=obj(), v2=obj(template=obj(metadata=obj())))
    spec = {"template": {"metadata": {"a": 1}}}
    new = widget("v2", spec)
    assert refusal(widgets, new) == ("unknown_field", None, "spec.template.metadata.a")
    assert refusal(widgets, new, widget("v2", {"template": {"metadata": {"a": 0}}}))
    assert refusal(widgets, widget("v2", spec, labels={"a": "b"}), new) is None
    assert refusal(widgets, widget("v1", spec)) is None


def test_a_converter_that_no_longer_fits_keeps_a_value_or_has_it_refused():
    gained = following(converter(added("spec.a")), v1=obj(a=NUMBER), v2=obj(a=NUMBER))
    assert "v1 has this field too" in gained.misfit
    assert gained.convert(gained.convert(widget("v1", {"a": 1}), "v2"), "v1")["spec"] == {"a": 1}
    steps = [Version("v1"), Version("v2", cs.wrap("spec.a")), Version("v3", removed("spec.a"))]
    one = obj(b=TEXT)
    lossy = following(
        Converter(KIND, *steps), v1=obj(a=one), v2=obj(a=array(one)), v3=obj(a=array(one))
    )
    assert refusal(lossy, widget("v3", {})) is None
    assert refusal(lossy, widget("v3", {"a": {"b": "x"}}))


def test_a_version_that_the_converter_lacks_is_a_misfit():
    assert "no version v3" in following(converter(), v1=obj(), v2=obj(), v3=obj()).misfit


def edited(widgets, items, to, edit):
    """Return the arguments for a write in the version `to` that sets a list to `edit`."""
    old = widgets.convert(widget({"v1": "v2", "v2": "v1"}[to], {"items": items}), to)
    return widgets, old | {"spec": {"items": edit}}, old


def test_conditions_are_told_apart_by_their_type():
    widgets = converter(each("spec.items", removed("updated")))
    items = [{"type": t, "status": "True", "reason": t, "updated": t} for t in "AB"]
    flipped = [{"type": t, "status": "False", "reason": "Down"} for t in "BA"]
    admitted = admit(*edited(widgets, items, "v2", flipped))
    assert [item["updated"] for item in widgets.convert(admitted, "v1")["spec"]["items"]] == [
        "B",
        "A",
    ]


def test_a_converter_may_accept_the_loss_of_doubtful_values():
    versions = Version("v1"), Version("v2", each("spec.items", added("b")))
    items, edit = [{"a": 1, "b": 1}, {"a": 2, "b": 2}], [{"a": 3}, {"a": 4}]
    assert refusal(*edited(Converter(KIND, *versions), items, "v1", edit))[0] == "doubtful"
    lenient = Converter(KIND, *versions, accept=["doubtful spec.items"])
    assert stash_of(admit(*edited(lenient, items, "v1", edit))) == {}


def test_a_mere_spelling_is_never_a_reason_for_doubt():
    widgets = converter(each("spec.items", duration("wait", "go", "seconds")))
    items, edit = [{"wait": "5m"}, {"wait": "10m"}], [{"wait": 30}, {"wait": 60}]
    assert refusal(*edited(widgets, items, "v2", edit)) is None


def test_an_object_that_does_not_convert_is_judged_on_its_other_fields_and_can_be_repaired():
    widgets = converter(HOLD, duration("spec.b", "go", "seconds"), each("spec.items", added("c")))
    good = widgets.convert(widget("v2", {"items": [{"a": 1, "c": 1}, {"a": 2, "c": 2}]}), "v1")

    def having(**spec):
        return good | {"spec": good["spec"] | {"a": "overnight", "b": "500ms"} | spec}

    ambiguous = [{"a": 3}, {"a": 4}]
    assert refusal(widgets, having(items=ambiguous), having())[0] == "doubtful"
    assert refusal(widgets, having(a="1s"), having()) is None
    assert refusal(widgets, having(a="1s", items=ambiguous), having(items=ambiguous)) is None
