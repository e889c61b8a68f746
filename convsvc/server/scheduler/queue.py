"""Which waiting call gets a free worker. `scheduler.py` states the rules."""

import math
from collections import deque
from collections.abc import Callable

from convsvc.server.scheduler.call import LARGE, ReviewCall
from convsvc.server.token_bucket import TokenBucket

# The most workers that are forked beyond the usual number while calls are stuck.
EXTRA_WORKERS = 12
# Only this many of the extra workers go to kinds that hold a worker already.
_EXTRA_FOR_BUSY_KINDS = 6
# One kind may hold this many of the extra workers, so that its healthy objects go on.
_EXTRA_FOR_ONE_KIND = 4
# Several flooded kinds never leave two workers free. So after this wait a large review takes the
# last free worker, and another is forked in its place.
_LARGE_REVIEW_WAIT = 0.25  # seconds


class Lane:
    """The small calls of one kind, its large calls, or its hungry ones, which count as large."""

    def __init__(self, *, large: bool) -> None:
        self.large = large
        self.waiting: deque[ReviewCall] = deque()
        self.running: list[ReviewCall] = []
        self.last_turn = 0.0
        # Each crash costs a fork of a few milliseconds, so a kind that keeps crashing is slowed.
        self.crashes = TokenBucket(rate=10, burst=20)
        self.recent_durations: deque[float] = deque([0.0], maxlen=16)

    def next_other(self) -> ReviewCall | None:
        """Return the oldest waiting call whose objects are not being converted already."""
        running = {call.key for call in self.running}
        return next((call for call in self.waiting if call.key not in running), None)


class CallQueue:
    def __init__(
        self, workers: int, has_memory: Callable[[ReviewCall], bool], affordable: Callable[[], int]
    ) -> None:
        """`affordable` returns how many extra workers the memory has room for."""
        self._affordable = affordable
        self._has_memory = has_memory
        self._workers = workers
        self._lanes: dict[tuple[str, bool, bool], Lane] = {}
        # The lanes that have calls waiting, as an ordered set.
        self.waiting: dict[Lane, None] = {}

    def __len__(self) -> int:
        return sum(len(lane.waiting) for lane in self.waiting)

    def add(self, call: ReviewCall, *, first: bool = False) -> None:
        """Queue a call. One that has had its turn and must run again goes `first`."""
        hungry = call.hunger > 0
        large = call.size > LARGE or hungry
        if (lane := self._lanes.get((call.kind, large, hungry))) is None:
            lane = self._lanes[call.kind, large, hungry] = Lane(large=large)
            if hungry:  # Its crashes count with those of its first run.
                lane.crashes = self._lanes[call.kind, call.size > LARGE, False].crashes
        (lane.waiting.appendleft if first else lane.waiting.append)(call)
        self.waiting[lane] = None

    def take(self, idle: int, busy: int, now: float) -> tuple[Lane, ReviewCall] | None:
        """Remove and return the call that may have one of the `idle` workers.

        A lane's wait counts from its last turn, so that no kind waits for another's backlog.
        """
        oldest, since = None, math.inf
        for lane in self.waiting:
            call = self._candidate(lane, idle, busy, now)
            if call is not None and (waits_since := max(call.queued, lane.last_turn)) < since:
                oldest, since = (lane, call), waits_since
        if oldest is not None:
            lane, call = oldest
            lane.last_turn = now
            lane.waiting.remove(call)
            if not lane.waiting:
                del self.waiting[lane]
        return oldest

    def take_all(self) -> list[ReviewCall]:
        calls = [call for lane in self.waiting for call in lane.waiting]
        self.remove_if(lambda call: True)
        return calls

    def remove_if(self, settled: Callable[[ReviewCall], bool]) -> None:
        for lane in list(self.waiting):
            lane.waiting = deque(call for call in lane.waiting if not settled(call))
            if not lane.waiting:
                del self.waiting[lane]

    def _candidate(self, lane: Lane, idle: int, busy: int, now: float) -> ReviewCall | None:
        held = len(lane.running)
        if not lane.crashes.available(now):
            return None
        if held or lane.large:
            if (extra := busy - self._workers) >= _EXTRA_FOR_BUSY_KINDS:
                return None
            if idle < 2 and (held or now - lane.waiting[0].queued < _LARGE_REVIEW_WAIT):
                return None  # The last free worker is for a small call of a kind that has none.
            # If memory allows fewer extra workers, half of those are kept for other kinds.
            too_many = extra >= 0 and extra >= self._affordable() // 2
            if too_many or (lane.large and not self._has_memory(lane.waiting[0])):
                for call in lane.waiting if lane.large else ():
                    call.lacked_memory = True
                return None
        if held < self._workers:
            return lane.waiting[0]
        if lane.large or held >= self._workers + _EXTRA_FOR_ONE_KIND:
            return None
        # The extra workers are for the kind's other objects, and not for a stuck object again.
        return lane.next_other()
