"""How hard a migration may press on the API server, and how it shows its progress."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

# Told the stage, how many objects are done, and how many there are if that is known.
Progress = Callable[[str, int, int | None], None]


@dataclass
class Pace:
    """The limits of one run."""

    rate: float  # requests a second
    page_size: int
    settle: float  # seconds for every API server to learn of a change to the CRD
    progress: Progress = lambda stage, done, total: None
    _next: float = field(default=0.0, init=False)

    async def turn(self) -> None:
        """Wait until one more request may be sent."""
        now = asyncio.get_running_loop().time()
        start = max(now, self._next)
        self._next = start + 1 / self.rate
        await asyncio.sleep(start - now)
