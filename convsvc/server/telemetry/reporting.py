"""Telling how each review ended: in the metrics, the log and a trace."""

import logging
import time
from collections.abc import Mapping

from convsvc.kube.review import Head
from convsvc.server.reload import Route
from convsvc.server.telemetry.metrics import Metrics
from convsvc.server.telemetry.tracing import Tracer
from convsvc.worker.messages import Outcome, Result

_log = logging.getLogger(__name__)

# Between two calls the CPU's caches go cold, so counting many reviews at once is much cheaper.
_BATCH = 64


class Reporter:
    """Counts every review, and logs those that had trouble."""

    def __init__(self, metrics: Metrics, tracer: Tracer | None) -> None:
        self._queue_wait = metrics.queue_wait
        self._tracer = tracer
        self._uncounted: list[tuple[Route, Outcome, float, float | None]] = []

    def count(self) -> None:
        """Bring the metrics up to date, as a scrape must first."""
        for route, outcome, duration, waited in self._uncounted:
            route.metrics.count(outcome, duration)
            if waited is not None:
                self._queue_wait.observe(waited)
        self._uncounted.clear()

    def tell(
        self,
        headers: Mapping[str, str],
        head: Head,
        route: Route,
        outcome: Outcome,
        began: float,
        waited: float | None,
    ) -> None:
        """Report a review that has been answered; one that was never queued has no `waited`."""
        duration = time.monotonic() - began
        self._uncounted.append((route, outcome, duration, waited))
        if len(self._uncounted) >= _BATCH:
            self.count()
        if outcome.result is not Result.SUCCESS or outcome.stash_dropped:
            _log_trouble(head, route, outcome, duration)
        if self._tracer:
            group, _, version = head.desired.rpartition("/")
            self._tracer.record(
                headers,
                duration=duration,
                queue_wait=waited,
                result=outcome.result.value,
                uid=head.uid or None,
                group=group or None,
                kind=head.kind or None,
                to_version=version or None,
                objects=sum(outcome.objects.values()) or None,
                message=outcome.message or None,
            )


def _log_trouble(head: Head, route: Route, outcome: Outcome, duration: float) -> None:
    event = "conversion failed"
    if outcome.result is Result.SUCCESS:
        event = "stashed values dropped"
    elif outcome.result is Result.QUARANTINED:
        event = "object quarantined"
    elif route.kind is not None:
        route.kind.last_failure = time.time(), outcome.message
    group, _, to = head.desired.rpartition("/")
    named = outcome.subject.startswith(f"{head.kind} ")
    label, _, versions = (outcome.subject if named else "").partition(", ")
    fields = {
        "uid": head.uid,
        "result": outcome.result.value,
        "kind": head.kind and f"{group}/{head.kind}",
        "object": label.partition(" ")[2],
        "from_version": versions.partition(" -> ")[0],
        "to_version": to,
        "cause": outcome.message.removeprefix(f"{outcome.subject}: "),
        "duration": round(duration, 6),
        "traceback": outcome.traceback,
    }
    _log.warning(event, extra={name: value for name, value in fields.items() if value})
