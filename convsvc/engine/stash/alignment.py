"""Which item of a list became which, when a function has changed, dropped or reordered them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from convsvc.engine.stash.digests import Fingerprint
from convsvc.kube.paths import Keys
from convsvc.kube.schema import UNKNOWN
from convsvc.kube.values import ABSENT, Json, same, value_at


def spell_key(item: Json, key: Sequence[Keys]) -> tuple[str, ...]:
    """Return an item's key as text, or nothing if the item lacks a part of it."""
    parts = []
    for path in key:
        value = value_at(item, path)
        if value is ABSENT or value is None:
            return ()
        parts.append(str(value))
    return tuple(parts)


def align(
    original: list[Json],
    returned: list[Json],
    key: Sequence[Keys] = (),
    alone: Callable[[int], Json] = lambda index: ABSENT,
) -> dict[int, int]:
    """Pair the items of a list after a round trip with the original's, by index.

    `alone` returns what comes back of an original item when its list has no other.
    """
    alike = sum(map(same, original, returned))
    if len(original) == len(returned) and alike >= len(original) - 1:
        return {index: index for index in range(len(original))}
    before = [Fingerprint(item, UNKNOWN) for item in original]
    after = [Fingerprint(item, UNKNOWN) for item in returned]
    pairs: dict[int, int] = {}
    free = dict.fromkeys(range(len(original)))

    def pair_equal() -> None:
        holders = defaultdict(list)
        for index in reversed(free):
            holders[before[index].content].append(index)
        for index, each in enumerate(after):
            if index not in pairs and holders[each.content]:
                pairs[index] = holders[each.content].pop()
                del free[pairs[index]]

    if key:  # Compared as text, since a map's keys are.
        names = [spell_key(item, key) for item in original]
        counts = Counter(names)
        places = {name: index for index, name in enumerate(names) if counts[name] == 1}
        for index, item in enumerate(returned):
            if (name := spell_key(item, key)) and places.get(name) in free:
                pairs[index] = places[name]
                del free[pairs[index]]
    if len(original) != len(returned):
        pair_equal()
    uses = Counter(leaf for index in free for leaf in before[index].leaves)
    owners = {leaf: index for index in free for leaf in before[index].leaves if uses[leaf] == 1}
    uses = Counter(leaf for each in after for leaf in each.leaves)
    for index, each in enumerate(after):
        votes = Counter(owners.get(leaf) for leaf in sorted(each.leaves) if uses[leaf] == 1)
        best = next((owner for owner, _ in votes.most_common() if owner in free), None)
        if index not in pairs and best is not None:
            pairs[index] = best
            del free[best]
    if len(pairs) < len(returned) and len(free) > 1:  # No value shows which item is which.
        for index in free:
            before[index] = Fingerprint(alone(index), UNKNOWN)
        pair_equal()
    rest = [index for index in range(len(returned)) if index not in pairs]
    if len(rest) == len(free) and (len(rest) == 1 or all(a == b for a, b in pairs.items())):
        pairs.update(zip(rest, free, strict=True))
    return pairs
