"""One loaded set of converters with its workers. A reload makes a new one."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Self

import msgspec

from convsvc.errors import ConvsvcError, DefinitionError
from convsvc.kube import review
from convsvc.plugins.discovery import Source, discover
from convsvc.server.scheduler.call import Answer, Call
from convsvc.server.scheduler.queue import Lane
from convsvc.server.settings import Settings
from convsvc.server.telemetry.metrics import Metrics
from convsvc.server.workers.forkserver import Template
from convsvc.server.workers.pool import Pool
from convsvc.worker.messages import ConverterInfo, Loaded, Plan, Result


@dataclass
class Kind:
    """A converter as the front sees it."""

    info: ConverterInfo
    # Why it does not serve: a sample of its own did not convert.
    error: str | None = None
    # The time and the message of its latest failed review.
    last_failure: tuple[float, str] | None = None
    small: Lane = field(default_factory=lambda: Lane(large=False))
    large: Lane = field(default_factory=lambda: Lane(large=True))


class Generation:
    """The converters that loaded, the sources that did not, and the workers."""

    def __init__(
        self, template: Template, pool: Pool, sources: list[Source], report: Loaded
    ) -> None:
        self.template = template
        self.pool = pool
        self.sources = [source.name for source in sources]
        self.kinds = {info.name: Kind(info) for info in report.converters}
        # The error of each source that failed, in loading or over a sample.
        self.failures = report.failures
        self.duplicates = report.duplicates
        self.read = report.read

    @classmethod
    async def load(cls, settings: Settings, metrics: Metrics) -> Self:
        """Load the converters in new processes, and convert their samples there."""
        template, sources, report = await _load_template(settings)
        pool = Pool(template, settings.workers, settings.worker_memory, metrics)
        generation = cls(template, pool, sources, report)
        try:
            await pool.start()
            await generation._call_a_worker(settings.load_timeout)
            await generation._convert_samples(settings)
        except BaseException:
            await generation.close()
            raise
        return generation

    def unusable(self, settings: Settings) -> str | None:
        """Why a service cannot start with these converters, if it cannot."""
        if self.duplicates:
            return " ".join(self.failures[source] for source in sorted(self.duplicates))
        if self.kinds:
            return None
        if self.failures:
            return f"no converter loaded: {'; '.join(self.failures.values())}"
        places = ", ".join(self.sources or map(str, settings.converters))
        return (
            f"found no converter{f' in {places}' if places else ''}. "
            "Fix: name a converter's file or folder with --converters, or use --bundled."
        )

    def breaks(self, old: "Generation") -> dict[str, str]:
        """The error of each source that would serve less well than it does in `old`."""
        # One that was broken already must not hold up a change to the others.
        broken = {name: error for name, error in self.failures.items() if name not in old.failures}
        defining = {kind.info.source for kind in self.kinds.values()}
        for name, kind in old.kinds.items():
            source = kind.info.source
            if kind.error or (name in self.kinds and not self.kinds[name].error):
                continue
            if source in self.failures:
                broken[source] = self.failures[source]
            elif source in self.sources and source not in defining:  # As when it is half written.
                broken[source] = (
                    f"{source}: it holds no converter now, and had the one for {name}. "
                    "Fix: restore it, or remove the file to stop converting that kind."
                )
        return broken

    async def retire(self) -> None:
        """Close once the calls that it has taken are answered, which their deadlines bound."""
        try:
            while self.pool.unanswered():  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        finally:
            await self.close()

    async def close(self) -> None:
        """End its processes."""
        self.pool.close()
        await self.template.close()

    async def _call_a_worker(self, limit: float) -> None:
        """There may be no sample to show that workers answer, and none is at fault if not."""
        outcome, _ = await self._convert(Lane(large=False), [], "", limit)
        if outcome.result is not Result.SUCCESS:
            raise ConvsvcError(
                "the converters loaded, but no worker process answers. Fix: look in the log for "
                "why; the limit on processes or memory may be too low."
            )

    async def _convert_samples(self, settings: Settings) -> None:
        # No more at once than there are workers, so that none waits and is shed.
        turns = asyncio.Semaphore(settings.workers)

        async def try_kind(kind: Kind) -> None:
            for file, sample in kind.info.samples:
                async with turns:
                    problem = await self._try_sample(kind, sample, settings.load_timeout)
                if problem is not None:
                    source = kind.info.source
                    kind.error = f"{source}: its sample {file} does not convert: {problem}"
                    self.failures[source] = kind.error
                    return

        await asyncio.gather(*map(try_kind, self.kinds.values()))

    async def _try_sample(self, kind: Kind, sample: bytes, limit: float) -> str | None:
        """Convert a sample to each other version and back, and return what went wrong."""
        own = msgspec.json.decode(sample).get("apiVersion")
        for desired in (f"{kind.info.group}/{version}" for version in kind.info.versions):
            if desired == own:
                continue
            obj = sample
            for target in (desired, own):
                outcome, body = await self._convert(kind.small, [obj], target, limit)
                if outcome.result not in (Result.SUCCESS, Result.QUARANTINED):
                    return outcome.message
                if outcome.quarantined:
                    return f"{outcome.subject}: {outcome.message}"
                (obj,) = review.converted_objects(b"".join(body))
        return None

    async def _convert(
        self, lane: Lane, objects: list[bytes], desired: str, limit: float
    ) -> Answer:
        body = review.request("sample", [msgspec.Raw(obj) for obj in objects], desired)
        now = time.monotonic()
        call = Call(review.read_head(body), [body], len(body), now, limit, now + limit)
        return await self.pool.convert(lane, call)


async def _load_template(settings: Settings) -> tuple[Template, list[Source], Loaded]:
    """Start templates until one has loaded, each time without the source that ended the last."""
    fatal: dict[str, str] = {}
    while True:
        template = await Template.start()
        try:
            # Only now, so that Python starts in the template meanwhile.
            sources = await asyncio.to_thread(
                discover, settings.converters, bundled=settings.bundled
            )
            plan = Plan(
                [source for source in sources if source.name not in fatal],
                frozenset(settings.quarantine),
                settings.worker_memory,
            )
            report = await template.load(plan, settings.load_timeout)
        except BaseException as error:
            await template.close()
            if not isinstance(error, DefinitionError):
                raise
            fatal[str(error.file)] = str(error)
        else:
            report.failures.update(fatal)
            return template, sources, report
