"""The service as a whole: its start, its gates, its upkeep and its drain."""

import asyncio
import contextlib
import dataclasses
import gc
import logging
import os
import resource
import shlex
import signal
import socket
import sys
import time

import psutil
import uvloop

from convsvc.server.background import Attachment, AttachSettings
from convsvc.server.http.body import Intake
from convsvc.server.http.listener import Listener, bind
from convsvc.server.http.ops import Gates, Operations
from convsvc.server.http.webhook import Webhook
from convsvc.server.reload import Converters
from convsvc.server.settings import Settings
from convsvc.server.telemetry import tracing
from convsvc.server.telemetry.logs import logging_to_stderr
from convsvc.server.telemetry.metrics import Metrics
from convsvc.server.telemetry.reporting import Reporter

_log = logging.getLogger(__name__)

# An API server opens a connection for each call in flight, and 100 have been seen from one.
CONNECTION_LIMIT, _OPS_CONNECTION_LIMIT = 1024, 128
# Those, and the workers' sockets, with plenty to spare.
_DESCRIPTORS = 4096
# The API server waits no longer for a call.
_DRAIN_LIMIT = 30.0
# A fork takes milliseconds, so after this long only a restart may help.
_WORKERLESS_LIMIT = 60.0
_UPKEEP_EVERY = 1.0
# While a thread writes a large scrape, a call waits this long at each of its reads and writes.
_SWITCH_INTERVAL = 0.0005


def serve(settings: Settings) -> None:
    """Run until a signal says to stop. Raises ConvsvcError if the service cannot start."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _DESCRIPTORS:
        wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    sys.setswitchinterval(_SWITCH_INTERVAL)
    with logging_to_stderr(settings.log_format, settings.log_level):
        uvloop.run(Service(settings).run())


class Service:
    """One front, with all that it holds."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        in_cluster = bool(os.environ.get("KUBERNETES_SERVICE_HOST"))
        self._host = settings.host or (None if in_cluster else "127.0.0.1")
        self._metrics = Metrics()
        self._metrics.worker_memory_limit.set(settings.worker_memory)
        self._converters = Converters(settings, self._metrics)
        attached = {field.name for field in dataclasses.fields(AttachSettings)}
        self._attachment = Attachment(
            AttachSettings(**settings.model_dump(include=attached, exclude_none=True)),
            self._metrics.registry,
            in_cluster=in_cluster,
            host=settings.host,
            ready_kinds=self._converters.ready_kinds,
        )
        self._tracer = tracing.from_environment()
        self._reporter = Reporter(self._metrics, self._tracer)
        self._webhook = Webhook(
            self._converters,
            Intake(settings.timeout),
            self._reporter,
            self._attachment.answer_canary,
        )
        self._stop = asyncio.Event()
        self._hurry = asyncio.Event()
        self._had_workers = time.monotonic()
        self._readiness: Gates = {
            "certificate": self._attachment.unready,
            "workers": self._workers_gate,
            "converters": self._converters_gate,
            "drain": lambda: "the service is shutting down" if self._stop.is_set() else None,
        }

    async def run(self) -> None:
        """Listen, load, serve and drain."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._on_signal, False)
        loop.add_signal_handler(signal.SIGINT, self._on_signal, True)
        loop.add_signal_handler(signal.SIGHUP, self._converters.ask_reload)
        async with contextlib.AsyncExitStack() as stack:
            port = stack.enter_context(bind(self._host, self._settings.port, "--port"))
            ops_port = stack.enter_context(bind(self._host, self._settings.ops_port, "--ops-port"))
            await stack.enter_async_context(self._attachment)
            if self._tracer:
                stack.push_async_callback(self._tracer.close)
            stack.push_async_callback(self._converters.close)
            self._listen(port, ops_port)
            stack.push_async_callback(self._operations.close, 0)
            stack.push_async_callback(self._calls.close, 0)
            # The first two end only in an error, and then the service must not run on without them.
            tasks = [
                asyncio.create_task(work)
                for work in (self._load_and_watch(port), self._keep_up(), self._drain_when_told())
            ]
            done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in pending:
                task.cancel()
            await asyncio.wait(tasks)
            for task in done:
                task.result()
        _log.info("stopped")

    def _listen(self, port: socket.socket, ops_port: socket.socket) -> None:
        self._calls = Listener(
            port,
            self._webhook.handle,
            limit=CONNECTION_LIMIT,
            shortcut=self._webhook.take_plain_call,
            context=lambda: self._attachment.ssl_context,
            on_drop=lambda cause: self._metrics.connections_dropped.labels(cause).inc(),
        )
        operations = Operations(
            liveness={"workers": self._liveness_gate},
            readiness=self._readiness,
            registry=self._metrics.registry,
            before_scrape=self._update_metrics,
            status=lambda: {**self._converters.status(), **self._attachment.status()},
        )
        self._operations = Listener(ops_port, operations.handle, limit=_OPS_CONNECTION_LIMIT)
        urls = {
            "url": f"https://{_address(port)}/convert",
            "ops_url": f"http://{_address(ops_port)}",
        }
        _log.info("listening", extra={**urls, "workers": self._settings.workers})

    async def _load_and_watch(self, port: socket.socket) -> None:
        await self._converters.load()
        if ca := self._attachment.temporary_ca:
            address = _address(port).replace("[::]", "localhost").replace("0.0.0.0", "localhost")
            command = ["curl", "--cacert", str(ca), "-d", "@review.json"]
            call = shlex.join([*command, f"https://{address}/convert"])
            _log.info("using a temporary certificate", extra={"call": call})
        # What exists by now lasts, and looking through it again would only delay some call.
        gc.freeze()
        await self._converters.watch()

    async def _keep_up(self) -> None:
        zombies: set[int] = set()
        while True:
            await asyncio.sleep(_UPKEEP_EVERY)
            self._calls.sweep()
            self._operations.sweep()
            current = self._converters.current
            if current is not None:
                current.pool.tidy()
            if current is None or current.pool.idle or current.pool.busy:
                self._had_workers = time.monotonic()
            if os.getpid() == 1:  # Orphans of the whole container become ours.
                zombies = _reap_orphans(zombies)

    def _on_signal(self, hurry: bool) -> None:
        if hurry or self._stop.is_set():
            self._hurry.set()
        self._stop.set()

    async def _drain_when_told(self) -> None:
        await self._stop.wait()
        self._calls.wind_down()
        # A service that was never ready has had no calls routed to it.
        delay = self._settings.drain_delay if self._converters.current else 0
        _log.info("draining", extra={"delay": 0 if self._hurry.is_set() else delay})
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._hurry.wait(), delay)
        await self._calls.close(_DRAIN_LIMIT)

    def _workers_gate(self) -> str | None:
        # Once they have answered it passes for good: what stops them now would stop each replica's.
        return None if self._converters.current else "the workers have not answered yet"

    def _converters_gate(self) -> str | None:
        current = self._converters.current
        if current is None:
            return "the converters are loading"
        if self._settings.require_all or not self._converters.ready_kinds():
            return "; ".join(current.failures.values()) or None
        return None

    def _liveness_gate(self) -> str | None:
        if time.monotonic() - self._had_workers > _WORKERLESS_LIMIT:
            return f"no worker could be started for {_WORKERLESS_LIMIT:g} s"
        return None

    def _update_metrics(self) -> None:
        self._reporter.count()
        metrics = self._metrics
        pools = [generation.pool for generation in self._converters.generations()]
        metrics.in_flight.set(self._webhook.in_flight)
        metrics.connections.set(len(self._calls))
        metrics.queued.set(sum(len(pool.queue) for pool in pools))
        metrics.workers.labels("idle").set(sum(len(pool.idle) for pool in pools))
        metrics.workers.labels("busy").set(sum(len(pool.busy) for pool in pools))
        metrics.workers.labels("starting").set(sum(len(pool.starting) for pool in pools))
        sizes = [worker.memory for pool in pools for worker in (*pool.idle, *pool.busy)]
        metrics.worker_memory.set(max(sizes, default=0))
        for gate, check in self._readiness.items():
            metrics.ready.labels(gate).set(check() is None)


def _reap_orphans(seen_before: set[int]) -> set[int]:
    """Reap the zombies that were there last time too: whoever started one would have by now."""
    zombies = set()
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error, ChildProcessError):
            if child.pid in seen_before:
                os.waitpid(child.pid, os.WNOHANG)
            elif child.status() == psutil.STATUS_ZOMBIE:
                zombies.add(child.pid)
    return zombies


def _address(listening: socket.socket) -> str:
    host, port, *_ = listening.getsockname()
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
