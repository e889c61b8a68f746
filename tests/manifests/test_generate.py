import runpy

import pytest

from tests.support.chart import CHART, MANIFESTS, kustomize, one


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(MANIFESTS / "generate.py"))


def by_name(found):
    return {(d["kind"], d["metadata"]["name"]): d for d in found if d["kind"] != "Namespace"}


def test_nothing_has_drifted_from_its_source(script):
    files = {script["GUARD"]: script["guard_webhooks"](), **script["generate"]()}
    for path, text in files.items():
        assert path.read_text() == text, f"{path} is out of date: run `make manifests`"


def test_the_chart_has_no_symbolic_link_for_an_archive_to_break():
    assert [path for path in CHART.rglob("*") if path.is_symlink()] == []


@pytest.mark.parametrize(
    ("folder", "settings"),
    [("base", []), ("overlays/cert-manager", ["certificates.source=cert-manager"])],
)
def test_kustomize_builds_what_the_chart_renders(script, folder, settings):
    rendered = script["render"](script["BASE"], *settings)
    assert by_name(kustomize(MANIFESTS / folder)) == by_name(rendered)


def test_the_monitoring_overlay_has_the_objects_of_the_chart(script):
    settings = [f"monitoring.{part}=true" for part in ("serviceMonitor", "rules", "dashboard")]
    rendered = script["render"](script["BASE"], *settings)
    built = kustomize(MANIFESTS / "overlays/monitoring")
    assert by_name(built).keys() == by_name(rendered).keys()
    assert one(built, "ConfigMap")["data"] == one(rendered, "ConfigMap")["data"]
    assert one(built, "PrometheusRule")["metadata"]["namespace"] == script["NAMESPACE"]
