"""Reporting how each review ended: in the metrics, the log and a trace."""

import logging
import time

from convsvc.errors import render
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.telemetry.metrics import GuardMetrics, ReviewMetrics, Sums
from convsvc.server.telemetry.tracing import Tracer
from convsvc.server.token_bucket import TokenBucket
from convsvc.worker.outcome import Incident, Notice, ReviewOutcome

_log = logging.getLogger(__name__)

# Reviews are counted in batches, which is much cheaper because CPU caches go cold between calls.
_BATCH = 64  # reviews

_Series = ReviewMetrics | GuardMetrics


class Reporter:
    def __init__(self, tracer: Tracer | None) -> None:
        self.tracer = tracer
        self._uncounted: list[tuple[_Series, ReviewOutcome, float, float | None]] = []
        # One converter change can strand values in every object of a kind. This limit keeps a
        # list of those objects from using up the log's own, which would hide failures.
        self._stranded_events = TokenBucket(rate=1, burst=100)

    def count(self) -> None:
        """Bring the metrics up to date. Call this before a scrape."""
        sums = Sums(int)
        for metrics, outcome, duration, waited in self._uncounted:
            metrics.count(outcome, duration, waited, sums)
        for counter, amount in sums.items():
            counter.inc(amount)
        self._uncounted.clear()

    def report(self, call: ReviewCall, metrics: _Series, outcome: ReviewOutcome) -> None:
        now = time.monotonic()
        duration, waited = now - call.arrived, call.waited if call.queued else None
        self._uncounted.append((metrics, outcome, duration, waited))
        if len(self._uncounted) >= _BATCH:
            self.count()
        if outcome.failure is not None:
            event = "guard failed" if call.guard else "conversion failed"
            event = "write refused" if outcome.refusal else event
            _log_incident(event, outcome.failure, call, outcome, duration)
        for notice, incident in outcome.notices.items():
            if notice is not Notice.STRANDED or self._stranded_events.take(now):
                _log_incident(notice.value, incident, call, outcome, duration)
        if self.tracer:
            self.tracer.record(call, outcome, duration)


def _log_incident(
    event: str, incident: Incident, call: ReviewCall, outcome: ReviewOutcome, duration: float
) -> None:
    head, name = call.head, incident.object
    group, _, to_version = head.desired.rpartition("/")
    from_version = incident.from_version
    if call.guard:  # The head has the version that the client wrote in.
        from_version, to_version = to_version, incident.to_version or ""
    fields = {
        "uid": head.uid,
        "result": outcome.result.value,
        "reason": outcome.refusal and outcome.refusal.value,
        "kind": head.kind and f"{group}/{head.kind}",
        "object": name and "/".join(filter(None, (name.namespace, name.name))),
        "from_version": from_version,
        "to_version": to_version,
        "cause": render(incident.problem, incident.fix, incident.path),
        "paths": incident.stranded_paths,
        "duration": round(duration, 6),
        "traceback": incident.traceback,
    }
    _log.warning(event, extra={field: value for field, value in fields.items() if value})
