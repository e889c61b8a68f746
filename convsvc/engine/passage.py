"""One direction between two neighbouring versions: its steps, and its part of the stash."""

from collections.abc import Sequence
from functools import cached_property

from convsvc.engine.compare import mistyped
from convsvc.engine.operation import SELF, Hop, Scope, Site
from convsvc.engine.program import Program, partition, plan, walk
from convsvc.engine.schema import UNKNOWN
from convsvc.engine.stash.format import FORMAT, Entry, Stash, leaves
from convsvc.engine.steps.base import Step
from convsvc.kube.paths import parse_path
from convsvc.kube.values import ABSENT, JsonObject, copy, value_at


class Passage:
    """Converts an object to a neighbouring version."""

    def __init__(self, steps: Sequence[Step], site: Site) -> None:
        self.up = site.up
        self.api_version = site.api_versions[1]
        self.source, self.target = (name.rpartition("/")[2] for name in site.api_versions)
        self.program = Program(steps, site)
        self.schema = site.target
        # The top-level fields that the steps work on.
        self.roots = {path[0] for step in steps for path in step.paths() if path}
        # The API server drops an empty map of labels, so steps within one must not depend on it.
        self.sections = {
            path[1]
            for step in steps
            for path in step.paths()
            if path[:1] == ("metadata",) and (len(path) == 3 or step.name == "transform")
        }
        self.reads_all = self.program.sees_object

    def cross(
        self, obj: JsonObject, stash: Stash | None, hop: Hop
    ) -> tuple[JsonObject, Stash | None]:
        """Convert `obj`, which is changed in place, and return it with its stash."""
        ours = None
        carried: Sequence[Entry] = ()
        if stash is not None:
            waiting = stash.kept.get(self.target, {}).get(self.source, [])
            ours, foreign = partition(waiting, self.program.owned)
            _store(stash, self.target, self.source, foreign)
            # Entries are here already only if another revision could not apply them. What the
            # object itself says of such a field is newer.
            waiting = stash.kept.get(self.source, {}).get(self.target, [])
            carried = [entry for entry in waiting if not self._superseded(entry, obj)]
            _store(stash, self.source, self.target, carried)
        obj, written = (self._walk_metadata if self.sections else self._walk)(obj, ours, hop)
        if written:
            hop.run.stash_written += sum(1 for entry in written for _ in leaves(entry))
            stash = stash or Stash(FORMAT)
            fresh = {entry.address for entry in written}
            for old in carried:
                if old.step == "each" or old.address not in fresh:
                    written.append(old)
            _store(stash, self.source, self.target, written)
        obj["apiVersion"] = self.api_version
        return obj, stash

    def _superseded(self, entry: Entry, obj: JsonObject) -> bool:
        if entry.step == "each" or entry.address not in self.program.owned:
            return False
        return value_at(obj, parse_path(entry.path)) is not ABSENT

    def _walk_metadata(
        self, obj: JsonObject, kept: list[Entry] | None, hop: Hop
    ) -> tuple[JsonObject, list[Entry]]:
        """Walk with the labels and annotations present, and remove them again if they are empty."""
        was_empty = obj.get("metadata") == {}
        metadata = obj["metadata"] = obj.get("metadata") or {}
        tidied = [section for section in self.sections if metadata.get(section) != {}]
        for section in sorted(self.sections):
            metadata[section] = metadata.get(section) or {}
        obj, written = self._walk(obj, kept, hop)
        metadata = obj.get("metadata", {})
        for section in tidied:
            if metadata.get(section) == {}:
                del metadata[section]
        if not metadata and not was_empty:
            obj.pop("metadata", None)
        return obj, written

    def _walk(
        self, obj: JsonObject, kept: list[Entry] | None, hop: Hop
    ) -> tuple[JsonObject, list[Entry]]:
        box = hop.root = {SELF: obj}
        scope = Scope(hop, kept)
        if (explain := hop.run.explain) is None:
            walk(self.program.plan, box, scope)
        else:
            for step, operation in self.program.operations:
                before = copy(box[SELF])
                walk(plan([operation]), box, scope)
                if step is not None:
                    explain(step, self.up, before, copy(box[SELF]))
        return box[SELF], scope.written

    @cached_property
    def _blind(self) -> bool:
        return self.schema is not UNKNOWN and self.program.untyped()

    def unvouched(self, obj: JsonObject) -> list[object]:
        """Return the wrong types in a result, if a `transform` hid the schema of a kept value."""
        if not self._blind:
            return []
        read = obj if self.reads_all else {key: obj[key] for key in self.roots if key in obj}
        return [(self.target, path) for path in mistyped(read, self.schema)]


def _store(stash: Stash, owner: str, neighbour: str, entries: list[Entry]) -> None:
    neighbours = stash.kept.setdefault(owner, {})
    neighbours[neighbour] = entries
    if not entries:
        del neighbours[neighbour]
    if not neighbours:
        del stash.kept[owner]
