"""The Argo CD and Flux settings of docs/deploy.md."""

import json

import yaml

from convsvc.cluster.canary import canary_crd
from convsvc.kube.crd import Crd, webhook_conversion
from convsvc.sandbox.cluster import with_webhook
from tests.support.chart import example, kustomize


def spec(containing):
    return yaml.safe_load(example("yaml", containing))["spec"]


def test_the_examples_name_the_field_that_wiring_writes():
    crd = Crd.parse(canary_crd("example.com"))
    written = [each["path"] for each in crd.patch(conversion=webhook_conversion("https://a", b""))]
    assert spec("ignoreDifferences")["ignoreDifferences"][0]["jsonPointers"] == written
    assert [each["path"] for each in json.loads(spec('"remove"')["patches"][0]["patch"])] == written
    assert spec("driftDetection")["driftDetection"]["ignore"][0]["paths"] == written


def test_the_flux_patch_takes_the_webhook_out(tmp_path):
    """Flux hands its patches to kustomize."""
    crd = canary_crd("example.com") | {"metadata": {"name": "widgets.example.com"}}
    (tmp_path / "crd.yaml").write_text(json.dumps(with_webhook(crd, "https://localhost", "")))
    kustomization = {"resources": ["crd.yaml"], **spec('"remove"')}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(kustomization))
    assert kustomize(tmp_path) == [crd]
