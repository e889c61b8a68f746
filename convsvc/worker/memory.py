"""A process's own memory: measuring it, and waiting for the front to allow it more."""

import contextlib
import mmap
import os
import signal
import sys
import time

import psutil

from convsvc.worker.outcome import Footprint
from convsvc.worker.progress import ProgressPage

# A worker can fill about 10 MiB in this time.
_CHECK_PERIOD = 0.005  # seconds of CPU time


def footprint() -> Footprint:
    size = psutil.Process().memory_info()
    # Only Linux tells `data` and `shared`.
    allocated = getattr(size, "data", size.rss)
    return Footprint(allocated, size.rss, size.rss - getattr(size, "shared", 0))


def pause_while_over(usual: int, page: ProgressPage) -> None:
    """From now on, wait whenever this process is larger than `usual` and the page's extra memory.

    The front then allows more, or kills the worker. A limit of the kernel would refuse the memory
    instead, and a converter or its child might take that in its stride and return a wrong value.
    """
    if sys.platform != "linux":
        return
    # It stays open, since psutil would be slower, and would need a free descriptor each time.
    sizes = os.open("/proc/self/statm", os.O_RDONLY)

    def pause(*_: object) -> None:
        with contextlib.suppress(OSError):  # A converter has closed the descriptor.
            while int(os.pread(sizes, 64, 0).split()[1]) * mmap.PAGESIZE > usual + page.extra():
                time.sleep(0.001)

    signal.signal(signal.SIGPROF, pause)
    signal.siginterrupt(signal.SIGPROF, False)
    signal.setitimer(signal.ITIMER_PROF, _CHECK_PERIOD, _CHECK_PERIOD)
