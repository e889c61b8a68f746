"""Turning a format 1 stash into entries of today's format.

Each old entry is applied at its step, as the first release did, which gives the object in the
entry's version. Whatever a round trip would lose of that object is then kept as usual.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from msgspec import UNSET
from msgspec.structs import replace as replace_members

from convsvc.engine.compile import CompiledSteps
from convsvc.engine.hints import Hints, HintWriter
from convsvc.engine.hop import entries_for, what_is_lost
from convsvc.engine.mapping import VersionMapping
from convsvc.engine.projection import OBJECT
from convsvc.engine.stash import items
from convsvc.engine.stash.format import Change
from convsvc.engine.stash.format1 import OldEntry, OldStash, placed, translated_items
from convsvc.engine.stash.parts import PartFinder, with_parts
from convsvc.engine.stash.restore import Restorer, View
from convsvc.engine.state import ConvertState
from convsvc.engine.steps.base import SELF, CompileContext, Step, StepFailure, collect_hints
from convsvc.engine.steps.each import Each
from convsvc.engine.steps.fields import FieldStep
from convsvc.engine.steps.move import Move, NestStep
from convsvc.kube.metadata import with_sections
from convsvc.kube.paths import EACH, FieldPath, Keys, format_path
from convsvc.kube.pruning import prune, prune_and_default
from convsvc.kube.schema import UNKNOWN
from convsvc.kube.values import ABSENT, Json, JsonObject, value_at, with_value


def upgrade(
    obj: JsonObject, version: str, mappings: Sequence[VersionMapping], state: ConvertState
) -> None:
    """Replace the format 1 texts in `state.stash` by entries. All of `obj` must be decoded."""
    stash = state.open_stash()
    old = OldStash(stash.format1)
    state.stats.stash_dropped += old.damaged
    stash.empty += old.empty
    state.placeholders |= any(_holds_quarantine(e) for kept in old.kept.values() for e in kept)
    # Format 1 wins over format 2, since only a later rollback can have put it beside format 2.
    earlier_keyed, earlier_unkeyed, stash.keyed, stash.unkeyed = stash.keyed, stash.unkeyed, {}, []
    written = state.stats.stash_written

    def visit(sent: JsonObject, here: str, came_from: str | None) -> None:
        for mapping in mappings:
            home = mapping.opposite
            if mapping.version != here or home.version == came_from:
                continue
            replay = _Replay(mapping, state)
            pair = home.version, here
            ours, old.kept[pair] = replay.split(old.kept.get(pair, []), mapping.steps)
            # The first release pruned nothing in the versions on the way.
            stored = with_sections(prune(sent, mapping.source)) if came_from else sent
            # The first release wrote no default into a value that it restored.
            context = state.trial()
            context.fills = False
            unpruned = replay.run(mapping.compiled, sent, ours)
            restored = mapping.finish(unpruned, sent, context)
            if ours or came_from:
                lost = what_is_lost(restored, mapping(stored, state.trial()), home, state)
                stash.add(entries_for(lost, home, state, replay.failures, frozenset()), home.source)
            unpruned = with_sections({**unpruned, "apiVersion": mapping.api_version})
            visit(unpruned, home.version, here)

    visit(with_sections(obj), version, None)
    for entry in old.entries(state.converter):
        stash.add([entry], UNKNOWN)
    stash.keyed = earlier_keyed | stash.keyed
    stash.unkeyed += earlier_unkeyed
    state.stats.stash_written = written


def _holds_quarantine(entry: OldEntry) -> bool:
    inner = (e for item in entry.within.items for e in item.entries) if entry.within else ()
    return bool(entry.quarantine) or any(map(_holds_quarantine, inner))


class _Replay:
    """Runs the steps of one mapping singly, and applies each entry at its step."""

    def __init__(self, mapping: VersionMapping, state: ConvertState) -> None:
        self._state = state
        # Steps of one name and path are numbered in the order in which they are written.
        self._numbers: dict[tuple[Step, FieldPath], int] = {}
        self._number(mapping.steps, (), Counter())
        self._root: JsonObject = {}
        self._compiled: dict[object, CompiledSteps] = {}
        self.failures: list[StepFailure] = []

    def _number(self, steps: Sequence[Step], prefix: FieldPath, seen: Counter[object]) -> None:
        for step in steps:
            self._numbers[step, prefix] = seen[prefix, step.name, step.path]
            seen[prefix, step.name, step.path] += not step.steps
            self._number(step.steps, (*prefix, *step.segments, EACH), seen)

    def _is_for(self, entry: OldEntry, step: Step, prefix: FieldPath) -> bool:
        address = step.name, step.path, self._numbers[step, prefix]
        return (entry.step, entry.path, entry.nth) == address

    def split(
        self, entries: list[OldEntry], steps: Sequence[Step], prefix: FieldPath = ()
    ) -> tuple[list[OldEntry], list[OldEntry]]:
        """Separate the entries that some of the steps made from those of steps that are gone."""
        ours: list[OldEntry] = []
        rest: list[OldEntry] = []
        for entry in entries:
            found = [step for step in steps if self._is_for(entry, step, prefix)]
            if not (found and found[0].steps and entry.within):
                (ours if found or entry.step == "parent" else rest).append(entry)
                continue
            inner = [step for each in found for step in each.steps]
            inside = (*prefix, *found[0].segments, EACH)
            halves = [self.split(item.entries, inner, inside) for item in entry.within.items]
            for side, result in enumerate((ours, rest)):
                if any(half[side] for half in halves):
                    pairs = zip(entry.within.items, halves, strict=True)
                    part = [replace_members(item, entries=half[side]) for item, half in pairs]
                    within = replace_members(entry.within, items=part)
                    result.append(replace_members(entry, within=within))
        return ours, rest

    def run(self, compiled: CompiledSteps, value: Json, entries: list[OldEntry]) -> Json:
        """Convert an object or item, with its entries."""
        parents = {entry.path for entry in entries if entry.step == "parent"}
        for step, context in compiled.stages:
            if not context.prefix:
                self._root = {SELF: value}
            for path in step.paths() if parents and isinstance(step, Move | FieldStep) else ():
                for parent in (path[:length] for length in range(1, len(path))):
                    if format_path(parent) in parents:
                        parents.remove(format_path(parent))
                        value = _with_default(value, parent, {})
            ours = [entry for entry in entries if self._is_for(entry, step, context.prefix)]
            if ours and isinstance(step, Each):
                value = self._each(step, context, value, ours)
            elif ours:
                value = self._step(step, context, value, ours[0])
            elif value is not ABSENT:
                value = self._convert(step, context, value)[0]
        return value

    def _compile(self, steps: Sequence[Step], context: CompileContext) -> CompiledSteps:
        key = tuple(steps), context.up, context.prefix
        if key not in self._compiled:
            self._compiled[key] = CompiledSteps(steps, context)
        return self._compiled[key]

    def _convert(self, step: Step, context: CompileContext, value: Json) -> tuple[Json, list[Step]]:
        running = self._state.trial()
        running.root = self._root
        result = value if value is ABSENT else self._compile([step], context)(value, running)
        return result, [failure.step for failure in running.failures or ()]

    def _each(self, step: Each, context: CompileContext, obj: Json, ours: list[OldEntry]) -> Json:
        values = value_at(obj, step.segments)
        if type(values) not in (list, dict):
            return obj
        inside = step.inside(context)
        kept: dict[int | str, list[OldEntry]] = {}
        taken_out = []
        for entry in self.split(ours, [step], context.prefix)[0]:
            if entry.within is None:
                continue
            records = translated_items(entry.within)
            olds = dict(zip(map(id, records.items), entry.within.items, strict=False))
            taken_out += [item for item in entry.within.items if item.gone]
            if type(values) is list:
                found, doubtful = items.find(values, records, inside.source)
                self._state.stats.stash_dropped += sum(len(olds[id(r)].entries) for r in doubtful)
                places = [(index, olds[id(record)]) for index, record in found.items()]
            else:
                places = [(item.at, item) for item in entry.within.items]  # type: ignore[misc]
            for place, item in places:
                kept.setdefault(place, []).extend(item.entries)
        compiled = self._compile(step.steps, inside)
        rows = list(enumerate(values) if type(values) is list else values.items())
        rows = [(place, self.run(compiled, item, kept.get(place, []))) for place, item in rows]
        for item in taken_out:
            if type(item.at) is (int if type(values) is list else str):
                row = item.at, self.run(compiled, ABSENT, item.entries)
                rows.insert(item.at if type(item.at) is int else 0, row)
        rows = [row for row in rows if row[1] is not ABSENT]
        result = [value for _, value in rows] if type(values) is list else dict(rows)
        return with_value(obj, step.segments, result)

    def _step(self, step: Step, context: CompileContext, value: Json, entry: OldEntry) -> Json:
        plain = self._convert(step, context, value)[0]
        if entry.quarantine:
            path = format_path((*context.prefix, *step.segments))
            reason = ": ".join(filter(None, (path, entry.quarantine)))
            self.failures.append(StepFailure(context.outermost or step, reason))
        if isinstance(step, Move):
            return _move(step, context.up, value, plain, entry)
        if isinstance(step, FieldStep):
            if value_at(value, step.segments) is not ABSENT:
                return plain
            return _with_default(value, step.segments, entry.value)
        if isinstance(step, NestStep):
            entry = replace_members(entry, path=format_path(step.segments))
        back = replace(context, up=not context.up, source=context.target, target=context.source)
        hints = Hints()
        collect_hints([step], HintWriter(hints.at((SELF,))), back.up)
        # Wrapped as `{SELF: value}`, since the step may have replaced the list item itself.
        target, source = (OBJECT.with_fields({SELF: s}) for s in (context.target, context.source))

        def convert(context: CompileContext, box: JsonObject) -> tuple[JsonObject, list[Step]]:
            result, failed = self._convert(step, context, box.get(SELF, ABSENT))
            return _boxed(result), failed

        finder = PartFinder()
        finder.add(Change(fields={SELF: placed(entry)}), _boxed(plain), target, hints)
        self._state.stats.stash_dropped += len(finder.mistyped) + len(finder.doubtful)
        # The first release restored nothing into a parent that was gone.
        parent = (SELF, *step.segments)[:-1]
        parts = finder.parts if type(value_at(_boxed(plain), parent)) is dict else []
        if entry.quarantine or entry.fragment:
            return with_parts(_boxed(plain), [p for p in parts if not p.edited]).get(SELF, ABSENT)

        def forward(box: JsonObject) -> tuple[JsonObject, list[Step]]:
            result, failed = convert(back, box)
            return prune_and_default(result, source), failed

        sent = prune(_boxed(value), source)
        view = View(forward, lambda box: convert(context, box)[0], source, sent)
        restorer = Restorer(_boxed(plain), view)
        restorer.restore(parts)
        return restorer.result.get(SELF, ABSENT)


def _boxed(value: Json) -> JsonObject:
    return {} if value is ABSENT else {SELF: value}


def _with_default(obj: Json, path: Keys, value: Json) -> Json:
    """Return `obj` with a value at `path`, if its parent is there and has none."""
    parent = value_at(obj, path[:-1])
    return _put(obj, path, value) if type(parent) is dict and path[-1] not in parent else obj


def _move(step: Move, up: bool, obj: Json, plain: Json, entry: OldEntry) -> Json:
    """Apply what a `move` noted, given the object before the step and what the step made of it."""
    source, destination = step.ends(up)
    common = step.common
    if type(value_at(obj, source[:common])) is not dict:
        return obj
    value, occupant = value_at(obj, source), value_at(obj, destination)
    if entry.quarantine:
        return _put(plain, destination, entry.value) if value is occupant is ABSENT else plain
    if value is not ABSENT and (entry.moved or ((up or step.back) and not entry.stay)):
        obj = _put(obj, destination, value) if occupant is ABSENT else obj
        return _without_empty_parents(
            with_value(obj, source, ABSENT), source, common, entry, outermost=1
        )
    if occupant is not ABSENT:
        return obj
    if entry.absent and value is ABSENT:
        return _without_empty_parents(obj, source, common, None, entry.parent)
    if entry.value is not UNSET and (value is not ABSENT or entry.value is None):
        return _put(obj, destination, entry.value)
    for length in range(common + entry.parent, len(destination)) if entry.parent else ():
        obj = _with_default(obj, destination[:length], {})
    return obj


def _put(obj: Json, path: Keys, value: Json) -> Json:
    return obj if value is UNSET else with_value(obj, path, value)


def _without_empty_parents(
    obj: Json, path: Keys, common: int, entry: OldEntry | None, outermost: int
) -> Json:
    for depth in reversed(range(max(outermost, 1), len(path) - common)):
        parent = path[: common + depth]
        if value_at(obj, parent) != {} or parent[0] == "metadata":
            break
        if entry and depth == entry.empty:
            return with_value(obj, parent, None) if entry.null else obj
        obj = with_value(obj, parent, ABSENT)
    return obj
