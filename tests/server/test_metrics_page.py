"""/metrics of a real service: well formed, bounded, and in step with the docs."""

import re
from contextlib import closing

import pytest

from convsvc.sandbox.service import LocalService
from tests.support import calls
from tests.support.monitoring import FOLDER, documented_metrics, exposed_metrics
from tests.support.promtool import promtool


@pytest.fixture(scope="module")
def service():
    with LocalService("--converters", calls.MISBEHAVING) as running:
        yield running


def test_promtool_finds_nothing_wrong(service):
    assert promtool("check", "metrics", input=service.get("/metrics")[1]).strip() == ""


def test_the_docs_list_each_metric_with_its_type_and_labels(service):
    documented, exposed = documented_metrics(), exposed_metrics(service)
    assert exposed.keys() == documented.keys()
    for name, (kind, labels) in exposed.items():
        assert kind == documented[name][0], name
        assert labels in (None, documented[name][1]), name


@pytest.mark.parametrize(
    "file",
    [FOLDER / "alerts.yaml", FOLDER / "dashboard.json"],
    ids=lambda file: file.name,
)
def test_only_metrics_that_exist_are_used(file):
    used = re.findall(r"(?<!:)\b(convsvc_\w+?)(?:_bucket|_count)?\b", file.read_text())
    assert used
    assert set(used) <= documented_metrics().keys()


def test_made_up_kinds_and_versions_add_no_series(service):
    def series():
        lines = service.get("/metrics")[1].splitlines()
        return {line.rpartition(" ")[0] for line in lines if not line.startswith("#")}

    def made_up(n):
        real = calls.thing(name=f"o{n}")
        return [
            calls.body_for({**real, "kind": f"Kind{n}"}),
            calls.body_for({**real, "apiVersion": f"g{n}.io/v1"}, to=f"g{n}.io/v2"),
            calls.body_for({**real, "apiVersion": f"{calls.GROUP}/v{n}x"}),
            calls.body_for(real, to=f"{calls.GROUP}/v{n}x"),
            calls.body_for(real, {**real, "kind": f"Kind{n}", "apiVersion": f"g{n}.io/v{n}"}),
        ]

    before, counted = series(), service.metric("reviews_total")
    with closing(calls.connect(service)) as connection:
        for n in range(2_000):
            for body in made_up(n):
                connection.request("POST", "/convert", body)
                assert calls.result_of(connection.getresponse().read())["status"] == "Failure"

    assert service.metric("reviews_total") - counted == 10_000
    assert series() == before
    assert len(service.events("conversion failed")) < 5000
