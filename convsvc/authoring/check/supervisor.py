"""Checking converters in a process of their own, which can be killed whatever they do."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from multiprocessing import Pipe
from pathlib import Path

from convsvc.authoring.check.findings import Finding, Options, Outcome, Rule
from convsvc.authoring.check.messages import Conversion, Job, Progress, Repeat
from convsvc.authoring.check.simulator import version_of
from convsvc.errors import ConvsvcError, DefinitionError
from convsvc.plugins.discovery import discover_files

# Python's start-up, and an import of a large library, on a busy machine.
_START_SECONDS = 20.0
# Longer than any call to the API server may take, and than a login in a browser does.
_QUIET_SECONDS = 300.0


def check_paths(
    paths: Iterable[Path | str],
    options: Options,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> Iterator[Outcome]:
    """Check each converter at `paths`."""
    paths = list(paths)
    sources: dict[str, str] = {}
    for source in discover_files(paths):
        outcomes, repeats = _run(Job(source, options, []), on_progress)
        if repeats:
            for name, second in _run(Job(source, options, repeats), on_progress)[0].items():
                outcomes.setdefault(name, Outcome(source.name)).findings += second.findings
        for name, outcome in outcomes.items():
            first = sources.setdefault(name or source.name, source.name)
            if first != source.name:
                problem = f"{first} has a converter for {name} too"
                outcome.findings.append(Finding("failure", Rule.LOAD, problem, "remove one"))
            yield outcome
    if not sources:
        raise DefinitionError(
            f"found no converter in {', '.join(map(str, paths))}; "
            "`convsvc new CRD.yaml --out DIR` writes one"
        )


def _run(
    job: Job, on_progress: Callable[[Progress], None]
) -> tuple[dict[str, Outcome], list[Repeat]]:
    outcomes: dict[str, Outcome] = {}
    repeats: list[Repeat] = []
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "convsvc.authoring.check.child", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdout=subprocess.DEVNULL,  # What a converter prints is no part of the report.
            # Two seeds, so that a result that depends on the order of a set shows.
            env={**os.environ, "PYTHONHASHSEED": "2" if job.repeats else "1"},
        )
    running: Conversion | None = None
    limit = _START_SECONDS + job.options.timeout
    try:
        ours.send(job)
        # The process interrupts a slow conversion itself; this is for code that it cannot stop.
        while ours.poll(limit):
            message = ours.recv()
            running = message if isinstance(message, Conversion) else None
            limit = 2 * job.options.timeout + 2 if running else _QUIET_SECONDS
            match message:
                case None:
                    return outcomes, repeats
                case ConvsvcError():
                    raise message
                case Outcome():
                    outcomes[message.converter] = message
                case Repeat():
                    repeats.append(message)
                case Progress():
                    on_progress(message)
        rule, problem = Rule.STUCK, f"was still running after {limit:g} s"
    except (EOFError, ConnectionError):
        status = process.wait()
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        rule, problem = Rule.CRASH, f"ended its process ({how})"
    finally:
        ours.close()
        process.kill()
        process.wait()

    last = list(outcomes.values())[-1] if outcomes else Outcome(job.source.name)
    last.findings.append(_ended(rule, problem, running, job.options))
    return {**outcomes, last.converter: last}, []


def _ended(rule: Rule, problem: str, running: Conversion | None, options: Options) -> Finding:
    if running is None:
        fix = "keep what runs on import short: no network, no input, no exit"
        return Finding("failure", rule, f"the converter's file {problem}", fix)
    return Finding(
        "failure",
        rule,
        f"the conversion {problem}",
        "make each `transform` function return for this object, or raise ConversionError",
        versions=f"{version_of(running.obj)} -> {running.to}",
        example=running.obj if options.show_values or not options.live else None,
    )
