import os
import subprocess
import sys
import time

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from convsvc.errors import ObjectName
from convsvc.kube.review import Head
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.telemetry import tracing
from convsvc.worker.outcome import Incident, ReviewOutcome, ReviewResult
from tests.support import otlp

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture
def collector(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with otlp.collector() as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
        yield server


async def trace(headers=None, outcome=None, uid="u-1"):
    tracer = tracing.from_environment()
    head = Head("apiextensions.k8s.io/v1", uid, "example.com/v2", "Widget")
    outcome = outcome or ReviewOutcome(ReviewResult.SUCCESS, objects={"v1": 3})
    call = ReviewCall(head, [], 0, 1, 2, 3, headers=headers or {}, queued=1, waited=0.125)
    tracer.record(call, outcome, duration=0.25)
    await tracer.close()


async def test_a_review_is_one_span_in_the_callers_trace(collector):
    await trace({"traceparent": f"00-{TRACE}-{PARENT}-01"})

    (span,) = collector.spans
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
    assert (span.name, span.kind) == ("POST /convert", Span.SPAN_KIND_SERVER)
    assert span.end_time_unix_nano - span.start_time_unix_nano == 250_000_000
    assert span.status.code == Status.STATUS_CODE_UNSET
    assert otlp.attributes(span) == {
        "http.request.method": "POST",
        "http.route": "/convert",
        "convsvc.review.uid": "u-1",
        "convsvc.group": "example.com",
        "convsvc.kind": "Widget",
        "convsvc.to_version": "v2",
        "convsvc.objects": 3,
        "convsvc.result": "success",
        "convsvc.queue_wait_seconds": 0.125,
    }
    assert collector.resource["service.name"] == "convsvc"


async def test_a_failure_is_an_error_with_bounded_text(collector):
    failure = Incident("too slow", object=ObjectName("Widget", "prod", "a"))
    await trace(outcome=ReviewOutcome(ReviewResult.TIMEOUT, failure), uid="u" * 100_000)

    (span,) = collector.spans
    assert span.status == Status(code=Status.STATUS_CODE_ERROR, message="Widget prod/a: too slow")
    assert otlp.attributes(span)["error.type"] == "timeout"
    assert otlp.attributes(span)["convsvc.review.uid"] == "u" * 1024


@pytest.mark.parametrize(
    ("headers", "settings", "parents"),
    [
        pytest.param({}, {}, [b""], id="no caller's trace starts one"),
        pytest.param({"traceparent": "nonsense"}, {}, [b""], id="a damaged header starts one"),
        pytest.param({"traceparent": f"00-{TRACE}-{PARENT}-00"}, {}, [], id="caller not sampling"),
        pytest.param({}, {"OTEL_TRACES_SAMPLER": "always_off"}, [], id="the sampler is obeyed"),
    ],
)
async def test_sampling(collector, monkeypatch, headers, settings, parents):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    await trace(headers)
    assert [span.parent_span_id for span in collector.spans] == parents


async def test_the_user_names_the_service(collector, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "widgets")
    await trace()
    assert collector.resource["service.name"] == "widgets"


async def test_a_stalled_collector_does_not_hold_up_the_exit(collector, monkeypatch):
    monkeypatch.setattr(tracing, "_FLUSH_LIMIT", 0.1)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "60")
    collector.answering.clear()
    began = time.monotonic()
    await trace()
    assert time.monotonic() - began < 20
    assert collector.spans == []


@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("OTEL_SDK_DISABLED", "TRUE", None),
        ("OTEL_TRACES_EXPORTER", "none", None),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "", None),
        ("OTEL_TRACES_EXPORTER", "zipkin", "OTEL_TRACES_EXPORTER=otlp"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "http/protobuf"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "127.0.0.1:4317", "a URL such as"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "-1", "correct the OTEL_* variables"),
    ],
)
def test_settings_that_leave_it_off(collector, monkeypatch, caplog, name, value, fix):
    monkeypatch.setenv(name, value)
    assert tracing.from_environment() is None
    assert [fix in record.fix for record in caplog.records] == ([True] if fix else [])


def test_a_missing_extra_is_named(collector, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    assert tracing.from_environment() is None
    assert [record.fix for record in caplog.records] == ["install convsvc with the otel extra"]


def test_nothing_is_imported_while_it_is_off():
    code = (
        "import sys; from convsvc.server.telemetry import tracing;"
        "print(tracing.from_environment(), 'opentelemetry' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], env={}, text=True)
    assert printed == "None False\n"
