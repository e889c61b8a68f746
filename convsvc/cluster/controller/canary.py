"""The installation's canary: calling it each period, and telling people what changed."""

import logging
import socket
import time
from collections.abc import Callable
from datetime import UTC, datetime

from convsvc.cluster.annotations import UNWIRED, annotations
from convsvc.cluster.canary import canary_crd, canary_group
from convsvc.cluster.client import Cluster
from convsvc.cluster.controller.state import CanaryResult, ControllerStatus
from convsvc.cluster.controller.watched import Watched
from convsvc.cluster.crds import ServiceRef, crd_path, webhook_target
from convsvc.cluster.errors import ClusterError
from convsvc.cluster.probe import CanaryFailed, probe
from convsvc.kube.values import JsonObject

log = logging.getLogger(__name__)

# An API server takes about 2 s to use a new caBundle; a failure before then means nothing yet.
SETTLING_SECONDS = 5.0


class CanaryKeeper:
    """Makes the canary CRD if the installation came without one, and calls it."""

    def __init__(
        self,
        cluster: Cluster,
        service: ServiceRef,
        canary: Watched,
        crds: list[Watched],
        report: ControllerStatus,
        on_change: Callable[[], None],
    ) -> None:
        self._cluster = cluster
        self._service = service
        self._canary = canary
        self._crds = crds
        self._report = report
        self._on_change = on_change
        self._seen: tuple[str, int] | None = None
        self._changed_at = 0.0
        self._announced: tuple[bool | None, str | None] | None = None

    async def step(self) -> bool:
        """Call the canary once. Return whether the next call can wait a whole period."""
        for watched in (self._canary, *self._crds):
            await watched.tried.wait()
        try:
            if self._canary.object is not None:
                await self._call(self._canary.object)
            elif self._canary.error:
                raise self._canary.error.with_traceback(None)
            else:
                await self._when_missing()
        except ClusterError as error:
            self._set(CanaryResult(None, None, str(error)))
            raise
        await self._announce()
        result = self._report.canary
        return result is not None and result.success is True and not self._settling()

    def _settling(self) -> bool:
        return time.monotonic() - self._changed_at < SETTLING_SECONDS

    async def _call(self, crd: JsonObject) -> None:
        self._report.forget_denial("get", self._service.name)
        if (seen := (crd["metadata"]["uid"], crd["metadata"]["generation"])) != self._seen:
            self._seen, self._changed_at = seen, time.monotonic()
        if webhook_target(crd) != self._service:
            self._set(CanaryResult(None, None, "the canary does not point at the Service yet"))
            return
        try:
            await probe(self._cluster, canary_group(self._service))
        except CanaryFailed as failure:
            if not self._settling():
                self._set(CanaryResult(False, failure.cause, str(failure)))
        else:
            self._set(CanaryResult(True))

    async def _when_missing(self) -> None:
        removed = CanaryResult(None, None, "convsvc unwire removed the canary")
        detail = f"the CRD {self._canary.name} is missing. Fix: apply the installation again."
        missing = CanaryResult(None, "missing", detail)
        installed = [each.object for each in self._crds if each.object]
        if installed and all(UNWIRED in annotations(crd) for crd in installed):
            self._set(removed)
        elif self._seen:
            # Somebody deleted it, perhaps to uninstall: bringing it back would leave it behind.
            self._set(missing)
        elif (service := await self._cluster.find(self._service.api_path)) is None:
            self._set(CanaryResult(False, "no_service", f"there is no Service {self._service}"))
        elif UNWIRED in annotations(service):
            self._set(removed)
        else:
            crd = canary_crd(canary_group(self._service))
            await self._cluster.patch(crd_path(self._canary.name), crd, kind="apply")

    def _set(self, result: CanaryResult) -> None:
        before, self._report.canary = self._report.canary, result
        if before is not None and (before.success, before.cause) == (result.success, result.cause):
            return
        if result.success:
            log.info("the API server reaches this service")
        elif result.cause:
            fields = {"cause": str(result.cause), "detail": result.detail}
            log.error("the canary fails", extra=fields)
        else:
            log.info("the canary cannot be called", extra={"detail": result.detail})
        self._on_change()

    async def _announce(self) -> None:
        """Record a change as an Event on the Service."""
        result = self._report.canary
        if result is None or not (result.success or result.cause):
            return
        if (result.success, result.cause) == self._announced:
            return
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        namespace, name = self._service.namespace, self._service.name
        failure = f"{result.cause}: {result.detail}"
        event = {
            "metadata": {"generateName": f"{name}-canary-"},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Service",
                "namespace": namespace,
                "name": name,
            },
            "type": "Normal" if result.success else "Warning",
            "reason": "CanarySucceeded" if result.success else "CanaryFailed",
            "message": "The API server reaches convsvc." if result.success else failure,
            "source": {"component": "convsvc", "host": socket.gethostname()},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        await self._cluster.create(f"/api/v1/namespaces/{namespace}/events", event)
        self._announced = (result.success, result.cause)
