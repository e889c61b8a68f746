"""The one path of every review that has been read: route it, have it answered, report it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus

import msgspec

from convsvc.cluster.canary import trial_in, with_trial_result
from convsvc.engine.guard.refusal import RefusalReason
from convsvc.kube import admission, review
from convsvc.kube.guard import GuardPath
from convsvc.server.reload import Converters, ReviewRoute
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.scheduler.faults import failure_of
from convsvc.server.telemetry.reporting import Reporter
from convsvc.worker.outcome import LONGEST_MESSAGE, ReviewOutcome, ReviewResult

# List at most this many load failures, to keep kubectl's error readable.
_MOST_FAILURES_LISTED = 5

Pieces = list[bytes]


class HttpAnswer(msgspec.Struct, gc=False):
    """The pieces of a JSON body, or else an HTTP error's line and status."""

    pieces: Pieces
    error: str = ""
    status: HTTPStatus = HTTPStatus.BAD_REQUEST
    close_connection: bool = False


Send = Callable[[HttpAnswer], None]


@dataclass
class Dispatcher:
    converters: Converters
    reporter: Reporter
    answer_canary: Callable[[ReviewCall], bytes | None]
    on_canary: Callable[[], None]
    keep_bundle: Callable[[ReviewCall], bytes]
    timeout: float
    _waiting_for_load: set[asyncio.Task[None]] = field(default_factory=set)

    def submit(self, call: ReviewCall, send: Send) -> None:
        """Take a review. `send` is called once, by the deadline, and maybe before this returns."""
        if call.guard is GuardPath.BUNDLE:
            return send(HttpAnswer([self.keep_bundle(call)]))
        route = self.converters.route(call.head)
        info, generation = route.converter, self.converters.current
        if info is None and not call.guard and (canary := self.answer_canary(call)):
            if trial := trial_in(canary):
                return self._try(trial, canary, call, send)
            # The next canary must connect anew, and so tests the certificate and the network.
            send(HttpAnswer([canary], close_connection=True))
            self.on_canary()
        elif generation is None:
            task = asyncio.create_task(self._submit_after_load(call, send))
            self._waiting_for_load.add(task)
            task.add_done_callback(self._waiting_for_load.discard)
        elif call.guard and info and (outcome := self._by_wiring(call, info.name)):
            self._finish(call, route, send, outcome, [admission.allowed(call.head)])
        elif info and route.proxied:
            call.kind = info.name
            self.converters.upstreams.submit(call, partial(self._finish_proxied, call, send))
        elif info and info.error:
            problem = f"its converter failed to load: {self.converters.public(info.error)}"
            self.refuse(call, send, failure_of(call, ReviewResult.ERROR, problem))
        else:  # A review of an unknown kind goes to a worker too, which writes the Failure.
            if info:
                call.kind, call.quarantine = info.name, route.quarantine and not call.guard
                call.crd = self.converters.schemas.unloaded(info.name)
            plain = info and not (call.guard or info.quarantine)
            submit = generation.front.submit if plain else generation.pool.submit
            submit(call, partial(self._finish, call, route, send))

    def refuse(self, call: ReviewCall, send: Send, outcome: ReviewOutcome) -> None:
        """Answer and report a review that does not go to a worker."""
        self._finish(call, self.converters.route(call.head), send, outcome, [])

    def _try(self, trial: bytes, canary: bytes, carrier: ReviewCall, send: Send) -> None:
        """Convert a made-up object of `wire` or `doctor`. A failure is no fault to report."""

        def finish(outcome: ReviewOutcome, body: Pieces) -> None:
            result = b"" if outcome.failure else b"".join(body)
            send(HttpAnswer([with_trial_result(canary, result)]))

        head, generation = review.peek(trial), self.converters.current
        info = self.converters.route(head).converter if head else None
        if not (head and generation and info) or info.error:
            return send(HttpAnswer([with_trial_result(canary, b"")]))
        times = carrier.arrived, carrier.budget, carrier.deadline
        call = ReviewCall(head, [trial], len(trial), *times, info.name)
        if info.name in self.converters.upstreams.kinds:
            return self.converters.upstreams.submit(call, finish)
        call.crd = self.converters.schemas.unloaded(info.name)
        generation.pool.submit(call, finish)

    def _by_wiring(self, call: ReviewCall, kind: str) -> ReviewOutcome | None:
        """Judge a write that the API server will not send here to be converted, if it is one."""
        wired, version = self.converters.wired, call.head.desired.rpartition("/")[2]
        unconverted = wired.would_go_unconverted(kind, version, call.arrived)
        if wired.is_elsewhere(kind) or (unconverted and call.guard is GuardPath.MUTATE):
            return ReviewOutcome(ReviewResult.SUCCESS)
        if not unconverted:
            return None
        problem = "its CRD is not wired yet, so the API server would store it without some fields"
        fix = "try again, or write the storage version; if it lasts, run convsvc doctor"
        outcome = failure_of(call, ReviewResult.ERROR, problem, fix)
        return msgspec.structs.replace(outcome, refusal=RefusalReason.NOT_WIRED)

    async def _submit_after_load(self, call: ReviewCall, send: Send) -> None:
        try:
            await asyncio.wait_for(self.converters.loaded.wait(), call.deadline - time.monotonic())
        except TimeoutError:
            problem = "the converters are still loading"
            self.refuse(call, send, failure_of(call, ReviewResult.SHED, problem))
        else:
            self.submit(call, send)

    def _finish_proxied(
        self, call: ReviewCall, send: Send, outcome: ReviewOutcome, body: Pieces
    ) -> None:
        # Route again, since this answer may be the first to show that the kind has that version.
        self._finish(call, self.converters.route(call.head), send, outcome, body)

    def _finish(
        self, call: ReviewCall, route: ReviewRoute, send: Send, outcome: ReviewOutcome, body: Pieces
    ) -> None:
        if call.guard:
            return self._finish_admission(call, route, send, outcome, body)
        if outcome.failure or outcome.notices or route.quarantine:
            route.recent.note(outcome, route.version, route.quarantine, time.time())
        # An upstream's own Failure is passed on.
        if outcome.failure is None or (route.proxied and body):
            send(HttpAnswer(body))
        else:
            message = str(outcome.failure)
            if outcome.unreadable:
                send(HttpAnswer([], error=message))
            else:
                if advice := self._advice(call, route, outcome):
                    message = f"{message.removesuffix('.')}. {advice}"
                # A Failure is HTTP 200, because kubectl would lose the message of an HTTP error.
                send(HttpAnswer([review.failure(call.head, message)]))
        self.reporter.report(call, route.metrics, outcome)

    def _finish_admission(
        self, call: ReviewCall, route: ReviewRoute, send: Send, outcome: ReviewOutcome, body: Pieces
    ) -> None:
        if _hangs_or_crashes(call, outcome, self.timeout):
            outcome = msgspec.structs.replace(outcome, refusal=RefusalReason.UNCONVERTIBLE)
        if outcome.failure is None or (route.proxied and body):
            send(HttpAnswer(body))
        elif outcome.refusal:
            send(HttpAnswer([admission.denied(call.head, str(outcome.failure))]))
        else:  # With an HTTP error, the webhook's failurePolicy decides.
            status = HTTPStatus(400 if outcome.unreadable else 500)
            send(HttpAnswer([], str(outcome.failure), status))
        self.reporter.report(call, route.guard_metrics, outcome)

    def _advice(self, call: ReviewCall, route: ReviewRoute, outcome: ReviewOutcome) -> str | None:
        """Return a hint that the worker could not give, because only the front has the facts."""
        if outcome.result is ReviewResult.UNKNOWN_KIND and self.converters.failures():
            errors = "; ".join(self.converters.load_errors()[:_MOST_FAILURES_LISTED])
            return f"It may be in a source that failed to load: {errors}"[:LONGEST_MESSAGE]
        info, version = route.converter, call.head.desired.partition("/")[2]
        could_help = outcome.quarantine_would_help and not route.quarantine
        if could_help and info and version in info.versions and version != info.storage:
            condition = "" if info.storage else f" and {version} is not the storage version"
            flag = f"--quarantine {call.head.desired}/{info.kind}"
            effect = "lets lists and watches go on, but clients then get it without that field"
            return f"If the object is stored{condition}, {flag} {effect}."
        return None


def _hangs_or_crashes(call: ReviewCall, outcome: ReviewOutcome, timeout: float) -> bool:
    """Tell whether a worker was stopped while it converted the new object of a write."""
    if call.guard is GuardPath.MUTATE or not (outcome.failure and outcome.failure.object):
        return False
    had_its_budget = call.deadline >= call.arrived + timeout
    timed_out = outcome.result is ReviewResult.TIMEOUT and had_its_budget
    return timed_out or outcome.result is ReviewResult.CRASH
