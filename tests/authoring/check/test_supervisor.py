"""The command, with converters that misbehave in ways that only another process survives."""

import json

import pytest

from convsvc import yaml
from convsvc.authoring.check import supervisor
from convsvc.authoring.check.findings import CheckOptions
from convsvc.authoring.check.supervisor import check_paths
from tests.support.schemas import TEXT, convsvc, crd_of, fields

CONVERTER = """
import os, random, signal
from convsvc import Converter, Version, transform

def up(text):
    {body}
    return text

steps = [transform({path!r}, up=up)]
converter = Converter("example.com/Widget", Version("v1"), Version("v2", *steps), crd="crd.yaml")
"""


def write(folder, body="pass", path="spec.name", name="converter.py"):
    (folder / "crd.yaml").write_text(yaml.dump(crd_of(fields(name=TEXT), fields(name=TEXT))))
    (folder / name).write_text(CONVERTER.format(body=body, path=path))
    return folder


def failures(folder, **options):
    outcomes = check_paths([folder], CheckOptions(examples=3, **options))
    return [failure for outcome in outcomes for failure in outcome.failures]


FAULTS = {
    "a loop": ("while not text: pass", "stuck", "stuck at converter.py:6"),
    "a loop that no signal ends": (
        "while not text: signal.signal(signal.SIGALRM, signal.SIG_IGN)",
        "stuck",
        "still running",
    ),
    "an exit": ("text or os._exit(3)", "crash", "exit status 3"),
    "a kill": ("text or os.kill(os.getpid(), 9)", "crash", "Killed"),
}


@pytest.mark.parametrize(("body", "rule", "problem"), FAULTS.values(), ids=FAULTS)
def test_a_converter_that_never_returns_is_a_finding_with_its_object(tmp_path, body, rule, problem):
    [failure] = failures(write(tmp_path, body), timeout=1.5)
    assert (failure.rule, failure.example["spec"]) == (rule, {"name": ""})
    assert problem in failure.problem


def test_an_import_that_never_ends_is_a_finding(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "_START_SECONDS", 0.5)
    (tmp_path / "converter.py").write_text("import time; time.sleep(600)")
    [failure] = failures(tmp_path, timeout=0.1)
    assert failure.problem == "the converter's file was still running after 0.6 s"


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("text += str(random.random())", id="a random result"),
        pytest.param("text = ''.join(set(text))", id="the order of a set"),
    ],
)
def test_a_result_that_varies_is_found(tmp_path, body):
    assert failures(write(tmp_path, body))[0].rule == "determinism"


# The process stalls just as its first timer has started, and again at its next message.
STALL = """
import time
from multiprocessing.connection import Connection

def send_late(self, data, send=Connection._send_bytes):
    Connection._send_bytes = send
    time.sleep(0.2)
    send(self, data)

def arm_and_stall(which, seconds, *more, arm=signal.setitimer):
    signal.setitimer, Connection._send_bytes = arm, send_late
    before = arm(which, seconds, *more)
    time.sleep(seconds + 0.2)
    return before

signal.setitimer = arm_and_stall
"""


def test_a_machine_that_stalls_as_the_timer_starts_changes_no_finding(tmp_path):
    file = write(tmp_path, "text += str(random.random())") / "converter.py"
    file.write_text(file.read_text() + STALL)
    assert {one.rule for one in failures(tmp_path, timeout=0.5)} == {"determinism"}


def test_a_finding_outlives_the_process_that_found_it(tmp_path):
    found = failures(write(tmp_path, "text == 'a' and os._exit(3); text += str(random.random())"))
    assert [one.rule for one in found] == ["determinism", "crash"]


def test_a_misspelt_path_is_found_with_its_line(tmp_path):
    [failure] = failures(write(tmp_path, path="spec.nmae"))
    assert failure.rule == "load"
    assert "converter.py:9: " in failure.problem
    assert "did you mean 'name'" in failure.problem


@pytest.mark.parametrize(("kind", "status"), [("widget", 1), ("Widget.", 1), ("Gadget", 0)])
def test_a_sample_with_a_misspelt_kind_is_not_passed_over(tmp_path, kind, status):
    text = "apiVersion: example.com/v1\nkind: {}\nmetadata: {{name: a}}\n"
    converter = "apiVersion: convsvc/v1\nkind: Converter\nfor: example.com/Widget\n"
    (tmp_path / "c.yaml").write_text(
        converter + "accept: [unproven]\nversions: [{name: v1}, {name: v2}]"
    )
    (tmp_path / "a.sample.yaml").write_text(text.format("Widget"))
    (tmp_path / "b.sample.yaml").write_text(text.format(kind))
    run = convsvc("check", ".", cwd=tmp_path)
    assert (run.returncode, "its kind is not example.com/Widget" in run.stdout) == (status, status)


def test_two_converters_for_one_kind_fail(tmp_path):
    [failure] = failures(write(write(tmp_path), name="other.py"))
    assert "converter.py has a converter for example.com/Widget too" in failure.problem


def test_json_is_the_whole_output_and_another_crd_can_be_given(tmp_path):
    write(tmp_path, "print('noise')")
    full = tmp_path / "full.json"
    full.write_text(json.dumps(crd_of(fields(name=TEXT), fields(name=TEXT, more=TEXT))))

    run = convsvc("check", tmp_path, "--crd", full, "--examples", 2, "-o", "json")

    assert (run.returncode, run.stderr) == (1, "")
    report = json.loads(run.stdout)
    [finding] = report["converters"][0]["findings"]
    assert (report["ok"], finding["rule"], finding["path"]) == (False, "coverage", "spec.more")


def test_control_characters_do_not_reach_the_terminal(tmp_path):
    run = convsvc("check", write(tmp_path, r"raise ValueError('\x1b[2J[bold]')"), "--examples", 1)
    assert run.returncode == 1
    assert r"\x1b[2J[bold]" in run.stdout


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        pytest.param(["."], 1, "found no converter in .", id="an empty folder"),
        pytest.param(["absent"], 2, "absent: No such file", id="no such path"),
        pytest.param([".", "--timeout", "soon"], 2, "--timeout: it is not a time", id="bad time"),
        pytest.param([".", "--context", "prod"], 2, "need --live", id="a cluster without --live"),
    ],
)
def test_a_wrong_command_gets_one_line(tmp_path, args, status, message):
    run = convsvc("check", *args, cwd=tmp_path)
    [line] = run.stderr.splitlines()
    assert (run.returncode, run.stdout) == (status, "")
    assert message in line
