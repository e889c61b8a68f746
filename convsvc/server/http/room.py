"""The front's memory for bodies and for its connections' buffers, within the service's budget."""

import contextlib
import ctypes
import gc
from collections.abc import Iterator

from convsvc.server.scheduler.call import LARGE
from convsvc.server.scheduler.memory import MemoryBudget

# Kubernetes' scale target is a review of 100 MB.
BODY_LIMIT = 128 * 2**20  # bytes
# A review is in memory three times: here, in its worker, and as the answer. With this share of the
# memory limit for one body, that fits beside the workers.
_BODY_SHARE = 1 / 12
# The share for the buffers of idle connections, which comes out of the budget's margin.
_IDLE_BUFFERS_SHARE = 1 / 64
# Less than this is not worth a collection, which holds up calls for some milliseconds.
_WORTH_RETURNING = 16 * 2**20  # bytes


class Room:
    def __init__(self, budget: MemoryBudget) -> None:
        self.largest_body = min(BODY_LIMIT, int(budget.limit * _BODY_SHARE))
        self._budget = budget
        self._for_idle_buffers = int(budget.limit * _IDLE_BUFFERS_SHARE)
        # In bytes: the small bodies, the large ones, and the connections' buffers.
        self._small = self._large = self._buffers = 0
        # The allocator keeps what is freed, so the most that was used stays claimed.
        self._claimed = 0
        budget.claims.add(lambda: self._claimed)

    def fits(self, size: int) -> bool:
        """Tell whether one more body fits. Small bodies have a share that nothing else takes."""
        kept = self._budget.for_small_bodies
        if size <= LARGE and self._small + size <= kept:
            return True
        # Room for two of the largest reviews, or for 100 with the largest object that etcd stores.
        room = 2 * self.largest_body - self._large - max(self._small, kept)
        return size <= room and self.has_free(size)

    def has_free(self, size: int) -> bool:
        return self._used() + size <= self._claimed + max(self._budget.free(), 0)

    def count(self, size: int, sign: int) -> None:
        """Count a body that comes, or with a sign of -1 one that goes."""
        if size > LARGE:
            self._large += sign * size
        else:
            self._small += sign * size
        if self._large or self._small > self._budget.for_small_bodies:
            self._claimed = max(self._claimed, self._used())

    @contextlib.contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Count bytes that are held beside a body."""
        self.count(size, 1)
        try:
            yield
        finally:
            self.count(size, -1)

    def count_buffers(self, change: int) -> bool:
        """Count a change of one connection's buffers, and return whether they fit."""
        self._buffers += change
        fits = self._buffers <= self._for_idle_buffers or self.has_free(0)
        self._claimed = max(self._claimed, self._used())
        return fits

    def may_keep_connection(self, size: int, connections: int) -> bool:
        """Tell whether all connections could keep the buffers that a call of `size` leaves."""
        return min(size, LARGE) * connections <= self._for_idle_buffers

    def return_freed(self) -> None:
        """Give freed memory back to the system, and so to the budget."""
        # A reload may be waiting for the last few bytes.
        least = _WORTH_RETURNING if self._budget.free() >= 0 else 0
        if self._claimed - self._used() > least:
            gc.collect()  # A closed connection is part of a cycle.
            with contextlib.suppress(AttributeError):  # Only glibc needs this, and has it.
                ctypes.CDLL(None).malloc_trim(0)
            self._claimed = self._used()

    def _used(self) -> int:
        small = max(self._small - self._budget.for_small_bodies, 0)
        return self._large + small + max(self._buffers - self._for_idle_buffers, 0)
