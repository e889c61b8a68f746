import codecs
import json
import os
import re
import shlex
import subprocess
import sys
from base64 import b64encode
from pathlib import Path

import pytest

from convsvc.yaml.codec import load, load_all
from tests.support.platforms import needs_linux

DOCS = (Path(__file__).parents[3] / "docs" / "convert.md").read_text()
FILES = {m[2]: m[1] for m in re.finditer(r"```yaml\n(# (\S+)\n.*?)```", DOCS, re.S)}
V1 = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: a}\nspec:\n  image: é # c\n"
V2 = V1.replace("com/v1", "com/v2").replace("image", "imageRef")
OTHER = "apiVersion: v1\nkind:   ConfigMap\ndata: {on: 'no'}\n"


@pytest.fixture(autouse=True)
def converter(tmp_path):
    (tmp_path / "converter.yaml").write_text(FILES["converter.yaml"])


def save(name, text):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def test_the_docs_examples(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    sessions = "".join(re.findall(r"```console\n(.*?)```", DOCS, re.S))
    examples = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", sessions, re.M)
    assert len(examples) == 4
    for line, printed in examples:
        command = [sys.executable, "-m", *shlex.split(line)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.stdout + result.stderr == printed
        assert result.returncode == ("Fix:" in printed)


def test_standard_input_in_any_locale(tmp_path):
    command = [sys.executable, "-m", "convsvc", "convert", "--to=v2", f"--converters={tmp_path}"]
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = subprocess.run(command, input=V1.encode("utf-16"), capture_output=True, env=env)
    assert result.stdout == V2.encode()


@pytest.mark.parametrize(
    "frame",
    [
        pytest.param(
            "# top\n\n---\n---\n@---\n# empty\n--- # next\n" + OTHER + "...\n", id="documents"
        ),
        pytest.param("%YAML 1.1\n---\n@", id="directive"),
        pytest.param("- op: add\n---\njust text\n---\n@---\n@", id="documents that are no objects"),
    ],
)
def test_what_surrounds_an_object_stays(convert, frame):
    assert convert(save("a.yaml", frame.replace("@", V1))) == (0, frame.replace("@", V2), "")


@pytest.mark.parametrize(
    "encode",
    [
        pytest.param(lambda text: text.encode("utf-8-sig"), id="BOM"),
        pytest.param(lambda text: text.replace("\n", "\r\n").encode(), id="CRLF"),
        pytest.param(lambda text: text.replace("\n", "\r").encode(), id="CR"),
        pytest.param(lambda text: text.replace("\n", "\r\n", 2).encode(), id="mixed line ends"),
        pytest.param(lambda text: text.replace("\n", "\r\n").encode("utf-16"), id="PowerShell"),
        pytest.param(lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"), id="UTF-16 BE"),
        pytest.param(lambda text: text.rstrip().encode(), id="no last line end"),
        pytest.param(lambda text: re.sub(r"(?m)^(?=.)", "  ", text).encode(), id="all indented"),
    ],
)
def test_in_place_keeps_how_the_file_was_saved(convert, encode):
    assert convert(save("a.yaml", encode(V1)), "--in-place")[0] == 0
    assert Path("a.yaml").read_bytes() == encode(V2)


def test_in_place_keeps_modes_and_links_and_leaves_other_files_alone(convert):
    save("real/a.yml", V1), save("m/other.yaml", OTHER), save("m/.hidden.yaml", V1)
    Path("real/a.yml").chmod(0o640)
    for name in ("m/link.yaml", "m/twin.yaml"):
        Path(name).symlink_to("../real/a.yml")
    Path("m/loop").symlink_to(".")
    untouched = Path("m/other.yaml").stat().st_ino
    assert convert("m", "-i") == (0, "", "converted 1 object in 1 file to v2\n")
    assert Path("m/link.yaml").is_symlink()
    assert Path("real/a.yml").read_text() == V2
    assert Path("real/a.yml").stat().st_mode & 0o777 == 0o640
    assert Path("m/other.yaml").stat().st_ino == untouched
    assert Path("m/.hidden.yaml").read_text() == V1
    assert [path.name for path in Path("real").iterdir()] == ["a.yml"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("a: 1\n b: [\n", "m/z.yaml:2: ", id="broken"),
        pytest.param("a: 1\n{{- if .x }}\nb: 2\n", "m/z.yaml:2: it is a template", id="Helm"),
        pytest.param(b"a: 1\nb: \xe9\n", "m/z.yaml:2: it is not UTF-8", id="Latin-1"),
        pytest.param(
            f"{OTHER}---\n{V1}  hostPort: hunter2\n",
            "m/z.yaml:5: Widget a, v1 -> v2: spec.hostPort",
            id="refused",
        ),
        pytest.param(V1.replace("com/v1", "com/v9"), "m/z.yaml:1: Widget a", id="unknown version"),
        pytest.param(V1 + "  x: " + "[" * 900 + "]" * 900, "m/z.yaml", id="too deep"),
    ],
)
def test_one_bad_file_stops_all(convert, text, message):
    save("m/a.yaml", V1), save("m/z.yaml", text)
    status, out, err = convert("m", "--in-place")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert err.startswith(f"convsvc: {message}")
    assert "hunter2" not in err
    assert Path("m/a.yaml").read_text() == V1


def test_a_comment_in_json_is_named(convert):
    text = json.dumps(load(V1), indent=2).replace("{\n", "{\n  // a note\n", 1)
    status, _, err = convert(save("a.json", text))
    assert (status, err) == (1, "convsvc: a.json:2: JSON has no comments. Fix: remove it.\n")


def test_a_full_disk_leaves_every_file_as_it_was(convert, monkeypatch):
    save("m/a.yaml", V1), save("m/b.yaml", V1)
    calls = iter([None, OSError(28, "No space left on device")])

    def fsync(descriptor):
        if error := next(calls):
            raise error

    monkeypatch.setattr(os, "fsync", fsync)
    assert convert("m", "-i") == (
        1,
        "",
        "convsvc: m/b.yaml: cannot write it: No space left on device; nothing was written\n",
    )
    assert [path.read_text() for path in Path("m").iterdir()] == [V1, V1]


@pytest.mark.parametrize(
    ("args", "to", "status", "message"),
    [
        pytest.param(["a.yaml"], "v3", 2, "example.com/Widget has v1, v2", id="no such version"),
        pytest.param(["-", "-i"], "v2", 2, "standard input", id="in place on a pipe"),
        pytest.param(["a.yaml", "-i", "-o", "json"], "v2", 2, "-o is for", id="in place as JSON"),
        pytest.param(["b.yaml"], "v2", 2, "b.yaml: cannot read it", id="missing file"),
    ],
)
def test_wrong_usage(convert, args, to, status, message):
    save("a.yaml", V1)
    result = convert(*args, to=to)
    assert result[:2] == (status, "")
    assert message in result[2]


@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [("List", "v1", "v1"), ("WidgetList", "example.com/v1", "example.com/v2")],
)
def test_lists(convert, kind, before, after):
    def text(api_version, item):
        items = [load(item), load(OTHER), load(V2)]
        return json.dumps({"apiVersion": api_version, "items": items, "kind": kind}, indent=3)

    assert convert(save("a.json", text(before, V1))) == (0, text(after, V2), "")


def test_formats(convert):
    save("a.yaml", V1.rstrip()), save("b.json", json.dumps(load(V1))), save("c.yaml", OTHER)
    objects = [load(V2), load(V2), load(OTHER)]
    assert json.loads(convert("a.yaml", "-o", "json")[1]) == load(V2)
    assert convert("b.json", "-o", "yaml")[1].startswith("apiVersion: example.com/v2\n")
    assert load_all(convert("a.yaml", "b.json", "c.yaml")[1]) == objects
    everything = json.loads(convert("a.yaml", "b.json", "c.yaml", "-o", "json")[1])
    assert everything == {"apiVersion": "v1", "kind": "List", "items": objects}


def test_a_stash_is_announced_and_comes_back(convert):
    original = V1 + "  tls:\n  - a: 1\n  - a: 2\n"
    status, _, err = convert(save("a.yaml", original), "-i")
    assert status == 0
    assert (
        "a.yaml:1: Widget a carries a stash (the convsvc/stash annotations) that holds spec.tls"
        in err
    )
    convert("a.yaml", "-i", to="example.com/v1")
    assert Path("a.yaml").read_text() == original


def test_a_stash_with_no_value_is_not_said_to_hold_one(convert):
    head = FILES["converter.yaml"].partition("      - split")[0]
    save("c.yaml", head + "      - added: {path: spec.size, default: 1}\n")
    _, _, err = convert(save("a.yaml", V2), to="v1", converters="c.yaml")
    assert err.endswith("that is needed only to convert back exactly\n")


def test_a_stashed_value_that_the_converter_cannot_place_is_announced(convert):
    head = FILES["converter.yaml"].partition("      - split")[0]
    save("old.yaml", head + "      - added: spec.imageRef\n")
    convert(save("a.yaml", V2), "-i", to="v1", converters="old.yaml")
    status, out, err = convert("a.yaml")
    assert (status, load(out)["spec"]) == (0, {})
    assert "cannot place: v2 spec.imageRef. Fix: list them in that version's `recover`." in err


def test_diff_and_explain_write_nothing(convert):
    status, out, err = convert(save("a.yaml", V1.rstrip()), "--diff", "--explain")
    assert status == 0
    assert out.startswith("--- a.yaml\n+++ a.yaml\n@@")
    assert out.endswith("+  imageRef: é # c\n\\ No newline at end of file\n")
    assert re.search(r"  move\(.spec.image.*\n    -  image: é\n    \+  imageRef: é\n", err)
    assert Path("a.yaml").read_text() == V1.rstrip()


def test_it_says_when_nothing_has_a_converter(convert):
    status, out, err = convert(save("a.yaml", OTHER))
    assert (status, out) == (0, OTHER)
    assert "no object here is of a kind that has a converter (example.com/Widget)" in err


def test_a_layout_that_cannot_be_kept_is_written_afresh_and_prints_stay_out(convert):
    save("c.py", (
        "from convsvc import Converter, Version, transform\n"
        "print('loading')\n"
        "step = transform('spec.b.x', up=lambda x: x + 1, down=lambda x: x - 1)\n"
        "converter = Converter('example.com/Widget', Version('v1'), Version('v2', step))\n"
    ))  # fmt: skip
    # To Kubernetes a merge overwrites the keys above it, so changing `x` there would do nothing.
    status, out, err = convert(
        save("a.yaml", V1 + "  a: &a {x: 1}\n  b:\n    x: 0\n    <<: *a\n"), converters="c.py"
    )
    assert status == 0
    assert load(out)["spec"] == {"image": "é", "a": {"x": 1}, "b": {"x": 2}}
    assert "# c\n" in out
    assert err == "loading\na.yaml:1: written afresh, as its layout could not be kept\n"


def test_an_undecided_converter_fails_and_gives_no_more_than_a_diff(convert):
    save("converter.yaml", FILES["converter.yaml"] + "      - undecided: Is a now b?\n")
    save("a.yaml", f"{V1}---\n{V1}")
    for flags in ([], ["--in-place"], ["--diff"]):
        status, out, err = convert("a.yaml", *flags)
        assert (status, bool(out)) == (1, flags == ["--diff"])
        assert err.count("converter.yaml:12: this is undecided: Is a now b?") == 1
    assert Path("a.yaml").read_text() == f"{V1}---\n{V1}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(V1 + V1, "a.yaml:6: the key apiVersion is on line 1 too", id="no ---"),
        pytest.param(V1 + OTHER, "Fix: put --- between", id="no --- before another kind"),
        pytest.param(f"{V1}\ufeff{V1}", "Fix: put --- between", id="no --- before a BOM"),
        pytest.param(V1 + "  image: b\n", "a.yaml:6: the key image is on line 5", id="a field"),
        pytest.param(json.dumps(load(V1))[:-1] + ', "spec": {}}', "the key spec", id="JSON"),
    ],
)
def test_a_repeated_key_would_drop_something_and_is_refused(convert, text, message):
    status, _, err = convert(save("a.yaml", text), "--in-place")
    assert (status, Path("a.yaml").read_text()) == (1, text)
    assert message in err


def test_a_repeated_key_in_an_object_that_stays_is_left_alone(convert):
    other = OTHER + "data: {} # one kind of mistake\n---\n"
    assert convert(save("a.yaml", other + V1)) == (0, other + V2, "")


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(
            "apiVersion: example.com/v1\nkind: WidgetList\nitems:\n- spec:\n    image: x\n",
            id="items that have the list's version and kind",
        ),
        pytest.param(
            "apiVersion: example.com/v1\nkind: WidgetList\nitems: [{kind: '', spec: {image: x}}]",
            id="an item with an empty kind",
        ),
        pytest.param(
            "kind: List\nitems:\n- " + V1.replace("\n", "\n  ").rstrip() + "\n",
            id="a List with no apiVersion",
        ),
    ],
)
def test_the_items_of_any_list_that_kubectl_reads_are_converted(convert, text):
    expected = text.replace("com/v1", "com/v2").replace("image", "imageRef")
    assert convert(save("a.yaml", text)) == (0, expected, "")
    assert convert("a.yaml", "--check")[0] == 1


def test_files_with_byte_order_marks_may_be_joined(convert):
    assert convert(save("a.yaml", f"\ufeff{V1}---\n\ufeff{V1}")) == (0, f"{V2}---\n{V2}", "")


@pytest.mark.parametrize(
    ("inner", "where"),
    [
        pytest.param([load(V1)], "at spec.inner[0]", id="an object"),
        pytest.param(V1 + "  x: {{ .x }}", "in the text of spec.inner", id="text"),
        pytest.param(json.dumps([json.dumps(load(V1))]), "in the text", id="JSON in JSON"),
        pytest.param(json.dumps({"a": V1}), "in the text", id="YAML in JSON"),
        pytest.param({"data": {"a": b64encode(V1.encode()).decode()}}, "in the text", id="base64"),
        pytest.param(
            {"apiVersion": "example.com/v1", "kind": "WidgetList", "items": [{"spec": {}}]},
            "at spec.inner",
            id="a typed list",
        ),
        pytest.param(f"{V2}---\n{V1.replace('Widget', 'Set')}", None, id="another kind in v1"),
        pytest.param([load(V2), V2], None, id="the target version"),
        pytest.param(load(V1[: V1.index("meta")]) | {"name": "a"}, None, id="a reference"),
    ],
)
def test_a_nested_manifest_is_reported(convert, inner, where):
    text = json.dumps({"apiVersion": "example.com/v1", "kind": "Set", "spec": {"inner": inner}})
    status, out, err = convert(save("a.json", text))
    assert (status, out, convert("a.json", "--check")[0]) == (0, text, int(bool(where)))
    assert (f"a.json:1: Widget in example.com/v1 is nested {where}" in err) == bool(where)
    assert convert("a.json", "--check", "--reviewed", "a.json")[0] == 0


def test_a_full_disk_is_one_line(convert):
    needs_linux("/dev/full")
    line = [sys.executable, "-m", "convsvc", "convert", save("a.yaml", V1), "--to", "v2"]
    with Path("/dev/full").open("wb") as full:
        run = subprocess.run(
            [*line, "--converters", "converter.yaml"], stdout=full, stderr=subprocess.PIPE
        )
    assert (run.returncode, run.stderr) == (
        1,
        b"convsvc: cannot write the output: No space left on device\n",
    )


def test_a_converters_pairs_stay_in_their_versions(convert):
    save("pairs/a.yaml", f"{V1}---\n{V2}"), save("a.yaml", V1)
    assert convert(".", "--in-place") == (0, "", "converted 1 object in 1 file to v2\n")
