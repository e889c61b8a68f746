"""Runs the examples of converters.md and steps.md, and of the shipped converters' READMEs."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from convsvc.engine.steps import STEPS
from convsvc.plugins.loading import load_all
from convsvc.yaml.codec import load
from tests.support.folders import write

ROOT = Path(__file__).parents[2]
PAGE = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("converters", "steps"))
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
STEP_ROWS = re.findall(r"^\| `(.*)`<br>`(.*)` \| `(.*)` \| `(.*)` \|( ✓)? \|$", PAGE, re.MULTILINE)
FILES = {text.split()[1]: text for language, text in BLOCKS if language != "console"}


def run(command, cwd):
    return subprocess.run(
        [sys.executable, "-m", *shlex.split(command)],
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )


def test_the_commands_print_what_the_page_shows(tmp_path):
    for language, text in BLOCKS:
        if language != "console":
            write(tmp_path, {text.split()[1]: text})
            continue
        command, _, shown = text.removeprefix("$ ").partition("\n")
        printed = run(command, tmp_path).stdout.replace(f"{tmp_path}/", "")
        pattern = re.escape(shown).replace(re.escape("...\n"), ".*")
        assert re.fullmatch(pattern, printed, re.DOTALL), f"{command} printed:\n{printed}"


def test_the_yaml_converter_is_the_python_one(tmp_path):
    write(tmp_path, FILES)
    [in_python], [in_yaml] = (load_all([tmp_path / f]) for f in ("widgets", "widgets-in-yaml"))
    assert repr(in_yaml.converter.edges) == repr(in_python.converter.edges)


def test_each_step_has_an_example():
    assert len(STEP_ROWS) == PAGE.count("<br>")
    assert {row[0].partition("(")[0] for row in STEP_ROWS} == set(STEPS)


@pytest.mark.parametrize("row", STEP_ROWS, ids=lambda row: row[0].partition("(")[0])
def test_a_step_in_both_forms(tmp_path, row):
    python, yaml, before, after, stashed = row
    versions = f"versions:\n- name: v1\n- name: v2\n  steps:\n  - {yaml}"
    step = f'Converter("example.com/A", Version("v1"), Version("v2", {python}))'
    write(
        tmp_path,
        {
            "_case.py": FILES["_case.py"],
            "a.py": f"from convsvc import *\nfrom _case import *\nconverter = {step}",
            "a.yaml": f"apiVersion: convsvc/v1\nkind: Converter\nfor: example.com/A\n{versions}",
        },
    )
    older = {"apiVersion": "example.com/v1", "kind": "A", "metadata": {}, "spec": load(before)}
    for file in ("a.py", "a.yaml"):
        [loaded] = load_all([tmp_path / file])
        newer = loaded.converter.convert(older, "v2")
        assert newer["spec"] == load(after)
        assert bool(newer["metadata"]) == bool(stashed)
        assert loaded.converter.convert(newer, "v1") == older


def test_the_recipes(tmp_path):
    write(tmp_path, FILES)
    converter = load_all([tmp_path / "recipes"])[0].converter
    rows = re.findall(r"^\| `(.*)` \| `(.*)` \| (yes|no) \|$", PAGE, re.MULTILINE)
    assert rows
    for before, after, stashed in rows:
        older = {"apiVersion": "example.com/v1", "kind": "Build", "spec": load(before)}
        older["metadata"] = {"name": "a", "namespace": "ci"}
        newer = converter.convert(older, "v2")
        assert (newer["spec"], "annotations" in newer["metadata"]) == (
            load(after),
            stashed == "yes",
        )
        assert converter.convert(newer, "v1") == older


def test_how_yaml_is_read():
    section = PAGE.partition("## How YAML is read")[2]
    rows = re.findall(r"^\| `(.*)` \| `(.*)` \|$", section, re.MULTILINE)
    assert rows
    assert [json.dumps(load(text)) for text, _ in rows] == [value for _, value in rows]


@pytest.mark.parametrize(
    "readme", sorted(ROOT.glob("converters/*/README.md")), ids=lambda path: path.parent.name
)
def test_the_command_in_a_shipped_readme(readme):
    [(command, version)] = re.findall(r"^    (convsvc .* --to (\w+) .*)", readme.read_text(), re.M)
    result = run(command, ROOT)
    assert result.returncode == 0, result.stdout
    assert re.search(f"^apiVersion: .*/{version}$", result.stdout, re.MULTILINE)
