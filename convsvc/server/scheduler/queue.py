"""Which waiting call gets a free worker: the oldest of the kind whose turn it is.

Each kind has a lane, and a second one for large reviews.
"""

import math
from collections import deque
from collections.abc import Callable

from convsvc.server.scheduler.call import Call
from convsvc.server.token_bucket import Allowance

# While calls are stuck, further workers are forked so that the rest go on. One kind may have four
# of those, for its own healthy objects. Only six go to kinds that hold a worker already, so it
# takes eight stuck kinds at once, at the least, to hold up another.
EXTRA_WORKERS, _EXTRA_FOR_BUSY_KINDS, _EXTRA_FOR_ONE_KIND = 12, 6, 4
# A kind whose converter keeps crashing is slowed to this. A fork takes a few milliseconds.
_CRASHES_A_SECOND, _CRASHES_AT_ONCE = 10, 20
# Several flooded kinds never leave two workers free. A large review that has waited this long
# takes the last one, since another is then forked in its place.
_LARGE_WAITS = 0.25


class Lane:
    """The calls of one kind that are small, or those that are large."""

    def __init__(self, *, large: bool) -> None:
        self.large = large
        self.waiting: deque[Call] = deque()
        self.running: list[Call] = []
        self.last_turn = 0.0
        self.crashes = Allowance(_CRASHES_A_SECOND, _CRASHES_AT_ONCE)
        self.recent_durations: deque[float] = deque([0.0], maxlen=16)

    def next_other(self) -> Call | None:
        """Return the oldest waiting call whose objects are not being converted already."""
        running = {call.key for call in self.running}
        return next((call for call in self.waiting if call.key not in running), None)


class Queue:
    """The calls that wait for one pool's workers."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._lanes_waiting: dict[Lane, None] = {}

    def __len__(self) -> int:
        return sum(len(lane.waiting) for lane in self._lanes_waiting)

    def __bool__(self) -> bool:
        return bool(self._lanes_waiting)

    def add(self, lane: Lane, call: Call, *, first: bool = False) -> None:
        """Queue a call; `first` is for one that has had its turn and must run again."""
        (lane.waiting.appendleft if first else lane.waiting.append)(call)
        self._lanes_waiting[lane] = None

    def take(self, idle: int, busy: int, now: float) -> tuple[Lane, Call] | None:
        """Remove and return the call that may have one of the `idle` workers.

        A lane's wait counts from its last turn, so that no kind waits for another's backlog.
        """
        oldest, since = None, math.inf
        for lane in self._lanes_waiting:
            call = self._candidate(lane, idle, busy, now)
            if call is not None and (waits_since := max(call.queued, lane.last_turn)) < since:
                oldest, since = (lane, call), waits_since
        if oldest is not None:
            lane, call = oldest
            lane.last_turn = now
            lane.waiting.remove(call)
            if not lane.waiting:
                del self._lanes_waiting[lane]
        return oldest

    def remove_if(self, settled: Callable[[Lane, Call], bool]) -> None:
        """Remove each call for which `settled` is true."""
        for lane in list(self._lanes_waiting):
            lane.waiting = deque(call for call in lane.waiting if not settled(lane, call))
            if not lane.waiting:
                del self._lanes_waiting[lane]

    def _candidate(self, lane: Lane, idle: int, busy: int, now: float) -> Call | None:
        held = len(lane.running)
        if not lane.crashes.available(now):
            return None
        if held or lane.large:
            if busy >= self._workers + _EXTRA_FOR_BUSY_KINDS:
                return None
            if idle < 2 and (held or now - lane.waiting[0].queued < _LARGE_WAITS):
                return None  # The last worker is for a small call of a kind that has none.
        if held < self._workers:
            return lane.waiting[0]
        if lane.large or held >= self._workers + _EXTRA_FOR_ONE_KIND:
            return None
        # The extra workers are for the kind's other objects, and not for a stuck one again.
        return lane.next_other()
