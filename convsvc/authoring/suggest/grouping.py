"""Arranging steps as a person would: inside `each`, and written once where they repeat."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

from convsvc.authoring.schemas import Place, starts_with
from convsvc.authoring.suggest.differences import Call

# A shared function costs about six lines of its own, so it has to save at least that many.
_WORTH_SHARING = 6


@dataclass(frozen=True)
class Each:
    """Steps inside the items of a list, or the values of a map."""

    place: Place
    steps: list["Call | Each"]


@dataclass(frozen=True)
class Shared:
    """Steps that repeat under several parents, with paths that start there."""

    parents: list[Place]
    calls: list[Call]


def nest(calls: Iterable[Call]) -> list[Call | Each]:
    """Gather the steps inside each list into one `each`, where the first of them stood."""
    order: list[Call | Place] = []
    inside: dict[Place, list[Call]] = defaultdict(list)
    for step in calls:
        if None not in step.place:
            order.append(step)
            continue
        depth = step.place.index(None)
        if step.place[:depth] not in inside:
            order.append(step.place[:depth])
        inside[step.place[:depth]].append(_below(step, depth + 1))
    return [one if isinstance(one, Call) else Each(one, nest(inside[one])) for one in order]


def share(calls: Sequence[Call]) -> tuple[list[Shared], list[Call]]:
    """Split `calls` into groups that repeat, and the rest, which is to run after them."""
    groups, rest = [], list(calls)
    while group := _best_group(rest):
        groups.append(group)
        repeated = set(group.calls)
        rest = [
            step
            for step in rest
            if not any(
                starts_with(step.place, parent) and _below(step, len(parent)) in repeated
                for parent in group.parents
            )
        ]
    return groups, rest


def _best_group(calls: list[Call]) -> Shared | None:
    changed = {step.place for step in calls}
    parents_of: dict[Call, list[Place]] = defaultdict(list)
    under: dict[Place, list[Call]] = defaultdict(list)
    for step in calls:
        for depth in range(1, len(step.place)):
            parent = step.place[:depth]
            # The group runs first, so its parents must not wait for a step of their own.
            if parent in changed or None in step.place[: depth + 1]:
                break
            parents_of[_below(step, depth)].append(parent)
            under[parent].append(_below(step, depth))
    best, saving = None, _WORTH_SHARING - 1
    for parents in dict.fromkeys(map(tuple, parents_of.values())):
        if len(parents) < 2 or any(a != b and starts_with(a, b) for a in parents for b in parents):
            continue
        common = {step for step in under[parents[0]] if set(parents) <= set(parents_of[step])}
        own = {step.place for parent in parents for step in under[parent] if step not in common}
        free = [
            step
            for step in under[parents[0]]
            if step in common and not any(starts_with(step.place, place) for place in own)
        ]
        if len(free) * (len(parents) - 1) > saving:
            best, saving = Shared(list(parents), free), len(free) * (len(parents) - 1)
    return best


def _below(step: Call, depth: int) -> Call:
    arguments = tuple(
        (name, cast(Place, value)[depth:] if name == "to" else value)
        for name, value in step.arguments
    )
    return Call(step.name, step.place[depth:], arguments)
