"""Interrupting a converter's code once it has run for too long."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Seconds after which the alarm rings again, in case a bare `except` caught it.
_REPEAT_SECONDS = 0.1


class OverdueError(BaseException):
    """The time is up. Not an Exception, so that a converter's `except` lets it through."""


@contextmanager
def alarm(seconds: float) -> Iterator[None]:
    """Raise OverdueError in the block after `seconds`, keeping any timer of pytest's."""
    if threading.current_thread() is not threading.main_thread():
        yield  # Only the main thread gets signals.
        return
    rung: list[OverdueError] = []

    def ring(number: int, frame: object) -> None:
        rung.append(OverdueError())
        raise rung[-1]

    started = time.monotonic()
    handler = signal.signal(signal.SIGALRM, ring)
    left, interval = signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        if left:
            left = max(left - (time.monotonic() - started), _REPEAT_SECONDS)
            signal.setitimer(signal.ITIMER_REAL, left, interval)
        if rung:  # The block may have swallowed the error, or turned it into another.
            raise rung[0]
