"""Reading stash format 1, which backups and manifests still hold. It is never written.

Format 1 files each value under the step that kept it, in the paths that this step saw.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import UNSET

from convsvc.engine.stash.format import Change, Count, Entry, Item, Items
from convsvc.engine.stash.packing import DAMAGE, Reader, encode
from convsvc.engine.stash.split import join
from convsvc.errors import DefinitionError
from convsvc.kube.paths import Keys, parse_path

# The revision of an entry whose step the converter no longer has. It equals no real revision.
_NO_REVISION = "format-1"


class OldRecord(msgspec.Struct, forbid_unknown_fields=True):
    """The base of what format 1 is made of."""


class OldChange(OldRecord):
    value: Any = UNSET
    absent: bool = False
    was: str = ""
    fields: "dict[str, OldChange]" = {}
    within: "OldItems | None" = None


class OldEntry(OldChange, kw_only=True):
    """What one step kept in one object or list item."""

    # The step's name and path, and its number among the steps with both alike. The name "parent"
    # stands for an empty object that the API server would prune.
    step: str
    path: str
    nth: Count = 0
    # `move`: leave the value where it is, or move it although the step says `back=False`.
    stay: bool = False
    moved: bool = False
    # `move`: the depth of a parent of the destination that was there already, empty or null.
    empty: Count = 0
    null: bool = False
    # `move`: the depth of the first emptied parent of the source, if other entries need it.
    parent: Count = 0
    # The step failed on `value`: the reason; or because `value` lacks a required field.
    quarantine: str = ""
    fragment: bool = False


class OldItem(OldRecord):
    """A list item, or the map value whose key is `at`. Within `each` it has `entries`."""

    at: Count | str
    key: str = ""
    content: str = ""
    own: str = ""
    shared: str = ""
    rank: Count | None = None
    gone: bool = False
    change: OldChange | None = None
    entries: list[OldEntry] = []


class OldExtra(OldRecord):
    """An item that the reverse conversion does not give."""

    at: Count
    value: Any
    sole: bool = False


class OldItems(OldRecord):
    key: list[str] = []
    length: Count = 0
    others: str = ""
    items: list[OldItem] = []
    reordered: bool = False
    extra: list[OldExtra] = []


class _Text(OldRecord):
    format: int
    kept: dict[str, dict[str, list[msgspec.Raw]]] = {}
    empty: list[str] = []
    zlib: bytes = b""


class OldStash:
    """`kept[a, b]` is what version `a` has and its neighbour `b` cannot hold."""

    def __init__(self, texts: list[str]) -> None:
        self.kept: dict[tuple[str, str], list[OldEntry]] = {}
        self.empty: list[str] = []
        self.damaged = 0
        reader = Reader()
        for text in texts:
            try:
                stored = _expanded(text, reader)
            except DAMAGE:
                self.damaged += 1
                continue
            self.empty += stored.empty
            for version, neighbours in stored.kept.items():
                for neighbour, raws in neighbours.items():
                    for raw in raws:
                        try:
                            entry = reader.read(raw, OldEntry)
                        except DAMAGE:
                            self.damaged += 1
                        else:
                            self.kept.setdefault((version, neighbour), []).append(entry)

    def entries(self, converter: str) -> Iterator[Entry]:
        """Yield the entries in format 2, assuming that no earlier step had moved a step's path."""
        for (version, _), kept in self.kept.items():
            for old in kept:
                if change := _combined([old]):
                    reason = old.quarantine
                    yield Entry(converter, version, "", _NO_REVISION, change, quarantine=reason)


def _expanded(text: str, reader: Reader) -> _Text:
    stored = msgspec.json.decode(text, type=_Text)
    return msgspec.json.decode(reader.expand(stored.zlib), type=_Text) if stored.zlib else stored


def without_version(text: str, version: str) -> str | None:
    """Return a text less one version's data, or None if nothing is left."""
    stored = _expanded(text, Reader())
    if stored.kept.pop(version, None) is None:
        return text
    members = {"format": 1, "kept": stored.kept, "empty": stored.empty}
    return encode(members).decode() if stored.kept else None


def placed(old: OldEntry) -> Change:
    """Return what an entry keeps, as a change of the object or item that its step ran on."""
    path: Keys = parse_path(old.path)
    change = translated(old)
    if old.step in ("split", "join") or (not path and old.step == "transform"):
        # The value is an object of just the fields that the step read.
        path = path[:-1]
        if type(change.value) is dict and not change.was:
            change = Change(fields={key: Change(value=v) for key, v in change.value.items()})
    for name in reversed(path):
        change = Change(fields={name: change})
    return change


def _combined(entries: list[OldEntry]) -> Change | None:
    whole = Change()
    for old in entries:
        # What `move` and "parent" note without a value means nothing without the step.
        if old.value is not UNSET or old.fields or old.within:
            try:
                join(whole, placed(old))
            except DefinitionError:
                continue
    return None if whole == Change() else whole


def translated(old: OldChange) -> Change:
    """Return a change in the records of format 2."""
    fields = {name: translated(inner) for name, inner in old.fields.items()}
    within = translated_items(old.within) if old.within else None
    for item in old.within.items if old.within else ():
        if type(item.at) is str and (change := _combined(item.entries)):
            fields[item.at], within = change, None
    return Change(value=old.value, absent=old.absent, was=old.was, fields=fields, within=within)


def translated_items(old: OldItems) -> Items:
    """Return what is kept for a list. Each of `old.items` gives one record, in order."""
    records = []
    for item in old.items:
        change = translated(item.change) if item.change else _combined(item.entries)
        record = Item(at=item.at if type(item.at) is int else 0, rank=item.rank, change=change)
        record.key, record.content = item.key, item.content
        record.own, record.shared = item.own, item.shared
        # Within `each`, the mark says that a step took the item out.
        record.extra, record.gone = item.gone and bool(item.entries), item.gone and not item.entries
        records.append(record)
    records += [Item(e.at, extra=True, sole=e.sole, change=Change(e.value)) for e in old.extra]
    return Items(old.key, old.length, old.others, old.reordered, records)
