"""The keeper: starts the template, and sees that nothing below it outlives the front.

    front -> keeper -> template -> workers -> whatever converters start

It runs no converter code, so it cannot be stuck. Its standard input is a pipe that only the front
holds, which closes however the front ends. A byte on it says that a worker has ended.
"""

import contextlib
import os
import socket
import sys
import time
from collections.abc import Iterable

import psutil

from convsvc.worker.children import Waiter, adopt_orphans, reap
from convsvc.worker.messages import Exited, frame


def main() -> None:
    """Run with the number of the socket to the front as the only argument."""
    control = socket.socket(fileno=int(sys.argv[1]))
    control.set_inheritable(False)
    adopt_orphans()
    template = os.fork()
    if template == 0:
        from convsvc.worker.forkserver import run_template

        os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
        run_template(control)
    try:
        _keep(control, template)
    finally:
        # A process may fork while its family is being killed, so look again until none is left.
        while children := psutil.Process().children():
            _kill_families(children)
            time.sleep(0.005)
            list(reap())


def _keep(control: socket.socket, template: int | None) -> None:
    lifeline = sys.stdin.fileno()
    waiter = Waiter(lifeline)
    while True:
        for pid, status in reap():
            if pid == template:
                template = None
                _tell(control, Exited(None, status))
            elif template is None:  # Its workers are ours now, and serve on.
                _tell(control, Exited(pid, status))
        if waiter.wait():
            if not os.read(lifeline, 4096):
                return
            if template is not None:
                _kill_families(c for c in psutil.Process().children() if c.pid != template)


def _tell(control: socket.socket, event: Exited) -> None:
    with contextlib.suppress(OSError):
        control.sendall(frame(event))


def _kill_families(parents: Iterable[psutil.Process]) -> None:
    for parent in parents:
        with contextlib.suppress(psutil.Error):
            for process in (parent, *parent.children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    process.kill()


if __name__ == "__main__":
    main()
