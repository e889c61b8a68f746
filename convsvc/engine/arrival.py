"""Deciding what becomes of each entry when an object arrives at the entry's version.

An entry is restored, overruled by a client's edit, dropped as damaged or doubtful, or left stashed.
"""

from dataclasses import replace as replace_part
from functools import partial, reduce

from msgspec import UNSET
from msgspec.structs import replace

from convsvc.engine.hints import Hints
from convsvc.engine.mapping import Way
from convsvc.engine.stash.digests import digest
from convsvc.engine.stash.format import Change, Entry, leaves, only
from convsvc.engine.stash.parts import Part, PartFinder, with_parts
from convsvc.engine.stash.restore import Restorer, View
from convsvc.engine.state import ConvertState
from convsvc.engine.steps.base import all_steps
from convsvc.engine.stepwise import with_edit
from convsvc.errors import ConversionError
from convsvc.kube.metadata import check_editable, check_value
from convsvc.kube.paths import EACH, overlap
from convsvc.kube.pruning import prune
from convsvc.kube.values import ABSENT, JsonObject, same, value_at


class Arrival:
    """Restores one version's entries into `plain`, the object as the steps alone converted it.

    `way` is the hops from the client's version to this one, and `sent` is the last hop's input.
    """

    def __init__(self, way: Way, sent: JsonObject, plain: JsonObject, state: ConvertState) -> None:
        self._way, self._sent, self._plain, self._state = way, sent, plain, state
        # The mapping that leaves this version again, whose paths the entries use.
        self._home = way[-1].opposite
        view = self._view(way[-1:], sent)
        # A client has not deleted a parent that an earlier hop's move has removed.
        for earlier in way[:-1]:
            view.hints = view.hints.with_vacated(earlier.opposite.hints)
        self._restorer = Restorer(plain, view)

    def _view(self, way: Way, sent: JsonObject) -> View:
        """Return the conversions between this version and the one at which `way` starts."""
        along, steps_at = self._state.along, self._home.revisions.steps_at
        forward, backward = partial(along, _reversed(way)), lambda obj: along(way, obj)[0]
        return View(forward, backward, way[0].source, sent, way[0].hints, steps_at)

    def restore(self, entries: list[Entry]) -> JsonObject:
        """Return the object with each value that no edit overrules. Stranded ones stay stashed."""
        state, home, restorer = self._state, self._home, self._restorer
        entries, carried = self._due(entries)
        finder, owners = PartFinder(), {}
        for entry in entries:
            found = len(finder.parts)
            finder.add(entry.change, self._plain, home.source, home.hints)
            owners.update(dict.fromkeys(finder.parts[found:], entry))
        parts = [part for part in finder.parts if _may_reach(part)]
        state.stats.stash_dropped += len(finder.mistyped) + len(finder.parts) - len(parts)

        forced = []
        if held := [part for part in parts if owners[part].quarantine]:
            steps_at = home.revisions.steps_at
            restorer.may_fail = frozenset().union(*(steps_at(p.path) for p in held))
            # A value in quarantine is restored without a trial, since its step may hang.
            hanging = (p for p in held if any(s.may_hang for s in all_steps(steps_at(p.path))))
            untried = set(hanging) if state.options.source_in_quarantine else set()
            forced = [part for part in untried if not part.edited]
            parts = [part for part in parts if part not in untried]
        rejected = restorer.restore(parts)
        rejected = rejected and self._second_chance(rejected)
        if rejected or finder.doubtful or finder.homeless:
            recovered, stranded = self._of_other_revisions(entries, rejected, finder)
            forced += recovered
            carried += stranded
        state.note_stranded(home.version, carried)
        if carried:
            state.open_stash().add(carried, home.source)
        state.stats.stash_restored += len(restorer.accepted) + len(forced)
        result: JsonObject = restorer.result
        return with_parts(self._plain, [*restorer.accepted, *forced]) if forced else result

    def _second_chance(self, rejected: list[Part]) -> list[Part]:
        """Restore the parts that failed only by how steps combine, and return the others."""
        home, restorer, state = self._home, self._restorer, self._state
        steps_at = home.revisions.steps_at
        for steps in dict.fromkeys(steps_at(part.path) for part in rejected if part.edited):
            parts = [p for p in rejected if p.action == "set" and steps_at(p.path) == steps]
            original = with_parts(self._plain, [*restorer.accepted, *parts])
            if (merged := with_edit(original, self._sent, home, steps, state)) is not original:
                merged = prune(merged, home.source)
                new = [replace_part(p, data=value_at(merged, p.path), edited=False) for p in parts]
                new = [p for p in new if not same(p.data, p.now) and _may_reach(p)]
                mended = {part.number for part in set(new).difference(restorer.restore(new))}
                rejected = [part for part in rejected if part.number not in mended]
        # A function may read a stashed field through `obj`. An edit of its result is none of that
        # field, so try the field without such functions.
        if home.sees_object and (parts := [p for p in rejected if not p.hints.reorders]):
            state.skips_readers = True
            blind = Restorer(self._plain, self._view(self._way[-1:], self._sent), restorer.accepted)
            rejected = [part for part in rejected if part.hints.reorders] + blind.restore(parts)
            state.skips_readers = False
            restorer.accept(blind.accepted)
        # A parent that is left only for its stashed fields goes, if a later hop moves out of it.
        ahead = [mapping.hints for mapping in state.way[len(self._way) :]]
        empty = [p for p in rejected if p.data is ABSENT and p.now == {} and not p.edited]
        gone = {p for p in empty if any(reduce(Hints.child, p.path, h).vacated for h in ahead)}
        if gone:
            restorer.accept([*restorer.accepted, *gone])
        return [part for part in rejected if part not in gone]

    def _due(self, entries: list[Entry]) -> tuple[list[Entry], list[Entry]]:
        """Separate the entries to restore now from those that must wait."""
        due, waiting, withheld = [], [], self._state.withheld
        # A create has no status, which is no deletion: restoring a backup writes the status next.
        waits = "status" not in self._plain and self._state.may_be_new()
        for entry in entries:
            status = entry.change.fields.get("status")
            if (entry.version, entry.revision) in withheld or (entry.version, None) in withheld:
                waiting.append(entry)
                continue
            if waits and status and status.value is UNSET and not status.absent:
                del entry.change.fields["status"]
                change = Change(fields={"status": status})
                waiting.append(replace(entry, change=change, waiting=True))
            due.append(replace(entry, waiting=False))
        return due, waiting

    def _of_other_revisions(
        self, entries: list[Entry], rejected: list[Part], finder: PartFinder
    ) -> tuple[list[Part], list[Entry]]:
        """Return the rejected parts to restore all the same, and the entries that are stranded.

        While an entry's steps have the same revision, only a client's edit can make a part fail its
        trial. With another revision, the change to the converter may be the cause.
        """
        home, restorer = self._home, self._restorer
        owner = {id(leaf): (e, path) for e in entries for path, leaf in leaves(e.change)}

        def has_other_revision(leaf: Change) -> bool:
            entry, path = owner[id(leaf)]
            return all(home.revisions.at(path[:n]) != entry.revision for n in range(len(path) + 1))

        doubts = {}
        for part in rejected:
            if (
                (leaf := part.source)
                and leaf.value is not UNSET
                and leaf.value != {}
                and not leaf.spelling
            ):
                # The revision does not show a new schema, or that a step has stopped failing.
                entry = owner[id(leaf)][0]
                pruned = entry.pruned and part.action == "set" and not leaf.was
                unsure = not part.edited and bool(entry.quarantine or pruned)
                if (unsure or has_other_revision(leaf)) and not same(part.now, leaf.value):
                    doubts[part] = leaf
        if doubts:  # If today's steps lose a value just as the old ones did, an edit overruled it.
            trip = with_parts(self._plain, [*restorer.accepted, *doubts])
            trip = self._state.along([home, home.opposite], trip)[0]
            doubts = {
                p: leaf
                for p, leaf in doubts.items()
                if p.action != "set" or digest(value_at(trip, p.path)) != leaf.was
            }
        restored = self._hidden_from_client([part for part in doubts if not part.edited])
        unplaced = (leaf for leaf in finder.doubtful + finder.homeless if leaf.value is not UNSET)
        stranded = {id(leaf) for leaf in unplaced if has_other_revision(leaf)}
        for part in doubts.keys() - restored:
            path = part.path if part.action == "set" else (*part.path, EACH)
            listed = any(len(path) >= len(p) and overlap(path, p) for p in home.recover)
            if listed and (not part.edited or (part.now is ABSENT and doubts[part].was)):
                restored.add(part)
            elif not listed or part.now is ABSENT:
                doubts[part].seen = digest(part.now)
                stranded.add(id(doubts[part]))
        given_up = [*finder.doubtful, *(p.source for p in restorer.untried if p not in restored)]
        dropped = {id(leaf) for leaf in given_up if leaf and not leaf.spelling} - stranded
        self._state.stats.stash_dropped += len(dropped)
        if (troubles := self._state.stats.troubles) is not None:
            values = {id(leaf) for leaf in given_up if leaf and leaf.value is not UNSET} & dropped
            troubles.doubtful += [(home.version, owner[n][1]) for n in owner if n in values]
        carried = [replace(e, change=rest) for e in entries if (rest := only(e.change, stranded))]
        return list(restored), carried

    def _hidden_from_client(self, parts: list[Part]) -> set[Part]:
        """Return those of `parts` that the client's own version cannot show."""
        if not parts:
            return set()
        shown = self._state.along(_reversed(self._way), self._restorer.result)[0]
        view = self._view(self._way, shown)
        view.ignores_empty = True
        restorer = Restorer(self._plain, view, self._restorer.accepted)
        return set(parts).difference(restorer.restore(parts))

    def returned(self) -> JsonObject:
        """Return the restored object, converted back to the version before this hop.

        Parts that were restored without passing a trial are left out. Otherwise their absence from
        the sent object would be stashed, and the next write would not store them.
        """
        result, shown = self._restorer.result, self._restorer.shown
        return self._home(result, self._state.trial()) if shown is ABSENT else shown


def _may_reach(part: Part) -> bool:
    """Of apiVersion, kind and metadata, a stash may set only single labels and annotations."""
    try:
        for end in part.data if part.action == "move" else [()]:
            check_editable(path := part.path + end)
            if path[0] == "metadata" and len(path) == 2:
                return False
            if path[0] == "metadata" and part.action == "set" and part.data is not ABSENT:
                check_value(str(path[1]), part.data)
    except ConversionError:
        return False
    return True


def _reversed(way: Way) -> Way:
    return [mapping.opposite for mapping in reversed(way)]
