"""Two replicas with managed certificates and only the documented role, on a real API server."""

import base64
import json
import subprocess
import sys

import pytest

from convsvc.kube.crd import Crd
from convsvc.tls.issue import read_certificates
from tests.support.installation import Installation, state
from tests.support.polling import eventually


@pytest.fixture(scope="module")
def site(sandbox, tmp_path_factory):
    """Widgets are in --wire. Gadgets have a converter, but the role does not name them."""
    folder = tmp_path_factory.mktemp("managed")
    with Installation(sandbox, folder, kinds=("Widget", "Gadget")) as site:
        site.grant("Widget")
        site.install_crd()
        site.list_endpoints(2)
        serve = site.documented("wiring.md", "convsvc serve")
        assert site.documented("certificates.md", "convsvc serve") == serve[:-2]  # all but --wire
        quick = ["--canary-period", "0.5", "--ca-overlap", "6", "--timeout", "20"]
        site.replicas = site.start(*serve[1:], *quick, kinds=("Widget", "Gadget"), replicas=2)
        for replica in site.replicas:
            eventually(lambda replica=replica: state(replica, site.names["Widget"]) == "wired")
        yield site


def changes(site):
    events = [e for each in site.replicas for e in each.events("wrote the certificate Secret")]
    return [event["change"] for event in sorted(events, key=lambda event: event["time"])]


def test_replicas_that_start_together_agree_prove_and_wire(site):
    assert changes(site).count("made a CA") == 1
    assert site.trusted() == read_certificates(site.secret()["ca.crt"])
    assert len(site.trusted()) == 1
    assert site.api.get(site.canary_path)["metadata"]["generation"] == 2  # made, and wired once
    widget = {"apiVersion": f"{site.group}/v1", "kind": "Widget", "metadata": {"name": "one"}}
    site.sandbox.apply(widget | {"spec": {"a": 7}})

    def spec(version):
        got = site.sandbox.kubectl("get", f"widgets.{version}.{site.group}", "-o", "json")
        return [item["spec"] for item in json.loads(got.stdout)["items"]]

    eventually(lambda: spec("v2") == [{"b": 7}])
    assert spec("v1") == [{"a": 7}]
    for replica in site.replicas:
        eventually(lambda replica=replica: replica.metric("canary_success") == 1)
        assert replica.metric("permission_denied") == 0
        assert replica.metric("certificate_expiry_timestamp_seconds", certificate="ca")
    eventually(lambda: ("CanarySucceeded", "The API server reaches convsvc.") in site.events())
    managers = {entry["manager"] for entry in site.crd()["metadata"]["managedFields"]}
    assert "convsvc" in managers


def test_the_documented_command_shows_the_ca(site):
    *words, _, _ = site.documented("wiring.md", "kubectl get secret")  # but for `> ca.crt`
    assert site.sandbox.kubectl(*words).stdout.encode() == site.secret()["ca.crt"]


def test_the_documented_wire_needs_no_ca_file(site):
    line = [sys.executable, "-m", "convsvc", *site.documented("wiring.md", "convsvc wire")]
    output = subprocess.check_output([*line, "--kubeconfig", site.sandbox.kubeconfig], text=True)
    assert "2 replicas" in output
    assert "is wired already" in output


@pytest.mark.parametrize("harm", ["deleted", "emptied", "key damaged", "leaf damaged"])
def test_the_secret_heals_with_the_same_ca(site, harm):
    before, generation = site.secret(), site.crd()["metadata"]["generation"]
    junk = base64.b64encode(b"junk").decode()
    data = {"emptied": None, "key damaged": {"signer.key": junk}, "leaf damaged": {"tls.crt": junk}}
    if harm == "deleted":
        site.api.write("DELETE", site.secret_path)
    else:
        site.api.write("PATCH", site.secret_path, {"data": data[harm]})

    eventually(
        lambda: (now := site.secret()).keys() == before.keys() and b"junk" not in now.values()
    )
    assert site.secret()["signer.key"] == before["signer.key"]
    assert site.crd()["metadata"]["generation"] == generation


def test_a_whole_ca_rotation_waits_for_every_crd_and_fails_no_call(site):
    [old] = site.trusted()
    site.install_crd("Gadget")
    assert site.wire(kind="Gadget").returncode == 0
    gadgets = site.names["Gadget"]

    with site.steady_traffic() as serials:
        site.sandbox.kubectl(*site.documented("certificates.md", "kubectl annotate"))
        eventually(lambda: len(site.trusted()) == 2)
        # Nobody keeps the Gadgets' bundle, so the rotation must wait, and say what for.
        for replica in site.replicas:
            eventually(lambda replica=replica: replica.metric("ca_rotation_blocked", crd=gadgets))
        assert read_certificates(site.secret()["signer.crt"]) == [old]
        assert site.trusted("Gadget") == [old]
        assert "since" not in site.secret()

        site.grant("Widget", "Gadget")
        assert "replace the caBundle" in site.wire(kind="Gadget").stdout
        eventually(lambda: old not in site.trusted())
        seen = len(serials)
        eventually(lambda: len(serials) > seen + 5)

    assert site.trusted() == read_certificates(site.secret()["signer.crt"])
    assert len(set(serials)) >= 2
    site.served_certificate(Crd.parse(site.crd("Gadget")).ca_bundle)
    steps = [change for change in changes(site) if "CA" in change]
    assert steps[1:] == [
        "began a CA rotation",
        "every CRD trusts the new CA",
        "switched to the new CA",
        "dropped the old CA",
    ]
    assert site.replicas[0].metric("ca_rotation_blocked") == 0
