"""Checking converters in a process of their own, which can be killed whatever they do."""

import os
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

from convsvc.authoring.check import pairs
from convsvc.authoring.check.findings import (
    CheckFinding,
    CheckOptions,
    CheckOutcome,
    Rule,
)
from convsvc.authoring.check.messages import CheckJob, CheckProgress, Conversion, Repeats
from convsvc.errors import ConvsvcError, DefinitionError, UsageError, render
from convsvc.kube.crd import version_of
from convsvc.plugins.discovery import Source, discover_files, may_be_converter

# Seconds for the child to start and import a large library, on a busy machine.
_START_SECONDS = 20.0
# Seconds that the child may be silent between conversions: enough for a login in a browser.
_QUIET_SECONDS = 300.0
_Show = Callable[[CheckProgress], None]


def check_paths(
    paths: Sequence[Path | str], options: CheckOptions, show: _Show = lambda progress: None
) -> Iterator[CheckOutcome]:
    sources: dict[str, str] = {}
    released: set[str] = set()
    # The converters beside each folder of pairs. One that does not load has no name.
    owners: dict[Path, set[str]] = defaultdict(set)
    found = discover_files(paths)
    if options.against:
        _check_released(options.against, found)
    for source in found:
        outcomes, repeats = _run(CheckJob(source, options, {}), show, released)
        if repeats:
            for name, second in _run(CheckJob(source, options, repeats), show, set())[0].items():
                outcomes.setdefault(name, CheckOutcome(source.name)).findings += second.findings
        for name, outcome in outcomes.items():
            first = sources.setdefault(name or source.name, source.name)
            if first != source.name:
                problem = f"{first} has a converter for {name} too"
                outcome.findings.append(CheckFinding("failure", Rule.LOAD, problem, "remove one"))
            owners[pairs.pairs_folder(source)].add(name)
            yield outcome
    if not sources:
        fix = "write one with `convsvc new CRD.yaml --out DIR`"
        raise DefinitionError(f"found no converter in {', '.join(map(str, paths))}", fix=fix)
    checked = {Path(source.name) for source in found}
    for folder, names in owners.items():
        others = (file for file in folder.parent.glob("[!.]*") if file not in checked)
        if all(names) and not any(map(may_be_converter, others)):
            yield from _unowned_pairs(folder, names)
    for name in sorted(released - sources.keys()) if all(map(all, owners.values())) else ():
        problem = f"the release has a converter for {name}, and none was checked against it"
        fix = "keep it until the CRD is unwired, or give --against the folder of these kinds alone"
        finding = CheckFinding("failure", Rule.GONE, problem, fix)
        yield CheckOutcome(str(options.against), name, findings=[finding])


def _unowned_pairs(folder: Path, names: set[str]) -> Iterator[CheckOutcome]:
    """Each converter reads only its own pairs, so none has seen an empty or misspelt one."""
    for file in pairs.pair_files(folder):
        with suppress(DefinitionError):  # Its converter has reported it.
            if not pairs.documents_for(file, names):
                problem = f"{file}: it holds no {' or '.join(sorted(names))}"
                fix = f"correct its apiVersion and kind, and {pairs.SHAPE}"
                finding = CheckFinding("failure", Rule.LOAD, problem, fix)
                yield CheckOutcome(str(file), findings=[finding])


def _check_released(path: Path, sources: list[Source]) -> None:
    if not (released := {os.path.realpath(one.location) for one in discover_files([path])}):
        raise UsageError(f"--against {path}: it holds no converter")
    if both := [one.name for one in sources if os.path.realpath(one.location) in released]:
        problem = f"--against {path}: {both[0]} would be compared with itself"
        raise UsageError(render(problem, "check the release out into a folder of its own"))


def _run(job: CheckJob, show: _Show, released: set[str]) -> tuple[dict[str, CheckOutcome], Repeats]:
    """Run one child process, and add the names of the released converters to `released`."""
    outcomes: dict[str, CheckOutcome] = {}
    repeats: Repeats = {}
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "convsvc.authoring.check.child", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdout=subprocess.DEVNULL,  # What a converter prints is no part of the report.
            # The second process gets another hash seed, to expose results that depend on set order.
            env={**os.environ, "PYTHONHASHSEED": "2" if job.repeats else "1"},
        )
    running: Conversion | None = None
    limit = _START_SECONDS + job.options.timeout
    try:
        ours.send(job)
        # The child interrupts a slow conversion itself. This limit is for code that blocks signals.
        while ours.poll(limit):
            message = ours.recv()
            running = message if isinstance(message, Conversion) else None
            limit = 2 * job.options.timeout + 2 if running else _QUIET_SECONDS
            match message:
                case None:
                    return outcomes, repeats
                case ConvsvcError():
                    raise message
                case CheckOutcome():
                    outcomes[message.converter] = message
                case dict():
                    repeats |= message
                case set():
                    released |= message
                case CheckProgress():
                    show(message)
        rule, problem = Rule.STUCK, f"was still running after {limit:g} s"
    except (EOFError, ConnectionError):
        status = process.wait()
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        rule, problem = Rule.CRASH, f"ended its process ({how})"
    finally:
        ours.close()
        process.kill()
        process.wait()

    last = list(outcomes.values())[-1] if outcomes else CheckOutcome(job.source.name)
    if running is None:
        fix = "keep what runs on import short: no network, no input, no exit"
        finding = CheckFinding("failure", rule, f"the converter's file {problem}", fix)
    else:
        fix = "make each `transform` function return for this object, or raise ConversionError"
        finding = CheckFinding("failure", rule, f"the conversion {problem}", fix)
        finding.versions = f"{version_of(running.obj)} -> {running.to}"
        finding.example = running.obj if job.options.show_values or not job.options.live else None
    last.findings.append(finding)
    return {**outcomes, last.converter: last}, {}
