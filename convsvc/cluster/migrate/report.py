"""The reports of `migrate` and `unwire`, for people and as JSON."""

from collections.abc import Iterator

from convsvc.cluster.migrate.command import Report
from convsvc.cluster.migrate.rewrite import Tally
from convsvc.kube.values import JsonObject

# A screenful; `-o json` has them all.
_LISTED = 20


def as_json(report: Report) -> JsonObject:
    """The report with every object that it names."""
    tally = report.tally or Tally()
    return {
        "crd": report.crd,
        "dryRun": report.dry_run,
        "done": report.error is None,
        "error": report.error,
        "version": report.version,
        "changes": report.changes,
        "warnings": report.warnings,
        "objects": tally.objects,
        "rewritten": tally.rewritten,
        "managedFieldsMoved": tally.owners_moved,
        "managedFieldsGuessed": sorted(tally.owners_guessed),
        "ownedWithoutCounterpart": dict(sorted(tally.without_counterpart.items())),
        "stashStripped": tally.stash_stripped,
        "stashed": dict(sorted(tally.stashed.items())),
        "quarantined": sorted(tally.quarantined),
        "failed": dict(sorted(tally.failed.items())),
    }


def as_lines(report: Report) -> Iterator[str]:
    """The report but for its error, which belongs on standard error."""
    tally, would = report.tally, "would be " if report.dry_run else ""
    yield f"{report.crd}{' (dry run)' if report.dry_run else ''}"
    if tally:
        counts = {
            f"{would}rewritten as {report.version}": tally.rewritten,
            f"with managedFields {would}moved": tally.owners_moved,
            f"with stashed data {would}deleted": tally.stash_stripped,
        }
        yield "  " + ", ".join(
            [f"{tally.objects} object(s)", *(f"{n} {what}" for what, n in counts.items() if n)]
        )
        yield from _listed("Failed", [f"{name}: {why}" for name, why in tally.failed.items()])
        yield from _listed("Quarantined", tally.quarantined)
        yield from _listed(
            "Data in a stash",
            [f"{name}: {', '.join(paths)}" for name, paths in tally.stashed.items()],
        )
        yield from _listed(
            "Owners matched by field name, as the webhook gave no answer", tally.owners_guessed
        )
        yield from _listed(
            f"Owned fields that have no counterpart in {report.version}",
            [f"{path} ({count} object(s))" for path, count in tally.without_counterpart.items()],
        )
    yield from (f"  {'To do' if report.dry_run else 'Done'}: {change}" for change in report.changes)
    yield from (f"  {warning}" for warning in report.warnings)


def _listed(title: str, lines: list[str]) -> Iterator[str]:
    if lines:
        yield f"  {title}:"
    yield from (f"    {line}" for line in sorted(lines)[:_LISTED])
    if len(lines) > _LISTED:
        yield f"    and {len(lines) - _LISTED} more; -o json lists them all"
