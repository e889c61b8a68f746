"""Holding a command's requests to a rate, and waiting for outages to end."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from convsvc.cluster.causes import is_busy, is_outage
from convsvc.cluster.errors import ApiError, ClusterError
from convsvc.cluster.migrate.options import MigrationOptions

# Seconds between tries. Each pause is twice the one before.
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 4.0
# Seconds between two lines about waiting.
_TELL_INTERVAL = 10.0

_T = TypeVar("_T")
_hurried: ContextVar[bool] = ContextVar("hurried", default=False)


@contextmanager
def hurried(active: bool) -> Iterator[None]:
    """Let this task's requests go at once, to outrun a writer. Later ones wait the longer."""
    token = _hurried.set(active)
    try:
        yield
    finally:
        _hurried.reset(token)


class Pacer:
    """A client's retry policy. Each request that it repeats is a read, or has a precondition."""

    def __init__(self, flags: MigrationOptions) -> None:
        self._flags = flags
        self._next_turn = self._next_line = 0.0
        # "API server" or "webhook", once it has outlasted our patience. It is not awaited again.
        self._given_up: set[str] = set()

    async def __call__(self, call: Callable[[], Awaitable[_T]]) -> _T:
        async def in_turn() -> _T:
            now = time.monotonic()
            start = max(now, self._next_turn)
            self._next_turn = start + 1 / self._flags.rate
            await asyncio.sleep(0 if _hurried.get() else start - now)
            return await call()

        deadline, pause = None, _FIRST_PAUSE
        while True:
            try:
                return await in_turn()
            except ClusterError as error:
                if not is_outage(error):
                    raise
                answered = error if isinstance(error, ApiError) else None
                away = "webhook" if answered and not is_busy(answered) else "API server"
                now = time.monotonic()
                deadline = deadline or now + self._flags.patience
                if now >= deadline:
                    self._given_up.add(away)
                if away in self._given_up:
                    raise
                if now >= self._next_line and pause > 1:
                    self._next_line = now + _TELL_INTERVAL
                    self._flags.tell(f"trying for {deadline - now:.0f} s more: {error.problem}")
                await asyncio.sleep((answered and answered.retry_after) or pause)
            pause = min(pause * 2, _LONGEST_PAUSE)
