"""Optional OpenTelemetry traces: one span for each review, set by the standard OTEL_* variables.

While tracing is off, nothing of OpenTelemetry is imported.
"""

import asyncio
import logging
import os
import threading
import time
from functools import partial
from importlib.metadata import version

from convsvc.server.scheduler.call import ReviewCall
from convsvc.worker.outcome import ReviewOutcome

_log = logging.getLogger(__name__)

# A collector that is down must not use up the pod's grace period, which the drain needs.
_FLUSH_LIMIT = 3.0  # seconds
# A caller chooses its uid and names, and a queue of 2,048 spans must stay small.
_TEXT_LIMIT = 1024  # characters


class Tracer:
    """Queues spans for a thread that exports them, and drops them when the queue is full."""

    def __init__(self) -> None:
        from opentelemetry import propagate, trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        ours = Resource.create({"service.name": "convsvc", "service.version": version("convsvc")})
        resource = ours.merge(OTELResourceDetector().detect())  # The user's settings win.
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        tracer = self._provider.get_tracer("convsvc")
        self._start_span = partial(tracer.start_span, kind=trace.SpanKind.SERVER)
        self._extract = propagate.extract
        self._error = trace.StatusCode.ERROR

    def record(self, call: ReviewCall, outcome: ReviewOutcome, duration: float) -> None:
        """Record a review that has just ended, in the caller's trace if its headers name one."""
        end = time.time_ns()
        group, _, to_version = call.head.desired.rpartition("/")
        route = call.guard.value if call.guard else "/convert"
        attributes = {
            "http.request.method": "POST",
            "http.route": route,
            "convsvc.review.uid": call.head.uid,
            "convsvc.group": group,
            "convsvc.kind": call.head.kind,
            "convsvc.to_version": None if call.guard else to_version,
            "convsvc.objects": sum(outcome.objects.values()) or None,
            "convsvc.result": outcome.result.value,
            "convsvc.queue_wait_seconds": call.waited if call.queued else None,
        }
        known = {name: value for name, value in attributes.items() if value not in (None, "")}
        known |= {name: text[:_TEXT_LIMIT] for name, text in known.items() if isinstance(text, str)}
        start = end - int(duration * 1e9)
        parent = self._extract(call.headers)
        span = self._start_span(f"POST {route}", parent, attributes=known, start_time=start)
        if outcome.failure is not None:
            span.set_attribute("error.type", outcome.result.value)
            span.set_status(self._error, str(outcome.failure)[:_TEXT_LIMIT])
        span.end(end)

    async def close(self) -> None:
        """Export what is queued, if the collector takes it in time."""
        flush = threading.Thread(target=self._provider.shutdown, daemon=True)
        flush.start()
        await asyncio.to_thread(flush.join, _FLUSH_LIMIT)


def from_environment() -> Tracer | None:
    """Return a tracer if the OTEL_* variables ask for one.

    A setting that cannot be honoured is logged and leaves tracing off. Such variables are often
    injected into every pod of a namespace, and must not stop conversions.
    """
    exporters = {name.strip() for name in _setting("TRACES_EXPORTER").split(",")} - {""}
    endpoint = _setting("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    if _setting("SDK_DISABLED") == "true" or exporters == {"none"} or not (exporters or endpoint):
        return None
    protocol = _setting("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL")
    if exporters and "otlp" not in exporters:
        cause, fix = "the only exporter is otlp", "set OTEL_TRACES_EXPORTER=otlp"
    elif protocol not in ("", "http/protobuf"):
        cause = "the only protocol is OTLP over HTTP"
        fix = "set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, and use the collector's port 4318"
    elif endpoint and not endpoint.startswith(("http://", "https://")):
        cause = "the collector's endpoint is not an HTTP URL"
        fix = "set OTEL_EXPORTER_OTLP_ENDPOINT to a URL such as http://collector:4318"
    else:
        try:
            return Tracer()
        except ImportError:
            cause, fix = "OpenTelemetry is not installed", "install convsvc with the otel extra"
        except ValueError as error:
            cause, fix = str(error), "correct the OTEL_* variables"
    _log.error("tracing is off", extra={"cause": cause, "fix": fix})
    return None


def _setting(*names: str) -> str:
    """Return the first of these variables that is not empty, in lower case."""
    values = (os.environ.get(f"OTEL_{name}", "").strip().lower() for name in names)
    return next(filter(None, values), "")
