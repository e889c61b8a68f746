import random
from pathlib import Path

import psutil
import pytest
import typer

from convsvc.cli.app import build
from convsvc.cli.start import plain_flags
from convsvc.errors import UsageError
from convsvc.sandbox.service import LocalService
from convsvc.server.settings import Settings
from tests.support.platforms import needs_linux

SERVE = typer.main.get_command(build(["serve"])).commands["serve"]
OPTIONS = SERVE.params


@pytest.mark.parametrize(
    ("flags", "environment", "field", "expected"),
    [
        pytest.param({"timeout": "1m30s"}, {}, "timeout", 90, id="Go duration"),
        pytest.param({"timeout": "0.5"}, {}, "timeout", 0.5, id="seconds"),
        pytest.param({}, {"CONVSVC_TIMEOUT": "250ms"}, "timeout", 0.25, id="variable"),
        pytest.param({"port": "0"}, {"CONVSVC_PORT": "2"}, "port", 0, id="flag wins"),
        pytest.param({}, {"CONVSVC_PORT": "tcp://10.0.0.1:443"}, "port", 9443, id="service link"),
        pytest.param({}, {"CONVSVC_PORT": ""}, "port", 9443, id="empty variable"),
        pytest.param({"bundled": False}, {"CONVSVC_BUNDLED": "true"}, "bundled", True, id="switch"),
        pytest.param(
            {"service": "a/b"},
            {"CONVSVC_WIRE": "a.b.c, d.e.f"},
            "wire",
            ("a.b.c", "d.e.f"),
            id="list",
        ),
        pytest.param({}, {"CONVSVC_CONVERTERS": "a b:c"}, "converters", (Path("a b"), Path("c"))),
        pytest.param({"worker_memory": "1.5Gi"}, {}, "worker_memory", 3 * 2**29, id="quantity"),
        pytest.param({"log_level": "DEBUG"}, {}, "log_level", "debug", id="capitals"),
    ],
)
def test_reading(flags, environment, field, expected):
    assert getattr(Settings.read(flags, environment), field) == expected


@pytest.mark.parametrize(
    ("flags", "environment", "start"),
    [
        ({"timeout": "soon"}, {}, "--timeout is 'soon': it is not a time"),
        ({"timeout": "0"}, {}, "--timeout is '0': it must be greater than 0"),
        ({"timeout": "nan"}, {}, "--timeout is 'nan': it is not a time"),
        ({}, {"CONVSVC_OPS_PORT": "70000"}, "CONVSVC_OPS_PORT is '70000': it must be less than"),
        ({"workers": "0"}, {}, "--workers is '0'"),
        ({"workers": "1.5"}, {}, "--workers is '1.5': it must be a whole number"),
        ({"cpu_limit": "inf"}, {}, "--cpu-limit is 'inf': it must be a finite number"),
        ({"log_format": "xml"}, {}, "--log-format is 'xml': it must be 'auto', 'json' or 'text'"),
        ({"worker_memory": "512"}, {}, "--worker-memory is '512': it is not a size of 64Mi"),
        ({"quarantine": ["a.b/Kind"]}, {}, "--quarantine is 'a.b/Kind': it is not GROUP/VERSION/"),
        ({}, {"CONVSVC_BUNDLED": "per\nhaps"}, r"CONVSVC_BUNDLED is 'per\nhaps'"),
    ],
)
def test_a_wrong_setting_is_one_line_that_names_it(flags, environment, start):
    with pytest.raises(UsageError) as raised:
        Settings.read(flags, environment)
    assert str(raised.value).startswith(start)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"service": "convsvc"}, "NS/NAME"),
        ({"service": "a/b:70000"}, "NS/NAME"),
        ({"wire": ["widgets.example.com"]}, "--wire needs --service"),
        ({"cert_secret": "a"}, "--cert-secret needs --service"),
        ({"service": "a/b", "cert_secret": "a/c"}, "name alone"),
        ({"service": "a/b", "cert_secret": "c", "cert_dir": "d"}, "give one"),
        ({"service": "a/b", "wire": ["widgets"]}, "full name"),
        ({"canary_period": "nan"}, "--canary-period"),
        ({"canary_period": "10ms"}, "--canary-period"),
        ({"ca_lifetime": "3600"}, "--ca-lifetime"),
        ({"ca_lifetime": "900000h"}, "--ca-lifetime"),
        ({"stash_format": "3"}, "--stash-format is '3': it must be '2'"),
    ],
)
def test_wrong_settings_for_a_cluster(flags, words):
    with pytest.raises(UsageError, match=words):
        Settings.read(flags, {})


def test_a_preflight_takes_the_flags_of_a_pod_without_its_service():
    assert Settings.read({"preflight": True, "wire": ["widgets.example.com"]}, {}).wire


def test_the_help_has_each_setting_and_its_true_default():
    assert {option.name for option in OPTIONS} == set(vars(Settings()))
    shown = {o.name: o.show_default for o in OPTIONS if isinstance(o.show_default, str)}
    assert {"timeout": "2s", "port": "9443", "worker_memory": "512Mi"}.items() <= shown.items()
    assert Settings.read(shown, {}) == Settings()
    assert (Settings().timeout, Settings().ca_overlap) == (2, 600)


def test_the_manual_has_each_flag():
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    assert [option.opts[0] for option in OPTIONS if f"`{option.opts[0]}" not in manual] == []


@pytest.mark.parametrize(("limit", "workers"), [("", 2), ("0.1", 2), ("3.5", 4), ("64", 8)])
def test_workers_follow_the_cpu_limit(limit, workers):
    assert Settings.read({}, {"CONVSVC_CPU_LIMIT": limit}).worker_count == workers
    assert Settings.read({"workers": "1"}, {"CONVSVC_CPU_LIMIT": limit}).worker_count == 1


def test_flags_that_are_read_without_typer_are_read_as_typer_does():
    pick, flags, taken = random.Random(0), [option.opts[0] for option in OPTIONS], 0
    for _ in range(1000):
        arguments = []
        for flag in pick.choices([*pick.sample(flags, 3), "--tim"], [5, 5, 5, 1], k=3):
            value = pick.choice(["a", "a=b", "1 2", "-1", "--bundled", "--"])
            arguments += pick.choice([[flag], [flag, value], [flag, value], [f"{flag}={value}"]])
        if (ours := plain_flags(arguments)) is not None:
            taken += 1
            theirs = SERVE.make_context("serve", arguments.copy()).params
            plain = {tuple: list, type(Path()): str}
            given = {k: plain.get(type(v), lambda v: v)(v) for k, v in theirs.items() if v}
            assert ours == given, arguments
    assert 200 < taken < 800


def test_the_front_and_the_supervisor_start_without_pydantic_and_yaml():
    needs_linux("a process's mapped files")
    with LocalService("--bundled") as service:
        front = psutil.Process(service.process.pid)
        [supervisor] = front.children()
        [fork_server] = supervisor.children()
        files = [str(process.memory_maps()) for process in (front, supervisor, fork_server)]
    assert ["pydantic_core" in mapped for mapped in files] == [False, False, True]
    assert ["_yaml" in mapped for mapped in files] == [False, False, True]
