"""Replacing a wired CRD: the policies that prevent harm, the repair and the alert."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from convsvc.cluster.annotations import UNWIRED
from convsvc.kube.crd import Crd, ServiceRef, crd_path, webhook_conversion
from convsvc.sandbox.cluster import Sandbox
from convsvc.sandbox.service import LocalService
from tests.support.chart import FILES, example, render
from tests.support.installation import CONVERTER, PORT, Installation, state
from tests.support.monitoring import prometheus
from tests.support.platforms import needs_kubernetes
from tests.support.polling import eventually

pytestmark = pytest.mark.long

MUTATING_POLICIES = (
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
)
CONVERTED = ("Widget", "Exempt", "Carried", "Synced", "Returned")
LISTED = (*CONVERTED, "Unknown")
STALE = {UNWIRED: "true"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    needs_kubernetes(34, "MutatingAdmissionPolicy v1beta1")
    folder = tmp_path_factory.mktemp("replacing")
    with (
        Sandbox(api_server_args=MUTATING_POLICIES) as box,
        Installation(box, folder, kinds=LISTED) as site,
    ):
        values = f"--set=service.port={PORT},conversionPolicy.exempt={{{site.names['Exempt']}}}"
        chart = render(*FILES, values, namespace=site.namespace)
        box.apply(*(each for each in chart if each["metadata"]["name"].startswith("conversion.")))
        site.grant(*LISTED)
        for kind in LISTED:
            site.install_crd(kind)
        wired = [f"--wire={site.names[kind]}" for kind in LISTED]
        [site.replica] = site.start("--cert-secret", "certs", *wired, kinds=CONVERTED)
        for kind in CONVERTED:
            until(site, kind, "wired")
        eventually(lambda: replace(site, "Widget", dry_run=True))
        yield site


def until(site, kind, wanted):
    eventually(lambda: state(site.replica, site.names[kind]) == wanted)


def replace(site, kind, conversion=None, annotations=None, served=("v1", "v2"), dry_run=False):
    """Replace the CRD with a manifest. Return the refusal, or None."""
    while True:
        crd = Crd(site.crd(kind))
        manifest = crd.portable(descriptions=False)
        manifest["metadata"] |= {
            "resourceVersion": crd.resource_version,
            "annotations": annotations,
        }
        manifest["spec"]["conversion"] = conversion
        for version in manifest["spec"]["versions"]:
            version["served"] = version["name"] in served
        query = "?fieldManager=gitops" + "&dryRun=All" * dry_run
        status, answer = site.api.call("PUT", crd_path(crd.name) + query, manifest)
        if status != 409:
            return None if status == 200 else json.loads(answer)["message"]


@pytest.mark.parametrize(
    ("manifest", "refused"),
    [
        pytest.param({}, True, id="no stanza"),
        pytest.param({"conversion": {"strategy": "None"}}, True, id="strategy None"),
        pytest.param({"annotations": STALE}, True, id="a stale annotation"),
        pytest.param({"served": ["v2"]}, True, id="one version served and another stored"),
        pytest.param({"served": ["v1"]}, False, id="one version served and stored"),
        pytest.param({"served": ["v2"], "annotations": STALE}, False, id="a forced unwire"),
        pytest.param(
            {"conversion": webhook_conversion(ServiceRef("else", "where"), b"")},
            False,
            id="another webhook",
        ),
    ],
)
def test_only_an_update_that_would_lose_fields_is_refused(site, manifest, refused):
    refusal = replace(site, "Widget", **manifest, dry_run=True)
    assert "would set the conversion strategy to None" in refusal if refused else refusal is None


def test_the_policy_leaves_other_crds_alone(site):
    assert replace(site, "Unknown") is None  # It is listed, but was never wired.
    targets = {"Other": ServiceRef("else", "convsvc"), "Url": "https://127.0.0.1:1/convert"}
    for kind, target in targets.items():
        site.install_crd(kind, conversion=webhook_conversion(target, b""))
        assert replace(site, kind) is None


def test_it_covers_a_crd_that_was_wired_by_hand_until_that_is_marked(site):
    site.install_crd("Manual", conversion=webhook_conversion(site.service, b""))
    assert replace(site, "Manual")
    site.patch_crd({"metadata": {"annotations": STALE}}, "Manual")
    assert replace(site, "Manual")
    assert replace(site, "Manual", annotations=STALE) is None


def test_the_stanza_in_the_refusal_is_the_documented_one_and_works_every_time(site):
    stanza = yaml.safe_load(re.search(r"conversion: \{.*\}", replace(site, "Widget"))[0])
    documented = example("yaml", "strategy: Webhook", "docs/wiring.md")
    documented = documented.replace("convsvc-system", site.namespace).replace("443", str(PORT))
    assert stanza == yaml.safe_load(documented)["spec"]
    for _ in range(4):  # One more than a rival with a caBundle of its own would get.
        assert replace(site, "Widget", **stanza) is None
        eventually(site.trusted)
    assert eventually(site.round_trip)["spec"] == {"b": 1}


def test_a_stale_annotation_beside_the_stanza_does_not_cost_the_bundle(site):
    assert replace(site, "Widget", webhook_conversion(site.service, b""), STALE) is None
    eventually(site.trusted)
    site.patch_crd({"metadata": {"annotations": None}})


def test_the_documented_mutating_policy_carries_the_stanza_over(site):
    text = example("yaml", "MutatingAdmissionPolicyBinding", "docs/wiring.md")
    name, before = site.names["Carried"], site.crd("Carried")["spec"]["conversion"]
    site.sandbox.apply(*yaml.safe_load_all(text.replace("widgets.example.com", name)))
    eventually(lambda: replace(site, "Carried") is None)
    assert site.crd("Carried")["spec"]["conversion"] == before
    convsvc(site, "unwire", name, "--keep=v1", "--settle=0")
    assert site.crd("Carried")["spec"]["conversion"] == {"strategy": "None"}


def test_a_crd_that_is_created_with_the_stanza_converts_its_first_object(site):
    site.sandbox.kubectl("delete", "crd", site.names["Carried"])
    site.install_crd("Carried", conversion=webhook_conversion(site.service, b""))
    obj = {"apiVersion": f"{site.group}/v2", "kind": "Carried", "metadata": {"name": "a"}}
    path = site.objects_path("Carried", "v2")
    eventually(lambda: site.api.call("POST", path, obj | {"spec": {"b": 1}})[0] == 201)
    assert site.api.get(site.objects_path("Carried", "v1") + "/a")["spec"] == {"a": 1}


def test_unwire_hands_a_crd_back_under_the_policy_which_then_lets_it_go(site, tmp_path):
    name = site.names["Returned"]
    (tmp_path / "former.py").write_text(CONVERTER.format(group=site.group, kind="Returned"))
    obj = {"apiVersion": f"{site.group}/v1", "kind": "Returned", "metadata": {"name": "a"}}
    site.api.write("POST", site.objects_path("Returned", "v1"), obj | {"spec": {"a": 1}})
    with LocalService("--converters", tmp_path, "--workers", "2") as former:
        theirs = webhook_conversion(former.url, former.ca_pem)
        assert replace(site, "Returned", theirs) is None
        convsvc(site, "wire", name, f"--service={site.service}", "--take-over")
        assert replace(site, "Returned", dry_run=True)
        assert "put back the webhook" in convsvc(site, "unwire", name, "--settle=0")
        crd = Crd(site.crd("Returned"))
        assert (crd.conversion, crd.served) == (theirs, ("v1", "v2"))
        read = eventually(lambda: site.api.get(site.objects_path("Returned", "v2") + "/a"))
        assert read["spec"] == {"b": 1}
    assert replace(site, "Returned", dry_run=True) is None


def test_an_exempt_crd_is_repaired_more_slowly_but_always(site):
    name = site.names["Exempt"]

    def contested():
        wiring = json.loads(site.replica.get("/converters")[1])["wiring"][name]
        return wiring["state"] == "contested" and wiring["detail"]

    for count in range(1, 7):
        assert replace(site, "Exempt") is None
        if count == 6:
            detail = eventually(contested)
            assert "(the last to write was gitops) set the strategy to None" in detail
            assert "put spec.conversion in the CRD's manifest" in detail
        eventually(lambda count=count: site.events().count(("ConversionReset", name)) == count)
        assert Crd(site.crd("Exempt")).webhook == site.service


def test_a_listed_crd_on_none_is_a_critical_alert_and_doctor_names_its_converter(site):
    """One CRD has no converter. The other is unwired, and a sync then serves both versions."""
    synced, unknown = site.names["Synced"], site.names["Unknown"]
    convsvc(site, "unwire", synced, "--keep=v1", "--settle=0")
    until(site, "Synced", "unwired")
    assert site.replica.metric("crd_unconverted", crd=synced) == 0
    versions = [version | {"served": True} for version in site.crd("Synced")["spec"]["versions"]]
    versions[1]["schema"] = {"openAPIV3Schema": {"type": "object"}}
    site.patch_crd({"spec": {"versions": versions}}, "Synced")

    target = {"targets": [site.replica.ops_url.removeprefix("http://")]}
    with prometheus([{"job_name": "convsvc", "static_configs": [target]}]) as server:
        [diagnosis] = json.loads(convsvc(site, "doctor", synced, "--output=json", status=1))["crds"]
        [finding] = diagnosis["findings"]
        assert finding["commands"] == [f"convsvc wire {synced} --service {site.service}"]

        firing = 'ALERTS{alertname="ConvsvcUnconverted", severity="critical", alertstate="firing"}'
        eventually(
            lambda: {each["metric"]["crd"] for each in server.query(firing)} == {synced, unknown}
        )
    assert [state(site.replica, name) for name in (synced, unknown)] == ["unwired", "no_converter"]


def convsvc(site, *arguments, status=0):
    command = [sys.executable, "-m", "convsvc", *arguments, "--kubeconfig", site.sandbox.kubeconfig]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout
