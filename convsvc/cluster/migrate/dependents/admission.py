"""Admission webhooks and policies that name an old version, and none that stays."""

import shlex
from collections.abc import Iterator

from convsvc.cluster.migrate.dependents.dependent import Dependent, Retirement
from convsvc.kube.values import JsonObject

GROUP = "admissionregistration.k8s.io"
_OPERATIONS = ("CREATE", "UPDATE", "DELETE")


def rules_of(retirement: Retirement, resource: str, obj: JsonObject) -> Iterator[Dependent]:
    """Examine a webhook configuration, a policy or a binding."""
    spec, webhooks, problems = obj.get("spec", {}), obj.get("webhooks", []), []
    for webhook in webhooks:
        # Webhooks that see only their own version come in sets, with one for each version.
        peers = webhooks if webhook.get("matchPolicy") == "Exact" else [webhook]
        others = [rule for peer in peers for rule in peer.get("rules", [])]
        if old := _only_old(retirement, webhook.get("rules", []), others):
            problems.append(f"calls {webhook['name']} only for {old}, so no call would be made")
    match = spec.get("matchConstraints") or spec.get("matchResources") or {}
    if old := _only_old(retirement, rules := match.get("resourceRules", []), rules):
        problems.append(f"matches only {old}, and would no longer apply")
    if old := _only_old(retirement, rules := match.get("excludeResourceRules", []), rules):
        problems.append(f"excludes only {old}, and would exclude nothing")
    if old := retirement.version_in(spec.get("paramKind")):
        problems.append(f"reads its parameters as {old}, and would find none")
    if problems:
        name, plural = obj["metadata"]["name"], resource.partition(".")[0]
        problem = f"{', and '.join(problems)}; write it for {retirement.target} and its fields"
        cure = shlex.join(["kubectl", "edit", plural, name])
        yield Dependent("admission", f"{plural} {name}", problem, cure)


def _only_old(
    retirement: Retirement, rules: list[JsonObject], cover: list[JsonObject]
) -> str | None:
    """Name the old versions in which `rules` match a request that `cover` does in no other."""
    crd = retirement.crd
    staying = {*crd.served, retirement.target} - retirement.going
    covered = {request for version in staying for request in _requests(retirement, cover, version)}
    old = (v for v in sorted(retirement.going) if _requests(retirement, rules, v) - covered)
    return ", ".join(old) or None


def _requests(
    retirement: Retirement, rules: list[JsonObject], version: str
) -> set[tuple[str, str]]:
    """Return each operation and subresource that the rules match in one version."""
    crd, found = retirement.crd, set()
    scopes = "*", "Namespaced" if crd.namespaced else "Cluster"
    for rule in (rule for rule in rules if rule.get("scope", "*") in scopes):
        groups, versions = rule.get("apiGroups", []), rule.get("apiVersions", [])
        if not ({crd.group, "*"} & set(groups) and {version, "*"} & set(versions)):
            continue
        operations = _OPERATIONS if "*" in rule["operations"] else rule["operations"]
        for plural, _, part in (name.partition("/") for name in rule.get("resources", [])):
            parts = ["", "status", "scale"] if part == "*" else [part]
            if plural in (crd.plural, "*"):
                found |= {(operation, part) for operation in operations for part in parts}
    return found
