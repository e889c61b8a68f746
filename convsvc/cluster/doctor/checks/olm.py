"""Findings about operators that OLM has confined to some namespaces."""

from convsvc.cluster.doctor.observe.admission import WebhookConfiguration, requests_of
from convsvc.cluster.doctor.observe.cache import ClusterCache
from convsvc.cluster.doctor.observe.state import CrdState
from convsvc.cluster.doctor.report import Finding, Severity, patch_command, some
from convsvc.kube.crd import ServiceRef
from convsvc.kube.values import JsonObject

_API = "/apis/operators.coreos.com"


async def check_admission(
    cache: ClusterCache, configuration: WebhookConfiguration
) -> list[Finding]:
    """Find a webhook to which OLM gave its OperatorGroup's namespaces as a selector."""
    scoped = [each for each in configuration.webhooks if each.get("namespaceSelector")]
    namespace, owner = map(configuration.labels.get, ("olm.owner.namespace", "olm.owner"))
    if not (scoped and namespace and owner):
        return []
    group = await _scoped_group(cache, namespace)
    csv = await cache.find(f"{_API}/v1alpha1/namespaces/{namespace}/clusterserviceversions/{owner}")
    fix, commands = _widen(namespace, group, csv)
    return [
        Finding(
            id="olm-scoped",
            severity=Severity.WARNING,
            summary=f"OLM has limited {configuration.kind} {configuration.name} "
            "to some namespaces.",
            evidence=f"It belongs to {owner}, and OLM sets its namespaceSelector from "
            f"{_describe(namespace, group)}.",
            affected=f"In every other namespace, a {requests_of(scoped)} skips the webhook.",
            fix=fix,
            commands=commands,
            objects=(f"{configuration.kind.lower()}/{configuration.name}",),
        )
    ]


async def check(state: CrdState) -> list[Finding]:
    """Find a conversion webhook whose operator is not installed for all namespaces."""
    ref = state.crd.webhook
    if not isinstance(ref, ServiceRef) or not state.calls_webhook:
        return []
    # Discovery is open to all, so a cluster without OLM needs no rights for this.
    if await state.cache.find(_API) is None:
        return []
    group = await _scoped_group(state.cache, ref.namespace)
    if group is None:
        return []
    path = f"{_API}/v1alpha1/namespaces/{ref.namespace}/clusterserviceversions"
    for csv in await state.cache.items(path, "!olm.copiedFrom"):
        definitions = csv["spec"].get("webhookdefinitions", [])
        if any(state.crd.name in each.get("conversionCRDs", []) for each in definitions):
            fix, commands = _widen(ref.namespace, group, csv)
            finding = Finding(
                id="olm-scoped",
                severity=Severity.WARNING,
                summary="The webhook's operator is installed for some namespaces only.",
                evidence=f"{csv['metadata']['name']} is under {_describe(ref.namespace, group)}.",
                affected="A CRD's conversion is cluster-wide, so OLM wires it and renews its "
                "certificate only for an operator whose one install mode is AllNamespaces.",
                fix=fix,
                commands=commands,
            )
            return [finding]
    return []


async def _scoped_group(cache: ClusterCache, namespace: str) -> JsonObject | None:
    for group in await cache.items(f"{_API}/v1/namespaces/{namespace}/operatorgroups"):
        spec = group.get("spec", {})
        if spec.get("targetNamespaces") or spec.get("selector"):
            return group
    return None


def _describe(namespace: str, group: JsonObject | None) -> str:
    if group is None:
        return f"the OperatorGroup in {namespace}"
    targets = group["spec"].get("targetNamespaces") or group.get("status", {}).get("namespaces")
    return (
        f"the OperatorGroup {namespace}/{group['metadata']['name']}, "
        f"which targets {some(targets) if targets else 'namespaces by label'}"
    )


def _widen(
    namespace: str, group: JsonObject | None, csv: JsonObject | None
) -> tuple[str, tuple[str, ...]]:
    """Return how to reach the AllNamespaces install mode, and the commands for it."""
    fix = "Use the AllNamespaces install mode, which an OperatorGroup with no targets selects"
    modes = csv["spec"].get("installModes", []) if csv else []
    if csv and {"type": "AllNamespaces", "supported": True} not in modes:
        return f"{fix}. First the operator's bundle must support it in spec.installModes.", ()
    if group is None:
        return f"{fix}.", ()
    target = "operatorgroups.operators.coreos.com", group["metadata"]["name"], "-n", namespace
    patch = {"spec": {"targetNamespaces": None, "selector": None}}
    return f"{fix}. This widens every operator in {namespace}:", (
        patch_command(*target, patch=patch),
    )
