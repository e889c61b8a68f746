"""The one path of every review that has been read: route it, have it answered, report it."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from functools import partial

import msgspec

from convsvc.kube import review
from convsvc.server.reload import Converters, ReviewRoute
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.telemetry.reporting import Reporter
from convsvc.worker.outcome import LONGEST_MESSAGE, ReviewOutcome, ReviewResult

# List at most this many load failures, to keep kubectl's error readable.
_MOST_FAILURES_LISTED = 5


class HttpAnswer(msgspec.Struct, gc=False):
    """The pieces of a JSON body, or else the `error` line for a body that is not a review."""

    pieces: list[bytes]
    error: str = ""
    close_connection: bool = False


SendAnswer = Callable[[HttpAnswer], None]
Headers = Mapping[str, str]


class Dispatcher:
    """Hands each review to its route's `answer`, so that handlers only read and write bytes."""

    def __init__(
        self,
        converters: Converters,
        reporter: Reporter,
        answer_canary: Callable[[ReviewCall], bytes | None],
    ) -> None:
        self._converters = converters
        self._reporter = reporter
        self._answer_canary = answer_canary
        self._waiting_for_load: set[asyncio.Task[None]] = set()

    def submit(self, call: ReviewCall, headers: Headers, send: SendAnswer) -> None:
        """Take a review. `send` is called once, by the deadline, and maybe before this returns."""
        route = self._converters.route(call.head)
        if route.converter is not None:
            call.kind, call.quarantine = route.converter.name, route.quarantine
        elif canary := self._answer_canary(call):
            # The next canary must connect anew, and so tests the certificate and the network.
            send(HttpAnswer([canary], close_connection=True))
            return
        elif self._converters.current is None and time.monotonic() < call.deadline:
            task = asyncio.create_task(self._submit_after_load(call, headers, send))
            self._waiting_for_load.add(task)
            task.add_done_callback(self._waiting_for_load.discard)
            return
        route.answer(call, partial(self._finish, call, route, headers, send))

    def refuse(
        self, call: ReviewCall, headers: Headers, send: SendAnswer, outcome: ReviewOutcome
    ) -> None:
        """Answer and report a review whose body could not be read to its end."""
        self._finish(call, self._converters.route(call.head), headers, send, outcome, [])

    async def _submit_after_load(
        self, call: ReviewCall, headers: Headers, send: SendAnswer
    ) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._converters.loaded.wait(), call.deadline - time.monotonic())
        self.submit(call, headers, send)

    def _finish(
        self,
        call: ReviewCall,
        route: ReviewRoute,
        headers: Headers,
        send: SendAnswer,
        outcome: ReviewOutcome,
        pieces: list[bytes],
    ) -> None:
        if outcome.failure is None:
            send(HttpAnswer(pieces))
        else:
            message = str(outcome.failure)
            if route.converter is not None:
                route.converter.last_failure = time.time(), message
            if outcome.unreadable:
                send(HttpAnswer([], error=message))
            else:
                if advice := self._advice(route, outcome):
                    message = f"{message.removesuffix('.')}. {advice}"
                # A Failure is HTTP 200, because kubectl would lose the message of an HTTP error.
                send(HttpAnswer([review.failure(call.head, message)]))
        self._reporter.report(call, route.metrics, outcome, headers)

    def _advice(self, route: ReviewRoute, outcome: ReviewOutcome) -> str | None:
        """Return a hint that the worker could not give, because only the front has the facts."""
        if outcome.result is ReviewResult.UNKNOWN_KIND and (failed := self._converters.failures()):
            errors = "; ".join(list(failed.values())[:_MOST_FAILURES_LISTED])
            return f"It may be in a source that failed to load: {errors}"[:LONGEST_MESSAGE]
        if outcome.quarantine_would_help and route.converter and not route.quarantine:
            info, version = route.converter, route.version
            if version in info.versions and version != info.storage:
                condition = "" if info.storage else f" and {version} is not the storage version"
                return (
                    f"If the object is stored{condition}, --quarantine {info.group}/{version}/"
                    f"{info.kind} lets lists and watches go on meanwhile."
                )
        return None
