"""The metrics that count events.

Labels come from converters, CRDs or fixed sets. The one exception is an upstream's kind whose CRD
is not known: it takes a bounded number of versions from the reviews that its upstream converted.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import prometheus_client as prometheus
from prometheus_client.registry import Collector

from convsvc.engine.guard.refusal import RefusalReason
from convsvc.kube.metadata import ANNOTATION_LIMIT
from convsvc.worker.outcome import Notice, ReviewOutcome, ReviewResult

UNKNOWN = "unknown"
# Buckets from a healthy call's time to the API server's limit. Kubernetes' target is 50 ms.
_SECONDS = (2e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 2.5, 6, 30)
_SHARES = (0.01, 0.1, 0.5, 0.8, 1)
_KIND = ("group", "kind")
_GUARD_RESULTS = ("allowed", "patched", "refused", "failed")

# What a batch of reviews adds to each counter. One `inc` takes as long as several additions here.
Sums = defaultdict[prometheus.Counter, int]


class Metrics(Collector):
    def __init__(self) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        # The gauges, made before each scrape, whose thread must not read what the loop changes.
        self.snapshot: list[prometheus.Metric] = []
        registry.register(self)
        counter = partial(prometheus.Counter, namespace="convsvc", registry=registry)
        histogram = partial(prometheus.Histogram, namespace="convsvc", registry=registry)

        text = "Reviews answered, by how they ended."
        self.reviews = counter("reviews", text, (*_KIND, "to_version", "result"))
        text = "From a review's first byte to its answer."
        self.duration = histogram("review_duration_seconds", text, _KIND, buckets=_SECONDS)
        text = "A review's wait for a worker."
        self.queue_wait = histogram("queue_wait_seconds", text, buckets=_SECONDS)
        text = "Objects converted."
        self.objects = counter("objects", text, (*_KIND, "from_version", "to_version"))
        text = "Conversions that quarantined an object."
        self.quarantined = counter("quarantined_objects", text, _KIND)
        text = "Stashed values, by what a conversion did with them."
        self.stash_entries = counter("stash_entries", text, (*_KIND, "action"))
        text = "Stash sizes, as a share of the annotation limit."
        self.stash_size = histogram("stash_size_ratio", text, _KIND, buckets=_SHARES)
        text = "Admission reviews answered, by how they ended."
        self.guard_reviews = counter("guard_reviews", text, (*_KIND, "result"))
        text = "Writes that the guard refused."
        self.guard_refusals = counter("guard_refusals", text, (*_KIND, "reason"))
        text = "From an admission review's first byte to its answer."
        self.guard_duration = histogram("guard_duration_seconds", text, _KIND, buckets=_SECONDS)
        text = "Calls to an upstream that failed."
        self.upstream_failures = counter("upstream_failures", text, (*_KIND, "cause"))
        text = "Webhook connections that failed or were cut off."
        self.connections_dropped = counter("connections_dropped", text, ["cause"])
        self.canaries = counter("canaries_received", "Canary calls that reached this replica.")
        self.worker_restarts = counter("worker_restarts", "Workers that were replaced.", ["cause"])
        self.worker_cpu = counter("worker_cpu_seconds", "CPU time that all workers have used.")
        self.reloads = counter("reloads", "Attempts to switch to changed converters.", ["result"])

        # A series that first appears at 1 shows no increase, so each starts at zero.
        for cause in ("timeout", "crash", "memory", "recycled"):
            self.worker_restarts.labels(cause)
        for cause in ("handshake", "slow", "limit"):
            self.connections_dropped.labels(cause)
        for result in ("success", "failure"):
            self.reloads.labels(result)

    def collect(self) -> list[prometheus.Metric]:
        return self.snapshot


class ReviewMetrics:
    """The series of reviews towards one version of one kind, looked up once and not each call."""

    def __init__(
        self, metrics: Metrics, group: str, kind: str, to: str, versions: Iterable[str]
    ) -> None:
        self._reviews = {r: metrics.reviews.labels(group, kind, to, r.value) for r in ReviewResult}
        self._duration = metrics.duration.labels(group, kind)
        self._queue_wait = metrics.queue_wait
        self._objects = {v: metrics.objects.labels(group, kind, v, to) for v in versions if v != to}
        if kind != UNKNOWN:
            self._size = metrics.stash_size.labels(group, kind)
            self._written = metrics.stash_entries.labels(group, kind, "written")
            self._restored = metrics.stash_entries.labels(group, kind, "restored")
            self._notices = {
                Notice.DROPPED: metrics.stash_entries.labels(group, kind, "dropped"),
                Notice.STRANDED: metrics.stash_entries.labels(group, kind, "stranded"),
                Notice.QUARANTINED: metrics.quarantined.labels(group, kind),
            }

    def count(
        self, outcome: ReviewOutcome, duration: float, waited: float | None, sums: Sums
    ) -> None:
        """Count a review that has been answered. One that was never queued has no `waited`."""
        sums[self._reviews[outcome.result]] += 1
        self._duration.observe(duration)
        if waited is not None:
            self._queue_wait.observe(waited)
        if not self._objects:
            return
        for source, count in outcome.objects.items():
            if objects := self._objects.get(source):
                sums[objects] += count
        if outcome.stash_written:
            sums[self._written] += outcome.stash_written
        if outcome.stash_restored:
            sums[self._restored] += outcome.stash_restored
        for notice, incident in outcome.notices.items():
            sums[self._notices[notice]] += incident.count
        for size in outcome.stash_sizes:
            self._size.observe(size / ANNOTATION_LIMIT)


class GuardMetrics:
    """The series of the guard's reviews of one kind."""

    def __init__(self, metrics: Metrics, group: str, kind: str) -> None:
        self._reviews = {r: metrics.guard_reviews.labels(group, kind, r) for r in _GUARD_RESULTS}
        reasons = RefusalReason if kind != UNKNOWN else ()
        self._refusals = {r: metrics.guard_refusals.labels(group, kind, r.value) for r in reasons}
        self._duration = metrics.guard_duration.labels(group, kind)
        self._queue_wait = metrics.queue_wait

    def count(
        self, outcome: ReviewOutcome, duration: float, waited: float | None, sums: Sums
    ) -> None:
        if outcome.failure is None:
            sums[self._reviews["patched" if outcome.patched else "allowed"]] += 1
        elif outcome.refusal:
            sums[self._reviews["refused"]] += 1
            sums[self._refusals[outcome.refusal]] += 1
        else:
            sums[self._reviews["failed"]] += 1
        self._duration.observe(duration)
        if waited is not None:
            self._queue_wait.observe(waited)
