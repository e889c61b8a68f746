"""The guard and the policies as the chart installs them. The tests run in order, on one release."""

import base64
import contextlib
import json
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from convsvc.cluster.wiring.guard import COLLECTIONS, guard_name
from convsvc.kube.crd import CRD_HEADER, Crd, ServiceRef, ca_bundle_of, crd_path, webhook_conversion
from convsvc.sandbox.cluster import Sandbox
from convsvc.tls.issue import new_ca
from tests.support import installation, kubelet
from tests.support.chart import CHART, helm, render
from tests.support.pod import can_run_pods
from tests.support.polling import eventually

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not can_run_pods(), reason="pods need a mount namespace"),
]

SERVICE = ServiceRef("convsvc-system", "convsvc", 8443)  # Port 443 would need root.
GUARD = guard_name(SERVICE)
GROUP = "pottery.example.com"
KILNS, JARS = f"kilns.{GROUP}", f"jars.{GROUP}"
ACCOUNT = f"system:serviceaccount:{SERVICE.namespace}:convsvc"
SECRET = f"/api/v1/namespaces/{SERVICE.namespace}/secrets/convsvc-certs"
CONVERTER = """
from convsvc import Converter, Version, added, duration, move

steps = move("spec.heat", to="spec.celsius"), duration("spec.hold", "go", "seconds")
converter = Converter("{}", Version("v1"), Version("v2", *steps, added("spec.vents")))
"""
STANZA = webhook_conversion(SERVICE, b"")
OTHER_CA = new_ca("other", 3600).cert_pem
FORGED = {"metadata": {"annotations": {"convsvc/stash": "forged"}}}


def manifest(kind):
    def version(name, **fields):
        spec = {"type": "object", "properties": {k: {"type": v} for k, v in fields.items()}}
        schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
        return {"name": name, "served": True, "storage": name == "v1", "schema": schema}

    versions = [
        version("v1", heat="integer", hold="string"),
        version("v2", celsius="integer", hold="integer", vents="integer"),
    ]
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    spec = {"group": GROUP, "scope": "Cluster", "names": names, "versions": versions}
    return {**CRD_HEADER, "metadata": {"name": f"{kind.lower()}s.{GROUP}"}, "spec": spec}


class Release:
    """Kilns are in `crds`. Jars only have a converter."""

    def __init__(self, box, node):
        self.box, self.node, self.api = box, node, installation.Api(box)

    def helm(self, *arguments):
        result = helm(*arguments, f"--namespace={SERVICE.namespace}", "--wait", box=self.box)
        assert result.returncode == 0, result.stderr

    def upgrade(self, *values):
        self.helm("upgrade", "convsvc", CHART, "--reset-then-reuse-values", *values)

    def convsvc(self, *arguments, status=0):
        command = [sys.executable, "-m", "convsvc", *arguments, "--kubeconfig", self.box.kubeconfig]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout

    def reports(self, part):
        """Return what each pod has under one key of /converters."""
        return [pod.get("ops", "/converters").json()[part] for pod in self.node.ready()]

    def until(self, part, state):
        eventually(
            lambda: [r.get(KILNS, {}).get("state") for r in self.reports(part)] == [state] * 2
        )

    def create(self, version, name, spec, kind="Kiln", dry_run=False, **metadata):
        body = {"apiVersion": f"{GROUP}/{version}", "kind": kind, "spec": spec}
        path = f"/apis/{GROUP}/{version}/{kind.lower()}s" + "?dryRun=All" * dry_run
        return self.api.call("POST", path, body | {"metadata": {"name": name, **metadata}})

    def is_guarded(self, kind="Kiln"):
        status, answer = self.create("v1", "bad", {"hold": "overnight"}, kind, dry_run=True)
        assert status == 201 or b"denied the request" in answer, answer
        return status != 201

    def bundles(self):
        hooks = [h for each in COLLECTIONS for h in self.api.get(f"{each}/{GUARD}")["webhooks"]]
        return {ca_bundle_of({"webhook": hook}) for hook in hooks}

    def secret(self):
        return {key: base64.b64decode(text) for key, text in self.api.get(SECRET)["data"].items()}

    def address(self):
        spec = self.api.get(SERVICE.api_path)["spec"]
        return spec["clusterIP"], spec["ports"][0]["port"]

    def replace_crd(self, conversion=None):
        """Return the status of a PUT of the Kilns' manifest."""
        document = manifest("Kiln")
        document["spec"]["conversion"] = conversion
        while True:
            document["metadata"]["resourceVersion"] = self.crd().resource_version
            if (status := self.api.call("PUT", crd_path(KILNS), document)[0]) != 409:
                return status

    def crd(self):
        return Crd(self.api.get(crd_path(KILNS)))


def kiln(version, name):
    return f"/apis/{GROUP}/{version}/kilns/{name}"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    files = []
    for kind in ("Kiln", "Jar"):
        (folder / f"{kind}.py").write_text(CONVERTER.format(f"{GROUP}/{kind}"))
        files.append(f"--set-file=converters.files.{kind.lower()}.py={folder / kind}.py")
    with (
        Sandbox() as box,
        contextlib.closing(kubelet.Api(box)) as api,
        contextlib.ExitStack() as running,
    ):
        box.start_controller_manager("deployment", "replicaset", "job")
        box.apply(manifest("Kiln"))
        node = running.enter_context(kubelet.Kubelet(api, SERVICE.namespace, folder / "pods"))
        release = Release(box, node)
        release.stop_node = running.close
        values = f"--set=crds={{{KILNS}}},service.port={SERVICE.port},drainDelaySeconds=0"
        quick = "--set=converters.preflight=false,wait.enabled=false,timeout=6s,"
        quick += "extraArgs={--ca-overlap=3,--canary-period=0.5}"
        release.helm("install", "convsvc", CHART, "--create-namespace", *files, values, quick)
        eventually(lambda: release.crd().webhook, timeout=120)
        release.bundles_when_wired = release.bundles()
        # Until the API server has taken up the webhook, a create succeeds and drops the fields.
        spec, path = {"celsius": 900, "vents": 2}, f"/apis/{GROUP}/v2/kilns"
        body = {"apiVersion": f"{GROUP}/v2", "kind": "Kiln", "metadata": {"name": "a"}}
        body["spec"] = spec
        eventually(lambda: release.api.write("POST", f"{path}?dryRun=All", body)["spec"] == spec)
        release.api.write("POST", path, body)
        yield release


@contextlib.contextmanager
def repeating(write):
    """Call `write` without pause. Yield a function that waits for one more whole call."""
    stop, calls = threading.Event(), []

    def run():
        while not stop.wait(0.01):
            calls.append(write(len(calls)))

    def one_more():
        wanted = len(calls) + 2
        eventually(lambda: len(calls) >= wanted or writer.done(), interval=0.01)

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(run)
        try:
            one_more()
            yield one_more
            one_more()
        finally:
            stop.set()
            writer.result()


def test_the_guard_trusts_the_pods_before_the_crd_is_wired_and_doctor_is_quiet(release):
    assert release.bundles_when_wired == {release.secret()["ca.crt"]}
    release.until("guard", "installed")
    assert release.is_guarded()
    assert release.reports("permissionsDenied") == [[], []]
    report = json.loads(release.convsvc("doctor", KILNS, "--output=json"))
    assert ([each["verdict"] for each in report["crds"]], report["findings"]) == (["healthy"], [])


@pytest.fixture
def as_pod(release):
    """Run kubectl as the pods' account, given every right so that only the policy holds it."""
    box, binding = release.box, ("clusterrolebinding", "everything")
    box.kubectl("create", *binding, "--clusterrole=cluster-admin", f"--user={ACCOUNT}")

    def run(*arguments, **more):
        return box.kubectl(*arguments, f"--as={ACCOUNT}", "--dry-run=server", check=False, **more)

    eventually(
        lambda: "may change only" in run("delete", "mutatingwebhookconfiguration", GUARD).stderr
    )
    yield run
    box.kubectl("delete", *binding)


HOOK = {
    "name": "spy.example.com",
    "clientConfig": {"url": "https://127.0.0.1:1"},
    "sideEffects": "None",
    "admissionReviewVersions": ["v1"],
}
RULE = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["secrets"]}
OWNER = {"apiVersion": "v1", "kind": "Namespace", "name": "default", "uid": "1"}
# By JSON Patch path. None removes the value.
FORBIDDEN = [
    ("/webhooks/0/rules/-", RULE),
    ("/webhooks/0/rules", None),
    ("/webhooks/0/clientConfig/service/name", "spy"),
    ("/webhooks/0/clientConfig/service/path", "/spy"),
    ("/webhooks/0/clientConfig", HOOK["clientConfig"]),
    ("/webhooks/0/failurePolicy", "Fail"),
    ("/webhooks/0/matchConditions", None),
    ("/webhooks/0/matchConditions/0/expression", "false"),
    ("/webhooks/0/objectSelector", {"matchLabels": {"a": "b"}}),
    ("/webhooks/0/timeoutSeconds", 30),
    ("/webhooks/0/name", "spy.example.com"),
    ("/webhooks/-", HOOK),
    ("/webhooks/0", None),
    ("/webhooks", None),
    ("/metadata/labels/a", "b"),
    ("/metadata/labels", None),
    ("/metadata/annotations/cert-manager.io~1inject-ca-from", "a/b"),
    ("/metadata/finalizers", ["example.com/stay"]),
    ("/metadata/ownerReferences", [OWNER]),
]


@pytest.mark.parametrize("kind", ["Mutating", "Validating"])
def test_the_pods_account_can_change_the_bundle_and_nothing_else(release, as_pod, kind):
    kind += "WebhookConfiguration"

    def patch(path, value, name=GUARD):
        change = {"op": "remove" if value is None else "add", "path": path, "value": value}
        return as_pod("patch", kind, name, "--type=json", f"--patch={json.dumps([change])}")

    bundle = "/webhooks/0/clientConfig/caBundle"
    assert [patch(bundle, value).stderr for value in ("QQ==", None)] == ["", ""]
    other = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "webhooks": [HOOK]}
    release.box.apply(other | {"metadata": {"name": "other"}})
    tries = {f"{path} = {value}": patch(path, value) for path, value in FORBIDDEN} | {
        "another's bundle": patch(bundle, "QQ==", "other"),
        "create": as_pod("create", "-f-", input=json.dumps(other | {"metadata": {"name": "new"}})),
        "delete": as_pod("delete", kind, GUARD),
    }
    release.box.kubectl("delete", kind, "other")
    assert [what for what, got in tries.items() if "may change only" not in got.stderr] == []


def test_the_account_of_the_migration_jobs_can_only_narrow_the_guard(release):
    box, account = release.box, f"{ACCOUNT}-migrate"
    kinds = "ClusterRole", "ClusterRoleBinding", "ValidatingAdmissionPolicy"
    jobs = f"--set=migrations.jobs[0].crd={KILNS},migrations.jobs[0].keep=v2"
    made = [
        each
        for each in render(jobs, "--set=converters.bundled=true")
        if "migrate" in each["metadata"]["name"] and each["kind"].startswith(kinds)
    ]

    def patch(path, value):
        change = json.dumps(
            [{"op": "remove" if value is None else "add", "path": path, "value": value}]
        )
        flags = f"--patch={change}", "--type=json", f"--as={account}", "--dry-run=server"
        return box.kubectl(
            "patch", "mutatingwebhookconfiguration", GUARD, *flags, check=False
        ).stderr

    box.apply(*made)
    try:
        eventually(lambda: "may only take" in patch(*FORBIDDEN[0]))
        allowed = [path for path, value in FORBIDDEN if "may only take" not in patch(path, value)]
    finally:
        box.kubectl("delete", "-f-", input="".join(map(json.dumps, made)))
    assert {path.removeprefix("/webhooks") for path in allowed} == {
        "", "/0", "/0/rules", "/0/matchConditions", "/0/matchConditions/0/expression"
    }  # fmt: skip


def test_a_ca_rotation_waits_for_the_guard_and_fails_no_write(release):
    box, old = release.box, release.secret()["signer.crt"]
    stored, address = release.api.get(kiln("v1", "a")), release.address()

    def allow(*verbs):
        change = [{"op": "replace", "path": "/rules/2/verbs", "value": verbs}]
        role = "clusterrole", f"convsvc:{SERVICE.namespace}"
        box.kubectl("patch", *role, "--type=json", f"--patch={json.dumps(change)}")

    def change_the_stash(count):
        """Reach both webhooks that fail closed. The API server keeps connections, so open one."""
        notes = stored["metadata"]["annotations"]
        status, answer = release.create("v1", f"copy-{count}", stored["spec"], annotations=notes)
        assert status == 201, answer
        release.api.write("DELETE", kiln("v1", f"copy-{count}"))
        assert b"denied the request" in release.api.call("PATCH", kiln("v1", "a"), FORGED)[1]
        for bundle in release.bundles():
            trust = ssl.create_default_context(cadata=bundle.decode())
            trust.wrap_socket(
                socket.create_connection(address), server_hostname=SERVICE.host
            ).close()

    with repeating(change_the_stash):
        allow("get", "list", "watch")
        box.kubectl(
            "annotate", "secret/convsvc-certs", "-n", SERVICE.namespace, "convsvc/rotate-ca=1"
        )
        eventually(lambda: release.reports("caRotationWaitsFor") == [[GUARD]] * 2)
        assert "since" not in release.secret()
        allow("get", "list", "watch", "patch")
        eventually(lambda: old not in release.secret()["ca.crt"])
        eventually(lambda: release.bundles() == {release.secret()["signer.crt"]})
    eventually(lambda: release.reports("permissionsDenied") == [[], []])


def bundle_after_replacing(release, conversion):
    document = manifest("Kiln")
    document["metadata"]["resourceVersion"] = release.crd().resource_version
    document["spec"]["conversion"] = conversion
    status, answer = release.api.call("PUT", f"{crd_path(KILNS)}?dryRun=All", document)
    assert status == 200, answer
    return Crd(answer).ca_bundle


def replace_under_writes(release, conversions):
    """Return each replacement's status, and each version with the statuses of its writes."""
    writes, before = set(), release.api.get(kiln("v1", "a"))

    def label(count):
        for version in ("v1", "v2"):
            change = {"metadata": {"labels": {"write": f"{version}-{count}"}}}
            writes.add((version, release.api.call("PATCH", kiln(version, "a"), change)[0]))

    statuses = []
    with repeating(label) as one_more:
        for conversion in conversions:
            statuses.append(release.replace_crd(conversion))
            one_more()
    after = release.api.get(kiln("v1", "a"))
    assert after["spec"] == before["spec"] == {"heat": 900}
    assert after["metadata"]["annotations"] == before["metadata"]["annotations"]
    return statuses, writes


def test_replacements_are_refused_without_the_stanza_and_lose_nothing_with_it(release):
    eventually(lambda: release.crd().ca_bundle == release.secret()["ca.crt"])
    before = release.crd().conversion
    statuses, writes = replace_under_writes(release, [None] * 20 + [STANZA] * 20)
    assert (statuses, writes) == ([422] * 20 + [200] * 20, {("v1", 200), ("v2", 200)})
    assert release.crd().conversion == before
    after = release.api.get(kiln("v2", "a"))
    assert after["spec"]["vents"] == 2
    assert "f:vents" in json.dumps(after["metadata"]["managedFields"])


@pytest.mark.parametrize(
    ("conversion", "bundle"),
    [
        pytest.param(STANZA, "ours", id="the same Service"),
        pytest.param(webhook_conversion(SERVICE, OTHER_CA), OTHER_CA, id="a bundle of its own"),
        pytest.param(webhook_conversion(ServiceRef("else", "convsvc"), b""), b"", id="a Service"),
        pytest.param(webhook_conversion("https://127.0.0.1:1/convert", b""), b"", id="a URL"),
    ],
)
def test_a_replaced_crd_keeps_its_bundle_only_for_this_service(release, conversion, bundle):
    expected = release.crd().ca_bundle if bundle == "ours" else bundle
    assert bundle_after_replacing(release, conversion) == expected


def test_what_wire_and_unwire_do_to_the_guard_outlasts_an_upgrade(release):
    release.box.apply(manifest("Jar"))
    assert not release.is_guarded("Jar")
    assert "guard its writes" in release.convsvc("wire", JARS, f"--service={SERVICE}")
    assert "is wired already" in release.convsvc("wire", JARS, f"--service={SERVICE}")
    assert "is wired already" in release.convsvc("wire", KILNS, f"--service={SERVICE}")
    unwire = "unwire", KILNS, "--keep=v1", "--drop-stash", "--settle=0"
    assert "remove its guard" in release.convsvc(*unwire)
    assert "annotations" not in release.api.get(kiln("v1", "a"))["metadata"]

    release.upgrade("--set=uninstall.keepWiring=true")
    eventually(lambda: (release.is_guarded(), release.is_guarded("Jar")) == (False, True))
    assert release.reports("guard") == [{}, {}]
    assert release.bundles() == {release.secret()["ca.crt"]}

    assert "guard its writes" in release.convsvc("wire", KILNS, f"--service={SERVICE}")
    release.until("guard", "installed")
    eventually(release.is_guarded)
    vents = {"spec": {"vents": 2}}
    eventually(lambda: release.api.call("PATCH", kiln("v2", "a"), vents)[0] == 200)


def test_a_deleted_guard_is_reported_and_wire_brings_back_one_that_helm_owns(release):
    release.api.write("DELETE", f"{COLLECTIONS[1]}/{GUARD}")
    release.until("guard", "missing")
    assert all(
        f'{KILNS}",state="missing"}} 1' in p.get("ops", "/metrics").text
        for p in release.node.ready()
    )
    release.convsvc("wire", KILNS, f"--service={SERVICE}")
    release.until("guard", "installed")


def test_wire_brings_back_the_webhook_that_keeps_a_bundle(release):
    hooks = release.api.get(f"{COLLECTIONS[0]}/{GUARD}")["webhooks"]
    others = [hook for hook in hooks if not hook["name"].startswith("bundle.")]
    release.api.write("PATCH", f"{COLLECTIONS[0]}/{GUARD}", {"webhooks": others})
    release.until("guard", "missing")
    eventually(lambda: not bundle_after_replacing(release, STANZA))
    assert "Its caBundle is not guarded" in release.convsvc("doctor", KILNS, status=1)
    release.convsvc("wire", KILNS, f"--service={SERVICE}")
    release.until("guard", "installed")
    eventually(lambda: bundle_after_replacing(release, STANZA) == release.crd().ca_bundle)


def test_a_new_port_strands_the_webhooks_that_wire_added_and_that_is_reported(release):
    release.upgrade("--set=service.port=8444")
    release.until("wiring", "wired")
    release.until("guard", "missing")
    forge = "PATCH", kiln("v1", "a"), FORGED
    eventually(lambda: b"failed calling webhook" in release.api.call(*forge)[1])

    eventually(lambda: release.api.get(kiln("v2", "a")))
    report = json.loads(release.convsvc("doctor", KILNS, "--output=json", status=1))
    finding, *others = report["crds"][0]["findings"]
    assert others == []
    assert f"calls {SERVICE}/validate, and not" in finding["evidence"]
    release.convsvc(*finding["commands"][0].split()[1:])
    release.until("guard", "installed")
    eventually(lambda: b"denied the" in release.api.call("PATCH", kiln("v1", "a"), FORGED)[1])


@pytest.mark.parametrize("outage", ["down", "silent"])
def test_an_outage_stops_only_changes_of_the_stash(release, outage):
    if outage == "down":
        release.box.kubectl("scale", "deployment/convsvc", "--replicas=0", "-n", SERVICE.namespace)
        eventually(
            lambda: all(pod.process.poll() is not None for pod in release.node.pods.values())
        )
        eventually(
            lambda: not release.api.get(f"/api/v1/namespaces/{SERVICE.namespace}/pods")["items"]
        )
        release.stop_node()
        assert replace_under_writes(release, [None] * 20)[0] == [422] * 20
    with (
        socket.create_server(release.address()) if outage == "silent" else contextlib.nullcontext()
    ):
        assert release.create("v1", outage, {"heat": 1})[0] == 201
        release.api.write("PATCH", kiln("v1", outage), {"spec": {"heat": 2}})
        status, answer = release.api.call("PATCH", kiln("v1", outage), FORGED)
        assert (status, b"failed calling webhook" in answer) == (500, True)
        release.api.write("DELETE", kiln("v1", outage))


def test_an_uninstall_that_keeps_the_wiring_leaves_no_webhook_or_policy(release):
    release.helm("uninstall", "convsvc")
    kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations"
    kinds += ",validatingadmissionpolicies,validatingadmissionpolicybindings"
    names = release.box.kubectl("get", kinds, "-oname").stdout.split()
    # Kubernetes 1.30 shows an empty list of policies as one item with no name.
    assert [name for name in names if not name.endswith("/<unknown>")] == []
