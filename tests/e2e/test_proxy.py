"""The proxy on a real API server, with the address and the CA that the cluster tells it."""

import base64
import json
import subprocess

import pytest

from convsvc.cluster.annotations import REPLACED
from convsvc.cluster.wiring.guard import COLLECTIONS, guard_name
from convsvc.kube.crd import ServiceRef
from convsvc.sandbox.service import LocalService
from convsvc.server.preflight.run import preflight
from convsvc.server.settings import Settings
from tests.support.installation import Installation, address_of, state
from tests.support.polling import eventually
from tests.support.vendor import PATH, Vendor, kiln

PORT = 8443


class Site(Installation):
    """Kilns whose webhook, behind a Service, speaks only v1beta1, and a proxy for it."""

    def open(self):
        self.kilns, self.kind = self.names["Kiln"], f"{self.group}/Kiln"
        self.webhook = ServiceRef(self.namespace, "webhook", PORT, PATH)
        self.start_vendor()
        self.sandbox.apply(self.vendor.crd(self.group, target=self.webhook))
        self.sandbox.apply(kiln(self.group, "v2", celsius=900, vent=3))
        self.grant("Kiln")
        create = f"--namespace={self.namespace}", "create"
        limits = (
            "--resource=secrets,services",
            "--resource-name=webhook",
            "--resource-name=webhook-certs",
        )
        self.sandbox.kubectl(*create, "role", "upstream", "--verb=get", *limits)
        account = f"--serviceaccount={self.namespace}:convsvc"
        self.sandbox.kubectl(*create, "rolebinding", "upstream", "--role=upstream", account)
        self.ca_flag = f"--upstream-ca-secret={self.namespace}/webhook-certs:ca-cert.pem"
        self.start_proxy()
        eventually(lambda: self.proxy.metric("canary_success"))
        result = self.wire("--take-over", kind="Kiln")
        assert result.returncode == 0, result.stderr
        eventually(lambda: state(self.proxy, self.kilns) == "wired")

    def start_vendor(self):
        address = self.sandbox.add_service(self.namespace, "webhook", PORT)
        vendor = Vendor(address, PORT, [self.webhook.host], reviews=["v1beta1"])
        self.vendor = self.enter_context(vendor)
        self.publish_ca()

    def start_proxy(self):
        flags = "--cert-secret", "certs", f"--wire={self.kilns}", f"--upstream={self.kind}"
        [self.proxy] = self.start(*flags, self.ca_flag, "--timeout=5", kinds=())
        self.endpoints = [address_of(self.proxy)]

    def publish_ca(self):
        metadata = {"name": "webhook-certs", "namespace": self.namespace}
        data = {"ca-cert.pem": base64.b64encode(self.vendor.ca_pem).decode()}
        self.sandbox.apply(
            {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
        )

    def path(self, version, name=""):
        return f"/apis/{self.group}/{version}/namespaces/default/kilns/{name}"

    def read(self):
        """Return the spec of the first Kiln in v2, or the error."""
        status, body = self.api.call("GET", self.path("v2", "first"))
        return body["spec"] if status == 200 else json.loads(body)["message"]

    def preflight(self, **changes):
        flags = {"preflight": True, "service": str(self.service), "wire": [self.kilns]}
        flags |= {"kubeconfig": self.sandbox.kubeconfig, "timeout": 30, "load_timeout": 60}
        lines, passed = preflight(Settings.read(flags | changes, {}))
        return passed, "\n".join(lines)


SPEC = {"celsius": 900, "vent": 3}


@pytest.fixture(scope="module")
def site(sandbox, tmp_path_factory):
    with Site(sandbox, tmp_path_factory.mktemp("proxy"), kinds=["Kiln"]) as site:
        site.open()
        yield site


def test_a_hang_names_the_object_and_the_upstream(site):
    eventually(lambda: site.read() == SPEC and site.proxy.metric("objects_total"))
    site.vendor.set(fault="hang")
    try:
        said = site.sandbox.kubectl("get", f"kilns.v2.{site.group}", "first", check=False).stderr
    finally:
        site.vendor.set(fault=None)
    assert f"Kiln default/first, v1 -> v2: the upstream {site.webhook} did not answer" in said
    assert site.read() == SPEC


def test_the_upstream_gets_its_own_review_version_whichever_comes(site):
    stanza = {"webhook": {"conversionReviewVersions": ["v1"]}}
    site.patch_crd({"spec": {"conversion": stanza}}, "Kiln")
    for _ in range(20):
        assert site.read() == SPEC
    assert {call["review"] for call in site.vendor.calls()} == {"apiextensions.k8s.io/v1beta1"}
    assert {call["host"] for call in site.vendor.calls()} == {f"{site.webhook.host}:{PORT}"}


def test_the_guard_refuses_a_write_that_would_break_every_list(site):
    def create(name, **more):
        body = kiln(site.group, "v1", name, heat=1, **more)
        return site.api.call("POST", site.path("v1") + "?dryRun=All", body)

    refusal = eventually(lambda: (answer := create("bad", fault="failure"))[0] == 400 and answer[1])
    assert (
        f"Kiln default/bad, v1 -> v2: the upstream {site.webhook}" in json.loads(refusal)["message"]
    )
    assert create("good")[0] == 201
    site.vendor.set(fault="http-500")
    try:
        assert create("meanwhile")[0] == 201
    finally:
        site.vendor.set(fault=None)


def test_a_new_ca_in_the_secret_costs_no_call(site):
    site.vendor.set(fault="until-close")  # So that each call makes a handshake.
    try:
        for _ in range(5):
            assert site.read() == SPEC
        site.vendor.rotate()
        site.publish_ca()
        assert site.read() == SPEC
    finally:
        site.vendor.set(fault=None)


def test_the_service_is_followed_to_a_new_address(site):
    site.vendor.stop()
    assert "connection refused" in site.read()
    site.sandbox.kubectl("delete", "service", "webhook", f"--namespace={site.namespace}")
    site.start_vendor()
    eventually(lambda: site.read() == SPEC)


def test_a_record_that_a_replacement_drops_comes_back_for_the_next_pod(site):
    crd = site.crd("Kiln")
    record = crd["metadata"].pop("annotations")[REPLACED]
    del crd["metadata"]["resourceVersion"]
    site.sandbox.kubectl("replace", "-f-", input=json.dumps(crd))
    eventually(lambda: site.crd("Kiln")["metadata"].get("annotations", {}).get(REPLACED) == record)
    old = site.proxy
    site.start_proxy()
    old.process.kill()
    eventually(lambda: site.read() == SPEC and site.proxy.metric("objects_total"))


def test_the_preflight_tries_the_upstream_with_the_new_flags(site):
    secret = site.ca_flag.partition("=")[2]
    passed, report = site.preflight(upstream=[site.kind], upstream_ca_secret=[secret])
    assert passed, report
    assert f"the upstream {site.webhook} is reached and trusted" in report
    site.vendor.rotate()
    site.publish_ca()
    for flags, words in [
        ({}, "no valid CA of its bundle signed"),
        ({"upstream_ca_secret": [f"{site.namespace}/absent"]}, "there is no Secret"),
        ({"upstream_ca_secret": [f"{site.namespace}/webhook-certs"]}, "ca.crt of the Secret"),
        ({"upstream": [f"{site.group}/Klin"]}, "perhaps to Kiln"),
    ]:
        passed, report = site.preflight(**{"upstream": [site.kind]} | flags)
        assert (passed, words in report) == (False, True), report


def test_the_preflight_refuses_a_converter_that_strands_the_upstreams_annotation(site):
    (file := site.folder / "kiln.py").write_text(f"""
from convsvc import *
steps = move("spec.heat", to="spec.celsius"), added("spec.vent")
converter = Converter("{site.kind}", Version("v1"), Version("v2", *steps))
""")
    passed, report = site.preflight(converters=[file])
    assert not passed
    assert "v2 spec.vent is read differently (default/first" in report
    accepted = ["spec.vent", f'metadata.annotations["{site.group}/vent"]']
    assert site.preflight(converters=[file], accept_difference=accepted)[0]
    passed, report = site.preflight(converters=[file], no_comparison=True)
    assert (passed, "were not compared" in report) == (True, True)


def test_the_preflight_compares_an_upstream_at_a_new_address(site):
    with Vendor(reviews=["v1beta1"], keeps="upjet") as other:
        flags = {"upstream": [f"{site.kind}={other.url}"], "upstream_ca_file": [str(other.ca_file)]}
        passed, report = site.preflight(**flags)
    assert not passed
    assert f"the upstream {other.url} replaces its upstream: the two webhooks differ" in report


def test_by_url_and_with_no_cluster_client_it_takes_over_a_v1beta1_webhook(site):
    group = f"by-url.{site.group}"
    with Vendor(reviews=["v1beta1"]) as old:
        site.sandbox.apply(old.crd(group))
        site.sandbox.apply(kiln(group, "v2", celsius=900, vent=3))
        flags = f"--upstream={group}/Kiln={old.url}", "--upstream-ca-file", old.ca_file
        with LocalService(*flags, "--timeout=20") as proxy:
            command = site.wire_command(
                "--url", proxy.url, "--ca-file", proxy.ca_file, "--take-over"
            )
            command[command.index("wire") + 1] = f"kilns.{group}"
            result = subprocess.run(command, capture_output=True, text=True)
            try:
                assert result.returncode == 0, result.stderr
                path = f"/apis/{group}/v1/namespaces/default/kilns?dryRun=All"
                bad = kiln(group, "v1", "bad", fault="failure")
                eventually(lambda: site.api.call("POST", path, bad)[0] == 400)
                assert site.api.call("POST", path, kiln(group, "v1", "good"))[0] == 201
            finally:
                for collection in COLLECTIONS:
                    site.api.call("DELETE", f"{collection}/{guard_name(proxy.url)}")
