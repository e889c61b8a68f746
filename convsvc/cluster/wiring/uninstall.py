"""Choosing the CRDs to unwire: one by name, or all of an installation, whose canary then goes."""

import asyncio
import shlex

from convsvc.cluster import canary
from convsvc.cluster.annotations import UNWIRED, Replaced, Unwired
from convsvc.cluster.client import Cluster
from convsvc.cluster.crds import find_crd, list_crds, select_crd
from convsvc.cluster.errors import ApiError, NoSuchCrd, ignoring
from convsvc.cluster.migrate.migration import MigrationRun
from convsvc.cluster.migrate.options import ClusterChoice, MigrationOptions
from convsvc.cluster.migrate.report import MigrationReport
from convsvc.cluster.wiring.guard import remove_guard
from convsvc.cluster.wiring.hand_back import recovered
from convsvc.cluster.wiring.unwire import kept_version, unwire
from convsvc.errors import ConvsvcError, UsageError
from convsvc.kube.crd import Crd, ServiceRef, WebhookTarget, crd_path

# CRDs in flight. Each mostly waits for its changes to settle, and all share one request rate.
_AT_ONCE = 16


async def pointing_at(cluster: Cluster, target: WebhookTarget, names: list[str]) -> list[Crd]:
    """Return the CRDs, canaries aside, that use `target`. Full `names` need no right to list."""
    found = [] if names else await list_crds(cluster)
    for name in names:
        try:
            found.append(await find_crd(cluster, name))
        except NoSuchCrd:
            # A full name, plural.group with a dot in the group, may just not be installed.
            if name.count(".") < 2:
                raise
    return [crd for crd in found if crd.points_at(target) and not canary.is_canary(crd)]


def still_wired(wired: list[Crd], target: WebhookTarget, where: ClusterChoice) -> ConvsvcError:
    """Return the error that holds up an uninstall, with the command that clears the way."""
    if isinstance(target, ServiceRef):
        flag, address = "--service", f"{target.namespace}/{target.name}"
    else:
        flag, address = "--url", shlex.quote(target)
    names = ", ".join(crd.name for crd in wired)
    keep = "".join(
        f" --keep {crd.name}={crd.storage if crd.storage in crd.served else crd.served[0]}"
        for crd in wired
        if len(crd.served) > 1 and not Replaced.read(crd)
    )
    command = where.added_to(f"convsvc unwire --all {flag} {address}{keep}")
    fix = f"while the service is up, run `{command}`"
    if taken := ", ".join(crd.name for crd in wired if Replaced.read(crd)):
        fix += f", which gives {taken} back to the webhook that it had"
    if keep:
        fix += "; only the version after --keep stays served, so check that it is the one in use"
    return ConvsvcError(f"{address} still converts {names}, which would break without it", fix=fix)


async def unwire_named(
    cluster: Cluster, name: str, keep: list[str], options: MigrationOptions
) -> list[MigrationReport]:
    """Unwire one CRD, unless its webhook is the one that an earlier run put back."""
    crd = await find_crd(cluster, name)
    kept = _versions_to_keep([crd], keep)
    crd = crd if options.dry_run else await recovered(cluster, crd, options.settle)
    if crd.webhook and _is_unwired(crd):
        warning = f"It has its own webhook back, {crd.webhook}, so there is nothing to do."
        advice = f"To take that off too, first remove the annotation {UNWIRED}."
        reports = [MigrationReport(crd.name, options.dry_run, warnings=[f"{warning} {advice}"])]
    else:
        reports = [await unwire(MigrationRun(cluster, options), crd, kept.get(crd.name))]
    if crd.webhook or _is_unwired(crd):  # One that was never wired keeps its guard for later.
        await _unguard(cluster, reports, options.dry_run)
    return reports


async def unwire_all(
    cluster: Cluster, target: WebhookTarget, keep: list[str], options: MigrationOptions
) -> list[MigrationReport]:
    """Unwire each CRD that uses `target`. When none is left, remove the canaries."""
    everything, dry_run = await list_crds(cluster), options.dry_run
    if not dry_run:
        everything = [await recovered(cluster, crd, options.settle, target) for crd in everything]
    wired = [crd for crd in everything if crd.points_at(target) and not canary.is_canary(crd)]
    kept = _versions_to_keep(everything, keep)
    for crd in wired:
        if not Replaced.read(crd):
            kept_version(crd, kept.get(crd.name))  # Raises before any CRD is changed.
    run, slots = MigrationRun(cluster, options), asyncio.Semaphore(_AT_ONCE)

    async def one(crd: Crd) -> MigrationReport:
        async with slots:
            try:
                return await unwire(run, crd, kept.get(crd.name))
            except ConvsvcError as error:
                return MigrationReport(crd.name, dry_run, error=str(error))

    reports = list(await asyncio.gather(*map(one, wired)))
    failed = any(report.error for report in reports)
    # A run that was killed may have unwired a CRD, and left its guard.
    earlier = [MigrationReport(crd.name, dry_run) for crd in everything if _is_unwired(crd)]
    await _unguard(cluster, reports + earlier, dry_run, emptied=None if failed else target)
    reports += [report for report in earlier if report.changes]
    if failed:
        return reports
    for crd in filter(canary.is_canary, everything):
        if isinstance(target, ServiceRef) and crd.name == canary.canary_name(target):
            # Without this annotation, a replica that starts later would bring the canary back.
            mark = {"metadata": {"annotations": {UNWIRED: "true"}}}
            if not dry_run:
                with ignoring(404):
                    await cluster.patch(target.api_path, mark)
        elif not crd.points_at(target):
            continue
        await cluster.delete(crd_path(crd.name), dry_run=dry_run)
        reports.append(MigrationReport(crd.name, dry_run, changes=["delete this canary"]))
    return reports


def _is_unwired(crd: Crd) -> bool:
    record = Unwired.read(crd)
    return record is not None and (crd.webhook is None or record.restored == str(crd.webhook))


async def _unguard(
    cluster: Cluster,
    reports: list[MigrationReport],
    dry_run: bool,
    emptied: WebhookTarget | None = None,
) -> None:
    """Remove the guard of each CRD that was unwired."""
    done = {report.crd: report for report in reports if not report.error}
    try:
        for name in await remove_guard(cluster, done, emptied=emptied, dry_run=dry_run):
            done[name].changes.append("remove its guard")
    except ApiError as error:
        if error.status != 403:
            raise
        for report in done.values():
            report.warnings.append(f"If it has a guard, that stays: {error}")


def _versions_to_keep(crds: list[Crd], keep: list[str]) -> dict[str, str]:
    """Read each `--keep`: `CRD=VERSION`, or one `VERSION` for the other CRDs that need one."""
    general = {text for text in keep if "=" not in text}
    if len(general) > 1:
        raise UsageError("only one version can stay; to tell CRDs apart, use --keep CRD=VERSION")
    needing = [crd for crd in crds if len(crds) == 1 or len(crd.served) > 1]
    kept = {crd.name: version for crd in needing for version in general}
    pairs = (text.partition("=") for text in keep if "=" in text)
    try:
        return kept | {select_crd(crds, name).name: version for name, _, version in pairs}
    except NoSuchCrd as error:
        problem = f"CRD=VERSION can name only {crds[0].name}" if len(crds) == 1 else error.problem
        raise UsageError(f"--keep: {problem}") from error
