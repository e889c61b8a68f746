"""Findings about operators that OLM has confined to some namespaces."""

from convsvc.cluster.doctor.observe.state import ClusterCache, CrdState
from convsvc.cluster.doctor.report import Finding, Severity, patch_command
from convsvc.cluster.owners import CSVS
from convsvc.kube.crd import ServiceRef
from convsvc.kube.values import JsonObject
from convsvc.text import some

_API = "/apis/operators.coreos.com"
_AFFECTED = (
    "A CRD's conversion is cluster-wide, so OLM wires it and renews its certificate only for an "
    "operator whose one install mode is AllNamespaces."
)


async def check(state: CrdState) -> list[Finding]:
    """Find a conversion webhook whose operator is not installed for all namespaces."""
    ref = state.crd.webhook
    if not isinstance(ref, ServiceRef) or not state.calls_webhook:
        return []
    # Discovery is open to all, so a cluster without OLM needs no rights for this.
    group = await scoped_group(state.cache, ref.namespace) if await state.cache.find(_API) else None
    if group is None:
        return []
    for csv in await state.cache.items(CSVS.format(ref.namespace), "!olm.copiedFrom"):
        definitions = csv["spec"].get("webhookdefinitions", [])
        if any(state.crd.name in each.get("conversionCRDs", []) for each in definitions):
            remedy = widen(ref.namespace, group, csv)
            summary = "The webhook's operator is installed for some namespaces only."
            evidence = f"{csv['metadata']['name']} is under {describe(ref.namespace, group)}."
            return [Finding("olm-scoped", Severity.WARNING, summary, evidence, _AFFECTED, *remedy)]
    return []


async def scoped_group(cache: ClusterCache, namespace: str) -> JsonObject | None:
    for group in await cache.items(f"{_API}/v1/namespaces/{namespace}/operatorgroups"):
        spec = group.get("spec", {})
        if spec.get("targetNamespaces") or spec.get("selector"):
            return group
    return None


def describe(namespace: str, group: JsonObject) -> str:
    targets = group["spec"].get("targetNamespaces") or group.get("status", {}).get("namespaces")
    listed = some(targets) if targets else "namespaces by label"
    return f"the OperatorGroup {namespace}/{group['metadata']['name']}, which targets {listed}"


def widen(namespace: str, group: JsonObject, csv: JsonObject | None) -> tuple[str, tuple[str, ...]]:
    """Return how to reach the AllNamespaces install mode, and the commands for it."""
    fix = "Use the AllNamespaces install mode, which an OperatorGroup with no targets selects"
    modes = csv["spec"].get("installModes", []) if csv else []
    if csv and {"type": "AllNamespaces", "supported": True} not in modes:
        return f"{fix}. First the operator's bundle must support it in spec.installModes.", ()
    target = "operatorgroups.operators.coreos.com", group["metadata"]["name"], "-n", namespace
    patch = {"spec": {"targetNamespaces": None, "selector": None}}
    fix += f". This widens every operator in {namespace}:"
    return fix, (patch_command(*target, patch=patch),)
