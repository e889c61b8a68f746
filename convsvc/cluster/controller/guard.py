"""Keeping the guard's caBundles right, and reporting which wired CRDs it covers."""

import base64
import logging

from convsvc.cluster.annotations import UNWIRED
from convsvc.cluster.controller.bundles import Bundles
from convsvc.cluster.controller.state import GuardState, GuardStatus, Installation
from convsvc.cluster.controller.watched import ControllerContext, Watched
from convsvc.cluster.errors import ClusterError
from convsvc.cluster.wiring.guard import (
    COLLECTIONS,
    ConditionsDropped,
    install_guard,
    why_unguarded,
)
from convsvc.errors import render
from convsvc.kube.crd import ca_bundle_of
from convsvc.kube.values import JsonObject
from convsvc.tls.issue import read_certificates, write_certificates

log = logging.getLogger(__name__)

_RESOURCES = [f"{each.rpartition('/')[2]}.admissionregistration.k8s.io" for each in COLLECTIONS]


class GuardReconciler:
    """A pod only keeps the bundles. Outside a cluster, it also installs the guard."""

    def __init__(self, context: ControllerContext, bundles: Bundles, flags: Installation) -> None:
        self._context = context
        self._bundles = bundles
        self._flags = flags
        # The CRDs that this process has installed the guard for, with its own timeout.
        self._installed: set[str] = set()

    async def step(self) -> bool:
        """Return False if this should be done again soon. A failure holds up no wiring."""
        context, failure = self._context, ""
        crds = [each.object for each in context.crds if each.object]
        here = [crd for crd in crds if crd.points_at(context.service)]
        wired = {crd.name for crd in here if UNWIRED not in crd.annotations}
        if not context.guards:
            context.status.set_guard(dict.fromkeys(wired, GuardStatus(GuardState.OFF)))
            return True
        for watched in context.guards:
            await watched.tried.wait()
        errors = [watched.error for watched in context.guards if watched.error]
        context.status.guard_denied = any(error.status == 403 for error in errors)
        try:
            if errors:
                raise errors[0].with_traceback(None)
            for watched in context.guards:
                await self._keep_bundles(watched)
            if not self._flags.in_cluster and await self._install(wired):
                return False  # The watches are about to bring the result.
        except (ClusterError, ConditionsDropped) as error:
            failure = str(error)
        else:  # A write that was denied is no longer needed. A create has no name for RBAC.
            context.status.forget_denial("patch", context.guards[0].name)
            context.status.denied -= {("create", resource, "") for resource in _RESOURCES}
        context.status.set_guard({crd: self._status(crd, failure) for crd in wired})
        return not failure

    def is_untrusted(self) -> bool:
        """Tell whether a webhook is installed that cannot reach us for lack of a CA."""
        cas, context = set(self._bundles.cas()), self._context
        return not all(cas & set(read_certificates(each)) for each in context.guard_bundles())

    async def _keep_bundles(self, watched: Watched[JsonObject]) -> None:
        if (found := watched.object) is None:
            return
        patch = []
        for index, hook in self._context.own_webhooks(found):
            if bundle := self._bundles.after(ca_bundle_of({"webhook": hook})):
                path, text = f"/webhooks/{index}/clientConfig/caBundle", base64.b64encode(bundle)
                patch.append({"op": "add", "path": path, "value": text.decode()})
        if patch and not await self._bundles.lags():
            version = found["metadata"]["resourceVersion"]
            patch.append({"op": "replace", "path": "/metadata/resourceVersion", "value": version})
            path = f"{watched.collection}/{watched.name}"
            watched.object = await self._context.cluster.patch(path, patch, kind="json")
            log.info("wrote the guard's caBundle", extra={"resource": path})

    async def _install(self, wired: set[str]) -> bool:
        context, cas = self._context, self._bundles.cas()
        needed = {crd for crd in wired if crd not in self._installed or self._why_unguarded(crd)}
        if not (cas and needed):
            return False
        bundle, timeout = write_certificates(cas), self._flags.guard_timeout
        changed = await install_guard(context.cluster, needed, context.service, bundle, timeout)
        self._installed |= needed
        return changed

    def _why_unguarded(self, crd: str) -> str | None:
        pair = [each.object for each in self._context.guards]
        return why_unguarded(crd, pair, self._context.service)

    def _status(self, crd: str, failure: str) -> GuardStatus:
        if any(watched.error for watched in self._context.guards):
            return GuardStatus(GuardState.UNKNOWN, failure)
        if cause := self._why_unguarded(crd):
            fix = f"run `convsvc wire {crd} --service {self._context.service}`"
            return GuardStatus(GuardState.MISSING, failure or render(cause, fix))
        if self.is_untrusted():
            return GuardStatus(GuardState.UNTRUSTED, failure or "its caBundle lacks our CA")
        return GuardStatus(GuardState.INSTALLED)
