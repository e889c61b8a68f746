"""The metrics that are read from the service's state at each scrape."""

import platform
import time
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from convsvc.cluster.controller.state import ControllerStatus
from convsvc.server.reload import Converters
from convsvc.server.workers.pool import WorkerPool
from convsvc.tls.serving import ServingCertificate

VERSION = version("convsvc")
_BUILD = VERSION, platform.python_version()


def of_front(readiness: Mapping[str, str | None], calls: int, connections: int) -> Iterator[Metric]:
    text = "Always 1; the labels tell the versions."
    yield _gauge("build_info", text, {_BUILD: 1}, "version", "python")
    gates = {(gate,): problem is None for gate, problem in readiness.items()}
    yield _gauge("ready", "Whether a readiness gate passes.", gates, "gate")
    yield _gauge("reviews_in_flight", "Reviews that have begun and are not answered.", {(): calls})
    yield _gauge("connections", "Open connections to the webhook port.", {(): connections})


def of_converters(converters: Converters) -> Iterator[Metric]:
    current, failures = converters.current, converters.failures()
    results, now, sources = converters.results(), time.time(), current.sources if current else ()
    ready = {(info.group, info.kind): not info.error for info, _ in results}
    text = "Whether a converter has converted its samples and serves."
    yield _gauge("converter_ready", text, ready, "group", "kind")
    about = {(c.group, c.kind, converters.crd_of(c) or "", c.revision): 1 for c, _ in results}
    text = "Always 1; the labels tell a converter's CRD and revision."
    yield _gauge("converter_info", text, about, "group", "kind", "crd", "revision")
    hidden = {(c.group, c.kind): recent.is_mostly_quarantined(now) for c, recent in results}
    text = "Whether most of a kind's conversions quarantine their object."
    yield _gauge("mostly_quarantined", text, hidden, "group", "kind")
    failed = {(source,): source in failures for source in (*sources, *failures)}
    text = "Whether a source failed when it was last loaded."
    yield _gauge("converter_load_failed", text, failed, "source")
    upstreams = converters.upstreams
    tried = {(k.info.group, k.info.kind): upstreams.is_up(k) for k in upstreams.kinds.values()}
    up = {kind: holds for kind, holds in tried.items() if holds is not None}
    text = "Whether the last handshake with a kind's upstream succeeded."
    yield _gauge("upstream_up", text, up, "group", "kind")
    states = {(crd, of["state"]): 1 for crd, of in converters.schemas.states().items()}
    text = "1 for whether the workers have each --wire CRD's schemas."
    yield _gauge("schema_state", text, states, "crd", "state")


def of_workers(pools: list[WorkerPool]) -> Iterator[Metric]:
    queued = sum(len(pool.scheduler.queue) for pool in pools)
    yield _gauge("reviews_queued", "Reviews that wait for a worker.", {(): queued})
    states = {
        ("idle",): sum(len(pool.scheduler.idle) for pool in pools),
        ("busy",): sum(len(pool.scheduler.busy) for pool in pools),
        ("starting",): sum(pool.scheduler.starting for pool in pools),
    }
    yield _gauge("workers", "Worker processes.", states, "state")
    largest = max((worker.memory for pool in pools for worker in pool.workers.values()), default=0)
    yield _gauge("worker_memory_bytes", "Resident memory of the largest worker.", {(): largest})
    cap = {(): pools[0].scheduler.sizes.cap} if pools else {}
    yield _gauge("worker_memory_limit_bytes", "One worker's memory limit.", cap)


def of_controller(status: ControllerStatus) -> Iterator[Metric]:
    """Describe the canary and the wiring. What is unknown has no sample, and raises no alert."""
    canary = status.canary
    success = {(): canary.success} if canary and canary.success is not None else {}
    yield _gauge("canary_success", "Whether the last canary reached the service.", success)
    cause = {(canary.cause,): 1} if canary and canary.cause else {}
    yield _gauge("canary_failure", "1 for the cause of a failing canary.", cause, "cause")
    states = {(crd, wiring.state): 1 for crd, wiring in status.wiring.items()}
    yield _gauge("wiring_state", "1 for each --wire CRD's state.", states, "crd", "state")
    guards = {(crd, guard.state): 1 for crd, guard in status.guard.items()}
    yield _gauge("guard_state", "1 for the guard's state for a wired CRD.", guards, "crd", "state")
    unconverted = {(crd,): holds for crd, holds in status.unconverted.items()}
    text = "Whether a --wire CRD uses several versions on the strategy None."
    yield _gauge("crd_unconverted", text, unconverted, "crd")
    untrusted = {(crd,): holds for crd, holds in status.untrusted.items()}
    text = "Whether a --wire CRD points here with a caBundle that rejects our certificate."
    yield _gauge("crd_untrusted", text, untrusted, "crd")
    blocked = {(crd,): 1 for crd in status.rotation_blocked}
    yield _gauge("ca_rotation_blocked", "1 for a CRD that blocks CA rotation.", blocked, "crd")
    denied = {(verb, resource): 1 for verb, resource, _ in status.denied}
    yield _gauge("permission_denied", "1 for each denied API call.", denied, "verb", "resource")
    reachable = {} if status.reachable is None else {(): status.reachable}
    yield _gauge("api_server_reachable", "Whether the API server accepts our calls.", reachable)


def of_certificate(serving: ServingCertificate) -> Iterator[Metric]:
    leaf, authorities = serving.leaf, serving.authorities
    shown = {"serving": leaf} if leaf else {}
    # Of the CAs in a bundle, show the one that signed the served certificate.
    issuers = [ca for ca in authorities if leaf and ca.subject == leaf.issuer] or authorities
    if issuers:
        shown["ca"] = max(issuers, key=lambda ca: ca.not_valid_after_utc)
    ends = {(name,): each.not_valid_after_utc.timestamp() for name, each in shown.items()}
    starts = {(name,): each.not_valid_before_utc.timestamp() for name, each in shown.items()}
    text = "When the certificate expires."
    yield _gauge("certificate_expiry_timestamp_seconds", text, ends, "certificate")
    text = "When it became valid."
    yield _gauge("certificate_not_before_timestamp_seconds", text, starts, "certificate")
    text = "Whether the newest certificate was refused, while an older one serves."
    yield _gauge("certificate_refused", text, {(): bool(leaf and serving.problem)})
    text = "Certificates loaded or rejected."
    reloads = CounterMetricFamily("convsvc_certificate_reloads", text, labels=["result"])
    for result, count in serving.reloads.items():
        reloads.add_metric([result], count)
    yield reloads


def _gauge(name: str, text: str, samples: Mapping[Any, float], *labels: str) -> Metric:
    """Each key of `samples` is a tuple with a value for each of `labels`."""
    gauge = GaugeMetricFamily(f"convsvc_{name}", text, labels=labels)
    for values, value in samples.items():
        gauge.add_metric([str(each) for each in values], float(value))
    return gauge
