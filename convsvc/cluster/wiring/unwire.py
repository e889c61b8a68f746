"""`convsvc unwire`: taking the webhook off a CRD without losing a field or blocking a delete."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from convsvc.cluster.annotations import REPLACED, Replaced, Unwired
from convsvc.cluster.causes import Cause, classify, is_denial
from convsvc.cluster.client import Cluster, retry
from convsvc.cluster.crds import update
from convsvc.cluster.errors import ApiError, ClusterError
from convsvc.cluster.migrate import versions
from convsvc.cluster.migrate.command import Migration
from convsvc.cluster.migrate.options import OBJECT_TIMEOUT, MigrationOptions
from convsvc.cluster.migrate.report import MigrationReport, why_incomplete
from convsvc.cluster.migrate.rewrite import RewriteCounts, RewriteOptions
from convsvc.cluster.probe import CanaryFailed, probe, temporary_canary
from convsvc.errors import UsageError, render
from convsvc.kube.crd import Crd, ca_bundle_of, target_of
from convsvc.kube.values import JsonObject
from convsvc.text import counted
from convsvc.tls.issue import read_certificates

# Seconds between tries while a new CRD is not served yet, which takes 6 s with several API servers.
_UNSERVED_PAUSES = (0.2,) * 150


class Obstacle(NamedTuple):
    """A reason to refuse, how to remove it, and what going on with --force costs."""

    # --force covers only the kinds that were found before anything was changed.
    kind: str
    problem: str
    fix: str
    cost: str


async def unwire(
    cluster: Cluster, crd: Crd, keep: str | None, flags: MigrationOptions
) -> MigrationReport:
    """Put back the webhook that `wire` replaced, or else leave one version and no webhook."""
    unwiring = _Unwiring(cluster, crd, flags)
    report = unwiring.report
    if crd.webhook is None:
        report.warnings.append("It has no conversion webhook, so there is nothing to do.")
        return report
    former = Replaced.read(crd)
    if former and crd.served and target_of(former.conversion):
        if cause := await why_unreachable(cluster, former.conversion):
            report.warnings.append(f"The webhook that wire replaced does not answer ({cause}).")
        elif await unwiring.restore(former):
            return report
    try:
        keep = kept_version(crd, keep)
    except UsageError as error:
        raise UsageError(" ".join([*report.warnings, error.problem]), fix=error.fix) from None
    await unwiring.keep_one(keep)
    return report


def kept_version(crd: Crd, keep: str | None) -> str:
    served = ", ".join(crd.served) or "no version"
    if keep is None and len(crd.served) == 1:
        return crd.served[0]
    if keep is None:
        problem = f"{crd.name} serves {served}, and without a webhook only one can stay"
        fix = "name the one that its controller and clients use"
        raise UsageError(problem, fix=f"{fix}, as in --keep {crd.storage} (the storage version)")
    if keep not in crd.served:
        raise UsageError(f"--keep {keep}: {crd.name} serves {served}")
    return keep


class _Unwiring(Migration):
    async def restore(self, former: Replaced) -> bool:
        """Hand the CRD back, or refuse to. Return False if the former webhook cannot convert it."""
        report, flags = self.report, self.flags
        # The former webhook knows nothing of a stash, so no client would see its data.
        # An object has the stash of the version that it is stored in, and that may be any of these.
        for version in [v for v in self.crd.served if v in self.crd.stored] or self.crd.served[:1]:
            options = RewriteOptions(version, unwiring=True)
            found = await self._scan(options)
            if isinstance(found, str):
                report.warnings.append(f"Its objects' stashes could not be searched: {found}")
            elif found.stashed and not self._allowed([_stranded(found)]):
                return True
        if not flags.dry_run:
            if failure := await hand_back(self.cluster, self.crd, former, flags.settle):
                warning = f"The webhook that wire replaced does not convert: {failure}."
                report.warnings.append(warning)
                return False
            if flags.drop_stash:
                report.counts = await self.rewrite(options, "deleting stashes")
                report.error = why_incomplete(report.counts) if report.counts.failed else None
        report.changes.append("put back the webhook that wire replaced; every version stays served")
        return True

    async def keep_one(self, keep: str) -> None:
        """Retire every version but `keep`, and only then remove the webhook."""
        crd, report, flags = self.crd, self.report, self.flags
        report.version = keep
        others, rewrite = frozenset(crd.schemas) - {keep}, crd.stored != (keep,)
        options = RewriteOptions(keep, others, rewrite, unwiring=True, guess_owners=flags.force)
        # Change nothing until a dry run has passed. With the webhook dead, a new storage version
        # would make the objects impossible even to delete.
        found = await self._scan(options)
        known = list(_obstacles(found, crd, keep))
        if not self._allowed(known):
            return
        forced = {obstacle.kind for obstacle in known}
        options = replace(options, guess_owners="guessed" in forced)
        if crd.storage != keep:
            report.changes.append(f"make {keep} the storage version")
        if not flags.dry_run:
            self.crd = await versions.change(
                self.cluster, crd, lambda now: now.patch(storage=keep, annotations=_unwired(now))
            )
        if isinstance(found, RewriteCounts) and not found.gave_up:
            if flags.dry_run:
                await self.finish(options, found)
            else:
                counts, report.error = await self.run(options), None
                # Clients have written since the dry run, and the webhook may have died.
                now_known = _obstacles(counts, self.crd, keep)
                if late := [obstacle for obstacle in now_known if obstacle.kind not in forced]:
                    return self._refuse(late)
        if not flags.dry_run:
            await versions.change(self.cluster, self.crd, lambda now: _without_webhook(now, others))
        stop = f"stop serving {', '.join(v for v in crd.served if v != keep)}"
        if len(crd.served) > 1 and stop not in report.changes:
            report.changes.append(stop)
        report.changes.append("remove the webhook")

    async def _scan(self, options: RewriteOptions) -> RewriteCounts | str:
        """Return the counts of a dry run over all objects, or why they cannot even be listed."""
        self.report.counts = None
        try:
            # A list of one object shows a silent webhook sooner than a full page does.
            await self.cluster.first(self.crd.objects_path(options.version), OBJECT_TIMEOUT)
        except ApiError as error:
            if error.status == 504:
                return error.message
        try:
            self.report.counts = await self.rewrite(replace(options, dry_run=True), "looking")
        except ApiError as error:
            if is_denial(error):
                raise
            return error.message
        return self.report.counts

    def _allowed(self, obstacles: list[Obstacle]) -> bool:
        """Tell whether to go on. The report gets the refusal, or with --force the cost."""
        if self.flags.force:
            costs = (f"Forced, though {each.problem}. The cost: {each.cost}." for each in obstacles)
            self.report.warnings += costs
        elif obstacles:
            self._refuse(obstacles)
        return self.flags.force or not obstacles

    def _refuse(self, obstacles: list[Obstacle]) -> None:
        reasons = (f"{render(o.problem, o.fix)} With --force, {o.cost}." for o in obstacles)
        self.report.error = f"the webhook stays, since {' Also, '.join(reasons)}"


def _without_webhook(crd: Crd, retired: frozenset[str]) -> list[JsonObject]:
    served = dict.fromkeys(retired, False)
    return crd.patch(served=served, conversion={"strategy": "None"}, annotations={REPLACED: None})


def _unwired(crd: Crd) -> dict[str, str]:
    """Return the annotation that keeps `serve --wire` off, unless an unfinished run has set it."""
    record = Unwired(served=list(crd.served), storage=crd.storage)
    earlier = Unwired.read(crd)
    return {} if earlier and not earlier.restored else record.as_annotation()


def _obstacles(found: RewriteCounts | str, crd: Crd, keep: str) -> Iterator[Obstacle]:
    """Yield the reasons not to keep `keep` alone, from a pass's counts or its error."""
    others = [version for version in crd.stored if version != keep]
    fix = "get the webhook to answer (convsvc doctor names the cause)"
    if len(crd.stored) == 1 and others:
        fix += f", or use --keep {others[0]}, which objects are stored in"
    pruned = (
        f"an object that is stored as {' or '.join(others)} reads without the fields that "
        f"differ in {keep}, and its next write destroys them (until then, convsvc wire brings "
        "them back)"
    )
    guessed = "the owners of moved fields are guessed by name, or lost"
    if isinstance(found, str):
        cost = pruned if others else "managedFields and stashes stay as they are"
        yield Obstacle("unlisted", f"its objects cannot be listed as {keep}: {found}", fix, cost)
        return
    if found.failed:
        objects, first = counted(len(found.failed), "object"), next(iter(found.failed.values()))
        problem = f"{objects} cannot be moved to {keep}, the first with this error: {first}"
        cost = f"{pruned}; {guessed}" if others else guessed
        yield Obstacle("failed", problem, f"resolve each object's error, or {fix}", cost)
    if found.owners_guessed:
        yield Obstacle("guessed", "the webhook does not answer", fix, guessed)
    if found.quarantined:
        problem = f"quarantine holds {counted(len(found.quarantined), 'object')}"
        cost = "a quarantined object " + (
            f"is not rewritten, and {pruned}" if others else "lacks the fields that did not convert"
        )
        yield Obstacle("quarantined", problem, "correct or delete each quarantined object", cost)
    if found.stashed:
        yield _stranded(found)


def _stranded(found: RewriteCounts) -> Obstacle:
    return Obstacle(
        "stashed",
        f"the stash annotations of {counted(len(found.stashed), 'object')} hold fields, which "
        "clients cannot read without this webhook",
        "remove those fields, keep the version that has them, or delete them with --drop-stash",
        "they stay in the annotations, where no client sees them until convsvc wire is run again",
    )


async def why_unreachable(cluster: Cluster, conversion: JsonObject) -> str | None:
    """Say why the API server cannot reach this webhook, or return None if it can.

    A temporary canary finds out, so that the real CRD never points at a dead webhook.
    """
    bundle = ca_bundle_of(conversion)
    if bundle and not read_certificates(bundle):  # The canary would never be established.
        return "its caBundle is a placeholder"
    async with temporary_canary(cluster, conversion) as group:
        try:
            await retry(lambda: probe(cluster, group), lambda e: e.status == 404, _UNSERVED_PAUSES)
        except CanaryFailed as failure:
            # Another program cannot convert a canary, but any answer shows that the call arrived.
            if failure.cause not in (Cause.FAILED, Cause.WRONG_ANSWER):
                return str(failure.cause).replace("_", " ")
    return None


async def hand_back(cluster: Cluster, crd: Crd, former: Replaced, settle: float) -> str | None:
    """Put the former webhook back. If it cannot convert an object, undo that and say why."""
    sample, target = await _any_object(cluster, crd), target_of(former.conversion)
    # `served` is what a later `wire` serves again. Only an unfinished `unwire` has unserved any.
    served = earlier.served if (earlier := Unwired.read(crd)) else []
    record = Unwired(served=served, storage=crd.storage, restored=str(target))
    notes = former.annotations | {REPLACED: None} | record.as_annotation()

    def switch(now: Crd) -> list[JsonObject]:
        return now.patch(conversion=former.conversion, annotations=notes)

    def undo(now: Crd) -> list[JsonObject]:
        before = {key: crd.annotations.get(key) for key in notes}
        switched = now.webhook == target
        return now.patch(conversion=crd.conversion, annotations=before) if switched else []

    try:
        await versions.change(cluster, crd, switch)
        failure = await _why_unreadable(cluster, crd, sample, settle) if sample else None
    except (asyncio.CancelledError, ClusterError):
        # Left in place, the untested webhook would pass for a working one in a second run.
        await update(cluster, crd.name, undo, manager=versions.MANAGER)
        raise
    if failure:
        await update(cluster, crd.name, undo, manager=versions.MANAGER)
        await asyncio.sleep(settle)
    return failure


async def _why_unreadable(cluster: Cluster, crd: Crd, obj: JsonObject, settle: float) -> str | None:
    await asyncio.sleep(settle)
    try:
        for version in crd.served:
            await cluster.get(crd.path_of(obj, version), params=OBJECT_TIMEOUT)
    except ApiError as error:
        if classify(error):
            return error.message
    return None


async def _any_object(cluster: Cluster, crd: Crd) -> JsonObject | None:
    """Return one object, read through whichever version still works."""
    for version in crd.served:
        try:
            return await cluster.first(crd.objects_path(version), OBJECT_TIMEOUT)
        except ApiError as error:
            if is_denial(error):
                raise
    return None
