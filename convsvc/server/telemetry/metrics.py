"""The server's metrics. Label values come from the converters or a fixed set, never a request."""

import platform
from collections.abc import Iterable, Sequence
from importlib.metadata import version

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from convsvc.engine.stash.format import ANNOTATION_LIMIT
from convsvc.worker.messages import Outcome, Result

UNKNOWN = "unknown"
RESTART_CAUSES = ("timeout", "crash", "memory", "recycled")
DROP_CAUSES = ("handshake", "slow", "limit")

# From a healthy call, past Kubernetes' 50 ms target and the default deadline, to the API server's.
_SECONDS = (2e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 2.5, 6, 30)
_SHARES = (0.01, 0.1, 0.5, 0.8, 1)
_KIND = ("group", "kind")


class Metrics:
    """One service's metrics, in a registry of their own."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter, gauge, histogram = self._counter, self._gauge, self._histogram

        self.reviews = counter(
            "reviews", "Reviews answered, by how they ended.", *_KIND, "to_version", "result"
        )
        self.duration = histogram(
            "review_duration_seconds",
            "Time from a review's first byte to its answer.",
            _SECONDS,
            *_KIND,
        )
        self.objects = counter(
            "objects", "Objects converted.", *_KIND, "from_version", "to_version"
        )
        self.quarantined = counter(
            "quarantined_objects", "Conversions that quarantined an object.", *_KIND
        )
        self.stash_entries = counter(
            "stash_entries",
            "Values written to, restored from or dropped from a stash.",
            *_KIND,
            "action",
        )
        self.stash_size = histogram(
            "stash_size_ratio",
            "Size of each stash written, as a share of the annotation limit.",
            _SHARES,
            *_KIND,
        )

        self.queue_wait = histogram(
            "queue_wait_seconds", "Time that a review waited for a worker.", _SECONDS
        )
        self.in_flight = gauge("reviews_in_flight", "Reviews that have begun and are not answered.")
        self.queued = gauge("reviews_queued", "Reviews that wait for a worker.")
        self.connections = gauge("connections", "Open connections to the webhook port.")
        self.connections_dropped = counter(
            "connections_dropped",
            "Connections to the webhook port that failed or were cut off.",
            "cause",
        )

        self.workers = gauge("workers", "Worker processes.", "state")
        self.worker_restarts = counter("worker_restarts", "Workers that were replaced.", "cause")
        self.worker_memory = gauge("worker_memory_bytes", "Resident memory of the largest worker.")
        self.worker_memory_limit = gauge(
            "worker_memory_limit_bytes", "The most memory that one worker may take."
        )
        self.worker_cpu = counter("worker_cpu_seconds", "CPU time that all workers have used.")

        self.converter_ready = gauge(
            "converter_ready", "Whether a converter has converted its samples and serves.", *_KIND
        )
        self.load_failed = gauge(
            "converter_load_failed", "Whether a source failed when it was last loaded.", "source"
        )
        self.reloads = counter("reloads", "Attempts to switch to changed converters.", "result")
        self.ready = gauge("ready", "Whether a readiness gate passes.", "gate")
        build = gauge("build_info", "Always 1; the labels tell the versions.", "version", "python")
        build.labels(version("convsvc"), platform.python_version()).set(1)

        # A series that first appears at 1 shows no increase, so each starts at zero.
        for family, values in (
            (self.worker_restarts, RESTART_CAUSES),
            (self.connections_dropped, DROP_CAUSES),
            (self.reloads, ("success", "failure")),
        ):
            for value in values:
                family.labels(value)
        self.unknown = ReviewMetrics(self, UNKNOWN, UNKNOWN, UNKNOWN, ())

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"convsvc_{name}", text, labels, registry=self.registry)

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(f"convsvc_{name}", text, labels, registry=self.registry)

    def _histogram(self, name: str, text: str, buckets: Sequence[float], *labels: str) -> Histogram:
        return Histogram(f"convsvc_{name}", text, labels, registry=self.registry, buckets=buckets)


class ReviewMetrics:
    """The series of reviews towards one version of one kind, looked up once and not each call."""

    def __init__(
        self, metrics: Metrics, group: str, kind: str, to: str, versions: Iterable[str]
    ) -> None:
        self._reviews = {
            result: metrics.reviews.labels(group, kind, to, result.value) for result in Result
        }
        self._duration = metrics.duration.labels(group, kind)
        self._objects = {
            source: metrics.objects.labels(group, kind, source, to)
            for source in versions
            if source != to
        }
        if kind != UNKNOWN:
            self._quarantined = metrics.quarantined.labels(group, kind)
            self._size = metrics.stash_size.labels(group, kind)
            self._written, self._restored, self._dropped = (
                metrics.stash_entries.labels(group, kind, action)
                for action in ("written", "restored", "dropped")
            )

    def count(self, outcome: Outcome, duration: float) -> None:
        """Count a review that has been answered."""
        self._reviews[outcome.result].inc()
        self._duration.observe(duration)
        if not self._objects:
            return
        for source, count in outcome.objects.items():
            if objects := self._objects.get(source):
                objects.inc(count)
        if outcome.stash_written:
            self._written.inc(outcome.stash_written)
        if outcome.stash_restored:
            self._restored.inc(outcome.stash_restored)
        if outcome.stash_dropped:
            self._dropped.inc(outcome.stash_dropped)
        if outcome.quarantined:
            self._quarantined.inc(outcome.quarantined)
        for size in outcome.stash_sizes:
            self._size.observe(size / ANNOTATION_LIMIT)
