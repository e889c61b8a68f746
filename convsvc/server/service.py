"""The service as a whole: its start, its housekeeping and its drain."""

import asyncio
import contextlib
import gc
import logging
import os
import resource
import shlex
import signal
import socket
import sys

import psutil
import uvloop
from prometheus_client import CollectorRegistry

from convsvc.cluster.problems import Problem
from convsvc.server import gauges
from convsvc.server.background import BackgroundTasks
from convsvc.server.dispatch import Dispatcher
from convsvc.server.http.body import BodyReader
from convsvc.server.http.listener import Listener, bind
from convsvc.server.http.ops import Gates, OpsHandler
from convsvc.server.http.room import Room
from convsvc.server.http.webhook import Webhook
from convsvc.server.kept_bundle import keep_bundle
from convsvc.server.reload import Converters
from convsvc.server.scheduler.queue import EXTRA_WORKERS
from convsvc.server.settings import Settings
from convsvc.server.telemetry import tracing
from convsvc.server.telemetry.logs import logging_to_stderr
from convsvc.server.telemetry.metrics import Metrics
from convsvc.server.telemetry.reporting import Reporter
from convsvc.server.upstream.upstreams import Upstreams
from convsvc.server.workers.generation import memory_budget
from convsvc.shortage import surviving_shortage
from convsvc.worker.children import set_limit

_log = logging.getLogger(__name__)

# An API server opens a connection for each call in flight, and 100 have been seen from one.
CONNECTION_LIMIT = 1024  # connections
_OPS_CONNECTION_LIMIT = 128  # connections
# Enough for those connections and the workers' sockets, with plenty to spare.
_DESCRIPTORS = 4096
# For files, pipes, the event loop and the calls to the API server.
_OTHER_DESCRIPTORS = 64
# A smaller memory limit than the chart's has fewer connections, since each has buffers.
_LIMIT_FOR_A_CONNECTION = 3 * 2**19  # bytes
# The API server waits no longer than this for a call.
_DRAIN_LIMIT = 30.0  # seconds
_HOUSEKEEPING_PERIOD = 1.0  # seconds
# While a thread writes a large scrape, a call waits this long for the GIL at each read and write.
_SWITCH_INTERVAL = 0.0005  # seconds


def serve(settings: Settings) -> None:
    """Run until a signal says to stop. Raises ConvsvcError if the service cannot start."""
    if 0 <= resource.getrlimit(resource.RLIMIT_NOFILE)[0] < _DESCRIPTORS:
        set_limit(resource.RLIMIT_NOFILE, _DESCRIPTORS)
    sys.setswitchinterval(_SWITCH_INTERVAL)
    with logging_to_stderr(settings.log_format, settings.log_level):
        uvloop.run(Service(settings).run())


class Service:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._metrics = Metrics()
        self._budget = memory_budget(settings)
        upstreams = Upstreams(settings, self._metrics, self._budget, self._connection_limits()[0])
        self._converters = converters = Converters(settings, self._metrics, self._budget, upstreams)
        self._background = BackgroundTasks(
            settings, converters.ready_kinds, upstreams, converters.take_crd, self._problems
        )
        self._converters.on_switch = self._background.controller.stale.set
        self._reporter = Reporter(tracing.from_environment())
        self._room = Room(self._budget)
        self._reader = BodyReader(settings.timeout, self._room)
        self._stop = asyncio.Event()
        self._hurry = asyncio.Event()
        self._state = OpsHandler(
            self._converters, self._background, self._stop, self._update_metrics
        )

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._on_signal, False)
        loop.add_signal_handler(signal.SIGINT, self._on_signal, True)
        loop.add_signal_handler(signal.SIGHUP, self._converters.ask_to_reload)
        in_cluster = bool(os.environ.get("KUBERNETES_SERVICE_HOST"))
        host = self._settings.host or (None if in_cluster else "127.0.0.1")
        async with contextlib.AsyncExitStack() as stack:
            port = stack.enter_context(bind(host, self._settings.port, "--port"))
            ops_port = stack.enter_context(bind(host, self._settings.ops_port, "--ops-port"))
            await stack.enter_async_context(self._background)
            self._background.start(in_cluster=in_cluster)
            if tracer := self._reporter.tracer:
                stack.push_async_callback(tracer.close)
            stack.push_async_callback(self._converters.close)
            self._listen(port, ops_port)
            stack.push_async_callback(self._ops.close, 0)
            stack.push_async_callback(self._calls.close, 0)
            # Loading and housekeeping end only by an error, which must stop the service too.
            work = self._load_and_watch(port), self._keep_house(), self._drain_when_told()
            tasks = [*map(asyncio.create_task, work)]
            done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in pending:
                task.cancel()
            await asyncio.wait(tasks)
            for task in done:
                task.result()
        _log.info("stopped")

    def _listen(self, port: socket.socket, ops: socket.socket) -> None:
        dispatcher = Dispatcher(
            self._converters,
            self._reporter,
            self._background.answer_canary,
            self._metrics.canaries.inc,
            lambda call: keep_bundle(call, self._background.certificate.chain),
            self._settings.timeout,
        )
        webhook = Webhook(self._reader, dispatcher, self._state.status, lambda: len(self._calls))
        for_calls, for_ops = self._connection_limits()
        self._calls = Listener(
            port,
            webhook.handle,
            limit=for_calls,
            room=self._room,
            shortcut=webhook.take_plain_call,
            context=lambda: self._background.certificate.context,
            on_drop=lambda cause: self._metrics.connections_dropped.labels(cause).inc(),
        )
        self._ops = Listener(ops, self._state.handle, limit=for_ops, room=self._room)
        urls = {"url": f"https://{_address(port)}/convert", "ops_url": f"http://{_address(ops)}"}
        limits = {"workers": self._settings.worker_count, "connections": for_calls}
        _log.info("listening", extra={**urls, **limits})

    def _connection_limits(self) -> tuple[int, int]:
        """Return each port's limit, so that callers leave descriptors to workers and a reload."""
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        descriptors = _DESCRIPTORS if descriptors == resource.RLIM_INFINITY else descriptors
        # A worker takes two, and a reload has two sets of workers. Each wired CRD is watched.
        workers = 2 * (self._settings.worker_count + 1) + EXTRA_WORKERS
        kept = _OTHER_DESCRIPTORS + 2 * workers + len(self._settings.wire)
        spare = max(descriptors - kept, descriptors // 4)
        for_ops = min(_OPS_CONNECTION_LIMIT, spare // 8 + 1)
        by_memory = self._budget.limit // _LIMIT_FOR_A_CONNECTION
        # A forwarded call has a second connection, to its upstream.
        by_descriptors = (spare - for_ops) // (2 if self._settings.upstream else 1)
        return min(CONNECTION_LIMIT, by_descriptors, by_memory), for_ops

    async def _load_and_watch(self, port: socket.socket) -> None:
        await self._converters.load()
        if ca := self._background.temporary_ca:
            address = _address(port).replace("[::]", "localhost").replace("0.0.0.0", "localhost")
            command = ["curl", "--cacert", str(ca), "-d", "@review.json"]
            call = shlex.join([*command, f"https://{address}/convert"])
            _log.info("using a temporary certificate", extra={"call": call})
        # The objects that exist by now stay alive, so scanning them would only delay some call.
        gc.freeze()
        await self._converters.watch()

    async def _keep_house(self) -> None:
        zombies: set[int] = set()
        while True:
            await asyncio.sleep(_HOUSEKEEPING_PERIOD)
            with surviving_shortage("housekeeping"):
                self._calls.sweep()
                self._ops.sweep()
                self._room.return_freed()
                if self._converters.current:
                    self._converters.current.pool.measure()
                if os.getpid() == 1:  # Process 1 inherits every orphan of the container.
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

    def _problems(self) -> list[Problem]:
        return self._state.problems()

    def _update_metrics(self, readiness: Gates) -> CollectorRegistry:
        self._reporter.count()
        self._metrics.snapshot = [
            *gauges.of_front(readiness, self._reader.in_flight, len(self._calls)),
            *gauges.of_converters(self._converters),
            *gauges.of_workers(self._converters.pools()),
            *gauges.of_certificate(self._background.certificate),
            *gauges.of_controller(self._background.controller),
        ]
        return self._metrics.registry


def _reap_orphans(seen_before: set[int]) -> set[int]:
    """Reap the zombies that were seen last time too. asyncio reaps its own children sooner."""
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
