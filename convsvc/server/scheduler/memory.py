"""How the container's memory is shared out, so that the sum of all limits stays within it.

The front has a fixed share. Everything else is promised from one budget before it is used. Most
calls need little, so a worker has a small allowance, and gets extra memory for one call at a time.
"""

from collections.abc import Callable
from typing import NamedTuple

from convsvc.errors import ConvsvcError
from convsvc.worker.outcome import Footprint

MIB = 2**20  # bytes
# Stands in for the limit of a container that has none.
NO_LIMIT = 2**50  # bytes
# The front with its cluster client, and the 16 MiB that the chart mounts at /tmp.
_FRONT = 96 * MIB
_SUPERVISOR = 16 * MIB
# A fork server with the smallest of converters.
_BARE = Footprint(20 * MIB, 30 * MIB, 20 * MIB)
# Enough for the guard's libraries and an ordinary object.
_LEAST_ALLOWANCE = 16 * MIB
# The share of the limit for connections, the kernel, and what grows between two measurements.
_MARGIN_SHARE = 1 / 16
# The share for a worker's allowance, and for small bodies: 32 MiB each of the chart's 1,536 MiB.
_SMALL_SHARE = 1 / 48
# An error suggests a limit that is a multiple of this.
_STEP = 128 * MIB


class WorkerSizes(NamedTuple):
    """The bytes that the processes of one fork server take."""

    # The supervisor and the fork server.
    parents: int
    # A worker with its allowance, if it copies every page of the fork server.
    worker: int
    # The most extra memory that a worker can get, and its whole limit with that.
    most_extra: int
    cap: int
    # The resident size, with shared libraries, of a worker that has used its allowance.
    resident: int


class MemoryBudget:
    def __init__(self, limit: int | None, worker_memory: int, workers: int) -> None:
        self.limit = limit or NO_LIMIT
        self.workers = workers
        self.allowance = _allowance(self.limit, workers)
        self.for_small_bodies = min(int(self.limit * _SMALL_SHARE), 32 * MIB)
        self._total = _shared(self.limit)
        # A generation may take half, so that a reload always has room for the next one.
        self.for_loading = min(worker_memory + _SUPERVISOR, self._total // 2)
        self.load_limit = self.for_loading - _SUPERVISOR
        self._worker_memory = worker_memory
        # Each returns the bytes that its owner has been promised.
        self.claims: set[Callable[[], int]] = set()
        # The bytes that a reload waits for. No call gets extra memory out of them.
        self.wanted = 0
        self.sizes(_BARE)

    def free(self) -> int:
        """Return the bytes that are not promised. A reload that cannot wait takes it below zero."""
        return self._total - sum(claim() for claim in self.claims)

    def sizes(self, loaded: Footprint) -> WorkerSizes:
        """Size the workers of a fork server, or raise ConvsvcError if they do not fit."""
        headroom = max(self._worker_memory - loaded.allocated, 0)
        allowance = min(self.allowance, headroom)
        if (spare := self._spare(self.limit, loaded)) < 0:
            raise self._too_small(loaded)
        extra = min(headroom - allowance, spare)
        cap = loaded.allocated + allowance + extra
        worker, resident = loaded.private + allowance, loaded.resident + allowance
        return WorkerSizes(_SUPERVISOR + loaded.private, worker, extra, cap, resident)

    def _spare(self, limit: int, loaded: Footprint) -> int:
        """Return what `limit` leaves beside the two generations of a reload."""
        worker = loaded.private + min(_allowance(limit, self.workers), self._worker_memory)
        return _shared(limit) - 2 * (_SUPERVISOR + loaded.private + (self.workers + 1) * worker)

    def _too_small(self, loaded: Footprint) -> ConvsvcError:
        limits = range(self.limit - self.limit % _STEP, NO_LIMIT, _STEP)
        enough = next(limit for limit in limits if self._spare(limit, loaded) >= _STEP / 4)
        problem = f"the memory limit of {self.limit // MIB} MiB is too small"
        fix = f"raise the container's memory limit to {enough // MIB}Mi, or lower --workers"
        return ConvsvcError(f"{problem} for {self.workers} workers and a reload", fix=fix)


def _shared(limit: int) -> int:
    return int(limit * (1 - _MARGIN_SHARE - _SMALL_SHARE)) - _FRONT


def _allowance(limit: int, workers: int) -> int:
    # The allowances of many workers must leave room for a hungry call.
    share = min(_SMALL_SHARE, 3 * _SMALL_SHARE / (workers + 1))
    return max(int(limit * share), _LEAST_ALLOWANCE)
