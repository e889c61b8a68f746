"""Carrying a client's edit into a stashed value that several steps take apart.

After `split` and `removed`, the stash has "me@db" whole, and a client sees only "db". If the client
changes that, the stashed value fails its trial. Each step is then undone on its own, with only what
that step lost, which gives "me@db2".
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from convsvc.engine.compile import CompiledSteps
from convsvc.engine.hints import Hints, HintWriter
from convsvc.engine.mapping import VersionMapping
from convsvc.engine.stash.diff import diff
from convsvc.engine.stash.parts import PartFinder
from convsvc.engine.stash.restore import Restorer, View
from convsvc.engine.state import ConvertState
from convsvc.engine.steps.base import CompileContext, Step, collect_hints
from convsvc.engine.steps.each import Each
from convsvc.kube.paths import format_path
from convsvc.kube.values import Json


class _LoneStep:
    def __init__(self, step: Step, context: CompileContext) -> None:
        self.source, self.target, self.hints = context.source, context.target, Hints()
        back = replace(context, up=not context.up, source=self.target, target=self.source)
        self.forward, self.backward = CompiledSteps([step], context), CompiledSteps([step], back)
        collect_hints([step], HintWriter(self.hints), context.up)


def _singly(steps: Sequence[Step]) -> Iterator[Step]:
    """Yield the steps, with each step inside an `each` in an `each` of its own."""
    for step in steps:
        if isinstance(step, Each):
            key = [format_path(path) for path in step.key]
            yield from (Each(step.path, [inner], key) for inner in _singly(step.steps))
        else:
            yield step


@lru_cache(maxsize=64)
def _lone_steps(mapping: VersionMapping, steps: frozenset[Step]) -> list[_LoneStep]:
    chosen = list(_singly([step for step in mapping.steps if step in steps]))
    stages = CompiledSteps(chosen, mapping.compiled.context).stages if chosen[1:] else []
    return [_LoneStep(*stage) for stage in stages]


def with_edit(
    original: Json, sent: Json, mapping: VersionMapping, steps: frozenset[Step], state: ConvertState
) -> Json:
    """Return `original` with the edit that makes `sent` of it, at the paths of `steps`."""

    def run(compiled: CompiledSteps, value: Json) -> tuple[Json, list[Step]]:
        result = compiled(value, context := state.trial())
        return result, [failure.step for failure in context.failures or ()]

    def undo(step: _LoneStep, value: Json) -> Json:
        return run(step.backward, value)[0]

    losses, value = [], original
    for step in _lone_steps(mapping, steps):
        before, value = value, run(step.forward, value)[0]
        losses.append((step, diff(before, undo(step, value), step.source, step.hints)))
    for step, lost in reversed(losses):
        plain, finder = undo(step, sent), PartFinder()
        if lost:
            finder.add(lost, plain, step.source, step.hints)
        view = View(partial(run, step.forward), partial(undo, step), step.target, sent)
        (restorer := Restorer(plain, view)).restore(finder.parts)
        sent = restorer.result
    return sent if losses else original
