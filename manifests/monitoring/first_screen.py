"""The dashboard's first screen. A tile is green only where it sees that all is well."""

from grafana_foundation_sdk.builders import stat
from panels import Panels, colours, faults, tile
from queries import API_SERVER, HERE, INSTALLATIONS, KIND, counted, failing, of_our_crds, replicas

_WINDOW = "2m"
_CALLS = f"{API_SERVER}_count"
_READY = f"sum by (namespace) (min by (namespace, instance) (convsvc_ready{{{HERE}}}))"
_SERVING = f"{_READY} > 0"
_CANARY = f"convsvc_canary_success{{{HERE}}}"
_API_SERVER_SEEN = of_our_crds(f"group by (crd_name) ({_CALLS})")
_FAILED_CALLS = of_our_crds(counted(_CALLS, 'succeeded="false"', "crd_name", _WINDOW) + " > 0")


def tiles() -> Panels:
    """Return the tiles, the most telling first."""
    return [_alerts(), _shares(), _failing(), _replicas(), _reached(), *_safeguards()]


def _alerts() -> stat.Panel:
    by = "group by (namespace, alertname, crd, kind)"
    firing = f'ALERTS{{job="convsvc", {HERE}, alertstate="firing"}}'
    pending = f'ALERTS{{job="convsvc", {HERE}, alertstate="pending", severity="critical"}}'
    return faults(
        "Alerts",
        "Those that fire, and the pages that are about to. docs/runbook.md has a section for each. "
        "Not known without the rules.",
        {
            "{{alertname}} {{crd}}{{kind}}": f"{by} ({firing})",
            "{{alertname}} {{crd}}{{kind}} (pending)": f"{by} ({pending})",
        },
        seen=f"namespace:convsvc_ready_replicas:sum{{{HERE}}}",
    )


def _shares() -> stat.Panel:
    calls = counted(_CALLS, "", "crd_name", _WINDOW)
    return faults(
        "Share of calls that fail for the API server",
        "Over two minutes, whether or not the calls arrive. Not known unless the API server is "
        "scraped and has converted an object.",
        {"{{crd_name}}": f"{_FAILED_CALLS} / on (crd_name) group_left () {calls}"},
        seen=f"{_API_SERVER_SEEN} and on (namespace) {_SERVING}",
    ).unit("percentunit")


def _failing() -> stat.Panel:
    ((legend, ours),) = failing(_WINDOW).items()
    explained = f"convsvc_converter_info{{{KIND}}} and on (namespace, group, kind) {ours}"
    return faults(
        "Failing CRDs",
        "Which CRD fails, and why. Not known if nothing watches the way from the API server.",
        {
            legend: ours,
            "{{crd_name}}: calls fail": f"{_FAILED_CALLS} unless on (crd) ({explained})",
            "{{crd}}: its caBundle is wrong": replicas("convsvc_crd_untrusted", "crd"),
            "{{namespace}}, all: the canary is {{cause}}": replicas(
                "convsvc_canary_failure", "cause", 'cause!="missing"'
            ),
            "{{namespace}}, all: no ready replica": f"{INSTALLATIONS} unless {_SERVING}",
        },
        seen=f"{_CANARY} or {_API_SERVER_SEEN}",
    )


def _replicas() -> stat.Panel:
    ready = {"{{namespace}}": f"{_READY} or {INSTALLATIONS} * 0"}
    return tile("Ready replicas", "Replicas that pass every gate.", ready).thresholds(
        colours("gray", (0, "red"), (1, "orange"), (2, "green"))
    )


def _reached() -> stat.Panel:
    return faults(
        "API server reaches us",
        "Replicas whose last canary failed. Not known without --service.",
        {"{{namespace}}: {{cause}}": replicas("convsvc_canary_failure", "cause")},
        seen=_CANARY,
        width=4,
    )


def _safeguards() -> Panels:
    def last_hour(metric: str, selector: str = KIND) -> str:
        return f"round({counted(metric, selector, 'namespace, group, kind', '1h')}) > 0"

    def states(metric: str, fine: str) -> str:
        return replicas(metric, "crd, state", f'state!~"{fine}"')

    end = f"convsvc_certificate_expiry_timestamp_seconds{{{HERE}}}"
    start = f"convsvc_certificate_not_before_timestamp_seconds{{{HERE}}}"
    expiring = f"{end} - time() < clamp_max(({end} - {start}) / 5, 14 * 86400)"
    stash = "convsvc_stash_entries_total"
    return [
        faults(
            "Wiring",
            "Replicas that report a CRD in --wire as not wired. Not known without --wire.",
            {
                "{{crd}}: no conversion": replicas("convsvc_crd_unconverted", "crd"),
                "{{crd}}: {{state}}": states("convsvc_wiring_state", "wired|unwired|absent"),
                "{{crd}}: its caBundle is wrong": replicas("convsvc_crd_untrusted", "crd"),
            },
            seen=f"convsvc_wiring_state{{{HERE}}}",
        ),
        faults(
            "The guard",
            "Wired CRDs whose writes are not checked. Not known if the guard is off.",
            {
                "{{crd}}: {{state}}": states("convsvc_guard_state", "installed|off"),
                "{{kind}}.{{group}}: no verdict": counted(
                    "convsvc_guard_reviews_total",
                    f'{KIND}, result="failed"',
                    "namespace, group, kind",
                    _WINDOW,
                )
                + " > 0",
            },
            # A guard that the API server cannot reach is installed, and checks nothing.
            seen=f'convsvc_guard_state{{{HERE}, state="installed"}} '
            f"and on (namespace) min by (namespace) ({_CANARY}) > 0",
        ),
        faults(
            "Converters",
            "Replicas on which a converter is missing, does not load, or does not fit its CRD.",
            {
                "{{source}}: not loaded": replicas("convsvc_converter_load_failed", "source"),
                "{{crd}}: {{state}}": states("convsvc_schema_state", "current"),
                "{{crd}}: no converter": replicas(
                    "convsvc_wiring_state", "crd", 'state="no_converter"'
                ),
            },
            seen=_SERVING,
        ),
        faults(
            "Objects served without some fields",
            "Conversions in the last hour. `convsvc doctor` names the objects.",
            {
                "{{kind}}.{{group}}: quarantined": last_hour("convsvc_quarantined_objects_total"),
                **{
                    f"{{{{kind}}}}.{{{{group}}}}: {action}": last_hour(
                        stash, f'{KIND}, action="{action}"'
                    )
                    for action in ("dropped", "stranded")
                },
            },
            seen=_SERVING,
        ),
        faults(
            "Certificates and permissions",
            "Replicas that will fail later.",
            {
                "{{certificate}}: not renewed": f"count by (namespace, certificate) ({expiring})",
                "{{namespace}}: certificate refused": replicas("convsvc_certificate_refused"),
                "may not {{verb}} {{resource}}": replicas(
                    "convsvc_permission_denied", "verb, resource"
                ),
            },
            seen=_SERVING,
        ),
    ]
