"""What a round trip would lose: the smallest parts in which it differs from the original."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from convsvc.engine.hints import Hints
from convsvc.engine.stash import items
from convsvc.engine.stash.alignment import align, spell_key
from convsvc.engine.stash.digests import digest, key_digest
from convsvc.engine.stash.format import Change, Item, Items
from convsvc.errors import ConversionError
from convsvc.kube.paths import EACH, Keys, format_path
from convsvc.kube.pruning import is_default, sharing
from convsvc.kube.schema import UNKNOWN, Schema
from convsvc.kube.values import ABSENT, Json, JsonObject, is_identical, same, value_at, with_value


class Whole(NamedTuple):
    """What a comparison can ask about the object that the compared values are in."""

    # Whether the object has had its defaults, so that a missing one means something.
    is_complete: Callable[[], bool] = lambda: False
    # Given one of the object's lists and an index, returns what comes back of that item alone.
    alone: Callable[[list[Json], int], Json] = lambda items, index: ABSENT


_APART = Whole()


def diff(
    original: Json, returned: Json, schema: Schema, hints: Hints, whole: Whole = _APART
) -> Change | None:
    """Return what turns `returned` into `original`, or None if nothing would be lost."""
    if original is returned or hints.discarded:
        return None
    if type(original) is dict and type(returned) is dict:
        return _diff_fields(original, returned, schema, hints, whole)
    if type(original) is list and type(returned) is list:
        return _diff_items(original, returned, schema, hints, whole)
    if original is None and not schema.nullable:
        original = ABSENT  # The API server prunes it.
    if same(original, returned):
        return None
    if original is ABSENT:
        pruned = returned is None and not schema.nullable
        if pruned or (is_default(returned, schema) and not whole.is_complete()):
            return None
        return Change(absent=True, was=digest(returned))
    # An apply removes a stashed value by removing its annotation. If a default came back then, the
    # API server would take the field for still wanted, so its absence is kept beside its value.
    over_default = returned is not ABSENT and hints.has_default
    return Change(
        value=without_discarded(original, hints),
        absent=over_default and whole.is_complete(),
        was=digest(returned),
        spelling=_means_the_same(original, returned, hints),
    )


def _means_the_same(original: Json, returned: Json, hints: Hints) -> bool:
    if hints.meaning is None or not {type(original), type(returned)} <= {str, int, float}:
        return False
    try:
        return hints.meaning(original) == hints.meaning(returned)
    except (ConversionError, TypeError, AttributeError):  # The value has the target's type.
        return False


def without_discarded(value: Json, hints: Hints) -> Json:
    """Return a value without the fields that `keep=False` names."""
    if not hints.children:
        return value
    if type(value) is list:
        return sharing(value, [without_discarded(item, hints.child(EACH)) for item in value])
    if type(value) is not dict:
        return value
    below = {name: hints.child(name) for name in value}
    kept = {k: without_discarded(value[k], h) for k, h in below.items() if not h.discarded}
    return sharing(value, kept)


def relocated(obj: JsonObject, source: Keys, destination: Keys) -> JsonObject | None:
    """Return `obj` with a value moved, or None if there is no value or its place is taken."""
    value = value_at(obj, source)
    parents = (value_at(obj, destination[:length]) for length in range(len(destination)))
    blocked = any(type(parent) is not dict and parent not in (ABSENT, None) for parent in parents)
    if value is ABSENT or blocked or value_at(obj, destination) is not ABSENT:
        return None
    result: JsonObject = with_value(with_value(obj, source, ABSENT), destination, value)
    return result


def _diff_fields(
    original: Json, returned: Json, schema: Schema, hints: Hints, whole: Whole
) -> Change | None:
    # Stash which of two merged fields a value came from, so that an edit returns to that field.
    moves = []
    for returns_to, other, other_wins in hints.shared_fields:
        from_other = other_wins or value_at(original, returns_to) is ABSENT
        from_other &= value_at(original, other) is not ABSENT
        if from_other and (moved := relocated(returned, returns_to, other)):
            returned = moved
            moves.append((format_path(returns_to), format_path(other)))
    fields = {}
    for name in {**original, **returned}:
        ours, theirs = original.get(name, ABSENT), returned.get(name, ABSENT)
        if ours is not theirs and not is_identical(ours, theirs):
            below = schema.field(name) or UNKNOWN
            if change := diff(ours, theirs, below, hints.child(name), whole):
                fields[name] = change
    return Change(moves=moves, fields=fields) if moves or fields else None


def item_keys(schema: Schema, hints: Hints) -> list[list[Keys]]:
    """Return the sets of fields that may tell a list's items apart, the best first."""
    declared: list[Keys] = [(name,) for name in schema.list_keys]
    keys = [key for key in (*hints.item_keys, declared) if key]
    return [] if hints.first_item_only else keys or hints.likely_keys


def pair_items(
    original: Json, returned: Json, schema: Schema, hints: Hints, whole: Whole = _APART
) -> dict[int, int]:
    """Return the index in `original` of each item of `returned` that has one."""
    if original and len(returned) == 1 and hints.first_item_only and not hints.reorders:
        return {0: 0}
    if len(original) == len(returned) and not hints.reorders:
        return {index: index for index in range(len(original))}
    key = next(iter(item_keys(schema, hints)), ())
    return align(original, returned, key, partial(whole.alone, original))


def _are_conditions(values: list[Json]) -> bool:
    """Tell whether a list holds conditions, which by convention are told apart by their type."""
    return bool(values) and all(type(v) is dict and v.keys() >= {"type", "status"} for v in values)


def _diff_items(
    original: Json, returned: Json, schema: Schema, hints: Hints, whole: Whole
) -> Change | None:
    pairs = pair_items(original, returned, schema, hints, whole)
    item_schema, item_hints = schema.items, hints.child(EACH)
    ranks = [pairs[index] for index in sorted(pairs)]
    reordered = ranks != sorted(ranks)
    missing = set(range(len(original))).difference(ranks)
    # A missing item finds its place by its neighbours, unless it stood at the end.
    beside = {at + side for at in missing if at < len(returned) for side in (-1, 1)}
    records = {}
    for index, value in enumerate(returned):
        if index not in pairs:
            records[index] = Item(at=index, gone=True)
            continue
        ours = original[pairs[index]]
        if ours is None is not value:  # The API server prunes no null from a list.
            change: Change | None = Change(value=None, was=digest(value))
        else:
            change = diff(ours, value, item_schema, item_hints, whole)
        rank = pairs[index] if reordered or pairs[index] in beside else None
        if change or rank is not None:
            records[index] = Item(at=index, change=change, rank=rank)
    if not records and not missing:
        return None
    keys = item_keys(schema, hints) or ([[("type",)]] if _are_conditions(returned) else [])
    if hints.first_item_only and len(returned) == 1:
        kept = Items(items=list(records.values()))
    else:
        kept = items.describe(returned, records, keys, item_schema)
    kept.reordered = reordered
    if missing and keys and not kept.key:
        kept.key = [format_path(path) for path in keys[0]]
    key = items.read_key(kept)
    shown = {spell_key(item, key) for item in returned} | {()} if missing else set()
    for index in sorted(missing):
        value = without_discarded(original[index], item_hints)
        extra = Item(at=index, extra=True, change=Change(value=value))
        extra.key = key_digest(value, key, item_schema)
        extra.sole = spell_key(value, key) not in shown
        kept.items.append(extra)
    return Change(within=kept)
