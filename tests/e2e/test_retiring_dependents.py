"""What depends on an old version is listed with its cure, or moved."""

import json

import pytest

from convsvc.cluster.migrate.last_applied import LAST_APPLIED
from convsvc.sandbox.service import LocalService
from tests.support.chart import helm
from tests.support.platforms import needs_kubernetes
from tests.support.polling import eventually
from tests.support.retiring import CONVERTER, GROUP, KINDS, Gadgets, client

pytestmark = pytest.mark.long

ADMISSION = "admissionregistration.k8s.io/v1"


@pytest.fixture(scope="module")
def unused(own_sandbox, tmp_path_factory):
    path = tmp_path_factory.mktemp("dependents") / "gadgets.py"
    path.write_text(CONVERTER)
    with (
        LocalService(f"--converters={path}", "--timeout=25") as service,
        client(own_sandbox) as api,
    ):
        made = [Gadgets(own_sandbox, api, kind) for kind in KINDS[:8]]
        own_sandbox.apply(*(one.definition(service, storage="v2") for one in made))
        yield made


@pytest.fixture
def gadgets(unused):
    return unused.pop()


def listed(report):
    return {dependent["name"]: dependent for dependent in report["dependents"]}


def reference(gadgets, name):
    uid = gadgets.apply("v1", name, "ci", spec={"image": "i"}).json()["metadata"]["uid"]
    return {"apiVersion": f"{GROUP}/v1", "kind": gadgets.kind, "name": name, "uid": uid}


def test_references_on_the_crds_own_objects_move_and_others_stop_the_command(gadgets, unused):
    owner, other = reference(gadgets, "owner"), unused[0]
    unrelated = owner | {"kind": "Other", "uid": "1"}
    owned = {"ownerReferences": [unrelated, owner]}
    gadgets.apply("v2", "own", "controller", metadata=owned).raise_for_status()
    other.apply("v2", "kind", "controller", metadata=owned).raise_for_status()
    role = {"metadata": {"name": "-it's $(odd)", **owned}}
    gadgets.api.post(
        "/apis/rbac.authorization.k8s.io/v1/clusterroles", json=role
    ).raise_for_status()
    before = gadgets.crd(), gadgets.get("v2")["items"]

    for command in (["migrate", "--retire=v1"], ["unwire", "--keep=v2"]):
        report = gadgets.run(*command, status=1)
        assert "v1 still has 2 dependents" in report["error"]
    assert (gadgets.crd(), gadgets.get("v2")["items"]) == before
    for dependent in report["dependents"]:
        gadgets.cure(dependent["command"])
    assert gadgets.run("migrate", "--retire=v1")["ownerReferencesMoved"] == 1

    moved = [unrelated, owner | {"apiVersion": f"{GROUP}/v2"}]
    assert other.get("v2", "kind")["metadata"]["ownerReferences"] == moved
    metadata = gadgets.get("v2", "own")["metadata"]
    assert metadata["ownerReferences"] == moved
    assert metadata["managedFields"] == before[1][0]["metadata"]["managedFields"]


def test_only_admission_rules_that_would_fall_silent_are_listed(gadgets, own_sandbox):
    needs_kubernetes(30, "ValidatingAdmissionPolicy")

    def rule(*versions, operations=("CREATE",), resource=gadgets.plural):
        match = {"apiGroups": [GROUP], "apiVersions": versions, "resources": [resource]}
        return match | {"operations": operations}

    def policy(*rules, **spec):
        validations = [{"expression": "true"}]
        spec |= {"matchConstraints": {"resourceRules": rules}, "validations": validations}
        return {"kind": "ValidatingAdmissionPolicy", "spec": spec}

    def binding(**match):
        spec = {"policyName": "none", "validationActions": ["Deny"], "matchResources": match}
        return {"kind": "ValidatingAdmissionPolicyBinding", "spec": spec}

    def webhooks(kind, match, *rules):
        never = [{"name": "never", "expression": "false"}]
        hook = {"clientConfig": {"url": "https://127.0.0.1:1"}, "matchConditions": never}
        hook |= {"sideEffects": "None", "admissionReviewVersions": ["v1"], "matchPolicy": match}
        hooks = [hook | {"name": f"{n}.example.com", "rules": [r]} for n, r in enumerate(rules)]
        return {"kind": f"{kind}WebhookConfiguration", "webhooks": hooks}

    parameters = {"apiVersion": f"{GROUP}/v1", "kind": gadgets.kind}
    silent = {
        "only-old": policy(rule("v1")),
        "one-operation": policy(rule("v1", operations=["*"]), rule("v2")),
        "status": policy(rule("v1", resource=f"{gadgets.plural}/status"), rule("v2")),
        "parameters": policy(rule("*"), paramKind=parameters),
        "narrowed": binding(resourceRules=[rule("v1")]),
        "excluded": binding(excludeResourceRules=[rule("v1")]),
        "mutating": webhooks("Mutating", "Equivalent", rule("v1"), rule("v2")),
        "wildcard": webhooks("Validating", "Exact", rule("v1", resource="*")),
    }
    sound = {
        "both": policy(rule("v1", "v2")),
        "any": policy(rule("v1"), rule("*")),
        "other-scope": policy(rule("v1") | {"scope": "Cluster"}),
        "other-kind": policy(rule("v1", resource="others")),
        "one-each": webhooks("Validating", "Exact", rule("v1"), rule("v2")),
    }
    made = [
        {"apiVersion": ADMISSION, "metadata": {"name": name}} | content
        for name, content in (silent | sound).items()
    ]
    own_sandbox.apply(*made)
    try:
        found = listed(gadgets.run("migrate", "--retire=v1", status=1))
        report = gadgets.run("migrate", "--retire=v1", "--ignore-dependents")
    finally:
        own_sandbox.kubectl("delete", "-f-", input="".join(map(json.dumps, made)))
    assert {name.split()[1] for name in found} == silent.keys()
    edit = f"kubectl edit --kubeconfig={own_sandbox.kubeconfig}"
    assert all(each["command"] == f"{edit} {name}" for name, each in found.items())
    assert (listed(report), report["changes"]) == (found, ["stop serving v1"])


def test_a_helm_release_is_listed_for_the_revisions_that_helm_reads(gadgets, own_sandbox, tmp_path):
    def release(verb, name, version, *flags, **metadata):
        obj = gadgets.body(version, name, metadata=metadata)
        (tmp_path / "templates/gadget.yaml").write_text(json.dumps(obj))
        assert helm(verb, name, tmp_path, *flags, box=own_sandbox).returncode == 0

    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: gadgets, version: 1.0.0}")
    for name in ("old", "upgraded", "uninstalled"):
        release("install", name, "v1")
    release("upgrade", "upgraded", "v2")
    assert helm("uninstall", "uninstalled", "--keep-history", box=own_sandbox).returncode == 0
    release("install", "hooked", "v1", annotations={"helm.sh/hook": "pre-delete"})
    found = listed(gadgets.run("unwire", "--keep=v2", status=1))
    assert list(found) == ["Helm release default/hooked", "Helm release default/old"]


def test_client_side_apply_removes_a_renamed_field_afterwards(gadgets, own_sandbox):
    def apply(version, name, **spec):
        own_sandbox.kubectl(
            "apply", "-f-", input=json.dumps(gadgets.body(version, name, spec=spec))
        )

    old = {"image": "i", "hostPort": "h:1", "left": 1, "tier": "gold", "legacy": "secret"}
    old["ports"] = [{"name": "web", "port": 80}]
    for name in ("plain", "taken", "unowned"):
        apply("v1", name, **old)
        gadgets.patch("v2", name, "person", spec={"note": "theirs"}).raise_for_status()
    gadgets.patch("v2", "taken", "person", spec={"port": 2}).raise_for_status()
    gadgets.patch("v2", "unowned", "person", metadata={"managedFields": [{}]}).raise_for_status()
    assert gadgets.run("migrate", "--retire=v1")["lastAppliedMoved"] == 3

    metadata = gadgets.get("v2", "plain")["metadata"]
    new = {"imageRef": "i", "host": "h", "port": 1, "right": 1}
    new["listeners"] = [{"name": "web", "number": 80}]
    named = {"namespace": "default", "annotations": {}, "labels": {"tier": "gold"}}
    manifest = json.loads(metadata["annotations"][LAST_APPLIED])
    assert manifest == gadgets.body("v2", "plain", spec=new, metadata=named)
    owners = [e["manager"] for e in metadata["managedFields"] if LAST_APPLIED in str(e)]
    assert owners == ["kubectl-client-side-apply"]
    for name in ("plain", "taken", "unowned"):
        apply("v2", name, imageRef="i")
        after = gadgets.get("v2", name)
        assert after["spec"] == {"imageRef": "i", "note": "theirs"}
        assert "labels" not in after["metadata"]
        assert "secret" in str(after["metadata"]["annotations"])


def test_a_last_applied_manifest_that_cannot_be_followed_is_listed(gadgets, own_sandbox, tmp_path):
    own_sandbox.kubectl(
        "apply", "-f-", input=json.dumps(gadgets.body("v1", "a", spec={"image": "i"}))
    )
    gadgets.patch("v2", "a", "person", spec={"imageRef": "j"}).raise_for_status()
    gadgets.edit_crd(lambda spec: spec["versions"][0].update(served=False))
    [dependent] = gadgets.run("migrate", "--retire=v1", status=1)["dependents"]
    (tmp_path / "a.json").write_text(json.dumps(gadgets.body("v2", "a", spec={"imageRef": "i"})))
    gadgets.cure(dependent["command"].replace("FILE", str(tmp_path / "a.json")))
    gadgets.run("migrate", "--retire=v1")


def test_spellings_go_with_no_flag_and_data_does_not(gadgets):
    spelt = {"timeout": "5m", "config": '{ "b": 1, "a": 2 }'}
    gadgets.apply("v1", "spelt", "ci", spec=spelt).raise_for_status()
    gadgets.apply("v1", "rounded", "ci", spec=spelt | {"timeout": "500ms"}).raise_for_status()
    report = gadgets.run("unwire", "--keep=v2", status=1)
    assert report["stashed"] == {"default/rounded": ["v1 spec.timeout"]}
    gadgets.api.delete(gadgets.path("v2", "rounded")).raise_for_status()
    report = gadgets.run("unwire", "--keep=v2")
    assert (report["spellingsDropped"], report["stashStripped"]) == (1, 0)
    after = gadgets.get("v2", "spelt")
    assert after["spec"] == {"timeoutSeconds": 300, "config": {"a": 2, "b": 1}}
    assert "annotations" not in after["metadata"]


def test_another_kind_whose_webhook_is_dead_is_searched_as_it_is_stored(gadgets, unused):
    other, owned = unused.pop(), {"ownerReferences": [reference(gadgets, "owner")]}
    other.store_as("v1")
    other.run("migrate")
    other.apply("v1", "a", "controller", metadata=owned).raise_for_status()
    dead = {"url": "https://127.0.0.1:1"}
    other.edit_crd(lambda spec: spec["conversion"]["webhook"]["clientConfig"].update(dead))
    eventually(lambda: other.api.get(other.path("v2")).is_error)
    assert list(listed(gadgets.run("unwire", "--keep=v2", status=1))) == [f"{other.name} default/a"]
