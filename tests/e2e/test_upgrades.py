"""What Helm refuses before it changes anything, and what holds once it returns."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from convsvc.kube.crd import CRDS
from tests.support import pottery
from tests.support.chart import CHART, example, helm
from tests.support.pod import can_run_pods
from tests.support.polling import eventually

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not can_run_pods(), reason="pods need a mount namespace"),
]

KILN_V3 = pottery.KILN.replace('removed("spec.note"))', 'removed("spec.note")), Version("v3")')
REUSE = "--reset-then-reuse-values"


@pytest.fixture(scope="module")
def new_site(tmp_path_factory):
    with pottery.cluster(tmp_path_factory.mktemp("upgrades")) as new_site:
        yield new_site


def refused(site, verb, *flags):
    """Return Helm's output, having seen that it changed nothing that the pods run on."""

    def state():
        prefix = f"/api/v1/namespaces/{site.name}"
        paths = (
            site.deployment,
            f"{prefix}/services/convsvc",
            f"{prefix}/configmaps/convsvc-converters",
        )
        return [found and found.get("spec", found.get("data")) for found in map(site.api, paths)]

    before = state()
    output = site.helm(verb, *flags, succeeds=False)
    assert state() == before
    return output


def documented(site, containing):
    script = example("sh", containing).replace("convsvc-system", site.name)
    result = site.run(script)
    assert result.returncode == 0, result.stdout
    return result.stdout


def leftovers(site):
    kinds = "clusterroles,clusterrolebindings,roles,rolebindings,sa,cm,netpol,jobs,deploy"
    names = site.box.kubectl("get", kinds, "-n", site.name, "-o=name").stdout.split()
    return [name for name in names if "/convsvc-" in name or f"/convsvc:{site.name}" in name]


def test_a_new_version_is_served_when_helm_returns_and_cannot_be_rolled_back(new_site):
    site = new_site("versions")
    assert "the API server reaches port 10250" in site.helm("install", *site.values())
    assert site.read("Kiln").json()["spec"] == {"heat": 1200}

    site.node.slow_volumes.add(site.name)
    with ThreadPoolExecutor() as pool:
        upgrade = pool.submit(site.helm, "upgrade", REUSE, *site.files(kiln=KILN_V3))
        eventually(lambda: upgrade.done() or site.waits_for("the ConfigMap"), timeout=120)
        assert not upgrade.done()
        site.node.slow_volumes.remove(site.name)
        upgrade.result()
    (converter,) = (c for c in site.report()["converters"] if c["kind"] == "Kiln")
    assert converter["versions"] == ["v1", "v2", "v3"]

    old, new = site.api(f"{CRDS}/{site.kilns}")["spec"]["versions"]
    versions = [old, new, new | {"name": "v3"}]
    site.api(f"{CRDS}/{site.kilns}", "PATCH", {"spec": {"versions": versions}})
    output = refused(site, "rollback", "1")
    assert f"{site.kilns}: its converter has no version v3" in output
    assert "status=pending-rollback" in output
    assert "another operation" in site.helm("upgrade", REUSE, succeeds=False)
    documented(site, "owner=helm")
    assert json.loads(site.helm("status", "-o=json"))["info"]["status"] == "deployed"

    site.helm("rollback", "1", "--no-hooks")
    assert "has no version v3" in eventually(lambda: site.report()["reloadError"])
    assert site.api(site.path("Kiln", "v3", "first"))["spec"] == {"heat": 1200}
    (pod,) = site.pods()
    site.api(f"/api/v1/namespaces/{site.name}/pods/{pod.name}", "DELETE")
    eventually(lambda: site.pods() not in ([], [pod]), timeout=120)
    eventually(lambda: site.report()["wiring"][site.kilns]["state"] == "no_converter")


def test_an_upgrade_that_would_break_calls_is_refused(new_site):
    site = new_site("breaking")
    site.install(wire=[site.kilns])
    site.convsvc("wire", site.wheels, f"--service={site.service}", code=0)
    site.tunnel.dropped_ports.add(9443)
    values = "--set=converters.files.wheel.py=null,service.port=8443,ports.webhook=9443"
    output = refused(site, "upgrade", REUSE, values)
    site.tunnel.dropped_ports.clear()
    assert f"{site.wheels}: it points here, and has no converter" in output
    assert "keep service.port=443" in output
    assert "the API server cannot reach port 9443" in output
    renamed = refused(site, "upgrade", REUSE, "--set=fullnameOverride=other")
    assert "would delete the Service convsvc" in renamed

    # This cluster has no controller that counts a quota's use.
    quotas, full = f"/api/v1/namespaces/{site.name}/resourcequotas", {"pods": "1"}
    site.api(quotas, "POST", {"metadata": {"name": "full"}, "spec": {"hard": full}})
    site.api(f"{quotas}/full/status", "PATCH", {"status": {"hard": full, "used": full}})
    pod = "run", "trial", "--image=none", "--dry-run=server", f"--namespace={site.name}"
    eventually(lambda: "exceeded quota" in site.box.kubectl(*pod, check=False).stderr)
    site.api(site.deployment, "PATCH", {"spec": {"replicas": 2}})
    eventually(lambda: "ReplicaFailure" in str(site.api(site.deployment)["status"]))
    assert "exceeded quota" in site.problems()["ConvertersOutOfDate"]["message"]


def test_a_scaled_release_with_a_restored_secret_takes_a_new_chart_and_goes_back(new_site):
    site = new_site("drifted")
    chart = shutil.copytree(CHART, site.folder / "chart")
    secret = chart / "templates/secret.yaml"
    secret.write_text(secret.read_text().replace("  labels:\n", "  labels:\n    team: a\n"))

    def upgrade():
        flags = "--install", f"--namespace={site.name}", *site.values()
        result = helm("upgrade", "convsvc", chart, *flags, box=site.box)
        assert result.returncode == 0, result.stderr

    def scale():
        site.box.kubectl("scale", "deployment/convsvc", "--replicas=2", "-n", site.name)

    upgrade()
    path = f"/api/v1/namespaces/{site.name}/secrets/convsvc-certs"
    site.api(path, "DELETE")
    eventually(lambda: (site.api(path) or {}).get("data"))
    secret.write_text(secret.read_text().replace("team: a", "team: b"))
    scale()
    upgrade()
    assert site.api(path)["metadata"]["labels"]["team"] == "b"
    scale()
    assert "scaled the Deployment from 2" in site.helm("rollback", "1")
    assert site.api(site.deployment)["spec"]["replicas"] == 1


def test_a_refused_first_install_is_repaired_by_an_upgrade(new_site):
    site = new_site("typo")
    output = refused(site, "install", *site.values(wire=[site.kilns.replace("kilns", "kiln")]))
    assert f"perhaps to {site.kilns}" in output
    assert leftovers(site) == ["job.batch/convsvc-preflight"]
    site.helm("upgrade", "--install", *site.values())
    assert site.read("Kiln").json()["spec"] == {"heat": 1200}


@pytest.mark.parametrize("way_out", ["repair", "remove"])
def test_a_first_install_whose_image_cannot_be_pulled(new_site, way_out):
    site = new_site(way_out)
    refused(site, "install", "--timeout=5s", *site.values("image.repository=typo.invalid/convsvc"))
    if way_out == "repair":
        documented(site, "helm upgrade --install")
        assert site.read("Kiln").json()["spec"] == {"heat": 1200}
    else:
        documented(site, "--no-hooks &&")
        assert leftovers(site) == []
        assert "not found" in site.helm("status", succeeds=False)
