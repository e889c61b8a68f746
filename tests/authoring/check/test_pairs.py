"""Pairs, and `check --record`."""

from pathlib import Path

import pytest

from convsvc import yaml
from convsvc.authoring.check.pairs import run_with_pairs
from convsvc.errors import DefinitionError
from convsvc.plugins.discovery import discover_files
from convsvc.plugins.loading import load_all
from tests.support.checking import checker_for, sample, summary
from tests.support.folders import write
from tests.support.schemas import INTEGER, TEXT, convsvc, crd_of, fields

CRD = crd_of(fields(a=TEXT, n=TEXT), fields(b=TEXT, n=INTEGER, size={**INTEGER, "default": 3}))
CONVERTER = """apiVersion: convsvc/v1
kind: Converter
for: example.com/Widget
crd: crd.yaml
accept: [refused spec.n]
versions:
  - name: v1
  - name: v2
    steps:
      - move: {path: spec.a, to: spec.b}
      - retype: {path: spec.n, old: str, new: int}
      - added: spec.size
"""
CHANGED = CONVERTER + "      - remap: {path: spec.b, values: {x: other}}\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"c.yaml": CONVERTER, "crd.yaml": yaml.dump(CRD)})


def save(name, *objects):
    write(Path(), {name: "---\n".join(map(yaml.dump, objects))})


def check(*, alone=True, **options):
    [loaded] = load_all(["."])
    checker = checker_for(loaded.converter, examples=0, **options)
    run_with_pairs(checker, loaded, alone=alone)
    return checker.outcome


@pytest.mark.parametrize(
    ("given", "expected", "path"),
    [
        pytest.param(sample(a="x"), sample("v2", b="x"), None, id="right"),
        pytest.param(sample(a="x"), sample("v2", b="x", size=3), None, id="a default"),
        pytest.param(sample("v2", b="x", size=5), sample(a="x"), None, id="a stash"),
        pytest.param(sample(cut=1), sample("v2", cut=1), None, id="a field that crd= leaves out"),
        pytest.param(sample(a="x"), sample("v2", b="y"), "spec.b", id="another value"),
        pytest.param(sample(a="x"), sample("v2"), "spec.b", id="a field too many"),
        pytest.param(sample(b="x"), sample("v2", b="x"), "spec.b", id="a field that v1 prunes"),
        pytest.param(sample(), sample("v2", bb="x"), "spec.bb", id="a misspelt expectation"),
        pytest.param(sample(n="x"), sample("v2", n=1), "spec.n", id="a refusal"),
    ],
)
def test_the_first_document_must_convert_to_the_others(given, expected, path):
    save("pairs/p.yaml", given, expected)
    found = [(one.path, one.seen_in) for one in check().failures if one.rule == "pair"]
    assert found == ([(path, ["pairs/p.yaml"])] if path else [])


@pytest.mark.parametrize(
    ("documents", "problem"),
    [
        pytest.param([], "fewer than two", id="empty"),
        pytest.param([sample()], "fewer than two", id="one document"),
        pytest.param([sample(), sample()], "one version twice", id="one version"),
        pytest.param([sample(), sample("v9")], "the converter lacks", id="unknown version"),
        pytest.param([sample(), "text"], "document 2 is no example.com/Widget", id="no object"),
        pytest.param([sample() | {"kind": "Wdget"}] * 2, "document 1 is no", id="misspelt kind"),
        pytest.param([sample(), sample("v2") | {"metadata": 1}], "metadata", id="bad metadata"),
    ],
)
def test_a_file_that_is_no_pair_is_not_passed_over(documents, problem):
    save("pairs/p.yaml", *documents)
    with pytest.raises(DefinitionError, match=f"pairs/p.yaml: .*{problem}"):
        check()


def test_beside_another_converter_the_pairs_of_other_kinds_are_left_to_it():
    save("pairs/gadget.yaml", *(sample(v) | {"kind": "Gadget"} for v in ("v1", "v2")))
    save("pairs/widget.yaml", sample(a="x"), sample("v2"))
    assert summary(check(alone=False)) == [("failure", "pair", "spec.b")]


def test_a_recorded_pair_pins_the_result_until_it_is_recorded_again():
    save("samples/s.yaml", sample(a="x"), sample("v2", b="y", size=5))
    run = convsvc("check", ".", "--record", "--strict", "--examples", 0)
    assert (run.returncode, run.stdout.count("  Wrote pairs/s.")) == (0, 2), run.stdout + run.stderr
    assert yaml.load_all(Path("pairs/s.yaml").read_text()) == [sample(a="x"), sample("v2", b="x")]
    assert "convsvc/stash" not in Path("pairs/s.2.yaml").read_text()
    assert check(record=True).notes == []

    Path("c.yaml").write_text(CHANGED)
    assert summary(check()) == [("failure", "pair", "spec.b")]
    outcome = check(record=True)
    assert (outcome.findings, len(outcome.notes)) == ([], 1)
    assert outcome.notes[0].startswith("Rewrote pairs/s.yaml")


def test_a_recording_keeps_a_pair_that_a_person_wrote():
    save("samples/s.yaml", sample(a="x"))
    save("pairs/s.yaml", sample(a="x"), sample("v2", b="meant"))
    assert summary(check(record=True)) == [("failure", "pair", "spec.b")]


@pytest.mark.parametrize("samples", [[], [sample(n="x")]], ids=["no sample", "a failure"])
def test_nothing_is_recorded_from(samples):
    save("samples/s.yaml", *samples)
    assert check(record=True).failures
    assert not Path("pairs").exists()


def test_pairs_are_no_converters_though_a_converters_folder_may_have_that_name():
    write(Path(), {"pairs/p.yaml": "kind: Converter", "other/pairs/c.yaml": CONVERTER})
    assert [source.name for source in discover_files(["."])] == ["c.yaml", "other/pairs/c.yaml"]
