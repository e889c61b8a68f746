"""Trying converters as the service would load them, with no port, certificate or cluster."""

import uvloop

from convsvc.errors import ConvsvcError
from convsvc.server.settings import Settings
from convsvc.server.telemetry.logs import logging_to_stderr
from convsvc.server.telemetry.metrics import Metrics
from convsvc.server.workers.generation import Generation


def preflight(settings: Settings) -> tuple[list[str], bool]:
    """Return the lines of a report, and whether every converter passed."""
    with logging_to_stderr(settings.log_format, settings.log_level):
        generation = uvloop.run(_load(settings))
    if not generation.failures and (problem := generation.unusable()):
        raise ConvsvcError(problem)
    lines = [
        f"ok      {name} ({', '.join(info.versions)}) from {info.source}; "
        f"samples converted: {len(info.samples)}"
        for name, info in generation.kinds.items()
        if info.error is None
    ]
    lines += (f"warning --quarantine {text}" for text in generation.quarantine_warnings())
    lines += (f"FAILED  {error}" for error in generation.failures.values())
    return lines, not generation.failures


async def _load(settings: Settings) -> Generation:
    generation = await Generation.load(settings, Metrics(), {})
    await generation.pool.close()
    return generation
