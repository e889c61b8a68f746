"""The records of stash format 2. Clusters store them, so every release must read them."""

from collections.abc import Iterator
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import UNSET

from convsvc.kube.paths import EACH, FieldPath

FORMAT = 2
STASH = "convsvc/stash"
QUARANTINE_LABEL = "convsvc/quarantined"
QUARANTINE_REASON = "convsvc/quarantine-reason"

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class Record(msgspec.Struct, omit_defaults=True):
    """The base of what a stash is made of."""


class Change(Record):
    """How a value differed from what the reverse conversion gave.

    With `value`, the members `fields` and `within` hold parts of that value which have been split
    off. Without, they hold the changes within what the reverse conversion gave.
    """

    value: Any = UNSET
    # The field was not there. Beside `value`, this keeps a default out once `value` is removed.
    absent: bool = False
    # A digest of what the reverse conversion gave, or nothing if it gave no value.
    was: str = ""
    # For a stranded value, a digest of what its own version showed in its place.
    seen: str = ""
    # `value` means the same as what the reverse conversion gave.
    spelling: bool = False
    # Pairs of paths within this object: the value that comes back at one belongs at the other.
    moves: list[tuple[str, str]] = []
    fields: "dict[str, Change]" = {}
    within: "Items | None" = None


class Item(Record):
    """A list item for which something is kept, and how to know it again."""

    # Its index in what the reverse conversion gave; for an `extra` item, in the original.
    at: Count
    # Digests of the item's key; or of its content, of scalars that it alone has, and of the rest.
    key: str = ""
    content: str = ""
    own: str = ""
    shared: str = ""
    # Its index in the original, if the order differs or a neighbour is `extra`.
    rank: Count | None = None
    # The reverse conversion gives it, and the original did not have it.
    gone: bool = False
    # The original had it, and the reverse conversion does not give it. `change` has its value.
    extra: bool = False
    # An `extra` item whose key no other item had. A new item with that key takes its place.
    sole: bool = False
    change: Change | None = None


class Items(Record):
    key: list[str] = []
    length: Count = 0
    # Digests of the items that could be mistaken for those in `items`.
    others: str = ""
    reordered: bool = False
    items: list[Item] = []


class Entry(Record):
    """What one version has at a path, and its neighbour cannot hold."""

    # Such as "example.com/Widget".
    converter: str
    version: str
    path: str
    revision: str
    change: Change
    # The neighbour's schema may have pruned this field, so the entry depends on that schema too.
    pruned: bool = False
    # The entry is for a status that a create has left out, and a later write will bring.
    waiting: bool = False
    # The entry is in its own version, and names the fields that the API server will default there.
    defaults: bool = False
    # Why a step failed on the value.
    quarantine: str = ""


def leaves(change: Change, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Change]]:
    """Yield a change's leaves, the records in it that have a value or an absence, by path."""
    if change.value is not UNSET or change.absent:
        yield path, change
        return
    for name, inner in change.fields.items():
        yield from leaves(inner, (*path, name))
    for item in change.within.items if change.within else ():
        if item.change:
            yield from leaves(item.change, (*path, EACH))


def only(change: Change, kept: set[int]) -> Change | None:
    """Return a change with just the values whose Change has its `id` in `kept`."""
    if id(change) in kept:
        return change
    fields = {name: part for name, c in change.fields.items() if (part := only(c, kept))}
    within = None
    if change.within:
        items = [
            msgspec.structs.replace(item, rank=None, gone=False, change=part)
            for item in change.within.items
            # A record with no value left stays, since equal items are matched by their order.
            if (part := item.change and only(item.change, kept)) or item.content
        ]
        if any(item.change for item in items):
            within = msgspec.structs.replace(change.within, reordered=False, items=items)
    return Change(fields=fields, within=within) if fields or within else None
