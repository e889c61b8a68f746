"""The converters in service: the first load, reloads, and how reviews find them."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from convsvc.errors import ConvsvcError, render
from convsvc.kube.review import Head
from convsvc.plugins.discovery import fingerprint
from convsvc.plugins.reads import Stamp, stamp
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.scheduler.faults import failure_of
from convsvc.server.settings import Settings
from convsvc.server.telemetry.metrics import UNKNOWN, Metrics, ReviewMetrics
from convsvc.server.workers.generation import Generation
from convsvc.server.workers.pool import OnAnswer
from convsvc.worker.messages import ConverterInfo
from convsvc.worker.outcome import ReviewResult

_log = logging.getLogger(__name__)

# Checking the files takes a few milliseconds. A ConfigMap itself takes up to a minute to arrive.
_POLL_PERIOD = 1.0  # seconds
# Files are loaded once they have not changed for this long, so that a copy in progress can finish.
_SETTLE_TIME = 0.2  # seconds

# Takes a call, and calls its second argument once, by the call's deadline.
Answerer = Callable[[ReviewCall, OnAnswer], None]


@dataclass(slots=True)
class ReviewRoute:
    """Who answers the reviews towards one version of one kind, and where they are counted."""

    answer: Answerer
    metrics: ReviewMetrics
    converter: ConverterInfo | None = None
    version: str = UNKNOWN
    quarantine: bool = False


def _always_fail(result: ReviewResult, problem: str) -> Answerer:
    return lambda call, on_answer: on_answer(failure_of(call, result, problem), [])


class Converters:
    """Holds the generation that serves, and replaces it only with one that breaks nothing."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.current: Generation | None = None
        self.loaded = asyncio.Event()
        # Set this to load again, whether or not a file has changed.
        self.reload_asked = asyncio.Event()
        self._settings = settings
        self._metrics = metrics
        self._routes: dict[tuple[str, str], ReviewRoute] = {}
        self._unknown = ReviewRoute(
            _always_fail(ReviewResult.SHED, "the converters are still loading"),
            ReviewMetrics(metrics, UNKNOWN, UNKNOWN, UNKNOWN, ()),
        )
        # As of the last load: a digest of the files at --converters, and each file that was read.
        self._files = ""
        self._read: dict[str, Stamp] = {}
        self._retiring: dict[asyncio.Task[None], Generation] = {}
        # If the latest reload was refused: the errors of the sources to blame, and the reason.
        self._refused: dict[str, str] = {}
        self._reload_error: str | None = None

    def route(self, head: Head) -> ReviewRoute:
        """Return a review's route. An unknown kind goes to a worker, which writes the Failure."""
        return (
            self._routes.get((head.desired, head.kind))
            or self._routes.get((head.desired.partition("/")[0], head.kind))
            or self._unknown
        )

    def ready_kinds(self) -> dict[str, tuple[str, ...]]:
        """Return the versions of each "group/Kind" that serves."""
        kinds = self.current.kinds if self.current else {}
        return {name: info.versions for name, info in kinds.items() if info.error is None}

    def failures(self) -> dict[str, str]:
        """Return the error of each source that failed when it was last loaded."""
        return {**(self.current.failures if self.current else {}), **self._refused}

    def status(self) -> dict[str, object]:
        """Return the report for /converters."""
        kinds = self.current.kinds.values() if self.current else ()
        return {
            "converters": [_describe(info, self._settings) for info in kinds],
            "failed": [{"source": name, "error": error} for name, error in self.failures().items()],
            "reloadError": self._reload_error,
        }

    def update_metrics(self) -> None:
        """Set the gauges of the converters and their workers. Call this before a scrape."""
        if self.current is None:
            return
        metrics, failures = self._metrics, self.failures()
        metrics.converter_ready.clear()
        for info in self.current.kinds.values():
            metrics.converter_ready.labels(info.group, info.kind).set(not info.error)
        metrics.load_failed.clear()
        for source in (*self.current.sources, *failures):
            metrics.load_failed.labels(source).set(source in failures)
        pools = [generation.pool for generation in (self.current, *self._retiring.values())]
        metrics.queued.set(sum(len(pool.scheduler.queue) for pool in pools))
        metrics.workers.labels("idle").set(sum(len(pool.scheduler.idle) for pool in pools))
        metrics.workers.labels("busy").set(sum(len(pool.scheduler.busy) for pool in pools))
        metrics.workers.labels("starting").set(sum(pool.scheduler.starting for pool in pools))
        sizes = [worker.memory for pool in pools for worker in pool.workers.values()]
        metrics.worker_memory.set(max(sizes, default=0))

    async def load(self) -> None:
        """Load for the first time. Raises ConvsvcError if the service cannot start."""
        self._files, _ = await self._stamp_files()
        generation = await Generation.load(self._settings, self._metrics)
        if problem := generation.unusable(self._settings):
            await generation.close()
            raise ConvsvcError(problem)
        self._switch(generation)

    async def watch(self) -> None:
        """Reload on a changed file, on request or if the fork server ends, until cancelled."""
        assert self.current is not None
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_PERIOD):
                    await self.reload_asked.wait()
            seen = await self._stamp_files()
            if seen != (self._files, self._read):
                await asyncio.sleep(_SETTLE_TIME)
                if seen != await self._stamp_files() and not self.reload_asked.is_set():
                    continue
            elif self.current.fork_server.alive and not self.reload_asked.is_set():
                continue
            self.reload_asked.clear()
            self._files, self._read = seen
            await self._reload(self.current)

    async def close(self) -> None:
        """End every worker."""
        if self.current is not None:
            await self.current.close()
        await asyncio.gather(*self._retiring)

    async def _stamp_files(self) -> tuple[str, dict[str, Stamp]]:
        return await asyncio.to_thread(
            lambda: (fingerprint(self._settings.converters), {f: stamp(f) for f in self._read})
        )

    async def _reload(self, old: Generation) -> None:
        if not old.fork_server.alive:
            _log.error("the fork server has ended; loading the converters again")
        try:
            new = await Generation.load(self._settings, self._metrics)
        except (ConvsvcError, OSError) as error:
            self._refuse(str(error), {})
            return
        # Without their fork server the old converters cannot serve on, so take what loads.
        broken = new.breaks(old) if old.fork_server.alive else {}
        if problem := new.unusable(self._settings) or "; ".join(broken.values()):
            self._read = {**self._read, **new.read}
            self._refuse(problem, {**new.failures, **broken})
            await new.close()
            return
        self._switch(new)
        self._metrics.reloads.labels("success").inc()
        retiring = asyncio.create_task(old.retire())
        self._retiring[retiring] = old
        retiring.add_done_callback(self._retiring.pop)

    def _refuse(self, problem: str, failures: dict[str, str]) -> None:
        self._refused, self._reload_error = failures, problem
        self._metrics.reloads.labels("failure").inc()
        _log.error("reload refused; the old converters serve on", extra={"cause": problem})

    def _switch(self, new: Generation) -> None:
        old, self.current = self.current, new
        self._refused, self._reload_error = {}, None
        self._read = new.read
        self._routes, self._unknown.answer = {}, new.pool.submit
        for name in sorted(old.kinds.keys() - new.kinds.keys()) if old else ():
            _log.warning("converter removed", extra={"kind": name})
        for info in new.kinds.values():
            self._add_routes(info, new.pool.submit)
        self.loaded.set()
        for source, error in new.failures.items():
            _log.error("converter failed to load", extra={"source": source, "cause": error})
        for warning in quarantine_warnings(new, self._settings):
            _log.warning("check --quarantine", extra={"cause": warning})
        counts = {"ready": len(self.ready_kinds()), "failed": len(new.failures)}
        _log.info("converters loaded", extra=counts)

    def _add_routes(self, info: ConverterInfo, answer: Answerer) -> None:
        if info.error:
            answer = _always_fail(ReviewResult.ERROR, f"its converter failed to load: {info.error}")
        for version in info.versions:
            desired = f"{info.group}/{version}"
            metrics = ReviewMetrics(self._metrics, info.group, info.kind, version, info.versions)
            quarantine = f"{desired}/{info.kind}" in self._settings.quarantine
            route = ReviewRoute(answer, metrics, info, version, quarantine)
            self._routes[desired, info.kind] = route
        # The group alone stands for every version that the converter lacks.
        metrics = ReviewMetrics(self._metrics, info.group, info.kind, UNKNOWN, ())
        self._routes[info.group, info.kind] = ReviewRoute(answer, metrics, info)


def quarantine_warnings(generation: Generation, settings: Settings) -> list[str]:
    """Say what is wrong with each --quarantine that does harm or nothing."""
    warnings = []
    for target in settings.quarantine:
        group, version, name = target.split("/")
        info = generation.kinds.get(f"{group}/{name}")
        if info is None or version not in info.versions:
            warnings.append(f"{target} has no effect: no converter has that kind and version")
        elif version == info.storage:
            problem = (
                f"{target} is the storage version, so a write that should be refused is stored "
                "without its fields"
            )
            warnings.append(render(problem, "quarantine only versions that are read through"))
    return warnings


def _describe(info: ConverterInfo, settings: Settings) -> dict[str, object]:
    when, message = info.last_failure or (None, info.error)
    return {
        "group": info.group,
        "kind": info.kind,
        "versions": info.versions,
        "source": info.source,
        "state": "failed" if info.error else "ready",
        "samples": len(info.samples),
        "quarantine": [
            v for v in info.versions if f"{info.group}/{v}/{info.kind}" in settings.quarantine
        ],
        "lastError": message,
        "lastErrorTime": when and datetime.fromtimestamp(when, UTC).isoformat(timespec="seconds"),
    }
