"""What a round trip would lose: the smallest parts in which it differs from the original."""

from collections.abc import Sequence
from typing import TypeAlias

from convsvc.engine.compare import agreed_default
from convsvc.engine.schema import LIST_KEYS, UNKNOWN, Schema, child_schema, item_schema
from convsvc.engine.stash import identity
from convsvc.engine.stash.alignment import align, spell_key
from convsvc.engine.stash.digests import digest
from convsvc.engine.stash.format import Change, Extra, Item
from convsvc.kube.paths import Path, format_path
from convsvc.kube.values import ABSENT, Json, copy, same

Keys: TypeAlias = Sequence[Sequence[Path]]


def whole(value: Json) -> Change:
    """Keep a value as it is."""
    return Change(absent=True) if value is ABSENT else Change(value=copy(value))


def list_keys(schema: Schema) -> list[list[Path]]:
    """Return the key that a schema declares for a list's items, if any."""
    names = schema.get(LIST_KEYS)
    return [[(str(name),) for name in names]] if isinstance(names, list) and names else []


def diff(
    original: Json, returned: Json, schema: Schema, other: Schema, keys: Keys = ()
) -> Change | None:
    """Return what turns `returned` into `original`, or None if they differ only by defaults.

    `other` is the other version's schema, for the list keys that it may declare in the same place.
    """
    if type(original) is dict and type(returned) is dict:
        fields = {}
        for key in sorted(original.keys() | returned.keys()):
            below = child_schema(schema, key) or UNKNOWN, child_schema(other, key) or UNKNOWN
            if change := diff(original.get(key, ABSENT), returned.get(key, ABSENT), *below):
                fields[key] = change
        return Change(fields=fields) if fields else None
    if same(original, returned):
        return None
    if type(original) is list and type(returned) is list:
        keys = [*keys, *list_keys(schema), *list_keys(other)]
        return _diff_items(original, returned, item_schema(schema), item_schema(other), keys)
    if original is ABSENT or returned is ABSENT:
        present = returned if original is ABSENT else original
        pruned = original is None and not schema.get("nullable")
        if pruned or same(present, agreed_default(schema)):
            return None
    change = whole(original)
    change.was = "" if returned is ABSENT else digest(returned)
    return change


def _diff_items(
    original: list[Json], returned: list[Json], schema: Schema, other: Schema, keys: Keys
) -> Change | None:
    key = keys[0] if keys else ()
    pairs = align(original, returned, key)
    ranks = [pairs[index] for index in sorted(pairs)]
    reordered = ranks != sorted(ranks)
    missing = set(range(len(original))).difference(ranks)
    # Those at the end need no neighbour to find their place by.
    beside = {at + side for at in missing if at < len(returned) for side in (-1, 1)}
    records = {}
    for index, value in enumerate(returned):
        if index not in pairs:
            records[index] = Item(index, gone=True)
            continue
        change = diff(original[pairs[index]], value, schema, other)
        rank = pairs[index] if reordered or pairs[index] in beside else None
        if change or rank is not None:
            records[index] = Item(index, change=change, rank=rank)
    kept = identity.describe(returned, records, keys, schema)
    kept.reordered = reordered
    shown = {spell_key(item, key) for item in returned} | {()}
    for index in sorted(missing):
        sole = spell_key(original[index], key) not in shown
        kept.extra.append(Extra(index, copy(original[index]), sole))
        if sole and not kept.key:
            kept.key = [format_path(path) for path in key]
    return Change(within=kept) if kept.items or kept.extra else None
