"""The stash as annotations: its size, and what a damaged, forged or foreign one can do."""

import base64
import json
import random
import zlib

import pytest

import convsvc as cs
from convsvc.engine.stash.contents import paths_held, without_versions
from convsvc.engine.stash.format import STASH
from convsvc.kube.metadata import ANNOTATION_LIMIT, annotation_bytes, check_key
from tests.support.generated import array, keyed, make_converter, obj, text
from tests.support.widgets import converter, counted, stash_of, widget

INTEGER = {"type": "integer"}
KEY = f"{STASH}.v2.a-0123456789"
BOMB = base64.b64encode(zlib.compress(b" " * 50_000_000)).decode()


def entry(path="spec.a", **change):
    names = {"converter": "example.com/Widget", "version": "v2", "revision": "x"}
    return {**names, "path": path, "change": change}


def stashed(*entries):
    return {STASH: json.dumps({"format": 2, "entries": entries})}


def stashed_in_format_1(*entries):
    return {STASH: json.dumps({"format": 1, "kept": {"v2": {"v1": entries}}})}


OLD = {"step": "added", "path": "spec.a", "value": 1}
DAMAGED = {
    "empty": ({STASH: ""}, {}),
    "no object": ({STASH: "[1]"}, {}),
    "no format of ours": ({STASH: '{"format":0}'}, {}),
    "cut short": ({**stashed(), KEY: json.dumps(entry(value=1))[:-3]}, {}),
    "the header alone": ({STASH: "{", KEY: json.dumps(entry(value=1))}, {"a": 1}),
    "one entry of two": (stashed({"path": 1}, entry(value=1)), {"a": 1}),
    "deep": ({STASH: '{"format":2,"entries":' + "[" * 100_000}, {}),
    "compression bomb": ({STASH: json.dumps({"format": 2, "zlib": BOMB})}, {}),
    "unreadable path": (stashed(entry("spec..a", value=1)), {}),
    "wrong type": (stashed(entry(value="text")), {}),
    "no API server could read it": (stashed(entry(value=10**400)), {}),
    "format 1, deep": ({STASH: '{"format":1,"kept":' + "[" * 100_000}, {}),
    "format 1, compression bomb": ({STASH: json.dumps({"format": 1, "zlib": BOMB})}, {}),
    "format 1, wrong type": (stashed_in_format_1({**OLD, "value": "text"}), {}),
    "format 1, one entry of two": (stashed_in_format_1({"step": 1}, OLD), {"a": 1}),
    "format 1, unreadable number": (stashed_in_format_1({**OLD, "value": 10**400}), {}),
}


@pytest.mark.parametrize(("annotations", "spec"), DAMAGED.values(), ids=DAMAGED)
def test_a_damaged_stash_is_dropped_and_counted(annotations, spec):
    widgets = converter(cs.added("spec.a"), v1=obj(), v2=obj(a=INTEGER))
    result, stats = counted(widgets, widget("v1", {}, annotations=annotations), "v2")
    assert (result, stats.stash_dropped) == (widget("v2", spec), 1)


@pytest.mark.parametrize(
    "annotations",
    [
        stashed(entry("spec.admin", value=True)),
        stashed(entry("spec", value={"admin": True})),
        stashed(entry("", value={"spec": {"admin": True}})),
        stashed(entry("spec.b", absent=True)),
        stashed(entry("spec", moves=[["b", "admin"]])),
        stashed(entry("metadata.name", value="other")),
        stashed(entry("metadata.finalizers", value=["x"])),
        stashed(entry("metadata.labels.admin", value="true")),
        stashed(entry("kind", value="Other")),
        stashed({**entry("spec.admin", value=True), "quarantine": "why"}),
        stashed({**entry("spec.admin", value=True), "pruned": True}),
        stashed(
            {**entry("", fields={"spec": {"absent": True}}), "version": "v1", "defaults": True}
        ),
        stashed_in_format_1({**OLD, "path": "spec.admin"}),
        stashed_in_format_1({**OLD, "path": "metadata.name"}),
        stashed_in_format_1({"step": "transform", "path": "spec", "fields": {"c": {"value": 1}}}),
        stashed_in_format_1({"step": "transform", "path": "", "value": {"spec": {"c": 1}}}),
    ],
    ids=lambda annotations: annotations[STASH][-70:],
)
@pytest.mark.parametrize("steps", [[], [cs.transform("spec", up=dict), cs.transform(up=dict)]])
def test_a_forged_entry_reaches_nothing_that_the_clients_version_shows(steps, annotations):
    widgets = converter(cs.added("spec.a"), *steps)
    result = widgets.convert(widget("v1", {"b": 1}, annotations=annotations), "v2")
    result["metadata"].get("labels", {}).pop("convsvc/quarantined", None)
    assert result["metadata"].pop("labels", {}) == {}
    result["metadata"].pop("annotations", None)
    assert result == widget("v2", {"b": 1})


def test_a_type_is_checked_even_behind_a_transform():
    steps = cs.added("spec.a"), cs.added("spec.b"), cs.transform("spec", up=dict)
    widgets = converter(*steps, v1=obj(), v2=obj(a=INTEGER, b=INTEGER))
    annotations = stashed(entry(value="text"), entry("spec.b", value=1))
    result, stats = counted(widgets, widget("v1", {}, annotations=annotations), "v2")
    assert (result, stats.stash_dropped) == (widget("v2", {"b": 1}), 1)


def test_a_kept_value_that_a_later_hop_fails_on_does_not_fail_the_object():
    steps = cs.Version("v2", cs.added("spec.a")), cs.Version("v3", cs.retype("spec.a", str, int))
    widgets = make_converter([cs.Version("v1"), *steps])
    older = widget("v1", {"b": 1}, annotations=stashed(entry(value="text")))
    result, stats = counted(widgets, older, "v3")
    assert (result["spec"], stats.stash_stranded_paths) == ({"b": 1}, ["v2 spec.a"])


def test_a_newer_format_passes_untouched_and_nothing_is_lost_beside_it():
    widgets = converter(cs.added("spec.a"))
    theirs = {STASH: '{"format": 3, "what": "ever"}', KEY: "anything"}
    newer = widget("v2", {"a": 1}, annotations=theirs)
    there = widgets.convert(newer, "v1")
    assert (theirs.items() <= stash_of(there).items(), there["spec"]) == (True, {})
    assert widgets.convert(there, "v2") == newer


def test_each_field_that_an_apply_can_own_has_an_annotation():
    item = obj(name=text(), n=INTEGER)
    v2 = obj(a=obj(b=INTEGER, c=INTEGER), ports=keyed(item, "name"), args=array(text()))
    widgets = converter(v1=obj(), v2=v2)
    spec = {"a": {"b": 1, "c": 2}, "ports": [{"name": "x", "n": 1}], "args": ["p", "q"]}
    keys = stash_of(widgets.convert(widget("v2", spec), "v1")).keys() - {STASH}
    names = sorted(key.removeprefix(f"{STASH}.v2.").rpartition("-")[0] for key in keys)
    assert names == ["a", "args", "b", "c", "n", "ports", "ports"]


@pytest.mark.parametrize("name", ["", "a.b/c", "x" * 300, "\u00e9\n", "-"])
def test_any_field_name_gives_a_valid_key(name):
    widgets = converter(cs.added("spec.a"))
    newer = widget("v2", {"a": {name: 1}})
    there = widgets.convert(newer, "v1")
    for key in stash_of(there):
        check_key("annotations", key)
    assert widgets.convert(there, "v2") == newer


@pytest.mark.parametrize(
    "value",
    ["cone 6 reached\n" * 16_000, {f"key-{n}": "cone 6 reached" for n in range(6_000)}],
    ids=["one value", "many fields"],
)
def test_a_large_stash_leaves_the_user_half_of_the_annotations(value):
    widgets = converter(cs.added("spec.a"))
    there = widgets.convert(newer := widget("v2", {"a": value}), "v1")
    assert annotation_bytes(stash_of(there)) < ANNOTATION_LIMIT / 2
    assert widgets.convert(there, "v2") == newer


def test_a_stash_gives_up_its_keys_before_it_fails_and_then_names_the_field():
    widgets = converter(cs.added("spec.a"))
    newer = widget("v2", {"a": {f"k{n}": n for n in range(900)}}, annotations={"b": "y" * 250_000})
    there = widgets.convert(newer, "v1")
    assert (list(stash_of(there)), widgets.convert(there, "v2")) == ([STASH], newer)
    noise = random.Random(1).randbytes(300_000).hex()
    with pytest.raises(cs.ConversionError, match=r"prod/w, v2 -> v1: spec\.a: .* of the 262,144"):
        widgets.convert(widget("v2", {"a": noise}), "v1")


@pytest.mark.parametrize("envelope", [{}, {"metadata": {}}, {"metadata": {"annotations": {}}}])
def test_metadata_comes_back_as_it_was(envelope):
    widgets = converter(cs.added("spec.a"))
    newer = {"apiVersion": "example.com/v2", "kind": "Widget", "spec": {"a": 1}, **envelope}
    assert widgets.convert(widgets.convert(newer, "v1"), "v2") == newer


def test_a_stashed_status_outlasts_a_create_which_has_no_status():
    """A backup is restored by a create, and then a write of the status."""
    widgets = converter(cs.removed("status.firings"))
    older = {**widget("v1", {}, generation=1), "status": {"phase": "Hot", "firings": 41}}
    backup = widgets.convert(older, "v2")
    stored, stats = counted(widgets, {k: v for k, v in backup.items() if k != "status"}, "v1")
    assert ("status" in stored, stats.stash_stranded) == (False, 0)
    created = widgets.convert(stored, "v2")
    assert widgets.convert({**created, "status": backup["status"]}, "v1") == older


def test_a_stash_can_be_listed_and_stripped_without_its_converter():
    widgets = converter(cs.added("spec.x"), cs.each("spec.a", cs.added("y")))
    stash = stash_of(widgets.convert(widget("v2", {"x": 1, "a": [{"y": 1}]}), "v1"))
    old = stashed_in_format_1(OLD)
    assert paths_held(stash) == {"v2": ["spec.a[].y", "spec.x"]}
    assert paths_held(old) == {"v2": ["spec.a"]}
    for annotations in (stash, old):
        assert without_versions({**annotations, "mine": ""}, {"v1"}) == {}
        assert without_versions({**annotations, "mine": ""}, {"v2"}) == dict.fromkeys(annotations)
    assert paths_held({STASH: '{"format":3}'}) is None


def test_a_type_is_checked_even_if_the_entry_names_a_version_on_the_way():
    versions = cs.Version("v1"), cs.Version("v2"), cs.Version("v3", cs.added("spec.a"))
    schemas = {"v1": obj(spec=obj()), "v2": obj(spec=obj()), "v3": obj(spec=obj(a=INTEGER))}
    older = widget("v1", {}, annotations=stashed(entry(value="text")))
    assert make_converter(versions, schemas).convert(older, "v3")["spec"] == {}


def test_many_forged_revisions_of_one_list_are_dropped_unread():
    within = {"items": [{"at": 0, "content": "x"}]}
    entries = [{**entry("spec.l", within=within), "revision": str(n)} for n in range(100)]
    older = widget("v1", {"l": [{"a": 1}]}, annotations=stashed(*entries))
    result, stats = counted(converter(cs.added("spec.a")), older, "v2")
    assert (result["spec"], stats.stash_dropped) == (older["spec"], 84)


def test_a_list_with_a_key_is_split_by_item_even_without_a_crd():
    widgets = converter(cs.each("spec.l", cs.added("x"), key="n"))
    there = widgets.convert(widget("v2", {"l": [{"n": 1, "x": 1}, {"n": 2, "x": 2}]}), "v1")
    assert len(stash_of(there).keys() - {STASH}) == 2


def test_a_lone_surrogate_is_refused():
    with pytest.raises(cs.ConversionError, match="lone surrogate"):
        converter(cs.added("spec.a")).convert(widget("v2", {"a": "\ud800"}), "v1")
