"""Right converters pass, and each planted fault is found, with a small object."""

import itertools
import re
import time

import pytest

from convsvc import (
    ABSENT,
    ConversionError,
    Converter,
    Version,
    added,
    duration,
    each,
    embed,
    explode,
    implode,
    join,
    move,
    parse,
    quantity,
    remap,
    removed,
    retype,
    scale,
    split,
    to_list,
    to_map,
    transform,
    unwrap,
    wrap,
)
from convsvc.authoring.check.checker import Checker
from convsvc.authoring.check.edits import Edit
from convsvc.authoring.check.findings import CheckOptions
from convsvc.authoring.check.report import as_text
from convsvc.authoring.check.simulator import bare
from convsvc.engine.options import ConvertOptions
from convsvc.kube.crd import Crd
from convsvc.kube.schema import Schema
from convsvc.testing import assert_converts
from tests.support.checking import check, sample, widget
from tests.support.schemas import BOOLEAN, INTEGER, TEXT, crd_of, enum, fields, list_of, map_of

OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
QUANTITY = {"x-kubernetes-int-or-string": True, "pattern": r"^[0-9]+(\.[0-9]+)?([KMG]i?|m)?$"}
PAIR = {**fields(name=TEXT, value=TEXT), "required": ["name"]}
KEYED = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
A_TEXT = fields(a=TEXT)


class Forgetful(Converter):
    """Stands for a fault in the engine, which no step can cause: it writes no stash."""

    def convert(self, *arguments):
        return bare(super().convert(*arguments))


def required(schema):
    return {**schema, "required": list(schema["properties"])}


RIGHT = {
    "move": (A_TEXT, fields(b=fields(c=TEXT)), move("spec.a", to="spec.b.c")),
    "move into a child": (A_TEXT, fields(a=A_TEXT), move("spec.a", to="spec.a.a")),
    "move out of an open object": (
        fields(extra=OPEN),
        fields(extra=OPEN, a=TEXT),
        move("spec.extra.a", to="spec.a"),
    ),
    "move onto a field": (fields(a=TEXT, b=TEXT), fields(b=TEXT), move("spec.a", to="spec.b")),
    "move to a label": (A_TEXT, fields(), move("spec.a", to='metadata.labels["example.com/a"]')),
    "back=False": (
        fields(a=TEXT, b=TEXT),
        fields(b=TEXT),
        move("spec.a", to="spec.b", back=False),
    ),
    "keep=False": (
        fields(a=TEXT, items=list_of(A_TEXT)),
        fields(b=INTEGER, items=list_of(fields())),
        removed("spec.a", keep=False),
        added("spec.b", keep=False, default=3),
        each("spec.items", removed("a", keep=False)),
    ),
    "a step's default": (A_TEXT, fields(a=TEXT, b=INTEGER), added("spec.b", default=3)),
    "a default of one version": (
        fields(a=TEXT, c={**TEXT, "default": "old"}),
        fields(a={**TEXT, "default": "x"}, b={**INTEGER, "default": 3}, c=TEXT),
        added("spec.b"),
    ),
    "defaults that differ": (
        fields(a={**TEXT, "default": "old"}),
        fields(a={**TEXT, "default": "new"}),
    ),
    "lists and items": (
        fields(a=list_of(PAIR), b=TEXT, c=list_of(PAIR, **KEYED), d=list_of(PAIR)),
        fields(
            a=PAIR,
            b=list_of(TEXT),
            c=list_of(required(fields(name=TEXT)), **KEYED),
            d=list_of(fields(name=TEXT)),
        ),
        unwrap("spec.a"),
        wrap("spec.b"),
        each("spec.c", removed("value")),
        each("spec.d", removed("value")),
    ),
    "several values become one": (
        fields(a=enum("x", "y", "z")),
        fields(a=enum("X", "Z", "New")),
        remap("spec.a", {"x": "X", "y": "X", "z": "Z"}),
    ),
    "required text that few values suit": (
        required(fields(a=TEXT, b=TEXT, c=TEXT, d=QUANTITY, e=TEXT)),
        required(fields(a=INTEGER, b=BOOLEAN, c=INTEGER, d=INTEGER, host=TEXT, port=INTEGER)),
        retype("spec.a", str, int),
        retype("spec.b", str, bool),
        duration("spec.c", "go", "seconds"),
        quantity("spec.d", "Mi"),
        split("spec.e", "{host}:{port:int}"),
    ),
    "join": (fields(x=TEXT, y=INTEGER), A_TEXT, join("spec.a", "{x}/{y:int}")),
    "numbers": (
        fields(a=INTEGER, b=INTEGER, c={"type": "number"}),
        fields(a=INTEGER, b={"type": "number"}, c=INTEGER),
        scale("spec.a", 1000),
        retype("spec.b", int, float),
        scale("spec.c", 100),
    ),
    "delimited text": (
        fields(a=TEXT, b=list_of(TEXT)),
        fields(a=list_of(TEXT), b=TEXT),
        explode("spec.a", ","),
        implode("spec.b", ","),
    ),
    "lists and maps": (
        fields(a=list_of(PAIR), b=map_of(TEXT)),
        fields(a=map_of(TEXT), b=list_of(PAIR)),
        to_map("spec.a", key="name", value="value"),
        to_list("spec.b", key="name", value="value"),
    ),
    "free text that is parsed": (
        fields(a=TEXT, b=OPEN),
        fields(c=fields(key=INTEGER), b=TEXT),
        parse("spec.a", "yaml"),
        move("spec.a", to="spec.c"),
        embed("spec.b", "json"),
    ),
    "free text that becomes an enum": (A_TEXT, fields(a=enum("True", "False"))),
    "a lossy transform": (A_TEXT, A_TEXT, transform("spec.a", up=str.upper, down=str.lower)),
    "a required field taken for granted": (
        required(fields(a=TEXT)),
        required(fields(b=TEXT)),
        transform("spec", up=lambda s: {"b": s["a"]}, down=lambda s: {"a": s["b"]}),
    ),
    "null": (
        fields(a={**TEXT, "nullable": True}),
        fields(b={**TEXT, "nullable": True}),
        move("spec.a", to="spec.b"),
    ),
    "fields that exclude each other": (
        {**fields(a=TEXT, b=TEXT), "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        fields(c=TEXT),
        transform(
            "spec",
            up=lambda spec: {"c": spec["a"] if "b" not in spec else spec["b"]} if spec else {},
            down=lambda spec: {"a": spec.get("c", ABSENT)},
        ),
    ),
}


@pytest.mark.parametrize("case", RIGHT.values(), ids=RIGHT)
def test_a_right_converter_passes(case):
    outcome = check(widget(*case))
    assert not outcome.failures, as_text(outcome)
    assert outcome.tried["edit"] > 0


def refuse(value):
    raise ConversionError("it will not do")


def only_the_spec(obj):
    return {key: obj[key] for key in ("apiVersion", "kind", "metadata", "spec") if key in obj}


COUNTER = itertools.count()
PLANTED = {
    "an unhandled field": (
        (A_TEXT, fields(a=TEXT, items=list_of(fields(b=BOOLEAN)))),
        ("coverage", "spec.items", {"items": []}, 'added("spec.items")'),
    ),
    "an unhandled field in a list": (
        (fields(a=list_of(fields(b=INTEGER))), fields(a=list_of(fields()))),
        ("coverage", "spec.a[].b", {"a": [{"b": 1}]}, 'each("spec.a", removed("b"))'),
    ),
    "a missed enum value": (
        (fields(a=enum("x", "y")), fields(a=enum("X", "Y")), remap("spec.a", {"x": "X"})),
        ("enum", "spec.a", {"a": "y"}, 'remap("spec.a", {"y": "Y"})'),
    ),
    "an enum value that a transform misses": (
        (
            fields(a=enum("x", "y")),
            fields(a=enum("X", "Y")),
            transform("spec.a", up=lambda value: value.replace("x", "X"), down=str.lower),
        ),
        ("enum", "spec.a", {"a": "y"}, "remap"),
    ),
    "a crash on an empty string": (
        (A_TEXT, A_TEXT, transform("spec.a", up=lambda text: text[0].upper() + text[1:])),
        ("crash", "spec.a", {"a": ""}, "ConversionError"),
    ),
    "a crash on an empty list": (
        (
            fields(a=list_of(TEXT)),
            A_TEXT,
            transform("spec.a", up=lambda items: items[0], down=lambda text: [text]),
        ),
        ("crash", "spec.a", {"a": []}, "ConversionError"),
    ),
    "a result that is not JSON": (
        (A_TEXT, A_TEXT, transform("spec.a", up=lambda text: text or float("nan"))),
        ("crash", "spec.a", {"a": ""}, "finite numbers"),
    ),
    "a result that changes": (
        (A_TEXT, A_TEXT, transform("spec.a", up=lambda text: str(next(COUNTER)))),
        ("determinism", "spec.a", {"a": "a"}, "no clock"),
    ),
    "a wrong type": (
        (A_TEXT, fields(a=INTEGER), transform("spec.a", up=lambda s: str(len(s)), down=str)),
        ("type", "spec.a", {"a": "a"}, "retype"),
    ),
    "a type that no step changes": (
        (A_TEXT, fields(a=INTEGER)),
        ("coverage", "spec.a", {"a": "a"}, 'retype("spec.a", str, int)'),
    ),
    "a wrong type, and a narrower field of the same name": (
        (
            fields(size=TEXT, door=fields(size=TEXT)),
            fields(size={**TEXT, "maxLength": 1}, door=fields(size=INTEGER)),
            transform("spec.door.size", up=lambda s: str(len(s)), down=str),
        ),
        ("type", "spec.door.size", {"door": {"size": "a"}}, "retype"),
    ),
    "a wrong type, and parsed text of the same name": (
        (
            fields(size=TEXT, door=fields(size=TEXT)),
            fields(size=OPEN, door=fields(size=INTEGER)),
            parse("spec.size", "yaml"),
            transform("spec.door.size", up=lambda s: str(len(s)), down=str),
        ),
        ("type", "spec.door.size", {"door": {"size": "a"}}, "retype"),
    ),
    "a crash in a map's value": (
        (
            fields(a=map_of(A_TEXT)),
            fields(a=map_of(A_TEXT)),
            each("spec.a", transform("a", up=lambda text: text[0] + text[1:])),
        ),
        ("crash", "spec.a[].a", {"a": {"first": {"a": ""}}}, "ConversionError"),
    ),
    "a misspelt key in a result": (
        (
            A_TEXT,
            fields(a=fields(value=TEXT)),
            transform("spec.a", up=lambda a: {"valeu": a}, down=lambda a: a.get("value", "")),
        ),
        ("pruned", "spec.a.valeu", {"a": "a"}, "names of v2's schema"),
    ),
    "a crash on the way back": (
        (
            A_TEXT,
            fields(a=INTEGER),
            transform("spec.a", up=len, down=lambda n: "x" if n else 1 / 0),
        ),
        ("crash", "spec.a", {"a": 0}, "ConversionError"),
    ),
    "a name taken for granted": (
        (A_TEXT, A_TEXT, transform(up=lambda obj: obj if obj["metadata"]["name"] else None)),
        ("fragment", "", None, "convert what is there"),
    ),
    "unknown fields dropped": (
        (A_TEXT, A_TEXT, transform(up=only_the_spec)),
        ("untouched", "", None, "not build a new one"),
    ),
}


@pytest.mark.parametrize(("case", "expected"), PLANTED.values(), ids=PLANTED)
def test_a_planted_fault_is_found_with_the_smallest_object_and_a_fix(case, expected):
    outcome = check(widget(*case))
    rule, path, spec, fix = expected
    assert outcome.failures, as_text(outcome)
    first = outcome.failures[0]
    assert (first.rule, first.path, first.example.get("spec")) == (rule, path, spec), as_text(
        outcome
    )
    assert fix in first.fix


def test_an_unhandled_field_is_one_finding_with_a_diff():
    [finding] = check(widget(A_TEXT, fields(a=TEXT, b=INTEGER))).findings
    assert "-  b: 1" in finding.diff.splitlines()


def test_a_narrower_target_is_one_warning():
    older = fields(a=INTEGER, b=enum("x", "gone"), c=TEXT)
    newer = {**fields(a={**INTEGER, "minimum": 1}, b=enum("x"), c=TEXT), "required": ["c"]}
    [finding] = check(widget(older, newer)).findings
    assert (finding.severity, finding.rule, finding.versions) == ("warning", "narrower", "v1 -> v2")
    assert finding.details == [
        "spec.c: is required",
        "spec.a: has minimum 1",
        "spec.b: lacks the enum values gone",
    ]


def test_a_refusal_is_a_warning_for_a_made_up_object_and_a_failure_for_a_sample():
    converter = widget(A_TEXT, fields(a=INTEGER), retype("spec.a", str, int))
    assert {(one.severity, one.rule) for one in check(converter).findings} == {
        ("warning", "refused")
    }
    [failure] = check(converter, sample(a="soon")).failures
    assert (failure.rule, failure.seen_in) == ("refused", ["sample.yaml"])


def test_refusing_everything_shows_nothing():
    schema = required(A_TEXT)
    crd = crd_of(schema, schema)
    for version in crd["spec"]["versions"]:
        version["schema"]["openAPIV3Schema"]["required"] = ["spec"]
    versions = Version("v1"), Version("v2", transform("spec.a", up=refuse, down=refuse))
    outcome = check(Converter("example.com/Widget", *versions, crd=Crd.parse(crd)))
    assert {one.rule for one in outcome.failures} == {"unproven"}


def test_without_a_crd_the_samples_are_all_there_is():
    converter = Converter("example.com/Widget", Version("v1"), Version("v2", unwrap("spec.a")))
    assert [one.rule for one in check(converter).failures] == ["unproven"]
    given = sample(a=[{"b": 1}, {"b": 2}], c=["x"])
    [failure] = check(converter, given).failures
    assert (failure.rule, failure.accept) == ("unproven", ["unproven"])
    outcome = check(without_crd(unwrap("spec.a")), given)
    assert (outcome.findings, outcome.tried["sample"]) == ([], 1)
    assert [one.rule for one in check(without_crd(unwrap("spec.a"))).failures] == ["unproven"]


def test_samples_that_cannot_be_tried_are_named():
    outcome = check(widget(A_TEXT, A_TEXT), sample(a=1), sample("v9"), examples=0)
    assert [(one.severity, one.details) for one in outcome.findings] == [
        ("warning", ["spec.a: type"]),
        ("failure", []),
    ]


def test_a_version_that_the_converter_lacks_fails():
    crd = Crd.parse(crd_of(A_TEXT, A_TEXT, A_TEXT))
    [failure] = check(
        Converter("example.com/Widget", Version("v1"), Version("v2"), crd=crd)
    ).failures
    assert "has the version v3" in failure.problem


def test_a_slow_converter_gets_a_warning():
    slow = transform("spec.a", up=lambda text: time.sleep(0.015) or text)
    outcome = check(widget(A_TEXT, A_TEXT, slow), sample(a="x"), examples=0)
    assert [(one.severity, one.rule) for one in outcome.findings] == [("warning", "slow")]


def test_the_seed_decides_the_objects():
    def objects(seed):
        told = []
        converter = widget(fields(a=list_of(PAIR)), fields(a=PAIR), unwrap("spec.a"))
        Checker(converter, "test", CheckOptions(examples=3, seed=seed), told.append).run([])
        return told

    assert objects(1) == objects(1) != objects(2)


def test_no_edit_is_made_that_a_default_turns_into_a_second_item_with_one_key():
    keyed = list_of(fields(name={**TEXT, "default": "x"}), **KEYED)
    schema = Schema(fields(spec=fields(a=keyed)), root=True)
    obj = sample(a=[{"name": "x"}])
    assert Edit("inserts an item into", ("spec", "a"), {}).apply(obj, schema) is None
    edited = Edit("inserts an item into", ("spec", "a"), {"name": "y"}).apply(obj, schema)
    assert edited["spec"]["a"] == [{"name": "y"}, {"name": "x"}]


def without_crd(*steps, accept=()):
    versions = Version("v1"), Version("v2", *steps)
    return Converter("example.com/Widget", *versions, accept=["unproven", *accept])


@pytest.mark.parametrize(("way", "version"), [("up", "v1"), ("down", "v2")])
def test_without_a_crd_a_crash_on_an_empty_value_is_found_from_the_sample(way, version):
    step = transform("spec.a", **{way: lambda text: text[0] + text[1:]})
    [failure] = check(without_crd(step), sample(a="x", b="y")).failures
    assert (failure.rule, failure.example["spec"]) == ("crash", {"a": ""})
    assert failure.example["apiVersion"] == f"example.com/{version}"


def test_without_a_crd_a_step_that_changes_no_sample_is_named():
    steps = move("spec.imgae", to="spec.imageRef"), retype("spec.size", int, str)
    [idle] = check(without_crd(*steps), sample(image="x", size=1)).findings
    assert (idle.severity, idle.details) == ("warning", [repr(steps[0])])
    assert check(without_crd(*steps, accept=idle.accept), sample(size=1)).findings == []


def test_without_a_crd_the_refusal_of_a_made_up_value_is_no_finding():
    step = transform("spec.a", up=lambda text: "X" if text == "x" else refuse(text))
    assert check(without_crd(step), sample(a="x")).findings == []


def test_a_step_that_fails_is_one_finding_however_many_versions_lie_beyond_it():
    crd = Crd.parse(crd_of(A_TEXT, fields(a=INTEGER), fields(a=INTEGER)))
    versions = Version("v1"), Version("v2", retype("spec.a", str, int)), Version("v3")
    [finding] = check(Converter("example.com/Widget", *versions, crd=crd), examples=3).findings
    assert (finding.rule, finding.versions) == ("refused", "v1 -> v2")


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        pytest.param({**TEXT, "nullable": True}, TEXT, id="a null that one version cannot hold"),
        pytest.param(TEXT, {**TEXT, "default": "slow"}, id="a default in one version"),
    ],
)
def test_what_the_stash_makes_exact_is_no_finding(older, newer):
    assert check(widget(fields(a=older), fields(a=newer)), sample(a=None)).findings == []


EMBEDDED = {"x-kubernetes-embedded-resource": True}
JOB = fields(apiVersion=TEXT, kind=TEXT, metadata=fields())


@pytest.mark.parametrize(
    ("older", "newer", "detail"),
    [
        pytest.param(OPEN, A_TEXT, "spec.a: has no place for fields that", id="open to closed"),
        pytest.param(
            OPEN,
            {"type": "object", "additionalProperties": True},
            "spec.a: has no place for the fields of nested objects",
            id="additionalProperties: true",
        ),
        pytest.param(JOB | EMBEDDED, JOB, "spec.a.metadata: has no place", id="embedded"),
    ],
)
def test_fields_that_no_step_can_name_and_that_never_arrive_are_a_warning(older, newer, detail):
    outcome = check(widget(fields(a=older), fields(a=newer)))
    assert not outcome.failures, as_text(outcome)
    assert outcome.findings[0].details[0].startswith(detail)


def test_an_embedded_resource_keeps_its_metadata_through_edits():
    steps = parse("spec.a", "yaml"), move("spec.a.metadata.labels.shelf", to="spec.shelf")
    converter = widget(A_TEXT, fields(a=JOB | EMBEDDED, shelf=TEXT), *steps)
    text = "# bisque\napiVersion: v1\nkind: Firing\nmetadata:\n  name: x\n  labels: {shelf: top}\n"
    outcome = check(converter, sample(a=text))
    assert not outcome.failures, as_text(outcome)


def test_durations_that_only_the_api_server_reads_are_tried():
    def go_only(text):
        return len(text) if re.fullmatch(r"(\d+(h|m|s|ms))+", text) else refuse(text)

    schemas = fields(a={**TEXT, "format": "duration"}), fields(a=INTEGER)
    step = transform("spec.a", up=go_only, down=lambda count: f"{abs(count)}s")
    [finding] = check(widget(*schemas, step)).findings
    assert (finding.rule, finding.versions) == ("refused", "v1 -> v2")
    findings = check(widget(*schemas, duration("spec.a", "go", "seconds"))).findings
    assert {one.rule for one in findings} == {"inexact"}


def test_a_result_that_comes_back_only_by_its_stash_is_a_warning():
    step = transform("spec.a", up=str.upper, down=refuse)
    [finding] = check(without_crd(step), sample(a="x")).findings
    assert (finding.severity, finding.rule, finding.path) == ("warning", "round-trip", "spec.a")


def test_a_stashed_value_that_a_changed_converter_strands_fails_until_it_is_recovered():
    older, newer = A_TEXT, fields(b=TEXT)
    first = widget(older, newer, removed("spec.a"), added("spec.b"))
    stored = first.convert(sample("v2", b="kept"), "v1")
    step = move("spec.a", to="spec.b")
    [failure] = check(widget(older, newer, step), stored, examples=0).failures
    assert (failure.rule, failure.seen_in) == ("stash", ["sample.yaml"])
    assert failure.problem.endswith("v2 spec.b")
    versions = Version("v1"), Version("v2", step, recover=["spec.b"])
    recovered = Converter("example.com/Widget", *versions, crd=first.crd)
    assert check(recovered, stored, examples=0).findings == []
    assert_converts(recovered, stored, sample("v2", b="kept"))


def test_an_object_in_quarantine_passes_once_the_converter_can_read_its_value():
    broken = widget(A_TEXT, A_TEXT, transform("spec.a", up=refuse))
    stored = broken.convert(sample(a="x"), "v2", ConvertOptions(quarantine=True))
    assert stored["metadata"]["labels"]
    assert ("round-trip", "spec.a") in failed(check(broken, stored, examples=0))
    step = transform("spec.a", up=str.upper, down=str.lower)
    versions = Version("v1", recover=["spec.a"]), Version("v2", step)
    mended = Converter("example.com/Widget", *versions, crd=broken.crd)
    outcome = check(mended, stored, examples=0)
    assert not outcome.findings, as_text(outcome)


def test_a_sample_with_a_stash_in_format_1_passes():
    text = '{"format":1,"kept":{"v2":{"v1":[{"step":"added","path":"spec.b","value":3}]}}}'
    stored = sample(a="x")
    stored["metadata"]["annotations"] = {"convsvc/stash": text}
    converter = widget(A_TEXT, fields(a=TEXT, b=INTEGER), added("spec.b"))
    assert converter.convert(stored, "v2")["spec"] == {"a": "x", "b": 3}
    assert check(converter, stored, examples=0).findings == []


def failed(outcome):
    return {(finding.rule, finding.path) for finding in outcome.failures}


def test_keep_false_excuses_its_own_field_and_not_one_of_the_same_name():
    steps = removed("spec.note", keep=False), removed("spec.door.note")
    older, newer = fields(note=TEXT, door=fields(note=TEXT)), fields(door=fields())
    converter = widget(older, newer, *steps, form=Forgetful)
    outcome = check(converter, sample(door={"note": "x"}), examples=0)
    assert failed(outcome) == {("round-trip", "spec.door.note")}


def test_keep_false_is_followed_through_the_steps_around_it():
    converter = widget(
        fields(a=fields(b=TEXT), m=map_of(fields())),
        fields(
            c=list_of(fields(b=TEXT, n=INTEGER)),
            m=list_of(fields(name=TEXT, value=fields(n=INTEGER))),
        ),
        added("spec.a.n", default=3, keep=False),
        move("spec.a", to="spec.c"),
        wrap("spec.c"),
        each("spec.m", added("n", default=3, keep=False)),
        to_list("spec.m", key="name", value="value"),
    )
    given = sample("v2", c=[{"b": "x"}], m=[{"name": "k", "value": {}}])
    assert failed(check(converter, given, examples=0)) == set()


def test_a_narrower_rule_is_listed_once_wherever_its_field_moves():
    older = fields(a=list_of(fields(n={**INTEGER, "minimum": 1})))
    steps = unwrap("spec.a"), move("spec.a.n", to="spec.m")
    [finding] = check(widget(older, fields(a=fields(), m=INTEGER), *steps)).findings
    assert (finding.versions, finding.details) == ("v2 -> v1", ["spec.m: has minimum 1"])


def test_an_edit_that_is_lost_is_found():
    converter = widget(A_TEXT, fields(a=TEXT, b=TEXT), added("spec.b"), form=Forgetful)
    assert ("edit", "spec.b") in failed(check(converter))


def test_a_result_that_depends_on_a_damaged_stash_is_found():
    class Fragile(Converter):
        def convert(self, obj, *arguments):
            result = super().convert(obj, *arguments)
            return {**result, "spec": {}} if obj["metadata"].get("annotations") else result

    converter = widget(A_TEXT, A_TEXT, form=Fragile)
    assert failed(check(converter, sample(a="x"), examples=0)) == {("stash", "spec.a")}


def test_a_refusal_is_no_crash_even_if_it_was_raised_from_another_error():
    def up(text):
        raise ConversionError("it will not do", path="inner") from ValueError()

    [failure] = check(
        widget(A_TEXT, A_TEXT, transform("spec.a", up=up)), sample(a="x"), examples=0
    ).failures
    assert (failure.rule, failure.path) == ("refused", "spec.a")
    assert (failure.problem, failure.details) == (
        "it is refused: it will not do",
        ["At spec.a.inner"],
    )


def test_objects_under_additional_properties_true_are_seen_to_be_emptied():
    newer = fields(options={"type": "object", "additionalProperties": True})
    steps = [move("spec.extras", to="spec.options")]
    converter = widget(fields(extras=OPEN), newer, *steps, form=Forgetful)
    outcome = check(converter, sample(extras={"cone": 6, "ramp": {"rate": 80}}), examples=0)
    assert [path[-len("rate") :] for _, path in failed(outcome)] == ["rate"]
