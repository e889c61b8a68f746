import inspect
import json
import re
from pathlib import Path

import jsonschema_rs
import pytest

import convsvc as c
from convsvc.engine.steps import STEPS
from convsvc.errors import DefinitionError
from convsvc.plugins.discovery import bundled_folder
from convsvc.plugins.loading import load_all
from convsvc.plugins.yaml_model import CONVERTER
from convsvc.yaml.codec import load
from tests.plugins.frozen._case import lower, upper
from tests.support.folders import write

FROZEN = Path(__file__).parent / "frozen" / "converter-v1.yaml"
PUBLISHED = json.loads((Path(__file__).parents[2] / "docs/converter.schema.json").read_text())
HEAD = "apiVersion: convsvc/v1\nkind: Converter\nfor: example.com/Widget\n"
VERSIONS = "versions:\n- name: v1\n- name: v2\n"


def with_steps(text):
    """A converter whose second step starts on line 9."""
    return HEAD + VERSIONS + "  steps:\n  - unwrap: spec.tls\n  - " + text + "\n"


def failure(folder, text):
    write(folder, {"c.yaml": text})
    with pytest.raises(DefinitionError) as caught:
        load_all([folder])
    return str(caught.value).replace(f"{folder}/", "")


def test_the_frozen_sample_means_what_this_python_does():
    [loaded] = load_all([FROZEN])
    python = c.Converter(
        "example.com/Widget",
        c.Version("v1"),
        c.Version(
            "v2",
            c.move("spec.a", to="spec.b", back=False),
            c.added("spec.c"),
            c.added("spec.d", default={"size": 1}, keep=False),
            c.removed("spec.e", default=None),
            c.unwrap("spec.f"),
            c.wrap("spec.g"),
            c.remap("spec.h", {"low": "Low", 1: "One", "2": "Two"}),
            c.remap("spec.hh", {True: "On"}),
            c.retype("spec.i", "str", "int"),
            c.duration("spec.j", "go", "seconds"),
            c.scale("spec.k", 0.01),
            c.quantity("spec.l", "Mi"),
            c.explode("spec.m", ";"),
            c.implode("spec.nn", " "),
            c.split("spec.o", "{host}:{port:int}"),
            c.join("spec.p", "{user}@{domain}"),
            c.to_map("spec.q", key="name", value="value"),
            c.to_list("spec.r", key="name", value="value"),
            c.parse("spec.s", "yaml"),
            c.embed("spec.t", "json"),
        ),
        c.Version(
            "v2beta1",
            c.each("spec.u", c.each("v", c.added("w"), key="name"), key=["name", "zone"]),
            c.transform("spec.x", up=upper, down=lower),
            c.undecided("Is spec.z gone?"),
            after="v1",
        ),
    )
    assert repr(loaded.converter.edges) == repr(python.edges)
    obj = {"apiVersion": "example.com/v1", "kind": "Widget", "spec": {"x": "abc"}}
    assert loaded.converter.convert(obj, "v2beta1")["spec"] == {"x": "ABC"}


def test_the_published_schema_has_not_drifted():
    command = "python -m convsvc.plugins.yaml_model > docs/converter.schema.json"
    assert CONVERTER == PUBLISHED, f"run: {command}"


def test_the_published_schema_has_each_argument_of_each_step():
    for name, function in STEPS.items():
        arguments = PUBLISHED["$defs"]["Step"]["properties"][name]["properties"]
        assert list(arguments) == list(inspect.signature(function).parameters)


@pytest.mark.parametrize("path", [FROZEN, bundled_folder() / "profilerecording/converter.yaml"])
def test_the_published_schema_accepts(path):
    jsonschema_rs.validate(PUBLISHED, load(path.read_text()))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("mvoe: {path: a, to: b}", "9: there is no step 'mvoe'; did you mean 'move'?"),
        ("move:\n      path: a\n      too: b", "11: move has no 'too'; did you mean 'to'?"),
        ("move: {path: a}", "9: move needs 'to'"),
        ("move: a", "9: move must be a mapping, not a string; its keys are among: path, to, back"),
        (
            "move:\n    path: a\n    to: b",
            "10: 'path' stands beside 'move'. Fix: indent it further",
        ),
        ("unwrap", "9: a step must be a mapping, not a string; its keys are among: move, added"),
        ("unwrap:", "9: unwrap must be text or a mapping, not null; its keys are among: path"),
        ("wrap: a\n    added: b", "9: each entry of steps holds one step"),
        ("{}", "9: each entry of steps holds one step"),
        (
            "move: {path: a, to: no}",
            "9: move.to must be text, not a boolean. Fix: put it in quotes",
        ),
        ("split:\n      path: a\n      pattern: {b}", "11: split.pattern must be text, not an obj"),
        ("scale: {path: a, factor: '2'}", "9: scale.factor must be a number, not a string"),
        ("parse: {path: a, format: yml}", "9: parse.format must be 'yaml' or 'json', not 'yml'"),
        ("remap: {path: a, values: {b: [c]}}", "9: remap.values.b must be text or a number or"),
        ("transform: {up: upper}", "9: transform.up needs a function, as file.py:name"),
        ("each: {path: a, steps: {added: b}}", "9: each.steps must be a list, not an object. Fix"),
        ("each:\n      path: a\n      steps:\n      - aded: b", "12: there is no step 'aded'; did"),
    ],
)
def test_a_step_of_the_wrong_shape_fails_here_and_in_an_editor(tmp_path, step, message):
    assert failure(tmp_path, with_steps(step)).startswith(f"c.yaml:{message}")
    assert not jsonschema_rs.is_valid(PUBLISHED, load(with_steps(step)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_steps("wrap: a..b"), r"c.yaml:9: .*a\.\.b"),
        (with_steps("wrap: metadata.name"), "c.yaml:9: .*cannot change metadata.name"),
        (with_steps("remap: {path: a, values: {on: b}}"), "c.yaml:9: YAML reads on as a boolean"),
        (with_steps("added: {path: a, default: no}"), "c.yaml:9: YAML reads no as a boolean"),
        (with_steps("wrap: a\n  steps: []"), "c.yaml:10: 'steps' is given twice"),
        (with_steps("wrap: [a"), "c.yaml:10: did not find expected .* from line 9"),
        (with_steps("transform: {up: '_no.py:f'}"), "c.yaml:9: there is no file _no.py"),
        (with_steps("transform: {up: '_f.py:uper'}"), "c.yaml:9: .*did you mean 'upper'"),
        (with_steps("transform: {up: '_bad.py:f'}"), "_bad.py:1: ZeroDivisionError"),
        (HEAD + VERSIONS + "  step: []", "c.yaml:7: a version has no 'step'; did you mean 'steps'"),
        (HEAD + VERSIONS + "  recover: spec.a", "c.yaml:7: recover must be a list, not a string"),
        (HEAD + VERSIONS + "  recover: [kind]", "c.yaml:6: recover= cannot name 'kind'"),
        (HEAD + VERSIONS + "- name: v1", "c.yaml:7: the version v1 is listed twice"),
        (HEAD + VERSIONS + "- name: V3", "c.yaml:7: 'V3' is not a version name"),
        (HEAD + "versions: [v1, v2]", "c.yaml:4: a version must be a mapping"),
        (HEAD + "versions: []", "c.yaml:4: versions needs at least one entry"),
        (HEAD, "c.yaml:1: the converter needs 'versions'"),
        (HEAD.replace("example.com/", "") + VERSIONS, "c.yaml:3: 'Widget' is not a group and kind"),
        (HEAD.replace("/v1", "/v2") + "spec: {}", "c.yaml:1: .*needs a newer convsvc"),
        (HEAD.replace("ter", "tor") + VERSIONS, "c.yaml:2: kind must be 'Converter'"),
        (HEAD + "crd: gone.yaml\n" + VERSIONS, "c.yaml:4: there is no CRD file gone.yaml"),
        (HEAD + "crd: bad.yaml\n" + VERSIONS, "bad.yaml:2: "),
        ("a: 1\n---\n---\n" + HEAD + "version: []", "c.yaml:7: .*did you mean 'versions'"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_other_mistakes(tmp_path, text, message):
    files = {"_f.py": "def upper(text): ...", "_bad.py": "1 / 0", "bad.yaml": "a: 1\n b: 2"}
    write(tmp_path, files)
    assert re.match(message, failure(tmp_path, text))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (("spec.recorder", "spec.recorder.name"), "c.yaml:10: .*has no spec.recorder.name"),
        (("name: v1alpha1", "name: v1alpha2"), "c.yaml:7: .*did you mean 'v1alpha1'"),
    ],
)
def test_the_crd_checks_paths_and_versions(tmp_path, wrong, message):
    shipped = bundled_folder() / "profilerecording"
    write(tmp_path, {"crd.yaml": (shipped / "crd.yaml").read_text()})
    text = (shipped / "converter.yaml").read_text().replace(*wrong)
    assert re.match(message, failure(tmp_path, text))


def test_recover_restores_what_an_earlier_revision_stashed(tmp_path):
    first = c.Converter("example.com/Widget", c.Version("v1"), c.Version("v2", c.added("spec.b")))
    obj = {"apiVersion": "example.com/v2", "kind": "Widget", "spec": {"b": 1}}
    steps = "  steps:\n  - move: {path: spec.a, to: spec.b}\n"
    for recover, spec in (("", {}), ("  recover:\n", {}), ("  recover: [spec.b]\n", {"b": 1})):
        write(tmp_path, {"c.yaml": HEAD + VERSIONS + steps + recover})
        [loaded] = load_all([tmp_path])
        assert loaded.converter.convert(first.convert(obj, "v1"), "v2")["spec"] == spec


def test_converters_among_other_documents(tmp_path):
    theirs = "apiVersion: example.com/v1\nkind: Converter\nspec: {}\n"
    documents = [HEAD + VERSIONS, theirs, "- 1\n", HEAD.replace("Widget", "Gadget") + VERSIONS]
    write(tmp_path, {"all.yaml": "---\n".join(documents)})
    assert [one.converter.kind for one in load_all([tmp_path])] == ["Widget", "Gadget"]
