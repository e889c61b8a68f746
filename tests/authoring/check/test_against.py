"""`check --against`: each way in which a change breaks the released converter is planted."""

import json
import re

import pytest

from convsvc import Converter, Version, added, each, move, remap, removed, transform, yaml
from convsvc.authoring.check.against import RULES, check_against
from convsvc.authoring.check.findings import CheckOptions
from convsvc.authoring.check.report import as_text
from convsvc.authoring.check.supervisor import check_paths
from convsvc.errors import ConversionError, UsageError
from convsvc.plugins.discovery import Source
from convsvc.plugins.loading import LoadedConverter
from tests.support.checking import checker_for, sample, summary, widget
from tests.support.folders import write
from tests.support.schemas import BOOLEAN, INTEGER, TEXT, convsvc, crd_of, enum, fields, list_of

A, B = fields(a=TEXT), fields(b=TEXT)
VENT = fields(vent=fields(speed=INTEGER))
SHELF = fields(name=TEXT)


def against(old, new):
    checker = checker_for(new, examples=4)
    checker.run([])
    check_against(checker, LoadedConverter(old, Source("old", "python", "old"), [], [], ()))
    checker.outcome.findings[:] = [one for one in checker.outcome.findings if one.rule in RULES]
    return checker.outcome


def accepting(converter, outcome):
    entries = [entry for one in outcome.findings for entry in one.accept]
    return Converter(converter.name, *converter._declared, crd=converter.crd, accept=entries)


FAN = fields(fan=fields(lit=BOOLEAN)), fields(vent=fields(lit=BOOLEAN, speed=INTEGER))
HARMLESS = {
    "the steps are reordered": (
        widget(*FAN, added("spec.fan.speed"), move("spec.fan", to="spec.vent")),
        widget(*FAN, move("spec.fan", to="spec.vent"), added("spec.vent.speed")),
    ),
    "a step becomes a transform": (
        widget(A, fields(), removed("spec.a")),
        widget(A, fields(), transform("spec", up=lambda spec: {})),
    ),
    "the newer version gains a field": (
        widget(A, A),
        widget(A, fields(a=TEXT, b=TEXT), added("spec.b")),
    ),
}


@pytest.mark.parametrize(("old", "new"), HARMLESS.values(), ids=HARMLESS)
def test_a_harmless_change_passes(old, new):
    outcome = against(old, new)
    assert outcome.findings == [], as_text(outcome)


def test_the_fields_that_the_crd_has_gained_or_lost_are_named():
    old, new = HARMLESS["the newer version gains a field"]
    assert against(old, new).notes == ["Since the release, v2 has gained spec.b"]
    assert against(new, old).notes == ["Since the release, v2 has lost spec.b"]


def test_the_releases_pairs_are_tried_though_they_have_been_deleted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pair = "---\n".join(map(yaml.dump, [sample(a="bisque"), sample("v2", a="BISQUE")]))
    write(tmp_path, {"pairs/p.yaml": pair})
    old = widget(A, A, transform("spec.a", up=lambda a: a.upper() if a == "bisque" else a))
    assert ("failure", "changed", "spec.a") in summary(against(old, widget(A, A)))


def negate(flag):
    return not flag


def refuse_empty(text):
    if not text:
        raise ConversionError("it is empty")
    return text


FUELS = fields(a=enum("x", "y")), fields(a=enum("P", "Q"))
SHELVES = fields(a=list_of(SHELF)), fields(a=list_of(fields(name=TEXT, b=TEXT)))
MAP_LIST = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
KEYED = [fields(a=one["properties"]["a"] | MAP_LIST) for one in SHELVES]
PLANTED = {
    "another result": (
        widget(*FUELS, remap("spec.a", {"x": "P", "y": "Q"})),
        widget(*FUELS, remap("spec.a", {"x": "Q", "y": "P"})),
        [("failure", "changed", "spec.a")],
    ),
    "a refusal of what converted": (
        widget(A, A),
        widget(A, A, transform("spec.a", up=refuse_empty)),
        [("failure", "changed", "spec.a"), ("failure", "stash-keys", "spec.a")],
    ),
    "a stashed field leaves the schema": (
        widget(A, fields(a=TEXT, b=TEXT), added("spec.b")),
        widget(A, A),
        [("failure", "stranded", "spec.b")],
    ),
    "a list gets a key": (
        widget(*SHELVES, each("spec.a", added("b"))),
        widget(*KEYED, each("spec.a", added("b"))),
        [("failure", "stash-keys", "spec.a")],
    ),
    "a version is gone": (
        widget(A, A),
        Converter("example.com/Widget", Version("v2")),
        [("failure", "gone", "")],
    ),
}


@pytest.mark.parametrize(("old", "new", "expected"), PLANTED.values(), ids=PLANTED)
def test_a_breaking_change_fails_until_it_is_accepted(old, new, expected):
    outcome = against(old, new)
    assert summary(outcome) == expected, as_text(outcome)
    assert against(old, accepting(new, outcome)).findings == []


def test_an_accepted_change_hides_no_finding_on_another_field():
    def with_flag(schemas):
        return (fields(**one["properties"], lit=BOOLEAN) | {"required": ["lit"]} for one in schemas)

    step, negated = each("spec.a", added("b")), transform("spec.lit", up=negate, down=negate)
    old = widget(*with_flag(SHELVES), step)
    new = widget(*with_flag(KEYED), step, negated, accept=["changed spec.lit"])
    assert summary(against(old, new)) == [("failure", "stash-keys", "spec.a")]


def test_a_value_that_a_rollback_would_not_give_back_is_a_warning():
    newer = fields(a=TEXT, b=TEXT)
    old = widget(A, newer, added("spec.b", keep=False))
    outcome = against(widget(A, newer, added("spec.b")), old)
    assert ("warning", "rollback", "spec.b") in summary(outcome), as_text(outcome)


STRANDED = {
    "removed and added become a move": (
        widget(fields(ventSpeed=INTEGER), VENT, removed("spec.ventSpeed"), added("spec.vent")),
        widget(fields(ventSpeed=INTEGER), VENT, move("spec.ventSpeed", to="spec.vent.speed")),
        [sample("v1", ventSpeed=3), sample("v2", vent={"speed": 3})],
    ),
    "the older version gains the field": (
        widget(*SHELVES, each("spec.a", added("b"))),
        widget(SHELVES[1], SHELVES[1]),
        [sample("v2", a=[{"name": "top", "b": "kept"}])],
    ),
}


@pytest.mark.parametrize(("old", "new", "objects"), STRANDED.values(), ids=STRANDED)
def test_the_recover_that_a_finding_names_opens_the_stash(old, new, objects):
    recover = {"v1": [], "v2": []}
    for finding in (one for one in against(old, new).findings if one.rule == "stranded"):
        version, paths = re.fullmatch(
            r'add to Version\("(.*)"\): recover=(.*)', finding.fix
        ).groups()
        recover[version] += json.loads(paths)
    steps = new.edges[0].steps
    versions = Version("v1", recover=recover["v1"]), Version("v2", *steps, recover=recover["v2"])
    mended = Converter(new.name, *versions, crd=new.crd)
    for obj in objects:
        stored = old.convert(obj, "v1" if obj["apiVersion"].endswith("v2") else "v2")
        assert new.convert(stored, obj["apiVersion"])["spec"] != obj["spec"]
        assert mended.convert(stored, obj["apiVersion"])["spec"] == obj["spec"]
    assert {one.rule for one in against(old, mended).findings} == {"changed"}


def files(steps, kind="Widget", v1="", more=""):
    converter = f"""apiVersion: convsvc/v1
kind: Converter
for: example.com/{kind}
crd: crd.yaml
{more}
versions: [{{name: v1{v1}}}, {{name: v2, steps: [{steps}]}}]
"""
    return {f"{kind}/c.yaml": converter, f"{kind}/crd.yaml": yaml.dump(crd_of(A, B, kind=kind))}


def test_the_command_compares_each_kind_with_its_release(tmp_path):
    step = "move: {path: spec.a, to: spec.b}"
    write(tmp_path / "old", files("removed: spec.a, added: spec.b") | files(step, "Gadget"))
    accept = "accept: [changed spec.b, stranded spec.b, gone v0]"
    write(tmp_path / "new", files(step, more=accept))
    run = convsvc("check", "new", "--against", "old", "--examples", 2, cwd=tmp_path)
    assert (run.returncode, run.stdout.count("  failure [")) == (1, 2), run.stdout + run.stderr
    assert 'Fix: add to the version v1: recover: ["spec.a"]' in run.stdout
    assert "[gone] the release has a converter for example.com/Gadget" in run.stdout

    write(tmp_path / "new", files(step, v1=', recover: ["spec.a"]', more=accept))
    options = CheckOptions(examples=2, against=tmp_path / "old/Widget")
    [outcome] = check_paths([tmp_path / "new"], options)
    assert summary(outcome) == [("warning", "stale", "")]
    assert outcome.tried["released result"] > 0


@pytest.mark.parametrize(("old", "message"), [("Widget", "with itself"), ("empty", "no converter")])
def test_a_comparison_that_could_not_fail_is_refused(tmp_path, old, message):
    write(tmp_path, files("") | {"empty/README.md": ""})
    with pytest.raises(UsageError, match=message):
        list(check_paths([tmp_path], CheckOptions(against=tmp_path / old)))
