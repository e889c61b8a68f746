"""The rules that OLM and its bundle validators hold a conversion webhook to."""

import json
import re

import pytest
import yaml

from tests.support.chart import MANIFESTS, one

OLM = MANIFESTS / "olm"


@pytest.fixture(scope="module")
def bundle():
    return [yaml.safe_load(path.read_text()) for path in (OLM / "manifests").iterdir()]


@pytest.fixture(scope="module")
def csv(bundle):
    return one(bundle, "ClusterServiceVersion")


def test_all_namespaces_is_the_only_install_mode(csv):
    assert [m["type"] for m in csv["spec"]["installModes"] if m["supported"]] == ["AllNamespaces"]


def test_each_version_of_the_converted_crd_is_owned_and_has_an_example(bundle, csv):
    crd = one(bundle, "CustomResourceDefinition")
    name, versions = crd["metadata"]["name"], {v["name"] for v in crd["spec"]["versions"]}
    assert csv["spec"]["webhookdefinitions"][0]["conversionCRDs"] == [name]
    owned = csv["spec"]["customresourcedefinitions"]["owned"]
    assert {(entry["name"], entry["version"]) for entry in owned} == {(name, v) for v in versions}
    examples = json.loads(csv["metadata"]["annotations"]["alm-examples"])
    assert {e["apiVersion"] for e in examples} == {f"{crd['spec']['group']}/{v}" for v in versions}


def test_nothing_but_the_crd_is_cluster_scoped_and_the_pods_have_no_rights(bundle, csv):
    kinds = {"ClusterServiceVersion", "CustomResourceDefinition", "PodDisruptionBudget"}
    assert {document["kind"] for document in bundle} == kinds
    assert csv["spec"]["install"]["spec"].keys() == {"deployments"}


def test_the_bundle_image_is_labelled_as_its_metadata_says():
    labels = re.findall(r"(operators\.\S+)=(\S+)", (OLM / "bundle.Dockerfile").read_text())
    metadata = yaml.safe_load((OLM / "metadata" / "annotations.yaml").read_text())
    assert dict(labels) == metadata["annotations"]


def test_the_guard_has_no_webhook_that_blocks_writes_in_an_outage(csv):
    _, *admission = csv["spec"]["webhookdefinitions"]
    found = [(each["webhookPath"], each["failurePolicy"]) for each in admission]
    assert found == [("/mutate", "Ignore"), ("/validate", "Ignore")]
