import pytest

import convsvc as cs
from convsvc.engine.options import NO_STEP, ConvertOptions
from convsvc.engine.stash.format import QUARANTINE_LABEL, QUARANTINE_REASON
from tests.support.widgets import converter, counted, widget

WAIT = cs.duration("spec.a", "go", "seconds")


def boom(value):
    raise RuntimeError


@pytest.mark.parametrize(
    ("step", "bad", "shown", "path"),
    [
        (WAIT, "soon", {}, "spec.a: "),
        (cs.split("spec.a", "{b}:{c}"), "x", {}, "spec.a: "),
        (cs.move("spec.a", to="metadata.labels.a"), "no good", {}, "spec.a: "),
        (cs.transform("spec.a", up=boom, down=boom), {"b": 1}, {}, "spec.a: "),
        (
            cs.each("spec.a", cs.retype("b", str, int)),
            [{"b": "x"}, {"b": "1"}],
            {"a": [{}, {"b": 1}]},
            "spec.a[].b: ",
        ),
        (cs.each("spec.a", cs.retype("", str, int)), ["x", "1"], {"a": [1]}, "spec.a[]: "),
        (
            cs.each("spec.a", cs.transform(up=boom)),
            [{"b": 1}, {"b": 2}],
            {"a": [{}, {}]},
            "spec.a[]: ",
        ),
    ],
    ids=lambda part: part.name if isinstance(part, cs.Step) else "",
)
def test_only_the_failed_field_is_withheld_and_the_way_back_is_exact(step, bad, shown, path):
    widgets = converter(cs.move("spec.x", to="spec.y"), step)
    older = widget("v1", {"a": bad, "x": 1}, labels={"mine": "yes"})
    there, stats = counted(widgets, older, "v2", quarantine=True)
    assert there["spec"] == {**shown, "y": 1}
    assert there["metadata"]["labels"] == {"mine": "yes", QUARANTINE_LABEL: "true"}
    assert there["metadata"]["annotations"][QUARANTINE_REASON] == stats.quarantined
    assert stats.quarantined.startswith(path)
    assert widgets.convert(there, "v1") == older


def test_a_transform_of_the_whole_object_withholds_all_but_metadata():
    widgets = converter(cs.transform(up=boom, down=boom))
    older = {**widget("v1", {"a": 1}, labels={"mine": "yes"}), "status": {}}
    there = widgets.convert(older, "v2", ConvertOptions(quarantine=True))
    assert there.keys() == {"apiVersion", "kind", "metadata"}
    there["metadata"]["labels"]["mine"] = older["metadata"]["labels"]["mine"] = "edited"
    assert widgets.convert(there, "v1") == older


def test_a_label_that_a_transform_spoils_is_withheld_too():
    widgets = converter(cs.transform("metadata.labels.a", up=lambda value: f"{value} x"))
    older = widget("v1", {}, labels={"a": "b"})
    there = widgets.convert(older, "v2", ConvertOptions(quarantine=True))
    assert there["metadata"]["labels"] == {QUARANTINE_LABEL: "true"}
    assert widgets.convert(there, "v1") == older


def test_writing_the_field_ends_the_quarantine():
    widgets = converter(WAIT)
    there = widgets.convert(widget("v1", {"a": "soon"}), "v2", ConvertOptions(quarantine=True))
    assert widgets.convert({**there, "spec": {"a": 5}}, "v1") == widget("v1", {"a": "5s"})


def test_a_good_object_is_not_marked():
    result = converter(WAIT).convert(
        widget("v1", {"a": "5s"}), "v2", ConvertOptions(quarantine=True)
    )
    assert result == widget("v2", {"a": 5})


def test_a_step_that_was_killed_is_not_run_again():
    calls = []
    widgets = converter(
        *(cs.transform(f"spec.{name}", up=lambda v: calls.append(v) or v) for name in "ab")
    )
    older = widget("v1", {"a": 1, "b": 2})
    marks = []
    widgets.convert(older, "v2", ConvertOptions(on_step=marks.append))
    assert [widgets.describe_step(mark) for mark in marks[:4]] == ["spec.a", "", "spec.b", ""]
    for failed, spec in ((marks[2], {"a": 1}), (NO_STEP, {})):
        calls.clear()
        there = widgets.convert(
            older, "v2", ConvertOptions(quarantine=True, failed={failed: "it hung"})
        )
        assert (there["spec"], calls) == (spec, list(spec.values()))
        calls.clear()
        assert widgets.convert(there, "v1", ConvertOptions(source_in_quarantine=True)) == older
        assert set(calls) <= set(spec.values())


def test_writing_a_withheld_object_anew_ends_the_quarantine():
    widgets = converter(cs.transform("spec", up=lambda spec: boom(spec) if "old" in spec else spec))
    there, _ = counted(widgets, widget("v1", {"old": 1, "a": 1}), "v2", quarantine=True)
    assert widgets.convert({**there, "spec": {"a": 4}}, "v1") == widget("v1", {"a": 4})


def test_a_forged_reason_sets_no_field_under_a_step_that_cannot_hang():
    there, _ = counted(converter(WAIT), widget("v1", {"a": "soon"}), "v2", quarantine=True)
    moving = converter(cs.move("spec.a", to="spec.b"))
    assert counted(moving, there, "v1", source_in_quarantine=True)[0]["spec"] == {}
