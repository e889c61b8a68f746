"""`serve --wire`: pointing CRDs here once that is proven, and keeping their caBundle right."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from cryptography import x509

from convsvc.cluster.annotations import UNWIRED
from convsvc.cluster.canary import Reply, is_canary
from convsvc.cluster.client import FIELD_MANAGER
from convsvc.cluster.controller.events import announce
from convsvc.cluster.controller.secret import SecretReconciler
from convsvc.cluster.controller.state import WiringState as State
from convsvc.cluster.controller.state import WiringStatus
from convsvc.cluster.controller.watched import ControllerContext, Watched
from convsvc.cluster.crds import update
from convsvc.cluster.errors import ClusterError
from convsvc.cluster.probe import Unproven, missing_converter, scan_replicas
from convsvc.errors import render
from convsvc.kube.crd import Crd, webhook_conversion
from convsvc.tls.issue import is_ours, read_certificates, write_certificates

log = logging.getLogger(__name__)

# We repair a CRD after a mistake or an upgrade. More repairs than this mean a rival owner.
MAX_REPAIRS = 3
REPAIR_WINDOW_SECONDS = 3600.0
# Seconds. Each repair closes the kind's watches, but each pause on `None` can cost data.
LONGEST_PAUSE = 8


def next_bundle(present: bytes, cas: list[x509.Certificate], *, managed: bool) -> bytes | None:
    """Return the caBundle to write, or None if the present one will do."""
    trusted = read_certificates(present)
    stale = managed and any(is_ours(ca) and ca not in cas for ca in trusted)
    if not cas or (set(cas) <= set(trusted) and not stale):
        return None
    if managed:
        return write_certificates(cas)
    # The kubelet updates each pod's files in its own time, so the last CA stays beside the new.
    valid = [ca for ca in trusted if ca.not_valid_after_utc > datetime.now(UTC)]
    return write_certificates([*cas, *valid[: len(cas)]])


@dataclass
class _Repairs:
    """Counts the writes that put a CRD back to a `goal` that it had reached before."""

    goal: object = None
    times: list[float] = field(default_factory=list)
    given_up: bool = False

    def reached(self, goal: object) -> None:
        self.goal, self.given_up = goal, False

    def excess(self, goal: object) -> int:
        """Return by how many one more repair would pass the limit."""
        self.times = [at for at in self.times if time.monotonic() - at < REPAIR_WINDOW_SECONDS]
        return max(0, len(self.times) + 1 - MAX_REPAIRS) if goal == self.goal else 0

    def gives_up(self, goal: object) -> bool:
        self.given_up = goal == self.goal and (self.given_up or self.excess(goal) > 0)
        return self.given_up

    def pause(self, goal: object) -> float:
        """Return the seconds until the next repair: past the limit, 1, 2, 4... after the last."""
        if not (excess := self.excess(goal)):
            return 0
        return max(0.0, self.times[-1] + min(1 << (excess - 1), LONGEST_PAUSE) - time.monotonic())

    def wrote(self, goal: object) -> None:
        if goal == self.goal:
            self.times.append(time.monotonic())
        self.goal = goal


class WiringReconciler:
    """Writes only what differs, since each change of `spec.conversion` closes every watch."""

    def __init__(self, context: ControllerContext, secret: SecretReconciler | None) -> None:
        self._context = context
        self._secret = secret
        self._repairs = {each.name: _Repairs() for each in (context.canary, *context.crds)}
        # One scan of the replicas serves every CRD of a step.
        self._replies: list[Reply] | Unproven | None = None

    async def step(self) -> bool:
        """Reconcile the canary and each CRD. Return False if that should be done again soon."""
        context, settled = self._context, True
        self._replies = None
        crds = [each.object for each in context.crds if each.object]
        context.status.unconverted = {crd.name: _is_losing_data(crd) for crd in crds}
        for watched in (context.canary, *context.crds):
            if not watched.tried.is_set():
                continue
            try:
                wiring = await self._reconcile(watched)
            except ClusterError as error:
                if error.status == 409:  # Another replica was first; the watch brings its write.
                    settled = False
                    continue
                state = State.DENIED if error.status == 403 else State.UNKNOWN
                wiring = WiringStatus(state, str(error))
            settled &= wiring.state in (State.WIRED, State.UNWIRED, State.ABSENT, State.FOREIGN)
            if watched is not context.canary:
                context.status.set_wiring(watched.name, wiring)
            elif wiring.state not in (State.WIRED, State.ABSENT, State.UNPROVEN):
                log.warning("cannot keep the canary wired", extra={"cause": wiring.detail})
        return settled

    async def _reconcile(self, watched: Watched[Crd]) -> WiringStatus:
        service, serving = self._context.service, self._context.serving
        if watched.error:
            raise watched.error.with_traceback(None)
        if (crd := watched.object) is None:
            return WiringStatus(State.ABSENT, "the CRD is not installed")
        if UNWIRED in crd.annotations:
            if crd.webhook == service:  # An unwire is unfinished, or the annotation is left over.
                await self._reconcile_bundle(crd)
            return WiringStatus(State.UNWIRED, "convsvc unwire was run; convsvc wire undoes that")
        if crd.webhook and not crd.points_at(service):
            fix = f"run `convsvc wire {crd.name} --service {service} --take-over`"
            detail = render(f"it uses another webhook, {crd.webhook}", fix)
            return WiringStatus(State.FOREIGN, detail)
        if self._secret and (injected := ", ".join(crd.injectors)):
            detail = render("another controller writes its caBundle", f"remove {injected} from it")
            return WiringStatus(State.CONTESTED, detail)
        if crd.webhook == service:
            return await self._reconcile_bundle(crd)
        if watched is not self._context.canary:
            return await self._prove_and_wire(crd)
        if serving.leaf is None:
            return WiringStatus(State.UNPROVEN, "there is no certificate yet")
        return await self._write(crd, write_certificates(serving.authorities))

    async def _reconcile_bundle(self, crd: Crd) -> WiringStatus:
        bundle = next_bundle(crd.ca_bundle, self._cas(), managed=self._secret is not None)
        if bundle is None or crd.injectors:
            self._repairs[crd.name].reached(self._goal(crd))
            self._context.status.forget_denial("patch", crd.name)
            return WiringStatus(State.WIRED)
        # The Secret is read after the CRD, whose resourceVersion is the write's precondition. So a
        # replica that lags behind the Secret cannot undo what an up-to-date one wrote.
        if self._secret and await self._secret.stored_authorities() != self._cas():
            return WiringStatus(State.WIRED)  # The Secret's watch is about to wake us again.
        return await self._write(crd, bundle)

    async def _prove_and_wire(self, crd: Crd) -> WiringStatus:
        context = self._context
        canary, result = context.canary.object, context.status.canary
        if canary is None or result is None or not result.success:
            detail = (result and result.detail) or "the canary has not been called yet"
            return WiringStatus(State.UNPROVEN, detail)
        if self._replies is None:
            try:
                self._replies = await scan_replicas(context.cluster, canary.group, context.service)
            except Unproven as error:
                self._replies = error
        if isinstance(self._replies, Unproven):
            return WiringStatus(State.UNPROVEN, str(self._replies))
        if missing := missing_converter(crd, self._replies):
            return WiringStatus(State.NO_CONVERTER, str(missing))
        return await self._write(crd, canary.ca_bundle)

    async def _write(self, crd: Crd, bundle: bytes) -> WiringStatus:
        cluster, service, goal = self._context.cluster, self._context.service, self._goal(crd)
        repairs = self._repairs[crd.name]
        # Yield only to a rival's caBundle. With `None` or with no bundle, nobody else will help.
        if crd.ca_bundle and repairs.gives_up(goal):
            problem = "keeps undoing spec.conversion, so convsvc has stopped writing it"
            fix = "make that owner ignore the field, then run convsvc wire"
            return WiringStatus(State.CONTESTED, render(f"{_rival(crd)} {problem}", fix))
        if pause := repairs.pause(goal):
            asyncio.get_running_loop().call_later(pause, self._context.wake_wiring.set)
            return WiringStatus(State.CONTESTED, _removal(crd))
        was_reset = crd.unconverted and goal == repairs.goal and not is_canary(crd)
        # With no CA of our own to give, an injector's caBundle stays.
        wanted = webhook_conversion(service, bundle or crd.ca_bundle, crd.conversion)
        await update(cluster, crd.name, lambda now: now.patch(conversion=wanted), seen=crd)
        repairs.wrote(goal)
        log.info("wrote spec.conversion", extra={"crd": crd.name})
        if was_reset:
            log.error("a wired CRD was reset", extra={"crd": crd.name, "cause": _removal(crd)})
            message = f"{crd.name}: {_removal(crd)}"
            with suppress(ClusterError):  # The CRD is wired again, with or without its Event.
                await announce(self._context, "ConversionReset", message, fine=False)
        return WiringStatus(State.WIRED)

    def _cas(self) -> list[x509.Certificate]:
        """Return the CAs that each caBundle must hold."""
        canary, authorities = self._context.canary.object, self._context.serving.authorities
        if authorities or self._secret or canary is None:
            return authorities
        # Files without a ca.crt, as from OpenShift: an injector fills the canary, and we copy that.
        return read_certificates(canary.ca_bundle)

    def _goal(self, crd: Crd) -> object:
        return crd.uid, frozenset(self._cas())


def _is_losing_data(crd: Crd) -> bool:
    # `unwire --force` may leave objects in a version that is not served, and has said so.
    return crd.unconverted and (len(crd.served) > 1 or UNWIRED not in crd.annotations)


def _removal(crd: Crd) -> str:
    """Say who took `spec.conversion` or its caBundle away, at what cost, and how to stop that."""
    if crd.webhook:
        problem = "keeps removing the caBundle, and conversions fail until it is written again"
        return render(f"{_rival(crd)} {problem}", "apply the CRD instead of replacing it")
    problem = "set the strategy to None, under which writes destroy fields until it is wired again"
    fix = "put spec.conversion in the CRD's manifest, or apply the CRD instead of replacing it"
    return render(f"{_rival(crd)} {problem}", fix)


def _rival(crd: Crd) -> str:
    others = [
        (entry.get("time", ""), entry.get("manager", ""))
        for entry in crd.managed_fields
        if entry.get("manager") != FIELD_MANAGER and not entry.get("subresource")
    ]
    return f"another owner (the last to write was {max(others)[1]})" if others else "another owner"
