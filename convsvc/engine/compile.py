"""Turning a list of steps into one function, in which steps with a common parent share one walk.

The function never changes its argument. It copies each object on the way to a step's field and
shares the rest, so a later comparison skips by identity all that no step touched.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby, islice
from typing import TypeAlias

from convsvc.engine.projection import stages
from convsvc.engine.steps.base import (
    SELF,
    CompileContext,
    CompiledStep,
    Step,
    StepContext,
    StepFailure,
)
from convsvc.errors import ConversionError
from convsvc.kube.paths import Keys, format_path, locate
from convsvc.kube.values import ABSENT, Json, JsonObject, value_at, with_value

# Characters. An author's error message is stashed in every object that it quarantines.
_LONGEST_CAUSE = 500

# A row is (depth, key, step, count), for the object that the walk last entered at that depth. It
# runs the step unless `key` is missing. With no step it enters `key`, or else skips `count` rows.
_Plan: TypeAlias = list[tuple[int, str | None, tuple[Step, CompiledStep] | None, int]]


class CompiledSteps:
    """Converts an object or a list item in one direction."""

    def __init__(self, steps: Sequence[Step], context: CompileContext) -> None:
        self.context, up, steps = context, context.up, tuple(steps)
        sources = stages(steps, context.source, up)
        targets = stages(steps, context.target, not up)
        # The source's schema, as the steps leave it.
        self.result_schema = sources[-1 if up else 0]
        # Each step in the order in which they run, with the schemas on its two sides.
        self.stages: list[tuple[Step, CompileContext]] = []
        for index in range(len(steps)) if up else reversed(range(len(steps))):
            source, target = sources[index + (not up)], targets[index + up]
            self.stages.append((steps[index], replace(context, source=source, target=target)))
        self._compiled = [(s, done) for s, here in self.stages if (done := s.compile(here))]
        self._plan = _arrange(self._compiled)
        # Without a CRD, the target may lack any object that a field moves out of. The API server
        # would prune it, and what is kept for its other fields would have nowhere to return to.
        vacated: set[Keys] = set()
        for step, _ in self.stages:
            vacated = vacated.difference(step.paths()).union(step.vacated_parents(up))
        self._vacated = [] if context.has_crd else sorted(vacated, reverse=True)
        # The reverse conversion may remove these, even if they were empty to begin with.
        removable = {path for step in steps for path in step.vacated_parents(not up)}
        self._removable = removable & {path for step in steps for path in step.paths()}

    @cached_property
    def _single_plans(self) -> list[tuple[Step, _Plan]]:
        return [(row[0], _arrange([row])) for row in self._compiled]

    def __call__(self, value: Json, context: StepContext) -> Json:
        """Return the converted value, which is ABSENT if a step drops the list item."""
        box = {SELF: value}
        if self.context.prefix:
            self._walk(self._plan, box, context)
        else:
            context.root = box
            if (explain := context.options.explain) is None:
                self._walk(self._plan, box, context)
            else:
                for step, plan in self._single_plans:
                    before = box[SELF]
                    self._walk(plan, box, context)
                    explain(step, self.context.up, before, box[SELF])
        result = box.get(SELF, ABSENT)
        for path in self._removable:
            context.exact &= value_at(value, path) != {}
        for path in self._vacated:
            if value_at(result, path) == {} != value_at(value, path):
                result, context.exact = with_value(result, path, ABSENT), False
        return result

    def _walk(self, plan: _Plan, box: JsonObject, context: StepContext) -> None:
        nodes, rows = {0: box}, iter(plan)
        for depth, key, row, below in rows:
            node = nodes[depth]
            if row is None:
                if type(child := node.get(key)) is dict:  # type: ignore[arg-type]
                    node[key] = nodes[depth + 1] = child.copy()  # type: ignore[index]
                else:
                    next(islice(rows, below, below), None)
            elif key is None or key in node:
                if context.in_time:
                    context.keep_to_shortcut()
                try:
                    row[1].run(node, context)
                except ConversionError as error:
                    self._fail(*row, error, context)
                    row[1].withhold(node)

    def _fail(
        self, step: Step, compiled: CompiledStep, error: ConversionError, context: StepContext
    ) -> None:
        if context.failures is None:
            raise locate(error, compiled.path)
        path = format_path((*self.context.prefix, *compiled.path))
        reason = ": ".join(filter(None, (path, str(error.problem)[:_LONGEST_CAUSE] or "?")))
        context.failures.append(StepFailure(self.context.outermost or step, reason))
        context.exact = False


def _arrange(steps: Iterable[tuple[Step, CompiledStep]], depth: int = 0) -> _Plan:
    """Arrange steps into a walk, keeping their order."""
    plan: _Plan = []
    for parent, group in groupby(steps, lambda row: row[1].parent[depth : depth + 1]):
        if parent:
            below = _arrange(group, depth + 1)
            plan += [(depth, parent[0], None, len(below)), *below]
        else:
            plan += [(depth, row[1].needs, row, 0) for row in group]
    return plan
