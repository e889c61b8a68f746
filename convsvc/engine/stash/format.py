"""The stash annotation's text. Clusters store it, so every release must read what this writes."""

import base64
import itertools
import re
import zlib
from collections.abc import Iterator
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import UNSET

from convsvc.errors import ConversionError
from convsvc.kube.metadata import ANNOTATION_LIMIT as ANNOTATION_LIMIT
from convsvc.kube.paths import join_paths

FORMAT = 1
STASH = "convsvc/stash"
# Used only while STASH holds a newer format, which must not be touched.
SIDE_STASH = f"{STASH}.{FORMAT}"
QUARANTINE_LABEL = "convsvc/quarantined"
QUARANTINE_REASON = "convsvc/quarantine-reason"
# Five times the largest object that an API server accepts; it stops a forged compression bomb.
EXPANDED_LIMIT = 16 * 1024 * 1024

# An API server reads numbers up to 1.8e308, and 10,000 levels with those around the value.
_LONGEST_NUMBER, _DEEPEST = 309, 9_900
_HUGE_NUMBER = re.compile(rb"(?<![0-9])[0-9]{%d}" % _LONGEST_NUMBER)
_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"')

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
Address: TypeAlias = tuple[str, str, int]


class Record(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The base of what a stash is made of."""


class Change(Record, kw_only=True):
    """How a value differed from what the way back gives."""

    value: Any = UNSET
    absent: bool = False
    # A digest of what the way back gave in the place of `value`.
    was: str = ""
    fields: "dict[str, Change]" = {}
    within: "Items | None" = None


class Entry(Change):
    """What one step kept in one object or list item."""

    # The step's name and path, and which one it is if several have both alike.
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
    # Why the step failed. `value` is then what it could not convert.
    quarantine: str = ""
    # `value` lacks a required field, so it is a fragment, and the step could not convert it.
    fragment: bool = False

    @property
    def address(self) -> Address:
        """Which step this belongs to."""
        return self.step, self.path, self.nth


class Item(Record):
    """A list item or map value for which something is kept, and how to know it again."""

    at: Count | str
    # Digests: of its key; or of its content, its own leaves, and leaves that its neighbours share.
    key: str = ""
    content: str = ""
    own: str = ""
    shared: str = ""
    # Its index in the original, if the way back gives another order or leaves out a neighbour.
    rank: Count | None = None
    # It has no counterpart on the other side.
    gone: bool = False
    change: Change | None = None
    entries: list[Entry] = []


class Extra(Record):
    """An item that the way back does not give."""

    at: Count
    value: Any
    # No item that it does give has the same key, so one that has it now takes this one's place.
    sole: bool = False


class Items(Record):
    """What is kept for the items of one list or map."""

    key: list[str] = []
    length: Count = 0
    # Digests of the items that could be mistaken for those below.
    others: str = ""
    items: list[Item] = []
    reordered: bool = False
    extra: list[Extra] = []


class Stash(Record):
    """A whole stash. `kept[a][b]` is what version `a` has and its neighbour `b` cannot hold."""

    format: int
    kept: dict[str, dict[str, list[Entry]]] = {}
    # Parts of `metadata` that were empty before the stash was put there, and so are not removed.
    empty: list[str] = []


class _Header(msgspec.Struct):
    format: int


class _Sealed(Record):
    """A stash before its entries are read one by one, so that a damaged entry is lost alone."""

    format: int
    kept: dict[str, dict[str, list[msgspec.Raw]]] = {}
    empty: list[str] = []
    zlib: bytes = b""


_DAMAGE = (msgspec.MsgspecError, ValueError, RecursionError, zlib.error)
_encode = msgspec.json.Encoder(order="deterministic").encode
_decode_header = msgspec.json.Decoder(_Header).decode
_decode_sealed = msgspec.json.Decoder(_Sealed).decode
_decode_entry = msgspec.json.Decoder(Entry).decode


def is_newer(text: object) -> bool:
    """Tell whether a later release wrote this stash."""
    try:
        return isinstance(text, str) and _decode_header(text).format > FORMAT
    except _DAMAGE:
        return False


def decode(text: object) -> tuple[Stash, int]:
    """Read a stash. Return what is well-formed in it, and how many parts were not."""
    stash = Stash(FORMAT)
    try:
        sealed = _decode_sealed(text if isinstance(text, str) else "")
        if sealed.zlib:
            sealed = _decode_sealed(zlib.decompressobj().decompress(sealed.zlib, EXPANDED_LIMIT))
    except _DAMAGE:
        return stash, 1
    if sealed.format != FORMAT:
        return stash, 1
    stash.empty = sealed.empty
    damaged = 0
    for owner, neighbours in sealed.kept.items():
        for neighbour, texts in neighbours.items():
            for raw in texts:
                try:
                    entry = _decode_entry(raw)
                    _check_servable(bytes(raw))
                except _DAMAGE:
                    damaged += 1
                else:
                    stash.kept.setdefault(owner, {}).setdefault(neighbour, []).append(entry)
    return stash, damaged


def _check_servable(data: bytes) -> None:
    """Refuse what an API server cannot parse in our answer: that would fail every list."""
    if len(data) < _LONGEST_NUMBER:
        return
    structure = _STRINGS.sub(b"", data)
    if _HUGE_NUMBER.search(structure):
        raise ValueError("a number is out of range")
    if len(structure) > _DEEPEST:
        steps = (1 if mark in b"[{" else -1 for mark in structure if mark in b"[]{}")
        if max(itertools.accumulate(steps)) > _DEEPEST:
            raise ValueError("it is nested too deeply")


def encode(stash: Stash, room: int = ANNOTATION_LIMIT) -> str:
    """Write a stash in at most `room` bytes, compressed only if it must be."""
    data = _encode(stash)
    if room < len(data) <= EXPANDED_LIMIT:
        packed = base64.b64encode(zlib.compress(data, 6)).decode()
        data = _encode({"format": FORMAT, "zlib": packed})
    if len(data) > room:
        largest = max(all_entries(stash), key=lambda entry: len(_encode(entry)))
        raise ConversionError(
            f"the target version cannot hold this, and the {STASH} annotation that would keep it "
            f"needs {len(data):,} bytes where {max(room, 0):,} of the {ANNOTATION_LIMIT:,} for "
            "annotations are free",
            path=largest.path,
            fix="shorten the field or other annotations, or give the target version such a field",
        )
    return data.decode()


def all_entries(stash: Stash) -> Iterator[Entry]:
    """Yield the top-level entries of every version."""
    for neighbours in stash.kept.values():
        for entries in neighbours.values():
            yield from entries


def leaves(entry: Entry, prefix: str = "") -> Iterator[tuple[str, Entry]]:
    """Yield an entry with its path, or for `each`, the entries within it."""
    path = join_paths(prefix, entry.path)
    if entry.step != "each":
        yield path, entry
    elif entry.within is not None:
        for item in entry.within.items:
            for inner in item.entries:
                yield from leaves(inner, f"{path}[]")


def versions_held(text: str) -> set[str] | None:
    """Return the versions whose data a stash holds, or None if it is damaged or newer."""
    stash, damaged = decode(text)
    return None if damaged else set(stash.kept)


def paths_held(text: str, version: str | None = None) -> list[str]:
    """Return the paths for which a stash holds something: of one version, or of all."""
    stash, _ = decode(text)
    stash.kept = {owner: kept for owner, kept in stash.kept.items() if version in (None, owner)}
    return sorted({path for entry in all_entries(stash) for path, _ in leaves(entry)})


def without_version(text: str, version: str) -> str | None:
    """Return a stash without one version's data, or None if nothing is left."""
    stash, damaged = decode(text)
    if damaged or stash.kept.pop(version, None) is None:
        return text
    return encode(stash, len(text.encode())) if stash.kept else None
