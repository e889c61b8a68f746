"""What a CA rotation must see in the cluster before it takes a step."""

import logging

from convsvc.cluster.canary import canary_group
from convsvc.cluster.controller.watched import ControllerContext
from convsvc.cluster.crds import read_crd
from convsvc.cluster.errors import ApiError
from convsvc.cluster.probe import Unproven, scan_replicas
from convsvc.kube.crd import Crd
from convsvc.tls.issue import Pair, read_certificates

log = logging.getLogger(__name__)


async def all_trust(context: ControllerContext, next_ca: Pair | None) -> bool:
    """Tell whether every CRD that points here trusts the CA, and report those that do not."""
    blocked = await _not_trusting(context, next_ca) if next_ca else []
    for name in set(blocked) - set(context.status.rotation_blocked):
        cause = "its caBundle lacks the new CA from the Secret's ca.crt, or cannot be read"
        log.warning("the CA rotation waits for a CRD", extra={"crd": name, "cause": cause})
    context.status.rotation_blocked = blocked
    return not blocked


async def all_switched(context: ControllerContext, ca: Pair) -> bool:
    """Tell whether every ready replica is seen to serve a certificate of this CA."""
    service = context.service
    try:
        replies = await scan_replicas(context.cluster, canary_group(service), service)
    except (Unproven, ApiError) as error:
        log.warning("the old CA stays trusted for now", extra={"cause": str(error)})
        return False
    return {reply.issuer for reply in replies} == {ca.certificate.subject.rfc4514_string()}


async def _not_trusting(context: ControllerContext, ca: Pair) -> list[str]:
    """Name the CRDs that lack the CA or cannot be read. Waiting is safe: the present CA works."""

    def lacks(crd: Crd | None) -> bool:
        if crd is None or not crd.points_at(context.service):
            return False
        return ca.certificate not in read_certificates(crd.ca_bundle)

    watched = [context.canary, *context.crds]
    blocked = [w.name for w in watched if not w.tried.is_set() or w.error or lacks(w.object)]
    for name in await _convertible(context) - {each.name for each in watched}:
        try:
            if lacks(await read_crd(context.cluster, name)):
                blocked.append(name)
        except ApiError:
            blocked.append(name)
    return sorted(blocked)


async def _convertible(context: ControllerContext) -> set[str]:
    """Name the installed CRDs that we have converters for, since somebody may have wired them.

    This uses discovery, which is open to every account, unlike a list of CRDs.
    """
    kinds = context.own_reply().kinds
    names = set()
    for group, version in {(kind.partition("/")[0], v) for kind in kinds for v in kinds[kind]}:
        found = await context.cluster.find(f"/apis/{group}/{version}") or {}
        for resource in found.get("resources") or []:
            if f"{group}/{resource['kind']}" in kinds and "/" not in resource["name"]:
                names.add(f"{resource['name']}.{group}")
    return names
