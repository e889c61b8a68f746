"""The supervisor: starts the fork server, and kills all processes below it when the front ends.

    front -> supervisor -> fork server -> workers -> whatever converters start

The supervisor runs no converter code, so it cannot hang. Its standard input is a pipe that only
the front holds, and that closes however the front ends. The front writes a byte to the pipe when a
worker has ended, and the supervisor then kills the orphans that the worker left.
"""

import contextlib
import os
import socket
import sys
import time
from collections.abc import Iterable

import psutil

from convsvc.worker.children import ChildWaiter, adopt_orphans, reap
from convsvc.worker.exits import Exited, as_line


def main() -> None:
    """Run with the number of the socket to the front as the only argument."""
    control = socket.socket(fileno=int(sys.argv[1]))
    control.set_inheritable(False)
    adopt_orphans()
    fork_server = os.fork()
    if fork_server == 0:
        from convsvc.worker.forkserver import exit_after, run_fork_server

        os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
        exit_after(lambda: run_fork_server(control))
    try:
        _supervise(control, fork_server)
    finally:
        # A process may fork while its family is being killed, so look again until none is left.
        while children := psutil.Process().children():
            _kill_families(children)
            time.sleep(0.005)
            list(reap())


def _supervise(control: socket.socket, fork_server: int | None) -> None:
    lifeline = sys.stdin.fileno()
    waiter = ChildWaiter(lifeline)
    while True:
        for pid, status in reap():
            with contextlib.suppress(OSError):  # The front may have gone.
                if pid == fork_server:
                    fork_server = None
                    control.sendall(as_line(Exited(None, status)))
                elif fork_server is None:  # The supervisor has adopted the workers, which serve on.
                    control.sendall(as_line(Exited(pid, status)))
        if waiter.wait():
            if not os.read(lifeline, 4096):
                return
            if fork_server is not None:
                _kill_families(c for c in psutil.Process().children() if c.pid != fork_server)


def _kill_families(parents: Iterable[psutil.Process]) -> None:
    for parent in parents:
        with contextlib.suppress(psutil.Error):
            for process in (parent, *parent.children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    process.kill()


if __name__ == "__main__":
    main()
