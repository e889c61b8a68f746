"""Arranging steps as a person would: inside `each`, and written once where they repeat."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

from convsvc.authoring.suggest.differences import StepCall
from convsvc.kube.paths import EACH, FieldPath, starts_with

# Lines that a shared function must save. It costs about that many itself.
_WORTH_SHARING = 6


@dataclass(frozen=True)
class EachCall:
    """Steps inside the items of a list, or the values of a map."""

    path: FieldPath
    steps: list["StepCall | EachCall"]


@dataclass(frozen=True)
class SharedSteps:
    """Steps that repeat under several parents, with paths that start there."""

    parents: list[FieldPath]
    calls: list[StepCall]


def nest(calls: Iterable[StepCall]) -> list[StepCall | EachCall]:
    """Gather the steps inside each list into one `each`, where the first of them stood."""
    order: list[StepCall | FieldPath] = []
    inside: dict[FieldPath, list[StepCall]] = defaultdict(list)
    for step in calls:
        if EACH not in step.path:
            order.append(step)
            continue
        depth = step.path.index(EACH)
        if step.path[:depth] not in inside:
            order.append(step.path[:depth])
        inside[step.path[:depth]].append(_below(step, depth + 1))
    return [one if isinstance(one, StepCall) else EachCall(one, nest(inside[one])) for one in order]


def share(calls: Sequence[StepCall]) -> tuple[list[SharedSteps], list[StepCall]]:
    """Split `calls` into groups that repeat, and the rest, which is to run after them."""
    groups, rest = [], list(calls)
    while group := _best_group(rest):
        groups.append(group)
        repeated = set(group.calls)
        rest = [
            step
            for step in rest
            if not any(
                starts_with(step.path, parent) and _below(step, len(parent)) in repeated
                for parent in group.parents
            )
        ]
    return groups, rest


def _best_group(calls: list[StepCall]) -> SharedSteps | None:
    """Return the group that saves the most lines, if any is worth a function."""
    changed = {step.path for step in calls}
    parents_of: dict[StepCall, list[FieldPath]] = defaultdict(list)
    under: dict[FieldPath, list[StepCall]] = defaultdict(list)
    for step in calls:
        for depth in range(1, len(step.path)):
            parent = step.path[:depth]
            # The group runs first, so its parents must not wait for a step of their own.
            if parent in changed or EACH in step.path[: depth + 1]:
                break
            parents_of[_below(step, depth)].append(parent)
            under[parent].append(_below(step, depth))
    best, saving = None, _WORTH_SHARING - 1
    for parents in dict.fromkeys(map(tuple, parents_of.values())):
        if len(parents) < 2 or any(a != b and starts_with(a, b) for a in parents for b in parents):
            continue
        common = {step for step in under[parents[0]] if set(parents) <= set(parents_of[step])}
        own = {step.path for parent in parents for step in under[parent] if step not in common}
        free = [
            step
            for step in under[parents[0]]
            if step in common and not any(starts_with(step.path, path) for path in own)
        ]
        if len(free) * (len(parents) - 1) > saving:
            best, saving = SharedSteps(list(parents), free), len(free) * (len(parents) - 1)
    return best


def _below(step: StepCall, depth: int) -> StepCall:
    """Return the step without the first `depth` keys of its paths."""
    arguments = tuple(
        (name, cast(FieldPath, value)[depth:] if name == "to" else value)
        for name, value in step.arguments
    )
    return StepCall(step.name, step.path[depth:], arguments)
