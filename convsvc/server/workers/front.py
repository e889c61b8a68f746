"""Converting in the front, which spares a small call the way to a worker and back.

The front runs the engine's exact shortcut, on a graph that it builds from a worker's blueprint. It
has no answer of its own for anything else: a worker gets the same call, and starts afresh.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from convsvc.engine.options import ConvertOptions, ConvertStats
from convsvc.kube import review
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.workers.pool import OnAnswer
from convsvc.worker.outcome import ReviewOutcome, ReviewResult

if TYPE_CHECKING:
    from convsvc.engine.graph import VersionGraph

_log = logging.getLogger(__name__)

# With these two limits, no review holds up other calls for as long as 2 ms. Most take 0.05 ms.
LARGEST_IN_FRONT = 2**13  # bytes
_TIME_LIMIT = 0.0005  # seconds
# The graphs' part of the front's memory. That is room for about 45 small converters.
_ROOM = 12 * 2**20  # bytes
# After each miss in a row, more calls go straight to a worker, up to this many.
_MOST_SKIPPED = 63


def convert_exactly(graph: "VersionGraph", body: bytes) -> tuple[ReviewOutcome, bytes] | None:
    """Return what a worker would answer to a review of one object, or None to leave it to one."""
    until = time.monotonic() + _TIME_LIMIT
    options = ConvertOptions(needs_metadata=True, in_time=lambda: time.monotonic() < until)
    if (opened := review.open_review(body)) is None:
        return None
    try:
        head, [fields] = opened
        obj = review.read_object(fields)
        group, _, to = head.desired.rpartition("/")
        if group != obj.group or f"{group}/{obj.kind}" != graph.name:
            return None
        route = graph.routes[obj.version, to]
        converted = graph.follow_raw(route, obj.fields, options, ConvertStats())
    except Exception:  # If it is an error, the worker meets it too, and explains it.
        return None
    opening, closing = review.success(head)
    outcome = ReviewOutcome(ReviewResult.SUCCESS, objects={obj.version: 1})
    return outcome, b"".join((opening, converted, closing))


@dataclass(slots=True)
class _Misses:
    # How many calls are to be skipped after the next miss, and how many are left from the last.
    penalty: int = 0
    left: int = 0


@dataclass(slots=True)
class _FrontKind:
    # The `crd` of the calls that this serves.
    crd: bytes
    asked: bool = False
    graph: "VersionGraph | None" = None
    size: int = 0
    # By the desired apiVersion, since often only one direction needs a stash.
    misses: dict[str, _Misses] = field(default_factory=dict)


class FrontConverters:
    """Stands before one generation's workers. It learns a kind with that kind's first call."""

    def __init__(self, to_worker: Callable[[ReviewCall, OnAnswer], None]) -> None:
        self._to_worker = to_worker
        self._kinds: dict[str, _FrontKind] = {}
        self._building: set[asyncio.Task[None]] = set()
        self._turn = asyncio.Lock()

    def submit(self, call: ReviewCall, on_answer: OnAnswer) -> None:
        """Answer a conversion of a kind with no version in quarantine, or pass it to a worker."""
        if call.size > LARGEST_IN_FRONT:
            return self._to_worker(call, on_answer)
        kind = self._kinds.get(call.kind)
        if kind is None or kind.crd is not call.crd:
            kind = self._kinds[call.kind] = _FrontKind(call.crd)
        if not kind.asked:
            kind.asked = call.wants_blueprint = True
            return self._to_worker(call, partial(self._learn, kind, on_answer))
        if kind.graph and (misses := kind.misses.get(call.head.desired)):
            if misses.left:
                misses.left -= 1
            elif answer := convert_exactly(kind.graph, b"".join(call.chunks)):
                misses.penalty = 0
                return on_answer(answer[0], [answer[1]])
            else:
                misses.left = misses.penalty
                misses.penalty = min(2 * misses.penalty + 1, _MOST_SKIPPED)
        return self._to_worker(call, on_answer)

    def _learn(
        self, kind: _FrontKind, on_answer: OnAnswer, outcome: ReviewOutcome, body: list[bytes]
    ) -> None:
        data, outcome.blueprint = outcome.blueprint, None
        kind.asked = data is not None  # A call that fails brings none, so the next one asks.
        if data:
            self._building.add(task := asyncio.create_task(self._build(kind, data)))
            task.add_done_callback(self._building.discard)
        on_answer(outcome, body)

    async def _build(self, kind: _FrontKind, data: bytes) -> None:
        async with self._turn:
            room = _ROOM - sum(one.size for one in self._kinds.values())
            try:
                graph, size = await asyncio.to_thread(_read, data, room)
            except Exception as error:  # Such as for lack of a thread. The workers serve on.
                _log.warning("a kind is left to the workers", extra={"cause": type(error).__name__})
                return
            if graph:
                group = graph.name.partition("/")[0]
                kind.misses = {f"{group}/{to}": _Misses() for _, to in graph.routes}
                kind.graph, kind.size = graph, size


def _read(data: bytes, room: int) -> "tuple[VersionGraph | None, int]":
    """Return a blueprint's graph if that fits in `room`, and its size."""
    # Imported only now, since a front whose kinds all need workers has no use for the steps.
    from convsvc.engine import blueprint

    size = blueprint.graph_size(data)
    return blueprint.read(data) if size <= room else None, size
