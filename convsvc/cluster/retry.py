"""Asking the API server again: until a condition holds, or after an error."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from convsvc.cluster.errors import ApiError

_T = TypeVar("_T")


async def poll(holds: Callable[[], Awaitable[bool]], *, seconds: float, interval: float) -> bool:
    """Wait until a condition holds. Return False if it still does not after `seconds`."""
    deadline = time.monotonic() + seconds
    while not await holds():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(interval)
    return True


async def retry(
    call: Callable[[], Awaitable[_T]], when: Callable[[ApiError], bool], pauses: Iterable[float]
) -> _T:
    """Make a call, and again after each of `pauses` seconds while `when` accepts its error."""
    left = iter(pauses)
    while True:
        try:
            return await call()
        except ApiError as error:
            if not when(error) or (pause := next(left, None)) is None:
                raise
        await asyncio.sleep(pause)


def is_conflict(error: ApiError) -> bool:
    return error.status == 409
