"""Keeping the service's loops alive while the system is short of something."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

_log = logging.getLogger(__name__)


@contextmanager
def surviving_shortage(work: str) -> Iterator[None]:
    """Log a lack of descriptors, disk, memory or threads. The loop's next round tries again."""
    try:
        yield
    except (OSError, MemoryError, RuntimeError) as error:  # A refused thread is a RuntimeError.
        _log.exception("work put off", extra={"source": work, "cause": repr(error)})
