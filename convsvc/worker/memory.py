"""A process's own memory: measuring it, and the limit at which the kernel refuses it more."""

import resource

import psutil

from convsvc.worker.children import set_limit
from convsvc.worker.outcome import Footprint


def footprint() -> Footprint:
    size = psutil.Process().memory_info()
    # Only Linux tells `data` and `shared`.
    allocated = getattr(size, "data", size.rss)
    return Footprint(allocated, size.rss, size.rss - getattr(size, "shared", 0))


class MemoryLimit:
    """Holds this process, and each that it forks, to its present size and an allowance."""

    def __init__(self, allowance: int, cap: int) -> None:
        self.loaded = footprint()
        self._allowance = allowance
        self._usual = min(self.loaded.allocated + allowance, cap)
        self.allow(0)

    def allow(self, extra: int) -> None:
        set_limit(resource.RLIMIT_DATA, self._usual + extra)

    def give_back(self, extra: int) -> int:
        """Return the part of `extra` that stays in use after a call, and give up the rest."""
        now = footprint()
        grown = max(now.allocated - self.loaded.allocated, now.resident - self.loaded.resident)
        kept = min(grown, extra) if grown > self._allowance / 2 else 0
        self.allow(kept)
        return kept
