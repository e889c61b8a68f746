"""Loading, readiness, reload and drain."""

import json
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from convsvc.plugins.discovery import bundled_folder
from convsvc.sandbox.service import LocalService
from tests.support.calls import (
    GROUP,
    MISBEHAVING,
    address,
    assert_converts,
    at_once,
    body_for,
    converted,
    descendants,
    is_gone,
    post,
    refused,
    result_of,
    steady_load,
    thing,
)
from tests.support.platforms import MEMORY_LIMIT, needs_linux
from tests.support.polling import eventually


def converter(kind="Widget", to="replicas", step=""):
    return f"""
from convsvc import Converter, Version, move, transform

converter = Converter(
    "{GROUP}/{kind}", Version("v1"), Version("v2", move("spec.size", to="spec.{to}"), {step})
)
"""


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def serve(*arguments, **options):
    command = [sys.executable, "-m", "convsvc", "serve", "--port", "0", "--ops-port", "0"]
    return subprocess.run(
        [*command, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options
    )


def failed_sources(service):
    report = json.loads(service.get("/converters")[1])
    return {entry["source"].rpartition("/")[2]: entry["error"] for entry in report["failed"]}


BROKEN = {
    "a_syntax.py": ("def (", "SyntaxError"),
    "b_hangs.py": ("while True: pass", "did not load within 3 s"),
    "c_exits.py": ("import os; os._exit(7)", "exited with status 7"),
    "d_segfaults.py": ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
    "e_sample.py": (
        converter("Gadget", step="transform('spec', up=lambda spec: 1 / 0)"),
        "its sample gadget.sample.yaml does not convert",
    ),
}


def test_a_source_that_fails_to_load_fails_alone(tmp_path):
    files = {name: text for name, (text, _) in BROKEN.items()}
    sample = json.dumps(thing(kind="Gadget", name="secret-project"))
    write(tmp_path, {**files, "good.py": converter(), "gadget.sample.yaml": sample})

    with LocalService("--converters", tmp_path, "--load-timeout", "3", ready=False) as service:
        assert service.get("/livez") == (200, "ok")
        assert "[-]converters failed: the converters are loading" in service.get("/readyz")[1]
        eventually(lambda: service.get("/readyz")[0] == 200)

        assert_converts(service)
        errors = failed_sources(service)
        assert errors.keys() == BROKEN.keys()
        unknown = refused(service, thing(kind="Gizmo"))
        for name, (_, words) in BROKEN.items():
            assert words in errors[name]
            assert name in unknown
            assert service.metric("converter_load_failed", source=str(tmp_path / name)) == 1
        assert "gadget.sample.yaml" in refused(service, thing(kind="Gadget"))
        # Anyone can call either port, and a sample may be a copy of a real object.
        answers = unknown, refused(service, thing(kind="Gadget")), service.get("/converters")[1]
        assert not any("secret-project" in answer for answer in answers)
        eventually(lambda: "Gadget prod/secret-project" in service.log())
        assert service.metric("converter_ready", kind="Gadget") == 0
        assert service.metric("converter_ready", kind="Widget") == 1
        assert service.get("/readyz?verbose")[1].splitlines() == [
            "[+]certificate ok",
            "[+]workers ok",
            "[+]converters ok",
            "[+]drain ok",
            "readyz check passed",
        ]


def test_a_review_waits_for_the_first_load_until_its_deadline(tmp_path):
    gate = f"import os, time\nwhile not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.01)"
    folder = write(tmp_path / "converters", {"slow.py": gate + converter()})
    flags = ("--timeout", "60", "--load-timeout", "60")
    with LocalService("--converters", folder, *flags, ready=False) as service:
        _, answer = post(service, body_for(thing(name="a")), path="/convert?timeout=100ms")
        message = result_of(answer)["message"]
        assert message == "Widget prod/a, v1 -> v2: the converters are still loading"
        with at_once(lambda obj: converted(service, obj), [thing()]) as (call,):
            eventually(lambda: service.metric("reviews_in_flight") == 1)
            (tmp_path / "go").touch()
        assert call.result()["spec"] == {"replicas": 3}


def test_an_odd_import_gets_no_other_source_blamed(tmp_path):
    needs_linux(MEMORY_LIMIT)
    files = {
        "a.py": 'raise ValueError("\\ud800")',
        "b.py": "hoard = bytearray(2**31)",
        "c.py": "import os; os.fork()",
        "d.py": "import sys; sys.hoard = []\nwhile True: sys.hoard.append(bytes(2**20))",
        "good.py": converter(),
    }
    result = serve("--preflight", "--memory-limit", "1Gi", "--converters", write(tmp_path, files))
    good, unprintable, greedy, runaway = result.stdout.splitlines()
    assert "d.py: it ran out of memory while it was loading. Fix: use less" in runaway
    assert good.startswith(f"ok      {GROUP}/Widget")
    assert "a.py:1: ValueError" in unprintable
    assert "b.py:1: MemoryError" in greedy
    assert "--worker-memory" in greedy


def test_two_copies_of_a_file_with_many_kinds_are_reported_once(tmp_path):
    source = MISBEHAVING.read_text()
    result = serve("--converters", write(tmp_path, {"a.py": source, "b.py": source}))
    assert result.stderr.count("there are two converters") == 1


def test_require_all_is_unready_until_the_source_is_fixed(tmp_path):
    write(tmp_path, {"good.py": converter(), "bad.py": "def ("})
    with LocalService("--converters", tmp_path, "--require-all", ready=False) as service:
        eventually(lambda: "bad.py:1: SyntaxError" in service.get("/readyz")[1])
        assert service.get("/readyz")[0] == 503
        assert service.metric("ready", gate="converters") == 0
        write(tmp_path, {"bad.py": converter("Gadget")})
        eventually(lambda: service.get("/readyz") == (200, "ok"))


@pytest.mark.parametrize(
    ("files", "words"),
    [
        pytest.param({}, ["found no converter in", "--bundled"], id="none"),
        pytest.param({"a.py": "def ("}, ["no converter loaded", "a.py:1"], id="none that loads"),
        pytest.param({"a.py": converter(), "b.py": converter()}, ["two", "a.py", "b.py"], id="two"),
    ],
)
def test_no_converter_or_two_for_a_kind_is_a_start_up_error(tmp_path, files, words):
    result = serve("--converters", write(tmp_path, files))
    assert result.returncode == 1
    assert all(word in result.stderr.splitlines()[-1] for word in words)
    assert "Traceback" not in result.stderr


def test_workers_that_do_not_answer_are_a_start_up_error_even_with_no_samples(tmp_path):
    dying = "import os; os.register_at_fork(after_in_child=lambda: os._exit(1))"
    result = serve("--converters", write(tmp_path, {"a.py": converter() + dying}))
    assert result.returncode == 1
    assert "no worker process answers" in result.stderr.splitlines()[-1]


def test_a_port_in_use_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = serve("--bundled", "--ops-port", port)
    assert (result.returncode, result.stderr) == (
        1,
        f"convsvc: cannot listen on 127.0.0.1:{port}: address already in use. "
        "Fix: choose another --ops-port.\n",
    )


def test_preflight_reports_each_converter_and_fails_on_any(tmp_path):
    passed = serve("--preflight", "--converters", write(tmp_path, {"good.py": converter()}))
    assert (passed.returncode, passed.stdout.split()[:2]) == (0, ["ok", f"{GROUP}/Widget"])
    failed = serve("--preflight", "--converters", write(tmp_path, {"bad.py": "def ("}))
    assert failed.returncode == 1
    assert f"FAILED  {tmp_path}/bad.py:1: SyntaxError" in failed.stdout


def test_a_converter_with_an_open_question_is_not_served(tmp_path):
    text = "from convsvc import *\n"
    text += "c = Converter('a.io/B', Version('v1'), Version('v2', undecided('Renamed?')))"
    failed = serve("--preflight", "--converters", write(tmp_path, {"open.py": text}))
    assert failed.returncode == 1
    assert "open.py:2: a question is still open" in failed.stdout + failed.stderr


def test_the_manuals_first_example_passes():
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    example = re.search(r"^convsvc serve (.*?) *#", manual, re.MULTILINE)
    result = serve(*example[1].split())
    assert result.returncode == 0
    assert "/Subnetwork (" in result.stdout


def test_with_no_certificate_it_makes_one_and_says_how_to_call():
    with LocalService("--converters", MISBEHAVING, env={"CONVSVC_CERT_DIR": ""}) as service:
        (event,) = eventually(lambda: service.events("using a temporary certificate"))
        service.ca_file = event["call"].split()[2]
        assert event["call"].endswith(service.url)
        with steady_load(service, thing(), callers=1) as answers:
            eventually(lambda: answers)
        service.process.send_signal(signal.SIGINT)
        assert service.process.wait(60) == 0


def mount(folder, revision, files):
    """Update a folder as the kubelet updates a ConfigMap's."""
    write(folder / f"..{revision}", files)
    (folder / "..new").symlink_to(f"..{revision}")
    (folder / "..new").rename(folder / "..data")
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")


def test_reloads_under_load_lose_no_call_and_a_bad_one_is_refused(tmp_path):
    mount(tmp_path, 1, {"widget.py": converter(to="first")})
    with LocalService("--converters", tmp_path, "--timeout", "25") as service:
        with steady_load(service, thing(), callers=2) as answers:

            def serves(field):
                return answers and answers[-1][0]["convertedObjects"][0]["spec"] == {field: 3}

            eventually(lambda: serves("first"))
            mount(tmp_path, 2, {"widget.py": converter(to="second")})
            eventually(lambda: serves("second"))

            mount(tmp_path, 3, {"widget.py": "def ("})
            eventually(lambda: service.metric("reloads_total", result="failure") == 1)
            assert "SyntaxError" in failed_sources(service)["widget.py"]
            assert service.metric("converter_load_failed") == 1
            assert service.get("/readyz")[0] == 200
            assert converted(service, thing())["spec"] == {"second": 3}

            mount(tmp_path, 4, {"widget.py": converter(to="third")})
            eventually(lambda: serves("third"))
            service.process.send_signal(signal.SIGHUP)
            eventually(lambda: service.metric("reloads_total", result="success") == 3)

        assert {response["result"]["status"] for response, _ in answers} == {"Success"}
        assert service.metric("converter_load_failed") == 0
        eventually(lambda: len(descendants(service)) == 5)


def test_a_crd_file_or_a_helper_package_is_watched_wherever_it_lies(tmp_path):
    shipped = bundled_folder() / "subnetwork"
    crd = (shipped / "crd.yaml").read_text()
    source = (shipped / "converter.py").read_text().replace('"crd.yaml"', '"../config/crd.yaml"')
    write(tmp_path / "config", {"crd.yaml": crd})
    write(tmp_path / "code", {"subnetwork.py": f"{source}\nimport _shared.names"})
    write(tmp_path / "code/_shared", {"__init__.py": "", "names.py": ""})
    with LocalService("--converters", tmp_path / "code/subnetwork.py") as service:
        write(tmp_path / "config", {"crd.yaml": "spec: ["})
        eventually(lambda: "crd.yaml" in failed_sources(service).get("subnetwork.py", ""))
        write(tmp_path / "config", {"crd.yaml": crd})
        eventually(lambda: not failed_sources(service))
        write(tmp_path / "code/_shared", {"names.py": "def ("})
        eventually(lambda: "names.py" in failed_sources(service).get("subnetwork.py", ""))


def test_a_reload_loses_no_kind_to_a_broken_or_emptied_file(tmp_path):
    failing = converter("Gadget", step="transform('spec', up=lambda spec: 1 / 0)")
    files = {
        "both.py": converter() + failing.replace("converter =", "other ="),
        "gadget.sample.yaml": json.dumps(thing(kind="Gadget")),
        "gizmo.py": converter("Gizmo"),
        "sprocket.py": converter("Sprocket"),
    }
    with LocalService("--converters", write(tmp_path, files)) as service:
        write(tmp_path, {"both.py": "def ("})
        eventually(lambda: "SyntaxError" in failed_sources(service)["both.py"])
        assert_converts(service, "Widget")

        write(tmp_path, {"gizmo.py": "", "both.py": converter()})
        eventually(lambda: "holds no converter now" in failed_sources(service).get("gizmo.py", ""))
        assert_converts(service, "Gizmo")

        (tmp_path / "gizmo.py").unlink()
        eventually(lambda: not failed_sources(service))
        assert "there is no converter" in refused(service, thing(kind="Gizmo"))


def test_a_kind_that_is_lost_with_the_fork_server_makes_the_replica_unready(tmp_path):
    files = {"widget.py": converter(), "gizmo.py": converter("Gizmo")}
    with LocalService("--converters", write(tmp_path, files), "--timeout", "60") as service:
        write(tmp_path, {"widget.py": "def ("})
        eventually(lambda: failed_sources(service))
        eventually(lambda: len(descendants(service)) == 5)
        (fork_server,) = [p for p in descendants(service) if len(p.children()) == 3]
        for process in (fork_server, *fork_server.children()):
            process.kill()

        assert_converts(service, "Gizmo")
        status, text = service.get("/readyz")
        assert (status, "widget.py" in text) == (503, True)

        write(tmp_path, {"widget.py": converter()})
        eventually(lambda: service.get("/readyz") == (200, "ok"))
        assert_converts(service)


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems refuse such names")
def test_a_file_name_that_is_not_utf8_fails_only_its_source(tmp_path):
    sample = json.dumps(thing())
    files = {"caf\udce9.py": converter("Gizmo"), "a.py": converter(), "\udce9.sample.json": sample}
    done = serve("--converters", write(tmp_path, files), "--preflight")
    assert (done.returncode, done.stderr) == (1, "")
    assert "a.py; samples converted: 1" in done.stdout
    assert "caf\\xe9.py: its path is not UTF-8" in done.stdout


def test_a_reload_forgets_faults_and_lets_a_call_finish(tmp_path):
    with LocalService("--converters", MISBEHAVING, "--timeout", "25", "--workers", "2") as service:
        crashing = thing("abort")
        refused(service, crashing)
        slow = thing("wait for file", note=str(tmp_path / "began"), until=str(tmp_path / "go"))
        with at_once(lambda obj: converted(service, obj), [slow]) as (call,):
            eventually((tmp_path / "began").exists)
            service.process.send_signal(signal.SIGHUP)
            eventually(lambda: service.metric("reloads_total", result="success") == 1)
            (tmp_path / "go").touch()
        assert call.result()["spec"]["replicas"] == 3
        crashes = service.metric("worker_restarts_total", cause="crash")
        refused(service, crashing)
        assert service.metric("worker_restarts_total", cause="crash") > crashes

        # The fork server is replaced in the same way, should it die.
        eventually(lambda: service.metric("workers") == 3 and len(descendants(service)) == 5)
        (fork_server,) = [p for p in descendants(service) if len(p.children()) == 3]
        fork_server.kill()
        assert_converts(service)
        eventually(lambda: service.metric("reloads_total", result="success") == 2)
        assert "SIGABRT" in refused(service, crashing)


def test_sigterm_under_load_loses_no_call(tmp_path):
    flags = ("--timeout", "25", "--drain-delay", "3")
    with LocalService("--converters", MISBEHAVING, *flags) as service:
        slow = thing("wait for file", note=str(tmp_path / "began"), until=str(tmp_path / "go"))
        with (
            steady_load(service, thing(kind="Gadget"), callers=2) as answers,
            at_once(lambda obj: converted(service, obj), [slow]) as (call,),
        ):
            eventually(lambda: answers and (tmp_path / "began").exists())
            family = [process.pid for process in descendants(service)]
            service.process.terminate()
            eventually(lambda: "[-]drain failed" in service.get("/readyz")[1])
            assert service.get("/livez")[0] == 200
            eventually(lambda: not listening(service))
            assert service.process.poll() is None
            (tmp_path / "go").touch()
            assert service.process.wait(60) == 0

        assert call.result()["spec"]["replicas"] == 3
        assert {response["result"]["status"] for response, _ in answers} == {"Success"}
        assert (answers[0][1], answers[-1][1]) == (False, True), "Connection: close while draining"
        assert all(map(is_gone, family))


def listening(service):
    with socket.socket() as probe:
        return probe.connect_ex(address(service)) == 0


def test_sigterm_while_loading_stops_at_once(tmp_path):
    write(tmp_path, {"hangs.py": "print('loading')\nwhile True: pass"})
    with LocalService("--converters", tmp_path, "--load-timeout", "10m", ready=False) as service:
        eventually(lambda: service.events("converter output"))
        family = [process.pid for process in descendants(service)]
        service.process.terminate()
        assert service.process.wait(60) == 0
        assert all(map(is_gone, family))
