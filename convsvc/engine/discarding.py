"""Keeping what `keep=False` discards out of the stash, even after a function has renamed it."""

from collections import Counter
from dataclasses import replace

from convsvc.engine.compile import CompiledSteps
from convsvc.engine.hints import Hints
from convsvc.engine.mapping import VersionMapping
from convsvc.engine.stash.diff import pair_items, without_discarded
from convsvc.engine.state import ConvertState
from convsvc.kube.paths import EACH, FieldPath
from convsvc.kube.schema import ENVELOPE, UNKNOWN, Schema
from convsvc.kube.values import ABSENT, Json, descendants, same, with_value

# Each trial converts the whole object. Past this many, every suspect field is discarded.
_MOST_TRIALS = 64


def as_if_discarded(obj: Json, mapping: VersionMapping, state: ConvertState) -> Json:
    """Return `obj` without the values that the mapping's steps would discard."""

    def converted(way: CompiledSteps, value: Json, discards: bool) -> Json:
        context = state.trial()
        context.discards = discards
        return way(value, context)

    def discarded(value: Json) -> Counter[str]:
        every, kept = (descendants(converted(mapping.compiled, value, d)) for d in (False, True))
        return Counter(filter(None, map(_leaf, every))) - Counter(map(_leaf, kept))

    back = mapping.opposite.compiled
    one, other = (converted(back, converted(mapping.compiled, obj, d), d) for d in (False, True))
    rest = _without_differences(obj, one, other, mapping.source, mapping.hints)
    # If no round trip shows where a discarded value came from, try each field that has that value.
    if left := discarded(without_discarded(rest, mapping.hints)):
        suspects = [found[0] for found in descendants(rest) if _leaf(found) in left]
        for number, path in enumerate(reversed(suspects)):
            without = with_value(rest, path, ABSENT)
            now = (
                left
                if number >= _MOST_TRIALS
                else discarded(without_discarded(without, mapping.hints))
            )
            if path[0] not in ENVELOPE and (now != left or number >= _MOST_TRIALS):
                rest, left = without, now
    return rest


def _leaf(found: tuple[FieldPath, Json]) -> str:
    return "" if type(found[1]) in (dict, list) else repr(found[1])


def _without_differences(value: Json, one: Json, other: Json, schema: Schema, hints: Hints) -> Json:
    """Return `value` with what `other` has, wherever that differs from what `one` has."""
    if same(one, other):
        return value
    if type(value) is type(one) is type(other) is dict:
        result = dict(value)
        for name in {**one, **other}:
            a, b, c = (side.get(name, ABSENT) for side in (value, one, other))
            result[name] = _without_differences(
                a, b, c, schema.known_at((name,)), hints.child(name)
            )
        return {name: child for name, child in result.items() if child is not ABSENT}
    if type(value) is type(one) is type(other) is list:
        changed, below = list(value), (schema.items, hints.child(EACH))
        stays = {at: other[index] for index, at in pair_items(one, other, schema, hints).items()}
        for index, at in pair_items(value, one, schema, hints).items():
            changed[at] = _without_differences(
                value[at], one[index], stays.get(index, ABSENT), *below
            )
        return [item for item in changed if item is not ABSENT]
    if hints.text and type(value) is type(one) is type(other) is str:
        a, b, c = map(hints.text.read, (value, one, other))
        inside = replace(hints, text=None)
        return hints.text.rewrite(value, _without_differences(a, b, c, UNKNOWN, inside))
    return other
