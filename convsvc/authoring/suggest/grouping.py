"""Arranging steps as a person would: inside `each`, and written once where they repeat."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from convsvc.authoring.suggest.differences import StepSpec
from convsvc.kube.paths import EACH, FieldPath, lineage

# In lines: what a shared function must save, since its definition takes about that many.
_WORTH_SHARING = 6
# More functions than this are harder to follow than the steps, and each takes a pass to find.
_MOST_GROUPS = 12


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
    free = _free_of_moves(calls)
    groups: list[SharedSteps] = []
    shared: set[StepSpec] = set()
    while len(groups) < _MOST_GROUPS and (group := _best_group(free)):
        groups.append(group)
        shared |= {s._replace(path=p + s.path) for p in group.parents for s in group.calls}
        free = [step for step in free if step not in shared]
    return groups, [step for step in calls if step not in shared]


def _free_of_moves(calls: Sequence[StepSpec]) -> list[StepSpec]:
    """Return the steps that may run first: those that no move comes near."""
    moves = [step for step in calls if step.name == "move"]
    ends = {path for step in moves for path in (step.path, dict(step.arguments)["to"])}
    above = {parent for path in ends for parent in lineage(path)}
    fixed = ends | {step.path for step in calls if step.path in above}
    free = (step for step in calls if fixed.isdisjoint(lineage(step.path)))
    return [step for step in free if step.name != "omit_empty"]  # It follows the steps below it.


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
        together = set(parents)
        if len(parents) < 2 or any(together.intersection(lineage(one)[:-1]) for one in parents):
            continue
        steps = under[parents[0]]
        common = {step for step in steps if together.issubset(parents_of[step])}
        # A step that only some of the parents have must run before the steps below its path.
        own = {step.path for parent in parents for step in under[parent] if step not in common}
        free = [step for step in steps if own.isdisjoint(lineage(step.path))]
        if len(free) * (len(parents) - 1) > saving:
            best, saving = SharedSteps(list(parents), free), len(free) * (len(parents) - 1)
    return best


def _below(step: StepSpec, depth: int) -> StepSpec:
    arguments = tuple((name, v[depth:] if name == "to" else v) for name, v in step.arguments)
    return step._replace(path=step.path[depth:], arguments=arguments)
