"""A real API server accepts each variant, and admits its pods at the restricted level."""

import json
import re

import pytest

from convsvc.sandbox.cluster import KubectlError
from tests.support.chart import MANIFESTS, OTHERS_CRDS, VARIANTS, kustomize, render
from tests.support.platforms import kubernetes_minor, needs_kubernetes


def chart(*flags, **names):
    """Render the chart, with the values that the manual gives for an older cluster."""
    older = ["--set=guard.enabled=false,conversionPolicy.enabled=false"]
    return render(*flags, *(older if kubernetes_minor() < 30 else []), **names)


@pytest.fixture(scope="module")
def admit(sandbox):
    (namespace,) = (d for d in kustomize(MANIFESTS / "base") if d["kind"] == "Namespace")
    sandbox.apply(namespace, *OTHERS_CRDS)

    def admit(found):
        # Pod Security only warns about a workload; it refuses the pods, so make those too.
        pods = [
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {**d["spec"]["template"]["metadata"], "name": d["metadata"]["name"]},
                "spec": d["spec"]["template"]["spec"],
            }
            for d in found
            if d["kind"] in ("Deployment", "Job")
        ]
        assert pods
        for pod in pods:
            pod["metadata"]["namespace"] = namespace["metadata"]["name"]
        items = [d for d in found if d["kind"] != "Namespace"] + pods
        sandbox.kubectl(
            *("create", "--dry-run=server", "--validate=strict", "--warnings-as-errors"),
            "--filename=-",
            input=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}),
        )

    yield admit
    sandbox.kubectl("delete", "crd", *(crd["metadata"]["name"] for crd in OTHERS_CRDS))


@pytest.mark.parametrize("variant", sorted(VARIANTS.keys() - {"host-network"}))
def test_each_variant_of_the_chart(admit, variant):
    admit(chart(*VARIANTS[variant]))


@pytest.mark.parametrize("release", ["7", "true", "a.b", "a" * 53])
def test_any_release_name(admit, release):
    admit(chart(*VARIANTS["monitoring"], release=release))


@pytest.mark.parametrize("folder", ["base", "overlays/cert-manager", "overlays/monitoring"])
def test_each_kustomization(admit, folder):
    needs_kubernetes(30, "ValidatingAdmissionPolicy")
    admit(kustomize(MANIFESTS / folder))


def test_the_host_network_is_refused_for_that_alone(admit):
    with pytest.raises(KubectlError) as refusal:
        admit(chart(*VARIANTS["host-network"]))
    errors = [line for line in refusal.value.stderr.splitlines() if line.startswith("Error")]
    violations = [re.sub(r" \(.*?\)", "", e.rpartition('"restricted:latest": ')[2]) for e in errors]
    assert violations == ["host namespaces, hostPort", "host namespaces"]  # With the preflight.
