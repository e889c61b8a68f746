"""All that a pass does to one object."""

import shlex
from dataclasses import dataclass

from convsvc.cluster.annotations import annotations_of
from convsvc.cluster.causes import is_denial
from convsvc.cluster.client import Cluster, is_conflict
from convsvc.cluster.errors import ApiError
from convsvc.cluster.influence import Influence
from convsvc.cluster.migrate.counts import RewriteCounts
from convsvc.cluster.migrate.dependents.dependent import Dependent
from convsvc.cluster.migrate.field_map import FieldMap
from convsvc.cluster.migrate.last_applied import LAST_APPLIED, last_applied, restate_manifest
from convsvc.cluster.migrate.loss_check import LossFinder
from convsvc.cluster.migrate.options import MigrationOptions, PassMode, RewriteOptions
from convsvc.cluster.migrate.ownership import MovedOwners, OwnershipMigrator
from convsvc.cluster.migrate.pacer import Pacer
from convsvc.cluster.migrate.stashes import StashCleaner
from convsvc.cluster.migrate.writer import MetadataWriter, ObjectFailedError
from convsvc.engine.stash.contents import has_format_1
from convsvc.engine.stash.format import QUARANTINE_LABEL
from convsvc.kube.crd import Crd, name_of, version_of
from convsvc.kube.values import JsonObject

# After any of these, a stash of format 1 is gone or was not worth a word.
_NO_FORMAT_1 = {"stashesUpgraded", "stashStripped", "spellingsDropped"}


@dataclass
class PassContext:
    """What the objects of one pass share."""

    cluster: Cluster
    crd: Crd
    flags: MigrationOptions
    options: RewriteOptions
    pacer: Pacer
    migrator: OwnershipMigrator
    influence: Influence
    counts: RewriteCounts

    def __post_init__(self) -> None:
        self.writer = MetadataWriter(self.cluster, self.crd)
        accepted = self.flags.accept_loss
        self.losses = LossFinder(self.cluster, self.crd, self.influence, self.migrator, accepted)
        self.stashes = StashCleaner(
            self.cluster, self.crd, self.options, self.influence, self.writer
        )


class ObjectRewrite:
    """The rewrite of one object, which is attempted again after each conflict."""

    def __init__(self, context: PassContext, listed: JsonObject) -> None:
        self._context, self._name = context, name_of(listed)
        self._as_listed = listed["metadata"]["resourceVersion"]
        # What was done, as keys of `RewriteCounts.done`.
        self.done: set[str] = set()
        # The added annotations that an earlier attempt has counted.
        self._noted: set[str] = set()

    async def attempt(self, obj: JsonObject) -> None:
        context, options, counts = self._context, self._context.options, self._context.counts
        if QUARANTINE_LABEL in obj["metadata"].get("labels", {}):
            # Written now, it would be stored without the fields that could not be converted.
            counts.quarantined.append(self._name)
            return
        # Any write since the list has stored the object in the storage version.
        written = obj["metadata"]["resourceVersion"] != self._as_listed
        in_place = written and context.crd.storage == options.version
        if options.check_losses and not in_place and not await self._is_safe(obj):
            return
        if options.mode is PassMode.LOSSES:
            return
        if options.mode is PassMode.WRITE:
            obj = await context.writer.return_fields(obj)
        obj = await self._with_format_2(obj)
        moved = await self._move_owners(obj)
        change: JsonObject = {"managedFields": moved.entries} if moved else {}
        doing = {"managedFieldsMoved"} if moved else set()
        if references := self._moved_references(obj):
            change["ownerReferences"] = references
            doing.add("ownerReferencesMoved")
        held = context.stashes.held(obj)
        notes = await context.stashes.deletion(obj, data=context.flags.drop_stash)
        if notes:
            doing.add("stashStripped" if held else "spellingsDropped")
        manifest, stuck = await self._moved_manifest(obj, moved)
        if manifest:
            notes[LAST_APPLIED] = manifest
            doing.add("lastAppliedMoved")
        if notes:
            change["annotations"] = notes
        if change or (options.rewrite and not in_place):
            obj = await self._write(obj, change)
        self.done |= doing
        if moved:
            counts.without_counterpart.update(moved.lost)
            counts.owners_guessed += [self._name] if moved.guessed else []
        if options.mode is PassMode.WRITE:
            await context.writer.return_fields(obj)
        if held and "stashStripped" not in doing:
            counts.stashed[self._name] = held
        if has_format_1(annotations_of(obj)) and not self.done & _NO_FORMAT_1:
            counts.format_1.append(self._name)
        counts.dependents += [stuck] if stuck else []

    async def _is_safe(self, obj: JsonObject) -> bool:
        context, counts = self._context, self._context.counts
        try:
            found = await context.losses.examine(obj)
        except ApiError as error:
            if is_conflict(error) or is_denial(error) or error.status == 404:
                raise
            if context.options.write_unchecked:
                counts.unchecked[self._name] = error.message
                return True
            if error.status >= 429:  # The caller may try again.
                raise
            why = "the dry run through an old version is refused, so only --force rewrites it"
            raise ObjectFailedError(f"{why}: {error.message}") from error
        if found.lost:
            counts.lost[self._name] = found.lost
            counts.inferred = context.crd.storage != context.options.version
        if context.options.retiring:
            counts.added_annotations.update(found.added_annotations - self._noted)
            self._noted = found.added_annotations
        return not found.lost

    async def _with_format_2(self, obj: JsonObject) -> JsonObject:
        if has_format_1(annotations_of(obj)) and (new := await self._context.stashes.upgraded(obj)):
            self.done |= {"stashesUpgraded", "rewritten"}
            return new
        return obj

    async def _move_owners(self, obj: JsonObject) -> MovedOwners | None:
        context, entries = self._context, obj["metadata"].get("managedFields", [])
        named = set(map(version_of, entries))
        # One entry of a version that the CRD has lost makes the next write wipe all managedFields.
        leaving = (named & context.options.retiring) | (named - context.crd.schemas.keys())
        if not leaving:
            return None
        old = (entry for entry in entries if version_of(entry) in context.options.retiring)
        context.counts.old_managers.update(entry.get("manager", "") for entry in old)
        moved = await context.migrator.move(obj, leaving)
        if moved.guessed and not context.options.guess_owners:
            raise ObjectFailedError(f"cannot tell who owns its moved fields: {moved.guessed}")
        return moved

    def _moved_references(self, obj: JsonObject) -> list[JsonObject] | None:
        """Return the ownerReferences in the version that stays, if one names an old one."""
        crd, references = self._context.crd, obj["metadata"].get("ownerReferences", [])
        going = {(f"{crd.group}/{v}", crd.kind) for v in self._context.options.retiring}
        new = {"apiVersion": obj["apiVersion"]}
        moved = [r | new if (r["apiVersion"], r["kind"]) in going else r for r in references]
        return None if moved == references else moved

    async def _moved_manifest(
        self, obj: JsonObject, moved: MovedOwners | None
    ) -> tuple[str | None, Dependent | None]:
        """Return the new text of an old last-applied manifest, or else what its user must do."""
        context, crd = self._context, self._context.crd
        manifest = last_applied(obj, crd)
        if not manifest or (old := version_of(manifest)) not in context.options.retiring:
            return None, None
        if old not in crd.schemas:
            return None, None
        found = moved.maps.get(old, FieldMap()) if moved else FieldMap()
        text = await restate_manifest(context.cluster, crd, obj, manifest, found, context.influence)
        if text:
            return text, None
        place = ["--namespace", obj["metadata"]["namespace"]] if crd.namespaced else []
        problem = (
            f"was last applied as {old}, and a field cannot be followed to {version_of(obj)}, so "
            f"kubectl apply would not remove it; FILE is its manifest as {version_of(obj)}"
        )
        cure = shlex.join(["kubectl", "apply", "set-last-applied", *place, "-f", "FILE"])
        cure = context.flags.where.added_to(cure)
        return None, Dependent("lastApplied", f"{crd.kind} {self._name}", problem, cure)

    async def _write(self, obj: JsonObject, change: JsonObject) -> JsonObject:
        mode, writer, after = self._context.options.mode, self._context.writer, obj
        if mode is PassMode.WRITE:
            after = await writer.write(obj, change)
            deleted = {key for key, text in change.get("annotations", {}).items() if text is None}
            if self._context.flags.drop_stash and deleted & annotations_of(after).keys():
                problem = "an admission webhook put its stash back, as the guard under OLM does"
                raise ObjectFailedError(f"{problem}; complete that guard as docs/deploy.md shows")
        elif mode is PassMode.DRY_RUN:
            await writer.dry_run(obj, change)
        if (
            after is obj
            or after["metadata"]["resourceVersion"] != obj["metadata"]["resourceVersion"]
        ):
            self.done.add("rewritten")
        return after
