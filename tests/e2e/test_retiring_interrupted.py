"""`migrate` and `unwire` when they are killed, and when what they call is away or busy."""

import asyncio
import contextlib
import itertools
import json
import re
import signal
import subprocess
import sys
import threading
from functools import partial
from urllib.parse import urlsplit

import pytest

from convsvc.cluster.client import connect
from convsvc.cluster.migrate.command import migrate
from convsvc.cluster.migrate.options import MigrationOptions
from convsvc.sandbox.cluster import Sandbox
from convsvc.sandbox.service import LocalService
from convsvc.tls.issue import new_ca, new_leaf
from tests.support.network import answering, listening
from tests.support.polling import eventually
from tests.support.retiring import CONVERTER, GROUP, KINDS, Gadgets, client, convsvc

pytestmark = pytest.mark.long

# The command, which dies as soon as the API server has stored one change of its own.
MORTAL = """
import os, signal
from convsvc.cli.app import main
from convsvc.cluster.client import Cluster

patch = Cluster.patch

async def patch_and_die(self, path, body, **options):
    answer = await patch(self, path, body, **options)
    if not options.get("dry_run") and repr(answer["metadata"]["resourceVersion"]) not in repr(body):
        os.kill(os.getpid(), signal.SIGKILL)
    return answer

Cluster.patch = patch_and_die
main()
"""


@pytest.fixture(scope="module")
def own_sandbox():
    with Sandbox(api_server_args=["--etcd-compaction-interval=1s"]) as box:
        yield box


@pytest.fixture(scope="module")
def converters(tmp_path_factory):
    path = tmp_path_factory.mktemp("interrupted") / "gadgets.py"
    path.write_text(CONVERTER)
    return f"--converters={path}", "--timeout=25"


@pytest.fixture(scope="module")
def service(converters):
    with LocalService(*converters) as running:
        yield running


@pytest.fixture(scope="module")
def unused(own_sandbox, service):
    with client(own_sandbox) as api:
        made = [Gadgets(own_sandbox, api, kind) for kind in KINDS[:8]]
        own_sandbox.apply(*(one.definition(service) for one in made))
        yield made


def state_of(gadgets):
    """Return the CRD and its objects, without what differs between twins."""

    def timeless(value):
        volatile = "time", "uid", "resourceVersion", "creationTimestamp", "conditions"
        if isinstance(value, dict):
            return {key: timeless(part) for key, part in value.items() if key not in volatile}
        return sorted(map(timeless, value), key=str) if isinstance(value, list) else value

    text = json.dumps([gadgets.crd(), *gadgets.get("v2")["items"]])
    text = re.sub("timeout-[0-9a-f]{10}", "timeout", text)  # A stash key's digest covers the kind.
    return timeless(json.loads(text.replace(gadgets.kind, "K").replace(gadgets.kind.lower(), "k")))


@pytest.mark.parametrize("command", ["migrate --retire=v1", "unwire --keep=v2"])
def test_killed_after_each_write_it_ends_as_if_it_never_was(unused, own_sandbox, service, command):
    twins, (name, flag) = (unused.pop(), unused.pop()), command.split()
    for one in twins:
        applied = one.body("v1", "a", spec={"image": "i", "timeout": "5m"})
        own_sandbox.kubectl("apply", "-f-", input=json.dumps(applied))
        if name == "migrate":
            own_sandbox.apply(one.definition(service, storage="v2"))
    twins[0].run(name, flag)

    line = [sys.executable, "-c", MORTAL, *convsvc(own_sandbox, name, twins[1].name, flag)[3:]]
    deaths = 0
    while (status := subprocess.run(line).returncode) == -signal.SIGKILL and deaths < 20:
        deaths += 1
    assert (status, deaths) == (0, 6 if name == "migrate" else 10)
    assert state_of(twins[1]) == state_of(twins[0])

    manifest = twins[1].definition(service if name == "migrate" else None, storage="v2")
    del manifest["spec"]["versions"][0]
    apply = "apply", "--server-side", "--field-manager=sandbox", "-f-"
    own_sandbox.kubectl(*apply, input=json.dumps(manifest))


def fill(gadgets, count):
    for number in range(count):
        gadgets.apply("v1", f"g{number}", "ci", spec={"image": "i"}).raise_for_status()
    gadgets.store_as("v2")


async def migrated(gadgets, kubeconfig=None, **options):
    flags = MigrationOptions(2000, 2, 0.3, **options)
    async with connect(kubeconfig or gadgets.sandbox.kubeconfig) as cluster:
        report = await migrate(cluster, gadgets.name, ["v1"], flags)
    assert (report.error, report.counts.objects) == (None, 6), report.counts.failed
    for obj in gadgets.get("v2")["items"]:
        [entry] = obj["metadata"]["managedFields"]
        assert (obj["spec"], entry["apiVersion"]) == ({"imageRef": "i"}, f"{GROUP}/v2")
        assert entry["fieldsV1"] == {"f:spec": {"f:imageRef": {}}}


def once_rewriting(action):
    """Return a progress callback that calls `action` when a part of the objects is rewritten."""
    pending = [action]
    return lambda stage, done, _: "rewriting" in stage and done == 2 and pending and pending.pop()()


async def test_a_replica_that_is_killed_and_comes_back_fails_no_object(
    unused, converters, tmp_path
):
    ca, gadgets = new_ca("replica", 3600), unused.pop()
    new_leaf(ca, ["127.0.0.1"], 3600).write(tmp_path)
    arguments, restarted = (*converters, f"--cert-dir={tmp_path}"), []
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(LocalService(*arguments))
        first.ca_pem = ca.cert_pem
        await asyncio.to_thread(fill, gadgets, 6)
        gadgets.wire(first)

        def restart(line):
            """Called when the command has waited long enough to say so."""
            if not restarted:
                restarted.append(line)
                stack.enter_context(LocalService(*arguments, f"--port={urlsplit(first.url).port}"))

        await migrated(gadgets, progress=once_rewriting(first.process.kill), tell=restart)
    assert "connection refused" in restarted[0]


async def test_a_busy_api_server_that_loses_answers_fails_no_object(unused, own_sandbox, tmp_path):
    gadgets, calls, lock, lost = unused.pop(), itertools.count(), threading.Lock(), set()
    fill(gadgets, 6)

    def forward(request, body):
        with lock:
            turn = next(calls)
        if turn % 23 == 3:
            return 429, {"message": "Too many requests"}, ("Retry-After", "0")
        headers = {name: request.headers[name] for name in ("Accept", "Content-Type")}
        answer = gadgets.api.request(request.command, request.path, content=body, headers=headers)
        if request.command == "PATCH" and "dryRun" not in request.path and body not in lost:
            lost.add(body)
            raise ConnectionResetError
        return answer.status_code, answer.json()

    with listening(answering(forward)) as port:
        config = json.loads(own_sandbox.kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{port}"}
        (tmp_path / "config").write_text(json.dumps(config))
        await migrated(gadgets, tmp_path / "config")
    assert len(lost) >= 10
    assert "convsvc" not in str(gadgets.crd()["metadata"]["managedFields"])


async def test_a_list_that_outlasts_the_history_of_etcd_goes_on_where_it_was(unused):
    gadgets, names = unused.pop(), []
    fill(gadgets, 3)
    path, notes = gadgets.path("v1"), map(str, itertools.count())

    def has_expired(token):
        gadgets.patch("v1", "g0", "writer", spec={"note": next(notes)})
        return gadgets.api.get(path, params={"limit": 1, "continue": token}).status_code == 410

    async with connect(gadgets.sandbox.kubeconfig) as cluster:
        async for page in cluster.pages(path, {"limit": 1}):
            names += [item["metadata"]["name"] for item in page["items"]]
            if names == ["g0"]:
                eventually(partial(has_expired, page["metadata"]["continue"]))
    assert names == ["g0", "g1", "g2"]


async def test_an_api_server_that_restarts_fails_no_object(unused, own_sandbox):
    gadgets, starting = unused.pop(), threading.Thread(target=own_sandbox.start_api_server)
    fill(gadgets, 6)

    def restart():
        own_sandbox.stop_api_server()
        starting.start()

    await migrated(gadgets, progress=once_rewriting(restart))
    starting.join()
