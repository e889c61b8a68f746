"""The converters in service: the first load, reloads, and how reviews find them."""

import asyncio
import contextlib
import logging
from dataclasses import dataclass
from datetime import UTC, datetime

from convsvc.errors import ConvsvcError
from convsvc.kube.review import Head
from convsvc.plugins.discovery import fingerprint
from convsvc.plugins.reads import Stamp, stamp
from convsvc.server.scheduler.queue import Lane
from convsvc.server.settings import Settings
from convsvc.server.telemetry.metrics import UNKNOWN, Metrics, ReviewMetrics
from convsvc.server.workers.generation import Generation, Kind

_log = logging.getLogger(__name__)

# A look at the files takes some milliseconds. A ConfigMap itself takes up to a minute to arrive.
_LOOK_EVERY = 1.0
# Files are loaded once they have been still for this long, so that a copy is seldom seen half done.
_SETTLE = 0.2


@dataclass(slots=True)
class Route:
    """All that is the same for each review towards one version of one kind."""

    kind: Kind | None
    version: str
    metrics: ReviewMetrics
    small: Lane
    large: Lane
    quarantine: bool = False


class Converters:
    """Holds the generation that serves, and replaces it only with one that passes."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.current: Generation | None = None
        self.loaded = asyncio.Event()
        self._settings = settings
        self._metrics = metrics
        self._routes: dict[tuple[str, str], Route] = {}
        self._unknown = Route(None, UNKNOWN, metrics.unknown, Lane(large=False), Lane(large=True))
        self._asked = asyncio.Event()
        # How the files at --converters were at the last load, and those that it read anywhere.
        self._files = ""
        self._read: dict[str, Stamp] = {}
        self._retiring: dict[asyncio.Task[None], Generation] = {}
        # The sources that kept the latest reload from being used, and why it was not.
        self._refused: dict[str, str] = {}
        self._reload_error: str | None = None
        self._published: set[str] = set()

    def route(self, head: Head) -> Route:
        """Return the route for a review. Even an unknown kind has one, and a worker explains."""
        return (
            self._routes.get((head.desired, head.kind))
            or self._routes.get((head.desired.partition("/")[0], head.kind))
            or self._unknown
        )

    def generations(self) -> list[Generation]:
        """The one that serves, and those that still finish their calls."""
        return [*filter(None, [self.current]), *self._retiring.values()]

    def ready_kinds(self) -> dict[str, tuple[str, ...]]:
        """The versions of each "group/Kind" that serves."""
        kinds = self.current.kinds if self.current else {}
        return {name: kind.info.versions for name, kind in kinds.items() if kind.error is None}

    def failures(self) -> dict[str, str]:
        """The error of each source that failed when it was last loaded."""
        return {**(self.current.failures if self.current else {}), **self._refused}

    def status(self) -> dict[str, object]:
        """The report at /converters."""
        kinds = self.current.kinds.values() if self.current else ()
        return {
            "converters": [_describe(kind, self._settings) for kind in kinds],
            "failed": [{"source": name, "error": error} for name, error in self.failures().items()],
            "reloadError": self._reload_error,
        }

    def ask_reload(self) -> None:
        """Load again, whether or not a file has changed."""
        self._asked.set()

    async def load(self) -> None:
        """Load for the first time. Raises ConvsvcError if the service cannot start."""
        self._files, _ = await self._look()
        generation = await Generation.load(self._settings, self._metrics)
        if problem := generation.unusable(self._settings):
            await generation.close()
            raise ConvsvcError(problem)
        self._switch(generation)

    async def watch(self) -> None:
        """Reload whenever there is a reason. Runs until it is cancelled."""
        assert self.current is not None
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_EVERY):
                    await self._asked.wait()
            seen = await self._look()
            if seen != (self._files, self._read):
                await asyncio.sleep(_SETTLE)
                if seen != await self._look() and not self._asked.is_set():
                    continue
            elif self.current.template.alive and not self._asked.is_set():
                continue
            self._asked.clear()
            self._files, self._read = seen
            await self._reload(self.current)

    async def close(self) -> None:
        """End every worker."""
        if self.current is not None:
            await self.current.close()
        await asyncio.gather(*self._retiring)

    async def _look(self) -> tuple[str, dict[str, Stamp]]:
        return await asyncio.to_thread(
            lambda: (fingerprint(self._settings.converters), {f: stamp(f) for f in self._read})
        )

    async def _reload(self, old: Generation) -> None:
        if not old.template.alive:
            _log.error("the process that forks workers has ended; loading the converters again")
        try:
            new = await Generation.load(self._settings, self._metrics)
        except (ConvsvcError, OSError) as error:
            self._refuse(str(error), {})
            return
        # Without a template, the old converters cannot be kept for long.
        broken = new.breaks(old) if old.template.alive else {}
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
        self._publish_failures()
        self._metrics.reloads.labels("failure").inc()
        _log.error("reload refused; the old converters serve on", extra={"cause": problem})

    def _switch(self, new: Generation) -> None:
        old, self.current = self.current, new
        self._refused, self._reload_error = {}, None
        self._read = new.read
        self._routes = {}
        for name, gone in old.kinds.items() if old else ():
            if name not in new.kinds:
                self._metrics.converter_ready.remove(gone.info.group, gone.info.kind)
                _log.warning("converter removed", extra={"kind": name})
        for kind in new.kinds.values():
            self._add_routes(kind)
            self._metrics.converter_ready.labels(kind.info.group, kind.info.kind).set(
                not kind.error
            )
        self._publish_failures()
        self.loaded.set()
        for source, error in new.failures.items():
            _log.error("converter failed to load", extra={"source": source, "cause": error})
        for warning in quarantine_warnings(new, self._settings):
            _log.warning("check --quarantine", extra={"cause": warning})
        counts = {"ready": len(self.ready_kinds()), "failed": len(new.failures)}
        _log.info("converters loaded", extra=counts)

    def _add_routes(self, kind: Kind) -> None:
        info = kind.info
        for version in (*info.versions, UNKNOWN):
            known = version != UNKNOWN
            desired = f"{info.group}/{version}" if known else info.group
            sources = info.versions if known else ()
            self._routes[desired, info.kind] = Route(
                kind,
                version,
                ReviewMetrics(self._metrics, info.group, info.kind, version, sources),
                kind.small,
                kind.large,
                quarantine=f"{desired}/{info.kind}" in self._settings.quarantine,
            )

    def _publish_failures(self) -> None:
        assert self.current is not None
        failures = self.failures()
        sources = {*self.current.sources, *failures}
        for source in self._published - sources:
            self._metrics.load_failed.remove(source)
        for source in sources:
            self._metrics.load_failed.labels(source).set(source in failures)
        self._published = sources


def quarantine_warnings(generation: Generation, settings: Settings) -> list[str]:
    """Say what is wrong with each --quarantine that does harm or nothing."""
    warnings = []
    for target in settings.quarantine:
        group, version, name = target.split("/")
        kind = generation.kinds.get(f"{group}/{name}")
        if kind is None or version not in kind.info.versions:
            warnings.append(f"{target} has no effect: no converter has that kind and version")
        elif version == kind.info.storage:
            warnings.append(
                f"{target} is the storage version, so a write that should be refused is stored "
                "without its fields. Fix: quarantine only versions that are read through."
            )
    return warnings


def _describe(kind: Kind, settings: Settings) -> dict[str, object]:
    info = kind.info
    when, message = kind.last_failure or (None, kind.error)
    return {
        "group": info.group,
        "kind": info.kind,
        "versions": info.versions,
        "source": info.source,
        "state": "failed" if kind.error else "ready",
        "samples": len(info.samples),
        "quarantine": [
            v for v in info.versions if f"{info.group}/{v}/{info.kind}" in settings.quarantine
        ],
        "lastError": message,
        "lastErrorTime": when and datetime.fromtimestamp(when, UTC).isoformat(timespec="seconds"),
    }
