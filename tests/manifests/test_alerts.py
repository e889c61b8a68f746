"""The alerts, under promtool: two replicas are healthy, have one fault, and recover."""

import json
import re
from collections import Counter

import pytest

from tests.support.fault_series import (
    CONTESTED,
    DENIED,
    FAULTS,
    FAULTY,
    FIREWALL,
    GIZMO,
    GONE,
    HEALTHY,
    NORMAL,
    OUTAGES,
    OVERLOAD,
    POISON,
    RAISES,
    RECOVERED,
    REFUSED,
    STRANDED,
    STUCK,
    SYNTAX_ERROR,
    UNCONVERTED,
    UNREADY,
    WIDGET,
    WIDGETS_CONVERTER,
    api_server_fails,
    counter,
    cut_short,
    gauge,
    reviews,
    wiring,
)
from tests.support.monitoring import ROOT, alerts, rule_file
from tests.support.promtool import promtool


def input_series(fault, pods=("a", "b"), labels='namespace="prod"'):
    series = {}
    for pod in ("a", "b"):
        for name, values in (NORMAL | fault if pod in pods else NORMAL).items():
            target = f'job="convsvc", {labels}, instance="{pod}"'
            if name.startswith("apiserver"):
                target = 'job="apiserver", namespace="default"'
            text = " ".join("stale" if value is None else str(value) for value in values)
            series[name.replace("{", f"{{{target}, ")] = text
    return [{"series": name, "values": text} for name, text in series.items()]


def expect(query, sample, names):
    return {
        "expr": f"count by (alertname) ({query})",
        "eval_time": f"{30 * sample}s",
        "exp_samples": [
            {"labels": f'{{alertname="Convsvc{n}"}}', "value": count}
            for n, count in Counter(names).items()
        ],
    }


def run(folder, series, namespace=None, every="30s", **checks):
    test = {"interval": "30s", "input_series": series, **checks}
    rules = [str(rule_file(folder, namespace))]
    path = folder / "test.json"
    path.write_text(
        json.dumps({"rule_files": rules, "evaluation_interval": every, "tests": [test]})
    )
    assert "SUCCESS" in promtool("test", "rules", path)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_raises_its_alerts_once_and_no_others(tmp_path, fault):
    symptoms, names = FAULTS[fault]
    firing = 'ALERTS{alertstate="firing"}'
    # When the page for a quarantine ends, the warning has the rest of its hour.
    after = ["ObjectsQuarantined"] * (names == ["MostlyQuarantined"])
    checks = [
        expect("count_over_time(ALERTS[1d])", HEALTHY - 1, []),
        expect(firing, HEALTHY + FAULTY - 1, names),
        expect(f"count_over_time({firing}[1d])", HEALTHY + FAULTY + RECOVERED - 1, names + after),
        expect('ALERTS{severity="critical"}', HEALTHY + FAULTY + RECOVERED - 1, []),
    ]
    run(tmp_path, input_series(symptoms), promql_expr_test=checks)


def test_a_crd_on_none_pages_by_the_second_scrape(tmp_path):
    checks = [expect('ALERTS{alertstate="firing"}', HEALTHY + 1, ["Unconverted"])]
    run(tmp_path, input_series(UNCONVERTED), promql_expr_test=checks)


@pytest.mark.parametrize("outage", OUTAGES)
def test_a_total_outage_pages_within_two_minutes(tmp_path, outage):
    """It begins just after a scrape, and the scrapes are 30 s apart."""
    symptoms, unseen, name = OUTAGES[outage]
    checks = [expect('ALERTS{alertstate="firing"}', HEALTHY - 1 - unseen + 4, [name])]
    run(tmp_path, input_series(symptoms), every="10s", promql_expr_test=checks)


@pytest.mark.parametrize("outage", ["a firewall", "a converter that always raises"])
def test_a_short_outage_does_not_page_again_once_it_is_over(tmp_path, outage):
    symptoms, _, name = OUTAGES[outage]
    end = HEALTHY + 5
    brief = {series: cut_short(series, values, end) for series, values in symptoms.items()}
    paged = 'count(ALERTS{alertstate="firing"}) or vector(0)'
    checks = [
        expect('ALERTS{alertstate="firing"}', end - 1, [name]),
        {"expr": f"changes(({paged})[20m:10s])", "eval_time": "20m", "exp_samples": [{"value": 2}]},
    ]
    run(tmp_path, input_series(brief), every="10s", promql_expr_test=checks)


def test_a_gap_in_the_scrapes_does_not_make_old_counts_new(tmp_path):
    counts = "0+0x3 1+0x136 stale _x19 1+0x150"
    series = f'convsvc_quarantined_objects_total{{job="convsvc", namespace="prod", {WIDGET}}}'
    checks = [expect('count_over_time(ALERTS{severity="warning"}[80m])', 300, [])]
    run(tmp_path, [{"series": series, "values": counts}], every="1m", promql_expr_test=checks)


def test_an_installation_that_is_down_is_not_hidden_by_one_in_its_namespace(tmp_path):
    one, other = (f'namespace="prod", service="{name}"' for name in ("one", "other"))
    series = input_series(GONE, labels=one) + input_series({}, labels=other)
    checks = [expect('ALERTS{alertstate="firing"}', HEALTHY + 4, ["Down"])]
    run(tmp_path, series, promql_expr_test=checks)


def test_a_fault_of_another_installation_in_the_group_does_not_page_this_one(tmp_path):
    fault = {reviews("error", GIZMO): counter(0, 9)} | api_server_fails("gizmos.example.com")
    fault[f'convsvc_converter_info{{{GIZMO}, crd="gizmos.example.com"}}'] = gauge(1)
    series = input_series({}) + input_series(fault, labels='namespace="other"')
    checks = [expect("count_over_time(ALERTS[1d])", HEALTHY + 10, [])]
    run(tmp_path, series, "prod", promql_expr_test=checks)


def test_each_alert_has_a_fault():
    assert {f"Convsvc{name}" for _, names in FAULTS.values() for name in names} == set(alerts())


@pytest.mark.parametrize("fault", [GONE, UNREADY], ids=["gone", "unready"])
def test_one_replica_of_two_pages_nobody(tmp_path, fault):
    checks = [expect("count_over_time(ALERTS[1d])", HEALTHY + FAULTY, [])]
    run(tmp_path, input_series(fault, pods=["a"]), promql_expr_test=checks)


@pytest.mark.parametrize(
    ("namespace", "names"), [("prod", ["TimingOut"]), ("never-scraped", ["Down"])]
)
def test_rules_scoped_by_the_chart_see_only_their_namespace(tmp_path, namespace, names):
    checks = [expect('count_over_time(ALERTS{alertstate="firing"}[1d])', HEALTHY + FAULTY, names)]
    run(tmp_path, input_series(STUCK), namespace, promql_expr_test=checks)


@pytest.mark.parametrize(
    ("fault", "name", "labels", "summary", "description"),
    [
        pytest.param(
            FIREWALL,
            "ConvsvcUnreachable",
            {},
            "The API server's calls do not reach convsvc.",
            "Replicas are ready, but calls are lost on the way. The canary's cause is silent.",
            id="unreachable",
        ),
        pytest.param(
            CONTESTED,
            "ConvsvcUnreachable",
            {"crd": "widgets.example.com"},
            "The API server's calls for widgets.example.com do not reach convsvc.",
            "Replicas are ready, but calls are lost on the way."
            " The CRD's caBundle does not trust the certificate."
            " Another owner rewrites it: stop that, then run convsvc wire.",
            id="contested",
        ),
        pytest.param(
            RAISES
            | {WIDGETS_CONVERTER: gauge(1, None)}
            | {WIDGETS_CONVERTER.replace('"a"', '"b"'): gauge(None, 1)},
            "ConvsvcFailing",
            {"group": "example.com", "kind": "Widget"},
            "Conversions of Widget.example.com fail.",
            "Failed reviews a second: 20 to v2 (error). That is 100% of its reviews."
            " The converter changed in the last hour, to revision b."
            " convsvc status names the object and the path.",
            id="failing, after a change",
        ),
        pytest.param(
            POISON,
            "ConvsvcFailing",
            {"group": "example.com", "kind": "Widget"},
            "Conversions of Widget.example.com fail.",
            "Failed reviews a second: 20 to v2 (error). That is 90.91% of its reviews."
            " convsvc status names the object and the path.",
            id="failing",
        ),
        pytest.param(
            REFUSED,
            "ConvsvcFailing",
            {"group": "example.com", "kind": "Widget"},
            "Conversions of Widget.example.com fail.",
            "Failed reviews a second: 0.2 to v2 (error). That is 9.091% of its reviews."
            " convsvc status names the object and the path."
            " The guard also refuses 0.2 writes a second, which can count as failures.",
            id="failing, for refused writes",
        ),
        pytest.param(
            REFUSED,
            "ConvsvcStashDropped",
            {"group": "example.com", "kind": "Widget"},
            "Stashed values of Widget.example.com were dropped.",
            "A field that only one version has did not come back."
            " The guard also refused writes. Those can count here, and lose nothing.",
            id="dropped, for refused writes",
        ),
        pytest.param(
            OVERLOAD,
            "ConvsvcShedding",
            {},
            "convsvc refuses reviews that it has no time for.",
            "Reviews shed a second: 1.3 of Gadget.example.com. 3.3 of Widget.example.com.",
            id="shedding",
        ),
        pytest.param(
            SYNTAX_ERROR,
            "ConvsvcConverterNotLoaded",
            {"source": "widget.py"},
            "The converter widget.py does not load.",
            "convsvc status has the file, the line and the error.",
            id="not loaded",
        ),
        pytest.param(
            STRANDED,
            "ConvsvcStashStranded",
            {"group": "example.com", "kind": "Widget"},
            "Stashed values of Widget.example.com are stranded.",
            "The converter has changed, and no longer restores them. The log names their paths.",
            id="stranded",
        ),
        pytest.param(
            DENIED,
            "ConvsvcPermissionDenied",
            {},
            "convsvc lacks a permission.",
            "Conversions go on, but renewal, the canary or wiring does not."
            " It may not patch secrets.",
            id="denied",
        ),
        pytest.param(
            wiring("foreign"),
            "ConvsvcWiringDrifted",
            {"crd": "widgets.example.com"},
            "The CRD widgets.example.com is not wired as it should be.",
            "Its state is foreign. convsvc status says why.",
            id="drifted",
        ),
    ],
)
def test_an_alert_says_which_and_why(tmp_path, fault, name, labels, summary, description):
    rule = alerts()[name]
    expected = {
        "exp_labels": {"job": "convsvc", "namespace": "prod", **rule["labels"], **labels},
        "exp_annotations": {**rule["annotations"], "summary": summary, "description": description},
    }
    check = {"eval_time": "30m", "alertname": name, "exp_alerts": [expected]}
    run(tmp_path, input_series(fault), alert_rule_test=[check])


def test_promtool_accepts_the_rules(tmp_path):
    assert "duplicate" not in promtool("check", "rules", rule_file(tmp_path))


def test_each_alert_links_to_its_own_section_of_the_runbook():
    sections = re.findall(r"^### (Convsvc\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M)
    links = {name: rule["annotations"]["runbook_url"] for name, rule in alerts().items()}
    assert links == {name: f"docs/runbook.md#{name.lower()}" for name in sections}
