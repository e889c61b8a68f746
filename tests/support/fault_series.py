"""Faults as the series that one replica would report: healthy, faulty, then recovered."""

import itertools

# In samples, 30 s apart.
HEALTHY, FAULTY, RECOVERED = 20, 50, 20
DAY = 86_400
WIDGET = 'group="example.com", kind="Widget"'
GADGET = 'group="example.com", kind="Gadget"'
GIZMO = 'group="example.com", kind="Gizmo"'
UNKNOWN = 'group="unknown", kind="unknown"'


def gauge(healthy, *fault):
    """During the fault, go through the values of `fault` in turn. None is a failed scrape."""
    during = itertools.islice(itertools.cycle(fault or [healthy]), FAULTY)
    return [healthy] * HEALTHY + list(during) + [healthy] * RECOVERED


def counter(healthy, *fault):
    return list(itertools.accumulate(gauge(healthy, *fault)))


def cut_short(name, values, end):
    """Return a series whose fault is over by the sample `end`."""
    after = values[HEALTHY + FAULTY :]
    if "_total{" in name or "_count{" in name:
        step = after[1] - after[0]
        after = [(values[end - 1] or 0) + step * n for n in range(1, RECOVERED + 1)]
    return values[:end] + after


def once(fault=1):
    return [fault] + [0] * FAULTY


def reviews(result, kind=WIDGET):
    return f'convsvc_reviews_total{{{kind}, to_version="v2", result="{result}"}}'


def taking(seconds, kind=WIDGET):
    """Reviews that take 1 ms, and `seconds` during the fault."""
    return {
        f'convsvc_review_duration_seconds_bucket{{{kind}, le="{edge}"}}': counter(
            30, 30 if seconds <= float(edge) else 0
        )
        for edge in ("0.001", "0.05", "0.1", "2.5", "+Inf")
    }


def api_server(crd="widgets.example.com", succeeded="false"):
    name = "apiserver_crd_conversion_webhook_duration_seconds_count"
    return f'{name}{{crd_name="{crd}", succeeded="{succeeded}"}}'


def api_server_fails(crd="widgets.example.com"):
    """The series appears with the first failure."""
    return {api_server(crd): [count or None for count in counter(0, 1)]}


def certificate(lifetime, left):
    """A certificate that has `left` seconds when the run starts, and is new but for the fault."""
    return {
        'convsvc_certificate_expiry_timestamp_seconds{certificate="serving"}': gauge(
            lifetime, left
        ),
        'convsvc_certificate_not_before_timestamp_seconds{certificate="serving"}': gauge(
            0, left - lifetime
        ),
    }


def wiring(state):
    return {
        'convsvc_wiring_state{crd="widgets.example.com", state="wired"}': gauge(1, 0),
        f'convsvc_wiring_state{{crd="widgets.example.com", state="{state}"}}': gauge(0, 1),
    }


def state_of(metric, healthy, faulty):
    name = f'convsvc_{metric}_state{{{{crd="widgets.example.com", state="{{}}"}}}}'
    return {name.format(healthy): gauge(1, None), name.format(faulty): gauge(None, 1)}


WIDGETS_CONVERTER = f'convsvc_converter_info{{{WIDGET}, crd="widgets.example.com", revision="a"}}'
NORMAL = {
    'convsvc_guard_state{crd="widgets.example.com", state="installed"}': gauge(1),
    "up{}": gauge(1),
    'convsvc_ready{gate="certificate"}': gauge(1),
    'convsvc_ready{gate="converters"}': gauge(1),
    "convsvc_canary_success{}": gauge(1),
    f"convsvc_converter_ready{{{WIDGET}}}": gauge(1),
    f"convsvc_converter_ready{{{GADGET}}}": gauge(1),
    WIDGETS_CONVERTER: gauge(1),
    f'convsvc_converter_info{{{GADGET}, revision="a"}}': gauge(1),
    "convsvc_api_server_reachable{}": gauge(1),
    'convsvc_wiring_state{crd="widgets.example.com", state="wired"}': gauge(1),
    f"convsvc_quarantined_objects_total{{{WIDGET}}}": counter(0),
    f'convsvc_stash_entries_total{{{WIDGET}, action="written"}}': counter(7),
    f'convsvc_stash_entries_total{{{WIDGET}, action="dropped"}}': counter(0),
    f'convsvc_stash_entries_total{{{WIDGET}, action="stranded"}}': counter(0),
    f"convsvc_stash_size_ratio_count{{{WIDGET}}}": counter(7),
    f'convsvc_stash_size_ratio_bucket{{{WIDGET}, le="0.8"}}': counter(7),
    reviews("success"): counter(30),
    **{reviews(result): counter(0) for result in ("error", "timeout", "crash", "shed")},
    **taking(0.001),
    **certificate(30 * DAY, 30 * DAY),
}
GONE = {name: [*old[:HEALTHY], *[None] * FAULTY, *old[-RECOVERED:]] for name, old in NORMAL.items()}
CANARY_FAILS = {
    "convsvc_canary_success{}": gauge(1, 0),
    'convsvc_canary_failure{cause="silent"}': gauge(0, 1),
}
UNREADY = {'convsvc_ready{gate="converters"}': gauge(1, 0)}
SYNTAX_ERROR = {'convsvc_converter_load_failed{source="widget.py"}': gauge(0, 1)}
FAILS_OPEN = {
    'apiserver_admission_webhook_fail_open_count{name="writes.guard.convsvc.internal"}': counter(
        0, 1
    )
}
GUARD_FAILS = {f'convsvc_guard_reviews_total{{{WIDGET}, result="failed"}}': counter(0, 1)}
REFUSALS = f'convsvc_guard_refusals_total{{{WIDGET}, reason="unconvertible"}}'
# The API server converts an update for its field managers before it asks the guard.
REFUSED = dict.fromkeys(
    [REFUSALS, reviews("error"), f'convsvc_stash_entries_total{{{WIDGET}, action="dropped"}}'],
    counter(0, 3),
)
FIREWALL = CANARY_FAILS | FAILS_OPEN | api_server_fails() | {reviews("success"): counter(30, 0)}
POISON = {reviews("error"): counter(0, 300)} | api_server_fails()
STUCK = (
    {reviews("timeout"): counter(0, 10), reviews("shed"): counter(0, 50)}
    | {reviews("crash"): counter(0, 1, 0, 0)}
    | taking(2)
    | api_server_fails()
)
OVERLOAD = (
    {reviews("shed"): counter(0, 50), reviews("shed", GADGET): counter(0, 20)}
    | taking(2)
    | taking(2, GADGET)
    | api_server_fails()
)
STRANDED = {f'convsvc_stash_entries_total{{{WIDGET}, action="stranded"}}': counter(0, *once())}
DENIED = {'convsvc_permission_denied{verb="patch", resource="secrets"}': gauge(0, 1)}
UNCONVERTED = {'convsvc_crd_unconverted{crd="widgets.example.com"}': gauge(0, 1)}
BLOCKED = {'convsvc_ca_rotation_blocked{crd="widgets.example.com"}': gauge(None, 1)}
NO_CANARY = {"convsvc_canary_success{}": gauge(None)}
CONTESTED = wiring("contested") | {'convsvc_crd_untrusted{crd="widgets.example.com"}': gauge(0, 1)}
RAISES = POISON | {reviews("success"): counter(30, 0)}
UPSTREAM_DOWN = {f"convsvc_upstream_up{{{WIDGET}}}": gauge(1, 0)}
UPSTREAM_REFUSES = (
    RAISES
    | UPSTREAM_DOWN
    | {f'convsvc_upstream_failures_total{{{WIDGET}, cause="connection"}}': counter(0, 300)}
)

# Each total outage, how many scrapes miss it while a call waits for its timeout, and its page.
OUTAGES = {
    "no replica": (GONE, 0, "Down"),
    "a firewall": (FIREWALL, 1, "Unreachable"),
    "a firewall, with no canary": (
        NO_CANARY | api_server_fails() | {api_server(succeeded="true"): counter(5, 0)},
        1,
        "Unreachable",
    ),
    "a stale caBundle, with no API server metrics": (CONTESTED, 0, "Unreachable"),
    "a converter that always raises": (RAISES, 0, "Failing"),
    "a converter that always hangs": (STUCK | {reviews("success"): counter(30, 0)}, 0, "TimingOut"),
}

# Each fault with all of its symptoms, on both replicas, and the alerts that it must raise.
FAULTS = {
    "healthy": ({}, []),
    "an upstream is down, and no call needs it": (UPSTREAM_DOWN, ["UpstreamDown"]),
    "an upstream refuses each call": (UPSTREAM_REFUSES, ["Failing"]),
    "pods are gone": (GONE | api_server_fails(), ["Down"]),
    "pods cannot be scraped": (GONE | {"up{}": gauge(1, 0)}, ["Down"]),
    "replicas keep failing for under a minute": (
        {'convsvc_ready{gate="converters"}': gauge(1, 0, 0, 1)},
        ["Down"],
    ),
    "a bad image is unready": (
        UNREADY | SYNTAX_ERROR | FIREWALL | wiring("unproven"),
        ["Down", "ConverterNotLoaded"],
    ),
    "a firewall": (FIREWALL | wiring("unproven"), ["Unreachable"]),
    "a firewall, with no canary": (
        NO_CANARY | api_server_fails() | api_server_fails("gadgets.example.com"),
        ["Unreachable", "Unreachable"],
    ),
    "nothing watches the way in": (
        NO_CANARY | {"convsvc_api_server_reachable{}": gauge(1, None)},
        ["Unwatched"],
    ),
    "one call is lost": ({api_server(): counter(0, *once())}, []),
    "calls are lost for a moment": (
        {api_server(): counter(0, 2, 2, *[0] * FAULTY), api_server(succeeded="true"): counter(5)},
        [],
    ),
    "half of a CRD's calls are lost": (
        api_server_fails() | {api_server(succeeded="true"): counter(1)},
        ["Unreachable"],
    ),
    "a failing kind hides no other CRD": (
        POISON | api_server_fails("gadgets.example.com"),
        ["Failing", "Unreachable"],
    ),
    "a failing kind with no known CRD is one fault": (
        {reviews("error", GADGET): counter(0, 9)} | api_server_fails("gadgets.example.com"),
        ["Failing"],
    ),
    "a failing kind with no known CRD hides no other": (
        {reviews("error", GADGET): counter(0, 9)}
        | api_server_fails("gadgets.example.com")
        | api_server_fails(),
        ["Failing", "Unreachable"],
    ),
    "a rival keeps a stale caBundle": (CONTESTED | api_server_fails(), ["Unreachable"]),
    "a person tries a refused write again": (
        {name: counter(0, 1, 1, 1, *[0] * FAULTY) for name in (REFUSALS, reviews("error"))}
        | {reviews("success"): counter(0)},
        [],
    ),
    "a few writes are refused, two minutes apart": (
        dict.fromkeys([REFUSALS, reviews("error")], counter(0, 1, 0, 0, 0, *once())),
        [],
    ),
    "quarantine hides a converter": (
        {f"convsvc_mostly_quarantined{{{WIDGET}}}": gauge(0, 1)}
        | {f"convsvc_quarantined_objects_total{{{WIDGET}}}": counter(0, *once(9))},
        ["MostlyQuarantined"],
    ),
    "a certificate is refused": (
        {"convsvc_certificate_refused{}": gauge(0, 1)},
        ["CertificateRefused"],
    ),
    **{
        f"a new pod counts {name} before its first scrape": (
            {series: [None] * HEALTHY + [1] * (FAULTY + RECOVERED), **others},
            [name],
        )
        for name, series, others in (
            ("ObjectsQuarantined", f"convsvc_quarantined_objects_total{{{GADGET}}}", {}),
            ("StashDropped", f'convsvc_stash_entries_total{{{GADGET}, action="dropped"}}', {}),
            ("StashStranded", f'convsvc_stash_entries_total{{{GADGET}, action="stranded"}}', {}),
            (
                "StashNearLimit",
                f"convsvc_stash_size_ratio_count{{{GADGET}}}",
                {f'convsvc_stash_size_ratio_bucket{{{GADGET}, le="0.8"}}': counter(0)},
            ),
        )
    },
    "some calls are lost": ({"convsvc_canary_success{}": gauge(1, 0, 1, 1)}, ["Unreachable"]),
    "one canary is lost": ({"convsvc_canary_success{}": gauge(1, 0, 0, *[1] * FAULTY)}, []),
    "another webhook is broken": (api_server_fails("issuers.example.org"), []),
    "an object cannot be converted": (POISON, ["Failing"]),
    "a converter crashes": (
        {reviews("crash"): counter(0, 5)} | taking(0.1) | api_server_fails(),
        ["Failing"],
    ),
    "one write is refused": ({reviews("error"): counter(0, *once(3))}, []),
    "a scanner sends nonsense": ({reviews("bad_request", UNKNOWN): counter(0, 9)}, []),
    "a converter is stuck": (STUCK, ["TimingOut"]),
    "rare timeouts hide no errors": (
        POISON | {reviews("timeout"): counter(0, 1, *[0] * 7)},
        ["Failing"],
    ),
    "overload": (OVERLOAD, ["Shedding"]),
    "a converter is slow": (taking(0.1), ["Slow"]),
    "a converter is just in time": (taking(0.05), []),
    "a reload fails": (SYNTAX_ERROR, ["ConverterNotLoaded"]),
    "a converter fails its samples": (
        SYNTAX_ERROR | {f"convsvc_converter_ready{{{WIDGET}}}": gauge(1, 0)},
        ["ConverterNotLoaded"],
    ),
    "a wired CRD's converter is removed": (
        {WIDGETS_CONVERTER: gauge(1, None)} | wiring("no_converter"),
        ["ConverterNotLoaded"],
    ),
    "a wired CRD gains a version": (wiring("no_converter"), ["ConverterNotLoaded"]),
    "a converter in use does not load": (
        SYNTAX_ERROR
        | {WIDGETS_CONVERTER: gauge(1, None), reviews("unknown_kind", UNKNOWN): counter(0, 30)}
        | api_server_fails(),
        ["Failing", "ConverterNotLoaded"],
    ),
    "an object is quarantined": (
        {f"convsvc_quarantined_objects_total{{{WIDGET}}}": counter(0, *once())}
        | {reviews("quarantined"): counter(0, *once())},
        ["ObjectsQuarantined"],
    ),
    "a stash is large": (
        {f"convsvc_stash_size_ratio_count{{{WIDGET}}}": counter(7, 8, *[7] * FAULTY)},
        ["StashNearLimit"],
    ),
    "a stash is damaged": (
        {f'convsvc_stash_entries_total{{{WIDGET}, action="dropped"}}': counter(0, *once())},
        ["StashDropped"],
    ),
    "a changed converter strands a value": (STRANDED, ["StashStranded"]),
    "renewal has stopped": (certificate(30 * DAY, 5 * DAY), ["CertificateExpiring"]),
    "a one-day certificate is not due": (certificate(DAY, DAY // 2), []),
    "a long certificate has weeks left": (certificate(365 * DAY, 20 * DAY), []),
    "another owner rewrites the CRD": (wiring("contested") | BLOCKED, ["WiringDrifted"]),
    "the CRD is not installed yet": (wiring("absent"), []),
    "the CRD was unwired on purpose": (wiring("unwired"), []),
    "an unwired CRD serves its versions again": (wiring("unwired") | UNCONVERTED, ["Unconverted"]),
    "a CRD on None has no converter": (wiring("no_converter") | UNCONVERTED, ["Unconverted"]),
    "the guard is deleted": (state_of("guard", "installed", "missing"), ["GuardMissing"]),
    "the guard has no caBundle": (
        state_of("guard", "installed", "untrusted") | wiring("unproven") | FAILS_OPEN,
        ["GuardMissing"],
    ),
    "the guard is turned off": (state_of("guard", "installed", "off"), []),
    "the guard gives no verdict": (GUARD_FAILS, ["GuardFailing"]),
    "the guard's answers come too late": (FAILS_OPEN, ["GuardFailing"]),
    "a stuck converter stops the guard too": (STUCK | GUARD_FAILS, ["TimingOut"]),
    "a person's write is refused": ({REFUSALS: counter(0, *once(3))}, []),
    "a controller's writes are refused": ({REFUSALS: counter(0, 1, 0, 0, 0)}, ["GuardRefusing"]),
    "the steps do not fit the CRD": (state_of("schema", "current", "unfit"), ["SchemaNotFollowed"]),
    "the CRD cannot be read": (state_of("schema", "current", "unread"), ["SchemaNotFollowed"]),
    "the role is removed": (
        DENIED | wiring("denied") | BLOCKED | state_of("guard", "installed", "unknown"),
        ["PermissionDenied"],
    ),
    "the canary's CRD is deleted": (
        {"convsvc_canary_success{}": gauge(1, None)}
        | {'convsvc_canary_failure{cause="missing"}': gauge(None, 1)},
        ["CanaryNotRunning"],
    ),
    "the API server cannot be reached": (
        {"convsvc_api_server_reachable{}": gauge(1, 0)} | wiring("unknown"),
        ["CanaryNotRunning"],
    ),
    "a CRD does not trust the next CA": (BLOCKED, ["CARotationBlocked"]),
}
