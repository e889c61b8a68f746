"""How much of the front's memory and connections the calls that wait for upstreams may hold."""

from collections import Counter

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
        self._held: Counter[str] = Counter()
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


class Holding:
    """What one call holds of the share, until `release`."""

    def __init__(self, share: ProxyShare, kind: str, size: int) -> None:
        self._share, self._kind, self._size = share, kind, size
        self._held = 0

    def fit_answer(self, size: int) -> None:
        """Make room for the review and an answer of `size` bytes, or raise NoRoomError."""
        if (needed := max(_COPIES * (self._size + size), self._share.least)) > self._held:
            self._share.resize(self._kind, self._held, needed)
            self._held = needed

    def release(self) -> None:
        self._share.resize(self._kind, self._held, 0)
