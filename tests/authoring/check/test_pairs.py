"""Pairs, and `check --record`."""

from pathlib import Path

import pytest

from convsvc import yaml
from convsvc.authoring.check import recording
from convsvc.authoring.check.findings import CheckOptions
from convsvc.authoring.check.pairs import run_with_pairs
from convsvc.authoring.check.supervisor import check_paths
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


def check(*, record=False):
    [loaded] = load_all(["."])
    checker = checker_for(loaded.converter, examples=0, record=record)
    run_with_pairs(checker, loaded)
    if record:
        recording.record(checker, loaded)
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
        pytest.param([sample()], "fewer than two", id="one document"),
        pytest.param([sample(), sample()], "one version twice", id="one version"),
        pytest.param([sample(), sample("v9")], "the converter lacks", id="unknown version"),
        pytest.param([sample(), "text"], "document 2 is no example.com/Widget", id="no object"),
        pytest.param([sample() | {"kind": "W"}, sample()], "document 1 is no", id="misspelt kind"),
        pytest.param([sample(), sample("v2") | {"metadata": 1}], "metadata", id="bad metadata"),
    ],
)
def test_a_file_that_is_no_pair_is_not_passed_over(documents, problem):
    save("pairs/p.yaml", *documents)
    with pytest.raises(DefinitionError, match=f"pairs/p.yaml: .*{problem}"):
        check()


def test_a_missing_separator_hides_no_expectation():
    wrong, right = (yaml.dump(sample("v2", b=value)) for value in "yx")
    write(Path(), {"pairs/p.yaml": f"{yaml.dump(sample(a='x'))}---\n{wrong}{right}"})
    with pytest.raises(DefinitionError, match="it lacks a ---"):
        check()


def test_converters_share_a_folder_of_pairs_and_a_file_that_is_for_none_of_them_fails():
    gadget = CONVERTER.replace("Widget", "Gadget").replace("crd.yaml", "gadgets.yaml")
    write(Path(), {"g.yaml": gadget, "gadgets.yaml": yaml.dump(CRD).replace("Widget", "Gadget")})
    save("samples/s.yaml", sample(a="x"), sample(a="x") | {"kind": "Gadget"})
    save("pairs/kind.yaml", *(sample(v) | {"kind": "Wdget"} for v in ("v1", "v2")))
    save("pairs/group.yaml", *(sample() | {"apiVersion": f"exmple.com/{v}"} for v in ("v1", "v2")))
    save("pairs/empty.yaml")
    outcomes = list(check_paths(["."], CheckOptions(examples=0, record=True)))
    assert [one.tried["pair"] for one in outcomes[:2]] == [1, 1]
    failed = [one.source for one in outcomes if one.failures]
    assert failed == ["pairs/empty.yaml", "pairs/group.yaml", "pairs/kind.yaml"]
    # The converter that is not checked may own any of them.
    assert not any(one.failures for one in check_paths(["c.yaml"], CheckOptions(examples=0)))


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


def test_a_recorded_pair_that_a_person_has_corrected_stays_and_stops_the_recording():
    save("samples/s.yaml", sample(a="x"))
    check(record=True)
    file = Path("pairs/s.yaml")
    file.write_text(corrected := file.read_text().replace("b: x", "b: other"))
    save("samples/t.yaml", sample(a="y"))
    assert summary(check(record=True)) == [("failure", "pair", "spec.b")]
    assert not Path("pairs/t.yaml").exists()

    Path("c.yaml").write_text(CHANGED)
    assert (check(record=True).findings, file.read_text()) == ([], corrected)


def test_each_sample_gets_a_file_of_its_own():
    save("samples/s.yaml", sample(a="x"), sample(a="y"))
    save("samples/s.2.yaml", sample(a="z"))
    check(record=True)
    assert len([*Path("pairs").iterdir()]) == 3


@pytest.mark.parametrize("samples", [[], [sample(n="x")]], ids=["no sample", "a failure"])
def test_nothing_is_recorded_from(samples):
    save("samples/s.yaml", *samples)
    assert check(record=True).failures
    assert not Path("pairs").exists()


def test_pairs_are_no_converters_though_a_converters_folder_may_have_that_name():
    write(Path(), {"pairs/p.yaml": "kind: Converter", "other/pairs/c.yaml": CONVERTER})
    assert [source.name for source in discover_files(["."])] == ["c.yaml", "other/pairs/c.yaml"]
