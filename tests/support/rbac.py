"""The least RBAC that `serve --service` needs."""

from collections.abc import Sequence

from convsvc.cluster.canary import PLURAL, canary_group, canary_name
from convsvc.kube.crd import ServiceRef
from convsvc.kube.values import JsonObject


def least_rules(
    service: ServiceRef, crds: Sequence[str], secret: str | None = None, create: bool = False
) -> tuple[list[JsonObject], list[JsonObject]]:
    """Return the rules of the ClusterRole, and of the Role in the Service's namespace.

    With `create`, the pods may make the canary CRD themselves. They make it, and a Secret that is
    missing, by server-side apply: the one way to create that RBAC can limit to a name.
    """
    canary = canary_name(service)
    definitions = ("apiextensions.k8s.io", "customresourcedefinitions")
    cluster = [
        _rule(*definitions, "get list watch patch", [canary, *crds]),
        _rule(canary_group(service), PLURAL, "create"),
    ]
    namespace = [_rule("", "events", "create"), _rule("discovery.k8s.io", "endpointslices", "list")]
    if secret:
        namespace.append(_rule("", "secrets", "get list watch update create patch", [secret]))
    if create:
        cluster.append(_rule(*definitions, "create", [canary]))
        namespace.append(_rule("", "services", "get", [service.name]))
    return cluster, namespace


def _rule(group: str, resource: str, verbs: str, names: Sequence[str] = ()) -> JsonObject:
    limit = {"resourceNames": list(names)} if names else {}
    return {"apiGroups": [group], "resources": [resource], **limit, "verbs": verbs.split()}
