"""A stash in memory: its entries, and the annotation key that each has."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import chain

from msgspec import UNSET
from msgspec.structs import replace

from convsvc.engine.stash.format import STASH, Change, Entry, leaves
from convsvc.engine.stash.packing import encode
from convsvc.engine.stash.split import DEEPEST, LONGEST_NAME, Splitter, join, reassemble
from convsvc.kube.paths import Keys, format_path, parse_path
from convsvc.kube.schema import Schema

read_path = functools.lru_cache(maxsize=1024)(parse_path)
_NOT_IN_KEY = re.compile(r"[^\w-]", re.ASCII)


@dataclass
class Stash:
    """All entries of one object. A whole entry has the changes of a revision joined at the root."""

    # The entries that have an annotation of their own, by its key; and those in `convsvc/stash`.
    keyed: dict[str, Entry] = field(default_factory=dict)
    unkeyed: list[Entry] = field(default_factory=list)
    # Parts of `metadata` that were there and empty before the stash was, and so are not removed.
    empty: list[str] = field(default_factory=list)
    # The texts of format 1 that were found.
    format1: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[Entry]:
        return chain(self.keyed.values(), self.unkeyed)

    def remove(self, unwanted: Callable[[Entry], bool]) -> list[Entry]:
        removed = [*filter(unwanted, self)]
        if removed:
            self.keyed = {key: entry for key, entry in self.keyed.items() if not unwanted(entry)}
            self.unkeyed = [entry for entry in self.unkeyed if not unwanted(entry)]
        return removed

    def take(self, converter: str, version: str) -> list[Entry]:
        """Remove the entries of one version, and return them whole."""
        found = self.remove(lambda e: e.version == version and e.converter == converter)
        return found and joined(found)

    def add(self, entries: Iterable[Entry], schema: Schema) -> None:
        """Add the entries of one version. If two need one annotation key, the first gets it."""
        splitter = Splitter()
        for entry in entries:
            for path, change in separate(entry.change, read_path(entry.path)):
                pieces, rest = splitter.split(change, schema.known_at(path), path)
                for piece in pieces:
                    key = _key(entry, piece.identity, piece.name)
                    part = _at(entry, path, piece.change)
                    if self.keyed.setdefault(key, part) is not part:
                        self.unkeyed.append(part)
                if rest:
                    self.unkeyed.append(_at(entry, path, rest))


def separate(change: Change, path: Keys = ()) -> Iterator[tuple[Keys, Change]]:
    """Yield the changes that hold a value, an absence, a list or a move, in a fixed order."""
    if change.value is not UNSET or change.absent or change.within or len(path) >= DEEPEST:
        yield path, change
        return
    for move in change.moves:
        yield path, Change(moves=[move])
    for name in sorted(change.fields):
        yield from separate(change.fields[name], (*path, name))


def _at(entry: Entry, path: Keys, change: Change) -> Entry:
    """Return an entry for a change at `path`, extending the path while the change has one field."""
    while len(path) < DEEPEST and len(only := change.fields) == 1 and change == Change(fields=only):
        [(name, change)] = change.fields.items()
        path = (*path, name)
    return replace(entry, path=format_path(path), change=change)


def _key(entry: Entry, identity: Keys, name: str) -> str:
    digest = blake2b(encode([entry.converter, *identity]), digest_size=5).hexdigest()
    # A key's name has at most 63 characters.
    version, name = _NOT_IN_KEY.sub("", entry.version), _NOT_IN_KEY.sub("", name)
    return f"{STASH}.{version[:LONGEST_NAME]}.{name[:LONGEST_NAME]}-{digest}"


def joined(entries: Iterable[Entry]) -> list[Entry]:
    """Join the entries that differ only in their paths. This modifies their `Change` records."""
    wholes: dict[tuple[object, ...], Entry] = {}
    for entry in entries:
        change = entry.change
        for name in reversed(read_path(entry.path)):
            change = Change(fields={name: change})
        marks = entry.pruned, entry.waiting, entry.quarantine
        identity = entry.converter, entry.version, entry.revision, *marks
        if identity in wholes:
            join(wholes[identity].change, change)
        else:
            wholes[identity] = replace(entry, path="", change=change)
    for entry in wholes.values():
        reassemble(entry.change)
    return list(wholes.values())


def value_paths(entry: Entry) -> list[str]:
    """Return the path of each value in a whole entry, such as `spec.ports[].tls`."""
    return [format_path(path) for path, leaf in leaves(entry.change) if leaf.value is not UNSET]
