"""`migrate` and `unwire` with a webhook that is not convsvc, and loses data in some way."""

import copy
import json
import os
import shlex
import subprocess
import threading

import pytest

from convsvc.cluster.client import connect
from convsvc.cluster.migrate.options import MigrationOptions
from convsvc.cluster.wiring.uninstall import unwire_named
from convsvc.sandbox.cluster import with_webhook
from convsvc.sandbox.tools import tool
from convsvc.tls.issue import new_ca, new_leaf
from tests.support.network import answering, listening
from tests.support.platforms import needs_kubernetes
from tests.support.polling import eventually
from tests.support.retiring import GROUP, NUMBER, TEXT, Gadgets, client, convsvc, fields, keyed
from tests.support.schemas import crd_of, list_of, map_of

KEPT = "example.com/kept"
SHARED = {
    "fuel": TEXT,
    "lit": {"type": "boolean"},
    "shelves": list_of(fields(clay=TEXT, glaze=TEXT)),
    "probes": keyed(at=NUMBER),
    "notes": map_of(TEXT),
}
SPEC = {
    "heat": 905,
    "fuel": "secret-wood",
    "lit": False,
    "shelves": [{"clay": "red", "glaze": "ash"}, {"clay": "white", "glaze": "salt"}],
    "probes": [{"name": "top", "at": 2}, {"name": "low", "at": 1}],
    "notes": {"a": "1", "b": "2"},
}


def keep_fuel(obj):
    obj["metadata"].setdefault("annotations", {})[KEPT] = obj["spec"].pop("fuel")


# What the webhook does on the way to v2, besides renaming `heat`; and the path that it so loses.
FAULTS = {
    "field": (lambda o: o["spec"].pop("fuel"), "spec.fuel"),
    "status": (lambda o: o.get("status", {}).pop("firings", None), "status.firings"),
    "initem": (lambda o: [s.pop("glaze") for s in o["spec"]["shelves"]], "spec.shelves[].glaze"),
    "mapkey": (lambda o: o["spec"]["notes"].pop("b"), "spec.notes[]"),
    "label": (lambda o: o["metadata"].pop("labels"), "metadata.labels.shelf"),
    "pruned": (id, "spec.flue"),
    "rounded": (lambda o: o["spec"].update(celsius=o["spec"]["celsius"] // 10 * 10), "spec.heat"),
    "false": (lambda o: o["spec"].pop("lit"), "spec.lit"),
}
# These show only once v2 is the storage version.
CHANGED_VALUES = ("rounded", "false")
SOUND = {
    "annotated": keep_fuel,
    "sorted": lambda o: o["spec"]["probes"].sort(key=lambda probe: probe["name"]),
    "copied": lambda o: None,
}
OTHERS = (
    "late", "accepted", "advised", "hidden", "refusing", "written", "invalid", "killed", "locked",
    "forced", "elsewhere",
)  # fmt: skip
hooks = {}  # By kind. Only the object `a` is affected.


def convert(obj, to):
    obj = copy.deepcopy(obj) | {"apiVersion": to}
    spec, notes = obj.setdefault("spec", {}), obj["metadata"].get("annotations", {})
    old, new = ("heat", "celsius")[:: 1 if to.endswith("v2") else -1]
    if to.endswith("v1") and obj["kind"] == "Copied":  # As Cluster API's webhooks do.
        obj["metadata"]["annotations"] = notes | {"example.com/hub": json.dumps({"spec": spec})}
    if old in spec:
        spec[new] = spec.pop(old)
    if to.endswith("v2"):
        notes.pop("example.com/hub", None)
        if obj["metadata"]["name"] == "a" and "fuel" in spec:
            hooks.get(obj["kind"], id)(obj)
    elif KEPT in notes:
        spec["fuel"] = notes.pop(KEPT)
    return obj


def review(_, body):
    sent = json.loads(body)
    request = sent.pop("request")
    converted = [convert(obj, request["desiredAPIVersion"]) for obj in request["objects"]]
    result = {"uid": request["uid"], "result": {"status": "Success"}}
    return 200, sent | {"response": result | {"convertedObjects": converted}}


@pytest.fixture(scope="module")
def kilns(sandbox):
    """Gives a kind by its name, with three objects that are stored as v1."""
    ca, names = new_ca("foreign", 3600), [*FAULTS, *SOUND, *OTHERS]
    specs = fields(heat=NUMBER, flue=TEXT, **SHARED), fields(celsius=NUMBER, **SHARED)
    crds = [crd_of(*specs, kind=name.title(), group=GROUP) for name in names]
    for version in (version for crd in crds for version in crd["spec"]["versions"]):
        version["subresources"] = {"status": {}}
        version["schema"]["openAPIV3Schema"]["properties"]["status"] = fields(firings=NUMBER)

    def fill(name, hook=id):
        kind = made[name]
        for each in "0az":
            labels = {"labels": {"shelf": "top"}}
            spec = SPEC | ({"flue": "tall"} if (name, each) == ("pruned", "a") else {})
            kind.apply("v1", each, "ci", spec=spec, metadata=labels).raise_for_status()
            kind.apply("v1", each, "controller", status={"firings": 41}).raise_for_status()
        hooks[kind.kind] = hook
        return kind

    leaf = new_leaf(ca, ["127.0.0.1"], 3600)
    with listening(answering(review), leaf) as port, client(sandbox) as api:
        sandbox.apply(
            *(with_webhook(crd, f"https://127.0.0.1:{port}", ca.cert_pem) for crd in crds)
        )
        made = {name: Gadgets(sandbox, api, name.title()) for name in names}
        yield fill
        for one in made.values():
            one.delete()


def objects(kind):
    return [kind.get("v1", name) for name in "0az"]


def state_of(crd):
    metadata = crd["metadata"]
    owners = [(entry["manager"], entry["fieldsV1"]) for entry in metadata["managedFields"]]
    return crd["spec"], crd["status"]["storedVersions"], metadata.get("annotations"), sorted(owners)


@pytest.mark.parametrize("fault", FAULTS)
def test_both_commands_name_the_path_and_change_nothing(kilns, fault):
    hook, path = FAULTS[fault]
    kind, lost = kilns(fault, hook), {"default/a": [f"v1 {path}"]}
    before, crd = objects(kind), kind.crd()

    report = kind.run("unwire", "--keep=v2", "--force", status=1)
    assert (report["lost"], report["changes"], report["rewritten"]) == (lost, [], 0)
    assert path in report["error"]
    assert state_of(kind.crd()) == state_of(crd)
    assert (kind.crd() == crd) == (fault not in CHANGED_VALUES)
    if fault not in CHANGED_VALUES:
        steps = kind.run("migrate", "--retire=v1", "--dry-run", status=1)["steps"]
        assert (path in steps[0], "storage: true" in steps[1]) == (True, True)

    kind.store_as("v2")
    crd = kind.crd()
    for command in (["migrate"], ["unwire", "--keep=v2"]):
        report = kind.run(*command, status=1)
        assert report["lost"] == lost
        assert "secret" not in str(report)
    assert objects(kind) == before
    assert kind.crd()["spec"] == crd["spec"]


@pytest.mark.parametrize("way", SOUND)
def test_what_loses_nothing_is_let_through(kilns, way):
    kind = kilns(way, SOUND[way])
    # This leaves the webhook's own copy of v2 out of date.
    kind.patch("v2", "a", "person", spec={"celsius": 1}).raise_for_status()
    kind.patch("v1", "a", "person", spec={"heat": 2}).raise_for_status()
    before = kind.get("v2", "a")
    report = kind.run("unwire", "--keep=v2")
    assert report["addedAnnotations"] == ({KEPT: 1} if way == "annotated" else {})
    after = kind.get("v2", "a")
    assert (after["spec"], after["status"]) == (before["spec"], {"firings": 41})
    assert after["metadata"].get("annotations") == before["metadata"].get("annotations")


def test_a_loss_that_is_accepted_covers_no_other(kilns):
    kind = kilns("accepted", lambda o: [FAULTS[name][0](o) for name in ("field", "initem")])
    kind.store_as("v2")
    report = kind.run("migrate", "--accept-loss=spec.fuel", status=1)
    assert report["lost"] == {"default/a": ["v1 spec.shelves[].glaze"]}
    assert "--accept-loss cannot name" in kind.run("migrate", "--accept-loss=.", status=2)
    accepted = "--accept-loss=spec.fuel", "--accept-loss=spec.shelves[].glaze"
    assert kind.run("migrate", *accepted)["rewritten"] == 3


def test_the_flags_that_a_refusal_prints_are_enough(kilns):
    kind = kilns("advised", lambda o: [o["spec"].pop("notes"), o["spec"]["shelves"].pop()])
    error = kind.run("unwire", "--keep=v2", status=1)["error"]
    flags = shlex.split(error.rpartition(" with ")[2].removesuffix("."))
    assert kind.run("unwire", "--keep=v2", *flags)["rewritten"] == 3
    assert "no loss if it computes" in error


def test_each_object_is_checked_again_at_its_own_rewrite(kilns):
    def drop_once_rewriting_has_begun(obj):
        if (
            kind.get("v1", "0")["metadata"]["resourceVersion"]
            != first["metadata"]["resourceVersion"]
        ):
            del obj["spec"]["fuel"]

    kind = kilns("late")
    first, second, third = objects(kind)
    hooks[kind.kind] = drop_once_rewriting_has_begun
    kind.store_as("v2")
    report = kind.run("migrate", "--page-size=1", status=1)
    assert (report["lost"], report["rewritten"]) == ({"default/a": ["v1 spec.fuel"]}, 1)
    assert objects(kind)[1:] == [second, third]
    assert kind.crd()["status"]["storedVersions"] == ["v1", "v2"]


def test_a_write_while_unwire_has_changed_the_storage_version_keeps_it_in_stored_versions(kilns):
    def round_and_write(obj):
        FAULTS["rounded"][0](obj)
        if kind.crd()["spec"]["versions"][1]["storage"]:
            kind.patch("v1", "z", "person", spec={"heat": 7})

    kind = kilns("written", round_and_write)
    spec = kind.crd()["spec"]
    [warning] = kind.run("unwire", "--keep=v2", status=1)["warnings"]
    assert warning.endswith("Check the values of default/z.")
    assert (kind.crd()["spec"], kind.crd()["status"]["storedVersions"]) == (spec, ["v1", "v2"])


def test_a_run_puts_back_the_storage_version_that_a_killed_one_has_changed(kilns):
    def round_and_wait(obj):
        FAULTS["rounded"][0](obj)
        if kind.crd()["spec"]["versions"][1]["storage"]:
            killed.wait()

    kind, killed = kilns("killed", round_and_wait), threading.Event()
    before, spec = objects(kind), kind.crd()["spec"]
    with subprocess.Popen(convsvc(kind.sandbox, "unwire", kind.name, "--keep=v2")) as process:
        try:
            eventually(lambda: kind.crd()["spec"] != spec)
        finally:
            process.kill()
            killed.set()
    report = kind.run("unwire", "--keep=v2", status=1)
    assert report["changes"] == ["make v1 the storage version again"]
    assert (objects(kind), kind.crd()["spec"]) == (before, spec)
    assert "annotations" not in kind.crd()["metadata"]


def test_a_stored_version_that_is_not_served_cannot_be_checked(kilns):
    kind = kilns("hidden", FAULTS["field"][0])
    kind.store_as("v2")
    kind.edit_crd(lambda spec: spec["versions"][0].update(served=False))
    assert "is not served" in kind.run("unwire", status=1)["error"]
    kind.cure(kind.run("migrate", status=1).split("`")[1])
    assert list(kind.run("migrate", status=1)["lost"]) == ["default/a"]


def test_an_object_that_cannot_be_checked_is_written_only_by_force(kilns):
    kind = kilns("refusing")
    kind.store_as("v2")
    rule = {"x-kubernetes-validations": [{"rule": "self != oldSelf", "message": "v1 is closed"}]}
    kind.edit_crd(lambda s: s["versions"][0]["schema"]["openAPIV3Schema"].update(rule))
    before = objects(kind)
    assert "v1 is closed" in kind.run("migrate", status=1)["failed"]["default/a"]
    assert objects(kind) == before
    report = kind.run("migrate", "--force")
    assert (len(report["unchecked"]), report["rewritten"]) == (3, 3)


def lock(kind, name):
    """Store v2, and refuse each write of an object whose fuel is "locked", such as `name`."""
    rule = {"rule": "!has(oldSelf.spec.fuel) || oldSelf.spec.fuel != 'locked'"}

    def change(spec):
        for version in spec["versions"]:
            version["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] = [rule]
            version["storage"] = version["name"] == "v2"

    kind.edit_crd(change)
    eventually(lambda: kind.apply("v1", name, "probe", dry_run=True).status_code == 422)


def test_force_gives_up_only_the_objects_that_are_refused_however_many(kilns):
    kind, locked = kilns("locked"), [f"1-{number}" for number in range(30)]
    for name in locked:
        kind.apply("v1", name, "ci", spec={"fuel": "locked"}).raise_for_status()
    lock(kind, locked[0])
    report = kind.run("unwire", "--keep=v2", "--force")
    assert (len(report["failed"]), report["rewritten"]) == (30, 3)
    assert kind.get("v2", "z")["spec"]["celsius"] == SPEC["heat"]


async def test_force_covers_no_object_that_fails_only_after_the_dry_run(kilns):
    def lock_another(stage, done, total):
        if "dependents" in stage and pending:
            kind.patch("v2", "z", "person", spec={"fuel": pending.pop()}).raise_for_status()

    kind, pending = kilns("forced"), ["locked"]
    kind.patch("v1", "0", "person", spec={"fuel": "locked"}).raise_for_status()
    lock(kind, "0")
    flags = MigrationOptions(2000, settle=0.3, force=True, progress=lock_another)
    async with connect(kind.sandbox.kubeconfig) as cluster:
        [report] = await unwire_named(cluster, kind.name, ["v2"], flags)
    assert "the webhook stays, since 2 objects cannot be moved" in report.error
    assert kind.crd()["spec"]["conversion"]["strategy"] == "Webhook"


def test_an_object_that_is_not_valid_in_the_old_version_is_checked_all_the_same(kilns):
    def tighten(spec):
        old = spec["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
        old["required"] = ["fuel"]
        old["properties"]["heat"] = NUMBER | {"maximum": 1000}

    needs_kubernetes(30, "writes that leave an invalid field as it is")
    kind = kilns("invalid")
    kind.store_as("v2")
    kind.edit_crd(tighten)
    kind.apply("v2", "new", "ci", spec={"celsius": 2000}).raise_for_status()
    assert kind.run("migrate")["objects"] == 4


def test_printed_commands_go_to_the_cluster_that_the_flags_chose(kilns, tmp_path):
    kind, config = kilns("elsewhere"), tmp_path / "my config"
    both = json.loads(kind.sandbox.kubeconfig.read_text())
    chosen = both["contexts"][0]
    both["users"].append({"name": "stranger", "user": {"token": "unknown"}})
    both["contexts"].append({"name": "usual", "context": chosen["context"] | {"user": "stranger"}})
    config.write_text(json.dumps(both | {"current-context": "usual"}))

    def add_an_alpha_version(spec):
        spec["versions"].append(spec["versions"][1] | {"name": "v3alpha1"})

    kind.edit_crd(add_an_alpha_version)
    where = f"--kubeconfig={config}", f"--context={chosen['name']}"
    steps = kind.run("migrate", "--retire=v1", "--dry-run", *where, status=1)["steps"]
    patch, migrate = (shlex.split(step.split("`")[1]) for step in steps if "`" in step)
    environment = os.environ | {"KUBECONFIG": str(config)}
    subprocess.run([tool("kubectl"), *patch[1:]], env=environment, check=True)
    assert [v["name"] for v in kind.crd()["spec"]["versions"] if v["storage"]] == ["v2"]
    assert migrate == ["convsvc", "migrate", *where, kind.name, "--retire=v1"]
