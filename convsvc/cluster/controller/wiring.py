"""`serve --wire`: pointing CRDs here once that is proven, and keeping their caBundle right."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field

from convsvc.cluster.annotations import UNWIRED
from convsvc.cluster.canary import Reply, is_canary
from convsvc.cluster.controller.bundles import Bundles
from convsvc.cluster.controller.events import announce
from convsvc.cluster.controller.guard import GuardReconciler
from convsvc.cluster.controller.state import WiringState as State
from convsvc.cluster.controller.state import WiringStatus
from convsvc.cluster.controller.watched import ControllerContext, Watched
from convsvc.cluster.crds import update
from convsvc.cluster.errors import ClusterError
from convsvc.cluster.owners import rival
from convsvc.cluster.probe import Unproven, missing_converter, scan_replicas
from convsvc.cluster.problems import uncovered
from convsvc.errors import render
from convsvc.kube.crd import Crd, webhook_conversion
from convsvc.tls.issue import read_certificates, vouches_for, write_certificates

log = logging.getLogger(__name__)

# We repair a CRD after a mistake or an upgrade. More repairs than this mean a rival owner.
MAX_REPAIRS = 3
REPAIR_WINDOW_SECONDS = 3600.0
# Seconds. Each repair closes the kind's watches, but each pause on `None` can cost data.
LONGEST_PAUSE = 8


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

    def __init__(
        self, context: ControllerContext, bundles: Bundles, guard: GuardReconciler
    ) -> None:
        self._context = context
        self._bundles = bundles
        self._guard = guard
        self._repairs = {each.name: _Repairs() for each in (context.canary, *context.crds)}
        # One scan of the replicas serves every CRD of a step.
        self._replies: list[Reply] | Unproven | None = None

    async def step(self) -> bool:
        """Reconcile the canary and each CRD. Return False if that should be done again soon."""
        context = self._context
        self._replies = None
        crds = [each.object for each in context.crds if each.object]
        context.status.unconverted = {crd.name: _is_losing_data(crd) for crd in crds}
        context.status.untrusted = self._untrusted(crds)
        # The guard first, so that it trusts us by the time that a CRD is wired. If that fails,
        # wiring still goes on: a CRD on `None` loses data.
        settled = await self._guard.step()
        untrusted = self._guard.is_untrusted()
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
            if wiring.state is State.WIRED and watched is not context.canary and watched.object:
                wiring = self._if_converted(watched.object)
            if untrusted and wiring.state is State.WIRED:
                wiring = WiringStatus(State.UNPROVEN, "the guard's caBundle lacks our CA")
            settled &= wiring.state in (State.WIRED, State.UNWIRED, State.ABSENT, State.FOREIGN)
            if watched is not context.canary:
                context.status.set_wiring(watched.name, wiring)
            elif wiring.state not in (State.WIRED, State.ABSENT, State.UNPROVEN):
                log.warning("cannot keep the canary wired", extra={"cause": wiring.detail})
        return settled

    def _if_converted(self, crd: Crd) -> WiringStatus:
        """Judge a CRD that points here. It stays so whatever is lacking, as `None` loses data."""
        if not (kinds := self._context.own_reply().kinds):
            return WiringStatus(State.UNKNOWN, "no converter is ready yet")
        if problem := uncovered(crd, kinds.get(f"{crd.group}/{crd.kind}")):
            return WiringStatus(State.NO_CONVERTER, render(problem.message, problem.fix), problem)
        return WiringStatus(State.WIRED)

    def _untrusted(self, crds: list[Crd]) -> dict[str, bool]:
        chain = self._context.serving.chain
        here = [crd for crd in crds if crd.webhook == self._context.service and chain]
        # Hundreds of CRDs may share a bundle, and checking a signature holds up calls.
        bundles = {crd.ca_bundle for crd in here}
        sound = {bundle for bundle in bundles if vouches_for(read_certificates(bundle), chain)}
        return {crd.name: crd.ca_bundle not in sound for crd in here}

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
        if self._bundles.secret and (injected := ", ".join(crd.injectors)):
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
        bundle = self._bundles.after(crd.ca_bundle)
        if bundle is None or crd.injectors:
            self._repairs[crd.name].reached(self._goal(crd))
            self._context.status.forget_denial("patch", crd.name)
            return WiringStatus(State.WIRED)
        if await self._bundles.lags():
            return WiringStatus(State.WIRED)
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
            wire = f"convsvc wire {crd.name} --service {service}"
            fix = f"make that owner ignore the field, then run `{wire}`"
            return WiringStatus(State.CONTESTED, render(f"{rival(crd)} {problem}", fix))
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

    def _goal(self, crd: Crd) -> object:
        return crd.uid, frozenset(self._bundles.cas())


def _is_losing_data(crd: Crd) -> bool:
    # `unwire --force` may leave objects in a version that is not served, and has said so.
    return crd.unconverted and (len(crd.served) > 1 or UNWIRED not in crd.annotations)


def _removal(crd: Crd) -> str:
    """Say who took `spec.conversion` or its caBundle away, at what cost, and how to stop that."""
    if crd.webhook:
        problem = "keeps removing the caBundle, and conversions fail until it is written again"
        return render(f"{rival(crd)} {problem}", "apply the CRD instead of replacing it")
    problem = "set the strategy to None, under which writes destroy fields until it is wired again"
    fix = "put spec.conversion in the CRD's manifest, or apply the CRD instead of replacing it"
    return render(f"{rival(crd)} {problem}", fix)
