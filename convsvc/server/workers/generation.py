"""One loaded set of converters with its workers. A reload makes a new one."""

import asyncio
import time
from typing import Self

import msgspec

from convsvc.errors import ConvsvcError, DefinitionError, render
from convsvc.kube import review
from convsvc.plugins.discovery import Source, discover
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.settings import Settings
from convsvc.server.telemetry.metrics import Metrics
from convsvc.server.workers.forkserver import ForkServer
from convsvc.server.workers.pool import WorkerPool
from convsvc.worker.messages import ConverterInfo, LoadPlan, LoadReport
from convsvc.worker.outcome import Notice, ReviewOutcome


class Generation:
    """The converters that loaded, the sources that did not, and the workers."""

    def __init__(
        self, fork_server: ForkServer, pool: WorkerPool, sources: list[Source], report: LoadReport
    ) -> None:
        self.fork_server = fork_server
        self.pool = pool
        self.sources = [source.name for source in sources]
        self.kinds = report.converters
        # The error of each source that failed to load, or to convert a sample.
        self.failures = report.failures
        self.duplicates = report.duplicates
        self.read = report.read

    @classmethod
    async def load(cls, settings: Settings, metrics: Metrics) -> Self:
        """Load the converters in new processes, and convert their samples there."""
        fork_server, sources, report = await _start_fork_server(settings)
        pool = WorkerPool(fork_server, settings, metrics)
        generation = cls(fork_server, pool, sources, report)
        try:
            await pool.start()
            await generation._check_workers(settings.load_timeout)
            await generation._convert_samples(settings)
        except BaseException:
            await generation.close()
            raise
        return generation

    def unusable(self, settings: Settings) -> str | None:
        """Say why a service cannot start with these converters, if so."""
        if self.duplicates:
            return " ".join(self.failures[source] for source in sorted(self.duplicates))
        if self.kinds:
            return None
        if self.failures:
            return f"no converter loaded: {'; '.join(self.failures.values())}"
        places = ", ".join(self.sources or map(str, settings.converters))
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

    async def retire(self) -> None:
        """Close once every call in the pool is answered, which is by its deadline at the latest."""
        try:
            while self.pool.unanswered:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        finally:
            await self.close()

    async def close(self) -> None:
        """End the fork server and the workers."""
        self.pool.close()
        await self.fork_server.close()

    async def _check_workers(self, limit: float) -> None:
        """Send an empty review: there may be no sample, and a sample must not get the blame."""
        if (await self._convert("", [], "", limit))[0].failure:
            raise ConvsvcError(
                "the converters loaded, but no worker process answers",
                fix="look in the log for why; the limit on processes or memory may be too low",
            )

    async def _convert_samples(self, settings: Settings) -> None:
        # Convert no more samples at once than there are workers, so that none waits and is shed.
        turns = asyncio.Semaphore(settings.worker_count)

        async def try_kind(info: ConverterInfo) -> None:
            source = info.source
            for file, sample in info.samples:
                async with turns:
                    problem = await self._try_sample(info, sample, settings.load_timeout)
                if problem is not None:
                    info.error = f"{source}: its sample {file} does not convert: {problem}"
                    self.failures[source] = info.error
                    return

        await asyncio.gather(*map(try_kind, self.kinds.values()))

    async def _try_sample(self, info: ConverterInfo, sample: bytes, limit: float) -> str | None:
        """Convert a sample to each other version and back, and return what went wrong."""
        own = msgspec.json.decode(sample).get("apiVersion")
        for desired in (f"{info.group}/{version}" for version in info.versions):
            obj = sample
            for target in (desired, own) if desired != own else ():
                outcome, body = await self._convert(info.name, [obj], target, limit)
                if incident := outcome.failure or outcome.notices.get(Notice.QUARANTINED):
                    return str(incident)
                (obj,) = review.converted_objects(b"".join(body))
        return None

    async def _convert(
        self, kind: str, objects: list[bytes], desired: str, limit: float
    ) -> tuple[ReviewOutcome, list[bytes]]:
        body = review.request("sample", [msgspec.Raw(obj) for obj in objects], desired)
        now = time.monotonic()
        call = ReviewCall(review.read_head(body), [body], len(body), now, limit, now + limit, kind)
        answered: asyncio.Future[tuple[ReviewOutcome, list[bytes]]] = asyncio.Future()
        self.pool.submit(call, lambda *answer: answered.set_result(answer))
        return await asyncio.shield(answered)


async def _start_fork_server(settings: Settings) -> tuple[ForkServer, list[Source], LoadReport]:
    """Start fork servers until one has loaded, each without the sources that ended earlier ones."""
    fatal: dict[str, str] = {}
    while True:
        fork_server = await ForkServer.start()
        try:
            # Look for the sources while the fork server's Python starts.
            sources = await asyncio.to_thread(
                discover, settings.converters, bundled=settings.bundled
            )
            untried = [source for source in sources if source.name not in fatal]
            plan = LoadPlan(untried, frozenset(settings.quarantine), settings.worker_memory)
            report = await fork_server.load(plan, settings.load_timeout)
        except BaseException as error:
            await fork_server.close()
            if not isinstance(error, DefinitionError):
                raise
            fatal[str(error.file)] = str(error)
        else:
            report.failures.update(fatal)
            return fork_server, sources, report
