import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from convsvc import yaml
from convsvc.authoring.crds import read_crds
from convsvc.authoring.new.folder import draft_all, write_all
from convsvc.errors import ConvsvcError
from convsvc.plugins.files import read_documents
from convsvc.testing import assert_laws, load_converter
from tests.support.folders import write
from tests.support.schemas import (
    BOOLEAN,
    INTEGER,
    TEXT,
    convsvc,
    crd_of,
    described,
    enum,
    fields,
    list_of,
    map_of,
)

ROOT = Path(__file__).parents[3]
SMALL = crd_of(fields(a=list_of(fields(b=TEXT))), fields(a=fields(b=TEXT)))
SMALL_TEXT = yaml.dump(SMALL)
LID = "Whether the lid stays open while the kiln cools."
AWKWARD = [
    '"); raise SystemExit #',
    "{parent}",
    "a.b",
    "two\nlines",
    "back\\slash",
    "it's",
    "no",
    "é🙂",
]


def section(wrapped, **own):
    block = list_of if wrapped else lambda schema: schema
    leaf = block(fields(x=TEXT))
    return fields(
        **dict.fromkeys(AWKWARD, leaf),
        outer=block(fields(inner=leaf, rules=list_of(fields(match=leaf, action=leaf)))),
        **own,
    )


def mechanical():
    older = fields(
        wanted=section(True, index=list_of(INTEGER)),
        initial=section(True),
        mode=enum("read-only", 'say "no"', "yes"),
        ports=list_of(TEXT),
        debug=TEXT,
        soak=TEXT,
        old=fields(inner=fields(lidOpen=described(BOOLEAN, LID))),
        fan=fields(ventSpeed=INTEGER),
        cones=list_of(fields(Size=INTEGER)),
        env=list_of(fields(name=TEXT, value=TEXT)),
    ) | {"required": ["debug"]}
    newer = fields(
        wanted=section(False, index=INTEGER),
        initial=section(False),
        mode=enum("ReadOnly", "SayNo", "Yes"),
        ports=list_of(INTEGER),
        debug={**BOOLEAN, "default": True},
        soakSeconds=INTEGER,
        lidOpen=described(BOOLEAN, LID),
        fan=fields(vent=fields(motor=fields(), speed=INTEGER)),
        cones=list_of(fields(size=INTEGER), minItems=1),
        env=map_of(TEXT),
    )
    newest = fields(**newer["properties"], paused=BOOLEAN)
    # Listed out of order, as controller-gen sorts them.
    return crd_of(newest, older, newer, names=("v1", "v1alpha1", "v1beta1"))


def with_questions():
    long = "aVeryLongName" * 6
    older = fields(**dict.fromkeys(AWKWARD, BOOLEAN), **{long: TEXT})
    newer = fields(**{name: list_of(TEXT) for name in AWKWARD}, **{f"{long}Ref": TEXT})
    return crd_of(older, newer, kind="Gadget")


def new(tmp_path, content, *, name="in.yaml", as_yaml=False, force=False, out="out"):
    file = tmp_path / name
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    write_all(draft_all(read_crds([file]), tmp_path / out, as_yaml=as_yaml), force=force)
    return tmp_path / out


@pytest.mark.parametrize("as_yaml", [False, True], ids=["python", "yaml"])
def test_mechanical_differences_need_no_edit_whatever_the_names(tmp_path, as_yaml):
    out = new(tmp_path, json.dumps(mechanical()), as_yaml=as_yaml)
    converter = load_converter(out)
    assert converter.versions == ("v1alpha1", "v1beta1", "v1")
    assert_laws(converter, out / "samples/v1alpha1.yaml", examples=5)
    spec = {"initial": {name: [{"x": name}] for name in AWKWARD}, "mode": 'say "no"'}
    obj = {"apiVersion": "example.com/v1alpha1", "kind": "Widget", "spec": spec}
    converted = converter.convert(obj, "v1")
    assert converted["spec"] == {"initial": {n: {"x": n} for n in AWKWARD}, "mode": "SayNo"}


def test_steps_that_repeat_are_written_once(tmp_path):
    text = (new(tmp_path, json.dumps(mechanical())) / "converter.py").read_text()
    assert text.count("outer.inner") == 1
    assert '*shared("spec.wanted"),\n        *shared("spec.initial"),' in text


@pytest.mark.parametrize("as_yaml", [False, True], ids=["python", "yaml"])
def test_questions_hold_names_as_text_and_fail_check(tmp_path, as_yaml):
    converter = load_converter(new(tmp_path, json.dumps(with_questions()), as_yaml=as_yaml))
    assert len(converter.undecided) == len(AWKWARD) + 1
    assert f"to spec.{'aVeryLongName' * 6}Ref?" in converter.undecided[0].question
    with pytest.raises(AssertionError, match=r"\[undecided\] Was spec.aVeryLong"):
        assert_laws(converter)


QUESTION = re.compile(r"( *# TODO.*\n(?: *#.*\n)*) *(?:- )?undecided(?:\(\n(?:.*\n)*? {8}\),|.*)\n")
DOUBTFUL = crd_of(
    fields(
        db=fields(port=TEXT, tls=list_of(fields(a=TEXT))),
        timeout=TEXT,
        limits=fields(cpu=TEXT, legacy=list_of(INTEGER)),
        secure=BOOLEAN,
        level={**INTEGER, "enum": [1, 2]},
        fuel=enum("gas", "wood", "woods"),
        owner=fields(apiVersion=TEXT, name=TEXT),
        shelves=list_of(fields(height=INTEGER)),
        minHeat=INTEGER,
        heat=fields(minHeat=INTEGER),
        a=described(TEXT, "The clay."),
        b=described(TEXT, "The glaze."),
    )
    | {"required": ["timeout", "owner"]},
    fields(
        dbConfig=fields(port=INTEGER, tls=fields(a=TEXT)),
        timeout=INTEGER,
        cpu=TEXT,
        secure=enum("Disabled", "Enabled"),
        level=enum("Low", "High"),
        fuel=enum("gas", "wood"),
        owner=fields(apiGroup=TEXT, name=TEXT),
        shelves=list_of(fields(size=fields(height=INTEGER))),
        heat=fields(minHeat=INTEGER),
        a=described(TEXT, "The glaze."),
        b=described(TEXT, "The clay."),
    ),
)


def choices_of(question):
    blocks = re.split(r"(?m)^ *# (?:TODO|or with).*\n", question[1])[1:]
    return [re.sub(r"(?m)^( *)#   ", r"\1", block) for block in blocks]


def answerable(out):
    [file] = out.glob("converter.*")
    imports = r"from convsvc import (\([^)]*\)|.*)"
    return file, re.sub(imports, "from convsvc import *", file.read_text())


@pytest.mark.parametrize("as_yaml", [False, True], ids=["python", "yaml"])
def test_each_suggestion_loads_and_converts_the_sample(tmp_path, as_yaml):
    out = new(tmp_path, json.dumps(DOUBTFUL), as_yaml=as_yaml)
    [sample] = read_documents(out / "samples/v1.yaml")
    file, text = answerable(out)
    questions = list(QUESTION.finditer(text))
    assert len(questions) == len(load_converter(out).undecided) > 8
    for question in questions:
        for choice in choices_of(question):
            file.write_text(text.replace(question[0], choice))
            load_converter(out).convert(sample, "v2")


@pytest.mark.parametrize("as_yaml", [False, True], ids=["python", "yaml"])
def test_the_first_choice_of_each_question_passes_check(tmp_path, as_yaml):
    out = new(tmp_path, json.dumps(DOUBTFUL), as_yaml=as_yaml)
    file, text = answerable(out)
    file.write_text(QUESTION.sub(lambda question: choices_of(question)[0], text))
    converter = load_converter(out)
    assert_laws(converter, out / "samples/v1.yaml", examples=3)
    spec = {"db": {"port": "1"}, "timeout": "1m", "limits": {"cpu": "2"}, "secure": True}
    spec |= {"level": 2, "fuel": "woods", "owner": {"apiVersion": "a.io/v1"}, "minHeat": 3}
    spec |= {"shelves": [{"height": 4}], "a": "red", "b": "ash"}
    older = {"apiVersion": "example.com/v1", "kind": "Widget", "spec": spec}
    assert converter.convert(older, "v2")["spec"] == {
        "dbConfig": {"port": 1},
        "timeout": 60,
        "cpu": "2",
        "secure": "Enabled",
        "level": "High",
        "fuel": "wood",
        "owner": {"apiGroup": "a.io"},
        "heat": {"minHeat": 3},
        "shelves": [{"size": {"height": 4}}],
        "a": "ash",
        "b": "red",
    }


def described_at_length():
    """Its descriptions, which `check` will not see, pair other fields than its names do."""
    older = fields(
        owner=fields(apiVersion=TEXT),
        minHeat=described(INTEGER, "A bound on how warm a firing gets."),
        clay=fields(name=described(TEXT, "What the pots are made of."), grog=BOOLEAN),
        notes=described(TEXT, "words " * 20_000),
    )
    newer = fields(
        owner=fields(apiGroup=TEXT),
        maxPeak=described(INTEGER, "A bound on how warm a firing gets."),
        clayName=described(TEXT, "Unused."),
        grogged=described(list_of(TEXT), "What the pots are made of."),
        notes=older["properties"]["notes"],
    )
    return crd_of(older, newer)


@pytest.mark.parametrize("crd", [DOUBTFUL, described_at_length()], ids=["small", "large"])
def test_the_last_choices_pass_with_the_entries_that_the_questions_give(tmp_path, crd):
    out = new(tmp_path, json.dumps(crd))
    questions = " ".join(step.question for step in load_converter(out).undecided)
    file, text = answerable(out)
    text = QUESTION.sub(lambda question: choices_of(question)[-1], text)
    file.write_text(text)
    with pytest.raises(AssertionError, match=r"\[moved\] v1 -> v2: spec.owner.apiVersion"):
        assert_laws(load_converter(out), examples=0)
    accept = re.findall(r"'(moved .*?)'", questions)
    file.write_text(text.replace("crd=", f"accept={accept}, crd="))
    # The small one has versions that really are narrower.
    assert_laws(load_converter(out), examples=3, strict=crd is not DOUBTFUL)


def test_the_sample_passes_with_an_answer_that_was_not_suggested(tmp_path):
    crd = crd_of(fields(address=TEXT, on=BOOLEAN), fields(host=TEXT, port=INTEGER, on=BOOLEAN))
    out = new(tmp_path, json.dumps(crd))
    file, text = answerable(out)
    text = re.sub(
        r" *added.*\n", "", QUESTION.sub('split("spec.address", "{host}:{port:int}"),', text)
    )
    file.write_text(text)
    assert_laws(load_converter(out), out / "samples/v1.yaml", examples=0)


def test_a_parent_that_a_move_makes_is_never_too_small(tmp_path):
    some = {"minProperties": 1}
    newer = fields(fan=fields(motor=fields(rpm=INTEGER) | some, lit=BOOLEAN) | some)
    out = new(tmp_path, json.dumps(crd_of(fields(fanMotorRpm=INTEGER), newer)))
    assert_laws(load_converter(out), examples=3, strict=True)


def test_a_move_has_its_clue_as_a_comment(tmp_path):
    crd = crd_of(fields(ventSpeed=INTEGER), fields(vent=fields(speed=INTEGER)))
    text = (new(tmp_path, json.dumps(crd)) / "converter.py").read_text()
    assert '# Clue: the same words in the path.\n        move("spec.ventSpeed"' in text


def test_the_patches_of_a_kubebuilder_folder_are_skipped(tmp_path):
    patch = {**SMALL, "spec": {"conversion": {"strategy": "Webhook"}}}
    write(tmp_path, {"bases/a.yaml": SMALL_TEXT, "patches/webhook_in_a.yaml": yaml.dump(patch)})
    assert [one.crd.document for one in read_crds([tmp_path])] == [SMALL]


def test_what_is_written_passes_ruff_and_strict_mypy(tmp_path):
    new(tmp_path, json.dumps(mechanical()), out="out/first")
    new(tmp_path, json.dumps(with_questions()), out="out/second")
    new(tmp_path, json.dumps(DOUBTFUL), out="out/third")
    new(tmp_path, json.dumps(DOUBTFUL), out="out/fourth", as_yaml=True)
    ours = ["--config", ROOT / "pyproject.toml"]
    for command in (
        ["ruff", "check", "--no-cache", *ours],
        ["ruff", "format", "--diff", "--no-cache", *ours],
        ["ruff", "format", "--diff", "--no-cache", "--isolated"],
        ["mypy", "--strict", "--explicit-package-bases", "--follow-imports=silent"],
    ):
        run = subprocess.run(
            [sys.executable, "-m", *command, "."],
            cwd=tmp_path / "out",
            env={"MYPYPATH": str(ROOT)},
            capture_output=True,
            text=True,
        )
        assert run.returncode == 0, run.stdout + run.stderr


ANCHORED = SMALL_TEXT.replace("served: true", "served: &on true", 1).replace("d: true", "d: *on")
SAVED = {
    "BOM": SMALL_TEXT.encode("utf-8-sig"),
    "CRLF": SMALL_TEXT.replace("\n", "\r\n"),
    "UTF-16": SMALL_TEXT.replace("\n", "\r\n").encode("utf-16"),
    "anchors": ANCHORED,
    "comment and empty documents": f"# Generated.\n---\n---\n{SMALL_TEXT}---\n",
    "other kinds": f"apiVersion: v1\nkind: Namespace\n---\n{SMALL_TEXT}",
    "kubectl's List": json.dumps({"kind": "List", "items": [{**SMALL, "status": {"a": 1}}]}),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them(tmp_path, content):
    out = new(tmp_path, content)
    assert 'unwrap("spec.a")' in (out / "converter.py").read_text()
    assert (out / "crd.yaml").read_text() == SMALL_TEXT


BROKEN = {
    "syntax": (SMALL_TEXT.replace("  scope", "\tscope"), r"in.yaml:10: .*tab"),
    "Helm": ("{{- if .Values.crds }}\n" + SMALL_TEXT, r"in.yaml:1: it is a template"),
    "Helm, in quotes": (
        SMALL_TEXT.replace("group: example.com", 'group: "{{ .Values.group }}"'),
        r"in.yaml:6: it is a template",
    ),
    "one version": ("# A\n" + yaml.dump(crd_of(fields())), r"in.yaml:3: .* has one version, v1"),
    "no schema": (SMALL_TEXT.replace("openAPIV3", "x"), r"in.yaml:2: version v1 needs schema"),
    "a bound in quotes": (
        yaml.dump(crd_of(fields(), fields(a={**INTEGER, "minimum": "1"}))),
        r"in.yaml:2: .*v2.* spec.a .*minimum",
    ),
    "a misspelt type": (
        SMALL_TEXT.replace("type: array", "type: Array"),
        r"in.yaml:2: .*v1, spec.a has a type that is none of object, array",
    ),
    "no CRD": ("kind: Pod\n", r"in.yaml: it holds no CustomResourceDefinition"),
    "empty": ("", r"in.yaml: it holds no CustomResourceDefinition"),
    "after a good one": (f"{SMALL_TEXT}---\n[", r"in.yaml:\d+: "),
}


@pytest.mark.parametrize(("content", "message"), BROKEN.values(), ids=BROKEN)
def test_bad_input_names_file_line_and_cause_and_writes_nothing(tmp_path, content, message):
    with pytest.raises(ConvsvcError, match=message):
        new(tmp_path, content)
    assert not (tmp_path / "out").exists()


def test_nothing_is_overwritten_without_force(tmp_path):
    out = new(tmp_path, SMALL_TEXT)
    (out / "converter.py").write_text("mine")
    (out / "crd.yaml").unlink()
    with pytest.raises(ConvsvcError, match=r"converter.py and 2 more.*--force"):
        new(tmp_path, SMALL_TEXT)
    with pytest.raises(ConvsvcError, match="a kind has one converter"):
        new(tmp_path, SMALL_TEXT, as_yaml=True, force=True)
    assert (out / "converter.py").read_text() == "mine"
    assert not (out / "crd.yaml").exists()
    assert "unwrap" in (new(tmp_path, SMALL_TEXT, force=True) / "converter.py").read_text()


def test_a_crd_that_is_in_its_place_stays_as_it_is(tmp_path):
    new(tmp_path, f"# Mine.\n{SMALL_TEXT}", name="crd.yaml", out=".", force=True)
    assert (tmp_path / "crd.yaml").read_text() == f"# Mine.\n{SMALL_TEXT}"
    assert load_converter(tmp_path).crd.document == SMALL


def test_a_large_crd_loses_its_descriptions_but_no_field_of_that_name(tmp_path):
    spec = fields(description={**TEXT, "description": "words " * 20_000})
    out = new(tmp_path, json.dumps(crd_of(spec, spec)))
    assert load_converter(out).crd.schemas["v1"].raw == fields(spec=fields(description=TEXT))


def test_a_folder_and_standard_input_give_a_folder_for_each_crd(tmp_path):
    crds = tmp_path / "crds"
    crds.mkdir()
    (crds / "a.yaml.gz").write_bytes(gzip.compress(SMALL_TEXT.encode()))
    (crds / "b.yml").write_text(yaml.dump(crd_of(fields(), kind="Single")))
    (crds / "deployment.yaml").write_text('{{ include "other" . }}')
    piped = json.dumps(crd_of(fields(), fields(), kind="Piped"))

    run = convsvc("new", crds, "-", "--out", "out", "--format", "yaml", input=piped, cwd=tmp_path)

    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout.splitlines() == [
        "Wrote out/widgets.example.com/converter.yaml: Widget v1 -> v2, 1 step",
        "Wrote out/pipeds.example.com/converter.yaml: Piped v1 -> v2, 0 steps",
        "Skipped 1 CRD with one version.",
        "Next: convsvc check out",
    ]
