"""The benchmark's own logic. Its Go programs take a minute to build, and are not run here."""

import subprocess
import sys
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest

from benchmarks import objects
from benchmarks.__main__ import CASES, PAGE
from benchmarks.harness import Load, in_turns, require_same
from benchmarks.page import write_page
from benchmarks.results import Row, Target, compared, figure, results_table
from convsvc.errors import ConvsvcError
from tests.support.platforms import needs_linux


def test_subnetworks_are_all_different_and_about_4_kb():
    workload = objects.subnetworks(50)
    assert len({str(each["spec"]) for each in workload.objects}) == 50
    assert all(each["metadata"]["managedFields"] for each in workload.objects)
    assert 3_800 < len(objects.review(workload.objects, workload.to)) / 50 < 4_200


def test_a_review_of_a_small_subnetwork_has_0_8_kb_and_a_field_to_convert():
    workload = objects.small_subnetworks(50)
    assert workload.size == "0.8 kB"
    assert all(len(each["spec"]["forProvider"]["logConfig"]) == 1 for each in workload.objects)


def test_who_goes_first_alternates_and_results_keep_their_sides():
    clock = iter(range(6))
    rounds = in_turns(3, lambda: f"a{next(clock)}", lambda: f"b{next(clock)}")
    assert rounds == [("a0", "b1"), ("a3", "b2"), ("a4", "b5")]


def test_answers_may_differ_in_the_stash_alone():
    plain = {"kind": "Widget", "metadata": {"name": "a"}, "spec": {"on": True}}
    stashed = {**plain, "metadata": {"name": "a", "annotations": {"convsvc/stash": "{}"}}}
    require_same([stashed], [plain])
    with pytest.raises(ConvsvcError, match="Widget a differently"):
        require_same([stashed], [{**plain, "spec": {"on": 1}}])


@pytest.mark.parametrize(
    ("target", "wanted", "met"),
    [
        pytest.param(Target("at most", 0.5, of_go=True), "at most 0.5 of Go", "yes", id="ratio"),
        pytest.param(Target("at least", 1, of_go=True), "at least 1 of Go", "no", id="at least"),
        pytest.param(Target("at most", 2), "at most 2 ms", "no", id="absolute"),
        pytest.param(None, "", "", id="no target"),
    ],
)
def test_a_ratio_is_the_median_of_each_rounds_own(target, wanted, met):
    (_, line) = results_table([Row("small", "ms", [1, 3, 8], [2, 12, 4], target)])
    figures = ["3.00 ms (1.00 to 8.00)", "4.00 ms (2.00 to 12.0)", "0.50 (0.25 to 2.00)"]
    assert line == ["small", *figures, wanted, met]


@pytest.mark.parametrize(
    ("value", "text"), [(0, "0.00"), (0.456, "0.46"), (12.34, "12.3"), (12345, "12,300")]
)
def test_figures_have_three_digits(value, text):
    assert figure(value) == text


def test_writing_replaces_only_the_results(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text(PAGE.read_text())
    loads = [(Load(400, 1, 0, 0, 0, cpu=0.001, pss=90), Load(100, 1, 0, 0, 0, cpu=0.002, pss=9))]
    row = compared("a < b", "calls/s", loads, lambda load: load.calls, Target("at least", 1, True))

    write_page(page, [row], "First run.")
    write_page(page, [row], "Second run.")

    text = page.read_text()
    assert "First run." not in text
    assert "Second run." in text
    assert text.partition("## Running it")[2] == PAGE.read_text().partition("## Running it")[2]
    plot = [node.text for node in ElementTree.parse(tmp_path / "performance.svg").iter()]
    assert {"a < b", "0.25"} <= set(plot)  # Four times the calls is a quarter of the time.


def test_the_method_names_every_case():
    method = (PAGE.parents[1] / "benchmarks/README.md").read_text()
    assert [name for name in CASES if f"`{name}`" not in method] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--write", "--case", "start"], "cannot go with --case"),
        (["--corpus", "nowhere"], "needs crd.yaml"),
    ],
)
def test_wrong_usage_is_named(arguments, message):
    needs_linux("PSS")
    command = [sys.executable, "-m", "benchmarks", *arguments]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 2
    assert message in result.stderr
