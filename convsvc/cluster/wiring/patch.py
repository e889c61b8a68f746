"""Writing a CRD's `spec.conversion`."""

import base64

from convsvc.cluster.annotations import annotations
from convsvc.cluster.crds import ServiceRef, Target
from convsvc.kube.values import JsonObject

# Each asks a controller to keep the caBundle: cert-manager's, or OpenShift's.
INJECTORS = (
    "cert-manager.io/inject-ca-from",
    "cert-manager.io/inject-ca-from-secret",
    "cert-manager.io/inject-apiserver-ca",
    "service.beta.openshift.io/inject-cabundle",
)


def injection(crd: JsonObject) -> dict[str, str]:
    """Return the annotations by which another controller is asked to keep the CRD's caBundle."""
    present = annotations(crd)
    return {key: present[key] for key in INJECTORS if present.get(key, "false") != "false"}


def webhook_conversion(target: Target, bundle: bytes) -> JsonObject:
    """Return the `spec.conversion` that sends conversions to `target`."""
    config: JsonObject = (
        {"service": vars(target).copy()} if isinstance(target, ServiceRef) else {"url": target}
    )
    if bundle:
        config["caBundle"] = base64.b64encode(bundle).decode()
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": config}
    return {"strategy": "Webhook", "webhook": webhook}


def conversion_patch(crd: JsonObject, target: Target, bundle: bytes) -> JsonObject:
    """Return a merge patch that applies only to the CRD as it was read."""
    conversion = webhook_conversion(target, bundle)
    webhook = conversion["webhook"]
    webhook["clientConfig"] = {"url": None, "service": None} | webhook["clientConfig"]
    present = (crd["spec"].get("conversion") or {}).get("webhook") or {}
    if {"v1", "v1beta1"} & set(present.get("conversionReviewVersions") or []):
        del webhook["conversionReviewVersions"]  # We speak both, so the field keeps its owner.
    return {
        "metadata": {"resourceVersion": crd["metadata"]["resourceVersion"]},
        "spec": {"conversion": conversion},
    }
