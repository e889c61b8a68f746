"""Runs an installation's work in the cluster. Nothing here can fail or delay a conversion."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from convsvc.cluster.canary import Reply, canary_name
from convsvc.cluster.client import Cluster, connect
from convsvc.cluster.controller.canary import CanaryKeeper
from convsvc.cluster.controller.rotation import RotationChecks
from convsvc.cluster.controller.secret import SecretKeeper
from convsvc.cluster.controller.state import ControllerStatus, Installation
from convsvc.cluster.controller.watched import Watched
from convsvc.cluster.controller.wiring import WiringKeeper
from convsvc.cluster.crds import CRDS
from convsvc.cluster.errors import ClusterError
from convsvc.errors import ConvsvcError
from convsvc.tls.serving import ServingCertificate

log = logging.getLogger(__name__)

# Most first failures are a lost race or a pod that is not ready yet. The wait then doubles.
FIRST_RETRY = 0.5
# However events arrive, a step runs at most this often, which bounds its share of the event loop.
LEAST_PAUSE = 0.05


async def run_controller(
    installation: Installation,
    serving: ServingCertificate,
    report: ControllerStatus,
    own_reply: Callable[[], Reply],
) -> None:
    """Keep the Secret, the canary and the wiring right, until cancelled."""

    async def attempt() -> bool:
        try:
            async with connect(
                installation.kubeconfig, installation.context, report.observe
            ) as cluster:
                await _run(cluster, installation, serving, report, own_reply)
        except ConvsvcError as error:
            report.reachable = False
            log.error("cannot use the API server; conversion goes on", extra={"cause": str(error)})
        return False

    await repeat(attempt, installation.period)


async def _run(
    cluster: Cluster,
    installation: Installation,
    serving: ServingCertificate,
    report: ControllerStatus,
    own_reply: Callable[[], Reply],
) -> None:
    period, policy = installation.period, installation.policy
    wake_secret, wake_canary, wake_wiring = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def canary_changed() -> None:
        wake_canary.set()
        wake_wiring.set()

    canary = Watched(cluster, CRDS, canary_name(installation.service), canary_changed)
    crds = [Watched(cluster, CRDS, name, wake_wiring.set) for name in installation.crds]
    watches = [canary, *crds]
    secret = None
    async with asyncio.TaskGroup() as tasks:
        if installation.secret:
            checks = RotationChecks(
                cluster, installation.service, watches.copy(), report, own_reply
            )
            secret = SecretKeeper(cluster, installation, serving, canary, checks, wake_wiring.set)
            watches.append(
                Watched(cluster, secret.collection, installation.secret, wake_secret.set)
            )
            # Often enough that no renewal, and no step of a rotation, is much later than due.
            pace = min(period, policy.overlap / 4, policy.leaf_lifetime / 8)
            tasks.create_task(repeat(secret.step, pace, wake_secret))
        for watched in watches:
            # After a watch that ended on time, the next follows at once.
            tasks.create_task(repeat(watched.follow, period, after_success=FIRST_RETRY))
        prober = CanaryKeeper(cluster, installation.service, canary, crds, report, wake_wiring.set)
        tasks.create_task(repeat(prober.step, period, wake_canary))
        wiring = WiringKeeper(cluster, installation.service, canary, crds, serving, secret, report)
        tasks.create_task(repeat(wiring.step, period, wake_wiring))


async def repeat(
    step: Callable[[], Awaitable[bool]],
    period: float,
    wake: asyncio.Event | None = None,
    after_success: float | None = None,
) -> None:
    """Run `step` once a period and when woken; sooner at first while it returns False."""
    wake = wake or asyncio.Event()
    retry = FIRST_RETRY
    clock = asyncio.get_running_loop().time
    while True:
        wake.clear()
        started = clock()
        try:
            settled = await step()
        except ClusterError as error:
            settled = False
            log.warning("a call to the API server failed", extra={"cause": str(error)})
        except Exception:
            # An answer that nobody foresaw must not end certificate renewal for good.
            settled = False
            log.exception("work in the cluster failed")
        if settled:
            due, retry = started + (after_success or period), FIRST_RETRY
        else:
            due, retry = started + min(retry, period), min(retry * 2, period)
        await asyncio.sleep(LEAST_PAUSE)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(due):
                await wake.wait()
