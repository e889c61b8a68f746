"""An installation's whole life, under steady reads and writes, with the guard on."""

import json
import shutil

import yaml

from convsvc.tls.issue import read_certificates
from tests.node.site import IMAGE, KILN_V3, VERSION
from tests.node.traffic import Traffic
from tests.support.chart import CHART, REPOSITORY, example
from tests.support.polling import eventually

# It needs the package that the derived image adds.
WIDGET = """
import semver
from convsvc import Converter, Version, transform

step = transform("spec.release", up=lambda text: semver.Version.parse(text).to_dict())
converter = Converter("example.com/Widget", Version("v1"), Version("v2", step))
"""


def next_release(site):
    """Return a chart of a later version, whose image is the derived one of the deploy page."""
    context = site.folder / "image"
    (context / "converters").mkdir(parents=True)
    (context / "converters" / "widget.py").write_text(WIDGET)
    (context / "Dockerfile").write_text(example("dockerfile", f"FROM {IMAGE}"))
    site.cluster.build(f"{IMAGE}-next", context / "Dockerfile", context)
    site.cluster.load(f"{IMAGE}-next")
    chart = shutil.copytree(CHART, site.folder / "chart")
    (chart / "Chart.yaml").write_text(
        (CHART / "Chart.yaml").read_text().replace(VERSION, f"{VERSION}-next")
    )
    return chart


def images(site):
    return [pod["spec"]["containers"][0]["image"] for pod in site.pods().values()]


def evict(site, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    return site.client.post(f"/api/v1/namespaces/{site.name}/pods/{pod}/eviction", json=eviction)


def test_from_install_to_uninstall_no_call_fails_and_no_field_is_lost(site):
    later = next_release(site)
    rolled_out = "rollout status deployment/convsvc --timeout=3m"
    # Before there is a webhook, a CRD can safely serve only one version.
    site.apply_crd("v1")
    with Traffic(site, "v1") as traffic:
        with traffic.during("install"):
            site.install("--set 'extraArgs={--ca-overlap=5s}'")
            assert site.conversion()["strategy"] == "Webhook"
            site.apply_crd("v1", "v2")
            eventually(lambda: site.client.get(site.path("v2")).status_code != 404)
            traffic.use("v1", "v2")
        erase = "annotate kilns.v1.$NS.example.com kiln-0 convsvc/stash=x --overwrite"
        assert "guard.convsvc.internal" in site.kubectl(erase, succeeds=False)

        with traffic.during("converter upgrade"):
            site.upgrade(site.converter(KILN_V3))
            site.apply_crd("v1", "v2", "v3")
            eventually(lambda: site.client.get(site.path("v3")).status_code != 404)
            traffic.use("v1", "v2", "v3")

        with traffic.during("refused rollback"):
            refusal = site.helm("rollback convsvc 1", succeeds=False)
            assert all(words in refusal for words in (site.kilns, "v3", "Fix:"))
            site.run(example("sh", "helm rollback convsvc 2"))

        with traffic.during("scaling, and a deleted Secret"):
            site.kubectl("delete secret convsvc-certs")
            eventually(lambda: site.kubectl("get secret convsvc-certs --ignore-not-found"))
            for count in (1, 3):
                site.kubectl(f"scale deployment/convsvc --replicas={count}")
                site.kubectl(rolled_out)

        # Neither those replicas nor that Secret are Helm's own any longer.
        with traffic.during("image upgrade"):
            site.upgrade("--set converters.image=true", chart=later)
            assert images(site) == [f"{IMAGE}-next"] * 2
            assert "example.com/Widget" in site.run('convsvc status --service "$NS/convsvc"')

        with traffic.during("rollback"):
            site.helm("rollback convsvc 2")
            assert images(site) == [IMAGE] * 2

        with traffic.during("replacing the CRD"):
            stanza = yaml.safe_load(example("yaml", "strategy: Webhook", "docs/wiring.md"))["spec"]
            stanza["conversion"]["webhook"]["clientConfig"]["service"]["namespace"] = site.name
            wired, file = site.conversion(), site.write_crd("v1", "v2", "v3", **stanza)
            for _ in range(10):
                replaced = site.run(f"kubectl replace -f {file} -o json")
                assert json.loads(replaced)["spec"]["conversion"] == wired

        with traffic.during("eviction"):
            first, second = site.pods()
            eventually(lambda: evict(site, first).is_success)
            assert "disruption budget" in evict(site, second).text
            eventually(lambda: evict(site, second).is_success, timeout=120, interval=1)
            site.kubectl(rolled_out)

        with traffic.during("CA rotation"):
            (old,) = read_certificates(site.bundle())
            site.kubectl("annotate secret convsvc-certs convsvc/rotate-ca=now")
            eventually(lambda: old not in read_certificates(site.bundle()), timeout=240, interval=1)

        with traffic.during("uninstall"):
            traffic.give_up_glazes()
            site.run(example("sh", "--keep v1\nhelm uninstall"))
            assert site.conversion() == {"strategy": "None"}
    eventually(lambda: not site.remains(), interval=1)


def test_the_images_of_the_olm_example_build(site):
    cluster, olm = site.cluster, REPOSITORY / "manifests" / "olm"
    cluster.build("cronjob-conversion-bundle:e2e", olm / "bundle.Dockerfile", olm)
    cluster.build("cronjob-conversion:e2e", olm / "Dockerfile", REPOSITORY)
    cluster.load("cronjob-conversion:e2e")
    preflight = "serve --preflight --converters /converters"
    site.kubectl(f"run olm --image=cronjob-conversion:e2e --restart=Never -- {preflight}")
    site.kubectl("wait pod/olm --for=jsonpath={.status.phase}=Succeeded --timeout=2m")
    assert "ok      batch.tutorial.kubebuilder.io/CronJob" in site.kubectl("logs olm")
