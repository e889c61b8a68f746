"""One hop between two neighbouring versions: the steps, and then the stash.

On leaving a version, what a round trip would lose is stashed. On arriving at a version, what was
stashed for it is put back, as far as the client's edits allow.
"""

from collections.abc import Sequence
from functools import cache

from msgspec.structs import replace

from convsvc.engine.arrival import Arrival
from convsvc.engine.discarding import as_if_discarded
from convsvc.engine.mapping import VersionMapping, Way
from convsvc.engine.options import Rounding, Troubles
from convsvc.engine.stash.diff import Whole, diff
from convsvc.engine.stash.digests import digest
from convsvc.engine.stash.entries import read_path, separate
from convsvc.engine.stash.format import Change, Entry, leaves, only
from convsvc.engine.stash.packing import encode
from convsvc.engine.stash.parts import PartFinder
from convsvc.engine.state import ConvertState
from convsvc.engine.steps.base import ANY_NAME, StepContext, StepFailure
from convsvc.kube.paths import format_path
from convsvc.kube.values import ABSENT, Json, JsonObject, descendants, value_at, with_value

# Each probe of a list item converts the whole object, so this bound keeps the time linear.
_MOST_PROBES = 64


def hop(obj: JsonObject, way: Way, state: ConvertState) -> JsonObject:
    """Convert `obj` by the last mapping of `way`, which starts at the client's version."""
    mapping, stash, quarantine = way[-1], state.stash, state.options.quarantine
    arriving = stash.take(state.converter, mapping.opposite.version) if stash else []
    context = state.context(tolerant=quarantine or bool(arriving))
    result = mapping(obj, context)
    state.filled |= context.filled
    if state.stats.troubles is not None:
        _note_troubles(state.stats.troubles, mapping, context)
    if context.exact and state.exact and not stash:
        return result
    context.keep_to_shortcut(short=False)
    state.exact = False
    failures = context.failures or []
    state.placeholders |= quarantine and bool(failures)
    lost = None
    if arriving:
        arrival = Arrival(way, obj, result, state)
        result, returned = arrival.restore(arriving), arrival.returned()
        # A step's failure is excused if the stash has restored its value. Otherwise, raise it.
        if failures and not quarantine and len(state.along([mapping], returned)[1]) < len(failures):
            mapping(obj, state.context(tolerant=False))
        lost = what_is_lost(obj, returned, mapping, state)
    elif not context.exact:
        lost = what_is_lost(obj, mapping.opposite(result, state.trial()), mapping, state)
    entries = entries_for(lost, mapping, state, failures if quarantine else [], context.pruned)
    if stash and (unrestored := stash.take(state.converter, mapping.version)):
        carried = [e for entry in unrestored if (e := _not_overruled(entry, obj, mapping))]
        state.note_stranded(mapping.version, carried)
        entries += carried
    if entries:
        state.open_stash().add(entries, mapping.source)
    return result


def _note_troubles(troubles: Troubles, mapping: VersionMapping, context: StepContext) -> None:
    troubles.failed += context.failures or ()
    paths_of = cache(mapping.paths_of)
    for step, value in context.rounded or ():
        version = mapping.opposite.version
        troubles.rounded.append(Rounding(version, paths_of(step), encode(value), step.rounds))


def what_is_lost(
    obj: JsonObject, returned: JsonObject, mapping: VersionMapping, state: ConvertState
) -> Change | None:
    """Return what must be kept, so that `returned` can be made `obj` again."""
    obj = as_if_discarded(obj, mapping, state) if mapping.discards else obj
    if returned is obj:
        return None
    probes = iter(range(_MOST_PROBES))

    def alone(items: list[Json], index: int) -> Json:
        if next(probes, None) is None:
            return ABSENT
        path = (*next(path for path, value in descendants(obj) if value is items), index)
        probe = obj
        for depth in reversed([n for n, key in enumerate(path) if type(key) is int]):
            probe = with_value(probe, path[:depth], [value_at(probe, path[: depth + 1])])
        probe = state.along([mapping, mapping.opposite], probe)[0]
        return value_at(probe, tuple(0 if type(key) is int else key for key in path))

    return diff(obj, returned, mapping.source, mapping.hints, Whole(state.is_complete, alone))


def entries_for(
    lost: Change | None,
    mapping: VersionMapping,
    state: ConvertState,
    failures: Sequence[StepFailure],
    pruned: frozenset[str],
) -> list[Entry]:
    """File what is lost under the revisions of the steps that it depends on."""
    entries = []
    for path, change in separate(lost) if lost else ():
        place = path + read_path(change.moves[0][1]) if change.moves else path
        steps, values = mapping.revisions.steps_at(place), list(leaves(change))
        revision = mapping.revisions.at(place)
        entry = Entry(state.converter, mapping.version, format_path(path), revision, change)
        entry.pruned = bool(pruned) and any(pruned & {ANY_NAME, *path, *at} for at, _ in values)
        entry.quarantine = next((f.reason for f in failures if f.step in steps), "")
        entries.append(entry)
        state.stats.stash_written += len(values) or 1
    return entries


def _not_overruled(entry: Entry, obj: JsonObject, mapping: VersionMapping) -> Entry | None:
    """Return an unrestored entry of the object's own version, less the fields a client has set."""
    if entry.waiting:
        return None if "status" in obj else entry
    finder = PartFinder()
    finder.add(entry.change, obj, mapping.source, mapping.hints)
    found = [(part.source, digest(part.now)) for part in finder.parts if part.source]
    overruled = {id(leaf) for leaf, now in found if now not in ("", leaf.seen)}
    if not overruled:
        return entry
    change = only(entry.change, {id(leaf) for _, leaf in leaves(entry.change)} - overruled)
    return replace(entry, change=change) if change else None
