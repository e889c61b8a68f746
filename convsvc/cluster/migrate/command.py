"""`convsvc migrate`: every object into the storage version, and old versions out of use."""

import asyncio
import json
import shlex
from dataclasses import replace

from convsvc.cluster.client import Cluster
from convsvc.cluster.crds import find_crd
from convsvc.cluster.migrate import versions
from convsvc.cluster.migrate.options import MigrationOptions
from convsvc.cluster.migrate.ownership import OwnershipMigrator
from convsvc.cluster.migrate.report import MigrationReport, why_incomplete
from convsvc.cluster.migrate.rewrite import RewriteCounts, RewriteOptions, Rewriter
from convsvc.errors import ConvsvcError, UsageError
from convsvc.kube.crd import Crd
from convsvc.kube.losses import losses
from convsvc.kube.paths import format_path

_STASH_HARMLESS = (
    "The stashed data does no harm. To delete it for good, run this again with --drop-stash."
)
_STASH_KEPT = "Those stashes stay: a served version shows their data, or they cannot be read."


async def migrate(
    cluster: Cluster, name: str, retire: list[str], flags: MigrationOptions
) -> MigrationReport:
    crd = await find_crd(cluster, name)
    # A stash can outlive its version, so with --drop-stash that version need not be in the CRD.
    gone = [version for version in retire if version not in crd.schemas]
    if gone and not flags.drop_stash:
        raise UsageError(f"{crd.name} has no version {gone[0]}, only {', '.join(crd.schemas)}")
    _check_storage(crd, retire)
    if not flags.force:
        _refuse_pruning(crd)
    options = RewriteOptions(crd.storage, frozenset(retire), rewrite=True, guess_owners=flags.force)
    migration = Migration(cluster, crd, flags)
    report = migration.report
    report.warnings += [f"The CRD has no version {v}, so only stashes are changed." for v in gone]
    if (await migration.run(options)).stashed:
        report.warnings.append(_STASH_KEPT if flags.drop_stash else _STASH_HARMLESS)
    return report


class Migration:
    """The stages of leaving a version, for `migrate` and `unwire`. Each is noted in `report`."""

    def __init__(self, cluster: Cluster, crd: Crd, flags: MigrationOptions) -> None:
        self.cluster, self.flags = cluster, flags
        self.crd = crd  # As last read or written.
        self.report = MigrationReport(crd.name, flags.dry_run, crd.storage)
        # By target version. What one pass learns about field owners spares the next its dry runs.
        self._migrators: dict[str, OwnershipMigrator] = {}

    async def run(self, options: RewriteOptions) -> RewriteCounts:
        """Go through every stage, and return the counts of all passes."""
        if self.crd.stored != (options.version,) and not self.flags.dry_run:
            await versions.wait_for_storage(self.cluster, self.crd)
            await asyncio.sleep(self.flags.settle)
        return await self.finish(options, await self.rewrite(options, "rewriting"))

    async def rewrite(
        self, options: RewriteOptions, stage: str, earlier: RewriteCounts | None = None
    ) -> RewriteCounts:
        """Make one pass over the objects. What it does is added to what an `earlier` pass did."""
        cluster, crd, flags = self.cluster, self.crd, self.flags
        options = replace(options, dry_run=options.dry_run or flags.dry_run)
        new = OwnershipMigrator(cluster, crd, options.version, flags)
        migrator = self._migrators.setdefault(options.version, new)
        counts = replace(earlier or RewriteCounts(), objects=0, stashed={})
        return await Rewriter(cluster, crd, options, migrator, flags, stage, counts).run()

    async def finish(self, options: RewriteOptions, counts: RewriteCounts) -> RewriteCounts:
        """If a pass left no object behind, trim `storedVersions` and stop serving old versions."""
        cluster, report = self.cluster, self.report
        report.counts = counts
        if error := why_incomplete(counts, "storedVersions and the served versions are unchanged"):
            report.error = error
            return counts
        if self.crd.stored != (options.version,):
            if not self.flags.dry_run:
                self.crd = await versions.trim_stored_versions(cluster, self.crd)
            report.changes.append(f"set storedVersions to {options.version} alone")
        unserve = {version: False for version in self.crd.served if version in options.retiring}
        if unserve:
            report.changes.append(f"stop serving {', '.join(unserve)}")
        if unserve and not self.flags.dry_run:
            self.crd = await versions.change(cluster, self.crd, lambda c: c.patch(served=unserve))
            for version in unserve:
                await versions.wait_until_unserved(cluster, self.crd, version)
            await asyncio.sleep(self.flags.settle)
            # Until now, a client could write through an old version and so add managedFields in it.
            report.counts = await self.rewrite(replace(options, rewrite=False), "checking", counts)
            report.error = why_incomplete(report.counts)
        return report.counts


def _check_storage(crd: Crd, retire: list[str]) -> None:
    if crd.storage in retire or crd.storage not in crd.served:
        why = "cannot be retired" if crd.storage in retire else "is not served"
        others = [version for version in crd.served if version not in retire]
        if not others:
            raise UsageError(f"{crd.name} would be left with no served version")
        patch = shlex.quote(json.dumps(crd.patch(storage=others[-1]), separators=(",", ":")))
        run = f"`kubectl patch crd {crd.name} --type=json -p {patch}`"
        fix = f"first give another version storage: true in the CRD's manifest, or run {run}"
        raise ConvsvcError(f"{crd.name}: {crd.storage} is the storage version, and {why}", fix=fix)


def _refuse_pruning(crd: Crd) -> None:
    """Refuse a rewrite that, with no webhook to convert them, would destroy fields."""
    if crd.webhook or not crd.prunes:
        return
    for old in crd.stored:
        for path, _ in losses(crd.schemas[old], crd.schemas[crd.storage]):
            misfit = f"{format_path(path) or 'the top level'} of {old} does not fit {crd.storage}"
            problem = f"has no conversion webhook, and {misfit}: a rewrite would destroy it"
            fix = "run convsvc wire first, or accept the loss with --force"
            raise ConvsvcError(f"{crd.name} {problem}", fix=fix)
