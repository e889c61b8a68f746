"""The process in which `check` loads and runs the converters of one source."""

import resource
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from convsvc.authoring.check import against, pairs, recording
from convsvc.authoring.check.checker import Checker
from convsvc.authoring.check.collector import StuckError
from convsvc.authoring.check.findings import CheckFinding, CheckOutcome, Rule
from convsvc.authoring.check.messages import CheckJob, Tell
from convsvc.authoring.crds import read_crds
from convsvc.errors import ConvsvcError, DefinitionError, UsageError
from convsvc.plugins.converter import Converter
from convsvc.plugins.discovery import discover_files
from convsvc.plugins.loading import LoadedConverter, load_source
from convsvc.worker.children import set_limit

# 2 GiB is many times what the largest CRD needs, and stops a runaway loop before a laptop swaps.
_MEMORY_BYTES = 2 << 30


def _run(job: CheckJob, tell: Tell) -> None:
    try:
        all_loaded = load_source(job.source)
        released = _released(job, tell) if all_loaded else {}
    except DefinitionError as error:
        tell(_unloadable(job, error))
        return
    for loaded in all_loaded:
        tell(CheckOutcome(job.source.name, loaded.converter.name, list(loaded.converter.versions)))
        try:
            _check(loaded, released.get(loaded.converter.name), job, tell)
        except DefinitionError as error:
            tell(_unloadable(job, error, loaded.converter.name))


def _released(job: CheckJob, tell: Tell) -> dict[str, LoadedConverter]:
    if job.options.against is None or job.repeats:
        return {}
    sources = discover_files([job.options.against])
    released = {one.converter.name: one for source in sources for one in load_source(source)}
    tell(set(released))
    return released


def _check(
    loaded: LoadedConverter, released: LoadedConverter | None, job: CheckJob, tell: Tell
) -> None:
    given = job.options.crd
    converter = _with_given_crd(loaded.converter, given) if given else loaded.converter
    if job.options.live:
        # Imported late: the cluster's client is slow to import.
        from convsvc.authoring.check import live

        converter = live.with_cluster_crd(converter, job.options)
    checker = Checker(converter, job.source.name, job.options, tell)
    if job.repeats:
        checker.repeat(job.repeats.get(converter.name, []))
    else:
        pairs.run_with_pairs(checker, loaded)
        if released and not checker.stopped:
            with suppress(StuckError):
                against.check_against(checker, released)
                checker.judged.update(against.RULES)
        elif job.options.against and not released:
            checker.outcome.notes.append(f"{job.options.against} has no converter for this kind")
        if job.options.live:
            live.check_objects(checker)
        if job.options.record:
            recording.record(checker, loaded)
        checker.finish()
    tell(checker.outcome)


def _with_given_crd(converter: Converter, path: Path) -> Converter:
    for found in read_crds([path]):
        if (found.crd.group, found.crd.kind) == (converter.group, converter.kind):
            return converter.with_crd(found.crd)
    raise DefinitionError(f"it has no CRD for {converter.name}", file=str(path))


def _unloadable(job: CheckJob, error: DefinitionError, converter: str = "") -> CheckOutcome:
    problem = str(DefinitionError(error.problem, file=error.file, line=error.line))
    finding = CheckFinding("failure", Rule.LOAD, problem, error.fix or "correct it, and try again")
    return CheckOutcome(job.source.name, converter, findings=[finding])


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # End quietly: the parent reports Ctrl-C.
    set_limit(resource.RLIMIT_DATA, _MEMORY_BYTES)
    with Connection(int(sys.argv[1])) as parent:
        try:
            _run(parent.recv(), parent.send)
        except ConvsvcError as error:
            # Send a base class, since not every subclass survives pickling.
            parent.send((UsageError if isinstance(error, UsageError) else ConvsvcError)(str(error)))
        parent.send(None)
