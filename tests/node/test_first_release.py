"""The upgrade from the chart and the image of release 0.1.0, as the changelog gives it."""

import subprocess

import pytest

from tests.node.traffic import Traffic
from tests.support.chart import REPOSITORY, example
from tests.support.first_release import COMMIT, is_in_history
from tests.support.polling import eventually


@pytest.mark.skipif(not is_in_history(), reason=f"Git's history lacks {COMMIT}")
def test_the_upgrade_loses_no_field(site):
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=REPOSITORY)
    (old := site.folder / "0.1.0").mkdir()
    subprocess.run(["tar", "-x"], input=archive, cwd=old, check=True)
    site.cluster.build("convsvc:0.1.0", old / "Dockerfile", old)
    site.cluster.load("convsvc:0.1.0")
    site.apply_crd("v1", "v2")
    site.install(chart=old / "manifests/chart")
    eventually(lambda: site.conversion()["strategy"] == "Webhook", timeout=120)

    def stash(name):
        annotations = site.get(site.path("v1", name))["metadata"]["annotations"]
        return [key for key in annotations if key.startswith("convsvc/stash")]

    # One Kiln is not written again, so the new pods meet a stash of the old ones.
    site.store("resting", heat=900, cone="six")
    glaze = """--type=merge -p '{"spec": {"glaze": "ash"}}'"""
    site.kubectl(f"patch kilns.v2.{site.group} resting {glaze}")
    eventually(lambda: stash("resting") == ["convsvc/stash"])

    with Traffic(site, "v1", "v2") as traffic:
        with traffic.during("refused while the old pods run"):
            assert "delete deployment" in site.upgrade(succeeds=False)
        with traffic.during("upgrade from 0.1.0", may_fail=True):
            site.run(example("sh", "helm upgrade convsvc", "CHANGELOG.md"))
        with traffic.during("afterwards"):
            eventually(lambda: len(stash("kiln-0")) == 2)
    print(f"the pause: {max(traffic.pauses):.1f} s")
    assert site.get(site.path("v2", "resting"))["spec"] == {"celsius": 900, "glaze": "ash"}
    assert site.get(site.path("v1", "resting"))["spec"] == {"heat": 900, "cone": "six"}
    site.run('convsvc status --service "$NS/convsvc" --wait')
