"""`convsvc migrate`: every object into the storage version, and old versions out of use."""

import json
import shlex
from dataclasses import dataclass, field, replace

from convsvc.cluster import crds
from convsvc.cluster.client import Cluster
from convsvc.cluster.migrate import versions
from convsvc.cluster.migrate.limits import Pace
from convsvc.cluster.migrate.ownership import Mover
from convsvc.cluster.migrate.rewrite import Job, Pass, Tally
from convsvc.errors import ConvsvcError, UsageError
from convsvc.kube.crd import Crd
from convsvc.kube.losses import losses
from convsvc.kube.values import JsonObject


@dataclass
class Report:
    """What was done to one CRD, or in a dry run would be."""

    crd: str
    dry_run: bool
    version: str | None = None  # the one that objects are stored in
    tally: Tally | None = None
    changes: list[str] = field(default_factory=list)  # to the CRD
    warnings: list[str] = field(default_factory=list)
    error: str | None = None  # why it was not finished, and the fix


async def migrate(
    cluster: Cluster,
    name: str,
    pace: Pace,
    *,
    retire: list[str],
    drop_stash: bool,
    force: bool,
    dry_run: bool,
) -> Report:
    """Rewrite the objects of the CRD called `name`, and retire the versions in `retire`."""
    crd = await crds.find_crd(cluster, name)
    parsed = Crd.parse(crd)
    _check_versions(parsed, retire)
    if not force:
        _refuse_pruning(crd, parsed.storage)
    job = Job(
        parsed.storage,
        rewrite=True,
        retiring=frozenset(retire),
        drop_stash=drop_stash,
        guess_owners=force,
        dry_run=dry_run,
    )
    report = Report(parsed.name, dry_run, parsed.storage)
    await run(cluster, crd, job, Mover(cluster, crd, parsed.storage, pace), pace, report)
    if report.tally and report.tally.stashed:
        report.warnings.append(
            "The stashed data does no harm. "
            "To delete it for good, run this again with --drop-stash."
        )
    return report


async def run(
    cluster: Cluster, crd: JsonObject, job: Job, mover: Mover, pace: Pace, report: Report
) -> JsonObject:
    """Do `job`, noting each stage in `report`, and return the CRD as it is left."""
    if crd["status"]["storedVersions"] != [job.version] and not job.dry_run:
        await versions.wait_for_storage(cluster, crd, pace)
    report.tally = await Pass(cluster, crd, job, mover, pace).run(f"{report.crd}: rewriting")
    return await finish(cluster, crd, job, mover, pace, report)


async def finish(
    cluster: Cluster, crd: JsonObject, job: Job, mover: Mover, pace: Pace, report: Report
) -> JsonObject:
    """The stages that follow the pass in `report`, if it was complete."""
    name, stored, tally = report.crd, crd["status"]["storedVersions"], report.tally
    assert tally is not None
    if not tally.complete:
        report.error = (
            f"{why_incomplete(tally)} storedVersions and the served versions were left as they are."
        )
        return crd
    if stored != [job.version]:
        crd = crd if job.dry_run else await versions.trim_stored_versions(cluster, crd)
        report.changes.append(f"set storedVersions to {job.version} alone")
    serving = [version for version in Crd.parse(crd).served if version in job.retiring]
    if not serving:
        return crd
    if not job.dry_run:
        crd = await versions.change(cluster, crd, versions.version_changes(crd, unserve=serving))
    report.changes.append(f"stop serving {', '.join(serving)}")
    if not job.dry_run:
        # Until now, a client could still write through an old version and leave an entry in it.
        await versions.wait_until_unserved(cluster, crd, serving, pace)
        again = replace(job, rewrite=False)
        last = await Pass(cluster, crd, again, mover, pace).run(f"{name}: checking")
        report.tally = _sum(tally, last)
        report.error = None if last.complete else why_incomplete(last)
    return crd


def _sum(first: Tally, last: Tally) -> Tally:
    return replace(
        last,
        rewritten=first.rewritten + last.rewritten,
        owners_moved=first.owners_moved + last.owners_moved,
        stash_stripped=first.stash_stripped + last.stash_stripped,
        owners_guessed=first.owners_guessed + last.owners_guessed,
        without_counterpart=first.without_counterpart + last.without_counterpart,
    )


def why_incomplete(tally: Tally) -> str:
    """What keeps a pass from being complete, and the fix."""
    reasons = []
    if tally.failed:
        rest = ", and the rest were not tried" if tally.gave_up else ""
        reasons.append(f"{len(tally.failed)} object(s) could not be rewritten{rest}")
    if tally.quarantined:
        reasons.append(f"{len(tally.quarantined)} object(s) are quarantined")
    fix = "mend those or the webhook (convsvc doctor names the cause), and run this again"
    return f"{' and '.join(reasons)}. Fix: {fix}."


def _check_versions(crd: Crd, retire: list[str]) -> None:
    for version in retire:
        if version not in crd.schemas:
            raise UsageError(
                f"{crd.name} has no version {version}, only {', '.join(crd.raw_schemas)}"
            )
    if crd.storage in retire or crd.storage not in crd.served:
        problem = "cannot be retired" if crd.storage in retire else "is not served"
        others = [version for version in crd.served if version not in retire]
        if not others:
            raise UsageError(f"{crd.name} would be left with no served version")
        patch = json.dumps(
            [
                op
                for op in versions.version_changes(crd.document, storage=others[-1])
                if op["op"] != "test"
            ],
            separators=(",", ":"),
        )
        raise ConvsvcError(
            f"{crd.name}: {crd.storage} is the storage version, and {problem}. Fix: first give "
            f"another version storage: true in the CRD's manifest, or run: "
            f"kubectl patch crd {crd.name} --type=json -p {shlex.quote(patch)}"
        )


def _refuse_pruning(crd: JsonObject, version: str) -> None:
    """Refuse a rewrite that, with no webhook to convert them, would destroy fields."""
    if crds.webhook_target(crd) is not None:
        return
    schemas = Crd.parse(crd).raw_schemas
    for old in (old for old in crd["status"]["storedVersions"] if old != version):
        for lost, _ in losses(schemas[old], schemas[version]):
            raise ConvsvcError(
                f"{crd['metadata']['name']} has no conversion webhook, and {lost} of "
                f"{old} does not fit {version}: a rewrite would destroy it. Fix: run convsvc wire "
                "first, or accept the loss with --force."
            )
