"""The least RBAC that `serve --service` needs, and the rules that the docs give each command."""

import re
from collections.abc import Sequence
from contextlib import contextmanager
from pathlib import Path

from convsvc.cluster.canary import PLURAL, canary_group, canary_name
from convsvc.cluster.wiring.guard import guard_name
from convsvc.kube.crd import ServiceRef
from convsvc.kube.values import JsonObject
from tests.support.polling import eventually

PAGE = Path(__file__).parents[2] / "docs" / "permissions.md"
_WEBHOOKS = (
    "admissionregistration.k8s.io",
    "mutatingwebhookconfigurations validatingwebhookconfigurations",
)


def least_rules(
    service: ServiceRef, crds: Sequence[str], secret: str | None = None, create: bool = False
) -> tuple[list[JsonObject], list[JsonObject]]:
    """Return the rules of the ClusterRole, and of the Role in the Service's namespace.

    With `create`, the pods may make the canary CRD and the guard themselves. They make the first,
    and a missing Secret, by server-side apply: the one way to create that RBAC can limit to a name.
    """
    canary = canary_name(service)
    definitions = ("apiextensions.k8s.io", "customresourcedefinitions")
    cluster = [
        _rule(*definitions, "get list watch patch", [canary, *crds]),
        _rule(canary_group(service), PLURAL, "create"),
        _rule(*_WEBHOOKS, "get list watch patch", [guard_name(service)]),
    ]
    namespace = [_rule("", "events", "create"), _rule("discovery.k8s.io", "endpointslices", "list")]
    if secret:
        namespace.append(_rule("", "secrets", "get list watch update create patch", [secret]))
    if create:
        cluster.append(_rule(*definitions, "create", [canary]))
        cluster.append(_rule(*_WEBHOOKS, "create"))
        namespace.append(_rule("", "services", "get", [service.name]))
    return cluster, namespace


def documented_rules(command: str, when: str = "", **names: str) -> list[JsonObject]:
    """Return the table's rules for a command, from the rows whose last cell matches `when`."""
    rules = []
    for row in re.findall(r"(?m)^\| (`(?:.*\|){4}.*)\|$", PAGE.read_text()):
        *cells, condition = row.split("|")
        commands, verbs, resources, limits = (re.findall(r"`(.*?)`", cell) for cell in cells)
        if command in commands and re.search(when, condition):
            for resource in resources:
                whole, status, rest = resource.partition("/status")
                plural, _, group = (names.get(whole, whole) + rest).partition(".")
                rules += [
                    _rule(group, plural + status, " ".join(verbs), [names[n] for n in limits])
                ]
    return rules


@contextmanager
def account_with(sandbox, name, rules):
    """Yield the kubeconfig of a service account, once it has these rules in all namespaces."""
    kubeconfig = sandbox.kubeconfig_for("default", name)
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name}}
    marker = _rule("", "configmaps", "get", [name])
    sandbox.apply(head | {"kind": "ClusterRole", "rules": [*rules, marker]})
    binding = f"--clusterrole={name}", f"--serviceaccount=default:{name}"
    sandbox.kubectl("create", "clusterrolebinding", name, *binding)
    try:
        asked = "--kubeconfig", kubeconfig, "auth", "can-i", "get", f"configmaps/{name}"
        eventually(lambda: sandbox.kubectl(*asked, check=False).returncode == 0)
        yield kubeconfig
    finally:
        sandbox.kubectl("delete", "clusterrolebinding,clusterrole", name)


def _rule(group: str, resources: str, verbs: str, names: Sequence[str] = ()) -> JsonObject:
    limit = {"resourceNames": list(names)} if names else {}
    return {"apiGroups": [group], "resources": resources.split(), **limit, "verbs": verbs.split()}
