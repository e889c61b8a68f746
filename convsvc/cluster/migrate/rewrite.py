"""One pass over a CRD's objects, which writes each again in the storage version."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from convsvc.cluster.causes import is_denial, is_outage
from convsvc.cluster.client import Params, is_conflict, retry
from convsvc.cluster.errors import ApiError
from convsvc.cluster.migrate.options import OBJECT_TIMEOUT, PassMode
from convsvc.cluster.migrate.pacer import hurried
from convsvc.cluster.migrate.rewrite_object import ObjectRewrite, PassContext
from convsvc.cluster.migrate.writer import ObjectFailedError
from convsvc.kube.crd import name_of
from convsvc.kube.values import JsonObject

# Objects in flight: enough to reach the default rate when a write takes 150 ms.
_AT_ONCE = 8
# Seconds between tries after a conflict: another writer must win 20 races in a row to stop us.
_CONFLICT_PAUSES = (0.0,) * 19
# Seconds between tries after a webhook's own error, which may be that of a worker that has died.
_FAILURE_PAUSES = (1.0, 1.0)
# The API server's timeout for a page: enough at 50 ms a conversion, and under the client's own.
_LIST_TIMEOUT = "30s"
# This many failures of a server in a row have one cause, and the rest would only repeat it.
_GIVE_UP_AFTER = 16

_T = TypeVar("_T")


@dataclass
class Rewriter:
    """Reads the objects in pages, and holds only one page at a time."""

    context: PassContext
    # The name of this pass in the progress display.
    stage: str
    _failures_in_a_row: int = 0

    async def run(self) -> None:
        """Make the pass. An object that fails is listed, and the rest go on."""
        context, counts = self.context, self.context.counts
        cluster = context.cluster.retrying(lambda call: _insist(lambda: context.pacer(call)))
        query: Params = {"limit": context.flags.page_size, "timeout": _LIST_TIMEOUT}
        async for page in cluster.pages(context.crd.objects_path(context.options.version), query):
            queue = _taken_from(page["items"])
            total = (
                counts.objects + len(page["items"]) + page["metadata"].get("remainingItemCount", 0)
            )
            workers = [asyncio.create_task(self._work(queue, total)) for _ in range(_AT_ONCE)]
            try:
                await asyncio.gather(*workers)
            finally:
                for worker in workers:
                    worker.cancel()
                await asyncio.wait(workers)
            if counts.gave_up:
                break
        self._show_progress(counts.objects)

    async def _work(self, queue: Iterator[JsonObject], total: int) -> None:
        counts = self.context.counts
        stops_at_loss = self.context.options.mode in (PassMode.LOSSES, PassMode.WRITE)
        while not counts.gave_up and (obj := next(queue, None)):
            try:
                await self._rewrite_with_retries(obj)
                self._failures_in_a_row = 0
            except ObjectFailedError as error:
                counts.failed[name_of(obj)] = str(error)
                # A refusal, as by admission in one namespace, says nothing of the next objects.
                refused = isinstance(error.__cause__, ApiError) and error.__cause__.status < 429
                self._failures_in_a_row += not refused
            counts.objects += 1
            counts.gave_up |= self._failures_in_a_row >= _GIVE_UP_AFTER
            counts.gave_up |= stops_at_loss and bool(counts.lost)
            self._show_progress(total)

    def _show_progress(self, total: int) -> None:
        context = self.context
        context.flags.progress(f"{context.crd.name}: {self.stage}", context.counts.objects, total)

    async def _rewrite_with_retries(self, listed: JsonObject) -> None:
        context, unread = self.context, [listed]
        path = context.crd.path_of(listed, context.options.version)
        rewrite = ObjectRewrite(context, listed)

        async def attempt() -> None:
            obj = unread.pop() if unread else await context.cluster.get(path, OBJECT_TIMEOUT)
            with hurried(obj is not listed):
                await rewrite.attempt(obj)

        try:
            await _insist(lambda: retry(attempt, is_conflict, _CONFLICT_PAUSES))
        except ApiError as error:
            if is_denial(error):
                raise
            # Admission answers 404 too, for an object that is still stored.
            if error.status == 404 and await self._is_deleted(path):
                return
            why = "another writer changed it at every try" if is_conflict(error) else error.message
            if error.status == 404 and error.details.get("kind") == "namespaces":
                why = "its namespace is gone, so it cannot be written; create that namespace again"
            raise ObjectFailedError(why) from error
        finally:
            context.counts.done.update(rewrite.done)

    async def _is_deleted(self, path: str) -> bool:
        try:
            await self.context.cluster.get(path, OBJECT_TIMEOUT)
        except ApiError as error:
            # The 404 for a version that is no longer served names no object.
            return error.status == 404 and "name" in error.details
        return False


async def _insist(call: Callable[[], Awaitable[_T]]) -> _T:
    return await retry(call, lambda e: e.status == 500 and not is_outage(e), _FAILURE_PAUSES)


def _taken_from(items: list[JsonObject]) -> Iterator[JsonObject]:
    """Empty a page as it is worked on, so that it is gone before the next is read."""
    items.reverse()
    while items:
        yield items.pop()
