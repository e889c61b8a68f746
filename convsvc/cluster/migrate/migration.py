"""The stages of leaving a version, which `migrate` and `unwire` share."""

import asyncio
import json
import shlex
from dataclasses import replace

from convsvc.cluster.client import Cluster
from convsvc.cluster.influence import Influence
from convsvc.cluster.migrate import versions
from convsvc.cluster.migrate.counts import RewriteCounts
from convsvc.cluster.migrate.dependents.dependent import Retirement
from convsvc.cluster.migrate.dependents.finder import DependentFinder
from convsvc.cluster.migrate.options import (
    ClusterChoice,
    MigrationOptions,
    PassMode,
    RewriteOptions,
)
from convsvc.cluster.migrate.ownership import OwnershipMigrator
from convsvc.cluster.migrate.pacer import Pacer
from convsvc.cluster.migrate.report import MigrationReport
from convsvc.cluster.migrate.rewrite import Rewriter
from convsvc.cluster.migrate.rewrite_object import PassContext
from convsvc.cluster.migrate.steps import why_incomplete, why_needed, why_unsafe
from convsvc.errors import ConvsvcError
from convsvc.kube.crd import Crd
from convsvc.kube.guard import MIGRATE_MANAGER
from convsvc.kube.values import JsonObject


class MigrationRun:
    """What all the CRDs of one command share."""

    def __init__(self, cluster: Cluster, flags: MigrationOptions) -> None:
        self.flags, self.pacer = flags, Pacer(flags)
        # The client that does not wait, for calls whose failure is the answer.
        self.impatient = cluster
        self.cluster = cluster.retrying(self.pacer)
        self.finder = DependentFinder(cluster, flags)


class Migration:
    """Each stage is noted in `report`."""

    def __init__(self, run: MigrationRun, crd: Crd) -> None:
        self.run, self.cluster, self.flags = run, run.cluster, run.flags
        self.crd = crd  # As last read or written.
        self.report = MigrationReport(crd.name, run.flags.dry_run, crd.storage)
        # What one pass learns about fields spares the next its dry runs. By target version.
        self._migrators: dict[str, OwnershipMigrator] = {}
        self._influence = Influence(self.cluster, crd)
        # The versions whose dependents are looked for.
        self.going: frozenset[str] = frozenset()

    async def wait_for_storage(self, *, settle: bool) -> None:
        """Wait until writes, and so dry runs, are converted to the CRD's storage version."""
        if self.crd.stored != (self.crd.storage,) and self.crd.storage in self.crd.served:
            await versions.wait_for_storage(self.cluster, self.crd)
            await asyncio.sleep(self.flags.settle if settle else 0)

    async def scan(self, options: RewriteOptions, mode: PassMode) -> RewriteCounts:
        """Go over the objects, and change none."""
        await self.wait_for_storage(settle=False)
        counts = await self.rewrite(replace(options, mode=mode), "looking")
        if not self.flags.dry_run:
            counts.done.clear()
        return counts

    async def rewrite(
        self, options: RewriteOptions, stage: str, earlier: RewriteCounts | None = None
    ) -> RewriteCounts:
        """Make one pass over the objects. What it does is added to what an `earlier` pass did."""
        new = OwnershipMigrator(self.cluster, self.crd, options.version)
        migrator = self._migrators.setdefault(options.version, new)
        counts = earlier.carried_on() if earlier else RewriteCounts()
        shared = self.run.pacer, migrator, self._influence, counts
        await Rewriter(
            PassContext(self.cluster, self.crd, self.flags, options, *shared), stage
        ).run()
        self.report.counts = counts
        return counts

    async def find_dependents(self, target: str) -> None:
        if self.going:
            retirement = Retirement(self.crd, self.going, target)
            self.report.elsewhere = await self.run.finder.find(retirement)

    def why_still_needed(self) -> str | None:
        ignored = self.flags.ignore_dependents or self.flags.force
        return None if ignored else why_needed(self.report.dependents, self.going)

    async def retire(self, options: RewriteOptions, found: RewriteCounts) -> RewriteCounts:
        """Rewrite what a scan has `found` safe, trim `storedVersions`, and stop serving.

        Each stage runs only if the one before left nothing behind. Return the counts of all.
        """
        cluster, report, dry_run, counts = self.cluster, self.report, self.flags.dry_run, found
        if not dry_run:
            await self.wait_for_storage(settle=True)
            counts = await self.rewrite(options, "rewriting")
        unchanged = "storedVersions and the served versions are unchanged"
        if error := why_unsafe(counts, unchanged) or why_incomplete(counts, unchanged):
            report.error = error
            return counts
        if self.crd.stored != (options.version,):
            if not dry_run:
                self.crd = await versions.trim_stored_versions(
                    cluster, self.crd, (options.version,)
                )
            report.changes.append(f"set storedVersions to {options.version} alone")
        unserve = {version: False for version in self.crd.served if version in options.retiring}
        if unserve and not dry_run:
            await self.find_dependents(options.version)  # The first search may be hours old.
            if error := self.why_still_needed():
                report.error = error
                return counts
            self.crd = await versions.change(cluster, self.crd, lambda c: c.patch(served=unserve))
        if unserve:
            report.changes.append(f"stop serving {', '.join(unserve)}")
        if unserve and not dry_run:
            for version in unserve:
                await versions.wait_until_unserved(cluster, self.crd, version)
            await asyncio.sleep(self.flags.settle)
            # Until now, a client could write through an old version and so add managedFields in it.
            counts = await self.rewrite(replace(options, rewrite=False), "checking", counts)
            report.error = why_incomplete(counts) or self.why_still_needed()
        return counts


def hidden_storage(crd: Crd, target: str, where: ClusterChoice) -> ConvsvcError | None:
    """Return the refusal for objects that may be stored in a version in which none can be read."""
    hidden = [version for version in crd.stored if version not in (target, *crd.served)]
    if not (hidden and crd.webhook):
        return None
    problem = f"objects may be stored as {', '.join(hidden)}, which is not served"
    serve = patch_command(crd, crd.patch(served=dict.fromkeys(hidden, True)), where)
    fix = f"serve it until they are rewritten, with `{serve}`"
    return ConvsvcError(f"{problem}, so no dry run can show that they lose nothing", fix=fix)


def patch_command(crd: Crd, patch: list[JsonObject], where: ClusterChoice) -> str:
    """Return a kubectl command under our field manager, whose fields the next run gives up."""
    text, manager = json.dumps(patch, separators=(",", ":")), f"--field-manager={MIGRATE_MANAGER}"
    words = ["kubectl", "patch", "crd", crd.name, manager, "--type=json", "-p", text]
    return where.added_to(shlex.join(words))
