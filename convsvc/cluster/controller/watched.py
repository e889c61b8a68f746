"""The objects that the controller watches, and all else that its reconcilers share."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from convsvc.cluster.canary import Reply
from convsvc.cluster.client import Cluster
from convsvc.cluster.controller.state import ControllerStatus
from convsvc.cluster.errors import ClusterError
from convsvc.kube.crd import Crd, ServiceRef, ca_bundle_of, target_of
from convsvc.kube.values import JsonObject
from convsvc.tls.serving import ServingCertificate

_T = TypeVar("_T")


@dataclass
class Watched(Generic[_T]):
    """One object, kept up to date by a watch that selects its name, so that RBAC can too."""

    cluster: Cluster
    collection: str
    name: str
    parse: Callable[[JsonObject], _T]
    # Each is set at a change, to wake a reconciler.
    wakes: list[asyncio.Event]
    object: _T | None = None
    # The failure of the last read, after which `object` may be out of date.
    error: ClusterError | None = None
    # Set once the first read has succeeded or failed.
    tried: asyncio.Event = field(default_factory=asyncio.Event)

    async def follow(self) -> bool:
        """Read the object, and follow it until the watch ends. Return False after a failure."""
        selector = {"fieldSelector": f"metadata.name={self.name}"}
        try:
            page = await self.cluster.get(self.collection, selector)
        except ClusterError as error:
            self._set(self.object, error)
            return False
        self._set(self.parse(page["items"][0]) if page["items"] else None)
        since = {"resourceVersion": page["metadata"]["resourceVersion"]}
        try:
            async for event in self.cluster.watch(self.collection, params=selector | since):
                self._set(None if event["type"] == "DELETED" else self.parse(event["object"]))
        except ClusterError:
            return False  # The next read shows whether more than the watch has failed.
        return True

    def _set(self, obj: _T | None, error: ClusterError | None = None) -> None:
        self.object, self.error = obj, error
        for event in (self.tried, *self.wakes):
            event.set()


@dataclass(frozen=True)
class ControllerContext:
    cluster: Cluster
    service: ServiceRef
    serving: ServingCertificate
    status: ControllerStatus
    own_reply: Callable[[], Reply]
    canary: Watched[Crd]
    # The CRDs in `--wire`.
    crds: list[Watched[Crd]]
    # The guard's two webhook configurations, or none with `--no-guard`.
    guards: list[Watched[JsonObject]]
    wake_wiring: asyncio.Event

    def own_webhooks(self, configuration: JsonObject) -> Iterator[tuple[int, JsonObject]]:
        """Yield the webhooks that call our Service, each with its index."""
        for index, hook in enumerate(configuration.get("webhooks") or []):
            target = target_of({"webhook": hook})
            if isinstance(target, ServiceRef) and target.host == self.service.host:
                yield index, hook

    def guard_bundles(self) -> set[bytes]:
        hooks = (hook for each in self.guards for _, hook in self.own_webhooks(each.object or {}))
        return {ca_bundle_of({"webhook": hook}) for hook in hooks}
