"""How much of the front's memory and connections the calls that wait for upstreams may hold."""

from collections import defaultdict

import msgspec

from convsvc.server.scheduler.call import LARGE
from convsvc.server.scheduler.memory import MIB, MemoryBudget
from convsvc.server.upstream.errors import NoRoomError

# A review and its answer are each in memory twice: as they arrived, and joined.
_COPIES = 2
# The share of the memory limit, and its ceiling. Reviews take at most a quarter of it.
_MEMORY_SHARE, _MOST_MEMORY = 1 / 6, 256 * MIB
# The share of the connections. The rest stay free for the kinds that have converters.
_CONNECTION_SHARE = 3 / 4


class ProxyShare:
    """A kind may hold only as much as stays free, so stuck kinds always leave some to the rest."""

    def __init__(self, budget: MemoryBudget, connections: int) -> None:
        self._budget = budget
        self._free = self._whole = whole = min(int(budget.limit * _MEMORY_SHARE), _MOST_MEMORY)
        # Each call counts as at least this many bytes, which bounds their number too.
        self.least = int(whole / max(connections * _CONNECTION_SHARE, 1))
        self._held: dict[str, int] = defaultdict(int)
        budget.claims.add(lambda: whole - self._free)

    def resize(self, kind: str, old: int, new: int) -> None:
        """Change the bytes that one call holds, or raise NoRoomError."""
        if (more := new - old) > 0:
            if new > self._whole:
                largest = self._whole // (2 * _COPIES * MIB)
                problem = f"a review or an answer of over about {largest} MiB is not forwarded"
                raise NoRoomError(problem, fix="send fewer objects in one review")
            beyond_budget = more > LARGE and more > self._budget.free()
            if self._held[kind] + more > self._free + old or beyond_budget:
                problem = "as many calls wait for this kind's upstream as there is room for"
                raise NoRoomError(problem, fix="see why it is slow, or add replicas")
        self._held[kind] += more
        self._free -= more


class Holding(msgspec.Struct, eq=False, gc=False):
    """What one call with a review of `size` bytes holds of the share, until `release`."""

    share: ProxyShare
    kind: str
    size: int
    held: int = 0
    # The largest answer that fits in that.
    for_answer: int = 0

    def fit_answer(self, size: int) -> None:
        """Make room for the review and an answer of `size` bytes, or raise NoRoomError."""
        if (needed := max(_COPIES * (self.size + size), self.share.least)) > self.held:
            self.share.resize(self.kind, self.held, needed)
            self.held, self.for_answer = needed, needed // _COPIES - self.size

    def release(self) -> None:
        self.share.resize(self.kind, self.held, 0)
