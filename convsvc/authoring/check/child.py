"""The process in which `check` loads and runs the converters of one source."""

import contextlib
import resource
import signal
import sys
from multiprocessing.connection import Connection

from convsvc.authoring.check.checker import Prover
from convsvc.authoring.check.findings import Finding, Outcome, Rule
from convsvc.authoring.check.messages import Job, Tell
from convsvc.errors import ConvsvcError, DefinitionError, UsageError
from convsvc.plugins.converter import Converter
from convsvc.plugins.loading import Loaded, load_source

# Many times what the largest CRD needs, and little enough that a runaway loop spares a laptop.
_MEMORY_BYTES = 2 << 30


def run(job: Job, tell: Tell) -> None:
    """Do `job`, and tell what it finds."""
    try:
        all_loaded = load_source(job.source)
    except DefinitionError as error:
        tell(_unloadable(job, error))
        return
    for loaded in all_loaded:
        tell(Outcome(job.source.name, loaded.converter.name, list(loaded.converter.versions)))
        try:
            _check(loaded, job, tell)
        except DefinitionError as error:
            tell(_unloadable(job, error, loaded.converter.name))


def _check(loaded: Loaded, job: Job, tell: Tell) -> None:
    converter = _with_given_crd(loaded.converter, job)
    samples = list(zip(map(str, loaded.sample_files), loaded.samples, strict=True))
    if job.options.live:
        # Imported late: the cluster's client is slow to import.
        from convsvc.authoring.check import live

        converter = live.with_cluster_crd(converter, job.options)
    prover = Prover(converter, job.source.name, job.options, tell)
    if job.repeats:
        prover.repeat(job.repeats)
    else:
        prover.prove(samples)
        if job.options.live:
            live.prove_objects(prover)
        prover.finish()
    tell(prover.outcome)


def _with_given_crd(converter: Converter, job: Job) -> Converter:
    if job.options.crd is None:
        return converter
    from convsvc.authoring.new.inputs import read_crds

    for found in read_crds([job.options.crd]):
        if (found.crd.group, found.crd.kind) == (converter.group, converter.kind):
            return converter.with_crd(found.crd)
    raise DefinitionError(f"it has no CRD for {converter.name}", file=str(job.options.crd))


def _unloadable(job: Job, error: DefinitionError, converter: str = "") -> Outcome:
    finding = Finding("failure", Rule.LOAD, str(error), "mend that, and check again")
    return Outcome(job.source.name, converter, findings=[finding])


def _main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The command reports Ctrl-C; this just ends.
    with contextlib.suppress(ValueError, OSError):  # The limit is lower already.
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    with Connection(int(sys.argv[1])) as parent:
        try:
            run(parent.recv(), parent.send)
        except ConvsvcError as error:
            # Not every subclass survives pickling.
            parent.send((UsageError if isinstance(error, UsageError) else ConvsvcError)(str(error)))
        parent.send(None)


if __name__ == "__main__":
    _main()
