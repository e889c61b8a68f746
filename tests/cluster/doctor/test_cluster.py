"""Faults that reach beyond one CRD: admission webhooks, a Service's CA, and stuck namespaces."""

import base64
import json

import pytest

from convsvc.tls.issue import new_ca
from tests.support.broken_cluster import admission, hook
from tests.support.broken_webhooks import (
    GROUP,
    YEAR,
    address_of,
    client_config,
    crd,
    diagnose,
    resource,
    run_doctor,
    run_printed,
    service,
    silent_port,
    thing,
    webhook,
)
from tests.support.installation import Api
from tests.support.polling import eventually

CA, STRANGER = new_ca("cluster", YEAR), new_ca("stranger", YEAR)
# Webhooks on the creation of pods, each in a namespace of its own, with their findings.
HOOKS = {
    "nothing": (("closed", CA.cert_pem), {}, "admission-refused"),
    "silent": (("silent", CA.cert_pem), {"timeoutSeconds": 1}, "admission-silent"),
    "untrusted": (("well", STRANGER.cert_pem), {}, "admission-untrusted"),
    "erring": (("well", CA.cert_pem), {"path": "/refuse"}, "admission-failing"),
    "unready": (("unready", CA.cert_pem), {}, "admission-no-ready-endpoint"),
    "no-bundle": (("well", b""), {}, "admission-ca-bundle-empty"),
    "denying": (("well", CA.cert_pem), {"path": "/deny"}, None),
    "working": (("well", CA.cert_pem), {}, None),
    "optional": (("closed", CA.cert_pem, "Ignore"), {}, None),
}


@pytest.fixture(scope="module")
def box(own_sandbox, tmp_path_factory):
    """The Service `well` answers, and its pod mounts the Secret with its certificate."""
    box, folder = own_sandbox, tmp_path_factory.mktemp("webhook")
    box.apply(*service("well"), *service("closed"), *service("silent"))
    box.apply(*service("unready", ready=False))
    with (
        webhook(address_of(box, "well"), CA, ["hook.well.svc"], folder),
        silent_port(address_of(box, "silent")),
    ):
        texts = {"tls.crt": (folder / "tls.crt").read_text(), "ca.crt": CA.cert_pem.decode()}
        spec = {"containers": [{"name": "hook", "image": "hook"}]}
        spec["volumes"] = [{"name": "tls", "secret": {"secretName": "hook-tls"}}]
        pod = resource("v1", "Pod", "well", "hook", {"labels": {"app": "hook"}}, spec=spec)
        box.apply(resource("v1", "Secret", "well", "hook-tls", stringData=texts), pod)
        yield box


def create(box, *documents, manager="kubectl-create"):
    text = "\n".join(map(json.dumps, documents))
    box.kubectl("create", f"--field-manager={manager}", "-f", "-", input=text)


def admits_pods(box, namespace):
    spec = {"containers": [{"name": "a", "image": "a"}]}
    path, pod = f"/api/v1/namespaces/{namespace}/pods", resource("v1", "Pod", None, "a", spec=spec)
    return Api(box).call("POST", f"{path}?dryRun=All", pod)[0] == 201


def test_an_admission_webhook_that_refuses_every_pod_comes_first_with_its_fix(box, tmp_path):
    documents = [admission("Validating", "a-leftover", hook("a", "nowhere", b""))]
    for name, (arguments, settings, _) in HOOKS.items():
        selector = {"matchLabels": {"team": name}}
        webhook = hook(name, *arguments, plural="pods", namespaceSelector=selector, **settings)
        documents.append(resource("v1", "Namespace", None, f"t-{name}", {"labels": {"team": name}}))
        documents.append(admission("Mutating", name, webhook))
    create(box, *documents, crd("refused", client_config("closed", CA.cert_pem)))
    broken = {name: id for name, (*_, id) in HOOKS.items() if id}
    eventually(lambda: not any(admits_pods(box, f"t-{name}") for name in broken))

    report = diagnose(box.kubeconfig)
    *blocking, leftover = report["findings"]
    assert {f["objects"][0].partition("/")[2]: f["id"] for f in blocking} == broken
    assert {(f["severity"], f["blocksCluster"]) for f in blocking} == {("error", True)}
    assert (leftover["id"], leftover["blocksCluster"]) == ("admission-service-missing", False)
    [unchecked] = report["notChecked"]
    assert unchecked["what"] == "whether optional.example.com of optional answers"
    result = run_doctor(box.kubeconfig)
    assert result.returncode == 1
    assert result.stdout.index("CREATE of pods is refused") < result.stdout.index("BROKEN")

    run_printed(box, [line for f in report["findings"] for line in f["commands"]], tmp_path)
    eventually(lambda: all(admits_pods(box, f"t-{name}") for name in broken))
    assert box.kubectl("get", "pods", "-A", "-o", "name").stdout == "pod/hook\n"
    box.kubectl("delete", "mutatingwebhookconfigurations", "--all")


def test_one_command_gives_all_crds_of_a_service_the_ca_from_the_pods_secret(box, tmp_path):
    names = [f"{name}.{GROUP}" for name in ("one", "two")]
    create(box, *(crd(name, client_config("well", STRANGER.cert_pem)) for name in ("one", "two")))
    [finding] = eventually(lambda: diagnose(box.kubeconfig, names[0])["crds"][0]["findings"])
    assert f"is issued by {CA.certificate.subject.rfc4514_string()}" in finding["fix"]
    run_printed(box, finding["commands"], tmp_path)
    eventually(
        lambda: {c["verdict"] for c in diagnose(box.kubeconfig, *names)["crds"]} == {"healthy"}
    )


def test_a_bundle_that_a_sync_writes_gets_no_patch_and_a_stale_ca_crt_is_not_offered(box):
    create(
        box, crd("synced", client_config("well", STRANGER.cert_pem)), manager="argocd-controller"
    )
    stale = {"data": {"ca.crt": base64.b64encode(STRANGER.cert_pem).decode()}}
    Api(box).write("PATCH", "/api/v1/namespaces/well/secrets/hook-tls", stale)
    [finding] = eventually(lambda: diagnose(box.kubeconfig, "synced")["crds"][0]["findings"])
    assert finding["fix"].startswith("argocd-controller writes this caBundle")
    assert "No CA in that Secret signed it" in finding["fix"]
    assert finding["commands"] == []


def test_a_namespace_that_waits_for_a_webhook_is_named(box):
    held = thing("held")
    held["metadata"]["namespace"] = "leaving"
    namespace = resource("v1", "Namespace", None, "leaving")
    box.apply(namespace, crd("held", client_config("closed", CA.cert_pem)), held)
    box.start_controller_manager()
    box.kubectl("delete", "namespace", "leaving", "--wait=false")
    eventually(lambda: "Kind=Held" in str(Api(box).get("/api/v1/namespaces/leaving")), interval=0.5)
    [finding] = diagnose(box.kubeconfig, "held")["findings"]
    assert (finding["id"], finding["objects"]) == ("namespace-stuck", ["leaving"])
    assert f"held.{GROUP}" in finding["evidence"]
