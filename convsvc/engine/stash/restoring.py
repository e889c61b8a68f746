"""Putting back what was kept, after a client may have edited the value.

A part is put back only if converting forward again still gives what the client sent.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Literal, NamedTuple, TypeAlias

from msgspec import UNSET

from convsvc.engine.compare import fits
from convsvc.engine.run import Run
from convsvc.engine.schema import UNKNOWN, Schema, child_schema, item_schema
from convsvc.engine.stash import identity
from convsvc.engine.stash.alignment import spell_key
from convsvc.engine.stash.digests import digest
from convsvc.engine.stash.format import Change, Extra, Items
from convsvc.kube.values import ABSENT, Json, copy

Trail: TypeAlias = tuple[str | int, ...]

# Each trial converts the whole value, so a bound keeps the time in proportion to its size. A few
# suffice, since the digests have set aside most of what the client edited.
_TRIALS = 64


class Part(NamedTuple):
    """One thing to put back, at a place in what the way back gave."""

    trail: Trail
    action: Literal["set", "insert", "remove", "order"]
    data: Json
    # The client has changed what the way back gives here.
    edited: bool = False


def _parts(change: Change, now: Json, schema: Schema, trail: Trail, run: Run) -> list[Part]:
    """Find the places of a change's parts. A part whose parent is gone has none."""
    if change.absent or change.value is not UNSET:
        value = ABSENT if change.absent else change.value
        if not fits(value, schema):
            run.stash_dropped += 1
            return []
        was = "" if now is ABSENT else digest(now)
        return [Part(trail, "set", value, edited=was != change.was)]
    parts = []
    if type(now) is dict:
        for key, inner in change.fields.items():
            below = child_schema(schema, key) or UNKNOWN
            parts += _parts(inner, now.get(key, ABSENT), below, (*trail, key), run)
    elif type(now) is list and change.within is not None:
        parts = _item_parts(change.within, now, item_schema(schema), trail, run)
    return parts


def _item_parts(kept: Items, now: list[Json], schema: Schema, trail: Trail, run: Run) -> list[Part]:
    found, doubtful = identity.find(now, kept, schema)
    run.stash_dropped += sum(record.change is not None for record in doubtful)
    parts = []
    for index, record in sorted(found.items()):
        if record.gone:
            parts.append(Part(trail, "remove", index))
        elif record.change is not None:
            parts += _parts(record.change, now[index], schema, (*trail, index), run)
    ranks = {index: record.rank for index, record in found.items() if record.rank is not None}
    if ranks and kept.reordered:
        parts.append(Part(trail, "order", ranks))
    key = identity.read_key(kept)
    shown = {spell_key(item, key) for item in now} - {()} if kept.extra else set()
    places = {rank: index for index, rank in ranks.items()}
    for extra in kept.extra:
        if not fits([extra.value], {"type": "array", "items": schema}):
            run.stash_dropped += 1
        elif not (extra.sole and spell_key(extra.value, key) in shown):
            parts.append(Part(trail, "insert", (extra, places)))
    return parts


def _apply(value: Json, parts: list[Part]) -> Json:
    """Return a copy of `value` with the parts in place."""
    box = [copy(value)]

    def holder(trail: Trail) -> tuple[Json, str | int]:
        node: Json = box
        *parents, last = (0, *trail)
        for key in parents:
            node = node[key]
        return node, last

    lists = defaultdict(list)
    for part in parts:
        if part.action != "set":
            lists[part.trail].append(part)
            continue
        node, key = holder(part.trail)
        if part.data is not ABSENT or node is box:
            node[key] = copy(part.data)
        elif type(node) is dict:
            node.pop(key, None)
    # Inner lists first, while the indexes that lead to them still hold.
    for trail in sorted(lists, key=len, reverse=True):
        node, key = holder(trail)
        node[key] = _rearranged(node[key], lists[trail])
    return box[0]


def _rearranged(items: list[Json], parts: list[Part]) -> list[Json]:
    removed = {part.data for part in parts if part.action == "remove"}
    indexes = [index for index in range(len(items)) if index not in removed]
    for part in parts:
        if part.action == "order":  # Items that the client added come last.
            ranks = part.data
            indexes.sort(key=lambda index: (index not in ranks, ranks.get(index, 0)))
    # An inserted item goes after the neighbour before it, or before the next, or at its index.
    inserts = [part.data for part in parts if part.action == "insert"]
    positions = {index: position for position, index in enumerate(indexes)}
    places = inserts[0][1] if inserts else {}
    gaps = {rank: positions[index] for rank, index in places.items() if index in positions}
    before: dict[int, list[Json]] = defaultdict(list)
    for count, run in _runs([extra for extra, _ in inserts]):
        first, last = run[0].at, run[-1].at
        gap = gaps[first - 1] + 1 if first - 1 in gaps else gaps.get(last + 1, first - count)
        before[max(0, min(gap, len(indexes)))] += [copy(extra.value) for extra in run]
    result: list[Json] = []
    for position, index in enumerate(indexes):
        result += [*before[position], items[index]]
    return result + before[len(indexes)]


def _runs(extras: list[Extra]) -> Iterator[tuple[int, list[Extra]]]:
    """Yield the items that stood together, with how many came before them."""
    for _, group in groupby(enumerate(extras), lambda pair: pair[1].at - pair[0]):
        counts, run = zip(*group, strict=True)
        yield counts[0], list(run)


def restore(
    change: Change, plain: Json, schema: Schema, holds: Callable[[Json, bool], bool], run: Run
) -> Json:
    """Return `plain`, the way back's own result, with each part of `change` that still holds.

    `holds` judges a candidate, and is told whether that covers up something the client edited.
    """
    parts = _parts(change, plain, schema, (), run)
    accepted: list[Part] = []
    trials = _TRIALS

    def attempt(group: list[Part]) -> bool:
        nonlocal accepted, trials
        trials -= 1
        chosen = {id(part) for part in (*accepted, *group)}
        candidate = [part for part in parts if id(part) in chosen]
        if passed := holds(_apply(plain, candidate), any(part.edited for part in group)):
            accepted = candidate
        return passed

    def search(units: list[list[Part]], depth: int) -> None:
        """Halve between subtrees, never within one: its parts may hold only together."""
        group = [part for unit in units for part in unit]
        if trials <= 0:
            run.stash_dropped += sum(not part.edited for part in group)
        elif group and not attempt(group) and len(group) > 1:
            while len(units) == 1:
                units, depth = _subtrees(group, depth), depth + 1
            search(units[: len(units) // 2], depth)
            search(units[len(units) // 2 :], depth)

    if parts and not attempt(parts):
        touched = {p.trail[:n] for p in parts if p.edited for n in range(len(p.trail) + 1)}
        # First those far from any edit, then their neighbours, then the edited ones.
        for closeness in range(3):
            search([[p for p in parts if p.edited + (p.trail[:-1] in touched) == closeness]], 0)
    if not accepted:
        return plain
    run.stash_restored += 1
    return _apply(plain, accepted)


def _subtrees(parts: list[Part], depth: int) -> list[list[Part]]:
    if all(len(part.trail) <= depth for part in parts):
        return [[part] for part in parts]
    units = defaultdict(list)
    for part in parts:
        units[part.trail[: depth + 1]].append(part)
    return list(units.values())
