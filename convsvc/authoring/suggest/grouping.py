"""Arranging steps as a person would: inside `each`, and written once where they repeat."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from convsvc.authoring.suggest.differences import StepSpec
from convsvc.kube.paths import EACH, FieldPath, starts_with

# In lines: what a shared function must save, since its definition takes about that many.
_WORTH_SHARING = 6


class SharedSteps(NamedTuple):
    """Steps that repeat under several parents, with paths that start there."""

    parents: list[FieldPath]
    calls: list[StepSpec]


def nest(calls: Iterable[StepSpec]) -> list[StepSpec]:
    """Gather the steps inside each list into one `each`, where the first of them stood."""
    inside: dict[StepSpec, list[StepSpec]] = {}
    for step in calls:
        if EACH in step.path:
            depth = step.path.index(EACH)
            each = StepSpec("each", step.path[:depth])
            inside.setdefault(each, []).append(_below(step, depth + 1))
        else:
            inside[step] = []
    return [step._replace(steps=tuple(nest(inner))) for step, inner in inside.items()]


def share(calls: Sequence[StepSpec]) -> tuple[list[SharedSteps], list[StepSpec]]:
    """Split `calls` into groups that repeat, and the rest, which is to run after them."""
    groups, rest = [], list(calls)
    while group := _best_group(rest):
        groups.append(group)
        for parent in group.parents:
            inside = [step for step in rest if starts_with(step.path, parent)]
            covered = {step for step in inside if _below(step, len(parent)) in group.calls}
            rest = [step for step in rest if step not in covered]
    return groups, rest


def _best_group(calls: list[StepSpec]) -> SharedSteps | None:
    changed = {step.path for step in calls}
    parents_of: dict[StepSpec, list[FieldPath]] = defaultdict(list)
    under: dict[FieldPath, list[StepSpec]] = defaultdict(list)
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
        steps = under[parents[0]]
        common = {step for step in steps if set(parents) <= set(parents_of[step])}
        # A step that only some of the parents have must run before the steps below its path.
        own = {step.path for parent in parents for step in under[parent] if step not in common}
        free = [step for step in steps if not any(starts_with(step.path, path) for path in own)]
        if len(free) * (len(parents) - 1) > saving:
            best, saving = SharedSteps(list(parents), free), len(free) * (len(parents) - 1)
    return best


def _below(step: StepSpec, depth: int) -> StepSpec:
    arguments = tuple((name, v[depth:] if name == "to" else v) for name, v in step.arguments)
    return StepSpec(step.name, step.path[depth:], arguments)
