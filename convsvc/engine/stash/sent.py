"""The stash annotations of a write, sorted by whose they are."""

from collections import Counter
from collections.abc import Iterator

from msgspec import UNSET

from convsvc.engine.options import ConvertStats
from convsvc.engine.stash import annotation
from convsvc.engine.stash.annotation import format_of, is_stash_key
from convsvc.engine.stash.entries import Stash, joined, read_path
from convsvc.engine.stash.format import Change, Entry, leaves
from convsvc.engine.stash.format1 import OldStash
from convsvc.engine.stash.packing import encode
from convsvc.kube.metadata import read_metadata, without_empty_sections
from convsvc.kube.paths import FieldPath
from convsvc.kube.values import JsonObject


def stash_of(obj: JsonObject) -> JsonObject:
    annotations = read_metadata(obj).get("annotations") or {}
    return {key: text for key, text in annotations.items() if is_stash_key(key)}


def with_stash(obj: JsonObject, stash: JsonObject) -> JsonObject:
    """Return an object whose stash annotations are `stash`."""
    metadata = read_metadata(obj)
    others = {k: v for k, v in (metadata.get("annotations") or {}).items() if not is_stash_key(k)}
    return without_empty_sections({**obj, "metadata": {**metadata, "annotations": others | stash}})


class SentStash:
    """A converter's own entries, those that were copied from other kinds, and all the rest."""

    def __init__(self, annotations: JsonObject, converter: str) -> None:
        self.annotations, self._converter = annotations, converter
        rest, stats = dict(annotations), ConvertStats()
        self.own = annotation.take(rest, stats)
        self.foreign = Stash(dict(self.own.keyed), list(self.own.unkeyed))
        self.foreign.remove(lambda entry: entry.converter == converter)
        self.own.remove(lambda entry: entry.converter != converter)
        self.damaged = stats.stash_dropped
        # The annotations of a newer format, or of no format, which conversions pass on.
        self.unknown = rest
        # Those of format 1, which names no converter and has no entries until it is converted.
        self.format1 = {key: text for key, text in annotations.items() if format_of(text) == 1}

    def leaves(self) -> Iterator[tuple[Entry, FieldPath, Change]]:
        for entry in self.own:
            for path, leaf in leaves(entry.change, read_path(entry.path)):
                yield entry, path, leaf

    def whole_entries(self) -> list[Entry]:
        """Return the own entries with their pieces joined."""
        own = SentStash(self.annotations, self._converter).own  # Joining changes the records.
        return joined(entry for entry in own if not entry.defaults)

    def format1_entries(self) -> Iterator[Entry]:
        """Yield the entries of format 1. Their values may be from between two steps."""
        return OldStash(list(self.format1.values())).entries(self._converter)

    def values(self) -> Counter[tuple[str, FieldPath, bytes]]:
        """Return each own value, with its version and path."""
        kept = ((entry, path, leaf.value) for entry, path, leaf in self.leaves())
        return Counter((e.version, path, encode(v)) for e, path, v in kept if v is not UNSET)

    def adds_nothing_to(self, other: "SentStash") -> bool:
        """Tell whether all but the foreign entries are in `other` too, to the byte."""
        return self.hides_nothing_from(other) and _texts(self.own) <= _texts(other.own)

    def hides_nothing_from(self, other: "SentStash") -> bool:
        """Tell whether `other` has all of this stash that is not read into entries."""
        unread = self.unknown | self.format1
        return self.damaged <= other.damaged and unread.items() <= other.annotations.items()

    def with_foreign_of(self, other: "SentStash") -> JsonObject:
        """Return these annotations with the foreign entries of `other`, which displace nothing."""
        if _texts(self.foreign) == _texts(other.foreign):
            return self.annotations
        keyed = other.foreign.keyed | self.own.keyed
        stash = Stash(keyed, self.own.unkeyed + other.foreign.unkeyed)
        annotations = self.unknown | self.format1
        if any(stash):
            annotation.put(annotations, stash, self._converter)
        return annotations


def _texts(stash: Stash) -> set[bytes]:
    return set(map(encode, stash))
