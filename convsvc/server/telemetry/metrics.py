"""The server's metrics. Label values come from the converters or a fixed set, never a request."""

import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import TypeVar

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from convsvc.cluster.controller.state import ControllerStatus
from convsvc.kube.metadata import ANNOTATION_LIMIT
from convsvc.tls.serving import ServingCertificate
from convsvc.worker.outcome import ReviewOutcome, ReviewResult

UNKNOWN = "unknown"
# Buckets from a healthy call's time to the API server's limit. Kubernetes' target is 50 ms.
_SECONDS = (2e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 2.5, 6, 30)
_SHARES = (0.01, 0.1, 0.5, 0.8, 1)
_KIND = ("group", "kind")


class Metrics(Collector):
    """One service's metrics, in a registry of their own."""

    def __init__(self) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        # Made anew before each scrape, whose thread must not read state that the loop changes.
        self.snapshot: list[Metric] = []
        registry.register(self)

        def counter(name: str, text: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(name, text, labels, "convsvc", registry=registry)

        def gauge(name: str, text: str, *labels: str) -> prometheus.Gauge:
            return prometheus.Gauge(name, text, labels, "convsvc", registry=registry)

        def histogram(name: str, text: str, le: Sequence[float], *by: str) -> prometheus.Histogram:
            return prometheus.Histogram(name, text, by, "convsvc", registry=registry, buckets=le)

        self.reviews = counter(
            "reviews", "Reviews answered, by how they ended.", *_KIND, "to_version", "result"
        )
        self.duration = histogram(
            "review_duration_seconds", "From a review's first byte to its answer.", _SECONDS, *_KIND
        )
        self.objects = counter(
            "objects", "Objects converted.", *_KIND, "from_version", "to_version"
        )
        self.quarantined = counter(
            "quarantined_objects", "Conversions that quarantined an object.", *_KIND
        )
        self.stash_entries = counter(
            "stash_entries", "Stashed values, by what a conversion did with them.", *_KIND, "action"
        )
        self.stash_size = histogram(
            "stash_size_ratio", "Stash sizes, as a share of the annotation limit.", _SHARES, *_KIND
        )

        self.queue_wait = histogram("queue_wait_seconds", "A review's wait for a worker.", _SECONDS)
        self.in_flight = gauge("reviews_in_flight", "Reviews that have begun and are not answered.")
        self.queued = gauge("reviews_queued", "Reviews that wait for a worker.")
        self.connections = gauge("connections", "Open connections to the webhook port.")
        self.connections_dropped = counter(
            "connections_dropped", "Webhook connections that failed or were cut off.", "cause"
        )

        self.workers = gauge("workers", "Worker processes.", "state")
        self.worker_restarts = counter("worker_restarts", "Workers that were replaced.", "cause")
        self.worker_memory = gauge("worker_memory_bytes", "Resident memory of the largest worker.")
        self.worker_memory_limit = gauge("worker_memory_limit_bytes", "One worker's memory limit.")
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
            (self.worker_restarts, ("timeout", "crash", "memory", "recycled")),
            (self.connections_dropped, ("handshake", "slow", "limit")),
            (self.workers, ("idle", "busy", "starting")),
            (self.reloads, ("success", "failure")),
        ):
            for value in values:
                family.labels(value)

    def collect(self) -> list[Metric]:
        """Give the registry the snapshot."""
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
            self._quarantined = metrics.quarantined.labels(group, kind)
            self._size = metrics.stash_size.labels(group, kind)
            self._written, self._restored, self._dropped, self._stranded = (
                metrics.stash_entries.labels(group, kind, action)
                for action in ("written", "restored", "dropped", "stranded")
            )

    def count(self, outcome: ReviewOutcome, duration: float, waited: float | None) -> None:
        """Count a review that has been answered. One that was never queued has no `waited`."""
        self._reviews[outcome.result].inc()
        self._duration.observe(duration)
        if waited is not None:
            self._queue_wait.observe(waited)
        if not self._objects:
            return
        for source, count in outcome.objects.items():
            if objects := self._objects.get(source):
                objects.inc(count)
        if outcome.stash_written:
            self._written.inc(outcome.stash_written)
        if outcome.stash_restored:
            self._restored.inc(outcome.stash_restored)
        if outcome.notices:
            self._dropped.inc(outcome.stash_dropped)
            self._stranded.inc(outcome.stash_stranded)
            self._quarantined.inc(outcome.quarantined)
        for size in outcome.stash_sizes:
            self._size.observe(size / ANNOTATION_LIMIT)


def controller_metrics(status: ControllerStatus) -> Iterator[Metric]:
    """Describe the canary and the wiring. What is unknown has no sample, and raises no alert."""
    canary = status.canary
    success = {(): canary.success} if canary and canary.success is not None else {}
    yield _gauge("canary_success", "Whether the last canary reached the service.", success)
    cause = {(canary.cause,): 1} if canary and canary.cause else {}
    yield _gauge("canary_failure", "1 for the cause of a failing canary.", cause, "cause")
    states = {(crd, wiring.state): 1 for crd, wiring in status.wiring.items()}
    yield _gauge("wiring_state", "1 for each --wire CRD's state.", states, "crd", "state")
    blocked = {(crd,): 1 for crd in status.rotation_blocked}
    yield _gauge("ca_rotation_blocked", "1 for a CRD that blocks CA rotation.", blocked, "crd")
    denied = {(verb, resource): 1 for verb, resource, _ in status.denied}
    yield _gauge("permission_denied", "1 for each denied API call.", denied, "verb", "resource")
    reachable = {} if status.reachable is None else {(): status.reachable}
    yield _gauge("api_server_reachable", "Whether the API server accepts our calls.", reachable)


def certificate_metrics(serving: ServingCertificate) -> Iterator[Metric]:
    """Describe the serving certificate and its CA."""
    leaf, authorities = serving.leaf, serving.authorities
    shown = {"serving": leaf} if leaf else {}
    # Of the CAs in a bundle, show the one that signed the served certificate.
    issuers = [ca for ca in authorities if leaf and ca.subject == leaf.issuer] or authorities
    if issuers:
        shown["ca"] = max(issuers, key=lambda ca: ca.not_valid_after_utc)
    ends = {(name,): each.not_valid_after_utc.timestamp() for name, each in shown.items()}
    starts = {(name,): each.not_valid_before_utc.timestamp() for name, each in shown.items()}
    for name, text, times in (
        ("certificate_expiry_timestamp_seconds", "When the certificate expires.", ends),
        ("certificate_not_before_timestamp_seconds", "When it became valid.", starts),
    ):
        yield _gauge(name, text, times, "certificate")
    reloads = CounterMetricFamily(
        "convsvc_certificate_reloads", "Certificates loaded or rejected.", labels=["result"]
    )
    for result, count in serving.reloads.items():
        reloads.add_metric([result], count)
    yield reloads


_Labels = TypeVar("_Labels", bound=tuple[str, ...])


def _gauge(name: str, text: str, samples: Mapping[_Labels, float], *labels: str) -> Metric:
    gauge = GaugeMetricFamily(f"convsvc_{name}", text, labels=labels)
    for values, value in samples.items():
        gauge.add_metric([str(each) for each in values], float(value))
    return gauge
