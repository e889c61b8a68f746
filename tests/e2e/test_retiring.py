"""`migrate` and `unwire` against a real API server and a real service."""

import itertools
import json
import re
import shlex
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from convsvc.cluster.canary import canary_crd, canary_group, canary_name
from convsvc.cluster.client import connect
from convsvc.cluster.crds import update
from convsvc.cluster.errors import ApiError
from convsvc.cluster.migrate.options import MigrationOptions
from convsvc.cluster.migrate.writer import MetadataWriter
from convsvc.cluster.wiring.hand_back import why_unreachable
from convsvc.cluster.wiring.uninstall import unwire_all, unwire_named
from convsvc.errors import ConvsvcError
from convsvc.kube.crd import ServiceRef, webhook_conversion
from convsvc.sandbox.cluster import Sandbox, with_webhook
from convsvc.sandbox.service import LocalService
from tests.support.platforms import needs_kubernetes
from tests.support.polling import eventually
from tests.support.rbac import account_with, documented_rules
from tests.support.retiring import CONVERTER, GROUP, KINDS, Gadgets, client, convsvc

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def converters(tmp_path_factory):
    path = tmp_path_factory.mktemp("retiring") / "gadgets.py"
    path.write_text(CONVERTER)
    return f"--converters={path}"


@pytest.fixture(scope="module")
def service(converters):
    # A call that ran out of time on a busy machine would make the API server drop managedFields.
    with LocalService(converters, "--timeout=25") as running:
        yield running


@pytest.fixture(scope="module")
def unused(sandbox):
    """CRDs made all at once, since the API server holds each create for 2 s while one is new."""
    with client(sandbox) as api:
        made = [Gadgets(sandbox, api, kind) for kind in KINDS]
        sandbox.apply(*(one.definition() for one in made))
        yield made
        for one in made:
            one.delete()


@pytest.fixture
def gadgets(unused):
    taken = unused.pop()
    yield taken
    taken.delete()


@pytest.fixture
def alone():
    """On an API server of its own, so that thousands of objects or a controller bother no one."""
    with Sandbox() as box, client(box) as api:
        made = Gadgets(box, api, KINDS[0])
        box.apply(made.definition())
        yield made


def owners(obj):
    return {
        (e["manager"], e["operation"], e.get("subresource"), e["apiVersion"]): e["fieldsV1"]
        for e in obj["metadata"]["managedFields"]
    }


def content(obj):
    metadata = obj["metadata"]
    names = ("uid", "generation", "labels", "annotations")
    return obj.get("spec"), obj.get("status"), [metadata.get(name) for name in names]


def served(crd):
    return [version["name"] for version in crd["spec"]["versions"] if version["served"]]


# What each manager applies, as v1 and as v2.
APPLIED = {
    "platform": (
        {"image": "a:1", "hostPort": "db:80", "left": 1, "tags": ["x"], "user": "ann",
         "ports": [{"name": "web", "port": 80}], "env": [{"name": "A", "value": "1"}]},
        {"imageRef": "a:1", "host": "db", "port": 80, "right": 1, "groups": ["x"],
         "login": "ann@corp", "listeners": [{"name": "web", "number": 80}], "env": {"A": "1"}},
    ),
    "team": (
        {"note": "hi", "size": 1, "right": 1, "tags": ["y"], "realm": "corp", "mode": "fast",
         "timeout": "1m0s", "tls": [{"cert": "c", "key": "k"}], "config": '{"a":1}',
         "ports": [{"name": "ops", "port": 80}], "env": [{"name": "B", "value": "1"}]},
        {"note": "hi", "size": {"value": 1}, "left": 1, "groups": ["y"], "login": "ann@corp",
         "policy": "Fast", "timeoutSeconds": 60, "tls": {"cert": "c", "key": "k"},
         "config": {"a": 1}, "listeners": [{"name": "ops", "number": 80}], "env": {"B": "1"}},
    ),
}  # fmt: skip


def test_retiring_keeps_who_owns_what(gadgets, service):
    """The oracle is the API server itself: a twin to which the same managers wrote in v2."""
    gadgets.wire(service)
    responses = [gadgets.apply("v1", "old", name, spec=spec) for name, (spec, _) in APPLIED.items()]
    responses += [
        gadgets.apply("v1", "old", "controller", status={"readyCount": 1}),
        gadgets.patch(
            "v1", "old", "person", spec={"tier": "gold"}, metadata={"finalizers": ["a/b"]}
        ),
        gadgets.patch("v2", "old", "person", spec={"extra": "x"}),
    ]
    gadgets.store_as("v2")
    responses += [
        gadgets.apply("v2", "twin", name, spec=spec) for name, (_, spec) in APPLIED.items()
    ]
    responses += [gadgets.apply("v2", "twin", "controller", status={"ready": 1})]
    assert [r.text for r in responses if not r.is_success] == []
    before = gadgets.get("v2", "old")

    assert gadgets.run("migrate", "--retire=v1", "--dry-run")["managedFieldsMoved"] == 1
    assert gadgets.get("v2", "old") == before
    assert served(gadgets.crd()) == ["v1", "v2"]

    report = gadgets.run("migrate", "--retire=v1")
    assert report["ownedWithoutCounterpart"] == {}
    after = gadgets.get("v2", "old")
    assert content(after) == content(before)
    moved = owners(after)
    person = moved.pop(("person", "Update", None, f"{GROUP}/v2"))
    assert moved == owners(gadgets.get("v2", "twin"))
    assert person["f:spec"] == {"f:extra": {}}
    assert person["f:metadata"]["f:labels"] == {"f:tier": {}}
    assert 'v:"a/b"' in person["f:metadata"]["f:finalizers"]

    gadgets.remove_v1()
    for spec, expected in [
        ({"imageRef": "b"}, {"platform"}),
        ({"right": 2}, {"platform"}),
        ({"left": 2}, {"team"}),
        ({"tls": {"key": "z"}}, {"team"}),
        ({"login": "bob@home"}, {"platform", "team"}),
        ({"listeners": [{"name": "ops", "number": 1}]}, {"team"}),
    ]:
        refusal = gadgets.apply("v2", "old", "intruder", spec=spec)
        assert refusal.status_code == 409
        assert set(re.findall(r'with "(\w+)"', refusal.json()["message"])) == expected
    # What a manager stops applying goes, list items too, and the other's fields stay.
    left = gadgets.apply("v2", "old", "team", spec={"note": "hi"}).json()["spec"]
    assert left == APPLIED["platform"][1] | {"note": "hi", "extra": "x"}


@pytest.mark.timeout(900)  # thousands of calls, on a machine that may be busy
def test_many_objects_beside_a_writer_and_killed_once(alone, service):
    gadgets, sandbox = alone, alone.sandbox
    gadgets.wire(service)
    names = [f"g{number:04}" for number in range(150)]
    with ThreadPoolExecutor(4) as pool:
        specs = ({"image": name, "hostPort": f"{name}:1"} for name in names)
        list(
            pool.map(
                lambda n, s: gadgets.apply("v1", n, "ci", spec=s).raise_for_status(), names, specs
            )
        )
    gadgets.store_as("v2")
    notes, stop = {}, threading.Event()

    def write():
        for count in itertools.count():
            name = names[count * 37 % len(names)]
            # Like a client that moves to v2 only when v1 is no longer served.
            for version in ("v1", "v2"):
                if gadgets.patch(version, name, "writer", spec={"note": str(count)}).is_success:
                    notes[name] = str(count)
                    break
            if stop.wait(0.1):
                return

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            slowly = convsvc(sandbox, "migrate", gadgets.name, "--retire=v1", "--rate=100")
            with subprocess.Popen(slowly) as first:
                try:
                    eventually(
                        lambda: (
                            ("ci", "Apply", None, f"{GROUP}/v2")
                            in owners(gadgets.get("v2", "g0020"))
                        )
                    )
                finally:
                    first.kill()
            assert gadgets.crd()["status"]["storedVersions"] == ["v1", "v2"]
            report = gadgets.run("migrate", "--retire=v1", "--page-size=40", "--settle=2")
        finally:
            stop.set()
        writer.result()

    assert (report["objects"], report["failed"]) == (150, {})
    assert report["rewritten"] == report["managedFieldsMoved"] > 0
    assert gadgets.crd()["status"]["storedVersions"] == ["v2"]
    gadgets.remove_v1()
    objects = {obj["metadata"]["name"]: obj for obj in gadgets.get("v2")["items"]}
    assert notes
    assert {name: obj["spec"] for name, obj in objects.items()} == {
        name: {"imageRef": name, "host": name, "port": 1}
        | ({"note": notes[name]} if name in notes else {})
        for name in names
    }
    for name, obj in objects.items():
        expected = {
            ("ci", "Apply", None, f"{GROUP}/v2"): {
                "f:spec": {"f:imageRef": {}, "f:host": {}, "f:port": {}}
            }
        }
        if name in notes:
            expected["writer", "Update", None, f"{GROUP}/v2"] = {"f:spec": {"f:note": {}}}
        assert owners(obj) == expected
    assert gadgets.apply("v2", "g0000", "ci", spec={"imageRef": "new"}).is_success
    assert gadgets.apply("v2", "g0001", "other", spec={"imageRef": "new"}).status_code == 409


def test_a_stash_is_listed_and_stripped_only_when_told(gadgets, service, sandbox):
    gadgets.wire(service)
    gadgets.apply("v1", "a", "ci", spec={"legacy": "secret", "image": "i"}).raise_for_status()
    refusal = gadgets.run("migrate", "--retire=v1", status=1)
    assert "v1 is the storage version" in refusal
    gadgets.cure(refusal.split("`")[1])

    report = gadgets.run("migrate", "--retire=v1")
    assert report["stashed"] == {"default/a": ["v1 spec.legacy"]}
    assert "secret" not in str(report)
    assert "secret" in str(gadgets.get("v2", "a")["metadata"]["annotations"])

    report = gadgets.run("migrate", "--retire=v1", "--drop-stash")
    assert (report["stashStripped"], report["stashed"]) == (1, {})
    assert "annotations" not in gadgets.get("v2", "a")["metadata"]


def test_a_quarantined_object_holds_back_stored_versions(gadgets, converters):
    with LocalService(converters, f"--quarantine={GROUP}/v2/{gadgets.kind}") as service:
        gadgets.wire(service)
        gadgets.apply("v1", "bad", "ci", spec={"hostPort": "no port"}).raise_for_status()
        gadgets.apply("v1", "good", "ci", spec={"hostPort": "a:1"}).raise_for_status()
        gadgets.store_as("v2")
        version = gadgets.get("v1", "bad")["metadata"]["resourceVersion"]
        report = gadgets.run("migrate", "--retire=v1", status=1)
        assert (report["quarantined"], report["rewritten"]) == (["default/bad"], 1)
        assert gadgets.get("v1", "bad")["metadata"]["resourceVersion"] == version
        assert gadgets.crd()["status"]["storedVersions"] == ["v1", "v2"]


def test_no_rewrite_without_a_webhook_where_fields_would_be_destroyed(gadgets):
    gadgets.store_as("v2")
    assert "of v1 does not fit v2: a rewrite would destroy it" in gadgets.run("migrate", status=1)
    assert "nothing to do" in gadgets.run("unwire")["warnings"][0]


def test_entries_of_a_version_that_is_gone_are_restated(gadgets, service):
    gadgets.wire(service)
    gadgets.store_as("v2")
    gadgets.run("migrate")
    gadgets.apply("v1", "a", "ci", spec={"note": "n", "image": "i", "size": 1}).raise_for_status()
    gadgets.remove_v1()
    assert gadgets.apply("v2", "a", "ci", spec={"note": "n"}).status_code == 500
    assert gadgets.run("migrate")["ownedWithoutCounterpart"] == {"v1 .spec.image": 1}
    assert gadgets.apply("v2", "a", "other", spec={"size": {"value": 2}}).status_code == 409
    assert gadgets.apply("v2", "a", "ci", spec={"note": "m"}).is_success


def test_after_unwire_all_works_with_the_service_stopped(alone, converters):
    gadgets, sandbox, namespace = alone, alone.sandbox, "retiring"
    sandbox.start_controller_manager()
    sandbox.kubectl("create", "namespace", namespace)
    with LocalService(converters) as service:
        gadgets.wire(service)
        for name, space in itertools.product("ab", ("default", namespace)):
            for manager, (spec, _) in APPLIED.items():
                gadgets.apply("v1", name, manager, namespace=space, spec=spec).raise_for_status()
        gadgets.patch("v2", "a", "person", spec={"extra": "only in v2"}).raise_for_status()
        before = gadgets.get("v2")["items"]

        assert "--keep v1 (the storage version)" in gadgets.run("unwire", status=2)
        crd = gadgets.crd()
        refusal = gadgets.run("unwire", "--keep=v1", status=1)
        assert refusal["stashed"] == {"default/a": ["v2 spec.extra"]}
        assert "clients cannot read without this webhook" in refusal["error"]
        planned = gadgets.run("unwire", "--keep=v2", "--dry-run")["changes"]
        assert gadgets.crd() == crd
        assert gadgets.run("unwire", "--keep=v2")["changes"] == planned

    crd = gadgets.crd()
    assert crd["spec"]["conversion"] == {"strategy": "None"}
    assert served(crd) == crd["status"]["storedVersions"] == ["v2"]
    mark = json.loads(crd["metadata"]["annotations"]["convsvc/unwired"])
    assert mark == {"v": 1, "served": ["v1", "v2"], "storage": "v1"}
    assert list(map(content, gadgets.get("v2")["items"])) == list(map(content, before))
    sandbox.kubectl("label", gadgets.name, "a", "touched=yes")
    assert gadgets.apply("v2", "a", "team", spec=APPLIED["team"][1]).is_success
    assert gadgets.apply("v2", "a", "other", spec={"imageRef": "x"}).status_code == 409
    assert gadgets.get("v2", "a")["spec"] == before[0]["spec"]
    sandbox.kubectl("delete", gadgets.name, "b")
    sandbox.kubectl("delete", "namespace", namespace, timeout=120)


def test_with_the_webhook_dead_unwire_goes_on_only_where_that_is_safe(gadgets, converters):
    with LocalService(converters) as service:
        gadgets.wire(service)
        gadgets.apply("v1", "a", "ci", spec={"image": "i"}).raise_for_status()
        gadgets.apply("v2", "b", "new", spec={"note": "n"}).raise_for_status()
        gadgets.apply("v2", "c", "new", spec={"imageRef": "i"}).raise_for_status()
    crd, before = gadgets.crd(), gadgets.get("v1")["items"]

    # A plain migration must not let the API server wipe the owners that it cannot convert.
    gadgets.run("migrate", status=1)
    assert list(map(owners, gadgets.get("v1")["items"])) == list(map(owners, before))

    error = gadgets.run("unwire", "--keep=v2", status=1)["error"]
    assert "conversion webhook for" in error
    assert "use --keep v1" in error
    assert "its next write destroys them" in error
    assert list(gadgets.run("unwire", "--keep=v1", status=1)["failed"]) == ["default/c"]
    assert gadgets.crd() == crd

    gadgets.api.delete(gadgets.path("v1", "c")).raise_for_status()
    assert gadgets.run("unwire", "--keep=v1")["managedFieldsMoved"] == 1
    assert gadgets.apply("v1", "b", "other", spec={"note": "m"}).status_code == 409


def test_with_the_webhook_dead_the_version_that_objects_are_stored_in_can_stay(gadgets, service):
    gadgets.apply("v1", "a", "ci", spec={"image": "i"}).raise_for_status()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{closed.getsockname()[1]}"
        gadgets.store_as("v2")
        gadgets.wire(SimpleNamespace(url=url, ca_pem=service.ca_pem))
        assert "make v1 the storage version" in gadgets.run("unwire", "--keep=v1")["changes"]
    assert gadgets.crd()["status"]["storedVersions"] == ["v1"]
    assert gadgets.get("v1", "a")["spec"] == {"image": "i"}


def test_force_names_its_cost_and_touches_no_object(gadgets, converters):
    with LocalService(converters) as service:
        gadgets.wire(service)
        gadgets.apply("v1", "a", "ci", spec={"image": "i"}).raise_for_status()
    assert (
        "its next write destroys them"
        in gadgets.run("unwire", "--keep=v2", "--force")["warnings"][0]
    )
    assert gadgets.crd()["status"]["storedVersions"] == ["v1", "v2"]
    with LocalService(converters) as service:
        wire = convsvc(
            gadgets.sandbox,
            "wire",
            gadgets.name,
            "--url",
            service.url,
            f"--ca-file={service.ca_file}",
        )
        subprocess.run(wire, check=True)
        assert served(gadgets.crd()) == ["v1", "v2"]
        path = gadgets.path("v2", "a")
        eventually(lambda: gadgets.api.get(path).json().get("spec") == {"imageRef": "i"})


def test_an_object_whose_namespace_is_gone_is_not_taken_for_deleted(gadgets, service):
    gadgets.wire(service)
    api, name = gadgets.api, "retiring-gone"
    namespace = {"metadata": {"name": name}}
    api.post("/api/v1/namespaces", json=namespace).raise_for_status()
    gadgets.apply("v1", "a", "ci", namespace=name, spec={"image": "i"}).raise_for_status()
    # What people do to a namespace that hangs in Terminating.
    stuck = api.delete(f"/api/v1/namespaces/{name}").json()
    api.put(f"/api/v1/namespaces/{name}/finalize", json=stuck | {"spec": {}}).raise_for_status()
    eventually(lambda: gadgets.apply("v1", "a", "ci", namespace=name, dry_run=True).is_error)

    crd = gadgets.crd()
    assert "its namespace is gone" in gadgets.run("unwire", "--keep=v2", status=1)["error"]
    assert gadgets.crd() == crd
    gadgets.store_as("v2")
    assert list(gadgets.run("migrate", status=1)["failed"]) == [f"{name}/a"]
    assert gadgets.crd()["status"]["storedVersions"] == ["v1", "v2"]

    api.post("/api/v1/namespaces", json=namespace).raise_for_status()
    assert gadgets.run("unwire", "--keep=v2")["rewritten"] == 1
    assert gadgets.get("v2", "a", name)["spec"] == {"imageRef": "i"}


def test_force_does_not_cover_what_goes_wrong_after_the_dry_run(gadgets, service, monkeypatch):
    gadgets.wire(service)
    gadgets.apply("v1", "a", "ci", spec={"legacy": "stashed"}).raise_for_status()
    gadgets.apply("v1", "b", "ci", spec={"image": "i"}).raise_for_status()
    write = MetadataWriter.write

    async def failing_for_real(self, obj, change):
        if obj["metadata"]["name"] == "b":
            raise ApiError(400, {"message": "admission denied it"}, "patch", gadgets.name)
        return await write(self, obj, change)

    monkeypatch.setattr(MetadataWriter, "write", failing_for_real)
    report = gadgets.run("unwire", "--keep=v2", "--force", status=1)
    assert "admission denied it" in report["error"]
    assert gadgets.get("v2", "b")["spec"] == {"imageRef": "i"}


async def unwire_beside(gadgets, writer):
    """Unwire, and let another writer change the CRD once the scan of the objects has begun."""
    pending = [writer]
    flags = MigrationOptions(2000, 500, 0.3, progress=lambda *_: pending and pending.pop()())
    async with connect(gadgets.sandbox.kubeconfig) as cluster:
        return await unwire_named(cluster, gadgets.name, ["v2"], flags)


async def test_an_annotation_that_is_set_while_unwire_runs_stays(gadgets, service, sandbox):
    gadgets.wire(service)
    gadgets.apply("v1", "a", "ci", spec={"image": "i"}).raise_for_status()
    assert "annotations" not in gadgets.crd()["metadata"]
    annotate = "annotate", "crd", gadgets.name, "helm.sh/resource-policy=keep"
    [report] = await unwire_beside(gadgets, lambda: sandbox.kubectl(*annotate))
    assert report.error is None
    notes = gadgets.crd()["metadata"]["annotations"]
    assert notes.keys() == {"helm.sh/resource-policy", "convsvc/unwired"}


async def test_a_webhook_that_is_set_while_unwire_runs_stays(gadgets, service):
    gadgets.wire(service)
    gadgets.apply("v1", "a", "ci", spec={"image": "i"}).raise_for_status()
    other = webhook_conversion(service.url.replace("127.0.0.1", "localhost"), service.ca_pem)
    expected = gadgets.crd()["spec"] | {"conversion": other}
    with pytest.raises(ConvsvcError, match="another writer changed its webhook"):
        await unwire_beside(gadgets, lambda: gadgets.edit_crd(lambda s: s.update(expected)))
    assert gadgets.crd()["spec"] == expected


async def test_a_write_between_the_read_and_the_patch_of_a_crd_is_not_undone(gadgets, sandbox):
    pending = ["theirs=1"]

    def change(crd):
        if pending:
            sandbox.kubectl("annotate", "crd", crd.name, pending.pop())
        return crd.patch(annotations={"ours": "1"})

    async with connect(sandbox.kubeconfig) as cluster:
        await update(cluster, gadgets.name, change)
    assert gadgets.crd()["metadata"]["annotations"] == {"theirs": "1", "ours": "1"}


def test_a_policy_that_words_its_refusal_like_rbac_stops_one_object(gadgets, service, sandbox):
    needs_kubernetes(30, "ValidatingAdmissionPolicy")
    gadgets.wire(service)
    for name in ("locked", "open"):
        gadgets.apply("v1", name, "ci", spec={"image": "i"}).raise_for_status()
    gadgets.store_as("v2")
    rule = {"apiGroups": [GROUP], "apiVersions": ["*"], "operations": ["UPDATE"]}
    validation = {"expression": "object.metadata.name != 'locked'", "reason": "Forbidden"}
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [rule | {"resources": [gadgets.plural]}]},
            "validations": [validation | {"message": 'User "ann" cannot change a locked gadget'}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": "locks", "validationActions": ["Deny"]},
    }
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "locks"}}
    sandbox.apply(*(head | {"kind": kind, "spec": spec} for kind, spec in specs.items()))
    try:
        eventually(lambda: gadgets.apply("v1", "locked", "ci", dry_run=True).status_code == 403)
        report = gadgets.run("migrate", status=1)
    finally:
        sandbox.kubectl("delete", ",".join(specs), "locks")
    assert (list(report["failed"]), report["rewritten"]) == (["default/locked"], 1)


@pytest.mark.parametrize("former", ["answers", "is dead", "refuses the kind"])
def test_the_webhook_that_wire_replaced_is_put_back_if_it_works(
    gadgets, service, converters, former
):
    with LocalService("--bundled" if former == "refuses the kind" else converters) as old:
        gadgets.wire(old)
        conversion = gadgets.crd()["spec"]["conversion"]
        wire = convsvc(gadgets.sandbox, "wire", gadgets.name, "--url", service.url, "--take-over")
        wire += ["--force"] * (former == "refuses the kind")
        subprocess.run([*wire, f"--ca-file={service.ca_file}"], check=True)
        gadgets.apply("v1", "a", "ci", spec={"image": "i"}).raise_for_status()
        ours = gadgets.crd()
        if former == "is dead":
            old.process.kill()
            old.process.wait()
        settle = "--settle=3" if former == "refuses the kind" else "--settle=0"
        if former != "is dead":
            line = convsvc(gadgets.sandbox, "unwire", gadgets.name, "--settle=600")
            with subprocess.Popen(line) as stopped:
                try:
                    eventually(lambda: gadgets.crd()["spec"]["conversion"] == conversion)
                finally:
                    stopped.terminate() if former == "answers" else stopped.kill()
            # What a kill leaves, the next run undoes.
            assert (gadgets.crd()["spec"] == ours["spec"]) == (former == "answers")
        result = gadgets.run("unwire", settle, status=0 if former == "answers" else 2)
        if former == "answers":
            assert "nothing to do" in gadgets.run("unwire", "--keep=v2")["warnings"][0]
    crd = gadgets.crd()
    if former == "answers":
        assert (crd["spec"]["conversion"], served(crd)) == (conversion, ["v1", "v2"])
        assert "convsvc/replaced-conversion" not in crd["metadata"]["annotations"]
    else:
        assert ("does not answer" if former == "is dead" else "does not convert") in result
        assert (crd["spec"], crd["metadata"]["annotations"]) == (
            ours["spec"],
            ours["metadata"]["annotations"],
        )
    eventually(lambda: ".probe-" not in gadgets.sandbox.kubectl("get", "crds").stdout)


def test_no_hand_back_with_a_stash_in_an_earlier_storage_version(gadgets, service):
    former = SimpleNamespace(
        url=service.url.replace("127.0.0.1", "localhost"), ca_pem=service.ca_pem
    )
    gadgets.wire(former)
    wire = convsvc(gadgets.sandbox, "wire", gadgets.name, "--url", service.url, "--take-over")
    subprocess.run([*wire, f"--ca-file={service.ca_file}"], check=True)
    gadgets.apply("v2", "a", "ci", spec={"extra": "only in v2"}).raise_for_status()
    gadgets.store_as("v2")
    assert gadgets.run("unwire", status=1)["stashed"] == {"default/a": ["v2 spec.extra"]}
    gadgets.run("migrate")
    assert "put back the webhook" in gadgets.run("unwire")["changes"][0]


def test_check_shows_the_command_that_unwires_an_installation(gadgets, service, sandbox, tmp_path):
    ours = ServiceRef("default", "retiring")
    sandbox.add_service("default", "retiring", 443)
    conversion = with_webhook({"spec": {}}, "", service.ca_pem)["spec"]["conversion"]
    conversion["webhook"]["clientConfig"] |= {
        "url": None,
        "service": {"namespace": "default", "name": "retiring"},
    }
    sandbox.apply(canary_crd(canary_group(ours)))
    gadgets.edit_crd(lambda spec: spec.update(conversion=conversion))
    check = convsvc(sandbox, "unwire", "--check", "--service=default/retiring")
    message = tmp_path / "termination-log"

    named = [gadgets.name, "absent.example.com", f"--message-file={message}"]
    assert subprocess.run([*check, *named], capture_output=True).returncode == 1
    fix = shlex.split(re.search("`convsvc (.*)`", message.read_text())[1])
    assert fix == [
        "unwire",
        f"--kubeconfig={sandbox.kubeconfig}",
        "--all",
        "--service",
        "default/retiring",
        "--keep",
        f"{gadgets.name}=v1",
    ]
    subprocess.run(convsvc(sandbox, *fix), check=True)
    subprocess.run(check, check=True)
    eventually(lambda: canary_name(ours) not in sandbox.kubectl("get", "crds").stdout)
    assert "convsvc/unwired" in sandbox.kubectl("get", "service", "retiring", "-oyaml").stdout
    sandbox.kubectl("delete", "service", "retiring")


def test_check_knows_each_name_of_a_crd_and_of_a_url(gadgets, service):
    gadgets.wire(service)
    bare = f"--url={service.url.removesuffix('/convert')}"
    line = convsvc(gadgets.sandbox, "unwire", "--check", bare, f"{gadgets.kind}.v2.{GROUP}")
    result = subprocess.run([*line, "-o", "json"], capture_output=True)
    assert (result.returncode, json.loads(result.stdout)) == (1, {"wired": [gadgets.name]})


async def test_a_service_that_had_no_canary_is_not_marked(sandbox):
    """`wire` would answer the mark by making a canary that no replica keeps."""
    plain = ServiceRef("default", "no-canary")
    sandbox.add_service(plain.namespace, plain.name, 443)
    async with connect(sandbox.kubeconfig) as cluster:
        options = MigrationOptions(50, 500, 0)
        assert await unwire_all(cluster, plain, [], options) == []
        assert "annotations" not in (await cluster.get(plain.api_path))["metadata"]
        await cluster.delete(plain.api_path)


async def test_a_replaced_webhook_with_a_placeholder_bundle_is_not_waited_for():
    conversion = webhook_conversion("https://localhost/convert", b"\n")
    assert "placeholder" in await why_unreachable(None, conversion)


def test_the_documented_roles_are_enough_and_a_denied_verb_is_one_line(gadgets, service, sandbox):
    def run(account, rules, *arguments):
        with account_with(sandbox, f"retiring-{account}", rules) as kubeconfig:
            line = convsvc(sandbox, *arguments, gadgets.name, kubeconfig=kubeconfig)
            return subprocess.run(line, capture_output=True, text=True)

    gadgets.wire(service)
    gadgets.apply("v1", "a", "ci", spec={"image": "i"}).raise_for_status()
    gadgets.apply("v1", "a", "ci", status={"readyCount": 1}).raise_for_status()
    rules = documented_rules("unwire", "Always|depends", CRD=gadgets.name)
    reading = [rule | {"verbs": ["get", "list"]} for rule in rules]
    denied = run("reader", reading, "unwire", "--keep=v2")
    assert (denied.returncode, denied.stderr.count("\n")) == (1, 1)
    assert f"not allowed to patch {gadgets.name}" in denied.stderr
    assert documented_rules("migrate", CRD=gadgets.name) == rules
    blind = run(
        "blind", documented_rules("unwire", "Always", CRD=gadgets.name), "unwire", "--keep=v2"
    )
    assert (blind.returncode, blind.stdout.count("this account may not read them")) == (1, 1)
    run("unwire", rules, "unwire", "--keep=v2").check_returncode()

    rules = documented_rules("wire", "Always|temporary", CRD=gadgets.name)
    wired = run("wire", rules, "wire", f"--url={service.url}", f"--ca-file={service.ca_file}")
    assert (wired.stderr, served(gadgets.crd())) == ("", ["v1", "v2"])
    owners = gadgets.crd()["metadata"]["managedFields"]
    owning = [e["manager"] for e in owners if "f:versions" in e["fieldsV1"].get("f:spec", {})]
    assert owning == ["sandbox"]  # Or the CRD's manifest would no longer apply.
