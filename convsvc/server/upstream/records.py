"""Reading from a CRD which other webhook it has, or had before `wire --take-over`."""

import contextlib
import logging
from functools import partial
from typing import TYPE_CHECKING

from convsvc.cluster.annotations import REPLACED, Replaced
from convsvc.cluster.errors import ClusterError
from convsvc.kube.crd import Crd, ServiceRef, WebhookTarget, same_webhook, target_of
from convsvc.kube.values import JsonObject, value_at
from convsvc.server.upstream.flags import why_no_url

if TYPE_CHECKING:
    from convsvc.cluster.client import Cluster

_log = logging.getLogger(__name__)


class Records:
    """Remembers each CRD's record, because replacing a CRD drops its annotations."""

    def __init__(self, service: str | None) -> None:
        self._service = ServiceRef.parse(service) if service else ""
        self._last: dict[str, Replaced] = {}
        # The CRDs that point here and have lost their record.
        self.lost: dict[str, Crd] = {}

    def conversion(self, name: str, crd: Crd | None) -> JsonObject:
        """Take a CRD as it is now, and return the `spec.conversion` of its other webhook."""
        self.lost.pop(name, None)
        if crd is None:
            return {}
        is_foreign = crd.webhook is not None and not crd.points_at(self._service)
        if record := Replaced.read(crd):
            self._last[name] = record
        elif is_foreign:
            self._last.pop(name, None)
        elif (record := self._last.get(name)) and crd.webhook:
            self.lost[name] = crd
        # The CRD's own stanza has the newer caBundle, as long as it calls that webhook.
        recorded = record and target_of(record.conversion)
        if is_foreign and (not recorded or same_webhook(crd.webhook, recorded)):
            return crd.conversion
        return record.conversion if record else {}

    def target(self, conversion: JsonObject) -> WebhookTarget:
        """Return the address in such a stanza, or raise ValueError. Anyone may have edited it."""
        if (target := target_of(conversion)) is None:
            raise ValueError(f"the CRD has no other webhook, and no record of one in {REPLACED}")
        if same_webhook(target, self._service):
            raise ValueError(f"the record in {REPLACED} leads back to this service")
        url = target
        if isinstance(target, ServiceRef):
            path = target.path if isinstance(target.path, str) else "?"
            url = f"https://{target.host}:{target.port}{path}"
        if problem := why_no_url(str(url)):
            raise ValueError(f"the record in {REPLACED} has a wrong address: {problem}")
        return target

    async def restore(self, cluster: "Cluster") -> None:
        """Write each lost record again, since a new pod would not know the upstream."""
        # Imported only now, because the cluster client costs memory and start-up time.
        from convsvc.cluster.crds import update

        for name, crd in list(self.lost.items()):
            if record := self._last.get(name):
                change = partial(Crd.patch, annotations=record.as_annotation())
                with contextlib.suppress(ClusterError):  # The next check tries again.
                    await update(cluster, name, change, seen=crd)
                    _log.warning("restored the record of an upstream", extra={"crd": name})


def review_version(conversion: JsonObject) -> str:
    """Return the apiVersion of the reviews that the API server would send, or no text."""
    offered = value_at(conversion, ("webhook", "conversionReviewVersions"))
    spoken = [v for v in offered if v in ("v1", "v1beta1")] if isinstance(offered, list) else []
    return f"apiextensions.k8s.io/{spoken[0]}" if spoken else ""
