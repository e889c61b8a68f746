"""The guide as it is written, the shipped converters, and published CRDs."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from convsvc.plugins.files import read_documents
from convsvc.sandbox.service import LocalService
from convsvc.testing import assert_converts, load_converter
from tests.support.calls import reviewed
from tests.support.schemas import convsvc

ROOT = Path(__file__).parents[2]


def blocks(language):
    guide = (ROOT / "docs/authoring.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", guide, re.DOTALL | re.MULTILINE)


def commands(block):
    for part in block.split("$ convsvc ")[1:]:
        line, _, output = part.partition("\n")
        yield shlex.split(line), output


def assert_prints(args, output, folder):
    run = convsvc(*args, cwd=folder)
    assert run.returncode == 0, run.stdout + run.stderr
    assert re.fullmatch(r"[\d,.]+".join(map(re.escape, output.split("..."))), run.stdout), (
        run.stdout
    )


def test_the_guide_from_new_to_check_to_serve(tmp_path):
    (new,), (check, serve) = map(commands, blocks("console"))
    written, tests = blocks("python")
    converter = tmp_path / "widget/converter.py"
    (tmp_path / "widgets.yaml").write_text(*blocks("yaml"))

    assert_prints(*new, tmp_path)
    assert converter.read_text().endswith(written)
    undecided = convsvc(*check[0], cwd=tmp_path)
    assert (undecided.returncode, undecided.stdout.count("failure [undecided]")) == (1, 1)

    text = converter.read_text()
    for old, replacement in re.findall(r"(?m)((?:^-.*\n)+)\+(.*\n)", *blocks("diff")):
        text = text.replace(re.sub(r"(?m)^-", "", old), replacement)
    converter.write_text(text.replace('        added("spec.retries"),\n', ""))
    assert blocks("text")[0] in convsvc(*check[0], cwd=tmp_path).stdout
    converter.write_text(text)
    assert_prints(*check, tmp_path)

    assert serve[0] == ["serve", "--converters", "widget"]
    with LocalService("--converters", str(converter.parent)) as service:
        [sample] = read_documents(tmp_path / "widget/samples/v1.yaml")
        sample["spec"]["image"] = "nginx"
        [result] = reviewed(service, [sample], "example.com/v2")["response"]["convertedObjects"]
    assert result["spec"]["imageRef"] == "nginx"

    (tmp_path / "widget/test_widget.py").write_text(tests)
    command = [sys.executable, "-m", "pytest", "-q", "widget"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "5 passed" in run.stdout, run.stdout + run.stderr


def test_the_five_shipped_converters_have_pairs_and_pass_strictly():
    run = convsvc("check", ROOT / "converters", "--strict", "--examples", 30)
    assert (run.returncode, run.stdout.count("\nPASSED ")) == (0, 5), run.stdout + run.stderr
    assert run.stdout.count(" pairs;") == 5


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("bigquery-connection", "python"),
        ("compute-routernat", "yaml"),
        ("container-cluster", "python"),
    ],
)
def test_an_upjet_crd_needs_no_edit(corpus, tmp_path, name, form):
    folder = corpus / "upjet-family" / name
    new = convsvc("new", *folder.glob("crd.yaml*"), "--out", tmp_path, "--format", form)
    assert new.returncode == 0, new.stderr
    check = convsvc("check", tmp_path, "--examples", 10)
    assert check.returncode == 0, check.stdout + check.stderr

    converter = load_converter(tmp_path)
    pairs = [line.split() for line in (folder / "pairs.txt").read_text().splitlines()]
    assert pairs
    for pair in pairs:
        [older], [newer] = (read_documents(folder / file) for file in pair)
        # Upstream's example-id annotation names the version.
        assert_converts(converter, older, newer | {"metadata": older["metadata"]})
