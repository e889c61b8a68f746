"""Calling the installation's canary each period, and reporting when the result changes."""

import logging
import time
from dataclasses import dataclass

from convsvc.cluster.annotations import UNWIRED, annotations_of
from convsvc.cluster.canary import canary_crd, canary_group
from convsvc.cluster.controller.events import announce
from convsvc.cluster.controller.state import CanaryResult
from convsvc.cluster.controller.watched import ControllerContext
from convsvc.cluster.errors import ClusterError
from convsvc.cluster.probe import CanaryFailed, probe
from convsvc.errors import render
from convsvc.kube.crd import Crd, crd_path

log = logging.getLogger(__name__)

# An API server takes about 2 s to use a new caBundle, so a failure this soon after is not counted.
SETTLING_SECONDS = 5.0


@dataclass
class CanaryReconciler:
    """Makes the canary CRD if the installation came without one, and calls it."""

    context: ControllerContext
    # The uid and generation of the canary CRD, and when they last changed.
    _seen: tuple[str, int] | None = None
    _changed_at: float = 0.0
    # The success and cause of the last Event.
    _announced: tuple[bool | None, str | None] | None = None

    async def step(self) -> bool:
        """Call the canary once. Return whether the next call can wait a whole period."""
        canary = self.context.canary
        for watched in (canary, *self.context.crds):
            await watched.tried.wait()
        try:
            if canary.object is not None:
                await self._call(canary.object)
            elif canary.error:
                raise canary.error.with_traceback(None)
            else:
                await self._when_missing()
        except ClusterError as error:
            self._set(CanaryResult(None, None, str(error)))
            raise
        await self._announce()
        result = self.context.status.canary
        return result is not None and result.success is True and not self._settling()

    def _settling(self) -> bool:
        return time.monotonic() - self._changed_at < SETTLING_SECONDS

    async def _call(self, crd: Crd) -> None:
        self.context.status.forget_denial("get", self.context.service.name)
        if (seen := (crd.uid, crd.generation)) != self._seen:
            self._seen, self._changed_at = seen, time.monotonic()
        if crd.webhook != self.context.service:
            self._set(CanaryResult(None, None, "the canary does not point at the Service yet"))
            return
        try:
            await probe(self.context.cluster, crd.group)
        except CanaryFailed as failure:
            if not self._settling():
                self._set(CanaryResult(False, str(failure.cause), str(failure)))
        else:
            self._set(CanaryResult(True))

    async def _when_missing(self) -> None:
        cluster, service = self.context.cluster, self.context.service
        name = self.context.canary.name
        removed = CanaryResult(None, None, "convsvc unwire removed the canary")
        installed = [each.object for each in self.context.crds if each.object]
        if installed and all(UNWIRED in crd.annotations for crd in installed):
            self._set(removed)
        elif self._seen:
            # Somebody deleted it, perhaps to uninstall, and a new one would be left behind.
            detail = render(f"the CRD {name} is missing", "apply the installation again")
            self._set(CanaryResult(None, "missing", detail))
        elif (found := await cluster.find(service.api_path)) is None:
            self._set(CanaryResult(False, "no_service", f"there is no Service {service}"))
        elif UNWIRED in annotations_of(found):
            self._set(removed)
        else:
            # Apply is the one way to create that RBAC can limit to a name. The CRD has no
            # `spec.conversion`, so a replica that comes second changes nothing.
            await cluster.patch(crd_path(name), canary_crd(canary_group(service)), kind="apply")

    def _set(self, result: CanaryResult) -> None:
        before, self.context.status.canary = self.context.status.canary, result
        if before is not None and (before.success, before.cause) == (result.success, result.cause):
            return
        if result.success:
            log.info("the API server reaches this service")
        elif result.cause:
            log.error("the canary fails", extra={"cause": result.cause, "detail": result.detail})
        else:
            log.info("the canary cannot be called", extra={"detail": result.detail})
        self.context.wake_wiring.set()

    async def _announce(self) -> None:
        result = self.context.status.canary
        if result is None or (result.success, result.cause) in ((None, None), self._announced):
            return
        if result.success:
            reason, message = "CanarySucceeded", "The API server reaches convsvc."
        else:
            reason, message = "CanaryFailed", f"{result.cause}: {result.detail}"
        await announce(self.context, reason, message, fine=bool(result.success))
        self._announced = (result.success, result.cause)
