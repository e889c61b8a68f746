"""Knowing a list item again after a client has edited the list.

A wrong match puts one item's data on another, which is worse than losing it, so every rule here
gives up when there is a second candidate. All of it takes time in proportion to the list.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from convsvc.engine.stash.digests import ITEM, LEAF, Fingerprint, cut, key_digest, scalar_leaves
from convsvc.engine.stash.format import Item, Items
from convsvc.errors import DefinitionError
from convsvc.kube.paths import Keys, format_path, parse_path
from convsvc.kube.schema import UNKNOWN, Schema
from convsvc.kube.values import Json

# The most leaves (scalars with their paths) to record for an item: enough to judge its likeness.
_SAMPLE = 12
# With more look-alike items than this, their digests would crowd out the values. A single digest
# that matches nothing then stands in for them, so the rules below take the list as changed.
_MOST_OTHERS = 1000

# Records by the index of their item.
Found = dict[int, Item]


def describe(
    values: list[Json], records: Found, keys: Iterable[Sequence[Keys]], schema: Schema
) -> Items:
    """Give each record the digests by which `find` will know its item of `values` again."""
    result = Items()
    unkeyed = set(records)
    for key in keys if records else ():
        digests = [key_digest(value, key, schema) for value in values]
        uses = Counter(digests)
        for index in records:
            if digests[index] and uses[digests[index]] == 1:
                records[index].key = digests[index]
                unkeyed.remove(index)
        if len(unkeyed) < len(records):
            result.key = [format_path(path) for path in key]
            break
    if unkeyed:
        result.length = len(values)
        result.others = _describe_content(values, records, unkeyed, schema)
    result.items = [records[index] for index in sorted(records)]
    return result


def _describe_content(values: list[Json], records: Found, unkeyed: set[int], schema: Schema) -> str:
    keyed = records.keys() - unkeyed
    prints = {i: Fingerprint(value, schema) for i, value in enumerate(values) if i not in keyed}
    uses = Counter(leaf for each in prints.values() for leaf in each.leaves)
    contents = {prints[index].content for index in unkeyed}
    recorded = set().union(*(prints[index].leaves for index in unkeyed))
    any_empty = not all(prints[index].leaves for index in unkeyed)
    others = []
    for index, each in prints.items():
        if each.content in contents:  # Record equal items too: only order tells them apart.
            record = records.setdefault(index, Item(at=index))
            record.content = each.content
            first = scalar_leaves(values[index], schema) if len(each.leaves) > _SAMPLE else set()
            ranked = [*sorted(first), *sorted(each.leaves - first)]
            # The sample always includes a leaf that only this item has, if there is such a leaf.
            sample = {*[leaf for leaf in ranked if uses[leaf] == 1][:1], *ranked[:_SAMPLE]}
            record.own = "".join(sorted(leaf for leaf in sample if uses[leaf] == 1))
            record.shared = "".join(sorted(leaf for leaf in sample if uses[leaf] > 1))
        elif any_empty or not recorded.isdisjoint(each.leaves):
            others.append(each.content)
    return "".join(others) if len(others) <= _MOST_OTHERS else "?"


def read_key(kept: Items) -> list[Keys]:
    """Return the fields of the key that was recorded; none, if they are damaged."""
    try:
        return [parse_path(text) for text in kept.key]
    except DefinitionError:
        return []


def find(values: list[Json], kept: Items, schema: Schema) -> tuple[Found, list[Item]]:
    """Return the record for each index of `values` that has one, and the records left in doubt.

    A record that is in neither belongs to an item that was deleted.
    """
    found: Found = {}
    doubtful: list[Item] = []
    records = [record for record in kept.items if not record.extra]
    for record in records:  # A record with no digest is for the one item that `unwrap` shows.
        if not (record.key or record.content) and record.at < len(values):
            found[record.at] = record
    if keyed := [record for record in records if record.key]:
        key = read_key(kept)
        holders = defaultdict(list)
        for index, value in enumerate(values):
            holders[key_digest(value, key, schema)].append(index)
        for record in keyed:
            indexes = holders.pop(record.key, [])
            if len(indexes) == 1:
                found[indexes[0]] = record
            elif indexes:
                doubtful.append(record)
    if unkeyed := [record for record in records if record.content]:
        by_key, unsure = dict(found), _ByContent(values, kept, schema, found).match(unkeyed)
        # The digests leave out defaults, and may have been made with another schema or with none.
        if len(found) < len(by_key) + len(unkeyed) and schema is not UNKNOWN:
            still_unsure = _ByContent(values, kept, UNKNOWN, by_key).match(unkeyed)
            if len(by_key) > len(found) and all(by_key.get(at) is r for at, r in found.items()):
                found, unsure = by_key, still_unsure
        doubtful += unsure
    return found, doubtful


class _ByContent:
    """Matches records to items that are unchanged, then grown, then edited in the same place."""

    def __init__(self, values: list[Json], kept: Items, schema: Schema, found: Found) -> None:
        self.values, self.schema, self.found = values, schema, found
        self.doubtful: list[Item] = []
        self.others = cut(kept.others, ITEM)
        self.same_length = kept.length == len(values)
        self.only_item = kept.length == len(values) == 1
        self.shrunk = len(values) < kept.length
        # Without a schema, defaults may have changed the items. An unchanged item rules that out.
        self.defaulted = schema is UNKNOWN
        self.free = {i: Fingerprint(v, schema) for i, v in enumerate(values) if i not in found}

    def match(self, records: list[Item]) -> list[Item]:
        """Add to `found`, and return the records that are left in doubt."""
        holders = defaultdict(list)
        for index, each in self.free.items():
            holders[each.content].append(index)
        twins = defaultdict(list)
        for record in records:
            twins[record.content].append(record)
        known = {*twins, *self.others}
        left = []
        for content, group in twins.items():
            if content in holders:
                self.defaulted = False
                self._match_twins(group, holders.pop(content), known)
            else:
                left += group
        missing = 0
        for content in self.others:
            if holders.get(content):
                self.defaulted = False
                del self.free[holders[content].pop()]
            else:
                missing += 1
        if left and self.free:
            self._match_edited(left, alone=len(left) + missing == 1)
        return self.doubtful

    def _claim(self, index: int, record: Item) -> None:
        self.found[index] = record
        del self.free[index]

    def _match_twins(self, group: list[Item], indexes: list[int], known: set[str]) -> None:
        places = [record.at for record in group]
        if len(indexes) != len(group):
            in_place = self.same_length and len(set(places)) == len(group) > len(indexes)
            in_place = in_place and set(indexes) < set(places) and all(map(self._alike, group))
            # The equal items that are missing must be edited in place, and now equal no known item.
            edited = set(places) - set(indexes)
            if not in_place or any(self.free[index].content in known for index in edited):
                self.doubtful += group
                for index in indexes:
                    del self.free[index]
                return
            indexes = places
        for index, record in zip(indexes, group, strict=True):
            self._claim(index, record)

    def _alike(self, record: Item) -> bool:
        """Tell whether the item now in a record's place is mostly the same."""
        if record.at not in self.free:
            return False
        leaves = set(cut(record.own + record.shared, LEAF))
        common = leaves & self.free[record.at].leaves
        if 2 * len(common) != len(leaves) or not leaves:
            return 2 * len(common) > len(leaves) or (not leaves and self.same_length)
        return self._has_name(record.at, leaves)  # Exactly half.

    def _half_alike(self, record: Item) -> bool:
        leaves, now = set(cut(record.own + record.shared, LEAF)), self.free[record.at].leaves
        if self._has_name(record.at, now - leaves):  # The item has been renamed.
            return False
        # An item with a single leaf passes, since any edit leaves it with nothing in common.
        return 2 * len(leaves & now) >= max(len(leaves), len(now)) or len(leaves) == len(now) == 1

    def _has_name(self, index: int, leaves: set[str]) -> bool:
        """Tell whether an item's `name`, which by convention identifies it, is among `leaves`."""
        value = self.values[index]
        name = {"name": value.get("name")} if type(value) is dict else {}
        return not leaves.isdisjoint(Fingerprint(name, UNKNOWN).leaves)

    def _match_edited(self, records: list[Item], alone: bool) -> None:
        holders = defaultdict(list)
        for index, each in self.free.items():
            for leaf in each.leaves:
                holders[leaf].append(index)
        claims = defaultdict(list)
        for record in records:
            claims[self._candidate(record, holders, alone)].append(record)
        unmatched = claims.pop(None, [])
        for place, claimants in claims.items():
            if place is not None and len(claimants) == 1:
                self._claim(place, claimants[0])
            else:
                unmatched += claimants
        for record in unmatched if self.free else ():
            # In a list that has shrunk, an item of which no value is left was deleted.
            if not self.shrunk or not holders.keys().isdisjoint(cut(record.own, LEAF)):
                self.doubtful.append(record)

    def _candidate(self, record: Item, holders: dict[str, list[int]], alone: bool) -> int | None:
        in_place = alone and self.same_length and record.at in self.free
        own = set(cut(record.own, LEAF))
        leaves = own | set(cut(record.shared, LEAF))
        if self.only_item and not self._has_name(0, self.free[0].leaves - leaves):
            return 0  # One item went out and one came back, under no other name.
        # An edit deep in an item can change most of its leaves, and still leave no doubt.
        scalars = scalar_leaves(self.values[record.at], self.schema) if in_place else set()
        if scalars <= leaves and scalars & own:
            return record.at
        sole = {holders[leaf][0] for leaf in own if len(holders.get(leaf, ())) == 1}
        # One value is too little to go by when an item has been deleted.
        if self.shrunk and len(leaves) == 1 and not any(self._has_name(i, leaves) for i in sole):
            return None
        # An item that only gained fields matches at any index, if by defaulting or if named alike.
        grown = len(sole) == 1 and leaves <= self.free[min(sole)].leaves
        if grown and ((self.defaulted and len(leaves) > 1) or self._has_name(min(sole), own)):
            return min(sole)
        # Only this item changed, half of its values stayed, and none moved to another item.
        stayed = sole == {record.at} or (len(own) <= 1 and not sole)
        if in_place and stayed and self._half_alike(record):
            return record.at
        if not self._alike(record) or not sole <= {record.at}:
            return None
        here = self.free[record.at].leaves
        # A leaf unique to the item is now on another item, or it had several and all have changed.
        if any(leaf in holders for leaf in own - here) or (len(own) > 1 and own.isdisjoint(here)):
            return None
        if sole or (self.same_length and (alone or leaves <= here)):
            return record.at
        only_here = alone and any(len(holders[leaf]) == 1 for leaf in leaves & here)
        return record.at if only_here else None
