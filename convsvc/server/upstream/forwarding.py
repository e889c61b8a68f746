"""One review on its way to an upstream and back."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

from convsvc.errors import ConvsvcError
from convsvc.kube.review import Head
from convsvc.server.scheduler.call import LARGE
from convsvc.server.upstream import answers
from convsvc.server.upstream.client import Post, UpstreamClient
from convsvc.server.upstream.errors import malformed
from convsvc.server.upstream.share import Holding

_log = logging.getLogger(__name__)

# An answer may be this many times its review, and one more object of the most that etcd stores.
_GROWTH, _ONE_OBJECT = 4, 3 * 2**20


class Forwarding:
    """When `done` is called, there is either an `error` or the upstream's successful `answer`."""

    __slots__ = (
        *("_done", "_holding", "_version"),
        *("answer", "asked", "chunks", "error", "head", "size"),
    )

    def __init__(
        self,
        head: Head,
        chunks: list[bytes],
        holding: Holding,
        done: "Callable[[Forwarding], None]",
    ) -> None:
        self.head, self.chunks, self.size = head, chunks, sum(map(len, chunks))
        self._holding, self._done, self._version = holding, done, head.api_version
        self.asked: list[answers.ObjectOutline] = []
        self.answer = b""
        self.error: ConvsvcError | None = None

    def start(self, client: UpstreamClient, version: str, deadline: float) -> None:
        """Send it as a review of `version`, or with none of its own."""
        try:
            self._holding.fit_answer(self.size)
        except ConvsvcError as error:
            return self.end(error)
        chunks, size = self.chunks, self.size
        if version and version != self._version:
            self._version = version
            chunks = [answers.in_version(chunks[0], self.head, version), *chunks[1:]]
            size = sum(map(len, chunks))
        client.send(Post(chunks, size, time.monotonic(), deadline, self._on_size, self.end))
        if self.size <= LARGE:  # Now, while the upstream works.
            self.asked = answers.outlines(b"".join(self.chunks))

    def end(self, result: list[bytes] | ConvsvcError) -> None:
        if self.size > LARGE:
            with contextlib.suppress(RuntimeError):  # The system may refuse another thread.
                checking = asyncio.get_running_loop().run_in_executor(None, self._check, result)
                return checking.add_done_callback(lambda _: self._done(self))
        self._check(result)
        return self._done(self)

    def _on_size(self, received: int) -> None:
        if received > _GROWTH * self.size + _ONE_OBJECT:
            raise malformed("it is far larger than the request")
        self._holding.fit_answer(received)

    def _check(self, result: list[bytes] | ConvsvcError) -> None:
        try:
            self.asked = self.asked or answers.outlines(b"".join(self.chunks))
            if isinstance(result, list):
                body = b"".join(result)
                self.answer = answers.checked(body, self.asked, self.head, self._version)
            else:
                self.error = result.with_traceback(None)
        except ConvsvcError as error:
            self.error = error.with_traceback(None)
        except Exception:  # A bug must not leave the call without an answer.
            _log.exception("the proxy failed")
            self.error = malformed("it could not be checked, and the log has why")
