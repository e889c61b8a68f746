"""A converter's built-in steps and schemas as data, from which another process builds its graph.

Reading a blueprint calls only the functions of the steps listed here, so it can neither import nor
run a converter's code.
"""

from typing import Any, NoReturn

import msgspec

from convsvc.engine.graph import VersionGraph
from convsvc.engine.projection import stages
from convsvc.engine.steps import STEPS
from convsvc.engine.steps.base import Step, all_steps
from convsvc.engine.versions import Version
from convsvc.kube.schema import Schema
from convsvc.kube.values import JsonObject

# The steps whose work on a short value is short. `split` and `join` are not among them, since a
# pattern can backtrack, and neither are `parse`, `embed` and `transform`.
_SHORT_STEPS = {
    name: STEPS[name]
    for name in (
        *("move", "added", "removed", "unwrap", "wrap", "omit_empty", "remap", "retype"),
        *("duration", "scale", "quantity", "explode", "implode", "to_map", "to_list", "each"),
    )
}
# A graph of this size is built in some tens of milliseconds.
_LARGEST_GRAPH = 6 * 2**20  # bytes
# A step may copy its arguments into each item of a list, so larger ones could make its work long.
_LARGEST_ARGUMENTS = 2**12  # bytes
# How a step was written, which its conversions do not depend on.
_WRITING = frozenset({"origin", "arguments", "options", "steps"})


class _StepData(msgspec.Struct, array_like=True):
    name: str
    arguments: list[Any]
    options: dict[str, Any]
    steps: "list[_StepData]"


class _Blueprint(msgspec.Struct, array_like=True):
    name: str
    step_count: int
    # Each version's name, the version that it comes after, and its steps.
    versions: list[tuple[str, str | None, list[_StepData]]]
    schemas: dict[str, JsonObject]


_decode = msgspec.msgpack.Decoder(_Blueprint).decode


def write(graph: VersionGraph) -> bytes:
    """Return a graph's blueprint, or nothing unless reading it gives the same steps and schemas."""
    steps = list(all_steps(step for edge in graph.edges for step in edge.steps))
    if not (graph.edges and graph.trusts_exact):
        return b""
    schemas = {version: schema.as_data() for version, schema in graph.schemas.items()}
    try:
        later = [(e.newer, e.older, [*map(_as_data, e.steps)]) for e in graph.edges]
        versions = [(graph.edges[0].older, None, []), *later]
        data = msgspec.msgpack.encode(_Blueprint(graph.name, len(steps), versions, schemas))
        if _size(len(steps), len(versions), data) > _LARGEST_GRAPH:
            return b""
        found = _decode(data)
        rebuilt = all_steps(_as_step(step) for *_, some in found.versions for step in some)
        alike = all(map(_is_alike, rebuilt, steps)) and found.schemas == schemas
    except Exception:  # A step is not listed, or its arguments are not small and plain data.
        return b""
    return data if alike else b""


def read(data: bytes) -> VersionGraph:
    found = _decode(data)
    versions = [
        Version(name, *map(_as_step, steps), after=after) for name, after, steps in found.versions
    ]
    schemas = {version: Schema(raw, root=True) for version, raw in found.schemas.items()}
    try:
        graph = VersionGraph(found.name, versions, schemas, _no_function)
    finally:
        stages.cache_clear()  # It would keep the schemas for longer than the graph lives.
    graph.free_without_collection()
    return graph


def graph_size(data: bytes) -> int:
    """Return about the most bytes that a blueprint's graph takes."""
    found = _decode(data)
    return _size(found.step_count, len(found.versions), data)


def _size(steps: int, versions: int, data: bytes) -> int:
    # Schemas that differ throughout take 52 times their bytes. Each step copies a part of them,
    # and each pair of versions has a route.
    return 52 * len(data) + (1 + steps) * (24 * 2**10 + 3 * len(data)) + versions**3 * 2**7


def _as_data(step: Step) -> _StepData:
    plain = (one for one in step.arguments if not isinstance(one, Step))
    arguments = [one.__name__ if isinstance(one, type) else one for one in plain]
    if len(msgspec.msgpack.encode([arguments, step.options])) > _LARGEST_ARGUMENTS:
        raise ValueError("its arguments are too large")
    return _StepData(step.name, arguments, step.options, [*map(_as_data, step.steps)])


def _as_step(data: _StepData) -> Step:
    return _SHORT_STEPS[data.name](*data.arguments, *map(_as_step, data.steps), **data.options)


def _is_alike(one: Step, other: Step) -> bool:
    def state(step: Step) -> str:  # As text, in which `True` is not `1`.
        return repr({name: value for name, value in vars(step).items() if name not in _WRITING})

    return type(one) is type(other) and state(one) == state(other)


def _no_function(function: object) -> NoReturn:
    raise TypeError("a blueprint holds no function")
