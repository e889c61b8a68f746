"""Which part of the old text each part of a converted object came from.

A converter gives only its result, so this goes by likeness. A wrong match can misplace a comment
or a quote, but never changes a value.
"""

import json
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import islice

from convsvc.kube.values import Json, same
from convsvc.yaml.splice.syntax import Node, SourceEntry

# The old entries that a new field is compared with, and the scalars that are compared of each
# value. These keep the time linear; a match that lies further off would lend only its comments.
_NEAREST, _MOST_SCALARS = 16, 64


class NewPart:
    """A value of the result, with the old text that lends it comments and spelling."""

    def __init__(self, key: str | None, value: Json) -> None:
        self.key, self.value, self.kind = key, value, "scalar"
        self.children: list[NewPart] = []
        if isinstance(value, dict):
            self.kind, self.children = "map", [NewPart(*field) for field in value.items()]
        elif isinstance(value, list):
            self.kind, self.children = "list", [NewPart(None, item) for item in value]
        self.entry: SourceEntry | None = None  # lends the comments, and the place among siblings
        self.node: Node | None = None  # lends the spelling
        self.heir = False  # no part has the spelling of `entry`, so this one gets its anchor
        self.orphans: list[SourceEntry] = []  # removed from inside it; their comments stay
        self.position: int | None = None  # where in the old text it, or its first part, stood
        self.intact = False  # the old text of `node` can be copied as it is

    def borrows(self) -> bool:
        """Whether anything inside it has taken over an old entry that has comments."""
        return any((c.entry and c.entry.comments()) or c.borrows() for c in self.children)


def match(root: Node, value: Json, *, reuse: bool = True) -> NewPart:
    """Pair `value` with the text at `root`. Without `reuse`, only the comments are kept."""
    top, matcher = NewPart(None, value), _Matcher(root)
    if reuse:
        matcher.pair(top, root)
        matcher.find_moved(top, root.start, exact=True)
        matcher.find_moved(top, root.start, exact=False)
    for entry, part in matcher.taken.items():
        part.heir = entry.node not in matcher.spelt
    matcher.adopt_orphans(root, top)
    _arrange(top)
    return top


def _scalars(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _scalars(child)
    else:
        yield str(value).casefold()


def _first_scalars(value: Json) -> Iterator[str]:
    return islice(_scalars(value), _MOST_SCALARS)


def _text_of(value: Json) -> str:
    """What equal values have in common."""
    return json.dumps(value, sort_keys=True)


def _alike(old: Json, new: Json) -> bool:
    """Whether one could be the other respelt, cut up, joined or reshaped."""
    if isinstance(old, dict | list) and isinstance(new, dict | list):
        return not set(_first_scalars(old)).isdisjoint(_first_scalars(new))
    if isinstance(old, dict | list):
        old, new = new, old
    text = str(old).casefold()
    return bool(text) and any(x and (x in text or text in x) for x in _first_scalars(new))


def _same_item(old: Json, new: Json) -> bool:
    """Whether `new` could be `old`, put into a collection or taken out of one."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old == new or not old.keys().isdisjoint(new)
    return same(old, new)


class _Matcher:
    def __init__(self, root: Node) -> None:
        self.root = root
        self.taken: dict[SourceEntry, NewPart] = {}
        self.spelt: set[Node] = set()
        self.inherited: set[NewPart] = set()

    def take(self, part: NewPart, entry: SourceEntry) -> None:
        part.entry = entry
        self.taken[entry] = part
        self.pair(part, entry.node)

    def pair(self, part: NewPart, node: Node) -> None:
        """Pair what stands at the same place under `part` and `node`."""
        if node in self.spelt:
            return
        if node.kind not in (part.kind, "alias"):
            first = node.entries[0].node if node.kind == "list" and node.entries else None
            if first and _same_item(first.value, part.value):
                self.pair(part, first)
            elif inside := [c for c in part.children if _same_item(node.value, c.value)]:
                self.pair(inside[0], node)
            return
        part.node = node
        self.spelt.add(node)
        entries = [entry for entry in node.entries if entry not in self.taken]
        if node.kind == "alias":
            self.inherited.update(part.children)
        elif node.kind == "map":
            self._pair_fields(part, node, entries)
        elif node.kind == "list":
            self._pair_items(part.children, entries)

    def _pair_fields(self, part: NewPart, node: Node, entries: list[SourceEntry]) -> None:
        by_key = {entry.key: entry for entry in entries if not entry.merge}
        for child in (child for child in part.children if not child.entry):
            if child.key in by_key:
                self.take(child, by_key[child.key])
            elif isinstance(node.value, dict) and child.key in node.value:
                self.inherited.add(child)
        for entry in entries:
            if entry.merge and part.value:
                sources = [e.node.value for e in entry.node.entries]
                merge = NewPart("<<", sources if entry.node.kind == "list" else entry.node.value)
                part.children.append(merge)
                self.take(merge, entry)

    def _pair_items(self, items: list[NewPart], entries: list[SourceEntry]) -> None:
        if len(items) != len(entries):
            equal: dict[str, deque[SourceEntry]] = defaultdict(deque)
            for entry in entries:
                equal[_text_of(entry.node.value)].append(entry)
            for item in items:
                if twins := equal[_text_of(item.value)]:
                    self.take(item, twins.popleft())
            entries = [entry for entry in entries if entry not in self.taken]
        for item, entry in zip([x for x in items if not x.entry], entries, strict=False):
            self.take(item, entry)

    def find_moved(self, part: NewPart, near: int, *, exact: bool) -> None:
        """Give each new field the nearest old entry that is like it or, with `exact`, equal."""
        near = part.entry.start if part.entry else near
        for child in part.children:
            if child in self.inherited:
                continue
            is_new = child.key is not None and not child.entry
            if is_new and (entry := self._source(child, part, near, exact)):
                self.take(child, entry)
            self.find_moved(child, near, exact=exact)

    @cached_property
    def free(self) -> dict[Hashable, list[SourceEntry]]:
        """The entries that were not paired in place, in the text's order, by what may find them."""
        index: dict[Hashable, list[SourceEntry]] = defaultdict(list)
        for parent in [self.root, *(entry.node for entry in self.root.walk())]:
            for entry in (e for e in parent.entries if e not in self.taken and not e.merge):
                text, name = _text_of(entry.node.value), ("key", entry.key)
                for key in (None, name, parent, text, (name, text), (parent, text)):
                    index[key].append(entry)
        for entries in index.values():
            entries.sort(key=lambda entry: entry.start)
        return index

    def _nearest(self, key: Hashable, near: int, count: int = 1) -> Iterator[SourceEntry]:
        """Yield free entries from one list of the index, and delete those that have been taken."""
        entries = self.free.get(key, [])
        right = bisect_left(entries, near, key=lambda entry: entry.start)
        left = right - 1
        while count and (sides := [at for at in (left, right) if 0 <= at < len(entries)]):
            at = min(sides, key=lambda at: abs(entries[at].start - near))
            if entries[at] in self.taken:
                del entries[at]
                left, right = (left - 1, right - 1) if at == left else (left, right)
                continue
            yield entries[at]
            left, right, count = left - (at == left), right + (at == right), count - 1

    def _source(self, part: NewPart, parent: NewPart, near: int, exact: bool) -> SourceEntry | None:
        """Prefer an entry of the same name, then a sibling, then the nearest."""
        text, name = _text_of(part.value), ("key", part.key)
        home = parent.node if parent.node and parent.node.entries else None
        if exact:
            keys: list[Hashable] = [(name, text), (home, text), text]
        else:
            keys = [(home, text)] if home else [name, text]
        if found := next((entry for key in keys for entry in self._nearest(key, near)), None):
            return found
        others = () if exact else self._nearest(home, near, _NEAREST)
        return next((entry for entry in others if _alike(entry.node.value, part.value)), None)

    def adopt_orphans(self, node: Node, owner: NewPart) -> None:
        """Give each removed entry to the nearest surviving part around it, to keep its comments."""
        for entry in node.entries:
            if entry not in self.taken:
                owner.orphans.append(entry)
            self.adopt_orphans(entry.node, self.taken.get(entry, owner))


def _arrange(part: NewPart) -> None:
    for child in part.children:
        _arrange(child)
    known = [child.position for child in part.children if child.position is not None]
    node, own = part.node, part.entry or part.node
    part.position = own.start if own else min(known, default=None)
    if isinstance(part.value, dict):
        part.children = _in_order(part.children, node or (part.entry.node if part.entry else None))
    if node and node.kind == "scalar":
        part.intact = same(node.value, part.value)
    elif node and node.kind != "alias" and len(part.children) == len(node.entries):
        part.intact = all(map(_is_as_it_was, part.children, node.entries))


def _is_as_it_was(part: NewPart, entry: SourceEntry) -> bool:
    in_place = part.entry is entry and part.node is entry.node and part.key == entry.key
    return in_place and part.intact and not entry.merge


def _in_order(fields: list[NewPart], home: Node | None) -> list[NewPart]:
    """Keep the order of fields from `home`, and a split value's pieces together. Others go last."""
    places = dict.fromkeys(fields, float("inf"))
    previous = None
    for part in fields:
        if part.position is not None and (not home or home.start <= part.position <= home.end):
            places[part] = part.position
            previous = part
        elif previous and previous.entry and previous.entry.key != previous.key:
            piece = _alike(previous.entry.node.value, part.value)
            places[part] = places[previous if piece else part]
    return sorted(fields, key=places.__getitem__) if home else fields
