"""With too little memory, descriptors or disk, calls are shed and the service goes on."""

import asyncio
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, closing

import psutil
import pytest
import uvloop

from convsvc.errors import ConvsvcError
from convsvc.plugins.discovery import bundled_folder
from convsvc.sandbox.service import LocalService
from convsvc.server import settings
from convsvc.server.settings import Settings
from convsvc.server.workers.forkserver import ForkServer
from convsvc.server.workers.generation import memory_budget
from convsvc.tls.files import CertificateFiles
from convsvc.tls.issue import new_ca, new_leaf
from convsvc.tls.serving import ServingCertificate
from tests.support.calls import (
    MISBEHAVING,
    V2,
    assert_converts,
    at_once,
    body_for,
    connect,
    converted,
    descendants,
    post,
    refused,
    result_of,
    thing,
)
from tests.support.front import background_tasks
from tests.support.polling import eventually, eventually_async

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's process limits")
MIB = 2**20
DESCRIPTORS = 200
RELOAD_REFUSED = "reload refused; the old converters serve on"


@pytest.fixture(scope="module")
def service():
    """It has room for one hungry call at a time."""
    flags = ("--timeout", "60", "--memory-limit", "640Mi", "--worker-memory", "200Mi")
    with LocalService("--converters", MISBEHAVING, *flags) as running:
        yield running


def test_hungry_calls_take_turns_and_hold_up_no_other(service, tmp_path):
    def hungry(name):
        return thing("hold memory", mib=150, note=str(tmp_path / name), until=str(tmp_path / "go"))

    with at_once(lambda name: converted(service, hungry(name)), "abc") as calls:
        try:
            eventually(lambda: service.metric("worker_restarts_total", cause="memory") >= 2)
            eventually(lambda: list(tmp_path.iterdir()))
            _, answer = post(service, body_for(hungry("d")), path="/convert?timeout=5s")
            assert "raise the container's memory limit" in result_of(answer)["message"]
            assert_converts(service, "Widget")
            assert_converts(service, "Gadget")
            eventually(
                lambda: sum(p.memory_info().rss > 150 * MIB for p in descendants(service)) == 1
            )
        finally:
            (tmp_path / "go").touch()
    assert [call.result()["spec"]["replicas"] for call in calls] == [3, 3, 3]
    assert service.metric("reviews_total", kind="Widget", result="crash") == 0


@pytest.mark.parametrize("do", ["eat shared memory", "start hungry children"])
def test_memory_that_the_kernels_limit_misses_is_limited_too(service, do):
    message = refused(service, thing(do, kind="Gizmo"))
    assert "spec.job: the converter ran out of memory (a worker may take 200 MiB)" in message


@pytest.mark.parametrize(
    ("do", "got"), [("make do", 2**26), ("ask a child", 2**26), ("start threads", 8)]
)
def test_a_result_does_not_depend_on_the_allowance(service, do, got):
    assert converted(service, thing(do, kind="Sprocket"))["spec"]["job"]["got"] == got


@linux_only
def test_a_worker_that_outgrows_its_allowance_waits_for_the_front(service, tmp_path):
    note, go = tmp_path / "pid", tmp_path / "go"
    job = thing("grow", kind="Gadget", note=str(note), until=str(go))
    with at_once(lambda obj: converted(service, obj), [job]) as (call,):
        eventually(note.exists)
        worker, front = psutil.Process(int(note.read_text())), psutil.Process(service.process.pid)
        before = worker.memory_info().rss
        front.suspend()
        try:
            go.touch()
            eventually(lambda: worker.memory_info().rss > before + 16 * MIB)
            eventually(lambda: worker.status() == psutil.STATUS_SLEEPING)
            assert before < worker.memory_info().rss < before + 100 * MIB
        finally:
            front.resume()
    assert call.result()["spec"]["replicas"] == 3


def test_a_large_review_gets_memory_for_its_size(service):
    obj = thing(kind="Gadget", spec={"padding": "x" * 10_000})
    assert result_of(post(service, body_for(*[obj] * 3000))[1]) == {"status": "Success"}


def test_a_large_body_of_no_objects_is_refused_by_the_front(service):
    envelope = b'{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","request":%b}'
    request = b'{"desiredAPIVersion":"%b","objects":[%b{}],"uid":"u"}'
    front = psutil.Process(service.process.pid)
    before = front.memory_info().rss
    _, answer = post(service, envelope % (request % (V2.encode(), b"{}," * 3_000_000)))
    assert result_of(answer)["message"] == "the review's first object has no kind"
    assert front.memory_info().rss < before + 64 * MIB


@pytest.mark.parametrize(
    ("cgroup", "flag", "mib"),
    [
        pytest.param("1073741824\n", None, 1024, id="the cgroup's"),
        pytest.param("1073741824\n", "2Gi", 2048, id="the flag wins"),
        pytest.param("max\n", None, 2**30, id="none with cgroup v2"),
        pytest.param("9223372036854771712\n", None, 2**30, id="none with cgroup v1"),
    ],
)
def test_the_memory_limit_is_found(tmp_path, monkeypatch, cgroup, flag, mib):
    (tmp_path / "limit").write_text(cgroup)
    monkeypatch.setattr(settings, "_CGROUP_LIMITS", (tmp_path / "absent", tmp_path / "limit"))
    assert memory_budget(Settings.read({"memory_limit": flag}, {})).limit == mib * MIB


@pytest.mark.parametrize(("workers", "enough"), [("2", "512Mi"), ("8", "1024Mi")])
def test_a_limit_that_is_too_small_is_refused_with_one_that_works(workers, enough):
    with pytest.raises(ConvsvcError, match=f"256 MiB is too small .* limit to {enough}"):
        memory_budget(Settings.read({"memory_limit": "256Mi", "workers": workers}, {}))
    memory_budget(Settings.read({"memory_limit": enough, "workers": workers}, {}))


def keep_connections(service, stack, count, **spec):
    for _ in range(count):
        connection = stack.enter_context(closing(connect(service)))
        connection.request("POST", "/convert", body_for(thing(spec=spec)))
        assert result_of(connection.getresponse().read()) == {"status": "Success"}


def test_few_connections_stay_open_with_large_buffers(service):
    with ExitStack() as connections:
        keep_connections(service, connections, 20, padding="x" * 2**20)
        eventually(lambda: 0 < service.metric("connections") <= 10)


@pytest.fixture(scope="module")
def with_few_descriptors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, ({DESCRIPTORS},) * 2)"
    (folder / "sitecustomize.py").write_text(limit)
    env = {"PYTHONPATH": ":".join([str(folder), *sys.path])}
    with LocalService("--converters", MISBEHAVING, "--timeout", "60", env=env) as running:
        yield running


@linux_only
def test_connections_leave_descriptors_for_a_reload(with_few_descriptors):
    service = with_few_descriptors
    with ExitStack() as connections:
        keep_connections(service, connections, DESCRIPTORS + 20)
        service.process.send_signal(signal.SIGHUP)
        eventually(lambda: service.metric("reloads_total", result="success") == 1)
        assert not service.events("cannot accept a connection")


@linux_only
def test_a_worker_that_leaks_descriptors_is_replaced(with_few_descriptors):
    service = with_few_descriptors
    for replaced in (1, 2):
        converted(service, thing("leak descriptors", count=DESCRIPTORS * 3 // 4))
        eventually(
            lambda n=replaced: service.metric("worker_restarts_total", cause="recycled") == n
        )


@linux_only
def test_with_no_descriptor_left_calls_go_on_and_a_reload_is_made_later(service):
    front = psutil.Process(service.process.pid)
    usual = front.rlimit(psutil.RLIMIT_NOFILE)
    with closing(connect(service)) as connection:
        connection.request("POST", "/convert", body_for(thing()))
        connection.getresponse().read()
        front.rlimit(psutil.RLIMIT_NOFILE, (3, usual[1]))
        try:
            front.send_signal(signal.SIGHUP)
            eventually(lambda: service.events(RELOAD_REFUSED))
            connection.request("POST", "/convert", body_for(thing("sleep", seconds=1.5)))
            assert result_of(connection.getresponse().read()) == {"status": "Success"}
        finally:
            front.rlimit(psutil.RLIMIT_NOFILE, usual)
    eventually(lambda: service.metric("reloads_total", result="success") >= 1)


def test_a_fork_server_that_cannot_start_leaks_no_descriptor():
    async def start_with_few_descriptors():
        usual, before = resource.getrlimit(resource.RLIMIT_NOFILE), psutil.Process().num_fds()
        free = [os.dup(2) for _ in range(5)]
        for descriptor in free:
            os.close(descriptor)
        resource.setrlimit(resource.RLIMIT_NOFILE, (free[4], usual[1]))
        try:
            with pytest.raises(ConvsvcError, match=r"Too many open files\. Fix: raise the limit"):
                ForkServer.start()
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, usual)
        assert psutil.Process().num_fds() <= before

    uvloop.run(start_with_few_descriptors())


def test_a_reload_whose_sample_was_shed_is_tried_again(tmp_path):
    """The first sample holds the reload up, until a call has taken what the second one needs."""
    folder, began, gate, end = (tmp_path / name for name in ("converters", "began", "gate", "end"))

    def holding(mib, until):
        return thing("hold memory", mib=mib, note=str(began), until=str(until))

    (folder / "samples").mkdir(parents=True)
    definition = MISBEHAVING.read_text().rpartition("converters = ")[0]
    (folder / "widget.py").write_text(f"{definition}converter = converter_for('Widget')")
    for mib in (1, 150):
        (folder / "samples" / f"{mib}.json").write_text(json.dumps(holding(mib, gate)))
    gate.touch()
    flags = "--timeout=120", "--load-timeout=15", "--memory-limit=640Mi", "--worker-memory=200Mi"
    with LocalService("--converters", folder, *flags) as service:
        gate.unlink()
        began.unlink()
        service.process.send_signal(signal.SIGHUP)
        eventually(began.exists)
        began.unlink()
        with at_once(lambda body: post(service, body), [body_for(holding(150, end))]):
            try:
                eventually(began.exists)
                gate.touch()
                [refusal] = eventually(lambda: service.events(RELOAD_REFUSED))
            finally:
                end.touch()
        assert "its sample 150.json" in refusal["cause"]
        assert "raise the container's memory limit" in refusal["cause"]
        eventually(lambda: service.metric("reloads_total", result="success") == 1)


async def test_the_certificate_watch_outlasts_a_lack_of_threads(tmp_path, caplog):
    serving = ServingCertificate()
    new_leaf(new_ca("ca", 3600), ["localhost"], 3600).write(tmp_path)
    usual = threading.stack_size(2**60)
    watching = asyncio.create_task(CertificateFiles(serving, [tmp_path]).watch())
    try:
        await eventually_async(lambda: "work put off" in caplog.messages)
        threading.stack_size(usual)
        await eventually_async(lambda: serving.leaf)
    finally:
        threading.stack_size(usual)
        watching.cancel()


def test_with_no_temporary_folder_the_start_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(ConvsvcError, match="set TMPDIR to a writable folder, or give --cert-dir"):
        background_tasks(Settings()).start(in_cluster=False)


def test_new_leaves_no_file_if_one_cannot_be_written(tmp_path):
    crd = bundled_folder() / "subnetwork" / "crd.yaml"
    done = subprocess.run(
        [sys.executable, "-B", "-m", "convsvc", "new", crd, "--out", tmp_path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        capture_output=True,
        text=True,
    )
    assert f"cannot write {tmp_path / 'crd.yaml'}" in done.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
