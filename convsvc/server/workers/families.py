"""Measuring workers together with the processes that their converters have started."""

import contextlib
from collections.abc import Collection

import psutil


class Families:
    """Finds each process's ancestors only once, since a machine may have thousands of processes."""

    def __init__(self) -> None:
        # By pid: the worker that the process is or descends from, or else 0.
        self._worker_of = dict.fromkeys(psutil.pids(), 0)

    def look(self, workers: Collection[int]) -> None:
        """Learn which processes there are now. Orphans stay in their family."""
        with contextlib.suppress(OSError):
            known = self._worker_of | {pid: pid for pid in workers}
            self._worker_of = {pid: _worker_of(pid, known) for pid in psutil.pids()}

    def members(self, worker: int) -> list[int]:
        return [pid for pid, its_worker in self._worker_of.items() if its_worker == worker]

    def resident(self, workers: Collection[int]) -> dict[int, int]:
        """Return the resident bytes of each family. What cannot be read counts as 0."""
        sizes = dict.fromkeys(workers, 0)
        for pid, worker in self._worker_of.items():
            if worker in sizes:
                with contextlib.suppress(psutil.Error, OSError):
                    sizes[worker] += psutil.Process(pid).memory_info().rss
        return sizes


def _worker_of(pid: int, known: dict[int, int]) -> int:
    try:
        while pid and pid not in known:
            pid = psutil.Process(pid).ppid()
    except psutil.Error:
        return 0
    return known.get(pid, 0)
