"""`doctor` and `wire` on CRDs that a real convsvc converts."""

import base64
import json
import signal

import pytest

from convsvc.cluster.client import run_connected
from convsvc.cluster.wiring.wire import wire
from convsvc.errors import ConvsvcError
from convsvc.kube.crd import CRDS, Crd, crd_path
from convsvc.tls.issue import new_ca
from tests.support.broken_webhooks import diagnose, run_printed
from tests.support.generated import crd_document, obj
from tests.support.installation import Installation, state
from tests.support.polling import eventually

NUMBER, TEXT = {"type": "integer"}, {"type": "string"}
RENAME = 'move("spec.heat", to="spec.celsius")'
KILN = {"heat": NUMBER}, {"celsius": NUMBER}
VENTED = {"heat": NUMBER}, {"celsius": NUMBER, "vent": NUMBER}
# The fields of `spec` in v1, which is stored, and in v2; and the steps between them.
KINDS = {
    "Bare": (*VENTED, RENAME),
    "Behind": (*VENTED, RENAME),
    "Followed": (*VENTED, RENAME),
    "Fuelled": ({"heat": NUMBER, "fuel": TEXT}, KILN[1], RENAME),
    "Synced": (*KILN, RENAME),
    "Timed": (
        {"hold": TEXT, "a": NUMBER},
        {"hold": NUMBER, "a": NUMBER},
        'duration("spec.hold", "go", "seconds")',
    ),
    "Held": ({"hold": NUMBER}, {"hold": TEXT}, 'duration("spec.hold", "seconds", "go")'),
    "Warm": ({"heat": TEXT}, {"heat": NUMBER}, 'retype("spec.heat", str, int)'),
    "Changed": (*KILN, 'removed("spec.heat"), added("spec.celsius")'),
    "Wide": ({"hold": {"x-kubernetes-int-or-string": True}}, {"hold": NUMBER}, ""),
    "Older": (*KILN, RENAME),
}
FOLLOWED = "Followed", "Synced"
CONVERTER = """
from convsvc import *
converter = Converter("{group}/{kind}", Version("v1"), Version("v2", {steps}), crd={crd!r})
"""


def kiln_crd(site, kind, *specs):
    schemas = {f"v{number}": obj(spec=obj(**spec)) for number, spec in enumerate(specs, 1)}
    return crd_document(schemas, site.group, kind)


def write_converter(site, kind, steps):
    crd = "crd.json" if kind == "Behind" else None
    text = CONVERTER.format(group=site.group, kind=kind, steps=steps, crd=crd)
    (site.folder / "kilns" / f"{kind.lower()}.py").write_text(text)


@pytest.fixture(scope="module")
def site(sandbox, tmp_path_factory):
    with Installation(sandbox, tmp_path_factory.mktemp("doctor"), kinds=KINDS) as site:
        (folder := site.folder / "kilns").mkdir()
        (folder / "crd.json").write_text(json.dumps(kiln_crd(site, "Behind", *KILN)))
        for kind, (*specs, steps) in KINDS.items():
            write_converter(site, kind, steps)
            site.api.write("POST", CRDS, kiln_crd(site, kind, *specs))
        site.grant(*FOLLOWED)
        flags = [f"--wire={site.names[kind]}" for kind in FOLLOWED]
        flags += ["--no-guard", f"--quarantine={site.group}/v2/Warm"]
        flags += ["--converters", folder, "--canary-period=0.5"]
        [site.replica] = site.start("--cert-secret", "certs", *flags, kinds=["Spare"])
        eventually(lambda: {state(site.replica, site.names[k]) for k in FOLLOWED} == {"wired"})
        yield site


def wired(site, kind, **options):
    options |= {"take_over": False, "guard": False, "dry_run": False}
    name, kubeconfig = site.names[kind], site.sandbox.kubeconfig
    return run_connected(kubeconfig, None, lambda c: wire(c, name, site.service, b"", **options))


def found(site, kind):
    [diagnosis] = diagnose(site.sandbox.kubeconfig, site.names[kind])["crds"]
    assert diagnosis["notChecked"] == []
    return {finding["id"]: finding for finding in diagnosis["findings"]}


def path(site, kind, version):
    return f"/apis/{site.group}/{version}/namespaces/default/{kind.lower()}s"


def kiln(site, kind, version, spec):
    head = {"apiVersion": f"{site.group}/{version}", "kind": kind, "metadata": {"name": "a"}}
    return head | {"spec": spec}


def store(site, kind, spec):
    site.api.write("POST", path(site, kind, "v1"), kiln(site, kind, "v1", spec))


@pytest.mark.parametrize(
    ("kind", "field"),
    [("Bare", "v2 spec.vent"), ("Behind", "v2 spec.vent"), ("Fuelled", "v1 spec.fuel")],
)
def test_wire_refuses_a_converter_that_would_lose_a_field_and_doctor_names_it(site, kind, field):
    with pytest.raises(ConvsvcError, match=f"is unchanged: its converter would lose {field}[.;]"):
        wired(site, kind)
    assert Crd(site.crd(kind)).webhook is None
    assert wired(site, kind, accept_loss=[tuple(field[3:].split("."))]).warnings == []
    assert eventually(lambda: found(site, kind))["fields-lost"]["fields"] == [field]
    assert field in wired(site, kind).warnings[0]


def test_a_crd_that_the_pods_follow_loses_nothing(site):
    assert (wired(site, "Followed").warnings, found(site, "Followed")) == ([], {})
    store(site, "Followed", {"heat": 1})
    assert found(site, "Followed") == {}


def test_a_canary_that_fails_on_made_up_objects_leaves_those_unchecked(site):
    def limit_trials(properties):
        versions = site.api.get(site.canary_path)["spec"]["versions"]
        for version in versions:
            version["schema"]["openAPIV3Schema"]["properties"] = properties
        site.api.write("PATCH", site.canary_path, {"spec": {"versions": versions}})

    def unchecked():
        [diagnosis] = diagnose(site.sandbox.kubeconfig, site.names["Followed"])["crds"]
        return diagnosis["notChecked"]

    limit_trials({"trial": {"type": "string", "maxLength": 1}})
    try:
        assert "made-up objects" in str(eventually(unchecked))
    finally:
        limit_trials({})
    eventually(lambda: not unchecked())


def test_an_example_object_is_one_that_the_converter_takes(site):
    versions = site.crd("Held")["spec"]["versions"]
    for version in versions:
        version["schema"]["openAPIV3Schema"]["properties"]["spec"]["required"] = ["hold"]
    site.patch_crd({"spec": {"versions": versions}}, "Held")
    wired(site, "Held")
    [diagnosis] = diagnose(site.sandbox.kubeconfig, site.names["Held"])["crds"]
    assert (site.replica.events("conversion failed"), diagnosis["verdict"]) == ([], "healthy")


def test_owners_that_a_refused_value_wiped_are_found_until_they_are_back(site, tmp_path):
    def apply(*flags):
        manifest = json.dumps(kiln(site, "Timed", "v2", {"a": 1}))
        site.sandbox.kubectl("apply", "--server-side", *flags, "-f-", input=manifest)

    assert wired(site, "Timed").warnings == []
    apply()
    assert found(site, "Timed") == {}
    # The converter has refused made-up durations, which is no failure to alert on.
    assert site.replica.events("conversion failed") == []
    for hold in ("overnight", "8h"):
        site.api.write("PATCH", f"{path(site, 'Timed', 'v1')}/a", {"spec": {"hold": hold}})
    assert found(site, "Timed")["managed-fields-wiped"]["objects"] == ["default/a"]
    apply("--force-conflicts")
    run_printed(site.sandbox, found(site, "Timed")["managed-fields-wiped"]["commands"], tmp_path)
    assert found(site, "Timed") == {}


def test_objects_in_quarantine_are_found_and_so_is_a_kind_that_reads_as_empty(site, tmp_path):
    wired(site, "Warm")
    store(site, "Warm", {"heat": "warm"})
    findings = found(site, "Warm")
    assert list(findings) == ["objects-empty", "quarantined"]
    assert findings["quarantined"]["objects"] == ["default/a"]
    printed = run_printed(site.sandbox, findings["quarantined"]["commands"], tmp_path)
    assert "spec.heat" in printed.stdout


def test_a_value_that_a_new_converter_strands_is_found(site):
    wired(site, "Changed")
    created = kiln(site, "Changed", "v2", {"celsius": 900})
    # Until the API server has taken up the webhook, a create succeeds and drops the field.
    dry_run = f"{path(site, 'Changed', 'v2')}?dryRun=All"
    eventually(lambda: site.api.write("POST", dry_run, created)["spec"])
    site.api.write("POST", path(site, "Changed", "v2"), created)
    assert "stash-stranded" not in found(site, "Changed")
    write_converter(site, "Changed", RENAME)
    site.replica.process.send_signal(signal.SIGHUP)
    eventually(lambda: site.replica.metric("reloads_total", result="success"))
    finding = found(site, "Changed")["stash-stranded"]
    assert (finding["fields"], finding["objects"]) == (["v2 spec.celsius"], ["default/a"])


def test_an_object_with_a_value_of_the_wrong_type_is_named(site):
    wired(site, "Wide")
    store(site, "Wide", {"hold": "50%"})
    finding = found(site, "Wide")["fields-mistyped"]
    assert (finding["fields"], finding["objects"]) == (["v2 spec.hold"], ["default/a"])


def test_a_version_that_the_converter_lacks_is_found_though_it_is_not_served(site):
    wired(site, "Older")
    versions = site.crd("Older")["spec"]["versions"]
    unserved = versions[0] | {"name": "v1alpha1", "served": False, "storage": False}
    site.patch_crd({"spec": {"versions": [unserved, *versions]}}, "Older")
    assert "does not know v1alpha1" in found(site, "Older")["unserved-version-failing"]["evidence"]


def test_a_sync_that_keeps_writing_a_stale_ca_is_named_and_gets_no_patch(site, tmp_path):
    name, stale = site.names["Synced"], base64.b64encode(new_ca("stale", 86400).cert_pem).decode()
    patch = {"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": stale}}}}}

    def sync():
        site.api.write("PATCH", f"{crd_path(name)}?fieldManager=argocd-controller", patch)
        return state(site.replica, name) == "contested"

    eventually(sync, interval=0.3)
    finding = eventually(lambda: found(site, "Synced"))["untrusted"]
    assert "argocd-controller rewrites this caBundle" in finding["fix"]
    assert "patch" not in str(finding["commands"])
    run_printed(site.sandbox, finding["commands"], tmp_path)
    eventually(lambda: found(site, "Synced") == {})
