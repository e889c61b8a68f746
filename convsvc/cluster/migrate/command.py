"""`convsvc migrate`: every object into the storage version, and old versions out of use."""

from collections.abc import Iterator

from convsvc.cluster.client import Cluster
from convsvc.cluster.crds import find_crd
from convsvc.cluster.migrate import steps, versions
from convsvc.cluster.migrate.migration import Migration, MigrationRun, hidden_storage, patch_command
from convsvc.cluster.migrate.options import MigrationOptions, PassMode, RewriteOptions
from convsvc.cluster.migrate.report import MigrationReport
from convsvc.errors import ConvsvcError, UsageError
from convsvc.kube.crd import Crd, oldest_first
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
    staying = [version for version in crd.served if version not in retire]
    if not staying:
        raise UsageError(f"{crd.name} would be left with no served version")
    # The newest of the most stable versions, since an alpha version is no place to store objects.
    best = min(reversed(oldest_first(staying)), key=lambda v: ("alpha" in v, "beta" in v))
    target = crd.storage if crd.storage in staying else best
    unmet = list(_preconditions(crd, target, retire, flags))
    if unmet and not flags.dry_run:
        raise ConvsvcError(f"{crd.name}: {unmet[0].problem}", fix=unmet[0].fix)

    migration = Migration(MigrationRun(cluster, flags), crd)
    migration.going = going = frozenset(retire).difference(gone)
    report, force = migration.report, flags.force
    report.version = target
    report.warnings += [f"The CRD has no version {v}, so only stashes are changed." for v in gone]
    if force and (hidden := hidden_storage(crd, target, flags.where)):
        report.warnings.append(f"Forced, though {hidden.problem}.")
    options = RewriteOptions(
        target, frozenset(retire), rewrite=True, guess_owners=force, write_unchecked=force
    )
    await _run(migration, options, str(unmet[0]) if unmet else None)
    if report.counts and report.counts.stashed and not report.error:
        report.warnings.append(_STASH_KEPT if flags.drop_stash else _STASH_HARMLESS)
    command = ["convsvc", "migrate", crd.name, *(f"--retire={v}" for v in dict.fromkeys(retire))]
    if crd.webhook and crd.storage != target:
        again = "repeat this dry run at once, since only now can it show a changed value"
        unmet.append(ConvsvcError(f"{again}; if it does, store {crd.storage} again"))
    report.steps = steps.before_running(report, flags, command, unmet)
    if going:
        report.steps += steps.after_migrate(going, target)
    return report


async def _run(migration: Migration, options: RewriteOptions, refusal: str | None) -> None:
    report, dry_run = migration.report, migration.flags.dry_run
    found = await migration.scan(options, PassMode.DRY_RUN if dry_run else PassMode.PLAN)
    await migration.find_dependents(options.version)
    # An object that fails by itself holds up only `storedVersions`, and the others are rewritten.
    unseen = steps.why_incomplete(found, steps.NOTHING_CHANGED) if found.gave_up else None
    unsafe = steps.why_unsafe(found, steps.NOTHING_CHANGED)
    report.error = unsafe or refusal or unseen or migration.why_still_needed()
    if not report.error:
        if not dry_run:
            await versions.return_fields(migration.cluster, migration.crd)
        await migration.retire(options, found)


def _preconditions(
    crd: Crd, target: str, retire: list[str], flags: MigrationOptions
) -> Iterator[ConvsvcError]:
    """Yield what must change in the CRD before a run, in the order in which to change it."""
    if not (flags.force or crd.webhook or not crd.prunes):
        misfits = (
            (v, p) for v in crd.stored for p, _ in losses(crd.schemas[v], crd.schemas[target])
        )
        if first := next(misfits, None):
            misfit = (
                f"{format_path(first[1]) or 'the top level'} of {first[0]} does not fit {target}"
            )
            problem = f"it has no conversion webhook, and {misfit}: a rewrite would destroy it"
            yield ConvsvcError(
                problem, fix="run convsvc wire first, or accept the loss with --force"
            )
    if not flags.force and (hidden := hidden_storage(crd, target, flags.where)):
        yield hidden
    if crd.storage != target:
        why = "cannot be retired" if crd.storage in retire else "is not served"
        run = patch_command(crd, crd.patch(storage=target), flags.where)
        fix = f"give {target} storage: true in the CRD's manifest and apply it, or run `{run}`"
        yield ConvsvcError(f"{crd.storage} is the storage version, and {why}", fix=fix)
