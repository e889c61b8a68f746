"""Whatever a converter does, its review is answered by name, and the next one converts."""

import contextlib
import os
import signal
import time

import pytest

from convsvc.sandbox.service import LocalService
from tests.support.calls import (
    GROUP,
    MISBEHAVING,
    V2,
    assert_converts,
    at_once,
    body_for,
    converted,
    descendants,
    is_gone,
    post,
    refused,
    result_of,
    reviewed,
    thing,
)
from tests.support.platforms import MEMORY_LIMIT, SUBREAPER, needs_linux
from tests.support.polling import eventually

TIMEOUT = 1.5
PATIENT = ("--timeout", "25", "--worker-memory", "200Mi")


@pytest.fixture(scope="module")
def service():
    """Its deadline is far off, so that a slow machine cannot turn another fault into a timeout."""
    with LocalService("--converters", MISBEHAVING, *PATIENT) as running:
        yield running


@pytest.fixture(scope="module")
def hasty():
    with LocalService("--converters", MISBEHAVING, "--timeout", str(TIMEOUT)) as running:
        yield running


@pytest.mark.parametrize(
    ("do", "result", "restart", "words"),
    [
        ("spin", "timeout", "timeout", "timed out after 1.5 s"),
        ("sleep", "timeout", "timeout", "timed out after 1.5 s"),
        ("sit in C", "timeout", "timeout", "timed out after 1.5 s"),
        ("ignore SIGTERM", "timeout", "timeout", "timed out after 1.5 s"),
        ("stop", "timeout", "timeout", "timed out after 1.5 s"),
        ("sys.exit", "error", None, "SystemExit"),
        ("os._exit", "crash", "crash", "exited with status 0"),
        ("segfault", "crash", "crash", "crashed with SIGSEGV"),
        ("abort", "crash", "crash", "crashed with SIGABRT"),
        ("kill its group", "crash", "crash", "crashed with SIGKILL"),
        ("close descriptors", "crash", "crash", "crashed with SIGKILL"),
        ("eat memory", "crash", "memory", "ran out of memory (a worker may take 200 MiB)"),
        ("raise", "error", None, "ValueError"),
        ("refuse", "error", None, "the job is not allowed. Fix: ask for another."),
        ("recurse", "error", None, ""),
        ("return a set", "error", None, "set"),
        ("return NaN", "error", None, ""),
    ],
    ids=lambda value: value if value and len(value) < 20 else "",
)
def test_a_fault_is_named_counted_logged_and_survived(service, hasty, do, result, restart, words):
    if do == "eat memory":
        needs_linux(MEMORY_LIMIT)
    service = hasty if result == "timeout" else service
    obj = thing(do, secret="hunter2")
    name = obj["metadata"]["name"]
    labels = {"group": GROUP, "kind": "Widget", "to_version": "v2", "result": result}
    reviews = service.metric("reviews_total", **labels)
    restarts = service.metric("worker_restarts_total", **({"cause": restart} if restart else {}))

    began = time.monotonic()
    message = refused(service, obj)

    assert time.monotonic() - began < 15
    assert message.startswith(f"Widget prod/{name}, v1 -> v2: spec.job")
    assert words in message
    assert f"--quarantine {GROUP}/v2/Widget" in message
    assert service.metric("reviews_total", **labels) == reviews + 1
    if restart:
        assert service.metric("worker_restarts_total", cause=restart) > restarts
    else:
        assert service.metric("worker_restarts_total") == restarts
    (event,) = eventually(
        lambda: [e for e in service.events("conversion failed") if e["object"] == f"prod/{name}"]
    )
    assert event["uid"]
    assert event["duration"] > 0
    assert words in event["cause"]
    expected = {"kind": f"{GROUP}/Widget", "from_version": "v1", "to_version": "v2"}
    assert expected.items() <= event.items()
    assert "hunter2" not in message + service.log()
    assert_converts(service)


def test_the_traceback_goes_to_the_log_and_not_to_the_caller(service):
    message = refused(service, thing("raise", name="traced", secret="hunter2"))
    (event,) = eventually(
        lambda: [e for e in service.events("conversion failed") if e["object"] == "prod/traced"]
    )
    assert 'int(job["secret"])' in event["traceback"]
    assert "Traceback" not in message


@pytest.mark.parametrize("do", ["spin", "segfault"])
def test_a_bad_object_is_refused_from_memory_until_it_changes(service, hasty, do):
    service = hasty if do == "spin" else service
    obj = thing(do)
    first = refused(service, obj)
    restarts = service.metric("worker_restarts_total")

    assert [refused(service, obj) for _ in range(5)] == [first] * 5
    assert service.metric("worker_restarts_total") == restarts
    label = f"prod/{obj['metadata']['name']}"
    logged = eventually(
        lambda: [e for e in service.events("conversion failed") if e["object"] == label]
    )
    assert len(logged) == 1

    obj["spec"]["job"]["do"] = "nothing"
    assert converted(service, obj)["spec"]["replicas"] == 3


def test_the_culprit_of_many_objects_is_named(service):
    objects = [thing(), thing("segfault", name="culprit"), thing()]
    message = reviewed(service, objects, V2)["response"]["result"]["message"]
    assert message.startswith("Widget prod/culprit, v1 -> v2: spec.job: the converter crashed")


def test_a_callers_shorter_timeout_is_kept_and_blames_nobody(service, tmp_path):
    obj = thing("wait for file", note=str(tmp_path / "pid"), until=str(tmp_path / "go"))
    restarts = service.metric("worker_restarts_total")

    status, answer = post(service, body_for(obj), path="/convert?timeout=250ms")
    (tmp_path / "go").touch()

    assert status == 200
    assert obj["metadata"]["name"] in result_of(answer)["message"]
    assert "raise --timeout" not in result_of(answer)["message"]
    assert converted(service, obj)["spec"]["replicas"] == 3
    assert service.metric("worker_restarts_total") == restarts


def test_a_killed_workers_children_die_with_it(hasty, tmp_path):
    needs_linux(SUBREAPER)
    refused(hasty, thing("start children", note=str(tmp_path / "pids")))
    children = [int(pid) for pid in (tmp_path / "pids").read_text().split()]
    assert len(children) == 2
    eventually(lambda: all(map(is_gone, children)))


@pytest.mark.parametrize("to", ["stdout", "stderr"])
def test_what_a_converter_prints_reaches_the_log_as_text(service, to):
    text = f'{{"event": "forged on {to}"}} \x1b[2J'
    converted(service, thing("print", text=text, to=to))
    eventually(lambda: text in [event["text"] for event in service.events("converter output")])
    assert not service.events(f"forged on {to}")


@pytest.mark.parametrize("do", ["print no Unicode", "flood output", "read input", "fork"])
def test_odd_behaviour_harms_nothing(service, do):
    assert converted(service, thing(do))["spec"]["replicas"] == 3
    for _ in range(5):
        assert_converts(service)
    assert len(service.events("converter output")) < 10_000


def test_a_leak_never_fails_a_call(service):
    for _ in range(30):  # 480 MiB in all
        converted(service, thing("leak"))


def test_a_timer_that_another_kind_left_behind_fails_no_call(tmp_path):
    began, fired = str(tmp_path / "began"), str(tmp_path / "fired")
    # A service of its own: a worker that another test made leak may be replaced, timer and all.
    with LocalService("--converters", MISBEHAVING, *PATIENT) as service:
        converted(service, thing("leave a timer", until=began, note=fired))
        converted(service, thing("wait for file", kind="Gadget", note=began, until=fired))


def test_workers_killed_from_outside_fail_no_call(service):
    assert_converts(service)
    workers = [process for process in descendants(service) if not process.children()]
    for worker in workers:
        with contextlib.suppress(ProcessLookupError):  # A spare one may just have retired.
            os.kill(worker.pid, signal.SIGKILL)
    assert_converts(service)


def test_a_worker_that_is_stopped_between_calls_fails_no_call(tmp_path):
    with LocalService("--converters", MISBEHAVING, "--timeout", "6") as service:
        note = tmp_path / "pid"
        converted(service, thing("wait for file", note=str(note), until=str(note)))
        os.kill(int(note.read_text()), signal.SIGSTOP)
        assert_converts(service)
        assert service.metric("worker_restarts_total", cause="timeout") == 1


def test_a_converter_that_always_crashes_is_slowed_but_not_closed(service):
    before, began = service.metric("worker_restarts_total"), time.monotonic()
    for _ in range(35):
        refused(service, thing("os._exit", kind="Gizmo"))
    restarts = service.metric("worker_restarts_total") - before

    assert 35 <= restarts <= 21 + 10 * (time.monotonic() - began)
    assert_converts(service, "Gizmo")
    assert service.get("/readyz") == (200, "ok")


def test_nothing_outlives_a_service_that_is_killed(tmp_path):
    needs_linux(SUBREAPER)
    note = tmp_path / "pids"
    with LocalService("--converters", MISBEHAVING, "--timeout", "60") as doomed:
        stuck = thing("start children", note=str(note))
        with at_once(lambda obj: reviewed(doomed, [obj], V2), [stuck]):
            eventually(note.exists)
            family = {process.pid for process in descendants(doomed)}
            doomed.process.kill()
        assert {int(pid) for pid in note.read_text().split()} < family
        eventually(lambda: all(map(is_gone, family)))
