"""Running Helm and kustomize on our manifests."""

import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from convsvc.sandbox.tools import tool

REPOSITORY = Path(__file__).parents[2]
MANIFESTS = REPOSITORY / "manifests"
CHART = MANIFESTS / "chart"
CRONJOB = REPOSITORY / "converters" / "cronjob"
CRD = "cronjobs.batch.tutorial.kubebuilder.io"

FILES = [
    f"--set-file=converters.files.converter.py={CRONJOB / 'converter.py'}",
    f"--set-file=converters.files.crd.yaml={CRONJOB / 'crd.yaml'}",
    f"--set=crds={{{CRD}}}",
]
VARIANTS = {
    "files": FILES,
    "existing-config-map": ["--set=converters.existingConfigMap=mine"],
    "image": [
        "--set=converters.image=true,converters.bundled=true,image.digest=sha256:" + "0" * 64
    ],
    "cert-manager": [*FILES, "--set=certificates.source=cert-manager"],
    "own-issuer": [
        *FILES,
        "--set=certificates.source=cert-manager",
        "--set=certificates.issuerRef.name=corp,certificates.issuerRef.kind=ClusterIssuer",
    ],
    "secret": [*FILES, "--set=certificates.source=secret,certificates.secretName=mine"],
    "fargate": [*FILES, "--set=ports.webhook=9443"],
    "host-network": [*FILES, "--set=hostNetwork=true,ports.webhook=9443,ports.ops=9444"],
    "keep-wiring": [*FILES, "--set=uninstall.keepWiring=true,converters.preflight=false"],
    "monitoring": [
        *FILES,
        "--set=monitoring.serviceMonitor=true,monitoring.rules=true,monitoring.dashboard=true",
        "--set=monitoring.labels.release=prometheus",
    ],
    "migrations": [
        *FILES,
        f"--set=migrations.jobs[0].crd={CRD},migrations.jobs[0].retire={{v1,v2}}",
        f"--set=migrations.jobs[1].crd={CRD},migrations.jobs[1].handBack=true",
        "--set=migrations.jobs[1].args={--accept-loss=a: #b},migrations.deadlineSeconds=7200000",
    ],
    "upstreams": [f"--values={REPOSITORY / 'tests/manifests/upstreams.yaml'}"],
    "take-over": [*FILES, f"--set=takeOver.crds={{{CRD}}},takeOver.accept={{spec.a: #b}}"],
    "every-other-value": [*FILES, f"--values={REPOSITORY / 'tests/manifests/values.yaml'}"],
}


def _any_content(group, kind):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


# Other projects' kinds, without their schemas.
OTHERS_CRDS = [
    _any_content("cert-manager.io", "Issuer"),
    _any_content("cert-manager.io", "Certificate"),
    _any_content("monitoring.coreos.com", "ServiceMonitor"),
    _any_content("monitoring.coreos.com", "PrometheusRule"),
]


def helm(*args, box=None, cwd=None):
    """Run Helm against `box`, or against no cluster."""
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(box.folder) if box else "/nonexistent",
        "KUBECONFIG": str(box.kubeconfig) if box else os.devnull,
    }
    command = [tool("helm"), *map(str, args)]
    return subprocess.run(command, env=environment, cwd=cwd, capture_output=True, encoding="utf-8")


def shell(script, box, folder, **variables):
    """Run a script in `folder`, as someone would who has our programs and the cluster `box`."""
    programs = [tool("helm").parent, tool("kubectl").parent, Path(sys.executable).parent]
    environment = {
        "PATH": os.pathsep.join([*map(str, programs), os.defpath]),
        "HOME": str(box.folder),
        "PYTHONPATH": str(REPOSITORY),  # This checkout's `convsvc`, whichever is installed.
        "KUBECONFIG": str(box.kubeconfig),
        **variables,
    }
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(["sh", "-ec", script], cwd=folder, env=environment, **output)


def documents(result):
    assert result.returncode == 0, result.stderr
    return [document for document in yaml.load_all(result.stdout, yaml.CSafeLoader) if document]


def render(*args, release="convsvc", namespace="convsvc-system"):
    return documents(helm("template", release, CHART, f"--namespace={namespace}", *args))


def kustomize(folder):
    command = [tool("kubectl"), "kustomize", folder]
    environment = {"KUBECONFIG": os.devnull}
    return documents(subprocess.run(command, env=environment, capture_output=True, text=True))


def one(found, kind, name=None):
    (match,) = (d for d in found if d["kind"] == kind and name in (None, d["metadata"]["name"]))
    return match


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


def example(language, containing, page="docs/deploy.md"):
    """Return the one code block of a page that holds the given text."""
    blocks = re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)
    (block,) = (block for block in blocks if containing in block)
    return block
