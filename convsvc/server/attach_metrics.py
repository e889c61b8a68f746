"""The metrics of certificates, the canary and wiring, read from their state at each scrape."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from convsvc.cluster.controller.state import ControllerStatus
from convsvc.tls.serving import ServingCertificate


class AttachmentCollector(Collector):
    """What is not known has no sample, so that an alert on 0 never fires for lack of news."""

    def __init__(self, serving: ServingCertificate, report: ControllerStatus) -> None:
        self._serving = serving
        self._report = report

    def collect(self) -> Iterator[Metric]:
        """Yield the present values."""
        yield from self._certificates()
        report = self._report
        success = report.canary.success if report.canary else None
        cause = report.canary.cause if report.canary else None
        yield _gauge(
            "canary_success",
            "Whether the API server reached the service in the last canary call.",
            {} if success is None else {(): success},
        )
        yield _gauge(
            "canary_failure",
            "1 for the cause of a failing canary.",
            {(cause,): 1} if cause else {},
            "cause",
        )
        yield _gauge(
            "wiring_state",
            "1 for the present state of each CRD in --wire.",
            {(crd, wiring.state): 1 for crd, wiring in report.wiring.items()},
            "crd",
            "state",
        )
        yield _gauge(
            "ca_rotation_blocked",
            "1 for each CRD that a CA rotation waits for.",
            {(crd,): 1 for crd in report.rotation_blocked},
            "crd",
        )
        yield _gauge(
            "permission_denied",
            "1 for each verb and resource that the API server denies.",
            {(verb, resource): 1 for verb, resource, _ in report.denied},
            "verb",
            "resource",
        )
        yield _gauge(
            "api_server_reachable",
            "Whether the API server answered the last call, and accepted the credentials.",
            {} if report.reachable is None else {(): report.reachable},
        )

    def _certificates(self) -> Iterator[Metric]:
        leaf = self._serving.leaf
        shown = {"serving": leaf} if leaf else {}
        # Of the CAs in a bundle, the one to watch is the one that the served certificate needs.
        authorities = self._serving.authorities
        issuers = [ca for ca in authorities if leaf and ca.subject == leaf.issuer] or authorities
        if issuers:
            shown["ca"] = max(issuers, key=lambda ca: ca.not_valid_after_utc)
        yield _gauge(
            "certificate_expiry_timestamp_seconds",
            "When the certificate expires.",
            {(name,): each.not_valid_after_utc.timestamp() for name, each in shown.items()},
            "certificate",
        )
        yield _gauge(
            "certificate_not_before_timestamp_seconds",
            "When the certificate became valid.",
            {(name,): each.not_valid_before_utc.timestamp() for name, each in shown.items()},
            "certificate",
        )
        reloads = CounterMetricFamily(
            "convsvc_certificate_reloads", "Certificates loaded or rejected.", labels=["result"]
        )
        for result, count in self._serving.reloads.items():
            reloads.add_metric([result], count)
        yield reloads


def _gauge(
    name: str, text: str, samples: Mapping[tuple[str, ...], float], *labels: str
) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"convsvc_{name}", text, labels=labels)
    for values, value in samples.items():
        gauge.add_metric([str(each) for each in values], float(value))
    return gauge
