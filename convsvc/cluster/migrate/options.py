"""The flags that `migrate` and `unwire` share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

# Called with the stage, how many objects are done, and how many there are.
ShowProgress = Callable[[str, int, int], None]
# The API server's timeout for a request about one object. Its default for a silent webhook is 30 s.
OBJECT_TIMEOUT = {"timeout": "10s"}


@dataclass
class MigrationOptions:
    """The flags of one command. All the CRDs that it works on share one `rate`."""

    # Requests a second. The default is a common limit for a controller.
    rate: float = 50.0
    # The default is kubectl's.
    page_size: int = 500
    # Seconds for every API server to learn of a CRD's change: as long as one waits for its peers.
    settle: float = 5.0
    drop_stash: bool = False
    force: bool = False
    dry_run: bool = False
    progress: ShowProgress = lambda stage, done, total: None
    _next: float = field(default=0.0, init=False)

    async def turn(self) -> None:
        """Wait until one more request may be sent."""
        now = asyncio.get_running_loop().time()
        start = max(now, self._next)
        self._next = start + 1 / self.rate
        await asyncio.sleep(start - now)
