import dataclasses
from pathlib import Path

import pytest
import typer

from convsvc.cli.app import build
from convsvc.errors import UsageError
from convsvc.server import settings
from convsvc.server.background import AttachSettings
from convsvc.server.cpus import cpu_limit
from convsvc.server.settings import Settings

OPTIONS = typer.main.get_command(build(["serve"])).commands["serve"].params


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
        pytest.param({}, {"CONVSVC_WIRE": "a.b, c.d"}, "wire", ("a.b", "c.d"), id="list"),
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


def test_the_help_has_each_setting_and_its_true_default():
    assert {option.name for option in OPTIONS} == set(Settings.model_fields)
    defaults = {**Settings().model_dump(), **dataclasses.asdict(AttachSettings())}
    for option in OPTIONS:
        if isinstance(option.show_default, str) and " " not in option.show_default:
            shown = Settings.read({option.name: option.show_default}, {})
            assert getattr(shown, option.name) == defaults[option.name]


def test_the_manual_has_each_flag():
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    assert [option.opts[0] for option in OPTIONS if f"`{option.opts[0]}" not in manual] == []


@pytest.mark.parametrize(
    ("cgroup", "files", "expected"),
    [
        pytest.param("0::/", {"cpu.max": "250000 100000"}, 2.5, id="v2"),
        pytest.param("0::/", {"cpu.max": "max 100000"}, None, id="v2 with no limit"),
        pytest.param(
            "0::/pod/c",
            {"pod/cpu.max": "50000 100000", "pod/c/cpu.max": "max 100000"},
            0.5,
            id="pod",
        ),
        pytest.param(
            "5:memory:/x\n4:cpu,cpuacct:/kubepods/c",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "400000\n",
                "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            },
            4,
            id="v1",
        ),
        pytest.param(
            "4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None
        ),
    ],
)
def test_cpu_limit(tmp_path, cgroup, files, expected):
    tree = {"proc/self/cgroup": cgroup, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}
    for name, text in tree.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_limit(tmp_path) == expected


@pytest.mark.parametrize(("limit", "workers"), [(None, 2), (0.1, 2), (3.5, 4), (64, 8)])
def test_workers_follow_the_cpu_limit(monkeypatch, limit, workers):
    monkeypatch.setattr(settings, "cpu_limit", lambda: limit)
    assert Settings().workers == workers
