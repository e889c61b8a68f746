"""One review on its way to an upstream and back."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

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


class Forwarding(msgspec.Struct, eq=False):
    """When `done` is called, there is either an `error` or the upstream's successful `answer`."""

    head: Head
    chunks: list[bytes]
    size: int
    holding: Holding
    done: Callable[[Any], None]
    # The apiVersion of the review that the upstream gets.
    version: str = ""
    asked: Sequence[answers.ObjectOutline] = ()
    answer: bytes = b""
    error: ConvsvcError | None = None

    def start(self, client: UpstreamClient, version: str, deadline: float) -> None:
        """Send it as a review of `version`, or as it came if `version` is empty."""
        try:
            self.holding.fit_answer(self.size)
        except ConvsvcError as error:
            return self.end(error)
        chunks, size = self.chunks, self.size
        self.version = version or self.head.api_version
        if self.version != self.head.api_version:
            chunks = [answers.in_version(chunks[0], self.head, version), *chunks[1:]]
            size = sum(map(len, chunks))
        client.send(Post(chunks, size, time.monotonic(), deadline, self._on_size, self.end))

    def end(self, result: list[bytes] | ConvsvcError) -> None:
        if self.size > LARGE:
            with contextlib.suppress(RuntimeError):  # The system may refuse another thread.
                checking = asyncio.get_running_loop().run_in_executor(None, self._check, result)
                return checking.add_done_callback(lambda _: self.done(self))
        self._check(result)
        return self.done(self)

    def _on_size(self, received: int) -> None:
        if received > self.holding.for_answer:
            if received > _GROWTH * self.size + _ONE_OBJECT:
                raise malformed("it is far larger than the request")
            self.holding.fit_answer(received)

    def _check(self, result: list[bytes] | ConvsvcError) -> None:
        try:
            self.asked = answers.outlines(b"".join(self.chunks))
            if isinstance(result, list):
                body = b"".join(result)
                self.answer = answers.checked(body, self.asked, self.head, self.version)
            else:
                self.error = result.with_traceback(None)
        except ConvsvcError as error:
            self.error = error.with_traceback(None)
        except Exception:  # A bug must not leave the call without an answer.
            _log.exception("the proxy failed")
            self.error = malformed("it could not be checked, and the log has why")
