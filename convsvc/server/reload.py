"""The converters in service: the first load, reloads, and how reviews find them."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from convsvc.cluster.problems import IN_THE_LOG, uncovered
from convsvc.errors import ConvsvcError, UsageError
from convsvc.kube.crd import Crd
from convsvc.kube.review import Head
from convsvc.plugins.discovery import fingerprint
from convsvc.plugins.files import Stamp, stamp
from convsvc.server.scheduler.memory import MemoryBudget
from convsvc.server.schemas import ClusterSchemas
from convsvc.server.settings import Settings
from convsvc.server.telemetry.metrics import UNKNOWN, GuardMetrics, Metrics, ReviewMetrics
from convsvc.server.telemetry.recent import RecentResults
from convsvc.server.upstream.upstreams import Upstreams
from convsvc.server.wired import WiredKinds
from convsvc.server.workers.generation import Generation
from convsvc.server.workers.pool import WorkerPool
from convsvc.shortage import surviving_shortage
from convsvc.worker.messages import ConverterInfo

_log = logging.getLogger(__name__)

# Checking the files takes a few milliseconds. A ConfigMap itself takes up to a minute to arrive.
_POLL_PERIOD = 1.0  # seconds
# Files are loaded once they have not changed for this long, so that a copy in progress can finish.
_SETTLE_TIME = 0.2  # seconds
# A reload that failed through no fault of a source, as for lack of descriptors, is tried again.
_RETRY_AFTER = 10.0  # seconds


@dataclass(slots=True)
class ReviewRoute:
    metrics: ReviewMetrics
    guard_metrics: GuardMetrics
    recent: RecentResults
    version: str = UNKNOWN
    converter: ConverterInfo | None = None
    quarantine: bool = False
    # Whether an upstream answers, and not a worker.
    proxied: bool = False


class Converters:
    """Holds the generation that serves, and replaces it only with one that breaks nothing."""

    def __init__(
        self, settings: Settings, metrics: Metrics, budget: MemoryBudget, upstreams: Upstreams
    ) -> None:
        self._budget = budget
        self.upstreams = upstreams
        upstreams.on_change = self._route_anew
        self.current: Generation | None = None
        self.loaded = asyncio.Event()
        self.on_switch: Callable[[], None] = lambda: None
        self._reload_asked = False
        self._wake = asyncio.Event()
        self.schemas = ClusterSchemas(settings.wire, self._wake.set)
        self.wired = WiredKinds(settings.service)
        self._settings = settings
        self._metrics = metrics
        self._routes: dict[tuple[str, str], ReviewRoute] = {}
        unknown = ReviewMetrics(metrics, UNKNOWN, UNKNOWN, UNKNOWN, ())
        self.unknown_results = RecentResults()
        guard = GuardMetrics(metrics, UNKNOWN, UNKNOWN)
        self._unknown = ReviewRoute(unknown, guard, self.unknown_results)
        # By kind and revision, so that a load for another reason forgets nothing.
        self._recent: dict[tuple[str, str], RecentResults] = {}
        # As of the last load: a digest of the files at --converters, and each file that was read.
        self._files = ""
        self._read: dict[str, Stamp] = {}
        self._retiring: dict[asyncio.Task[None], WorkerPool] = {}
        # If the latest reload was refused: the errors of the sources to blame, and the reason.
        self._refused: dict[str, str] = {}
        self._reload_error: str | None = None
        self._refused_samples: list[str] = []
        self._retry_at = math.inf
        # If the fork server's end forced a reload that lost kinds: the last generation with them.
        self._last_whole: Generation | None = None

    def ask_to_reload(self) -> None:
        """Load again, whether or not a file has changed."""
        self._reload_asked = True
        self._wake.set()

    async def take_crd(self, name: str, crd: Crd | None) -> None:
        """Take a CRD in `--wire` as the cluster has it now, or None if the cluster has none."""
        was_here = name in self.wired.here
        self.wired.update(name, crd, time.monotonic())
        self.upstreams.take_crd(name, crd)
        if self._refused and was_here and name not in self.wired.here:
            self.ask_to_reload()  # The reload may have been refused for this CRD's sake.
        await self.schemas.update(name, crd)

    def route(self, head: Head) -> ReviewRoute:
        exact = self._routes.get((head.desired, head.kind))
        return exact or self._routes.get((head.desired.partition("/")[0], head.kind), self._unknown)

    def ready_kinds(self) -> dict[str, list[str]]:
        """Return the versions of each "group/Kind" that serves."""
        return {
            info.name: list(info.versions)
            for info in self._kinds()
            if info.source and not info.error
        }

    def failures(self) -> dict[str, str]:
        """Return the error of each source that failed when it was last loaded."""
        return {**(self.current.failures if self.current else {}), **self._refused}

    def load_errors(self) -> list[str]:
        errors = self.failures().values() or filter(None, [self._reload_error])
        return [self.public(error) for error in errors]

    def results(self) -> list[tuple[ConverterInfo, RecentResults]]:
        return [(info, self._recent[info.name, info.revision]) for info in self._kinds()]

    def crd_of(self, info: ConverterInfo) -> str | None:
        """Return the name of a converter's CRD, which only `--wire` or its `crd=` can tell."""
        return self.schemas.name_of(info.name) or info.crd

    def status(self) -> dict[str, object]:
        return {
            "converters": [self._describe(*each) for each in self.results()],
            "folders": self.current.folders if self.current else {},
            "failed": [{"source": s, "error": self.public(e)} for s, e in self.failures().items()],
            "reloadError": self._reload_error and self.public(self._reload_error),
            "schemas": self.schemas.states(),
        }

    def pools(self) -> list[WorkerPool]:
        """Return the pool that serves, and the old ones that still have calls to answer."""
        return [self.current.pool, *self._retiring.values()] if self.current else []

    def unready(self) -> str | None:
        if self.current is None:
            return "the converters are loading"
        if lost := self._lost(self.current):
            return self.public("; ".join(lost))
        if any(not info.error for info in self.current.kinds.values()):
            causes = [*self.current.failures.values()] if self._settings.require_all else []
        elif self.upstreams.kinds and not self._settings.require_all:
            return self.upstreams.unready()
        else:
            causes = [*self.current.failures.values(), *filter(None, [self.upstreams.unready()])]
        return self.public("; ".join(causes)) or None

    async def load(self) -> None:
        """Load for the first time. Raises ConvsvcError if the service cannot start."""
        self._files, _ = await asyncio.to_thread(self._stamp_files)
        crds = self.schemas.newest()
        generation = await Generation.load(self._settings, self._metrics, crds, self._budget)
        if problem := generation.unusable():
            await generation.pool.close()
            raise ConvsvcError(problem)
        self._switch(generation, crds)

    async def watch(self) -> None:
        """Reload on a changed file or schema, on request or if the fork server ends."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_PERIOD):
                    await self._wake.wait()
            self._wake.clear()
            with surviving_shortage("reload"):
                await self._reload_if_due()

    async def close(self) -> None:
        if self.current is not None:
            await self.current.pool.close()
        await asyncio.gather(*self._retiring)

    def public(self, error: str) -> str:
        """Return a load's error for anyone to read. A sample may be a copy of a real object."""
        for part in (*self._refused_samples, *(self.current.sample_errors if self.current else ())):
            error = error.replace(part, IN_THE_LOG)
        return error

    def _kinds(self) -> list[ConverterInfo]:
        proxied = (kind.info for kind in self.upstreams.kinds.values())
        return [*self.current.kinds.values(), *proxied] if self.current else []

    def _stamp_files(self) -> tuple[str, dict[str, Stamp]]:
        return fingerprint(self._settings.converters), {file: stamp(file) for file in self._read}

    def _lost(self, new: Generation) -> list[str]:
        """Return the error of each source whose kinds were lost with the fork server."""
        if (whole := self._last_whole) is None:
            return []
        served = {info.source for info in whole.kinds.values()}
        return [error for source, error in new.breaks(whole).items() if source in served]

    def _abandoned(self, old: Generation, new: Generation) -> dict[str, str]:
        """Return an error for each old source that converts more of a wired CRD than `new` does."""
        errors = {}
        for crd in self.wired.here.values():
            before, after = (each.kinds.get(f"{crd.group}/{crd.kind}") for each in (old, new))
            kept = after.versions if after else None
            loses = before and {*before.versions}.intersection(crd.schemas).difference(kept or ())
            if before and loses and not before.error and (problem := uncovered(crd, kept)):
                errors[before.source] = (
                    f"the new files are not served, since they would break {problem}"
                )
        return errors

    async def _reload_if_due(self) -> None:
        assert self.current is not None
        seen = await asyncio.to_thread(self._stamp_files)
        if changed := seen != (self._files, self._read):
            await asyncio.sleep(_SETTLE_TIME)
            settled = seen == await asyncio.to_thread(self._stamp_files)
            if not (settled or self._reload_asked):
                return
        asked = self._reload_asked or time.monotonic() >= self._retry_at
        counted = changed or asked or not self.current.pool.fork_server.alive
        if counted or self.schemas.need_load():
            self._reload_asked, self._retry_at = False, math.inf
            self._files, self._read = seen
            result = "success" if await self._reload(self.current) else "failure"
            # A new schema alone is no change of the converters, and has a metric of its own.
            self._metrics.reloads.labels(result).inc(counted)

    async def _reload(self, old: Generation) -> bool:
        if not old.pool.fork_server.alive:
            _log.error("the fork server has ended; loading the converters again")
        crds = self.schemas.newest()
        try:
            new = await Generation.load(self._settings, self._metrics, crds, self._budget)
        except (ConvsvcError, OSError) as error:
            self._refuse(str(error), {}, crds)
            if not isinstance(error, UsageError):
                self._retry_at = time.monotonic() + _RETRY_AFTER
            return False
        if new.shed_a_sample:
            self._retry_at = time.monotonic() + _RETRY_AFTER
        # Without their fork server the old converters cannot serve on, so take what loads.
        broken = self._abandoned(old, new) | new.breaks(old) if old.pool.fork_server.alive else {}
        if problem := new.unusable() or "; ".join(broken.values()):
            self._read = {**self._read, **new.read}
            self._refused_samples = new.sample_errors
            self._refuse(problem, {**new.failures, **broken}, crds)
            await new.pool.close()
            return False
        self._switch(new, crds)
        if not old.pool.fork_server.alive:
            old.pool.hand_over(new.pool)
            self._last_whole = self._last_whole or old
        if not self._lost(new):
            self._last_whole = None
        retiring = asyncio.create_task(old.pool.retire())
        self._retiring[retiring] = old.pool
        retiring.add_done_callback(self._retiring.pop)
        return True

    def _refuse(self, problem: str, failures: dict[str, str], crds: dict[str, bytes]) -> None:
        self._refused, self._reload_error = failures, problem
        self.schemas.refused(crds, self.public(problem))
        _log.error("reload refused; the old converters serve on", extra={"cause": problem})

    def _switch(self, new: Generation, crds: dict[str, bytes]) -> None:
        old, self.current = self.current, new
        self._refused, self._reload_error = {}, None
        self._read = new.read
        new.pool.fork_server.on_exit = self._wake.set
        for name in sorted(old.kinds.keys() - new.kinds.keys()) if old else ():
            _log.warning("converter removed", extra={"kind": name})
        for name, info in new.kinds.items():
            previous = old.kinds[name].revision if old and name in old.kinds else None
            if info.revision != previous:
                fields = {"kind": name, "revision": info.revision, "previous": previous}
                _log.info("converter changed" if previous else "converter added", extra=fields)
        self._route_anew()
        self.loaded.set()
        self.schemas.loaded(crds, new.kinds)
        for source, error in new.failures.items():
            _log.error("converter failed to load", extra={"source": source, "cause": error})
        for warning in new.quarantine_warnings():
            _log.warning("check --quarantine", extra={"cause": warning})
        counts = {"ready": len(self.ready_kinds()), "failed": len(new.failures)}
        _log.info("converters loaded", extra=counts)

    def _route_anew(self) -> None:
        revisions = [(info.name, info.revision) for info in self._kinds()]
        self._recent = {each: self._recent.get(each) or RecentResults() for each in revisions}
        self._routes = {}
        for info in self._kinds():
            self._add_routes(info)
        self.on_switch()

    def _add_routes(self, info: ConverterInfo) -> None:
        guard = GuardMetrics(self._metrics, info.group, info.kind)
        recent = self._recent[info.name, info.revision]
        proxied = info.name in self.upstreams.kinds
        for version in info.versions:
            metrics = ReviewMetrics(self._metrics, info.group, info.kind, version, info.versions)
            route = ReviewRoute(
                metrics, guard, recent, version, info, version in info.quarantine, proxied
            )
            self._routes[f"{info.group}/{version}", info.kind] = route
        # The group alone stands for every version that the converter lacks.
        metrics = ReviewMetrics(self._metrics, info.group, info.kind, UNKNOWN, ())
        self._routes[info.group, info.kind] = ReviewRoute(
            metrics, guard, recent, UNKNOWN, info, proxied=proxied
        )

    def _describe(self, info: ConverterInfo, recent: RecentResults) -> dict[str, object]:
        when = recent.failed_at and datetime.fromtimestamp(recent.failed_at, UTC)
        return {
            "group": info.group,
            "kind": info.kind,
            "crd": self.crd_of(info),
            "versions": info.versions,
            "source": info.source,
            "revision": info.revision,
            "state": "failed" if info.error else "ready",
            "samples": len(info.samples),
            "quarantine": info.quarantine,
            "lastError": self.public(info.error) if info.error else recent.failure,
            "lastErrorTime": when and when.isoformat(timespec="seconds"),
        }
