"""Why a run stops, and the steps that are left on the way to a retired version."""

import shlex
from collections.abc import Iterable, Sequence

from convsvc.cluster.migrate.counts import RewriteCounts
from convsvc.cluster.migrate.dependents.dependent import Dependent
from convsvc.cluster.migrate.options import MigrationOptions
from convsvc.cluster.migrate.report import MigrationReport
from convsvc.errors import ConvsvcError, render
from convsvc.kube.paths import format_path
from convsvc.text import counted, printable

NOTHING_CHANGED = "nothing was changed"
# Names within a sentence. The report has them all.
_MOST_NAMED = 5
_RESOLVE = "resolve each error listed above (convsvc doctor examines the webhook)"


def why_unsafe(counts: RewriteCounts, consequence: str) -> str | None:
    if not counts.lost:
        return None
    problem = f"the webhook would lose {_named(_lost_paths(counts))}"
    problem += f" of {counted(len(counts.lost), 'object')}, so {consequence}"
    return render(problem, _keep_fields(counts))


def why_incomplete(counts: RewriteCounts, consequence: str = "") -> str | None:
    """Say which objects a pass had to leave behind, and the fix; None if it left none."""
    problems = []
    if counts.failed:
        rest = ", the rest were not tried" if counts.gave_up else ""
        problems.append(f"{counted(len(counts.failed), 'object')} could not be rewritten{rest}")
    if counts.quarantined:
        problems.append(f"quarantine holds {counted(len(counts.quarantined), 'object')}")
    if not problems:
        return None
    problem = " and ".join(problems) + (f", so {consequence}" if consequence else "")
    return render(problem, f"{_RESOLVE}, then run this again")


def why_needed(dependents: Sequence[Dependent], going: Iterable[str]) -> str | None:
    if not dependents:
        return None
    known = sum(each.type != "unchecked" for each in dependents)
    problem = f"still has {counted(known, 'dependent')}" if known else "may still have dependents"
    fix = "run the command that is listed with each, or go on with --ignore-dependents"
    return render(f"{' or '.join(sorted(going)) or 'an old version'} {problem}", fix)


def before_running(
    report: MigrationReport,
    flags: MigrationOptions,
    command: list[str],
    unmet: Sequence[ConvsvcError] = (),
) -> list[str]:
    """Return the steps up to and including a run that succeeds; after one, what it has ignored."""
    counts, steps = report.counts or RewriteCounts(), []
    # This comes first, since any write loses those fields once the storage version has changed.
    if counts.lost:
        steps.append(_keep_fields(counts))
    steps += [error.fix or error.problem for error in unmet]
    if counts.failed or counts.quarantined:
        steps.append(_RESOLVE)
    pending = flags.dry_run or report.error
    if pending and counts.old_managers:
        managers = _named(map(printable, sorted(counts.old_managers)))
        steps.append(f"move clients and manifests to {report.version}; these may lag: {managers}")
    if report.dependents:
        steps.append("run the command that is listed with each dependent")
    if pending:
        given = {"--drop-stash": flags.drop_stash, "--force": flags.force}
        given["--ignore-dependents"] = flags.ignore_dependents
        accepted = [f"--accept-loss={format_path(path)}" for path in flags.accept_loss]
        line = shlex.join([*command, *accepted, *filter(given.get, given)])
        steps.append(f"run `{flags.where.added_to(line)}`")
    return steps


def after_migrate(going: Iterable[str], target: str) -> list[str]:
    old = " and ".join(sorted(going))
    return [f"remove {old} from the CRD's manifest, with {target} as storage, and apply it"]


def after_unwire(kept: str) -> list[str]:
    return [
        f"before the CRD's manifest is applied again, take the webhook out of it, and leave {kept} "
        "as its only served version and as storage"
    ]


def _lost_paths(counts: RewriteCounts) -> list[str]:
    return sorted({path for paths in counts.lost.values() for path in paths})


def _keep_fields(counts: RewriteCounts) -> str:
    paths = list(dict.fromkeys(path.partition(" ")[2] for path in _lost_paths(counts)))
    flags = shlex.join(f"--accept-loss={path}" for path in paths[:_MOST_NAMED])
    safe = " (no loss if it computes that from other fields)" if counts.inferred else ""
    fix = f"correct the webhook so that it keeps {_named(paths)}"
    return f"{fix}, or give that up{safe} with {flags}"


def _named(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
