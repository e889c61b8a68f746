"""`check --live` on a real API server, whose CRD has another webhook to compare with."""

import json

import pytest

from convsvc import yaml
from convsvc.sandbox.cluster import with_webhook
from convsvc.sandbox.service import LocalService
from tests.support.polling import eventually
from tests.support.schemas import INTEGER, TEXT, convsvc, crd_of, fields

GROUP = "live.example.com"
SPECS = fields(wait=TEXT, token=TEXT), fields(wait=INTEGER, token=TEXT)
CRD = crd_of(*SPECS, group=GROUP)
NAME = CRD["metadata"]["name"]
CONVERTER = f"""
from convsvc import Converter, Version, duration, transform

steps = [duration("spec.wait", "go", "seconds"), %s]
converter = Converter("{GROUP}/Widget", Version("v1"), Version("v2", *steps), crd="crd.yaml")
"""
# More than one page.
COUNT = 105


def converter_in(folder, more=""):
    (folder / "crd.yaml").write_text(yaml.dump(CRD))
    (folder / "converter.py").write_text(CONVERTER % more)
    return folder


def widget(name, **spec):
    metadata = {"name": name, "namespace": "default"}
    return {"apiVersion": f"{GROUP}/v1", "kind": "Widget", "metadata": metadata, "spec": spec}


@pytest.fixture(scope="module")
def reader(sandbox):
    """A kubeconfig that may only read, for a cluster that has objects but not yet v2."""
    objects = [widget(f"w{number}", wait="90s") for number in range(COUNT - 2)]
    objects += [widget("poison", wait="hunter2"), widget("secret", token="hunter2")]
    rules = [
        {"apiGroups": [GROUP], "resources": ["widgets"], "verbs": ["get", "list"]},
        {
            "apiGroups": ["apiextensions.k8s.io"],
            "resources": ["customresourcedefinitions"],
            "resourceNames": [NAME],
            "verbs": ["get"],
        },
    ]
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": rules}
    sandbox.apply(crd_of(SPECS[0], group=GROUP), role | {"metadata": {"name": GROUP}}, *objects)
    account = "--serviceaccount=default:live-check"
    sandbox.kubectl("create", "clusterrolebinding", GROUP, f"--clusterrole={GROUP}", account)
    yield sandbox.kubeconfig_for("default", "live-check")
    sandbox.kubectl("delete", f"crd/{NAME}", f"clusterrole/{GROUP}", f"clusterrolebinding/{GROUP}")


def check(folder, kubeconfig, *more):
    flags = "--live", "--kubeconfig", kubeconfig, "--examples", 0, "-o", "json"
    run = convsvc("check", folder, *flags, *more)
    assert (run.returncode, run.stderr) == (1, "")
    [outcome] = json.loads(run.stdout)["converters"]
    return outcome


def summary(outcome):
    return [(f["severity"], f["rule"], f["path"], f["seen_in"]) for f in outcome["findings"]]


def test_an_object_that_would_be_refused_is_named_before_the_version_exists(reader, tmp_path):
    outcome = check(converter_in(tmp_path), reader)
    assert outcome["tried"]["live object"] == COUNT
    assert summary(outcome) == [("failure", "refused", "spec.wait", ["default/poison"])]
    assert "hunter2" not in json.dumps(outcome)


def test_the_results_of_the_webhook_in_place_are_compared(sandbox, reader, tmp_path_factory):
    ours = converter_in(tmp_path_factory.mktemp("ours"))
    theirs = converter_in(
        tmp_path_factory.mktemp("theirs"), 'transform("spec.token", up=str.upper)'
    )
    with LocalService("--converters", str(theirs)) as service:
        sandbox.apply(with_webhook(CRD, service.url, service.ca_pem))
        try:
            path = f"/apis/{GROUP}/v2/namespaces/default/widgets/secret"
            eventually(
                lambda: "HUNTER2" in sandbox.kubectl("get", "--raw", path, check=False).stdout
            )
            hidden, shown = check(ours, reader), check(ours, reader, "--show-values")
            file = ours / "converter.py"
            accept = f"accept={hidden['findings'][1]['accept']}, crd="
            file.write_text(file.read_text().replace("crd=", accept))
            accepted = check(ours, reader)
        finally:
            sandbox.apply(crd_of(SPECS[0], group=GROUP))

    assert hidden["tried"]["webhook result"] == COUNT - 1
    assert summary(hidden) == [
        ("failure", "refused", "spec.wait", ["default/poison"]),
        ("failure", "webhook", "spec.token", ["default/secret"]),
        ("warning", "webhook", "", ["default/poison"]),
        ("warning", "webhook", "", []),
    ]
    assert "the writes were not compared: not allowed to patch" in hidden["findings"][3]["problem"]
    assert (summary(accepted), accepted["accepted"]) == (
        summary(hidden)[:1] + summary(hidden)[2:],
        ["webhook spec.token"],
    )
    assert "hunter2" not in json.dumps(hidden).lower()
    assert "-  token: HUNTER2\n+  token: hunter2" in shown["findings"][1]["diff"]


def test_no_cluster_is_one_line(tmp_path):
    run = convsvc("check", converter_in(tmp_path), "--live", "--kubeconfig", tmp_path / "absent")
    [line] = run.stderr.splitlines()
    assert run.returncode != 0
    assert "absent" in line
