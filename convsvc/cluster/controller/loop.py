"""Runs the reconcilers and their watches. Nothing here can fail or delay a conversion."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from convsvc.cluster.canary import Reply, canary_name
from convsvc.cluster.client import Cluster, connect
from convsvc.cluster.controller.bundles import Bundles
from convsvc.cluster.controller.canary import CanaryReconciler
from convsvc.cluster.controller.events import ProblemAnnouncer
from convsvc.cluster.controller.guard import GuardReconciler
from convsvc.cluster.controller.secret import SecretReconciler
from convsvc.cluster.controller.state import ControllerStatus, Installation, OnCrd
from convsvc.cluster.controller.watched import ControllerContext, Watched
from convsvc.cluster.controller.wiring import WiringReconciler
from convsvc.cluster.errors import ClusterError
from convsvc.cluster.problems import Problem
from convsvc.cluster.wiring.guard import COLLECTIONS, guard_name
from convsvc.errors import ConvsvcError
from convsvc.kube.crd import CRDS, Crd
from convsvc.tls.serving import ServingCertificate

log = logging.getLogger(__name__)

# Seconds, doubled after each failure. Most first failures are a lost race or an unready pod.
FIRST_RETRY = 0.5
# Seconds between two steps however fast events arrive, so that steps cannot fill the event loop.
LEAST_PAUSE = 0.05
# Seconds between two looks for problems. A look makes no call unless it has an Event to write.
PROBLEM_PERIOD = 3.0


async def run_controller(
    installation: Installation,
    serving: ServingCertificate,
    status: ControllerStatus,
    own_reply: Callable[[], Reply],
    problems: Callable[[], list[Problem]],
    on_crd: OnCrd,
    on_connect: Callable[[Cluster], None],
) -> None:
    """Keep the Secret, the canary, the guard and the wiring right, until cancelled."""
    service, period, policy = installation.service, installation.period, installation.policy

    async def run(cluster: Cluster) -> None:
        on_connect(cluster)
        wake_secret, wake_canary, wake_wiring = asyncio.Event(), asyncio.Event(), status.stale
        canary = Watched(cluster, CRDS, canary_name(service), Crd, [wake_canary, wake_wiring])
        crds = [Watched(cluster, CRDS, name, Crd, [wake_wiring]) for name in installation.crds]
        guards = [
            Watched(cluster, collection, guard_name(service), dict, [wake_wiring])
            for collection in (COLLECTIONS if installation.guard_timeout else ())
        ]
        context = ControllerContext(
            cluster, service, serving, status, own_reply, canary, crds, guards, wake_wiring
        )
        wake_schemas = asyncio.Event()
        for each in crds:
            each.wakes.append(wake_schemas)

        async def hand_over() -> bool:
            for each in crds:
                if each.tried.is_set() and not each.error:
                    await on_crd(each.name, each.object)
            return True

        watches = [each.follow for each in (canary, *crds)] + [each.follow for each in guards]
        secret = None
        async with asyncio.TaskGroup() as tasks:
            if name := installation.secret:
                secret = SecretReconciler(context, name, policy)
                watches += [Watched(cluster, secret.collection, name, dict, [wake_secret]).follow]
                # Often enough that no renewal, and no step of a rotation, is much later than due.
                interval = min(period, policy.overlap / 4, policy.leaf_lifetime / 8)
                tasks.create_task(repeat(secret.step, interval, wake_secret))
            tasks.create_task(repeat(hand_over, period, wake_schemas))
            for follow in watches:
                # When the API server ends a watch, start the next without waiting a period.
                tasks.create_task(repeat(follow, period, after_success=FIRST_RETRY))
            tasks.create_task(repeat(CanaryReconciler(context).step, period, wake_canary))
            announcer = ProblemAnnouncer(context, problems)
            tasks.create_task(repeat(announcer.step, period, after_success=PROBLEM_PERIOD))
            bundles = Bundles(context, secret)
            guard = GuardReconciler(context, bundles, installation)
            wiring = WiringReconciler(context, bundles, guard)
            tasks.create_task(repeat(wiring.step, period, wake_wiring))

    async def attempt() -> bool:
        try:
            async with connect(installation.kubeconfig, installation.context, status.observe) as c:
                await run(c)
        except ConvsvcError as error:
            status.reachable = False
            log.error("cannot use the API server; conversion goes on", extra={"cause": str(error)})
        return False

    await repeat(attempt, period)


async def repeat(
    step: Callable[[], Awaitable[bool]],
    period: float,
    wake: asyncio.Event | None = None,
    after_success: float | None = None,
) -> None:
    """Run `step` once a period and when woken. While it returns False, run it again sooner."""
    wake = wake or asyncio.Event()
    retry = FIRST_RETRY
    clock = asyncio.get_running_loop().time
    while True:
        wake.clear()
        started = clock()
        settled = False
        try:
            settled = await step()
        except ClusterError as error:
            log.warning("a call to the API server failed", extra={"cause": str(error)})
        except Exception:
            # A bug, or an answer of a shape that we did not expect, must not end the loop.
            log.exception("work in the cluster failed")
        if settled:
            due, retry = started + (after_success or period), FIRST_RETRY
        else:
            due, retry = started + min(retry, period), min(retry * 2, period)
        await asyncio.sleep(LEAST_PAUSE)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(due):
                await wake.wait()
