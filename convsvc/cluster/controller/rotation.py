"""What a CA rotation must see in the cluster before it takes a step."""

import logging
from collections.abc import Callable

from convsvc.cluster.canary import Reply, canary_group
from convsvc.cluster.client import Cluster
from convsvc.cluster.controller.state import ControllerStatus
from convsvc.cluster.controller.watched import Watched
from convsvc.cluster.crds import ServiceRef, ca_bundle, crd_path, points_at
from convsvc.cluster.errors import ApiError
from convsvc.cluster.probe import Unproven, survey
from convsvc.kube.values import JsonObject
from convsvc.tls.issue import Pair, read_certificates

log = logging.getLogger(__name__)


class RotationChecks:
    """Whatever cannot be seen holds the rotation, since the present CA still works."""

    def __init__(
        self,
        cluster: Cluster,
        service: ServiceRef,
        watched: list[Watched],
        report: ControllerStatus,
        own_reply: Callable[[], Reply],
    ) -> None:
        self._cluster = cluster
        self._service = service
        self._watched = watched
        self._report = report
        self._own_reply = own_reply

    async def all_trust(self, next_ca: Pair | None) -> bool:
        """Tell whether every CRD that points here trusts the CA, and report those that do not."""
        blocked = await self._untrusting(next_ca) if next_ca else []
        for name in set(blocked) - set(self._report.rotation_blocked):
            cause = "its caBundle lacks the new CA from the Secret's ca.crt, or cannot be read"
            log.warning("the CA rotation waits for a CRD", extra={"crd": name, "cause": cause})
        self._report.rotation_blocked = blocked
        return not blocked

    async def all_switched(self, ca: Pair) -> bool:
        """Tell whether every ready replica serves a certificate of this CA."""
        try:
            replies = await survey(self._cluster, canary_group(self._service), self._service)
        except (Unproven, ApiError) as error:
            log.warning("the old CA stays trusted for now", extra={"cause": str(error)})
            return False
        return {reply.issuer for reply in replies} == {ca.certificate.subject.rfc4514_string()}

    async def _untrusting(self, ca: Pair) -> list[str]:
        def lacks(crd: JsonObject | None) -> bool:
            ours = crd is not None and points_at(crd, self._service)
            return ours and ca.certificate not in read_certificates(ca_bundle(crd or {}))

        blocked = [
            each.name
            for each in self._watched
            if not each.tried.is_set() or each.error or lacks(each.object)
        ]
        for name in await self._convertible() - {each.name for each in self._watched}:
            try:
                if lacks(await self._cluster.find(crd_path(name))):
                    blocked.append(name)
            except ApiError:
                blocked.append(name)
        return sorted(blocked)

    async def _convertible(self) -> set[str]:
        """Name the installed CRDs that we have converters for: somebody may have wired them.

        Discovery is open to every account, unlike a list of CRDs.
        """
        kinds = self._own_reply().kinds
        api_versions = {(kind.partition("/")[0], v) for kind in kinds for v in kinds[kind]}
        names = set()
        for group, version in api_versions:
            found = await self._cluster.find(f"/apis/{group}/{version}") or {}
            for resource in found.get("resources") or []:
                if f"{group}/{resource['kind']}" in kinds and "/" not in resource["name"]:
                    names.add(f"{resource['name']}.{group}")
        return names
