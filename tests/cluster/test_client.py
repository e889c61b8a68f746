import asyncio
import json
import os
import sys
from datetime import timedelta

import pytest

from convsvc.cluster import canary, crds
from convsvc.cluster.client import connect
from convsvc.cluster.errors import ApiError, ClusterError, Unreachable
from convsvc.cluster.probe import CanaryFailed, probe, temporary_canary
from convsvc.errors import ConvsvcError
from convsvc.kube.crd import CRDS, Crd, crd_path
from convsvc.tls.issue import new_ca, new_leaf
from convsvc.tls.serving import ServingCertificate
from tests.support.installation import silent_port
from tests.support.polling import eventually_async

NAMESPACE = "/api/v1/namespaces/default"
CONTEXT = "current-context: a\ncontexts: [{name: a, context: %s}]\n"
CLUSTER = "clusters: [{name: c, cluster: %s}]"
PLUGIN = """
import json, os, pathlib, sys
assert json.loads(os.environ["KUBERNETES_EXEC_INFO"])["kind"] == "ExecCredential"
used = pathlib.Path(sys.argv[1])
print(json.dumps({"status": {"token": os.environ["TOKEN"] if used.exists() else "expired"}}))
used.touch()
"""


@pytest.fixture
def config(sandbox):
    return json.loads(sandbox.kubeconfig.read_text())


def saved(path, document):
    path.write_text(json.dumps(document))
    return path


async def test_paging_and_watching(sandbox):
    path, mine = f"{NAMESPACE}/configmaps", {"labelSelector": "test=client"}
    # A line separator, which must not end a watch's event.
    data = {"text": "a\u2028b\x85c"}
    async with connect(sandbox.kubeconfig) as cluster:
        for name in "abc":
            metadata = {"name": f"client-{name}", "labels": {"test": "client"}}
            await cluster.create(path, {"metadata": metadata, "data": data})
        pages = [page["items"] async for page in cluster.pages(path, mine | {"limit": 2})]
        # From any version: with etcd 3.4 the cache cannot catch up with writes of other kinds.
        briefly = {"timeoutSeconds": 2, "resourceVersion": "0"}
        events = [e async for e in cluster.watch(path, params=mine | briefly)]
        for name in "abc":
            await cluster.delete(f"{path}/client-{name}")
        assert await cluster.find(f"{path}/client-a") is None
    assert sum(map(len, pages)) == 3 > len(pages[0])
    assert [event["object"]["data"] for event in events] == [data] * 3


async def test_a_denial_names_verb_and_resource(config, tmp_path):
    config["users"][0]["user"]["as"] = "nobody"
    async with connect(saved(tmp_path / "config", config)) as cluster:
        with pytest.raises(ApiError, match=r"^not allowed to list customresourcedefinitions\.api"):
            await crds.list_crds(cluster)
        with pytest.raises(ApiError, match=r"^not allowed to patch pods/status"):
            await cluster.patch(f"{NAMESPACE}/pods/a/status", {})


async def test_an_expired_login_is_named(config, tmp_path):
    config["users"][0]["user"] = {"token": "expired"}
    async with connect(saved(tmp_path / "config", config)) as cluster:
        with pytest.raises(ApiError, match="log in to the cluster again"):
            await cluster.get(NAMESPACE)


async def test_a_plugin_runs_again_when_its_token_expires(config, tmp_path):
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-c", PLUGIN, str(tmp_path / "used")],
        "env": [{"name": "TOKEN", "value": config["users"][0]["user"]["token"]}],
    }
    config["users"][0]["user"] = {"exec": plugin}
    async with connect(saved(tmp_path / "config", config)) as cluster:
        assert (await cluster.get(NAMESPACE))["kind"] == "Namespace"


async def test_a_plugin_may_give_a_client_certificate(tmp_path):
    ca = new_ca("test", 3600)
    serving = ServingCertificate()
    serving.admit_clients_of([ca.certificate])
    serving.load(new_leaf(ca, ["127.0.0.1"], 3600), "test")
    # A CA has no extended key usage, so it passes for a client.
    status = {"clientCertificateData": ca.cert_pem.decode(), "clientKeyData": ca.key_pem.decode()}
    (tmp_path / "ca.crt").write_bytes(ca.cert_pem)

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b'HTTP/1.0 200 OK\r\nContent-Length: 12\r\n\r\n{"kind":"A"}')
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=serving.context) as server:
        url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"

        async def get(credential):
            plugin = {
                "apiVersion": "client.authentication.k8s.io/v1",
                "command": "cat",
                "args": [str(saved(tmp_path / "credential", {"status": credential}))],
            }
            config = {
                "current-context": "a",
                "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
                "clusters": [
                    {"name": "a", "cluster": {"server": url, "certificate-authority": "ca.crt"}}
                ],
                "users": [{"name": "a", "user": {"exec": plugin}}],
            }
            async with connect(saved(tmp_path / "config", config)) as cluster:
                return await cluster.get(NAMESPACE)

        assert await get(status) == {"kind": "A"}
        with pytest.raises(Unreachable):
            await get({"token": "and no certificate"})


async def test_the_files_in_kubeconfig_are_merged(config, tmp_path, monkeypatch):
    (tmp_path / "users").mkdir()
    (tmp_path / "users/token").write_text(config["users"][0]["user"]["token"])
    users = {"users": [{**config.pop("users")[0], "user": {"tokenFile": "token"}}]}
    files = [saved(tmp_path / "a", config), tmp_path / "none", saved(tmp_path / "users/b", users)]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    async with connect() as cluster:
        assert (await cluster.get(NAMESPACE))["kind"] == "Namespace"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "no kubeconfig at"),
        ("", "no current context"),
        ("[1]", "not a complete kubeconfig"),
        ("current-context: a\ncontexts: [{name: b, context: {}}]", "--context can be: b"),
        ("a: [", "config:"),
        (CONTEXT % "{cluster: c}", "needs the cluster 'c'"),
        (CONTEXT % "{cluster: c, user: u}" + CLUSTER % "{server: s}", "needs the user 'u'"),
        (CONTEXT % "{cluster: c}" + CLUSTER % "{}", "has no server"),
        (
            # What `kubectl config view` prints without --raw.
            CONTEXT % "{cluster: c}"
            + CLUSTER % "{server: s, certificate-authority-data: DATA+OMITTED}",
            "--raw",
        ),
        (
            CONTEXT % "{cluster: c}" + CLUSTER % "{server: s, certificate-authority-data: a…}",
            "certificate-authority-data is not base64",
        ),
    ],
)
async def test_a_bad_kubeconfig_is_one_line(tmp_path, text, words):
    if text is not None:
        (tmp_path / "config").write_text(text)
    with pytest.raises(ConvsvcError, match=words) as caught:
        async with connect(tmp_path / "config"):
            pass
    assert "\n" not in str(caught.value)


async def test_a_silent_api_server_is_given_up_on(config, tmp_path):
    with silent_port() as (host, port):
        config["clusters"][0]["cluster"]["server"] = f"https://{host}:{port}"
        async with connect(saved(tmp_path / "config", config)) as cluster:
            with pytest.raises(Unreachable, match=r"to get namespaces: no answer within 0\.2 s"):
                await cluster.find(NAMESPACE, timeout=0.2)


async def test_a_dry_run_that_calls_no_webhook_proves_nothing(sandbox):
    async with (
        connect(sandbox.kubeconfig) as cluster,
        temporary_canary(cluster, {"strategy": "None"}) as group,
    ):
        crd = await crds.find_crd(cluster, f"ConversionCanary.v2.{group}")
        assert canary.is_canary(crd)
        assert crd.document["kind"] == "CustomResourceDefinition"
        with pytest.raises(CanaryFailed, match="not convsvc"):
            await probe(cluster, group)


async def test_a_probe_that_a_killed_run_left_goes_once_it_is_old(sandbox, monkeypatch):
    left = canary.canary_crd(f"probe-killed{canary.GROUP_SUFFIX}")
    left["metadata"]["labels"][canary.LABEL] = "temporary"
    path = crd_path(left["metadata"]["name"])
    async with connect(sandbox.kubeconfig) as cluster:

        async def gone():
            return await cluster.find(path) is None

        await cluster.create(CRDS, left)
        async with temporary_canary(cluster, {"strategy": "None"}):
            assert "deletionTimestamp" not in (await cluster.get(path))["metadata"]
        monkeypatch.setattr("convsvc.cluster.probe.ABANDONED", timedelta(0))
        async with temporary_canary(cluster, {"strategy": "None"}):
            await eventually_async(gone)


async def test_hanging_up_at_the_requested_deadline_is_a_timeout(config, tmp_path):
    async def hang_up(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        await asyncio.sleep(0.2)
        writer.close()

    async with await asyncio.start_server(hang_up, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        config["clusters"][0]["cluster"]["server"] = f"http://127.0.0.1:{port}"
        async with connect(saved(tmp_path / "config", config)) as cluster:
            with pytest.raises(ApiError) as caught:
                await cluster.get(NAMESPACE, params={"timeout": "0.1s"})
            assert caught.value.status == 504
            with pytest.raises(Unreachable):
                await cluster.get(NAMESPACE, params={"timeout": "600s"})


def crd_in(group):
    names = {"plural": "widgets", "kind": "Widget", "shortNames": ["wd"]}
    spec = {"group": group, "names": names, "versions": [{"name": "v1", "storage": True}]}
    return Crd({"metadata": {"name": f"widgets.{group}"}, "spec": spec})


@pytest.mark.parametrize("name", ["Widget.a.io", "wd.a.io", "widgets.v1.a.io", "widget.a.i"])
def test_a_crd_is_named_as_for_kubectl(name):
    assert crds.select_crd([crd_in("a.com"), crd_in("a.io")], name).name == "widgets.a.io"


def test_a_doubtful_name_gets_the_choices():
    with pytest.raises(ConvsvcError, match=r"could be widgets\.a\.com, widgets\.a\.io"):
        crds.select_crd([crd_in("a.com"), crd_in("a.io")], "wd")
    with pytest.raises(ClusterError, match=r"did you mean widgets\.a\.io"):
        crds.select_crd([crd_in("a.io")], "wigdets")
