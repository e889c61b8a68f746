"""Taking a stash off an object's annotations, and putting it back on.

Each field has an annotation of its own. `convsvc/stash` is there whenever any entry is, and holds
the format and the entries that have no key.
"""

import re

import msgspec
from msgspec import UNSET, Raw, UnsetType
from msgspec.structs import asdict, replace

from convsvc.engine.options import ConvertStats
from convsvc.engine.stash.entries import Stash, read_path
from convsvc.engine.stash.format import FORMAT, STASH, Change, Entry, Record
from convsvc.engine.stash.packing import DAMAGE, LONGEST_PLAIN, Reader, compressed, encode
from convsvc.engine.stash.split import DEEPEST
from convsvc.errors import ConversionError, DefinitionError
from convsvc.kube.metadata import ANNOTATION_LIMIT, annotation_bytes
from convsvc.kube.values import JsonObject

# While STASH holds a newer format, which must not be touched, a release writes STASH.FORMAT.
_BESIDE_NEWER = f"{STASH}.{FORMAT}"
_FORMAT_1_BESIDE_NEWER = f"{STASH}.1"
_FIELD_KEY = re.compile(rf"{STASH}\.[a-z][-a-z0-9]*\.[\w-]*-[0-9a-f]{{10}}", re.ASCII)
# Bytes. Above this the values are compressed together, which leaves the user most of the limit.
_MOST_SEPARATE = ANNOTATION_LIMIT // 4


class _Format(msgspec.Struct):
    format: int


class _Header(Record):
    """The text of `convsvc/stash`. Entries are read one by one, so a damaged one is lost alone."""

    format: int
    entries: tuple[Raw, ...] = ()
    # Entries whose own annotation is empty. Such an entry counts only while that annotation exists.
    keyed: dict[str, Raw] = msgspec.field(default_factory=dict)
    empty: tuple[str, ...] = ()
    # In the place of the three above: a compressed header.
    zlib: bytes = b""


class _StoredEntry(Entry):
    """An entry as an annotation has it, where `zlib` may stand in for `change`."""

    change: Raw | UnsetType = UNSET  # type: ignore[assignment]
    zlib: bytes = b""


# The usual header, which has nothing to read.
_BARE_HEADER = encode(_Header(FORMAT)).decode()


def is_stash_key(key: str) -> bool:
    return key == STASH or key.startswith(f"{STASH}.")


def format_of(text: object) -> int | None:
    try:
        return msgspec.json.decode(text, type=_Format).format if isinstance(text, str) else None
    except DAMAGE:
        return None


def take(annotations: JsonObject, stats: ConvertStats) -> Stash:
    """Remove the stash from `annotations`, and return it. Damage is dropped and counted."""
    stash, reader = Stash(), Reader()
    if annotations.get(STASH) == _BARE_HEADER:
        del annotations[STASH]
    newer = STASH in annotations and (format_of(annotations[STASH]) or 0) > FORMAT
    keys = [] if newer else sorted(filter(_FIELD_KEY.fullmatch, annotations))
    texts = {key: annotations.pop(key) for key in keys}
    unkeyed: list[Raw] = []
    for key in (STASH, _FORMAT_1_BESIDE_NEWER, _BESIDE_NEWER)[newer:]:
        if key not in annotations:
            continue
        text = annotations.pop(key)
        if (found := format_of(text)) == 1:
            stash.format1.append(text)
            continue
        try:
            header = msgspec.json.decode(text if found == FORMAT else "", type=_Header)
            if header.zlib:
                header = msgspec.json.decode(reader.expand(header.zlib), type=_Header)
        except DAMAGE:
            stats.stash_dropped += 1
            continue
        stash.empty += header.empty
        unkeyed += header.entries
        texts.update((key, raw) for key, raw in header.keyed.items() if texts.get(key) == "")
    for name, data in (*texts.items(), *(("", raw) for raw in unkeyed)):
        if (entry := _read_entry(data, reader)) is None:
            stats.stash_dropped += 1
        elif name:
            stash.keyed[name] = entry
        else:
            stash.unkeyed.append(entry)
    return stash


def _read_entry(data: object, reader: Reader) -> Entry | None:
    try:
        stored = msgspec.json.decode(data if isinstance(data, str | Raw) else "", type=_StoredEntry)
        if len(read_path(stored.path)) > DEEPEST:
            return None
        members = asdict(stored)
        packed = members.pop("zlib")
        change = reader.expand(packed) if packed else stored.change or b""
        members["change"] = reader.read(change, Change)
        return Entry(**members)
    except (*DAMAGE, DefinitionError):
        return None


def put(annotations: JsonObject, stash: Stash, converter: str) -> int:
    """Write a stash into `annotations`, and return the bytes that it takes."""
    room = ANNOTATION_LIMIT - annotation_bytes(annotations)
    header_key = _BESIDE_NEWER if STASH in annotations else STASH
    written = _smallest_form(stash, header_key, room)
    if (size := annotation_bytes(written)) > room:
        # Entries that a controller has copied from another kind must not displace the object's own.
        if stash.remove(lambda entry: entry.converter != converter):
            return put(annotations, stash, converter) if any(stash) else 0
        largest = max(stash, key=lambda entry: len(encode(entry)))
        raise ConversionError(
            f"the target version cannot hold this, and the {STASH} annotations that would keep it "
            f"need {size:,} bytes where {max(room, 0):,} of the {ANNOTATION_LIMIT:,} for "
            "annotations are free",
            path=largest.path,
            fix="shorten the field or other annotations, or give the target version such a field",
        )
    annotations.update(written)
    return size


def _smallest_form(stash: Stash, header_key: str, room: int) -> dict[str, str]:
    """Return an annotation for each field; else empty ones and a full header; else that header."""
    unkeyed = tuple(Raw(encode(entry)) for entry in stash.unkeyed)
    header = _Header(FORMAT, unkeyed, empty=tuple(stash.empty))
    texts = {key: encode(stash.keyed[key]) for key in sorted(stash.keyed)}
    if header_key == STASH:
        separate = {STASH: _header_text(header)}
        separate.update((key, _entry_text(stash.keyed[key], text)) for key, text in texts.items())
        if (size := annotation_bytes(separate)) <= min(room, _MOST_SEPARATE):
            return separate
        keyed = {key: Raw(text) for key, text in texts.items()}
        together = {STASH: _header_text(replace(header, keyed=keyed)), **dict.fromkeys(texts, "")}
        if min(size, size_together := annotation_bytes(together)) <= room:
            return separate if size <= size_together else together
    entries = (*map(Raw, texts.values()), *header.entries)
    return {header_key: _header_text(replace(header, entries=entries))}


def _entry_text(entry: Entry, text: bytes) -> str:
    if len(text) > LONGEST_PLAIN and (packed := compressed(encode(entry.change))):
        members: JsonObject = {"change": UNSET, "zlib": packed}
        text = encode(_StoredEntry(**asdict(entry) | members))
    return text.decode()


def _header_text(header: _Header) -> str:
    text = encode(header)
    if packed := compressed(text):
        text = encode(_Header(format=FORMAT, zlib=packed))
    return text.decode()
