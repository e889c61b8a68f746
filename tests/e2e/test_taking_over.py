"""`wire --take-over`, `unwire` and `doctor` on CRDs whose webhook someone else wrote."""

import json

import pytest

from convsvc import yaml
from convsvc.cli import migrate
from convsvc.cluster.annotations import Replaced
from convsvc.cluster.wiring import take_over
from convsvc.kube.crd import Crd, ServiceRef, crd_path
from convsvc.sandbox.service import LocalService
from convsvc.tls.issue import new_ca, new_leaf
from tests.support.installation import PORT, Installation
from tests.support.polling import eventually
from tests.support.rbac import account_with
from tests.support.retiring import run_here
from tests.support.schemas import convsvc, crd_of
from tests.support.vendor import PATH, Vendor, kiln

DOMAIN = "taking-over.example.com"
SECRET = 424242
OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
STRANDING = 'added("spec.vent")'
FAITHFUL = """move('metadata.annotations["{group}/vent"]', to="spec.vent"),
    retype("spec.vent", str, int)"""
# It keeps the field under a key that the vendor's webhook does not know.
ELSEWHERE = FAITHFUL.replace("/vent", "/outlet")
CONVERTER = """
from convsvc import *

converter = Converter("{group}/Kiln", Version("v1"), Version(
    "v2", move("spec.heat", to="spec.celsius"), %s))
"""
# By the first label of a CRD's group: its storage version, and our steps for `vent`.
CONVERTED = {
    "stranding": ("v1", STRANDING),
    "copies": ("v2", STRANDING),
    "elsewhere": ("v1", ELSEWHERE),
    "faithful": ("v1", FAITHFUL),
    "owned": ("v1", FAITHFUL),
    "guarded": ("v2", STRANDING),
    "quoting": ("v1", FAITHFUL),
    "knative": ("v1", FAITHFUL),
}


class Case:
    def __init__(self, site, label, vendor, storage="v1", target=None):
        self.site, self.api, self.group = site, site.api, f"{label}.{DOMAIN}"
        self.document = vendor.crd(self.group, storage=storage, target=target)
        self.name, self.theirs = f"kilns.{self.group}", self.document["spec"]["conversion"]

    def crd(self):
        return Crd(self.api.get(crd_path(self.name)))

    def path(self, version, name=""):
        return Crd(self.document).objects_path(version, "default", name)

    def create(self, **spec):
        self.api.write("POST", self.path("v2"), kiln(self.group, "v2", **spec))

    def edit(self, **spec):
        eventually(
            lambda: self.api.call("PATCH", self.path("v2", "first"), {"spec": spec})[0] < 300
        )

    def spec(self):
        return eventually(lambda: self.api.get(self.path("v2", "first")))["spec"]

    def run(self, command, *flags, status=0):
        where = "--kubeconfig", self.site.sandbox.kubeconfig
        out, err = run_here(command, self.name, *where, *flags, status=status)
        said = " ".join(f"{out} {err}".split())
        assert str(SECRET) not in said
        return said

    def wire(self, *flags, status=0):
        target = [] if "--url" in flags else ["--service", self.site.service]
        return self.run("wire", "--take-over", "--no-guard", *target, *flags, status=status)

    def refused(self, *flags):
        before = self.crd().document
        said = self.wire(*flags, status=1)
        assert self.crd().document == before
        return said

    def unwire(self, *flags, status=0):
        return self.run("unwire", "--settle=1", *flags, status=status)

    def diagnosis(self):
        flags = "--kubeconfig", self.site.sandbox.kubeconfig, "--output=json"
        return json.loads(convsvc("doctor", self.name, *flags).stdout)["crds"][0]


@pytest.fixture(autouse=True)
def no_watch(monkeypatch):
    """Only a knative webhook writes the CRD here, and `wire` watches longer for that."""
    monkeypatch.setattr(take_over, "_WATCH_SECONDS", 0)


@pytest.fixture(scope="module")
def site(sandbox, tmp_path_factory):
    folder = tmp_path_factory.mktemp("taking-over")
    with Installation(sandbox, folder, kinds=(), secret=None) as site:
        site.vendor = vendor = site.enter_context(Vendor())
        service = ServiceRef(site.namespace, "knative", PORT, PATH)
        address = sandbox.add_service(site.namespace, service.name, PORT)
        knative = Vendor(address, PORT, [service.host], organization="knative.dev")
        site.knative = site.enter_context(knative)
        site.cases = {k: Case(site, k, vendor, storage) for k, (storage, _) in CONVERTED.items()}
        site.cases["knative"] = Case(site, "knative", knative, target=service)
        # The vendor of these two is not the others', so that its CA and its faults are their own.
        site.proxied = site.enter_context(Vendor())
        site.cases |= {
            label: Case(site, label, site.proxied) for label in ("proxied", "distrusted")
        }
        sandbox.apply(*(case.document for case in site.cases.values()))
        site.callback(sandbox.kubectl, "delete", "crd", *(c.name for c in site.cases.values()))

        (converters := folder / "kilns").mkdir()
        for label, (_, steps) in CONVERTED.items():
            text = (CONVERTER % steps).format(group=f"{label}.{DOMAIN}")
            (converters / f"{label}.py").write_text(text)
        ca = new_ca("files", 86400)
        (folder / "ca.crt").write_bytes(ca.cert_pem)
        new_leaf(ca, [site.service.host], 86400).write(folder)
        flags = ["--cert-dir", folder, "--converters", converters, "--canary-period=0.5"]
        for label, file in ("proxied", site.proxied.ca_file), ("distrusted", folder / "ca.crt"):
            kind = f"{label}.{DOMAIN}/Kiln"
            flags += [f"--upstream={kind}={site.proxied.url}", f"--upstream-ca-file={kind}={file}"]
        site.grant()
        [replica] = site.start(*flags, kinds=())
        eventually(lambda: replica.metric("canary_success") == 1)
        yield site


def test_a_difference_stops_the_take_over_until_it_is_accepted(site, monkeypatch):
    case = site.cases["stranding"]
    case.create(celsius=900, vent=SECRET)
    for flags in [], ["--dry-run"]:
        assert "v2 spec.vent is read differently (default/first" in case.refused(*flags)
    assert "Forced, though the two webhooks differ" in case.wire("--force", "--dry-run")
    annotation = f'metadata.annotations["{case.group}/vent"]'
    assert "spec.vent" in case.refused("--accept-difference", annotation)
    monkeypatch.setattr(migrate, "_LOG_INTERVAL", -1)
    said = case.wire(
        "--dry-run", "--accept-difference=spec.vent", "--accept-difference", annotation
    )
    assert "on 1 stored object and" in said
    assert "comparing the webhooks 1/1" in said

    site.vendor.set(fault="http-500")
    try:
        assert "the cluster's webhook failed" in case.refused()
    finally:
        site.vendor.set(fault=None)


def test_check_finds_what_only_a_write_shows_and_can_accept_it(site, tmp_path):
    case = site.cases["copies"]
    case.create(celsius=900)
    (tmp_path / "crd.yaml").write_text(yaml.dump(case.document))

    def check(accept):
        text = (CONVERTER % STRANDING).format(group=case.group).rstrip().removesuffix(")")
        (tmp_path / "converter.py").write_text(f"{text}, crd='crd.yaml', accept={accept})")
        flags = "--live", "--kubeconfig", site.sandbox.kubeconfig, "--examples=0", "-o", "json"
        return json.loads(convsvc("check", tmp_path, *flags).stdout)["converters"][0]

    site.vendor.set(defaults={"vent": 1})
    try:
        findings = check([])["findings"]
        accepted = check([entry for finding in findings for entry in finding["accept"]])
    finally:
        site.vendor.set(defaults={})
        case.api.write("DELETE", case.path("v2"))
    paths = {finding["path"] for finding in findings if "default/first" in finding["seen_in"]}
    assert paths == {"spec.vent", f'metadata.annotations["{case.group}/vent"]'}
    assert (accepted["ok"], accepted["findings"]) == (True, [])


@pytest.mark.parametrize(
    ("label", "effect"),
    [("elsewhere", "is read differently"), ("copies", "is kept in an annotation")],
)
def test_no_hand_back_of_a_value_that_the_former_webhook_would_not_get(site, label, effect):
    case = site.cases[label]
    case.create(celsius=900)
    case.wire("--force")
    case.edit(vent=SECRET)
    ours = case.crd()
    assert f"v2 spec.vent {effect}" in case.unwire(status=1)
    assert (case.crd().conversion, case.crd().annotations) == (ours.conversion, ours.annotations)
    eventually(lambda: case.spec() == {"celsius": 900, "vent": SECRET})
    if label == "copies":
        assert "put back the webhook" in case.unwire("--accept-loss=spec.vent")


def test_the_guard_does_not_stop_the_comparison_of_a_hand_back(site):
    case = site.cases["guarded"]
    case.create(celsius=900, vent=SECRET)
    case.run("wire", "--take-over", "--force", "--service", site.service)
    forged = kiln(case.group, "v2", "forged")
    forged["metadata"]["annotations"] = {"convsvc/stash": "{"}
    eventually(lambda: case.api.call("POST", case.path("v2") + "?dryRun=All", forged)[0] != 201)
    assert "v2 spec.vent is kept in an annotation" in case.unwire(status=1)
    assert "put back the webhook" in case.unwire("--accept-loss=spec.vent")


def test_a_former_webhook_that_fails_is_not_quoted(site):
    case = site.cases["quoting"]
    case.wire()
    case.api.write("POST", case.path("v1"), kiln(case.group, "v1", fault="failure"))
    said = case.unwire(status=2)
    assert ("for default/first in v2" in said, "too hot" in said) == (True, False)


def test_an_edit_is_handed_back_also_after_the_former_ca_has_changed(site):
    case = site.cases["faithful"]
    # The API server would go on using an open connection, whatever the certificate.
    with Vendor(fault="until-close") as vendor:
        site.sandbox.apply(vendor.crd(case.group))
        first = kiln(case.group, "v2", vent=3)
        eventually(lambda: case.api.call("POST", case.path("v2"), first)[0] == 201)
        eventually(lambda: case.spec() and vendor.calls())
        case.wire()
        case.edit(vent=4)
        vendor.rotate()
        assert "pass the present one as --ca-file" in case.unwire(status=2)
        case.unwire("--ca-file", vendor.ca_file)
        assert (case.crd().webhook, case.crd().ca_bundle) == (vendor.url, vendor.ca_pem)
        assert case.spec() == {"vent": 4}
        case.api.write("DELETE", case.path("v1"))


def test_a_proxy_that_gets_no_answer_where_the_api_server_does_is_refused(site):
    case = site.cases["distrusted"]
    assert "convsvc fails on v2 -> v1 where the other webhook does not" in case.refused()
    case.create(celsius=900)
    assert "(default/first)" in case.refused()


def test_a_proxy_takes_over_from_a_webhook_that_hangs_and_the_record_outlasts_it(site, tmp_path):
    case = site.cases["proxied"]
    site.proxied.set(keeps=None)  # A field that it loses is no fault of the proxy's.
    case.create(celsius=900)
    said = case.wire("--dry-run")
    assert ("Warning" in said, f"as a proxy for {site.proxied.url}." in said) == (False, True)
    site.proxied.set(keeps="field", fault="hang")
    try:
        assert "The proxy is not proven to answer alike" in case.wire()
    finally:
        site.proxied.set(fault=None)
    record = Replaced.read(case.crd())
    assert record.conversion == case.theirs

    none = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
    case.api.write("PATCH", crd_path(case.name), none)
    case.wire()
    assert Replaced.read(case.crd()) == record

    (tmp_path / "kiln.py").write_text((CONVERTER % FAITHFUL).format(group=case.group))
    with LocalService("--converters", tmp_path, "--workers", "2") as second:
        assert "keep the original" in case.wire("--url", second.url, "--ca-file", second.ca_file)
        assert Replaced.read(case.crd()) == record


def test_a_knative_webhook_is_found_out_until_it_may_not_update_the_crd(site):
    case, sandbox = site.cases["knative"], site.sandbox
    rule = {"apiGroups": ["apiextensions.k8s.io"], "resources": ["*"], "verbs": ["get", "update"]}
    sandbox.kubeconfig_for(site.namespace, "knative")
    account, service = f"{site.namespace}:knative", case.crd().webhook
    with account_with(sandbox, "knative", [rule]) as kubeconfig:
        site.knative.rewrite(case.name, kubeconfig)
        # With no pod to show its account, only what it does gives it away.
        said = case.wire(status=1)
        assert "the last to write was webhook" in said
        assert "take the right to update this CRD" in said
        assert (case.crd().conversion, case.crd().annotations) == (case.theirs, {})

        labels = {"app": "knative"}
        spec = {"serviceAccountName": "knative", "containers": [{"name": "a", "image": "a"}]}
        pod = {"metadata": {"name": "knative", "labels": labels}, "spec": spec}
        site.api.write("POST", f"/api/v1/namespaces/{site.namespace}/pods", pod)
        site.api.write("PATCH", service.api_path, {"spec": {"selector": labels}})
        binding = "clusterrolebinding", site.namespace + "-knative"
        sandbox.kubectl("create", *binding, "--clusterrole=knative", f"--serviceaccount={account}")
        try:
            named = f"from its service account {site.namespace}/knative"
            eventually(lambda: named in str(case.diagnosis()["owners"]))
            assert named in case.refused()
        finally:
            sandbox.kubectl("delete", *binding)
    eventually(lambda: case.diagnosis()["owners"] == [])
    case.wire()
    assert case.crd().webhook == site.service


def reference(group, kind):
    return {
        "ownerReferences": [{"apiVersion": f"{group}/v1", "kind": kind, "name": "a", "uid": "1"}]
    }


@pytest.mark.parametrize(
    ("metadata", "owner", "refused"),
    [
        (reference("pkg.crossplane.io", "ProviderRevision"), "no setting stops it", True),
        (reference("apiextensions.crossplane.io", "CompositeResourceDefinition"), "the XRD", True),
        ({"annotations": {"meta.helm.sh/release-name": "a"}}, "Helm applies", False),
        ({"annotations": {"cert-manager.io/inject-ca-from": "a/b"}}, "a CA injector", False),
    ],
    ids=["provider", "xrd", "helm", "cainjector"],
)
def test_wire_and_doctor_say_how_to_stop_an_owner(site, metadata, owner, refused):
    case = site.cases["owned"]
    case.api.write("PATCH", crd_path(case.name), {"metadata": metadata})
    try:
        assert owner in case.wire("--dry-run", status=int(refused))
        said = case.run("doctor")
        assert (owner in said, "HEALTHY" in said) == (True, True)
    finally:
        case.api.write("PATCH", crd_path(case.name), {"metadata": dict.fromkeys(metadata)})


def test_olm_is_an_owner_while_its_csv_lists_the_crd(site):
    case = site.cases["owned"]
    group, plural = "operators.coreos.com", "clusterserviceversions"
    csvs = crd_of(OPEN, kind="ClusterServiceVersion", group=group, names=["v1alpha1"])
    if not site.api.get(crd_path(f"{plural}.{group}")):
        site.sandbox.apply(csvs)
        site.callback(site.sandbox.kubectl, "delete", "crd", f"{plural}.{group}")
    webhook = {"deploymentName": "kilns", "conversionCRDs": [case.name]}
    csv = {"apiVersion": f"{group}/v1alpha1", "kind": "ClusterServiceVersion"}
    csv["metadata"] = {"name": "kilns.v1", "namespace": site.namespace}
    site.sandbox.apply(csv | {"spec": {"webhookdefinitions": [webhook]}})
    notes = {"operatorframework.io/installed-alongside-1a": f"{site.namespace}/kilns.v1"}
    case.api.write("PATCH", crd_path(case.name), {"metadata": {"annotations": notes}})
    assert "remove the CRD from conversionCRDs" in case.refused()
    case.wire("--force")
    assert "conversion-rewritten" in [finding["id"] for finding in case.diagnosis()["findings"]]
    site.sandbox.apply(csv | {"spec": {"webhookdefinitions": []}})
    assert case.diagnosis()["owners"] == []
