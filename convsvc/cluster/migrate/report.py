"""The report of `migrate` and `unwire`, as text and as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from convsvc.cluster.migrate.counts import RewriteCounts
from convsvc.cluster.migrate.dependents.dependent import Dependent
from convsvc.kube.values import JsonObject
from convsvc.text import counted, sentence

# Entries under one heading: a screenful.
_MOST_LISTED = 20
# What can be done to an object, by its key in the JSON. The first gap is for "would be".
_DONE = {
    "rewritten": "{}rewritten as {}",
    "managedFieldsMoved": "with managedFields {}moved",
    "lastAppliedMoved": "with last-applied {}moved",
    "ownerReferencesMoved": "with ownerReferences {}moved",
    "stashesUpgraded": "with a stash {}upgraded",
    "spellingsDropped": "with stashed spellings {}deleted",
    "stashStripped": "with stashed data {}deleted",
}
_DEPENDENTS = {
    "admission": "Dependent admission rules",
    "helmRelease": "Dependent Helm releases",
    "lastApplied": "Dependent last-applied manifests",
    "ownerReference": "Dependent objects",
    "unchecked": "Not searched for dependents",
}


@dataclass
class MigrationReport:
    """What was done to one CRD, or in a dry run would be."""

    crd: str
    dry_run: bool
    # The version that objects are stored in afterwards.
    version: str | None = None
    counts: RewriteCounts | None = None
    # The dependents that are not among the CRD's own objects.
    elsewhere: list[Dependent] = field(default_factory=list)
    # The changes to the CRD itself.
    changes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # What is left for the user to do, in order.
    steps: list[str] = field(default_factory=list)
    # Why the command did not finish, with the fix.
    error: str | None = None

    @property
    def dependents(self) -> list[Dependent]:
        return sorted([*self.elsewhere, *(self.counts.dependents if self.counts else ())])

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
            "steps": self.steps,
            "objects": counts.objects,
            **{key: counts.done[key] for key in _DONE},
            "lost": dict(sorted(counts.lost.items())),
            "unchecked": dict(sorted(counts.unchecked.items())),
            "dependents": [dependent._asdict() for dependent in self.dependents],
            "managedFieldsGuessed": sorted(counts.owners_guessed),
            "ownedWithoutCounterpart": dict(sorted(counts.without_counterpart.items())),
            "stashed": dict(sorted(counts.stashed.items())),
            "stashFormat1": sorted(counts.format_1),
            "addedAnnotations": dict(sorted(counts.added_annotations.items())),
            "quarantined": sorted(counts.quarantined),
            "failed": dict(sorted(counts.failed.items())),
        }

    def as_lines(self) -> Iterator[str]:
        """Yield the report without its error, which belongs on standard error."""
        yield f"{self.crd}{' (dry run)' if self.dry_run else ''}"
        if self.counts:
            yield from self._objects(self.counts)
        for kind in dict.fromkeys(each.type for each in self.dependents):
            entries = [d for d in self.dependents if d.type == kind]
            lines = [(f"{d.name} {d.problem}", f"  {d.command}") for d in entries]
            yield from _section(_DEPENDENTS[kind], lines)
        yield from (f"  {'To do' if self.dry_run else 'Done'}: {each}" for each in self.changes)
        yield from (f"  {warning}" for warning in self.warnings)
        if self.steps:
            yield "  Next:"
        for number, step in enumerate(self.steps, 1):
            yield f"    {number}. {sentence(step)}"

    def _objects(self, counts: RewriteCounts) -> Iterator[str]:
        gaps = "would be " if self.dry_run else "", self.version
        parts = [
            f"{n:,} {text.format(*gaps)}" for k, text in _DONE.items() if (n := counts.done[k])
        ]
        yield "  " + ", ".join([counted(counts.objects, "object"), *parts])
        lists = {
            "Would be lost": [f"{name}: {', '.join(at)}" for name, at in counts.lost.items()],
            "Failed": [f"{name}: {why}" for name, why in counts.failed.items()],
            "Not shown to lose nothing": [f"{n}: {why}" for n, why in counts.unchecked.items()],
            "Quarantined": counts.quarantined,
            "Data in a stash": [f"{name}: {', '.join(at)}" for name, at in counts.stashed.items()],
            "Stashes that stay in format 1": counts.format_1,
            f"Annotations that the webhook adds in {self.version}, which may hold other versions' "
            "fields": _with_counts(counts.added_annotations),
            "Owners matched by field name, as the webhook gave no answer": counts.owners_guessed,
            f"Owned fields that have no counterpart in {self.version}": _with_counts(
                counts.without_counterpart
            ),
        }
        for title, lines in lists.items():
            yield from _section(title, [(line,) for line in sorted(lines)])


def _with_counts(objects: Counter[str]) -> list[str]:
    return [f"{name} ({counted(count, 'object')})" for name, count in objects.items()]


def _section(title: str, entries: Sequence[tuple[str, ...]]) -> Iterator[str]:
    if entries:
        yield f"  {title}:"
    yield from (f"    {line}" for entry in entries[:_MOST_LISTED] for line in entry)
    if len(entries) > _MOST_LISTED:
        yield f"    and {len(entries) - _MOST_LISTED:,} more; -o json lists them all"
