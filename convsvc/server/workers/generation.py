"""One loaded set of converters with its workers. A reload makes a new one."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import Self

import msgspec
from msgspec import Raw

from convsvc.errors import ConvsvcError, DefinitionError, render
from convsvc.kube import review
from convsvc.plugins import revision
from convsvc.plugins.discovery import discover
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.scheduler.memory import MemoryBudget
from convsvc.server.settings import Settings
from convsvc.server.telemetry.metrics import Metrics
from convsvc.server.workers.forkserver import ForkServer
from convsvc.server.workers.front import FrontConverters
from convsvc.server.workers.pool import WorkerPool, claim
from convsvc.worker.messages import ConverterInfo, LoadPlan, LoadReport, sendable
from convsvc.worker.outcome import Incident, Notice, ReviewOutcome, ReviewResult


def memory_budget(settings: Settings) -> MemoryBudget:
    """Make the budget of one service, or raise ConvsvcError if the limit is too small."""
    return MemoryBudget(settings.container_memory, settings.worker_memory, settings.worker_count)


class Generation:
    def __init__(self, settings: Settings, pool: WorkerPool, report: LoadReport) -> None:
        self._settings = settings
        self.pool = pool
        self.front = FrontConverters(pool.submit)
        self.sources = report.sources
        self.kinds = report.converters
        # The error of each source that failed to load, or to convert a sample.
        self.failures = report.failures
        self._duplicates = report.duplicates
        self.read = report.read
        # The revision of each folder in --converters, as it was before the load began.
        self.folders: dict[str, str] = {}
        # The parts of `failures` that name a sample object and its fields.
        self.sample_errors: list[str] = []
        # Whether a sample found no worker or no memory, through no fault of its converter.
        self.shed_a_sample = False

    @classmethod
    async def load(
        cls,
        settings: Settings,
        metrics: Metrics,
        crds: dict[str, bytes],
        budget: MemoryBudget | None = None,
    ) -> Self:
        """Load the converters in new processes, and convert their samples there."""
        folders = await asyncio.to_thread(revision.of_folders, settings.converters)
        budget = budget or memory_budget(settings)
        with contextlib.ExitStack() as loading:
            loading.callback(budget.claims.discard, size := lambda: budget.for_loading)
            await claim(budget, size)
            fork_server, report = await _start_fork_server(settings, budget, crds)
            try:
                pool = WorkerPool(fork_server, budget, budget.sizes(report.footprint), metrics)
            except BaseException:
                await fork_server.close()
                raise
        generation = cls(settings, pool, report)
        generation.folders = folders
        try:
            await pool.start()
            await generation._try_workers_and_samples()
        except BaseException:
            await pool.close()
            raise
        return generation

    def unusable(self) -> str | None:
        """Say why a service cannot start with these converters, if so."""
        if self._duplicates:
            return " ".join(self.failures[source] for source in sorted(self._duplicates))
        proxied = {text.partition("=")[0] for text in self._settings.upstream}
        for name in sorted(proxied & self.kinds.keys()):
            problem = f"{name} has both an --upstream and the converter {self.kinds[name].source}"
            return render(problem, "remove one of them")
        if self.kinds or proxied:
            return None
        if self.failures:
            return f"no converter loaded: {'; '.join(self.failures.values())}"
        places = ", ".join(self.sources or map(str, self._settings.converters))
        fix = "name a converter's file or folder with --converters, or use --bundled"
        return render(f"found no converter{f' in {places}' if places else ''}", fix)

    def breaks(self, old: "Generation") -> dict[str, str]:
        """Return the error of each source that works in `old` and is broken here."""
        # A source that was broken already must not hold up a change to the others.
        broken = {name: error for name, error in self.failures.items() if name not in old.failures}
        defining = {info.source for info in self.kinds.values()}
        for name, info in old.kinds.items():
            source = info.source
            if info.error or (name in self.kinds and not self.kinds[name].error):
                continue
            if source in self.failures:
                broken[source] = self.failures[source]
            elif source in self.sources and source not in defining:  # Perhaps half written.
                problem = f"it holds no converter now, and had the one for {name}"
                fix = "restore it, or remove the file to stop converting that kind"
                broken[source] = render(problem, fix, source)
        return broken

    def quarantine_warnings(self) -> Iterator[str]:
        for target in self._settings.quarantine:
            group, version, name = target.split("/")
            info = self.kinds.get(f"{group}/{name}")
            if info is None or version not in info.versions:
                yield f"{target} has no effect: no converter has that kind and version"
            elif version == info.storage:
                harm = "a write that should be refused is stored without its fields"
                fix = "quarantine only versions that are read through"
                yield render(f"{target} is the storage version, so {harm}", fix)

    async def _try_workers_and_samples(self) -> None:
        # Send an empty review first: there may be no sample, and a sample must not get the blame.
        if (await self._convert("", [], ""))[0].failure:
            fix = "look in the log for why; the limit on processes or memory may be too low"
            raise ConvsvcError("the converters loaded, but no worker process answers", fix=fix)
        # Convert no more samples at once than there are workers, so that none waits and is shed.
        turns = asyncio.Semaphore(self._settings.worker_count)
        await asyncio.gather(*(self._try_kind(info, turns) for info in self.kinds.values()))

    async def _try_kind(self, info: ConverterInfo, turns: asyncio.Semaphore) -> None:
        for file, sample in info.samples:
            async with turns:
                incident = await self._try_sample(info, sample)
            if incident:
                info.error = f"{info.source}: its sample {file} does not convert: {incident}"
                self.failures[info.source] = info.error
                self.sample_errors.append(str(incident))
                return

    async def _try_sample(self, info: ConverterInfo, sample: bytes) -> Incident | None:
        """Convert a sample to each other version and back, and return what went wrong."""
        own = msgspec.json.decode(sample).get("apiVersion")
        for desired in (f"{info.group}/{version}" for version in info.versions):
            obj = sample
            for target in (desired, own) if desired != own else ():
                outcome, obj = await self._convert(info.name, [Raw(obj)], target)
                self.shed_a_sample |= outcome.result is ReviewResult.SHED
                if incident := outcome.failure or outcome.notices.get(Notice.QUARANTINED):
                    return incident
        return None

    async def _convert(self, kind: str, objects: list[Raw], to: str) -> tuple[ReviewOutcome, bytes]:
        """Send a review to the workers. Return how it ended, and the JSON of its object."""
        body = review.request("sample", objects, to)
        head, now, limit = review.read_head(body), time.monotonic(), self._settings.load_timeout
        call = ReviewCall(head, [body], len(body), now, limit, now + limit, kind)
        answered: asyncio.Future[tuple[ReviewOutcome, list[bytes]]] = asyncio.Future()
        self.pool.submit(call, lambda *answer: answered.set_result(answer))
        outcome, pieces = await asyncio.shield(answered)
        opening, closing = review.success(head)
        return outcome, b"".join(pieces).removeprefix(opening).removesuffix(closing)


async def _start_fork_server(
    settings: Settings, budget: MemoryBudget, crds: dict[str, bytes]
) -> tuple[ForkServer, LoadReport]:
    """Start fork servers until one has loaded, each without the sources that ended earlier ones."""
    fatal: dict[str, str] = {}
    paths = settings.converters
    while True:
        fork_server = ForkServer.start()
        try:
            # Look for the sources while the fork server's Python starts.
            sources = await asyncio.to_thread(discover, paths, bundled=settings.bundled)
            for source in sources:
                if sendable(source.location) != source.location:
                    fatal[source.name] = render("its path is not UTF-8", "rename it", source.name)
            untried = [source for source in sources if source.name not in fatal]
            memory = budget.load_limit, budget.allowance, settings.worker_memory
            plan = LoadPlan(untried, frozenset(settings.quarantine), *memory, crds)
            report = await fork_server.load(plan, settings.load_timeout)
        except BaseException as error:
            await fork_server.close()
            if not isinstance(error, DefinitionError):
                raise
            fatal[str(error.file)] = str(error)
        else:
            report.failures.update(fatal)
            report.sources = [source.name for source in sources]
            return fork_server, report
