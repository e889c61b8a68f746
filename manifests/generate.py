"""Write the chart's `files` from their sources, and the other manifests from the chart."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from convsvc.kube.crd import ServiceRef
from convsvc.kube.guard import BUNDLE_WEBHOOK, configurations
from convsvc.sandbox.tools import tool

Document = dict[str, Any]

HERE = Path(__file__).resolve().parent
NAMESPACE = "convsvc-system"
BASE = "converters.existingConfigMap=convsvc-converters"  # An overlay generates it.
HEADER = "# Generated from the chart by `make manifests`. Do not edit.\n"
GUARD = HERE / "chart" / "files" / "guard.yaml"
OLM_CONVERTER = HERE.parent / "converters" / "cronjob"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        """Spell repeated parts out, so that a patch of one changes only that one."""
        return True


def render(*settings: str, release: str = "convsvc", namespace: str = NAMESPACE) -> list[Document]:
    """Return the chart's objects under `--set` settings, less its hooks and Helm's own label."""
    command = [str(tool("helm")), "template", release, str(HERE / "chart"), "--no-hooks"]
    command += [f"--namespace={namespace}", *(f"--set={setting}" for setting in settings)]
    result = subprocess.run(command, capture_output=True, encoding="utf-8")
    if result.returncode:
        raise SystemExit(result.stderr)
    lines = result.stdout.splitlines()
    text = "\n".join(line for line in lines if line.strip() != "app.kubernetes.io/managed-by: Helm")
    return [document for document in yaml.safe_load_all(text) if document]


def guard_webhooks() -> str:
    """Return the webhooks by kind, for the chart to fill in its CRDs, Service and timeout."""
    pair = configurations("", ["PLURAL.GROUP"], ServiceRef("NAMESPACE", "NAME"), b"")
    header = HEADER.replace("the chart", "convsvc/kube/guard.py")
    return header + _dump([{each["kind"]: each["webhooks"] for each in pair}])


def generate() -> dict[Path, str]:
    """Return the text of each generated file."""
    base = render(BASE)
    cert_manager = render(BASE, "certificates.source=cert-manager")
    monitored = render(BASE, "monitoring.serviceMonitor=true")
    files = {
        "base/resources.yaml": base,
        "overlays/cert-manager/resources.yaml": _added(base, cert_manager),
        "overlays/cert-manager/kustomization.yaml": [_overlay(base, cert_manager)],
        "monitoring/service-monitor.yaml": _added(base, monitored),
        **_bundle(),
        **_olm_patches(),
    }
    texts = {HERE / name: HEADER + _dump(documents) for name, documents in files.items()}
    return texts | _monitoring()


def _monitoring() -> dict[Path, str]:
    """Copy the alerts and the dashboard into the chart, since Flux drops symbolic links."""
    source, files = HERE / "monitoring", HERE / "chart" / "files"
    header = HEADER.replace("the chart", "manifests/monitoring/alerts.yaml")
    return {
        files / "alerts.yaml": header + (source / "alerts.yaml").read_text(),
        files / "dashboard.json": (source / "dashboard.json").read_text(),
    }


def _dump(documents: list[Any]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=100)


def _key(document: Document) -> tuple[str, str]:
    return document["kind"], document["metadata"]["name"]


def _added(base: list[Document], variant: list[Document]) -> list[Document]:
    known = set(map(_key, base))
    return [document for document in variant if _key(document) not in known]


def _overlay(base: list[Document], variant: list[Document]) -> Document:
    """Return the kustomization that turns `base` into `variant`."""
    wanted = {_key(document): document for document in variant}
    patches = []
    for document in base:
        kind, name = key = _key(document)
        patch: object
        if key in wanted:
            patch = list(_differences(document, wanted[key], ""))
        else:
            patch = {"$patch": "delete", "kind": kind, "metadata": {"name": name}}
        if patch:
            patches.append({"target": {"kind": kind, "name": name}, "patch": _dump([patch])})
    return {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": ["../../base", "resources.yaml"],
        "patches": patches,
    }


def _differences(old: Any, new: Any, path: str) -> Iterator[Document]:
    """Yield the JSON Patch operations that turn `old` into `new`."""
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        for key in old:
            token = key.replace("~", "~0").replace("/", "~1")
            yield from _differences(old[key], new[key], f"{path}/{token}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        for index, item in enumerate(old):
            yield from _differences(item, new[index], f"{path}/{index}")
        for item in new[len(old) :]:
            yield {"op": "add", "path": f"{path}/-", "value": item}
    elif old != new:
        yield {"op": "replace", "path": path, "value": new}


def _bundle() -> dict[str, list[Document]]:
    """Fill the ClusterServiceVersion's template with the chart's pod and the converter's CRD."""
    csv = yaml.safe_load((HERE / "olm" / "csv-template.yaml").read_text())
    crd = yaml.safe_load((OLM_CONVERTER / "crd.yaml").read_text())
    annotations, (webhook,) = csv["metadata"]["annotations"], csv["spec"]["webhookdefinitions"]
    name = webhook["deploymentName"]
    repository, _, tag = annotations["containerImage"].rpartition(":")
    settings = [f"image.repository={repository}", f"image.tag={tag}", f"fullnameOverride={name}"]
    chart = {d["kind"]: d for d in render("converters.image=true", *settings, release=name)}

    # OLM mounts the certificate and wires the CRD, so the pod has no use for the API server.
    deployment = chart["Deployment"]["spec"]
    pod = deployment["template"]["spec"]
    del pod["serviceAccountName"]
    pod["automountServiceAccountToken"] = False
    (container,) = pod["containers"]
    container["args"] = [a for a in container["args"] if not a.startswith(("--service", "--cert"))]
    csv["spec"]["install"]["spec"] = {"deployments": [{"name": name, "spec": deployment}]}

    samples = [yaml.safe_load(p.read_text()) for p in sorted(OLM_CONVERTER.glob("samples/*.yaml"))]
    one_a_version = {sample["apiVersion"]: sample for sample in samples}
    annotations["alm-examples"] = json.dumps(list(one_a_version.values()), indent=2) + "\n"

    csv["spec"]["webhookdefinitions"] += _olm_guard(crd["metadata"]["name"], webhook)

    # An upgrade replaces the CRD with this one before OLM wires it again. Calls that fail for that
    # moment are better than strategy None, under which a write loses fields.
    service = {
        "namespace": annotations["operatorframework.io/suggested-namespace"],
        "name": f"{name}-service",
        "port": webhook["containerPort"],
        "path": webhook["webhookPath"],
    }
    crd["spec"]["conversion"] = {
        "strategy": "Webhook",
        "webhook": {
            "conversionReviewVersions": webhook["admissionReviewVersions"],
            "clientConfig": {"service": service},
        },
    }
    budget = chart["PodDisruptionBudget"]
    del budget["metadata"]["namespace"]
    return {
        f"olm/manifests/{name}.clusterserviceversion.yaml": [csv],
        "olm/manifests/crd.yaml": [crd],
        "olm/manifests/disruption-budget.yaml": [budget],
    }


def _for_objects(configuration: Document) -> list[Document]:
    """Leave out the webhook for CRDs, which under OLM would be called for every CRD."""
    return [hook for hook in configuration["webhooks"] if hook["name"] != BUNDLE_WEBHOOK]


def _olm_guard(crd: str, conversion: Document) -> Iterator[Document]:
    """Yield the guard's webhooks that fail open.

    OLM has no matchConditions, so one that fails closed would refuse every write in an outage.
    """
    route = {key: conversion[key] for key in ("deploymentName", "containerPort", "targetPort")}
    for configuration in configurations("", [crd], ServiceRef("", ""), b""):
        for hook in _for_objects(configuration):
            if hook["failurePolicy"] == "Ignore":
                del hook["matchConditions"]
                yield {
                    "type": configuration["kind"].replace(
                        "WebhookConfiguration", "AdmissionWebhook"
                    ),
                    "generateName": hook.pop("name"),
                    **route,
                    "webhookPath": hook.pop("clientConfig")["service"]["path"],
                    **hook,
                }


def _olm_patches() -> dict[str, list[Any]]:
    """Return the JSON Patches that make the whole guard of the two webhooks that OLM installs."""
    files = {}
    for configuration in configurations("", [], ServiceRef("", ""), b""):
        patch = []
        for index, hook in enumerate(_for_objects(configuration)):
            at = f"/webhooks/{index}"
            values = {"matchConditions": hook["matchConditions"]}
            if index:  # The copy has OLM's rules, Service and caBundle.
                patch.append({"op": "copy", "from": "/webhooks/0", "path": at})
                values |= {key: hook[key] for key in ("name", "failurePolicy")}
                values["clientConfig/service/path"] = hook["clientConfig"]["service"]["path"]
            patch += [{"op": "add", "path": f"{at}/{k}", "value": v} for k, v in values.items()]
        kind = configuration["kind"].removesuffix("WebhookConfiguration").lower()
        files[f"olm/guard/{kind}.yaml"] = [patch]
    return files


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    style = "|" if "\n" in text else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _represent_text)

if __name__ == "__main__":
    GUARD.write_text(guard_webhooks())
    for target, content in generate().items():
        target.write_text(content)
