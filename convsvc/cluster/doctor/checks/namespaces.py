"""Findings about namespaces that are stuck in Terminating."""

from datetime import UTC, datetime, timedelta

from convsvc.cluster.causes import webhooks_named
from convsvc.cluster.doctor.observe.state import ClusterCache
from convsvc.cluster.doctor.report import Finding, Severity, command
from convsvc.kube.crd import Crd
from convsvc.text import counted, some

# Pods may take minutes to end. A namespace that waits for a webhook is stuck at once.
_STUCK_AFTER = timedelta(minutes=10)


async def check(cache: ClusterCache, crds: list[Crd], named: bool) -> list[Finding]:
    """Find them all, or those that wait for the webhook of a `named` CRD."""
    by_kind = {f"{crd.group}/{crd.kind}": crd.name for crd in crds}
    stuck: dict[tuple[bool, str], list[str]] = {}
    for namespace in await cache.items("/api/v1/namespaces"):
        metadata, conditions = namespace["metadata"], namespace["status"].get("conditions", [])
        if not (since := metadata.get("deletionTimestamp")):
            continue
        holding = [each for each in conditions if each["status"] == "True"]
        # The messages themselves may quote objects.
        hooks = [name for each in holding for name in webhooks_named(each.get("message", ""))]
        hooks = [by_kind.get(name, name) for name in hooks if name in by_kind or not named]
        if hooks:
            evidence = f"Deleting the contents fails at the webhook of {some(sorted({*hooks}))}."
        elif not named and datetime.now(UTC) - datetime.fromisoformat(since) > _STUCK_AFTER:
            types = ", ".join(each["type"] for each in holding) or "none"
            evidence = f"The deletion began over ten minutes ago. Its conditions are: {types}."
        else:
            continue
        stuck.setdefault((bool(hooks), evidence), []).append(metadata["name"])
    return [_finding(names, *cause) for cause, names in stuck.items()]


def _finding(names: list[str], by_webhook: bool, evidence: str) -> Finding:
    fix = "Repair that webhook, and the deletion goes on by itself."
    if not by_webhook:
        fix = "The conditions say what is left, and which finalizer holds it."
    return Finding(
        id="namespace-stuck",
        severity=Severity.ERROR if by_webhook else Severity.WARNING,
        summary=f"{counted(len(names), 'namespace')} cannot finish Terminating: {some(names)}.",
        evidence=evidence,
        affected="Nothing can be created in such a namespace, and its name cannot be used again.",
        fix=f"{fix} Do not remove the namespace's finalizer, which leaves its objects in etcd.",
        commands=(command("kubectl", "describe", "namespace", names[0]),),
        objects=tuple(names),
        blocks_cluster=by_webhook,
    )
