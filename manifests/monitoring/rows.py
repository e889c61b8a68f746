"""The rows below the dashboard's first screen: their panels and queries."""

from grafana_foundation_sdk.models import common as styles
from panels import Panels, graph, tile, with_line
from queries import API_SERVER, HERE, KIND, counted, failing, of_our_crds, quantile, rate


def failures() -> Panels:
    """Return the panels of failures by cause."""
    upstream = rate("convsvc_upstream_failures_total", KIND, "group, kind, cause")
    return [
        graph(
            "Reviews by result",
            "Every review that was answered.",
            "reqps",
            {"{{result}}": rate("convsvc_reviews_total", KIND, "result")},
        ).span(12),
        graph(
            "Failures by CRD and cause",
            "The log has the object and the path.",
            "reqps",
            failing("$__rate_interval"),
        )
        .no_value("none")
        .span(12),
        graph(
            "Upstream failures by cause",
            "Calls to another webhook that failed, the guard's among them. The runbook's "
            '"Mend an upstream" has a fix for each cause.',
            "reqps",
            {"{{kind}}.{{group}}: {{cause}}": f"{upstream} > 0"},
        )
        .no_value("none")
        .span(12),
        graph(
            "Workers replaced, connections dropped, reloads",
            "A failed handshake is often a caller that does not trust the certificate.",
            "ops",
            {
                "worker: {{cause}}": rate("convsvc_worker_restarts_total", HERE, "cause"),
                "connection: {{cause}}": rate("convsvc_connections_dropped_total", HERE, "cause"),
                "reload: {{result}}": rate("convsvc_reloads_total", HERE, "result"),
            },
        ).span(12),
    ]


def api_server_view() -> Panels:
    """Return the panels that put the API server's count beside ours."""
    calls = f"{API_SERVER}_count"
    return [
        graph(
            "Calls made, and calls seen",
            "Calls that the API server makes and we never see are lost on the way: a firewall, "
            "a NetworkPolicy or a certificate.",
            "reqps",
            {
                "made by the API server": f"sum({of_our_crds(rate(calls, '', 'crd_name'))})",
                "seen by convsvc": rate("convsvc_reviews_total", KIND),
            },
        ),
        graph(
            "Calls that failed for the API server",
            "A line here with none under Failures never reached us.",
            "reqps",
            {
                "{{crd_name}} {{from_version}} to {{to_version}}": of_our_crds(
                    rate(calls, 'succeeded="false"', "crd_name, from_version, to_version")
                )
            },
        ).no_value("none"),
        graph(
            "Canary failures by cause",
            "Replicas whose last canary failed.",
            "none",
            {"{{cause}}": f"sum by (cause) (convsvc_canary_failure{{{HERE}}}) > 0"},
        ).no_value("none"),
    ]


def latency() -> Panels:
    """Return the panels of latency, each with Kubernetes' target."""
    ours, about = "convsvc_review_duration_seconds", "The line is Kubernetes' p99 target, 50 ms."
    panels = {
        "Median: a list takes this times its length": {
            "{{kind}}.{{group}}": quantile(0.5, ours, KIND, "group, kind")
        },
        "p99": {"{{kind}}.{{group}}": quantile(0.99, ours, KIND, "group, kind")},
        "p99 for the API server, network included": {
            "{{crd_name}}": of_our_crds(quantile(0.99, API_SERVER, "", "crd_name"))
        },
    }
    return [with_line(graph(title, about, "s", each), 0.05) for title, each in panels.items()]


def versions() -> Panels:
    """Return the panels that tell whether a version can be retired."""
    by, legend = (
        "group, kind, from_version, to_version",
        "{{kind}} {{from_version}} to {{to_version}}",
    )
    total = f"round(sum by ({by}) (increase(convsvc_objects_total{{{KIND}}}[$__range]))) > 0"
    return [
        graph(
            "Objects converted",
            "The API server fills a cache for each served version, whether or not it has clients.",
            "ops",
            {legend: f"{rate('convsvc_objects_total', KIND, by)} > 0"},
        ).span(16),
        tile("In this time range", "Objects converted.", {legend: total}, width=8)
        .color_mode(styles.BigValueColorMode.NONE)
        .height(8),
    ]


def saturation() -> Panels:
    """Return the panels of queues, workers, CPU and memory."""
    ours = "and on (namespace, instance) convsvc_build_info"  # Every program has process_*.
    front_cpu = f"rate(process_cpu_seconds_total{{{HERE}}}[$__rate_interval])"
    return [
        graph(
            "Wait for a worker",
            "This is part of each review's time and deadline.",
            "s",
            {
                name: quantile(share, "convsvc_queue_wait_seconds", HERE)
                for name, share in (("median", 0.5), ("p99", 0.99))
            },
        ),
        graph(
            "Reviews and workers",
            "At the moment of each scrape, over all replicas.",
            "none",
            {
                "reviews in flight": f"sum(convsvc_reviews_in_flight{{{HERE}}})",
                "reviews queued": f"sum(convsvc_reviews_queued{{{HERE}}})",
                "workers {{state}}": f"sum by (state) (convsvc_workers{{{HERE}}})",
            },
        ).span(16),
        graph(
            "CPU cores",
            "The front is one process: near one core, add replicas rather than workers.",
            "none",
            {
                "front, {{pod}}": f"{front_cpu} {ours}",
                "workers, {{pod}}": rate("convsvc_worker_cpu_seconds_total", HERE, "pod"),
            },
        ).span(12),
        graph(
            "Memory",
            "A worker that passes its limit is replaced, and its review fails.",
            "bytes",
            {
                "front, {{pod}}": f"process_resident_memory_bytes{{{HERE}}} {ours}",
                "largest worker, {{pod}}": f"convsvc_worker_memory_bytes{{{HERE}}}",
                "limit for a worker": f"min(convsvc_worker_memory_limit_bytes{{{HERE}}})",
            },
        ).span(12),
    ]


def guard() -> Panels:
    """Return the panels of admission reviews."""
    reviews, refusals = "convsvc_guard_reviews_total", "convsvc_guard_refusals_total"
    failed = rate(reviews, f'{KIND}, result="failed"', "group, kind")
    refused = rate(refusals, KIND, "group, kind, reason")
    ours = 'name=~".*[.]guard[.]convsvc[.]internal"'
    skipped = rate("apiserver_admission_webhook_fail_open_count", ours, "name")
    return [
        graph(
            "Writes reviewed",
            "A patched write had its stash carried over or renewed.",
            "reqps",
            {"{{result}}": rate(reviews, KIND, "result")},
        ).span(12),
        graph(
            "Writes refused",
            "The client's error and the log have the object, the path and the fix.",
            "reqps",
            {"{{kind}}.{{group}}: {{reason}}": f"{refused} > 0"},
        )
        .no_value("none")
        .span(12),
        graph(
            "Writes with no verdict",
            "The API server's count is of writes that it let through, for all installations.",
            "reqps",
            {
                "{{kind}}.{{group}}": f"{failed} > 0",
                "API server: {{name}}": f"{skipped} > 0 and on () convsvc_build_info{{{HERE}}}",
            },
        )
        .no_value("none")
        .span(12),
        graph(
            "p99 of a review",
            "A write waits for one review, or for two if it updates an object with a stash.",
            "s",
            {
                "{{kind}}.{{group}}": quantile(
                    0.99, "convsvc_guard_duration_seconds", KIND, "group, kind"
                )
            },
        ).span(12),
    ]


def stash() -> Panels:
    """Return the panels of what travels in the stash annotations."""
    entries = rate("convsvc_stash_entries_total", KIND, "kind, action")
    stranded = counted(
        "convsvc_stash_entries_total", f'{KIND}, action="stranded"', "group, kind", "1h"
    )
    size = quantile(1, "convsvc_stash_size_ratio", KIND, "group, kind")
    return [
        graph(
            "Stash entries",
            "A dropped entry is a value that did not come back.",
            "ops",
            {"{{kind}}: {{action}}": f"{entries} > 0"},
        ).no_value("none"),
        graph(
            "Stranded entries met in the last hour",
            "A changed converter no longer restores these values. Each conversion counts them "
            "again. The log names their paths, and the converter's `recover` brings them back.",
            "short",
            {"{{kind}}.{{group}}": f"{stranded} > 0"},
        ).no_value("none"),
        with_line(
            graph(
                "Largest stash, as a share of the annotation limit",
                "The upper edge of its bucket. Past the limit, the conversion fails.",
                "percentunit",
                {"{{kind}}.{{group}}": size},
            ),
            0.8,
        ).no_value("none"),
    ]


def certificates() -> Panels:
    """Return the panels of certificates, wiring and permissions."""
    expiry = f"min by (certificate) (convsvc_certificate_expiry_timestamp_seconds{{{HERE}}})"
    reloads = rate("convsvc_certificate_reloads_total", HERE, "result")
    states = f"sum by (crd, state) (convsvc_wiring_state{{{HERE}}}) > 0"
    denied = f"sum by (verb, resource) (convsvc_permission_denied{{{HERE}}}) > 0"
    return [
        graph(
            "Time until a certificate expires",
            "The soonest over all replicas. A renewal is a step upwards.",
            "s",
            {"{{certificate}}": f"{expiry} - time()"},
        ).span(12),
        graph(
            "Certificate reloads",
            "After a failure the last good certificate stays in use.",
            "ops",
            {"{{result}}": reloads},
        ).span(12),
        graph("Wiring", "Replicas that report each state.", "none", {"{{crd}}: {{state}}": states})
        .no_value("no replica with --wire")
        .span(12),
        graph(
            "Permissions denied",
            "Replicas that lack each. Conversions need none.",
            "none",
            {"{{verb}} {{resource}}": denied},
        )
        .no_value("none")
        .span(12),
    ]
