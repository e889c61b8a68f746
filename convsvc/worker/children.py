"""Process plumbing: limits, killing, and waiting for input and child processes at once."""

import contextlib
import ctypes
import os
import resource
import select
import signal
import sys
from collections.abc import Iterator

_PR_SET_CHILD_SUBREAPER = 36


def set_limit(which: int, value: int) -> None:
    _, hard = resource.getrlimit(which)
    soft = value if hard == resource.RLIM_INFINITY else min(value, hard)
    with contextlib.suppress(ValueError, OSError):  # macOS refuses some limits.
        resource.setrlimit(which, (soft, hard))


def adopt_orphans() -> None:
    """Become the parent of each descendant whose own parent ends, so that it can be killed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill(pid: int) -> None:
    """Kill a process, or for a negative `pid` its group, unless that has gone already."""
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def reap() -> Iterator[tuple[int, int]]:
    """Yield the id and exit status of each child that has ended."""
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            yield child[0], os.waitstatus_to_exitcode(child[1])


class ChildWaiter:
    """Sleeps until a descriptor has input or a child has ended."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        self._poll.register(self._woken, select.POLLIN)

    def wait(self) -> bool:
        """Sleep, and return whether there is input."""
        ready = {descriptor for descriptor, _ in self._poll.poll()}
        if self._woken in ready:
            os.read(self._woken, 4096)
        return self._descriptor in ready

    def close(self) -> None:
        """Undo the signal handling, as a forked child must."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)
        os.close(self._woken)
        os.close(self._wake)
