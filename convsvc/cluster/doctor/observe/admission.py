"""The cluster's mutating and validating webhooks, for the findings that concern them."""

from dataclasses import dataclass

from convsvc.cluster.crds import ServiceRef
from convsvc.cluster.doctor.observe.cache import Document, Facts
from convsvc.cluster.doctor.observe.state import Subject
from convsvc.cluster.doctor.report import some

KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


@dataclass(frozen=True)
class Configuration:
    """A webhook configuration of either kind."""

    kind: str
    metadata: Document
    webhooks: list[Document]

    @property
    def name(self) -> str:
        """Its name."""
        return str(self.metadata["name"])


async def configurations(
    facts: Facts, kind: str, only: list[Subject] | None
) -> list[Configuration]:
    """Return those of a kind; with `only`, those that cover these CRDs or share their Service."""
    items = await facts.items(f"/apis/admissionregistration.k8s.io/v1/{kind.lower()}s")
    found = [Configuration(kind, each["metadata"], each.get("webhooks", [])) for each in items]
    if only is None:
        return found
    return [
        each
        for each in found
        if any(_concerns(webhook, subject) for webhook in each.webhooks for subject in only)
    ]


def service_of(webhook: Document) -> tuple[str, str] | None:
    """Return the namespace and name of the Service that a webhook calls; None for a URL."""
    service = webhook["clientConfig"].get("service")
    return (service["namespace"], service["name"]) if service else None


def requests_of(webhooks: list[Document]) -> str:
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


def _concerns(webhook: Document, subject: Subject) -> bool:
    ref = subject.webhook
    if isinstance(ref, ServiceRef) and service_of(webhook) == (ref.namespace, ref.name):
        return True
    plural, _, group = subject.name.partition(".")
    return any(
        {"*", group} & set(rule["apiGroups"])
        and {"*", plural} & {resource.partition("/")[0] for resource in rule["resources"]}
        for rule in webhook.get("rules", [])
    )
