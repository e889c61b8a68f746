"""Running a command's work against a cluster."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from convsvc.cluster.client import Cluster, connect
from convsvc.errors import ConvsvcError

_Result = TypeVar("_Result")


def run_connected(
    kubeconfig: Path | None, context: str | None, work: Callable[[Cluster], Awaitable[_Result]]
) -> _Result:
    """Do `work`. SIGTERM cancels it as Ctrl-C does, so that it can remove what it has made."""

    async def run() -> _Result:
        if task := asyncio.current_task():
            with suppress(NotImplementedError):  # On Windows.
                asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        async with connect(kubeconfig, context) as cluster:
            return await work(cluster)

    try:
        return asyncio.run(run())
    except asyncio.CancelledError:
        raise ConvsvcError("stopped by SIGTERM") from None
