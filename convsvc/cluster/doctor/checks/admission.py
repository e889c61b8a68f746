"""Findings about admission webhooks: those that an uninstall left, and those that OLM limits."""

import json

from convsvc.cluster.doctor.checks import olm
from convsvc.cluster.doctor.observe.state import ClusterCache, checking
from convsvc.cluster.doctor.report import Finding, Severity, SkippedCheck, command, some
from convsvc.kube.crd import Crd, ServiceRef, target_of
from convsvc.kube.values import JsonObject

_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


async def check(cache: ClusterCache, only: list[Crd]) -> tuple[list[Finding], list[SkippedCheck]]:
    """Check every configuration; with `only`, those that cover such a CRD or share its Service."""
    findings: list[Finding] = []
    skipped: list[SkippedCheck] = []
    configurations = []
    for kind in _KINDS:
        with checking(f"{kind}s", skipped):
            items = await cache.items(f"/apis/admissionregistration.k8s.io/v1/{kind.lower()}s")
            configurations += [{"webhooks": [], **each, "kind": kind} for each in items]
    for each in configurations:
        if only and not any(_concerns(hook, crd) for hook in each["webhooks"] for crd in only):
            continue
        for what, find in {"the Service": _left_behind, "the OperatorGroup": _olm_scoped}.items():
            with checking(f"{what} of {each['metadata']['name']}", skipped):
                if finding := await find(cache, each):
                    findings.append(finding)
    return findings, skipped


async def _left_behind(cache: ClusterCache, configuration: JsonObject) -> Finding | None:
    dead, services = [], set()
    for webhook in configuration["webhooks"]:
        service = target_of({"webhook": webhook})
        if isinstance(service, ServiceRef) and await cache.find(service.api_path) is None:
            dead.append(webhook)
            services.add(f"{service.namespace}/{service.name}")
    if not dead:
        return None
    blocking = [each for each in dead if each["failurePolicy"] == "Fail"]
    fate = "is refused" if blocking else "goes by unchecked"
    kind, name = configuration["kind"], configuration["metadata"]["name"]
    if len(dead) == len(configuration["webhooks"]):
        removal = command("kubectl", "delete", kind.lower(), name)
    else:  # Delete only the dead webhooks, by name, and leave those that work.
        patch = {"webhooks": [{"name": each["name"], "$patch": "delete"} for each in dead]}
        removal = command("kubectl", "patch", kind.lower(), name, "-p", json.dumps(patch))
    return Finding(
        id="admission-service-missing",
        severity=Severity.ERROR if blocking else Severity.WARNING,
        summary=f"{kind} {name} calls a Service that is gone.",
        evidence=f"There is no Service {some(sorted(services))} for "
        f"{some([each['name'] for each in dead])} "
        f"(failurePolicy: {'Fail' if blocking else 'Ignore'}).",
        affected=f"Every matching {_requests_of(blocking or dead)} {fate}.",
        fix="Install its owner again or, if that is gone for good, remove what it left:",
        commands=(removal,),
        objects=(f"{kind.lower()}/{name}",),
    )


async def _olm_scoped(cache: ClusterCache, configuration: JsonObject) -> Finding | None:
    """Find a webhook to which OLM gave its OperatorGroup's namespaces as a selector."""
    kind, metadata = configuration["kind"], configuration["metadata"]
    scoped = [each for each in configuration["webhooks"] if each.get("namespaceSelector")]
    namespace, owner = map(metadata.get("labels", {}).get, ("olm.owner.namespace", "olm.owner"))
    if not (scoped and namespace and owner):
        return None
    group = await olm.scoped_group(cache, namespace)
    csv = await cache.find(f"{olm.CSVS.format(namespace)}/{owner}")
    summary = f"OLM has limited {kind} {metadata['name']} to some namespaces."
    source = olm.describe(namespace, group)
    evidence = f"It belongs to {owner}, and OLM sets its namespaceSelector from {source}."
    affected = f"In every other namespace, a {_requests_of(scoped)} skips the webhook."
    remedy, objects = olm.widen(namespace, group, csv), (f"{kind.lower()}/{metadata['name']}",)
    return Finding("olm-scoped", Severity.WARNING, summary, evidence, affected, *remedy, objects)


def _requests_of(webhooks: list[JsonObject]) -> str:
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
    service = target_of({"webhook": webhook})
    if isinstance(service, ServiceRef) and crd.points_at(service):
        return True
    return any(
        {"*", crd.group} & set(rule["apiGroups"])
        and {"*", crd.plural} & {resource.partition("/")[0] for resource in rule["resources"]}
        for rule in webhook.get("rules", [])
    )
