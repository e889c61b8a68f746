"""The chart's values for standing in front of another webhook, and for taking over from it."""

import json
import shutil

import pytest
import yaml

from tests.support.chart import (
    CHART,
    CRD,
    FILES,
    REPOSITORY,
    VARIANTS,
    documents,
    example,
    helm,
    one,
    pod_of,
    render,
)
from tests.support.polling import eventually

VALUES = yaml.safe_load((REPOSITORY / "tests/manifests/upstreams.yaml").read_text())
TASKS, PIPELINES, KILNS = VALUES["upstreams"]
PLAIN = {"crd": "tasks.tekton.dev", "kind": "Task"}
PEM = KILNS["caBundle"]
OLDER = "--set=guard.enabled=false,conversionPolicy.enabled=false"


def values(**given):
    return [f"--set-json={name}={json.dumps(value)}" for name, value in given.items()]


def arguments(found, name, *starts):
    workload = one(found, "Deployment" if name == "convsvc" else "Job", name)
    return [each for each in pod_of(workload)["containers"][0]["args"] if each.startswith(starts)]


def peer(namespace, labels):
    return {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "podSelector": {"matchLabels": labels},
    }


@pytest.fixture(scope="module")
def found():
    return render(*VARIANTS["upstreams"])


@pytest.mark.parametrize("name", ["convsvc", "convsvc-preflight"])
def test_the_pods_and_the_preflight_get_each_upstream_and_its_ca(found, name):
    assert arguments(found, name, "--upstream", "--converters", "--require-all") == [
        "--upstream=tekton.dev/Task",
        "--upstream-ca-secret=tekton.dev/Task=default/webhook-certs:ca-cert.pem",
        "--upstream=tekton.dev/Pipeline",
        "--upstream-ca-secret=tekton.dev/Pipeline=default/webhook-certs:ca.crt",
        f"--upstream=example.com/Kiln={KILNS['url']}",
        "--upstream-ca-file=example.com/Kiln=/etc/convsvc/upstreams/kilns.example.com",
    ]
    pod = pod_of(one(found, "Deployment" if name == "convsvc" else "Job", name))
    mounts = {each["mountPath"]: each["name"] for each in pod["containers"][0]["volumeMounts"]}
    (volume,) = (v for v in pod["volumes"] if v["name"] == mounts["/etc/convsvc/upstreams"])
    config_map = one(found, "ConfigMap", volume["configMap"]["name"])
    assert config_map["data"] == {"kilns.example.com": PEM}
    assert ("annotations" in config_map["metadata"]) == (name != "convsvc")


def test_an_upstreams_crd_counts_as_listed_and_pending():
    names = [CRD, KILNS["crd"]]
    implied = render(*FILES, *values(upstreams=[KILNS]))
    assert implied == render(
        *FILES[:2], *values(upstreams=[KILNS], crds=names, pendingCrds=names[1:])
    )
    assert arguments(implied, "convsvc", "--wire") == [f"--wire={name}" for name in names]
    for job in ("convsvc-preflight", "convsvc-wait"):
        assert arguments(implied, job, "--pending") == [f"--pending={KILNS['crd']}"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"upstreams": [{"crd": "tasks.tekton.dev"}]}, "missing property 'kind'"),
        ({"upstreams": [PLAIN | {"kind": "tekton.dev/Task"}]}, "/upstreams/0/kind"),
        ({"upstreams": [KILNS | {"url": "http://192.0.2.7"}]}, "/upstreams/0/url"),
        ({"upstreams": [PLAIN | {"caSecret": {"name": "a"}}]}, "missing property 'namespace'"),
        ({"upstreams": [TASKS | {"pods": TASKS["pods"] | {"labels": {}}}]}, "/0/pods/labels"),
        ({"upstreams": [PLAIN, TASKS]}, "tasks.tekton.dev is listed twice"),
        ({"upstreams": [TASKS | {"caBundle": PEM}]}, "both caBundle and caSecret"),
        ({"upstreams": [PLAIN | {"url": "https://192.0.2.7"}]}, "no CA to verify it with"),
        ({"upstreams": [PLAIN | {"caBundle": "LS0tLS1CRUdJTi"}]}, "is not PEM"),
        ({"upstreams": [PLAIN | {"caBundle": f"{PEM}-----BEGIN EC PRIVATE KEY"}]}, "a private key"),
        (VALUES | {"upstreams": [PLAIN]}, "nothing says where its webhook is"),
        ({"upstreams": [TASKS], "networkPolicy": {"enabled": False}}, "has pods.admit"),
        ({"takeOver": {"crds": [CRD]}}, "list it in crds too"),
        (
            {"crds": [CRD], "takeOver": {"crds": [CRD]}, "converters": {"preflight": False}},
            "needs the preflight",
        ),
    ],
)
def test_a_mistake_is_named(given, message):
    result = helm("template", CHART, *values(**given), "--set=converters.bundled=true")
    assert result.returncode == 1
    assert message in result.stderr


@pytest.mark.parametrize(
    ("name", "component"), [("convsvc", "webhook"), ("convsvc-preflight", "preflight")]
)
def test_the_policies_open_the_way_to_each_upstream(found, name, component):
    assert one(found, "NetworkPolicy", name)["spec"]["egress"] == [
        *VALUES["networkPolicy"]["egress"],
        *KILNS["egress"],
        {"to": [peer("default", {"app": "pipelines"})], "ports": [{"port": "https-webhook"}]},
        {"to": [peer("default", {"app": "true"})], "ports": [{"port": 8443}]},
    ]
    theirs = one(found, "NetworkPolicy", f"{name}.convsvc-system.tasks.tekton.dev")
    assert theirs["metadata"]["namespace"] == "default"
    assert theirs["spec"]["podSelector"] == {"matchLabels": {"app": "true"}}
    ours = one(found, "Service")["spec"]["selector"]
    ours = ours | {"app.kubernetes.io/component": component}
    assert theirs["spec"]["ingress"] == [
        {"from": [peer("convsvc-system", ours)], "ports": [{"port": 8443}]}
    ]


def test_no_policy_isolates_the_upstream_or_restricts_egress_unasked():
    found = render(*values(upstreams=[PIPELINES]))
    policies = [each for each in found if each["kind"] == "NetworkPolicy"]
    assert [(p["metadata"]["namespace"], p["spec"]["policyTypes"]) for p in policies] == [
        ("convsvc-system", ["Ingress"])
    ] * 2


def test_only_an_upstream_without_a_url_gives_the_right_to_services():
    for upstream, count in ((PLAIN, 2), (KILNS, 0)):
        roles = [d for d in render(*values(upstreams=[upstream])) if d["kind"] == "ClusterRole"]
        assert json.dumps(roles).count('"services"') == count


def test_the_rights_reach_one_secret_and_only_the_preflight_has_objects(sandbox):
    given = values(upstreams=[TASKS], takeOver={"crds": [CRD]})
    found = render(*FILES, *given, namespace="default", release="rights-convsvc")
    rbac = [each for each in found if "Role" in each["kind"]]

    def may(account, verb, resource, *flags):
        user = f"--as=system:serviceaccount:default:rights-convsvc{account}"
        return not sandbox.kubectl(
            "auth", "can-i", user, verb, resource, *flags, check=False
        ).returncode

    sandbox.apply(*rbac)
    try:
        for account in ("", "-preflight"):
            eventually(lambda account=account: may(account, "get", "secrets/webhook-certs"))
            assert not may(account, "get", "secrets/another")
            assert not may(account, "get", "secrets/webhook-certs", "--namespace=kube-system")
    finally:
        sandbox.kubectl("delete", "--filename=-", input=yaml.dump_all(rbac))

    (role,) = (each for each in rbac if '"cronjobs/status"' in json.dumps(each))
    assert role["metadata"]["name"] == "rights-convsvc:default:preflight"
    for each in rbac:
        if "preflight" in each["metadata"]["name"]:
            policy = each["metadata"]["annotations"]["helm.sh/hook-delete-policy"]
            assert {"hook-succeeded", "hook-failed"} < set(policy.split(","))


def test_the_choices_of_a_take_over_go_to_the_preflight_alone():
    flags = "--accept-difference", "--no-comparison"
    compared = render(*VARIANTS["take-over"])
    assert arguments(compared, "convsvc-preflight", *flags) == ["--accept-difference=spec.a: #b"]
    assert arguments(compared, "convsvc", *flags) == []
    back = render(*values(upstreams=[PLAIN], takeOver={"crds": [PLAIN["crd"]]}))
    assert "tasks/status" in json.dumps(
        one(back, "ClusterRole", "convsvc:convsvc-system:preflight")
    )
    blind = render(*FILES, *values(takeOver={"crds": [CRD], "compare": False}))
    assert arguments(blind, "convsvc-preflight", *flags) == ["--no-comparison"]
    role = one(blind, "ClusterRole", "convsvc:convsvc-system:preflight")
    assert "cronjobs" not in json.dumps(role)


def test_values_reused_from_a_release_that_lacks_the_new_ones_render_the_same(tmp_path):
    older = shutil.copytree(CHART, tmp_path / "chart")
    defaults = yaml.safe_load((older / "values.yaml").read_text())
    del defaults["upstreams"], defaults["takeOver"]
    (older / "values.yaml").write_text(yaml.dump(defaults))
    rendered = helm("template", "convsvc", older, "--namespace=convsvc-system", *FILES)
    assert documents(rendered) == render(*FILES)


def test_the_way_to_a_dropped_upstream_stays_open_for_one_revision(sandbox, tmp_path):
    (tmp_path / "values.yaml").write_text(example("yaml", "upstreams:"))
    sandbox.kubectl("create", "namespace", "tekton-pipelines")

    def upgrade(*flags):
        release = "dropping", CHART, "--namespace=default", "--no-hooks", OLDER
        result = helm("upgrade", "--install", *release, *flags, box=sandbox)
        assert result.returncode == 0, result.stderr
        ours = "--selector=app.kubernetes.io/instance=dropping"
        listed = sandbox.kubectl("get", "networkpolicies", "-A", ours, "-o=json").stdout
        return result.stdout, [each["spec"] for each in json.loads(listed)["items"]]

    egress = values(networkPolicy=VALUES["networkPolicy"])
    try:
        admit = f"--values={tmp_path / 'values.yaml'}", "--set=upstreams[0].pods.admit=true"
        notes, proxying = upgrade(*admit, *egress)
        assert "wire tasks.tekton.dev --service default/dropping-convsvc:443 --take-over" in notes
        assert "--keep" not in notes
        assert [len(each.get("egress", [])) for each in proxying] == [2, 0]
        assert upgrade(*FILES, *egress)[1] == proxying
        (left,) = upgrade(*FILES, *egress)[1]
        assert left["egress"] == proxying[0]["egress"][:1]
    finally:
        helm("uninstall", "dropping", "--namespace=default", "--no-hooks", box=sandbox)
