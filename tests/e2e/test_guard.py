"""The guard on a real API server, as the chart installs it. No converter here has `crd=`."""

import base64
import http.server
import json
import random
import re
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from convsvc.kube.guard import MIGRATE_MANAGER
from convsvc.tls.issue import new_ca, new_leaf
from convsvc.yaml.codec import dump
from tests.support.generated import OPEN, array, crd_document, obj
from tests.support.guarded import Handle, Refused, chart_installed
from tests.support.pod import can_run_pods
from tests.support.polling import eventually
from tests.support.widgets import stash_of

pytestmark = pytest.mark.skipif(not can_run_pods(), reason="pods need a mount namespace")

CONVERTERS = """
from convsvc import Converter, Version, added, duration, each, move, parse, removed, to_map, unwrap

STEPS = [
    move("spec.heat", to="spec.celsius"),
    duration("spec.hold", "go", "seconds"),
    duration("spec.soak", "go", "seconds"),
    duration("status.took", "go", "seconds"),
    parse("spec.conf", "yaml"),
    unwrap("spec.users"),
    to_map("spec.env", key="name", value="value"),
    each("spec.shelves", added("glaze")),
    removed("spec.fuel"),
    added("spec.vents"),
    added("status.inspected"),
]
converters = [
    Converter(name, Version("v1"), Version("v2", *STEPS), accept=["inexact spec.soak"])
    for name in %r
]
"""
NUMBER, TEXT, FREE = {"type": "integer"}, {"type": "string"}, {"type": "object", OPEN: True}
SCHEMAS = {
    "v1": obj(
        spec=obj(
            **dict.fromkeys(["hold", "soak", "conf", "fuel"], TEXT),
            heat=NUMBER,
            free=FREE,
            users=array(obj(name=TEXT)),
            env=array(obj(name=TEXT, value=TEXT)),
            shelves=array(obj(clay=TEXT, height=NUMBER)),
        ),
        status=obj(phase=TEXT, took=TEXT),
    ),
    "v2": obj(
        spec=obj(
            **dict.fromkeys(["celsius", "hold", "soak"], NUMBER),
            **dict.fromkeys(["conf", "free"], FREE),
            vents={**NUMBER, "maximum": 4},
            users=obj(name=TEXT),
            env={"type": "object", "additionalProperties": TEXT},
            shelves=array(obj(clay=TEXT, height=NUMBER, glaze=TEXT)),
        ),
        status=obj(phase=TEXT, took=NUMBER, inspected={"type": "boolean"}),
    ),
}


def crd_of(group, storage, kind="Kiln"):
    crd = crd_document(SCHEMAS, f"{group}.example.com", kind)
    for version in crd["spec"]["versions"]:
        version.update(storage=version["name"] == storage, subresources={"status": {}})
    return crd


KILNS = {version: crd_of(f"stored-{version}", version) for version in SCHEMAS}
FIRINGS, RETIRED = crd_of("child", "v1", "Firing"), crd_of("retired", "v2")
ALL = [*KILNS.values(), FIRINGS, RETIRED]
# May write the objects, and not their status.
POTTER = "potter"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("guard")


@pytest.fixture(scope="module")
def site(folder):
    names = [f"{crd['spec']['group']}/{crd['spec']['names']['kind']}" for crd in ALL]
    with chart_installed(folder, {"kilns.py": CONVERTERS % names}, ALL) as site:
        resources = ",".join(crd["metadata"]["name"] for crd in KILNS.values())
        verbs = "--verb=get,create,update,patch"
        site.box.kubectl("create", "clusterrole", POTTER, verbs, f"--resource={resources}")
        site.box.kubectl(
            "create", "clusterrolebinding", POTTER, f"--clusterrole={POTTER}", f"--user={POTTER}"
        )
        eventually(lambda: site.metric("convsvc_schema_state", '"current"') == 2 * len(ALL))
        yield site


class Kiln:
    def __init__(self, site, crd, name):
        self.v1, self.v2 = (Handle(site.client, crd, version, name) for version in SCHEMAS)
        self.potter = Handle(site.client, crd, "v1", name, POTTER)

    def inspected(self):
        """Create it with a field in `spec` and one in `status` that v1 cannot show."""
        self.v2.create({"celsius": 900, "vents": 2})
        self.v2.patch({"status": {"phase": "Hot", "inspected": True}}, "/status")
        return self

    def hidden(self):
        found = self.v2.get()
        return found["spec"].get("vents"), found.get("status", {}).get("inspected")


@pytest.fixture
def name(request):
    return re.sub(r"[^a-z0-9]+", "-", request.node.name.lower()).strip("-")


@pytest.fixture(params=KILNS, ids=lambda version: f"stored as {version}")
def crd(request):
    return KILNS[request.param]


@pytest.fixture
def kiln(site, crd, name):
    return Kiln(site, crd, name)


@pytest.fixture
def in_v1(site, name):
    return Kiln(site, KILNS["v1"], name)


def refused(path, cause):
    """Expect a refusal by the guard that names the object, the path, the cause and a fix."""
    pattern = (
        rf"convsvc.* denied the request: \w+ default/.*: {re.escape(path)}: .*{cause}.* Fix: \w"
    )
    return pytest.raises(Refused, match=pattern)


def forged(annotations, old, new):
    changed = {key: text.replace(old, new) for key, text in annotations.items()}
    assert changed != annotations
    return changed


def convsvc(site, *arguments):
    command = [sys.executable, "-m", "convsvc", *map(str, arguments)]
    environment = {"KUBECONFIG": str(site.box.kubeconfig), "PYTHONPATH": ":".join(sys.path)}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("options", [{}, {"dryRun": "All"}], ids=["real", "dry run"])
def test_a_write_that_does_not_convert_is_refused(site, in_v1, options):
    before = site.metric("convsvc_guard_refusals_total", '"unconvertible"')
    with refused("spec.hold", "not a duration") as error:
        in_v1.v1.create({"hold": "overnight"}, **options)
    assert "overnight" not in str(error.value)
    in_v1.v1.create({"hold": "8h"})
    with refused("spec.hold", "not a duration"):
        in_v1.v1.apply({"hold": "overnight"}, "gitops", force=True, **options)
    with refused("status.took", "not a duration"):
        in_v1.v1.patch({"status": {"took": "ages"}}, "/status", **options)
    assert in_v1.v2.get()["spec"] == {"hold": 28800}
    assert site.metric("convsvc_guard_refusals_total", '"unconvertible"') == before + 3
    assert not any("overnight" in pod.log() for pod in site.node.ready())


def test_a_write_whose_stash_would_not_fit_is_refused(in_v1):
    with refused("spec.fuel", "annotations are free"):
        in_v1.v1.create({"fuel": random.Random(0).randbytes(300_000).hex()})


def test_a_write_that_is_too_deep_to_come_back_from_a_conversion_is_refused(in_v1):
    deep = '{"a":' + "[" * 9_996 + "]" * 9_996 + "}"
    body = json.dumps(in_v1.v1.manifest({"free": "HERE"})).replace('"HERE"', deep)
    with pytest.raises(Refused, match="nested"):
        in_v1.v1.call("POST", body)


def test_a_stored_object_that_does_not_convert_can_be_repaired_or_deleted(site, name):
    repaired, deleted = (Kiln(site, KILNS["v1"], f"{name}-{n}").v1 for n in (1, 2))
    for kiln in (repaired, deleted):  # The guard does not see what an administrator migrates.
        kiln.create({"hold": "overnight", "conf": "a: ["}, fieldManager=MIGRATE_MANAGER)
        kiln.patch({"metadata": {"finalizers": ["example.com/cool"]}, "spec": {"heat": 1}})
    with pytest.raises(Refused, match=r"spec\.soak: the value is not a duration\. Fix"):
        repaired.patch({"spec": {"soak": "long"}})
    repaired.patch({"spec": {"hold": "8h"}})
    repaired.patch({"spec": {"conf": None}})
    assert Kiln(site, KILNS["v1"], repaired.name).v2.get()["spec"] == {"celsius": 1, "hold": 28800}
    deleted.call("DELETE")
    deleted.patch({"metadata": {"finalizers": None}})
    with pytest.raises(Refused, match="not found"):
        deleted.get()


FORMAT_1 = {"convsvc/stash": '{"format":1,"kept":{"v2":{"v1":[%s]}}}'}
FORGERIES = {
    "spec.vents": '{"step":"added","path":"spec.vents","value":99}',
    "status.inspected": '{"step":"added","path":"status.inspected","value":true}',
}


@pytest.mark.parametrize("path", FORGERIES)
def test_a_stash_of_format_1_cannot_be_planted(kiln, path):
    kiln.v1.create({"heat": 1})
    kiln.v1.patch({"status": {"phase": "Hot"}}, "/status")
    with refused(path, "only convsvc may"):
        kiln.potter.annotate({key: text % FORGERIES[path] for key, text in FORMAT_1.items()})
    assert kiln.hidden() == (None, None)


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("spec.vents", '"value":2', '"value":99'),
        ("spec.vents", '"value":2', '"value":3'),
        ("spec.vents", '"value":2', '"value":"two"'),
        ("spec.vents", '"value":2', '"value'),
        ("spec.vents", '"format":2', '"format":3'),
        ("status.inspected", '"value":true', '"value":false'),
    ],
)
def test_an_edit_of_the_stash_is_refused(kiln, path, old, new):
    stash = stash_of(kiln.inspected().v1.get())
    with refused(path, "only convsvc may"):
        kiln.potter.annotate(forged(stash, old, new))
    assert kiln.hidden() == (2, True)


def test_applying_an_earlier_export_does_not_rewind_a_field(kiln):
    export = stash_of(kiln.inspected().v1.get())
    kiln.v2.patch({"spec": {"vents": 3}})
    with refused("spec.vents", "only convsvc may"):
        kiln.v1.apply({"heat": 900}, "gitops", export, force=True)
    assert kiln.hidden() == (3, True)


def test_a_client_with_an_outdated_copy_gets_a_conflict_on_which_it_can_retry(kiln):
    copy = kiln.inspected().v1.get()
    kiln.v2.patch({"spec": {"vents": 3}})
    with pytest.raises(Refused) as error:
        kiln.v1.call("PUT", copy)
    assert error.value.code == 409


@pytest.mark.parametrize(("value", "cause"), [("99", "`maximum`"), ('"two"', "`type`")])
def test_a_create_cannot_skip_the_schema_through_the_stash(site, crd, kiln, value, cause):
    kiln.v2.create({"vents": 2})
    copy = Kiln(site, crd, f"{kiln.v1.name}-copy")
    with refused("spec.vents", cause):
        copy.v1.create({}, forged(stash_of(kiln.v1.get()), '"value":2', f'"value":{value}'))
    with refused("spec.vents", "`maximum`"):
        copy.v1.create({}, {k: text % FORGERIES["spec.vents"] for k, text in FORMAT_1.items()})


def test_replace_keeps_what_its_version_cannot_show_and_who_owns_that(site, kiln, name):
    kiln.v2.apply({"celsius": 900, "vents": 2}, "gitops")
    kiln.v2.patch({"status": {"inspected": True}}, "/status")
    tried = kiln.v1.replace({"heat": 901}, dryRun="All")
    assert stash_of(tried) == stash_of(kiln.v1.get()) != {}
    assert kiln.v2.get()["spec"] == {"celsius": 900, "vents": 2}
    site.box.kubectl(
        "replace", "-f-", f"--as={POTTER}", input=dump(kiln.v1.manifest({"heat": 901}))
    )
    assert (kiln.v2.get()["spec"]["celsius"], *kiln.hidden()) == (901, 2, True)
    kiln.v1.annotate(dict.fromkeys(stash_of(kiln.v1.get())))
    assert kiln.hidden() == (2, True)
    kiln.v2.apply({"celsius": 901}, "gitops")
    assert kiln.hidden() == (None, True)


@pytest.mark.parametrize("suffix", ["", "/status"])
def test_writes_that_change_nothing_store_nothing_with_and_without_the_stash(kiln, suffix):
    kiln.v2.apply({"vents": 2}, "a-controller")
    kiln.v1.apply({"heat": 1}, "b-controller")
    before = kiln.v1.get()
    bare = before | {"metadata": before["metadata"] | {"annotations": {}}}
    for _ in range(2):
        assert kiln.v1.call("PUT", bare, suffix) == before
        kiln.v2.apply({"vents": 2}, "a-controller")
    assert kiln.v1.get() == before


def test_a_manager_that_moves_to_the_other_version_leaves_the_fields_that_it_cannot_show(kiln):
    kiln.v2.apply({"celsius": 900, "vents": 2}, "gitops")
    kiln.v1.apply({"heat": 901}, "gitops")
    assert kiln.v2.get()["spec"] == {"celsius": 901, "vents": 2}


def test_read_modify_write_status_and_two_appliers_work(kiln):
    kiln.v1.apply({"heat": 1, "fuel": "wood", "hold": "5m"}, "old")
    kiln.v2.apply({"vents": 2}, "new")
    for handle, status in ((kiln.v1, {"took": "90s"}), (kiln.v2, {"inspected": True})):
        found = handle.call(
            "PUT", handle.get() | {"spec": handle.get()["spec"] | {"free": {"a": 1}}}
        )
        handle.call("PUT", found | {"status": found.get("status", {}) | status}, "/status")
    kiln.v1.apply({"heat": 2, "hold": "5m"}, "old")
    assert kiln.v1.get()["spec"] == {"heat": 2, "hold": "5m", "free": {"a": 1}}
    assert kiln.v1.get()["status"] == {"took": "90s"}
    assert kiln.hidden() == (2, True)


def test_a_backup_is_restored_with_its_status_only_by_those_who_may_write_that(kiln):
    backup = kiln.inspected().v1.get()
    kiln.v1.call("DELETE")
    with refused("status.inspected", "may not write /status"):
        kiln.potter.create(backup["spec"], stash_of(backup))
    kiln.potter.create(
        backup["spec"], {k: v for k, v in stash_of(backup).items() if "inspected" not in k}
    )
    kiln.v1.call("DELETE")
    created = kiln.v1.create(backup["spec"], stash_of(backup))
    kiln.v1.call("PUT", created | {"status": backup["status"]}, "/status")
    assert kiln.hidden() == (2, True)


@pytest.mark.parametrize("deletion", [{"password": None}, None], ids=["the key", "the parent"])
def test_a_deleted_password_leaves_the_stash(kiln, deletion):
    kiln.v1.create({"conf": "user: ann  # The owner.\npassword: hunter2\n"})
    assert "hunter2" in str(stash_of(kiln.v2.get()))
    kiln.v2.patch({"spec": {"conf": deletion}})
    assert "hunter2" not in str([kiln.v1.get(), kiln.v2.get()])
    assert kiln.v1.get()["spec"].get("conf") == (deletion and "user: ann  # The owner.\n")


def test_a_password_that_is_deleted_from_an_export_is_not_created_with_it(site, crd, kiln):
    kiln.v1.create({"conf": "user: ann  # The owner.\npassword: hunter2\n"})
    copy = Kiln(site, crd, f"{kiln.v1.name}-copy")
    copy.v2.create({"conf": {"user": "ann"}}, stash_of(kiln.v2.get()))
    assert "hunter2" not in str([copy.v1.get(), copy.v2.get()])


def test_a_deleted_value_does_not_return(kiln):
    kiln.v1.create({"users": [{"name": "ann"}, {"name": "bob"}]})
    kiln.v2.patch({"spec": {"users": None}})
    kiln.v2.patch({"spec": {"users": {"name": "cy"}}})
    assert kiln.v1.get()["spec"] == {"users": [{"name": "cy"}]}


def test_an_edit_of_a_keyless_list_keeps_each_field_or_is_refused(kiln):
    red, white = {"clay": "red", "height": 2}, {"clay": "white", "height": 5}
    kiln.v2.create({"shelves": [{**red, "glaze": "ash"}, {**white, "glaze": "salt"}]})
    for height in (3, 5):
        kiln.v1.patch({"spec": {"shelves": [{**red, "height": height}, white]}})
    kiln.v2.patch({"spec": {"shelves": [{**red, "glaze": "ash"}, {**red, "glaze": "salt"}]}})
    with refused("spec.shelves[].glaze", "which item it belongs to") as error:
        kiln.v1.patch({"spec": {"shelves": [red] * 3}})
    assert "make the edit through v2" in str(error.value)
    with refused("spec.shelves[].glaze", "which item it belongs to"):
        kiln.v1.replace({"shelves": [red] * 3})
    assert [shelf["glaze"] for shelf in kiln.v2.get()["spec"]["shelves"]] == ["ash", "salt"]


def test_a_value_that_a_version_would_round_is_refused_unless_the_converter_accepts_it(kiln):
    with refused("spec.hold", "v2 would show this value rounded"):
        kiln.v1.create({"hold": "500ms"})
    with refused("spec.env", "v2 would leave out an entry that has no name or value"):
        kiln.v1.create({"env": [{"name": "A"}]})
    kiln.v1.create({"hold": "90s", "soak": "500ms"})
    assert kiln.v2.get()["spec"] == {"hold": 90, "soak": 0}


def test_a_controller_may_copy_a_parents_annotations_to_a_child(site, kiln, name):
    parent = stash_of(kiln.inspected().v1.get())
    new, old = (Kiln(site, FIRINGS, f"{name}-{age}") for age in ("new", "old"))
    new.v1.create({"heat": 5}, parent)
    assert new.v2.get()["spec"] == {"celsius": 5}
    old.v2.create({"vents": 4})
    for _ in range(2):
        child = old.v1.get()
        copied = old.v1.call(
            "PUT", child | {"metadata": child["metadata"] | {"annotations": parent}}
        )
        assert parent.keys() < stash_of(copied).keys()
        assert old.hidden() == (4, None)
    assert copied["metadata"]["resourceVersion"] == child["metadata"]["resourceVersion"]
    kiln.v2.patch({"spec": {"vents": 3}})
    old.v1.annotate(stash_of(kiln.v1.get()))
    assert old.hidden() == (4, None)
    applied = Kiln(site, FIRINGS, f"{name}-applied").v1
    assert stash_of(applied.apply({"heat": 5}, "controller", parent)) == parent
    assert stash_of(applied.apply({"heat": 5}, "controller")) == {}


@pytest.mark.parametrize("flags", [[], ["--server-side"]], ids=["client-side", "server-side"])
def test_a_manifest_from_convert_applies_twice(site, kiln, folder, flags):
    source = folder / f"{kiln.v1.name[:200]}.yaml"
    source.write_text(dump(kiln.v1.manifest({"heat": 1, "fuel": "wood", "hold": "5m"})))
    manifest = convsvc(site, "convert", source, "--to=v2", "--converters", folder / "kilns.py")
    assert "convsvc/stash" in manifest
    site.box.kubectl("apply", "-f-", *flags, input=manifest)
    site.box.kubectl("apply", "-f-", *flags, input=manifest)
    kiln.v1.patch({"status": {"took": "90s"}}, "/status")
    for _ in range(2):  # The manifest's stash now lacks one entry, and has one that is overruled.
        site.box.kubectl("apply", "-f-", *flags, input=manifest.replace("hold: 300", "hold: 60"))
    found = kiln.v1.get()
    assert (found["spec"], found["status"]) == (
        {"heat": 1, "fuel": "wood", "hold": "1m0s"},
        {"took": "90s"},
    )


def test_an_applied_stash_belongs_to_no_manager(site, crd, kiln):
    kiln.v2.create({"vents": 2})
    copy, stash = Kiln(site, crd, f"{kiln.v1.name}-copy"), stash_of(kiln.v1.get())
    first, second = (copy.v1.apply({"heat": 1}, "export", stash) for _ in range(2))
    assert first == second
    copy.v2.apply({"vents": 3}, "other", force=False)
    assert copy.hidden() == (3, None)
    copy.v2.apply({"celsius": 1}, "other")
    assert copy.hidden() == (None, None)


def test_migrate_drops_a_stash_and_its_field_manager_alone_does_not(site, name):
    protected = Kiln(site, KILNS["v1"], name).inspected()
    everything = dict.fromkeys(stash_of(protected.v1.get()))
    protected.potter.annotate(everything, fieldManager=MIGRATE_MANAGER)
    assert protected.hidden() == (2, True)
    kiln = Kiln(site, RETIRED, name)
    kiln.v1.create({"heat": 1, "fuel": "wood"})
    convsvc(site, "migrate", RETIRED["metadata"]["name"], "--retire=v1", "--drop-stash")
    assert (stash_of(kiln.v2.get()), kiln.v2.get()["spec"]) == ({}, {"celsius": 1})


@contextmanager
def later_webhook(site, folder, crd):
    """Run a mutating webhook after ours, which applies the patch in an annotation of the object."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            patch = review["request"]["object"]["metadata"]["annotations"]["patch"].encode()
            answer = {
                "allowed": True,
                "patchType": "JSONPatch",
                "patch": base64.b64encode(patch).decode(),
            }
            review["response"] = {"uid": review.pop("request")["uid"], **answer}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(review).encode())

        def log_message(self, *_):
            pass

    ca = new_ca("later", 3600)
    new_leaf(ca, ["127.0.0.1"], 3600).write(folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        rule = {"apiGroups": [crd["spec"]["group"]], "apiVersions": ["v1"], "resources": ["kilns"]}
        bundle = base64.b64encode(ca.cert_pem).decode()
        webhook = {
            "name": "later.example.com",
            "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}", "caBundle": bundle},
            "matchPolicy": "Exact",
            "objectSelector": {"matchLabels": {"later": "true"}},
            "rules": [{**rule, "operations": ["UPDATE"]}],
            "sideEffects": "None",
        }
        kind = {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
        }
        try:
            site.box.apply({**kind, "metadata": {"name": "zzz"}, "webhooks": [webhook]})
            yield
        finally:
            site.box.kubectl("delete", kind["kind"], "zzz")
            server.shutdown()


def test_another_webhook_that_changes_the_object_after_ours_is_judged_too(
    site, crd, kiln, tmp_path
):
    def write(operation, path, value=None, **options):
        patch = json.dumps([{"op": operation, "path": path, "value": value}])
        metadata = {"labels": {"later": "true"}, "annotations": {"patch": patch}}
        return kiln.v1.patch({"metadata": metadata}, **options)

    shelves = [{"clay": "red", "height": 2, "glaze": "ash"}, {"clay": "white", "glaze": "salt"}]
    kiln.v2.create({"vents": 2, "shelves": shelves})
    stash = stash_of(kiln.v1.get())
    with later_webhook(site, tmp_path, crd):
        eventually(lambda: "heat" in write("add", "/spec/heat", 1, dryRun="All")["spec"])
        with refused("spec.hold", "not a duration"):
            write("add", "/spec/hold", "overnight")
        with refused("spec.vents", "only convsvc may"):
            write("add", "/metadata/annotations", forged(stash, '"value":2', '"value":99'))
        write("add", "/metadata/annotations", {"patch": "[]"})
        assert "salt" not in str(write("remove", "/spec/shelves/1"))
    assert kiln.v2.get()["spec"] == {"vents": 2, "shelves": shelves[:1]}
