"""Cutting a stashed change into parts, which can be restored one by one, and putting them back."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import UNSET

from convsvc.engine.hints import NO_HINTS, Hints
from convsvc.engine.stash import items
from convsvc.engine.stash.alignment import spell_key
from convsvc.engine.stash.diff import relocated
from convsvc.engine.stash.digests import digest
from convsvc.engine.stash.format import Change, Items, leaves
from convsvc.errors import DefinitionError
from convsvc.kube.paths import EACH, FieldPath, parse_path
from convsvc.kube.schema import UNKNOWN, Schema
from convsvc.kube.values import ABSENT, Json

# Revisions with entries for one list. Each costs a pass over the list, and more are forged.
_MOST_VISITS = 16


@dataclass(eq=False, slots=True)
class Part:
    """One thing to put back, at a place in what the reverse conversion gave."""

    path: FieldPath
    # All but "set" work within the object or list at `path`.
    action: Literal["set", "move", "insert", "remove", "order"]
    data: Json
    # The record that holds the value, if the part has one.
    source: Change | None = None
    # What the reverse conversion now gives in the place of a value, and the hints for that place.
    now: Json = ABSENT
    hints: Hints = field(default_factory=lambda: NO_HINTS)
    # A client has edited this place: `now` is not what it was when the value was stashed.
    edited: bool = False
    # Parts are put back in the order in which they were found: a move before what is within it.
    number: int = field(default_factory=itertools.count().__next__)


class PartFinder:
    """Collects the parts of changes, except those whose list or item a client has deleted."""

    def __init__(self) -> None:
        self.parts: list[Part] = []
        # Values that have the wrong type, or are damaged otherwise.
        self.mistyped: list[Change] = []
        # Values whose item cannot be told from another, and values whose list or parent is gone.
        self.doubtful: list[Change] = []
        self.homeless: list[Change] = []
        self._visits: dict[FieldPath, int] = defaultdict(int)

    def add(
        self,
        change: Change,
        now: Json,
        schema: Schema,
        hints: Hints,
        path: FieldPath = (),
        orphan: bool = False,
    ) -> None:
        """Find the parts of a change, given what the reverse conversion gives at its place."""
        value = change.value
        if type(value) is dict and value and schema.has_type(value):
            # Make a part of each field of a stashed object if a client has since made that object,
            # if a field is mistyped, or if `recover` names only some of the fields.
            made = type(now) is dict and not change.was
            if made or (now is ABSENT and (hints.recovers_below or not schema.fits(value))):
                change.value, change.absent = UNSET, False
                change.fields = {key: Change(value=child) for key, child in value.items()}
                return self._add_fields(change, now, schema, hints, path, orphan)
        if value is not UNSET or change.absent:
            value = ABSENT if value is UNSET else value
            if path and next(schema.mistyped(value, path[-1:]), None) is None:
                edited = orphan or digest(now) != change.was
                self.parts.append(Part(path, "set", value, change, now, hints, edited))
            else:
                self.mistyped.append(change)
        elif type(now) is list and change.within:
            self._add_items(change.within, now, schema.items, hints.child(EACH), path)
        elif type(now) is dict and not change.within:
            self._add_fields(change, now, schema, hints, path, orphan)
        elif now is ABSENT and not (hints.whole or change.within) and schema.has_type({}):
            # The other version may not show this parent, and then no client has deleted it.
            self._add_fields(change, now, schema, hints, path, orphan=True)
        elif not (hints.children or hints.whole):  # If a step converts it, a client deleted it.
            self.homeless += [leaf for _, leaf in leaves(change)]

    def _add_fields(
        self, change: Change, now: Json, schema: Schema, hints: Hints, path: FieldPath, orphan: bool
    ) -> None:
        now = {} if now is ABSENT else now
        for texts in change.moves:
            try:
                ends = parse_path(texts[0]), parse_path(texts[1])
            except DefinitionError:
                continue
            moved = relocated(now, *ends) if all(ends) else None
            if moved and (schema.fits(moved) or not schema.fits(now)):
                self.parts.append(Part(path, "move", ends))
                now = moved
        for name, inner in change.fields.items():
            below = schema.field(name) or UNKNOWN, hints.child(name), (*path, name)
            self.add(inner, now.get(name, ABSENT), *below, orphan)

    def _add_items(
        self, kept: Items, now: list[Json], schema: Schema, hints: Hints, path: FieldPath
    ) -> None:
        self._visits[path] += 1
        if self._visits[path] > _MOST_VISITS:
            return self.mistyped.append(Change(within=kept))
        found, doubtful = items.find(now, kept, schema)
        self.doubtful += [leaf for i in doubtful if i.change for _, leaf in leaves(i.change)]
        for index, record in sorted(found.items()):
            if record.gone:
                self.parts.append(Part(path, "remove", index))
            elif record.change is not None:
                self.add(record.change, now[index], schema, hints, (*path, index))
        ranks = {index: record.rank for index, record in found.items() if record.rank is not None}
        if ranks and kept.reordered:
            self.parts.append(Part(path, "order", ranks))
        extras = [record for record in kept.items if record.extra]
        key = items.read_key(kept) if extras else []
        shown = {spell_key(item, key) for item in now} - {()} if key else set()
        places = {rank: index for index, rank in ranks.items()}
        for extra in extras:
            if extra.change is None or (value := extra.change.value) is UNSET:
                continue
            if next(schema.mistyped(value, (0,)), None) is not None:
                self.mistyped.append(extra.change)
            elif not (extra.sole and spell_key(value, key) in shown):
                self.parts.append(Part(path, "insert", (extra.at, value, places), extra.change))


def with_parts(value: Json, parts: Sequence[Part]) -> Json:
    """Return `value` with the parts in place. It shares all that they leave alone with `value`."""
    if not parts:
        return value
    box = [value]
    # The lists and objects that have been copied, by id. They are held, so no id is used twice.
    copies: dict[int, Json] = {}

    def parent_of(path: FieldPath, make: bool) -> Json:
        node: Json = box
        for key, next_key in zip((0, *path), path, strict=False):
            child = _child(node, key)
            if child is ABSENT and make and type(node) is dict:
                child = {}
            if type(child) is not (dict if type(next_key) is str else list):
                return None
            if id(child) not in copies:
                child = node[key] = child.copy()
                copies[id(child)] = child
            node = child
        return node

    def put(path: FieldPath, new: Json) -> None:
        node, key = parent_of(path, make=new is not ABSENT), (0, *path)[-1]
        if type(node) is dict and new is ABSENT:
            node.pop(key, None)
        elif type(node) is dict or (new is not ABSENT and _child(node, key) is not ABSENT):
            node[key] = new

    def get(path: FieldPath) -> Json:
        return _child(parent_of(path, make=False), (0, *path)[-1])

    lists = defaultdict(list)
    for part in sorted(parts, key=lambda part: part.number):
        if part.action == "set":
            put(part.path, part.data)
        elif part.action != "move":
            lists[part.path].append(part)
        elif type(now := get(part.path)) is dict and (moved := relocated(now, *part.data)):
            put(part.path, moved)
    # Inner lists first, while the indexes that lead to them still hold.
    for path in sorted(lists, key=len, reverse=True):
        parent, key = parent_of(path, make=False), (0, *path)[-1]
        if type(now := _child(parent, key)) is list:
            parent[key] = _rearranged(now, lists[path])
    return box[0]


def _child(node: Json, key: object) -> Json:
    if type(node) is dict:
        return node.get(key, ABSENT)
    return node[key] if type(node) is list and type(key) is int and key < len(node) else ABSENT


def _rearranged(values: list[Json], parts: list[Part]) -> list[Json]:
    tail = list(values)
    for part in parts:  # Mostly the items follow on at the end, as after `unwrap`.
        if part.action != "insert" or part.data[0] != len(tail) or part.data[2]:
            break
        tail.append(part.data[1])
    else:
        return tail
    removed = {part.data for part in parts if part.action == "remove"}
    indexes = [index for index in range(len(values)) if index not in removed]
    for part in parts:
        if part.action == "order":  # Items that the client added come last.
            ranks = part.data
            indexes.sort(key=lambda index: (index not in ranks, ranks.get(index, 0)))
    inserts = [part.data for part in parts if part.action == "insert"]
    positions = {index: position for position, index in enumerate(indexes)}
    places = inserts[0][2] if inserts else {}
    gaps = {rank: positions[index] for rank, index in places.items() if index in positions}
    before: dict[int, list[Json]] = defaultdict(list)
    # Put each run of items after its old predecessor, else before its successor, else by index.
    for offset, group in itertools.groupby(enumerate(inserts), lambda pair: pair[1][0] - pair[0]):
        run = [insert for _, insert in group]
        first, last = run[0][0], run[-1][0]
        gap = gaps[first - 1] + 1 if first - 1 in gaps else gaps.get(last + 1, offset)
        before[max(0, min(gap, len(indexes)))] += [insert[1] for insert in run]
    result: list[Json] = []
    for position, index in enumerate(indexes):
        result += [*before.get(position, ()), values[index]]
    return result + before[len(indexes)]
