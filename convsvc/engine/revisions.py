"""Which steps a stashed value depends on, and a digest of them: the value's revision.

Steps that touch a common path form a group. A value's revision covers the groups at its path and
no others, so an edit elsewhere in the converter changes nothing for it.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from hashlib import blake2b
from typing import Any

from convsvc.engine.steps.base import Step
from convsvc.kube.paths import FieldPath, Keys, starts_with

# Returns a text that changes when a function's code does, and not with its comments or layout.
DescribeFunction = Callable[[Callable[..., Any]], str]


class Revisions:
    def __init__(self, steps: Sequence[Step], describe_function: DescribeFunction) -> None:
        self.steps = steps

        def describe(value: object) -> object:
            if isinstance(value, Step):
                options = {name: describe(option) for name, option in value.options.items()}
                return [value.name, *map(describe, value.arguments), options]
            if isinstance(value, type) and value.__module__ == "builtins":
                return value.__name__  # `retype` takes `int` and "int" alike.
            if isinstance(value, Mapping):  # Its keys need not be strings, and its order counts.
                return list(map(describe, value.items()))
            if isinstance(value, list | tuple):
                return list(map(describe, value))
            return describe_function(value) if callable(value) else value

        # Described at load time, since a function's file may change before a stash is written.
        self._descriptions = {step: describe(step) for step in steps}
        self._digests: dict[frozenset[Step], str] = {}

    @cached_property
    def _groups(self) -> dict[FieldPath, frozenset[Step]]:
        """Map each outermost path that a step names to its group."""
        named = [(path, step) for step in self._descriptions for path in step.paths()]
        outermost: dict[Keys, Step] = {}
        group_of = {step: frozenset([step]) for step in self._descriptions}
        for path, step in sorted(named, key=lambda pair: pair[0]):
            last = next(reversed(outermost), None)
            if last is None or not starts_with(path, last):
                outermost[path] = step
            else:
                merged = group_of[step] | group_of[outermost[last]]
                group_of.update(dict.fromkeys(merged, merged))
        return {path: group_of[step] for path, step in outermost.items()}

    def steps_at(self, path: FieldPath) -> frozenset[Step]:
        """Return the steps that may touch the value at a path, or a part of it."""
        for length in range(len(path) + 1):
            if group := self._groups.get(path[:length]):
                return group
        return frozenset().union(*(g for at, g in self._groups.items() if starts_with(at, path)))

    def at(self, path: FieldPath) -> str:
        steps = self.steps_at(path)
        if steps not in self._digests:
            described = [text for step, text in self._descriptions.items() if step in steps]
            data = json.dumps(described, sort_keys=True, default=repr).encode()
            self._digests[steps] = blake2b(data, digest_size=4).hexdigest()
        return self._digests[steps]
