"""A list of steps compiled for one direction, so that steps with a common parent share one walk."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, TypeAlias

import msgspec
from msgspec import UNSET

from convsvc.engine.operation import Operation, Owned, Scope, Site
from convsvc.engine.parents import empty_parents
from convsvc.engine.projection import stages
from convsvc.engine.stash.format import Entry
from convsvc.errors import ConversionError
from convsvc.kube.paths import format_path, join_paths
from convsvc.kube.values import JsonObject

if TYPE_CHECKING:
    from convsvc.engine.steps.base import Step

# An author's words go into the stash of every object that they refuse.
_LONGEST_CAUSE = 500

# Each row either runs an operation on the field `key`, or descends into it with a plan.
Plan: TypeAlias = list[tuple[str, Operation | None, "Plan"]]


class Program:
    """Runs steps on one object or list item."""

    def __init__(self, steps: Sequence["Step"], site: Site) -> None:
        sources = stages(steps, site.source, site.up)
        targets = stages(steps, site.target, not site.up)
        # Counted in the written order, so that both directions give a step the same address.
        nths = []
        for step in steps:
            place = (site.prefix, step.name, step.path)
            nths.append(site.addresses[place])
            site.addresses[place] += 1
        order = list(range(len(steps)))
        if not site.up:
            order.reverse()
        running = [steps[index] for index in order]
        compiled = {}
        for index in range(len(steps)):
            position = index if site.up else len(steps) - 1 - index
            before, after = (index, index + 1) if site.up else (index + 1, index)
            here = replace(
                site,
                source=sources[before],
                target=targets[after],
                earlier=running[:position],
                later=running[position + 1 :],
                nth=nths[index],
            )
            compiled[index] = steps[index].compile(here)
        parents = empty_parents(steps, sources, targets, site)
        self.operations: list[tuple[Step | None, Operation]] = []
        for index in order:
            first, last = parents[index]
            self.operations += [(None, operation) for operation in first]
            if (operation := compiled[index]) is not None:
                self.operations.append((steps[index], operation))
            self.operations += [(None, operation) for operation in last]
        operations = [operation for _, operation in self.operations]
        self.plan = plan(operations)
        self.sees_object = any(operation.sees_object for operation in operations)
        self.owned: Owned = {}
        for operation in operations:
            _merge(self.owned, operation.owned())

    def untyped(self) -> bool:
        """Tell whether any step restores values whose type no schema gives."""
        return any(operation.untyped() for _, operation in self.operations)


def plan(operations: Iterable[Operation], depth: int = 0) -> Plan:
    """Arrange operations into a walk, keeping their order."""
    rows: Plan = []
    for parent, group in groupby(operations, lambda operation: operation.parent[depth : depth + 1]):
        if parent:
            rows.append((parent[0], None, plan(group, depth + 1)))
        else:
            rows += [(operation.key, operation, []) for operation in group]
    return rows


def walk(rows: Plan, node: JsonObject, scope: Scope) -> None:
    """Run a plan. The outermost `node` is a box that holds the object or item under `SELF`."""
    kept = scope.kept
    for key, operation, below in rows:
        if operation is None:
            child = node.get(key)
            if type(child) is dict:
                walk(below, child, scope)
        elif kept or key in node or operation.always:
            try:
                entry = scope.entry(operation.address) if kept else None
                if entry and (entry.quarantine or entry.fragment) and entry.value is not UNSET:
                    operation.release(node, scope, entry)
                else:
                    operation.run(node, scope)
            except ConversionError as error:
                if not scope.hop.run.quarantine:
                    error.path = join_paths(format_path(operation.path), error.path)
                    error.keys = (*operation.path, *error.keys)
                    raise
                operation.withhold(node, scope, quarantine=str(error.cause)[:_LONGEST_CAUSE] or "?")


def _merge(owned: Owned, more: Owned) -> None:
    for address, within in more.items():
        if within is None:
            owned[address] = None
        else:
            inner = owned[address] = owned.get(address) or {}
            _merge(inner, within)


def partition(entries: list[Entry], owned: Owned) -> tuple[list[Entry], list[Entry]]:
    """Split entries into those that some steps can apply, and those of another revision's steps."""
    ours: list[Entry] = []
    foreign: list[Entry] = []
    for entry in entries:
        address = entry.address
        within = owned.get(address)
        if address not in owned:
            foreign.append(entry)
        elif within is None or entry.within is None:
            ours.append(entry)
        else:
            halves = [partition(item.entries, within) for item in entry.within.items]
            if not any(theirs for _, theirs in halves):
                ours.append(entry)
                continue
            for side, result in enumerate((ours, foreign)):
                if any(half[side] for half in halves):
                    items = [
                        msgspec.structs.replace(item, entries=half[side])
                        for item, half in zip(entry.within.items, halves, strict=True)
                    ]
                    part = msgspec.structs.replace(entry.within, items=items)
                    result.append(msgspec.structs.replace(entry, within=part))
    return ours, foreign
