"""All the CRDs of one installation: finding them, unwiring them, and removing its canary."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable
from dataclasses import replace

from convsvc.cluster import annotations as marks
from convsvc.cluster import canary, crds
from convsvc.cluster.client import Cluster
from convsvc.cluster.errors import ApiError, NoSuchCrd
from convsvc.cluster.migrate.command import Report
from convsvc.cluster.migrate.limits import Pace
from convsvc.cluster.wiring.unwire import Choices, kept_version, unwire
from convsvc.errors import ConvsvcError, UsageError
from convsvc.kube.crd import Crd
from convsvc.kube.values import JsonObject

# Each CRD mostly waits for its changes to settle, and all share one request rate.
_AT_ONCE = 16


async def pointing_at(cluster: Cluster, target: crds.Target, names: list[str]) -> list[JsonObject]:
    """The CRDs that use `target`, but for its canary. Full `names` spare the right to list."""
    if not names:
        found = await crds.list_crds(cluster)
    else:
        found = [crd for name in names if (crd := await _named(cluster, name))]
    return [crd for crd in found if crds.points_at(crd, target) and not canary.is_canary(crd)]


async def _named(cluster: Cluster, name: str) -> JsonObject | None:
    """A CRD that is not installed points nowhere, but a misspelt short name is an error."""
    try:
        return await crds.find_crd(cluster, name)
    except NoSuchCrd:
        if name.count(".") > 1:  # a CRD's group has a dot
            return None
        raise


def way_out(wired: list[JsonObject], target: crds.Target) -> str:
    """What an uninstall has to wait for, with the command to run."""
    where = (
        f"--url {shlex.quote(target)}"
        if isinstance(target, str)
        else f"--service {target.namespace}/{target.name}"
    )
    parsed = [Crd.parse(crd) for crd in wired]
    keep = "".join(
        f" --keep {crd.name}={crd.storage if crd.storage in crd.served else crd.served[0]}"
        for crd in parsed
        if len(crd.served) > 1
    )
    advice = (
        " Only the version after --keep stays served, so check that it is the one in use."
        if keep
        else ""
    )
    return (
        f"{where.partition(' ')[2]} still converts {', '.join(crd.name for crd in parsed)}, "
        f"which would break without it.{advice} "
        f"Fix: while the service is up, run: convsvc unwire --all {where}{keep}"
    )


async def unwire_named(
    cluster: Cluster, name: str, keep: list[str], choices: Choices, pace: Pace
) -> Report:
    """Unwire one CRD, unless its webhook is the one that an earlier run put back."""
    crd = await crds.find_crd(cluster, name)
    kept = _versions_to_keep([crd], keep)(crd)
    earlier, target = marks.read_unwired(crd), crds.webhook_target(crd)
    if earlier and target and earlier.restored == str(target):
        warning = (
            f"It has its own webhook back, {target}, so there is nothing to do. "
            f"To take that off too, first remove the annotation {marks.UNWIRED}."
        )
        return Report(crd["metadata"]["name"], choices.dry_run, warnings=[warning])
    return await unwire(cluster, crd, replace(choices, keep=kept), pace)


async def unwire_all(
    cluster: Cluster, target: crds.Target, keep: list[str], choices: Choices, pace: Pace
) -> list[Report]:
    """Unwire each CRD that uses `target`. When none is left, remove the canary."""
    everything = await crds.list_crds(cluster)
    wired = [crd for crd in everything if crds.points_at(crd, target) and not canary.is_canary(crd)]
    kept = _versions_to_keep(everything, keep)
    for crd in wired:
        # A missing --keep stops all before any is touched.
        if not marks.read_replaced(crd):
            kept_version(Crd.parse(crd), kept(crd))
    slots = asyncio.Semaphore(_AT_ONCE)

    async def one(crd: JsonObject) -> Report:
        async with slots:
            try:
                return await unwire(cluster, crd, replace(choices, keep=kept(crd)), pace)
            except ConvsvcError as error:
                return Report(crd["metadata"]["name"], choices.dry_run, error=str(error))

    reports = list(await asyncio.gather(*map(one, wired)))
    if any(report.error for report in reports):
        return reports
    canaries = [
        crd
        for crd in filter(canary.is_canary, everything)
        if _is_own(crd, target) or crds.points_at(crd, target)
    ]
    own = any(_is_own(crd, target) for crd in canaries)
    if own and isinstance(target, crds.ServiceRef) and not choices.dry_run:
        # Or the replicas that still run would bring the canary back.
        mark = {"metadata": {"annotations": {marks.UNWIRED: "true"}}}
        await _unless_gone(cluster.patch(target.api_path, mark))
    for crd in canaries:
        name = crd["metadata"]["name"]
        await _unless_gone(cluster.delete(crds.crd_path(name), dry_run=choices.dry_run))
        reports.append(Report(name, choices.dry_run, changes=["delete this canary"]))
    return reports


def _is_own(crd: JsonObject, target: crds.Target) -> bool:
    """Whether this is the canary that the installation's replicas keep, and not a mere probe."""
    name = crd["metadata"]["name"]
    return isinstance(target, crds.ServiceRef) and name == canary.canary_name(target)


async def _unless_gone(call: Awaitable[JsonObject]) -> None:
    try:
        await call
    except ApiError as error:
        if error.status != 404:
            raise


def _versions_to_keep(
    among: list[JsonObject], keep: list[str]
) -> Callable[[JsonObject], str | None]:
    """Read each `--keep`: `CRD=VERSION`, or one `VERSION` for the other CRDs that need one."""
    general = {text for text in keep if "=" not in text}
    if len(general) > 1:
        raise UsageError("only one version can stay; to tell CRDs apart, use --keep CRD=VERSION")
    pairs = (text.partition("=") for text in keep if "=" in text)
    try:
        named = {
            crds.select_crd(among, name)["metadata"]["name"]: version for name, _, version in pairs
        }
    except NoSuchCrd as error:
        only = f"CRD=VERSION can name only {among[0]['metadata']['name']}" if among else ""
        raise UsageError(f"--keep: {only if len(among) == 1 else error}") from error
    default = next(iter(general), None)

    def kept(crd: JsonObject) -> str | None:
        needed = len(among) == 1 or sum(v["served"] for v in crd["spec"]["versions"]) > 1
        return named.get(crd["metadata"]["name"], default if needed else None)

    return kept
