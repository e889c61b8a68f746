"""The cluster's mutating and validating webhooks, for the findings that concern them."""

from dataclasses import dataclass

from convsvc.cluster.doctor.observe.cache import ClusterCache
from convsvc.cluster.doctor.observe.state import CrdState
from convsvc.cluster.doctor.report import some
from convsvc.kube.crd import Crd, ServiceRef
from convsvc.kube.values import JsonObject

KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


@dataclass(frozen=True)
class WebhookConfiguration:
    kind: str
    name: str
    labels: dict[str, str]
    webhooks: list[JsonObject]


async def configurations(
    cache: ClusterCache, kind: str, only: list[CrdState] | None
) -> list[WebhookConfiguration]:
    """List a kind; with `only`, just what covers one of those CRDs or shares its Service."""
    items = await cache.items(f"/apis/admissionregistration.k8s.io/v1/{kind.lower()}s")
    found = []
    for each in items:
        metadata, webhooks = each["metadata"], each.get("webhooks", [])
        if only is None or any(_concerns(hook, state.crd) for hook in webhooks for state in only):
            labels = metadata.get("labels", {})
            found.append(WebhookConfiguration(kind, metadata["name"], labels, webhooks))
    return found


def service_of(webhook: JsonObject) -> ServiceRef | None:
    """Return the Service that a webhook calls, without its port and path; None for a URL."""
    service = webhook["clientConfig"].get("service")
    return ServiceRef(service["namespace"], service["name"]) if service else None


def requests_of(webhooks: list[JsonObject]) -> str:
    """Say which requests the webhooks take, such as "CREATE or UPDATE of pods"."""
    rules = [rule for webhook in webhooks for rule in webhook.get("rules", [])]
    operations = sorted({each for rule in rules for each in rule["operations"]})
    resources = {
        f"{resource}.{group}".removesuffix(".")
        for rule in rules
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }
    verbs = "write" if "*" in operations or not operations else " or ".join(operations)
    return f"{verbs} of {some(sorted(resources)) or 'nothing'}"


def _concerns(webhook: JsonObject, crd: Crd) -> bool:
    if (service := service_of(webhook)) and crd.points_at(service):
        return True
    return any(
        {"*", crd.group} & set(rule["apiGroups"])
        and {"*", crd.plural} & {resource.partition("/")[0] for resource in rule["resources"]}
        for rule in webhook.get("rules", [])
    )
