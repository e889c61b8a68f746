"""Each finding, planted on a real API server, and the command's fixes, run as they are printed."""

import json
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

from convsvc.cluster import crds
from convsvc.cluster.canary import canary_crd
from convsvc.cluster.causes import Cause
from convsvc.cluster.client import connect
from convsvc.cluster.doctor.checks import calls, service
from convsvc.cluster.doctor.observe.state import ClusterCache, CrdState, FailedCall
from convsvc.kube.crd import Crd, ServiceRef, webhook_conversion
from convsvc.sandbox.cluster import Sandbox
from convsvc.tls.issue import new_ca
from tests.support import broken_cluster
from tests.support.broken_webhooks import (
    GROUP,
    YEAR,
    diagnose,
    resource,
    run_doctor,
    run_printed,
    thing,
)
from tests.support.chart import one, pod_of, render
from tests.support.polling import eventually
from tests.support.rbac import account_with, documented_rules

# The CRD, its verdict, and its findings with their likely causes.
EXPECTED = [
    ("fine", "healthy", {}),
    ("fine-empty", "healthy", {}),
    ("single", "no webhook", {}),
    ("alike", "no webhook", {}),
    ("retired", "no webhook", {}),
    ("untestable", "not checked", {}),
    ("patterned", "broken", {"refused": []}),
    ("picky", "not checked", {}),
    ("firewalled", "broken", {"silent": ["gke-firewall"]}),
    ("silent-empty", "broken", {"silent": ["gke-firewall"]}),
    ("open-port", "broken", {"silent": []}),
    ("isolated", "broken", {"silent": ["network-policy"]}),
    ("meshed", "broken", {"silent": ["mesh"]}),
    ("fargate", "broken", {"silent": ["kubelet-port"]}),
    ("host", "broken", {"silent": ["kubelet-port"]}),
    ("refused", "broken", {"refused": []}),
    ("untrusted", "broken", {"untrusted": []}),
    ("slow", "at risk", {"slow": []}),
    ("failing", "broken", {"failing": []}),
    ("wrong-path", "broken", {"failing": []}),
    ("poisoned", "broken", {"failing-objects": []}),
    ("no-service", "broken", {"service-missing": []}),
    ("no-port", "broken", {"service-port-missing": []}),
    ("no-endpoint", "broken", {"no-ready-endpoint": []}),
    ("empty-bundle", "broken", {"ca-bundle-empty": []}),
    ("placeholder", "broken", {"ca-bundle-placeholder": []}),
    ("expired", "broken", {"ca-bundle-expired": []}),
    ("expiring", "broken", {"refused": [], "ca-bundle-expiring": []}),
    ("differing", "broken", {"schemas-differ": []}),
    ("moved", "at risk", {"old-stored-versions": []}),
    ("moved-dead", "broken", {"refused": [], "old-stored-versions": []}),
    ("dropped", "broken", {"managed-fields-stale": []}),
    ("scoped", "broken", {"refused": [], "olm-scoped": []}),
]


@pytest.fixture(scope="module")
def examined(tmp_path_factory):
    ca = new_ca("doctor", YEAR)
    with Sandbox() as box, broken_cluster.healthy(box, ca, tmp_path_factory.mktemp("webhook")):
        while_healthy = run_doctor(box.kubeconfig, "--strict")
        with broken_cluster.broken(box, ca):
            result = run_doctor(box.kubeconfig, "-o", "json")
            assert (result.returncode, result.stderr) == (1, "")
            report = json.loads(result.stdout)
            by_name = {each["name"].partition(".")[0]: each for each in report["crds"]}
            yield SimpleNamespace(
                box=box, ca=ca, while_healthy=while_healthy, report=report, crds=by_name
            )


def test_a_healthy_cluster_has_no_finding(examined):
    assert examined.while_healthy.stdout.endswith("5 CRDs: 2 healthy, 3 no webhook. 0 findings.\n")
    assert examined.while_healthy.returncode == 0


@pytest.mark.parametrize(("name", "verdict", "findings"), EXPECTED, ids=[e[0] for e in EXPECTED])
def test_what_was_planted_is_found(examined, name, verdict, findings):
    diagnosis = examined.crds[name]
    found = {f["id"]: [cause["id"] for cause in f["likelyCauses"]] for f in diagnosis["findings"]}
    assert (diagnosis["verdict"], found) == (verdict, findings), diagnosis


def test_the_objects_that_fail_are_named(examined):
    (finding,) = examined.crds["poisoned"]["findings"]
    assert finding["objects"] == ["default/hang", "default/poison-1", "default/poison-2"]


def test_leftover_admission_webhooks_come_worst_first(examined):
    assert [(f["id"], f["severity"], *f["objects"]) for f in examined.report["findings"]] == [
        ("admission-service-missing", "error", "validatingwebhookconfiguration/b-blocking"),
        ("admission-service-missing", "warning", "mutatingwebhookconfiguration/a-harmless"),
        ("olm-scoped", "warning", "validatingwebhookconfiguration/c-scoped"),
    ]
    assert "AllNamespaces" in examined.report["findings"][2]["fix"]


def test_a_dry_run_stores_nothing(examined):
    assert examined.box.kubectl("get", f"fine-empty.{GROUP}", "-A", "-o", "name").stdout == ""


def test_the_manual_lists_every_finding_and_cause(examined):
    sources = (Path(__file__).parents[3] / "convsvc/cluster/doctor/checks").glob("*.py")
    manual = (Path(__file__).parents[3] / "docs" / "doctor.md").read_text()
    ids = set(re.findall(r'"id": "([^"]+)"', json.dumps(examined.report)))
    ids.update(*(re.findall(r'\bid="([^"]+)"', each.read_text()) for each in sources))
    assert {each for each in ids if f"`{each}`" not in manual} == set()


def test_text_keeps_a_webhooks_words_as_text_and_explains_a_single_version(examined):
    result = run_doctor(examined.box.kubeconfig, "FailingItem", f"crd/single.{GROUP}", "failing")
    assert "[bold]no [2J such size" in result.stdout
    assert "It has one version, v1, so there is nothing to convert" in result.stdout
    assert result.stdout.endswith("2 CRDs: 1 broken, 1 no webhook. 1 finding.\n")


def test_a_silent_service_is_one_finding_with_its_pods_port_and_addresses(examined):
    result = run_doctor(examined.box.kubeconfig, "firewalled", "silent-empty", "--timeout=2")
    assert result.stdout.count("The webhook is silent") == 1
    assert re.search(r"rules create .*\n  workaround .* docs/switching.md", result.stdout)
    assert f"1 more CRD: silent-empty.{GROUP}" in result.stdout
    assert result.stdout.endswith("2 CRDs: 2 broken. 1 finding.\n")
    [finding] = examined.crds["open-port"]["findings"]
    assert "port 10250 of the pods at 192.0.2.1" in finding["evidence"]


def test_the_proxy_is_offered_for_a_webhook_that_is_silent_or_hangs(examined):
    offered = {
        name: finding["workaround"]
        for name, diagnosis in examined.crds.items()
        for finding in diagnosis["findings"]
        if finding["workaround"]
    }
    assert set(offered) == {*broken_cluster.SILENT, "silent-empty", "poisoned"}
    assert "cannot open the port" in offered["firewalled"]["fix"]
    assert "hangs" in offered["open-port"]["fix"]
    install, *wires = offered["firewalled"]["commands"]
    assert [wire.split()[2] for wire in wires] == [f"firewalled.{GROUP}", f"silent-empty.{GROUP}"]
    pod = pod_of(one(render(*shlex.split(install)[-2:]), "Deployment"))
    assert f"--upstream={GROUP}/SilentEmptyItem" in pod["containers"][0]["args"]


def _pod(labels, image):
    spec = {"containers": [{"name": "hook", "image": image}]}
    return resource("v1", "Pod", "firewalled", "a", {"labels": {"app": "hook"} | labels}, spec=spec)


@pytest.mark.parametrize(
    "sign",
    [
        _pod({"app.kubernetes.io/name": "convsvc"}, "example.com/mine"),
        _pod({}, "example.com/convsvc:0.2.0"),
        canary_crd("hook.firewalled.convsvc.internal"),
    ],
    ids=["label", "image", "canary"],
)
def test_the_proxy_is_not_offered_for_a_silent_convsvc(examined, sign):
    examined.box.apply(sign)
    try:
        (diagnosis,) = diagnose(examined.box.kubeconfig, "firewalled", timeout=2)["crds"]
    finally:
        examined.box.kubectl("delete", "-f", "-", input=json.dumps(sign))
    assert [(f["id"], f["workaround"]) for f in diagnosis["findings"]] == [("silent", None)]


def test_what_may_not_be_read_is_not_checked(examined):
    box, names = examined.box, [f"fine.{GROUP}", f"refused.{GROUP}"]
    rules = [rule | {"verbs": ["get"]} for rule in documented_rules("doctor", "Always")]
    with account_with(box, "crd-reader", rules) as kubeconfig:
        result = run_doctor(kubeconfig, *names, "--strict")

    assert result.returncode == 1
    assert "2 CRDs: 2 not checked. 0 findings" in result.stdout
    assert f"not allowed to list fine.{GROUP}" in result.stdout
    assert "not allowed to get services" in result.stdout
    assert "not allowed to list validatingwebhookconfigurations" in result.stdout


def test_the_documented_role_is_enough_for_every_check(examined):
    rules = documented_rules("doctor", CRD=f"*.{GROUP}")
    with account_with(examined.box, "doctor", rules) as kubeconfig:
        report = json.loads(run_doctor(kubeconfig, "-o", "json").stdout)
    # The role covers the objects of the tests' own group, and not those of OLM's CRDs.
    ours = [crd for crd in report["crds"] if crd["name"].endswith(GROUP)]
    assert len(ours) == len(EXPECTED)
    assert "not allowed" not in json.dumps([ours, report["notChecked"]])


def test_objects_beyond_the_limit_are_not_checked(examined):
    result = run_doctor(examined.box.kubeconfig, "fine", "--max-objects=2")
    assert "NOT CHECKED" in result.stdout
    assert "1 more object: --max-objects is 2" in result.stdout
    assert result.returncode == 0


async def test_an_open_connection_does_not_hide_a_missing_service(examined):
    async with connect(examined.box.kubeconfig) as cluster:
        crd = await crds.find_crd(cluster, f"no-service.{GROUP}")
        state = CrdState(crd, ClusterCache(cluster, 4))
        state.conversions = 1
        findings = await service.check(state)
    assert [finding.id for finding in findings] == ["service-missing"]


async def test_a_canary_that_is_left_behind_is_to_be_deleted(examined):
    left = canary_crd("convsvc.nowhere.convsvc.internal")
    left["spec"]["conversion"] = webhook_conversion(ServiceRef("nowhere", "convsvc"), b"")
    async with connect(examined.box.kubeconfig) as cluster:
        [finding] = await service.check(CrdState(Crd.parse(left), ClusterCache(cluster, 4)))
    assert finding.commands == (f"kubectl delete crd {left['metadata']['name']}",)


async def likely_causes_of_silence(box, name):
    async with connect(box.kubeconfig) as cluster:
        state = CrdState(await crds.find_crd(cluster, f"{name}.{GROUP}"), ClusterCache(cluster, 4))
        state.failures.append(FailedCall(Cause.SILENT, "A read", "no answer"))
        (finding,) = await calls.check(state)
    return [cause.id for cause in finding.likely_causes]


CALICO = resource(
    "apps/v1",
    "DaemonSet",
    "kube-system",
    "calico-node",
    spec={
        "selector": {"matchLabels": {"a": "b"}},
        "template": {
            "metadata": {"labels": {"a": "b"}},
            "spec": {"containers": [{"name": "calico", "image": "calico"}]},
        },
    },
)


def agent(key):
    metadata = {"labels": {key: "konnectivity-agent"}}
    spec = {"containers": [{"name": "agent", "image": "agent"}]}
    return resource("v1", "Pod", "kube-system", "agent", metadata, spec=spec)


def fence(key):
    peer = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}},
        "podSelector": {"matchLabels": {key: "konnectivity-agent"}},
    }
    spec = {"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [{"from": [peer]}]}
    return resource("networking.k8s.io/v1", "NetworkPolicy", "firewalled", "fence", spec=spec)


@pytest.mark.parametrize(
    ("node_label", "more", "expected"),
    [
        ("cloud.google.com/gke-nodepool", [], ["gke-firewall"]),
        ("eks.amazonaws.com/nodegroup", [], ["eks-security-group"]),
        ("eks.amazonaws.com/nodegroup", [CALICO], ["eks-overlay", "eks-security-group"]),
        ("kubernetes.azure.com/cluster", [], ["konnectivity"]),
        ("cloud.google.com/gke-nodepool", [agent("k8s-app")], ["konnectivity"]),
        ("kubernetes.azure.com/cluster", [agent("app"), fence("app")], ["konnectivity"]),
        (
            "kubernetes.azure.com/cluster",
            [agent("app"), fence("k8s-app")],
            ["network-policy", "konnectivity"],
        ),
        ("example.com/rack", [], ["firewall"]),
    ],
    ids=[
        "GKE",
        "EKS",
        "EKS with an overlay",
        "AKS",
        "GKE with a tunnel",
        "a policy for the agents",
        "a policy for others",
        "another platform",
    ],
)
async def test_the_platform_decides_the_likely_cause(examined, node_label, more, expected):
    planted = [resource("v1", "Node", None, "node", {"labels": {node_label: "a"}}), *more]
    examined.box.apply(*planted)
    try:
        assert await likely_causes_of_silence(examined.box, "firewalled") == expected
    finally:
        examined.box.kubectl("delete", "-f", "-", input="\n".join(map(json.dumps, planted)))


async def test_the_printed_fixes_work(examined, tmp_path):
    box, fixed = examined.box, ["untrusted", "empty-bundle", "no-port", "dropped"]
    findings = [
        *(examined.crds[name]["findings"][0] for name in fixed),
        examined.crds["isolated"]["findings"][0]["likelyCauses"][0],
        *examined.report["findings"],
    ]
    (tmp_path / "ca.crt").write_bytes(examined.ca.cert_pem)
    run_printed(box, [line for each in findings for line in each["commands"]], tmp_path)

    names = [f"{name}.{GROUP}" for name in fixed]
    eventually(lambda: run_doctor(box.kubeconfig, *names, "--strict").returncode == 0)
    box.apply(thing("dropped"))
    assert await likely_causes_of_silence(box, "isolated") == []
    kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations,operatorgroups"
    query = "jsonpath={range .items[*]}{.metadata.name}={.webhooks[*].name}{.spec} {end}"
    assert box.kubectl("get", kinds, "-A", "-o", query).stdout.split() == [
        "b-blocking=b.example.com",
        "c-scoped=a.example.com",
        "d-global=a.example.com",
        "working=a.example.com",
        "all={}",
        "mine={}",
    ]
