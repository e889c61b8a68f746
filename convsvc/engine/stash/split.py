"""Splitting a change into pieces as finely as server-side apply owns fields, and joining them.

An apply can remove a stashed field only by removing an annotation's key, so each field that a
manager can own gets a piece of its own. What holds no value, such as a list's order, needs none.
"""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from convsvc.engine.stash.digests import key_digest
from convsvc.engine.stash.format import Change, Item, Items
from convsvc.kube.paths import Keys, format_path
from convsvc.kube.schema import UNKNOWN, Schema
from convsvc.kube.values import Json

# Bytes for the annotation keys of one version, which is about 2,000 keys. The fields past them, in
# the order of their paths, stay together.
_ROOM_FOR_KEYS = 72 * 1024
# An annotation's key has at most 22 characters of the field's name, and about 32 others.
LONGEST_NAME = 22
_REST_OF_KEY = 32
# Levels of one value. A deeper part stays whole, so that a piece's path is short.
DEEPEST = 32


class Piece(NamedTuple):
    """One field's share of a change."""

    # The field's path, with the digest of an item's key in the place of its index.
    identity: Keys
    # The field's own name.
    name: str
    # The change that was split, cut down to this field.
    change: Change


_Emit = Callable[[Piece], None]


class Splitter:
    """Splits the changes of one version, until there is no room for more keys."""

    def __init__(self) -> None:
        self._room = _ROOM_FOR_KEYS

    def split(
        self, change: Change, schema: Schema, path: Keys
    ) -> tuple[list[Piece], Change | None]:
        """Return the pieces of the change at `path`, and what is left of it."""
        pieces: list[Piece] = []
        rest = self._split(change, schema, path, path[-1] if path else "", pieces.append)
        return pieces, rest

    def _split(
        self, change: Change, schema: Schema, identity: Keys, name: str, emit: _Emit
    ) -> Change | None:
        if self._room <= 0:
            return change
        whole = len(identity) >= DEEPEST
        if change.value is not UNSET and not whole:
            change = _opened(change, schema)
        rest = Change(moves=change.moves)
        if change.absent:
            rest.absent, rest.was, rest.seen = True, change.was, change.seen
        whole |= change.within is not None and not _is_keyed(change.within, schema)
        if whole or change.value is not UNSET:
            self._room -= len(name[:LONGEST_NAME]) + _REST_OF_KEY
            own = replace(change, absent=False, moves=[])
            emit(Piece(identity, name, own if whole else replace(own, fields={}, within=None)))
        for key in () if whole else sorted(change.fields):

            def emit_field(piece: Piece, key: str = key) -> None:
                emit(Piece(piece.identity, piece.name, Change(fields={key: piece.change})))

            below = schema.field(key) or UNKNOWN
            if left := self._split(change.fields[key], below, (*identity, key), key, emit_field):
                rest.fields[key] = left
        if change.within and not whole:
            rest.within = self._split_items(change.within, schema, identity, name, emit)
        return rest if rest.absent or rest.moves or rest.fields or rest.within else None

    def _split_items(
        self, kept: Items, schema: Schema, identity: Keys, name: str, emit: _Emit
    ) -> Items | None:
        rest = replace(kept, items=[])
        for item in sorted(kept.items, key=lambda item: item.key):

            def emit_item(piece: Piece, item: Item = item) -> None:
                within = replace(kept, items=[replace(item, change=piece.change)])
                emit(Piece(piece.identity, piece.name, Change(within=within)))

            left = item.change
            if left is not None:
                opened = _opened(left, schema.items, keep=schema.list_keys) if item.extra else left
                left = self._split(opened, schema.items, (*identity, item.key), name, emit_item)
            if left or item.gone or item.rank is not None:
                rest.items.append(replace(item, change=left))
        return rest if rest.items else None


def _is_keyed(kept: Items, schema: Schema) -> bool:
    """Tell whether an apply may merge the list by item, and each record has a key of its own."""
    keys = {item.key for item in kept.items} - {""}
    return (schema is UNKNOWN or schema.list_type != "atomic") and len(keys) == len(kept.items)


def _opened(change: Change, schema: Schema, keep: list[str] | None = None) -> Change:
    """Give each field or item of a stashed value its own change, except the fields in `keep`."""
    value = change.value
    if change.fields or change.within:
        return change
    if type(value) is dict and not schema.atomic:
        stay = {key: value[key] for key in keep or () if key in value}
        fields = {key: Change(value=child) for key, child in value.items() if key not in stay}
        return replace(change, value=stay, fields=fields)
    if type(value) is list and value and schema.list_type != "atomic":
        key: list[Keys] = [(name,) for name in schema.list_keys] or [()]
        items = [
            Item(at=at, key=key_digest(v, key, schema.items), extra=True, change=Change(value=v))
            for at, v in enumerate(value)
        ]
        kept = Items(key=[format_path(path) for path in key], items=items)
        return replace(change, value=[], within=kept) if _is_keyed(kept, schema) else change
    return change


def join(whole: Change, piece: Change) -> None:
    """Add a piece to a change of the same place. Where both have a value, the first stays."""
    if whole.value is UNSET and (piece.value is not UNSET or piece.absent):
        whole.value, whole.was, whole.seen = piece.value, piece.was, piece.seen
        whole.spelling = piece.spelling
    whole.absent |= piece.absent
    whole.moves += piece.moves
    for name, inner in piece.fields.items():
        if whole.fields.setdefault(name, inner) is not inner:
            join(whole.fields[name], inner)
    if whole.within is None:
        whole.within = piece.within
    elif piece.within and piece.within.key == whole.within.key:
        whole.within.items += [item for item in piece.within.items if item.key]


def reassemble(change: Change) -> Change:
    """Finish a joined change in place: merge each item's records, and rebuild the split values."""
    if change.within and len(change.within.items) > 1:
        merged: dict[object, Item] = {}
        for item in change.within.items:
            identity = (item.key, item.extra, item.at) if item.key else id(item)
            first = merged.setdefault(identity, item)
            if first.change is None:
                first.change = item.change
            elif first is not item and item.change:
                join(first.change, item.change)
        change.within.items = sorted(merged.values(), key=lambda item: (item.extra, item.at))
    records = change.within.items if change.within else []
    for inner in change.fields.values():
        reassemble(inner)
    for item in records:
        if item.change:
            reassemble(item.change)
    if change.value is not UNSET:
        change.value = _with_parts(change.value, change.fields, records)
        change.fields, change.within = {}, None
    return change


def _with_parts(value: Json, fields: dict[str, Change], items: list[Item]) -> Json:
    if type(value) is dict and fields:
        return value | {key: c.value for key, c in sorted(fields.items()) if c.value is not UNSET}
    if type(value) is list and items:
        return value + [i.change.value for i in items if i.change and i.change.value is not UNSET]
    return value
