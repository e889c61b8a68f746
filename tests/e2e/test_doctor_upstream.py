"""`doctor` and `status` on a proxied CRD. test_on_call.py has them with the chart's pods."""

import json

import msgspec
import pytest

from convsvc.cluster.client import connect
from convsvc.cluster.replicas import Replica, ReplicaReport
from convsvc.cluster.status.kinds import KindSurvey
from convsvc.kube.crd import Crd, webhook_conversion
from tests.support.broken_webhooks import diagnose
from tests.support.installation import Installation
from tests.support.polling import eventually
from tests.support.vendor import Vendor, kiln


@pytest.fixture(scope="module")
def proxied(sandbox, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upstream")
    with Vendor() as vendor, Installation(sandbox, folder, kinds=["Kiln"]) as site:
        site.grant()
        flags = f"--upstream={site.group}/Kiln={vendor.url}", f"--upstream-ca-file={vendor.ca_file}"
        flags += "--cert-secret", "certs", "--no-guard", "--timeout=20"
        (site.replica,) = site.start(*flags, kinds=["Spare"])
        bundle = eventually(lambda: (c := site.api.get(site.canary_path)) and Crd(c).ca_bundle)
        crd = vendor.crd(site.group)
        crd["spec"]["conversion"] = webhook_conversion(site.service, bundle)
        sandbox.apply(crd)
        site.vendor = vendor
        yield site


@pytest.fixture
def site(proxied):
    yield proxied
    proxied.vendor.set(fault=None)
    proxied.api.write("DELETE", f"/apis/{proxied.group}/v1/namespaces/default/kilns")


def diagnosis(site):
    return diagnose(site.sandbox.kubeconfig, site.names["Kiln"])["crds"][0]


async def test_status_asks_for_no_converter_before_any_version_has_been_seen(site):
    report = msgspec.json.decode(site.replica.get("/converters")[1], type=ReplicaReport)
    replica = Replica("a", None, ready=True, draining=False, report=report)
    async with connect(site.sandbox.kubeconfig) as cluster:
        survey = KindSurvey(cluster, site.service, {site.service.port}, [replica], 30)
        await survey.run([Crd(site.crd("Kiln"))])
    assert (survey.crds[site.names["Kiln"]].wiring, survey.problems) == (["wired"], [])


@pytest.mark.parametrize("objects", [0, 1])
def test_a_sound_upstream_is_healthy_and_a_faulty_one_is_named(site, objects):
    site.sandbox.apply(*[kiln(site.group, "v1", heat=127)] * objects)
    assert diagnosis(site)["verdict"] == "healthy", diagnosis(site)
    site.vendor.set(fault="http-500")
    (finding,) = diagnosis(site)["findings"]
    assert (finding["id"], finding["severity"]) == ("upstream-failing", "error")
    assert f"the upstream {site.vendor.url} answered HTTP 500" in finding["evidence"]
    assert "that webhook's log, or restart it" in finding["fix"]


def test_the_upstreams_own_failure_names_it_and_quotes_no_value(site):
    site.sandbox.apply(
        kiln(site.group, "v1", heat=1), kiln(site.group, "v1", "hot", fault="failure", heat=9999)
    )
    (finding,) = diagnosis(site)["findings"]
    assert (finding["id"], finding["objects"]) == ("failing-objects", ["default/hot"])
    assert f"Fix the upstream {site.vendor.url}" in finding["fix"]
    assert "the kiln is too hot" in finding["evidence"]
    assert "at 9999" not in json.dumps(finding)


def test_a_wrong_path_to_the_proxy_is_not_blamed_on_the_upstream(site):
    def call(path):
        config = {"clientConfig": {"service": {"path": path}}}
        site.patch_crd({"spec": {"conversion": {"webhook": config}}}, "Kiln")

    call("/elsewhere")
    try:
        (finding,) = eventually(lambda: diagnosis(site)["findings"])
    finally:
        call(site.service.path)
    assert finding["id"] == "failing"
