"""`convsvc unwire`: taking the webhook off a CRD without losing a field or blocking a delete."""

from dataclasses import dataclass, replace

from convsvc.cluster import annotations as marks
from convsvc.cluster import crds
from convsvc.cluster.client import Cluster
from convsvc.cluster.errors import ApiError
from convsvc.cluster.migrate import command as migration
from convsvc.cluster.migrate import versions
from convsvc.cluster.migrate.command import Report
from convsvc.cluster.migrate.limits import Pace
from convsvc.cluster.migrate.ownership import CALL, Mover, is_denial
from convsvc.cluster.migrate.rewrite import Job, Pass, Tally
from convsvc.cluster.wiring import hand_back as restoring
from convsvc.cluster.wiring.obstacles import Obstacle, obstacles, stranded
from convsvc.errors import UsageError
from convsvc.kube.crd import Crd
from convsvc.kube.values import JsonObject


@dataclass(frozen=True)
class Choices:
    """The flags of one `unwire`."""

    keep: str | None
    drop_stash: bool
    force: bool
    dry_run: bool


async def unwire(cluster: Cluster, crd: JsonObject, choices: Choices, pace: Pace) -> Report:
    """Put back the webhook that `wire` replaced, or else leave one version and no webhook."""
    parsed = Crd.parse(crd)
    report = Report(parsed.name, choices.dry_run, parsed.storage)
    if crds.webhook_target(crd) is None:
        report.warnings.append("It has no conversion webhook, so there is nothing to do.")
        return report
    unwiring = _Unwiring(cluster, crd, choices, pace, report)
    former = marks.read_replaced(crd)
    if former and parsed.served and former.conversion.get("strategy") == "Webhook":
        silence = await restoring.why_silent(cluster, former.conversion)
        if silence:
            report.warnings.append(f"The webhook that wire replaced does not answer ({silence}).")
        elif await unwiring.restore(former):
            return report
    try:
        keep = kept_version(parsed, choices.keep)
    except UsageError as error:
        raise UsageError(" ".join([*report.warnings, str(error)])) from None
    await unwiring.keep_one(keep)
    return report


def kept_version(crd: Crd, keep: str | None) -> str:
    """The version that stays: the one asked for, or the only one that is served."""
    served = ", ".join(crd.served) or "no version"
    if keep is None and len(crd.served) == 1:
        return crd.served[0]
    if keep is None:
        raise UsageError(
            f"{crd.name} serves {served}, and without a webhook only one can stay. Fix: name the "
            f"one that its controller and clients use, "
            f"as in --keep {crd.storage} (the storage version)."
        )
    if keep not in crd.served:
        raise UsageError(f"--keep {keep}: {crd.name} serves {served}")
    return keep


@dataclass
class _Unwiring:
    cluster: Cluster
    crd: JsonObject  # as last seen
    choices: Choices
    pace: Pace
    report: Report

    async def restore(self, former: marks.Replaced) -> bool:
        """Hand the CRD back. False if the former webhook turns out not to convert it."""
        parsed, choices, report = Crd.parse(self.crd), self.choices, self.report
        version = parsed.storage if parsed.storage in parsed.served else parsed.served[0]
        # That webhook knows nothing of a stash, so no client would see what one holds.
        job = Job(version, rewrite=False, alone=True, drop_stash=choices.drop_stash, dry_run=True)
        mover = Mover(self.cluster, self.crd, version, self.pace)
        found = await self._survey(job, mover)
        if isinstance(found, Tally) and found.stashed:
            report.tally = found
            if not self._allowed([stranded(found)]):
                return True
        elif isinstance(found, str):
            report.warnings.append(f"Its objects could not be searched for stashed data: {found}")
        if not choices.dry_run:
            failure = await restoring.switch(self.cluster, self.crd, former, self.pace)
            if failure:
                report.warnings.append(
                    f"The webhook that wire replaced does not convert: {failure}."
                )
                self.crd = await self.cluster.get(crds.crd_path(report.crd))
                return False
            if choices.drop_stash:
                strip = Pass(self.cluster, self.crd, replace(job, dry_run=False), mover, self.pace)
                found = await strip.run(f"{report.crd}: deleting stashes")
                report.error = migration.why_incomplete(found) if found.failed else None
        report.tally = found if isinstance(found, Tally) else None
        report.changes.append("put back the webhook that wire replaced; every version stays served")
        return True

    async def keep_one(self, keep: str) -> None:
        """Retire every version but `keep`, and only then remove the webhook."""
        parsed, choices, report = Crd.parse(self.crd), self.choices, self.report
        report.version = keep
        others = frozenset(parsed.raw_schemas) - {keep}
        job = Job(
            keep,
            rewrite=self.crd["status"]["storedVersions"] != [keep],
            retiring=others,
            alone=True,
            drop_stash=choices.drop_stash,
            guess_owners=choices.force,
        )
        mover = Mover(self.cluster, self.crd, keep, self.pace)
        # Nothing is changed until all is known to work: with the webhook dead, another storage
        # version would make the objects impossible even to delete.
        found = await self._survey(replace(job, dry_run=True), mover)
        report.tally = found if isinstance(found, Tally) else None
        known = self._obstacles(found, keep)
        if not self._allowed(known):
            return
        forced = {obstacle.kind for obstacle in known}
        job = replace(job, guess_owners="guessed" in forced)
        readable = isinstance(found, Tally) and not found.gave_up
        if parsed.storage != keep:
            report.changes.append(f"make {keep} the storage version")
        if not choices.dry_run:
            await self._change(
                versions.version_changes(self.crd, storage=keep), versions.unwired_mark(self.crd)
            )
        if readable and choices.dry_run:
            self.crd = await migration.finish(
                self.cluster, self.crd, replace(job, dry_run=True), mover, self.pace, report
            )
        elif readable:
            self.crd = await migration.run(self.cluster, self.crd, job, mover, self.pace, report)
            assert report.tally is not None
            report.error = None
            # Clients wrote on since the survey, and the webhook may have died.
            late = [o for o in self._obstacles(report.tally, keep) if o.kind not in forced]
            if late:
                self._refuse(late)
                return
        if not choices.dry_run:
            remove = versions.conversion_change({"strategy": "None"})
            unserve = versions.version_changes(self.crd, unserve=others)
            await self._change([*unserve, remove], {marks.REPLACED: None})
        stop = f"stop serving {', '.join(v for v in parsed.served if v != keep)}"
        if len(parsed.served) > 1 and stop not in report.changes:
            report.changes.append(stop)
        report.changes.append("remove the webhook")

    async def _change(
        self, operations: list[JsonObject], annotations: dict[str, str | None]
    ) -> None:
        self.crd = await versions.change(self.cluster, self.crd, operations, annotations)

    async def _survey(self, job: Job, mover: Mover) -> Tally | str:
        """A dry run of the job, or why the objects cannot even be listed."""
        try:
            # One object shows a silent webhook sooner than a page does.
            path = crds.objects_path(self.crd, job.version)
            await self.cluster.get(path, params={"limit": 1, **CALL})
        except ApiError as error:
            if error.status == 504:
                return error.message
        try:
            return await Pass(self.cluster, self.crd, job, mover, self.pace).run(
                f"{self.report.crd}: looking"
            )
        except ApiError as error:
            if is_denial(error):
                raise
            return error.message

    def _obstacles(self, found: Tally | str, keep: str) -> list[Obstacle]:
        return list(obstacles(found, self.crd["status"]["storedVersions"], keep))

    def _allowed(self, found: list[Obstacle]) -> bool:
        """Refuse in the report, unless --force is given: then say there what it costs."""
        if self.choices.force:
            self.report.warnings += [
                f"Forced, though {o.reason}. The cost: {o.cost}." for o in found
            ]
        elif found:
            self._refuse(found)
        return self.choices.force or not found

    def _refuse(self, found: list[Obstacle]) -> None:
        self.report.error = "the webhook stays, since " + " Also, ".join(
            f"{o.reason}. Fix: {o.fix}. With --force, {o.cost}." for o in found
        )
