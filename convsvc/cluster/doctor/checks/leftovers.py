"""Findings about admission webhooks that an uninstall left behind."""

import json

from convsvc.cluster.doctor.observe.admission import WebhookConfiguration, requests_of, service_of
from convsvc.cluster.doctor.observe.cache import ClusterCache
from convsvc.cluster.doctor.report import Finding, Severity, command, some


async def check(cache: ClusterCache, configuration: WebhookConfiguration) -> list[Finding]:
    """Find the webhooks of a configuration whose Service is gone."""
    dead, services = [], set()
    for webhook in configuration.webhooks:
        service = service_of(webhook)
        if service and await cache.find(service.api_path) is None:
            dead.append(webhook)
            services.add(f"{service.namespace}/{service.name}")
    if not dead:
        return []

    blocking = [each for each in dead if each["failurePolicy"] == "Fail"]
    if blocking:
        affected = f"Every matching {requests_of(blocking)} is refused."
    else:
        affected = f"Every matching {requests_of(dead)} goes by unchecked."
    target = configuration.kind.lower(), configuration.name
    if len(dead) == len(configuration.webhooks):
        removal = command("kubectl", "delete", *target)
    else:  # Delete only the dead webhooks, by name, and leave those that work.
        patch = {"webhooks": [{"name": each["name"], "$patch": "delete"} for each in dead]}
        removal = command("kubectl", "patch", *target, "-p", json.dumps(patch))
    return [
        Finding(
            id="admission-service-missing",
            severity=Severity.ERROR if blocking else Severity.WARNING,
            summary=f"{configuration.kind} {configuration.name} calls a Service that is gone.",
            evidence=f"There is no Service {some(sorted(services))} for "
            f"{some([each['name'] for each in dead])} "
            f"(failurePolicy: {'Fail' if blocking else 'Ignore'}).",
            affected=affected,
            fix="Install its owner again or, if that is gone for good, remove what it left:",
            commands=(removal,),
            objects=("/".join(target),),
        )
    ]
