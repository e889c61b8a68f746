"""Reading from a CRD which other webhook it has, or had before `wire --take-over`."""

import contextlib
import logging
import re
from functools import partial
from typing import TYPE_CHECKING

from convsvc.cluster.annotations import REPLACED, Replaced
from convsvc.cluster.errors import ClusterError
from convsvc.kube.crd import (
    DNS_LABEL,
    Crd,
    ServiceRef,
    WebhookTarget,
    ca_bundle_of,
    same_webhook,
    target_of,
)
from convsvc.kube.values import ABSENT, JsonObject, value_at
from convsvc.server.upstream.flags import why_no_url

if TYPE_CHECKING:
    from convsvc.cluster.client import Cluster

_log = logging.getLogger(__name__)


class Records:
    """Remembers each CRD's record, because replacing a CRD drops its annotations."""

    def __init__(self, service: str | None) -> None:
        self._service = ServiceRef.parse(service) if service else ""
        # By CRD: its last record, and the webhook that it had with that.
        self._last: dict[str, tuple[Replaced, WebhookTarget | None]] = {}
        # The CRDs that point here and have lost their record.
        self.lost: dict[str, Crd] = {}

    def conversion(self, name: str, crd: Crd | None) -> JsonObject:
        """Take a CRD as it is now, and return the `spec.conversion` of its other webhook."""
        self.lost.pop(name, None)
        if crd is None:
            return {}
        is_foreign = crd.webhook is not None and not crd.points_at(self._service)
        if record := Replaced.read(crd):
            self._last[name] = record, crd.webhook
        elif last := self._last.get(name):
            record, webhook = last
            # A CRD that was wired by URL looks foreign, and has the webhook that it had.
            is_handed_back = crd.points_at(target_of(record.conversion) or "")
            if is_foreign and (is_handed_back or crd.webhook != webhook):
                record = None
                del self._last[name]
            elif crd.webhook and REPLACED not in crd.annotations:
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
        if isinstance(target, str):
            problem = why_no_url(target)
        else:
            parts = target.name, target.namespace, target.port, target.path
            is_sound = [*map(type, parts)] == [str, str, int, str] and 0 < target.port < 2**16
            is_sound = is_sound and all(re.fullmatch(DNS_LABEL, str(each)) for each in parts[:2])
            problem = None if is_sound else "its Service is malformed"
        if problem:
            raise ValueError(f"the record in {REPLACED} has a wrong address: {problem}")
        return target

    async def restore(self, cluster: "Cluster") -> None:
        """Write each lost record again, since a new pod would not know the upstream."""
        # Imported only now, because the cluster client costs memory and start-up time.
        from convsvc.cluster.crds import update

        for name, crd in list(self.lost.items()):
            if name in self._last:
                change = partial(Crd.patch, annotations=self._last[name][0].as_annotation())
                with contextlib.suppress(ClusterError):  # The next check tries again.
                    await update(cluster, name, change, seen=crd)
                    _log.warning("restored the record of an upstream", extra={"crd": name})


def recorded_bundle(conversion: JsonObject) -> bytes:
    """Return a stanza's caBundle, or raise ValueError. With none, the system's CAs would count."""
    bundle = ca_bundle_of(conversion)
    if not bundle and value_at(conversion, ("webhook", "clientConfig", "caBundle")) not in (
        ABSENT,
        "",
    ):
        raise ValueError(f"the caBundle in {REPLACED} is damaged")
    return bundle
