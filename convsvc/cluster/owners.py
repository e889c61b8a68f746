"""Recognising the programs that write a CRD's `spec.conversion`, and how to stop each."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress

import msgspec
from cryptography.x509 import NameOID

from convsvc.cluster.annotations import Replaced
from convsvc.cluster.client import FIELD_MANAGER, Cluster
from convsvc.cluster.errors import ApiError
from convsvc.kube.crd import Crd, ServiceRef, WebhookTarget, ca_bundle_of, same_webhook, target_of
from convsvc.kube.values import JsonObject
from convsvc.tls.issue import read_certificates

CSVS = "/apis/operators.coreos.com/v1alpha1/namespaces/{}/clusterserviceversions"
_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
# OLM notes each ClusterServiceVersion of a CRD under such a key, as NAMESPACE/NAME.
_INSTALLED_ALONGSIDE = "operatorframework.io/installed-alongside-"
_KNATIVE = "knative.dev"
# By the group and kind of an owner reference.
_CROSSPLANE = {
    ("pkg.crossplane.io", "ProviderRevision"): "crossplane-provider",
    ("apiextensions.crossplane.io", "ManagedResourceDefinition"): "crossplane-provider",
    ("apiextensions.crossplane.io", "CompositeResourceDefinition"): "crossplane-xrd",
}
_CROSSPLANE_FIXES = {
    "crossplane-provider": "no setting stops it, so leave this CRD to the provider's webhook",
    "crossplane-xrd": "it cannot be stopped; set spec.conversion on the XRD yourself",
}
_IN_THE_MANIFEST = "take spec.conversion out of the CRD's manifest"
# By the label or annotation that each puts on what it applies.
_APPLIERS = {
    "meta.helm.sh/release-name": ("helm", "Helm", f"{_IN_THE_MANIFEST}, as with a post-renderer"),
    "argocd.argoproj.io/tracking-id": (
        "argo-cd",
        "Argo CD",
        "list /spec/conversion in ignoreDifferences, and set RespectIgnoreDifferences=true",
    ),
    "kustomize.toolkit.fluxcd.io/name": ("flux", "Flux", f"{_IN_THE_MANIFEST} with a patch"),
    "helm.toolkit.fluxcd.io/name": ("flux", "Flux", f"{_IN_THE_MANIFEST} with a post-renderer"),
}


# Lists a path with a label selector.
Lister = Callable[[str, str], Awaitable[list[JsonObject]]]


class StanzaOwner(msgspec.Struct, frozen=True, rename="camel"):
    id: str
    # What it does, and what shows that it is there.
    problem: str
    fix: str
    # It is known to undo a wiring by itself, and not only at someone's next upgrade.
    is_active: bool


async def find_owners(
    cluster: Cluster, crd: Crd, target: WebhookTarget | None, items: Lister | None = None
) -> list[StanzaOwner]:
    """Return who would write over a wiring to `target`, or with None to some Service."""
    items = items or (lambda path, selector: cluster.items(path, {"labelSelector": selector}))
    record = Replaced.read(crd)
    stanzas = [crd.conversion, *([record.conversion] if record else [])]
    targets = [target_of(stanza) for stanza in stanzas]
    services = [each for each in targets if isinstance(each, ServiceRef) and each != target]
    owners = [*_crossplane(crd), *await _olm(items, crd, services, target)]
    # It leaves a CRD alone that has a URL.
    if not isinstance(target, str) and any(_is_knative(ca_bundle_of(each)) for each in stanzas):
        has_written = bool(target and crd.points_at(target)) and _is_knative(crd.ca_bundle)
        owners += await _knative(cluster, crd, services[-1:], has_written)
    is_foreign = crd.webhook is not None and not (target and crd.points_at(target))
    if record or is_foreign:
        owners += _appliers(crd)
    returned = record and crd.injectors and crd.injectors.items() <= record.annotations.items()
    if keys := ", ".join(crd.injectors if returned or is_foreign else ()):
        problem = f"a CA injector writes the old webhook's caBundle, as {keys} asks"
        fix = "take that annotation out of the CRD's manifest; wire --take-over removes it once"
        owners.append(StanzaOwner("ca-injector", problem, fix, bool(returned) and not is_foreign))
    return owners


def rival(crd: Crd) -> str:
    others = [
        (entry.get("time", ""), entry.get("manager", ""))
        for entry in crd.managed_fields
        if entry.get("manager") != FIELD_MANAGER and not entry.get("subresource")
    ]
    return f"another owner (the last to write was {max(others)[1]})" if others else "another owner"


def _crossplane(crd: Crd) -> Iterator[StanzaOwner]:
    for owner in crd.owner_references:
        if id := _CROSSPLANE.get((owner["apiVersion"].partition("/")[0], owner["kind"])):
            problem = f"Crossplane writes this CRD from the {owner['kind']} {owner['name']}"
            yield StanzaOwner(id, problem, _CROSSPLANE_FIXES[id], True)
            return


def _appliers(crd: Crd) -> Iterator[StanzaOwner]:
    for key, (id, name, fix) in _APPLIERS.items():
        if key in crd.annotations or key in crd.labels:
            problem = f"{name} applies this CRD, and brings back any webhook in its manifest"
            yield StanzaOwner(id, problem, fix, False)


async def _olm(
    items: Lister, crd: Crd, services: list[ServiceRef], target: WebhookTarget | None
) -> list[StanzaOwner]:
    noted = [text for key, text in crd.annotations.items() if key.startswith(_INSTALLED_ALONGSIDE)]
    if not (noted or "olm.managed" in crd.labels):
        return []
    fix = "remove the CRD from conversionCRDs in its spec.webhookdefinitions"
    namespaces = {text.partition("/")[0] for text in noted} | {s.namespace for s in services}
    for namespace in sorted(namespaces):
        try:
            found = await items(CSVS.format(namespace), "!olm.copiedFrom")
        except ApiError as error:
            if error.status == 404:
                continue
            problem = "OLM installed this CRD, and writes the webhook of its ClusterServiceVersion"
            return [StanzaOwner("olm", f"{problem} ({error.problem})", fix, False)]
        for csv in found:
            for webhook in csv["spec"].get("webhookdefinitions", []):
                # OLM names the Service after the Deployment, which may be convsvc's own.
                name = f"{webhook.get('deploymentName', '').replace('.', '-')}-service"
                is_ours = same_webhook(target, ServiceRef(namespace, name))
                if crd.name in webhook.get("conversionCRDs", []) and not is_ours:
                    csv_name = f"the ClusterServiceVersion {namespace}/{csv['metadata']['name']}"
                    return [StanzaOwner("olm", f"OLM writes the webhook of {csv_name}", fix, True)]
    return []


def _is_knative(bundle: bytes) -> bool:
    subjects = (certificate.subject for certificate in read_certificates(bundle))
    names = (n for each in subjects for n in each.get_attributes_for_oid(NameOID.ORGANIZATION_NAME))
    return any(name.value == _KNATIVE for name in names)


async def _knative(
    cluster: Cluster, crd: Crd, services: list[ServiceRef], has_written: bool
) -> list[StanzaOwner]:
    rights: dict[str, bool] = {}
    with suppress(ApiError):  # Then it is unknown whether it has been stopped.
        rights = await _may_update(cluster, crd, services[0]) if services else {}
    if rights and not any(rights.values()):
        return []
    accounts = ", ".join(account for account, may in rights.items() if may)
    problem = (
        "the old webhook's CA is knative's, and such a webhook writes its own caBundle and path "
        "to the CRD within seconds"
    )
    fix = f"take the right to update this CRD from its service account {accounts}".rstrip()
    return [StanzaOwner("knative", problem, fix, bool(accounts) or has_written)]


async def _may_update(cluster: Cluster, crd: Crd, service: ServiceRef) -> dict[str, bool]:
    """Tell for the account of each pod behind a Service whether it may update the CRD."""
    namespace, rights = service.namespace, {}
    labels = (await cluster.get(service.api_path))["spec"].get("selector") or {}
    query = {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())}
    pods = await cluster.items(f"/api/v1/namespaces/{namespace}/pods", query) if labels else []
    resource = {"group": "apiextensions.k8s.io", "resource": "customresourcedefinitions"}
    groups = ["system:serviceaccounts", f"system:serviceaccounts:{namespace}"]
    for account in sorted({pod["spec"].get("serviceAccountName", "default") for pod in pods}):
        spec = {
            "user": f"system:serviceaccount:{namespace}:{account}",
            "groups": [*groups, "system:authenticated"],
            "resourceAttributes": resource | {"verb": "update", "name": crd.name},
        }
        review = await cluster.create(_ACCESS_REVIEWS, {"spec": spec})
        rights[f"{namespace}/{account}"] = review["status"]["allowed"]
    return rights
