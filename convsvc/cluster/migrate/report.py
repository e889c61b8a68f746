"""The report of `migrate` and `unwire`, as text and as JSON."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from convsvc.cluster.migrate.rewrite import RewriteCounts
from convsvc.errors import render
from convsvc.kube.values import JsonObject
from convsvc.text import counted

# Lines under one heading: a screenful.
_MOST_LISTED = 20


@dataclass
class MigrationReport:
    """What was done to one CRD, or in a dry run would be."""

    crd: str
    dry_run: bool
    # The version that objects are stored in afterwards.
    version: str | None = None
    counts: RewriteCounts | None = None
    # The changes to the CRD itself.
    changes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Why the command did not finish, with the fix.
    error: str | None = None

    def as_json(self) -> JsonObject:
        counts = self.counts or RewriteCounts()
        return {
            "crd": self.crd,
            "dryRun": self.dry_run,
            "done": self.error is None,
            "error": self.error,
            "version": self.version,
            "changes": self.changes,
            "warnings": self.warnings,
            "objects": counts.objects,
            "rewritten": counts.rewritten,
            "managedFieldsMoved": counts.owners_moved,
            "managedFieldsGuessed": sorted(counts.owners_guessed),
            "ownedWithoutCounterpart": dict(sorted(counts.without_counterpart.items())),
            "stashStripped": counts.stash_stripped,
            "stashed": dict(sorted(counts.stashed.items())),
            "quarantined": sorted(counts.quarantined),
            "failed": dict(sorted(counts.failed.items())),
        }

    def as_lines(self) -> Iterator[str]:
        """Yield the report without its error, which belongs on standard error."""
        yield f"{self.crd}{' (dry run)' if self.dry_run else ''}"
        if self.counts:
            yield from self._objects(self.counts)
        yield from (f"  {'To do' if self.dry_run else 'Done'}: {each}" for each in self.changes)
        yield from (f"  {warning}" for warning in self.warnings)

    def _objects(self, counts: RewriteCounts) -> Iterator[str]:
        would = "would be " if self.dry_run else ""
        done = {
            f"{would}rewritten as {self.version}": counts.rewritten,
            f"with managedFields {would}moved": counts.owners_moved,
            f"with stashed data {would}deleted": counts.stash_stripped,
        }
        parts = [f"{number:,} {what}" for what, number in done.items() if number]
        yield "  " + ", ".join([counted(counts.objects, "object"), *parts])
        lists = {
            "Failed": [f"{name}: {why}" for name, why in counts.failed.items()],
            "Quarantined": counts.quarantined,
            "Data in a stash": [f"{name}: {', '.join(at)}" for name, at in counts.stashed.items()],
            "Owners matched by field name, as the webhook gave no answer": counts.owners_guessed,
            f"Owned fields that have no counterpart in {self.version}": [
                f"{path} ({counted(n, 'object')})" for path, n in counts.without_counterpart.items()
            ],
        }
        for title, lines in lists.items():
            if lines:
                yield f"  {title}:"
            yield from (f"    {line}" for line in sorted(lines)[:_MOST_LISTED])
            if len(lines) > _MOST_LISTED:
                yield f"    and {len(lines) - _MOST_LISTED:,} more; -o json lists them all"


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
    fix = "resolve each error listed above (convsvc doctor examines the webhook)"
    return render(problem, f"{fix}, then run this again")
