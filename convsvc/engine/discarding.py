"""Keeping what `keep=False` discards out of the stash, even after a function has renamed it."""

from collections import Counter
from dataclasses import replace

from convsvc.engine.hints import Hints
from convsvc.engine.mapping import VersionMapping
from convsvc.engine.stash.diff import pair_items, without_discarded
from convsvc.engine.state import ConvertState
from convsvc.kube.paths import EACH
from convsvc.kube.schema import ENVELOPE, UNKNOWN, Schema
from convsvc.kube.values import ABSENT, Json, descendants, same, with_value


def as_if_discarded(obj: Json, mapping: VersionMapping, state: ConvertState) -> Json:
    """Return `obj` without the values that the mapping's steps would discard."""
    results, trips = [], []
    for discards in (False, True):
        there, back = state.trial(), state.trial()
        there.discards = back.discards = discards
        results.append(mapping.compiled(obj, there))
        trips.append(mapping.opposite.compiled(results[-1], back))
    rest = _without_differences(obj, trips[0], trips[1], mapping.source, mapping.hints)
    # A discarded string whose field the round trips did not reveal is removed wherever it occurs.
    located = _strings(obj) - _strings(without_discarded(rest, mapping.hints))
    unlocated = (_strings(results[0]) - _strings(results[1])).keys() - located.keys()
    for path, value in reversed(list(descendants(rest))) if unlocated else ():
        if type(value) is str and value in unlocated and path[0] not in ENVELOPE:
            rest = with_value(rest, path, ABSENT)
    return rest


def _strings(value: Json) -> Counter[str]:
    return Counter(text for _, text in descendants(value) if type(text) is str)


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
    if type(value) is type(one) is type(other) is list and len(one) == len(other):
        changed = list(value)
        for index, at in pair_items(value, one, schema, hints).items():
            below = schema.items, hints.child(EACH)
            changed[at] = _without_differences(value[at], one[index], other[index], *below)
        return changed
    if hints.text and type(value) is type(one) is type(other) is str:
        a, b, c = map(hints.text.read, (value, one, other))
        inside = replace(hints, text=None)
        return hints.text.rewrite(value, _without_differences(a, b, c, UNKNOWN, inside))
    return other
