"""`convsvc unwire`: taking the webhook off a CRD without losing a field or blocking a delete."""

import asyncio
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from convsvc.cluster.annotations import REPLACED, UNWIRED, Replaced, Unwired
from convsvc.cluster.causes import is_denial
from convsvc.cluster.errors import ApiError
from convsvc.cluster.migrate import steps, versions
from convsvc.cluster.migrate.counts import RewriteCounts
from convsvc.cluster.migrate.migration import Migration, MigrationRun, hidden_storage
from convsvc.cluster.migrate.options import OBJECT_TIMEOUT, ClusterChoice, PassMode, RewriteOptions
from convsvc.cluster.migrate.report import MigrationReport
from convsvc.cluster.probe import Unproven
from convsvc.cluster.wiring.hand_back import confirm, hand_back, losses, reachable
from convsvc.errors import ConvsvcError, UsageError, render
from convsvc.kube.crd import Crd, name_of, target_of
from convsvc.kube.values import JsonObject
from convsvc.text import counted

_WEBHOOK_STAYS = "the webhook stays"


class Obstacle(NamedTuple):
    """A reason to refuse, how to remove it, and what going on with --force costs."""

    kind: str
    problem: str
    fix: str
    cost: str
    # The objects that it leaves behind, which the report lists.
    objects: Collection[str] = ()


async def unwire(run: MigrationRun, crd: Crd, keep: str | None) -> MigrationReport:
    """Put back the webhook that `wire` replaced, or else leave one version and no webhook."""
    unwiring = _Unwiring(run, crd)
    report = unwiring.report
    if crd.webhook is None:
        report.warnings.append("It has no conversion webhook, so there is nothing to do.")
        return report
    former = Replaced.read(crd)
    if former and crd.served and target_of(former.conversion):
        found = await reachable(run.impatient, former, run.flags.former_ca)
        if isinstance(found, str):
            report.warnings.append(f"The webhook that wire replaced does not answer ({found}).")
        elif await unwiring.restore(found):
            return report
    try:
        keep = kept_version(crd, keep)
    except UsageError as error:
        raise UsageError(" ".join([*report.warnings, error.problem]), fix=error.fix) from None
    await unwiring.keep_one(keep)
    command = ["convsvc", "unwire", crd.name, f"--keep={keep}"]
    before = steps.before_running(report, run.flags, command, unwiring.unmet)
    report.steps = before + steps.after_unwire(keep)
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
    def __init__(self, run: MigrationRun, crd: Crd) -> None:
        super().__init__(run, crd)
        self._as_found = crd
        # The refusals that the report's lists do not cover, for its steps.
        self.unmet: list[ConvsvcError] = []
        # All that --force covers: the obstacles that were found before anything was changed.
        self._forced: dict[str, set[str]] = {}

    async def restore(self, former: Replaced) -> bool:
        """Hand the CRD back, or refuse to. Return False if the former webhook cannot convert it."""
        report, flags = self.report, self.flags
        # The former webhook knows nothing of a stash, so no client would see its data.
        # An object has the stash of the version that it is stored in, and that may be any of these.
        for version in [v for v in self.crd.served if v in self.crd.stored] or self.crd.served[:1]:
            options = RewriteOptions(version, unwiring=True, check_losses=False)
            found = await self._scan(options)
            if isinstance(found, str):
                # Behind a proxy, the reason is another webhook's message, which may quote values.
                report.warnings.append("Its objects cannot be listed, so no stash was looked for.")
            elif found.stashed and not self._allowed([_stranded(found)]):
                return True
        if flags.dry_run:
            report.warnings.append("Only a real run can compare the two webhooks on its objects.")
        else:
            may_stay = partial(self._loses_nothing, former)
            failure = await hand_back(self.run.impatient, self.crd, former, flags.settle, may_stay)
            if failure:
                warning = f"The webhook that wire replaced does not convert: {failure}."
                report.warnings.append(warning)
            if failure or report.error:
                return not failure
            if flags.drop_stash:
                version = self.crd.storage if self.crd.storage in self.crd.served else version
                counts = await self.rewrite(
                    RewriteOptions(version, unwiring=True), "deleting stashes"
                )
                failure = steps.why_incomplete(counts) if counts.failed else None
                report.error = steps.why_unsafe(counts, "stashes are left") or failure
            await confirm(self.cluster, self.crd)
        report.changes.append("put back the webhook that wire replaced; every version stays served")
        return True

    async def _loses_nothing(self, former: Replaced) -> bool:
        try:
            reasons = await losses(self.run.impatient, self.crd, former, self.flags)
        except Unproven as error:  # Then only the former webhook can make the CRD work again.
            warning = f"The webhooks were not compared, as convsvc is away: {error.problem}."
            self.report.warnings.append(warning)
            return True
        cost = "a field that the former webhook does not get is lost at the object's next write"
        obstacles = (Obstacle("compared", r.problem, r.fix or "try again", cost) for r in reasons)
        return self._allowed(list(obstacles))

    async def keep_one(self, keep: str) -> None:
        """Retire every version but `keep`, and only then remove the webhook."""
        crd, report, flags = self.crd, self.report, self.flags
        report.version, self.going = keep, frozenset(crd.served) - {keep}
        others, rewrite = frozenset(crd.schemas) - {keep}, crd.stored != (keep,)
        options = RewriteOptions(keep, others, rewrite, unwiring=True)
        options = replace(options, guess_owners=flags.force, write_unchecked=flags.force)
        # Change nothing until a dry run has passed. With the webhook dead, a new storage version
        # would make the objects impossible even to delete.
        found = await self._scan(options)
        await self.find_dependents(keep)
        known = list(_obstacles(found, crd, keep, flags.where))
        if not await self._may_go_on(found, known):
            return
        forced = self._forced = {obstacle.kind: {*obstacle.objects} for obstacle in known}
        options = replace(
            options, guess_owners="guessed" in forced, write_unchecked="unchecked" in forced
        )
        listed = found if isinstance(found, RewriteCounts) and not found.gave_up else None
        if not flags.dry_run and not await self._switch_storage(options, bool(listed)):
            return
        if crd.storage != keep:
            report.changes.append(f"make {keep} the storage version")
        if listed:
            counts, report.error = await self.retire(options, listed), None
            # Clients have written since the dry run, and the webhook may have died.
            if not await self._may_still_go_on(counts):
                return
        if not flags.dry_run:
            await versions.change(self.cluster, self.crd, lambda now: _without_webhook(now, others))
        stop = f"stop serving {', '.join(v for v in crd.served if v != keep)}"
        if len(crd.served) > 1 and stop not in report.changes:
            report.changes.append(stop)
        report.changes.append("remove the webhook")

    async def _may_go_on(self, found: RewriteCounts | str, obstacles: list[Obstacle]) -> bool:
        """Refuse a loss even with --force, and else what no flag allows."""
        if isinstance(found, RewriteCounts) and found.lost:
            self.report.error = steps.why_unsafe(found, _WEBHOOK_STAYS)
            if not self.flags.dry_run:
                await self._switch_back()
        elif self._allowed(obstacles) and (needed := self.why_still_needed()):
            self.report.error = f"{_WEBHOOK_STAYS}, since {needed}"
        return not self.report.error

    async def _may_still_go_on(self, counts: RewriteCounts) -> bool:
        late = [
            each
            for each in _obstacles(counts, self.crd, str(self.report.version), self.flags.where)
            if each.kind not in self._forced or not self._forced[each.kind].issuperset(each.objects)
        ]
        if late and not counts.lost:
            self._refuse(late)
            return False
        return await self._may_go_on(counts, [])

    async def _switch_storage(self, options: RewriteOptions, check: bool) -> bool:
        """Store the version that stays. Undo that unless each object's round trip is then exact.

        Only now can a dry run show a value that the webhook changes, as opposed to one it drops.
        """
        before, keep = self.crd, options.version
        check = check and before.storage != keep
        start = await self._revision(keep) if check else 0
        self.crd = await versions.change(
            self.cluster, before, lambda now: now.patch(storage=keep, annotations=_unwired(now))
        )
        if not check:
            return True
        try:
            found = await self.scan(options, PassMode.LOSSES)
            if not found.lost and await self._may_still_go_on(found):
                return True
        except (asyncio.CancelledError, ApiError):
            await self._switch_back()
            raise
        self.report.error = steps.why_unsafe(found, _WEBHOOK_STAYS) or self.report.error
        await self._switch_back()
        await self.wait_for_storage(settle=True)
        if written := await self._written_since(start, keep):
            self.report.warnings.append(
                f"Objects were written while {keep} was the storage version for this check, so it "
                f"stays in storedVersions. Check the values of {', '.join(written)}."
            )
        else:
            self.crd = await versions.trim_stored_versions(self.cluster, self.crd, before.stored)
        return False

    async def _switch_back(self) -> None:
        """Undo the change of the storage version, by this run or by one that was killed."""
        found, record = self._as_found, Unwired.read(self._as_found)
        storage, note = found.storage, found.annotations.get(UNWIRED)
        unfinished = record and not record.restored and tuple(record.served) == found.served
        if record and unfinished and record.storage != storage == self.report.version:
            storage, note = record.storage, None
        if storage != self.crd.storage and (storage != found.storage or self.report.changes):
            self.report.changes.append(f"make {storage} the storage version again")
        self.crd = await versions.change(
            self.cluster,
            self.crd,
            lambda now: now.patch(storage=storage, annotations={UNWIRED: note}),
        )

    async def _revision(self, version: str) -> int:
        """Return etcd's revision, which is what the resourceVersion of a CRD's objects counts."""
        page = await self.cluster.get(self.crd.objects_path(version), {"limit": 1})
        return int(page["metadata"]["resourceVersion"])

    async def _written_since(self, revision: int, version: str) -> list[str]:
        path, query = self.crd.objects_path(version), {"limit": self.flags.page_size}
        return [
            name_of(obj)
            async for page in self.cluster.pages(path, query, metadata_only=True)
            for obj in page["items"]
            if int(obj["metadata"]["resourceVersion"]) > revision
        ]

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
            return await self.scan(options, PassMode.DRY_RUN)
        except ApiError as error:
            if is_denial(error):
                raise
            return error.message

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
        self.report.error = f"{_WEBHOOK_STAYS}, since {' Also, '.join(reasons)}"
        self.unmet = [ConvsvcError(o.problem, fix=o.fix) for o in obstacles if not o.objects]


def _without_webhook(crd: Crd, retired: frozenset[str]) -> list[JsonObject]:
    served = dict.fromkeys(retired, False)
    # The chart's policy admits this change only from a CRD that then has the annotation.
    notes = {REPLACED: None, **_unwired(crd)}
    return crd.patch(served=served, conversion={"strategy": "None"}, annotations=notes)


def _unwired(crd: Crd) -> dict[str, str]:
    """Return the annotation that keeps `serve --wire` off, unless an unfinished run has set it."""
    record = Unwired(served=list(crd.served), storage=crd.storage)
    earlier = Unwired.read(crd)
    return {} if earlier and not earlier.restored else record.as_annotation()


def _obstacles(
    found: RewriteCounts | str, crd: Crd, keep: str, where: ClusterChoice
) -> Iterator[Obstacle]:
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
    unknown = "a field that the webhook drops is lost"
    if hidden := hidden_storage(crd, keep, where):
        yield Obstacle("hidden", hidden.problem, str(hidden.fix), unknown)
    if isinstance(found, str):
        cost = pruned if others else "managedFields and stashes stay as they are"
        yield Obstacle("unlisted", f"its objects cannot be listed as {keep}: {found}", fix, cost)
        return
    if found.failed:
        objects, first = counted(len(found.failed), "object"), next(iter(found.failed.values()))
        problem = f"{objects} cannot be moved to {keep}, the first with this error: {first}"
        cost = f"{pruned}; {guessed}" if others else guessed
        yield Obstacle(
            "failed", problem, f"resolve each object's error, or {fix}", cost, found.failed
        )
        if found.gave_up:
            yield Obstacle("untried", "the remaining objects were not tried", fix, cost)
    if found.unchecked:
        problem = f"no dry run shows that {counted(len(found.unchecked), 'object')} lose nothing"
        yield Obstacle("unchecked", problem, fix, unknown)
    if found.owners_guessed:
        yield Obstacle("guessed", "the webhook does not answer", fix, guessed)
    if found.quarantined:
        problem = f"quarantine holds {counted(len(found.quarantined), 'object')}"
        cost = "a quarantined object " + (
            f"is not rewritten, and {pruned}" if others else "lacks the fields that did not convert"
        )
        fix = "correct or delete each quarantined object"
        yield Obstacle("quarantined", problem, fix, cost, found.quarantined)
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
