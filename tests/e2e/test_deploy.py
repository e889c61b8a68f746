"""The commands of the deploy page and the changelog, on a real API server and its controllers."""

import base64
import json
import re
import shutil
import socket
import time

import pytest
import yaml

from convsvc.cluster.wiring.guard import COLLECTIONS
from convsvc.kube.crd import ServiceRef
from convsvc.kube.guard import BUNDLE_WEBHOOK, configurations
from convsvc.sandbox.cluster import Sandbox
from convsvc.tls.issue import new_ca, new_leaf
from tests.support.chart import (
    CHART,
    CRD,
    CRONJOB,
    OTHERS_CRDS,
    REPOSITORY,
    example,
    helm,
    kustomize,
    one,
    shell,
)
from tests.support.kubelet import Api, Kubelet
from tests.support.pod import can_run_pods
from tests.support.polling import eventually

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not can_run_pods(), reason="pods need a mount namespace"),
]

NAMESPACE = "convsvc-system"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
OLD_DEPLOYMENT = REPOSITORY / "tests/manifests/deployment-0.1.0.yaml"
VERSION = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]


class Operator:
    """Someone with a cluster, a clone and a shell."""

    def __init__(self, box, folder):
        self.box, self.folder, self.api = box, folder, Api(box)
        folder.mkdir()
        for name in ("manifests", "converters"):
            (folder / name).symlink_to(REPOSITORY / name)

    def run(self, script, succeeds=True):
        # The deadline is for a busy test machine.
        values = "timeout=20s" if can_listen_on_443() else "timeout=20s,service.port=8443"
        # The pod proxy cannot reach loopback here. test_upgrades.py has the Job that waits.
        values += ",wait.enabled=false"
        script = script.replace("--create-namespace", f"--create-namespace --set {values}")
        result = shell(script, self.box, self.folder)
        assert (result.returncode == 0) == succeeds, result.stdout
        return result.stdout

    def conversion(self):
        return self.api(f"{CRDS}/{CRD}")["spec"]["conversion"]

    def wait_until_wired(self):
        eventually(lambda: self.conversion()["strategy"] == "Webhook", timeout=120)

    def schedule(self, version):
        """Read the sample through kubectl, or give None if that fails."""
        resource = CRD.replace(".", f".{version}.", 1)
        result = self.box.kubectl("get", resource, "report", "-o=json", check=False)
        return json.loads(result.stdout)["spec"]["schedule"] if result.stdout else None

    def expect_both_versions(self):
        self.box.kubectl("apply", "-f", CRONJOB / "samples" / "weekdays.yaml")
        assert self.schedule("v1") == "30 6 * * 1-5"
        eventually(lambda: self.schedule("v2") == {"minute": "30", "hour": "6", "dayOfWeek": "1-5"})

    def refuses_a_bad_schedule(self):
        patch = "--type=merge", '--patch={"spec": {"schedule": "@every 90m"}}', "--dry-run=server"
        result = self.box.kubectl(
            "patch", CRD.replace(".", ".v1.", 1), "report", *patch, check=False
        )
        return "denied the request" in result.stderr

    def leftovers(self):
        kinds = (
            "crd,clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,secrets,"
            "configmaps,services,deployments,replicasets,jobs,pods,networkpolicies,pdb,"
            "validatingadmissionpolicies,validatingadmissionpolicybindings,"
            "mutatingwebhookconfigurations,validatingwebhookconfigurations"
        )
        names = self.box.kubectl("get", kinds, "-A", "-o=name").stdout.split()
        return [name for name in names if "convsvc" in name]


def can_listen_on_443():
    try:
        socket.create_server(("127.63.0.1", 443), reuse_port=True).close()
    except OSError:
        return False
    return True


@pytest.fixture(scope="module")
def box():
    with Sandbox() as box:
        box.start_controller_manager("deployment", "replicaset", "job")
        yield box


@pytest.fixture
def operator(box, tmp_path):
    box.kubectl("apply", "--server-side", "-f", REPOSITORY / "manifests/base/namespace.yaml")
    operator = Operator(box, tmp_path / "clone")
    yield operator
    operator.api.close()
    box.kubectl("delete", "crd", CRD, "--ignore-not-found")


@pytest.fixture
def node(operator, tmp_path):
    with Kubelet(operator.api, NAMESPACE, tmp_path / "pods") as node:
        yield node


def test_helm_from_install_to_uninstall(operator, node):
    operator.run(example("sh", "helm install"))
    operator.wait_until_wired()
    operator.expect_both_versions()
    assert operator.refuses_a_bad_schedule()
    assert len(node.ready()) == 2
    for pod in node.ready():
        metrics = pod.get("ops", "/metrics").text
        assert "# TYPE convsvc_permission_denied" in metrics
        assert not re.search(r"^convsvc_permission_denied.* 1", metrics, re.MULTILINE)

    refuses_a_broken_converter(operator)
    reloads_a_new_converter_in_the_same_pods(operator, node)
    rolls_the_pods_and_loses_no_call(operator, node)
    refuses_to_uninstall_while_wired(operator)

    operator.run(example("sh", "--keep v1\nhelm uninstall"))
    assert operator.conversion() == {"strategy": "None"}
    eventually(lambda: operator.leftovers() == [])
    assert all(pod.process.poll() is not None for pod in node.pods.values())
    operator.run("convsvc doctor")
    assert operator.schedule("v1") == "30 6 * * 1-5"


def refuses_a_broken_converter(operator):
    path = f"/api/v1/namespaces/{NAMESPACE}/configmaps/convsvc-converters"
    before = operator.api(path)
    (operator.folder / "converter.py").write_text("converter = (\n")
    output = operator.run(example("sh", "converter.py=converter.py"), succeeds=False)
    assert "converter.py:1" in output
    assert operator.api(path) == before


def reloads_a_new_converter_in_the_same_pods(operator, node):
    pods, wiring = node.ready(), operator.conversion()
    source = (CRONJOB / "converter.py").read_text()
    changed = source.replace(' if part != "*"', "")
    assert changed != source
    (operator.folder / "converter.py").write_text(changed)
    operator.run(example("sh", "converter.py=converter.py"))
    eventually(lambda: operator.schedule("v2").get("month") == "*")
    assert node.ready() == pods
    assert operator.conversion() == wiring


def rolls_the_pods_and_loses_no_call(operator, node):
    old = node.ready()
    operator.box.kubectl("rollout", "restart", "deployment/convsvc", "-n", NAMESPACE)
    sample = "/apis/batch.tutorial.kubebuilder.io/v2/namespaces/default/cronjobs/report"
    deadline = time.monotonic() + 120
    while any(pod.process.poll() is None for pod in old):
        assert operator.api(sample)["spec"]["schedule"]["hour"] == "6"
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert [pod.process.returncode for pod in old] == [0, 0]


def refuses_to_uninstall_while_wired(operator):
    output = operator.run(f"helm uninstall convsvc -n {NAMESPACE}", succeeds=False)
    assert CRD in output
    assert f"convsvc unwire --all --service {NAMESPACE}/convsvc --keep" in output
    assert operator.schedule("v2")["hour"] == "6"
    assert not [name for name in operator.leftovers() if name.endswith(":uninstall")]

    def latest():
        return json.loads(
            helm("history", "convsvc", "-n", NAMESPACE, "-o=json", box=operator.box).stdout
        )[-1]

    assert latest()["status"] == "uninstalling"
    operator.run(
        example("sh", "helm rollback convsvc 1 -n convsvc-system\n").replace(
            " 1 ", f" {latest()['revision']} "
        )
    )
    assert latest()["status"] == "deployed"


def test_a_reinstall_is_trusted_when_the_wiring_was_kept(operator, node):
    install = example("sh", "helm install").replace(
        "--wait", "--wait --set replicas=1,drainDelaySeconds=0"
    )
    operator.run(install)
    operator.wait_until_wired()
    operator.expect_both_versions()
    wiring = operator.conversion()

    operator.run(example("sh", "keepWiring=true"))
    eventually(lambda: operator.leftovers() == ["secret/convsvc-certs"])
    assert operator.schedule("v2") is None

    operator.run(install)
    eventually(lambda: operator.schedule("v2"))
    assert operator.conversion() == wiring

    operator.run(f"helm uninstall convsvc -n {NAMESPACE} --no-hooks --wait")
    eventually(lambda: operator.leftovers() == [])


def write_overlay(operator, text):
    (operator.folder / "convsvc").symlink_to(REPOSITORY)
    (operator.folder / "kustomization.yaml").write_text(text)
    for name in ("converter.py", "crd.yaml"):
        shutil.copy(CRONJOB / name, operator.folder)
    operator.box.apply(*OTHERS_CRDS, yaml.safe_load((CRONJOB / "crd.yaml").read_text()))


@pytest.mark.skipif(not can_listen_on_443(), reason="the Service's port needs root")
def test_helm_never_runs_0_1_0_beside_this_release(operator, node):
    old_chart = shutil.copytree(CHART, operator.folder / "old")
    shutil.copy(OLD_DEPLOYMENT, old_chart / "templates/deployment.yaml")
    install = example("sh", "helm install").replace("manifests/chart", "old")
    operator.run(install.replace("--wait", "--wait --set replicas=1,drainDelaySeconds=2"))
    operator.wait_until_wired()
    delete, upgrade = example("sh", "helm upgrade", "CHANGELOG.md").splitlines()
    old_pods = node.ready()

    assert delete in operator.run(upgrade, succeeds=False)
    assert node.ready() == old_pods
    operator.expect_both_versions()

    # A finalizer keeps the deleted Deployment's pod, as a long drain would.
    pod = f"/api/v1/namespaces/{NAMESPACE}/pods/{old_pods[0].name}"
    operator.api(pod, "PATCH", {"metadata": {"finalizers": ["example.com/drain"]}})
    operator.run(delete.removesuffix("--cascade=foreground"))
    assert f"pod/{old_pods[0].name} writes another" in operator.run(upgrade, succeeds=False)
    eventually(lambda: old_pods[0].process.poll() is not None)
    operator.api(pod, "PATCH", {"metadata": {"finalizers": None}})
    eventually(lambda: operator.api(pod) is None)
    operator.run(upgrade)
    operator.expect_both_versions()

    rollback, new_pods = example("sh", "helm rollback", "CHANGELOG.md"), node.ready()
    assert "field is immutable" in operator.run(rollback.removeprefix(delete), succeeds=False)
    assert node.ready() == new_pods
    operator.run(rollback)
    operator.expect_both_versions()
    assert node.versions_together == {("0.1.0",), (VERSION,)}

    operator.run(f"helm uninstall convsvc -n {NAMESPACE} --no-hooks --wait")
    eventually(lambda: operator.leftovers() == [])


@pytest.mark.skipif(not can_listen_on_443(), reason="the Service's port needs root")
def test_kustomize_never_runs_0_1_0_beside_this_release(operator, node):
    write_overlay(operator, example("yaml", "configMapGenerator"))
    built = yaml.safe_load_all(operator.run("kubectl kustomize ."))
    old = [each for each in built if each["kind"] != "Deployment"]
    old.append(yaml.safe_load(OLD_DEPLOYMENT.read_text()))
    (operator.folder / "old.yaml").write_text(yaml.safe_dump_all(old))
    apply_old = "kubectl apply --server-side -f old.yaml"
    operator.run(apply_old)
    old_pods = eventually(node.ready)
    delete, upgrade = example("sh", "kubectl apply", "CHANGELOG.md").splitlines()

    for command in (upgrade, f"{upgrade} --force-conflicts", "kubectl apply -k ."):
        assert "field is immutable" in operator.run(command, succeeds=False)
    selector = operator.api(f"/api/v1/namespaces/{NAMESPACE}/services/convsvc")["spec"]["selector"]
    assert node.ready() == old_pods
    assert selector.items() <= old_pods[0].labels.items()

    operator.run(f"{delete}\n{upgrade}")
    operator.wait_until_wired()
    operator.expect_both_versions()
    assert "field is immutable" in operator.run(apply_old, succeeds=False)
    assert node.versions_together == {("0.1.0",), (VERSION,)}
    operator.run("kubectl delete -k .")


@pytest.mark.skipif(not can_listen_on_443(), reason="the Service's port needs root")
def test_kustomize_from_install_to_uninstall(operator, node):
    """With the cert-manager overlay. The test plays cert-manager, and issues the Secret."""
    box = operator.box
    overlay = example("yaml", "configMapGenerator").replace("base # or convsvc/manifests/", "")
    write_overlay(operator, overlay)

    built = kustomize(operator.folder)
    for expected in configurations("", [CRD], ServiceRef(NAMESPACE, "convsvc"), b""):
        assert one(built, expected["kind"])["webhooks"] == expected["webhooks"]

    operator.run(example("sh", "kubectl apply --server-side"))
    asked = operator.api(f"/apis/cert-manager.io/v1/namespaces/{NAMESPACE}/certificates/convsvc")
    box.apply(issue(asked["spec"]["secretName"], asked["spec"]["dnsNames"])[0])
    operator.wait_until_wired()
    operator.expect_both_versions()

    eventually(operator.refuses_a_bad_schedule)

    # A second sync finds nothing to change, though the pods have written to the canary.
    operator.run("kubectl diff --server-side -k .")
    operator.run(example("sh", "kubectl delete --ignore-not-found -k"))
    assert operator.conversion() == {"strategy": "None"}
    assert operator.leftovers() == []


@pytest.mark.skipif(not can_listen_on_443(), reason="the Service's port needs root")
def test_the_olm_bundle_converts_when_installed_as_olm_does(operator, tmp_path):
    box, bundle = operator.box, REPOSITORY / "manifests/olm/manifests"
    csv = yaml.safe_load((bundle / "cronjob-conversion.clusterserviceversion.yaml").read_text())
    crd = yaml.safe_load((bundle / "crd.yaml").read_text())
    webhook, *admission = csv["spec"]["webhookdefinitions"]
    (deployment,) = csv["spec"]["install"]["spec"]["deployments"]
    assert webhook["deploymentName"] == deployment["name"]
    name, spec = f"{deployment['name']}-service", deployment["spec"]
    secret, ca_bundle = issue(f"{name}-cert", [f"{name}.{NAMESPACE}.svc"])

    pod = spec["template"]["spec"]
    pod["volumes"].append({"name": "cert", "secret": {"secretName": f"{name}-cert"}})
    mount = {"name": "cert", "mountPath": "/tmp/k8s-webhook-server/serving-certs"}
    pod["containers"][0]["volumeMounts"].append(mount)
    ports = [{"port": webhook["containerPort"], "targetPort": webhook["targetPort"]}]
    service = {"selector": spec["selector"]["matchLabels"], "ports": ports}
    client = crd["spec"]["conversion"]["webhook"]["clientConfig"]
    assert client["service"]["name"] == name
    client["service"]["namespace"], client["caBundle"] = NAMESPACE, ca_bundle

    def named(api_version, kind, name, spec):
        metadata = {"name": name, "namespace": NAMESPACE}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}

    image = {"/converters/cronjob": {f.name: f.read_bytes() for f in CRONJOB.glob("*.*")}}
    with Kubelet(operator.api, NAMESPACE, tmp_path / "pods", image) as node:
        box.apply(
            crd,
            secret,
            named("v1", "Service", name, service),
            named("apps/v1", "Deployment", deployment["name"], {**spec, "replicas": 1}),
        )
        eventually(node.ready)
        operator.expect_both_versions()
        box.apply(*(as_olm_installs(each, client) for each in admission))
        eventually(operator.refuses_a_bad_schedule)
        # OLM updates a Deployment in place, so it cannot roll to or from the selector of 0.1.0.
        old = OLD_DEPLOYMENT.read_text().replace(
            "instance: convsvc", "instance: cronjob-conversion"
        )
        old = named("apps/v1", "Deployment", deployment["name"], yaml.safe_load(old)["spec"])
        refused = box.kubectl("replace", "-f", "-", input=json.dumps(old), check=False)
        assert "field is immutable" in refused.stderr
        # This guard cannot tell `migrate` from others, and keeps the stash of an explicit "*".
        star = "--type=merge", '--patch={"spec": {"schedule": {"month": "*"}}}'
        box.kubectl("patch", CRD.replace(".", ".v2.", 1), "report", *star)
        retire = example("sh", "--retire v2").strip() + " --drop-stash"
        assert "put its stash back" in operator.run(retire, succeeds=False)
        completes_the_guard(operator)
        operator.run(retire)
        kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations"
        box.kubectl("delete", kinds, "--all")
        served = [
            v["name"] for v in operator.api(f"{CRDS}/{CRD}")["spec"]["versions"] if v["served"]
        ]
        assert served == ["v1"]
        box.kubectl("delete", "deployments,services,secrets", "--all", "-n", NAMESPACE)
    box.kubectl("delete", "pods", "--all", "-n", NAMESPACE, "--force")


def completes_the_guard(operator):
    def essentials(configurations):
        hooks = (hook for each in configurations for hook in each["webhooks"])
        keys = "name", "failurePolicy", "matchConditions"
        return [[hook["clientConfig"]["service"]["path"], *map(hook.get, keys)] for hook in hooks]

    script = example("sh", "olm.owner.namespace").replace("cronjob-system", NAMESPACE)
    operator.run(script)
    assert "Duplicate value" in operator.run(script, succeeds=False)
    found = [operator.api(collection)["items"][0] for collection in COLLECTIONS]
    whole = essentials(configurations("", [CRD], ServiceRef("", ""), b""))
    assert essentials(found) == [hook for hook in whole if BUNDLE_WEBHOOK not in hook]
    assert operator.refuses_a_bad_schedule()


def as_olm_installs(definition, client):
    """Return the webhook configuration that OLM makes of an entry in `webhookdefinitions`."""
    fields = "rules failurePolicy matchPolicy sideEffects timeoutSeconds admissionReviewVersions"
    hook = {
        key: definition[key] for key in [*fields.split(), "reinvocationPolicy"] if key in definition
    }
    hook["name"] = definition["generateName"]
    hook["clientConfig"] = client | {
        "service": client["service"] | {"path": definition["webhookPath"]}
    }
    labels = {
        "olm.owner.namespace": NAMESPACE,
        "olm.webhook-description-generate-name": hook["name"],
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": definition["type"].replace("AdmissionWebhook", "WebhookConfiguration"),
        "metadata": {"name": hook["name"], "labels": labels},
        "webhooks": [hook],
    }


def issue(secret_name, names):
    """Return a Secret as cert-manager or OLM would fill it, and its CA as a caBundle."""
    authority = new_ca("test", 3600)
    leaf = new_leaf(authority, names, 3600)
    files = {"tls.crt": leaf.cert_pem, "tls.key": leaf.key_pem, "ca.crt": authority.cert_pem}
    data = {name: base64.b64encode(content).decode() for name, content in files.items()}
    metadata = {"name": secret_name, "namespace": NAMESPACE}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}, data[
        "ca.crt"
    ]
