"""The fork server: loads the converters once, then forks a worker whenever the front asks."""

import contextlib
import faulthandler
import gc
import io
import os
import resource
import socket
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NoReturn

import msgspec

from convsvc.engine.steps.base import mistake
from convsvc.errors import ConvsvcError, render
from convsvc.kube.crd import Crd
from convsvc.plugins import loading, revision
from convsvc.plugins.converter import Converter
from convsvc.plugins.files import noting_reads
from convsvc.plugins.loading import Registry, SampleFolder
from convsvc.worker import messages
from convsvc.worker.calls import serve_calls
from convsvc.worker.children import ChildWaiter, adopt_orphans, kill, reap, set_limit
from convsvc.worker.exits import Exited, as_line
from convsvc.worker.memory import footprint, pause_while_over
from convsvc.worker.outcome import OUT_OF_MEMORY
from convsvc.worker.progress import ProgressPage

# The API server stores objects nested 10,000 levels deep, and a level may take several frames.
_RECURSION_LIMIT = 60_000  # frames
# A stack for that many frames of C code. Only the part that is used takes memory.
_STACK_LIMIT = 100 * 2**20  # bytes
# Most objects that loading creates stay alive, so collecting garbage often would only slow it.
_GC_THRESHOLD_WHILE_LOADING = 50_000  # allocations


def exit_after(work: Callable[[], None]) -> NoReturn:
    """Run `work` and exit, because a forked process must not return into its parent's code."""
    status = 1
    try:
        work()
        status = 0
    except MemoryError:
        status = OUT_OF_MEMORY
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except ConnectionError:
        pass  # The front has gone.
    except BaseException as error:
        print(messages.describe_exception(error), file=sys.stderr)
    finally:
        os._exit(status & 0xFF)


def run_fork_server(control: socket.socket) -> None:
    # Nothing follows the plan until the front has the report, so the buffer swallows no request.
    if not (line := control.makefile("rb").readline()):
        return
    plan = msgspec.json.decode(line, type=messages.LoadPlan)
    faulthandler.enable()
    # The front reads the output as UTF-8, and a converter's print() must never raise.
    assert isinstance(sys.stdout, io.TextIOWrapper)
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    set_limit(resource.RLIMIT_DATA, plan.load_memory)
    set_limit(resource.RLIMIT_STACK, _STACK_LIMIT)
    set_limit(resource.RLIMIT_CORE, 0)  # A core file would hold objects, and take long to write.
    thresholds = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD_WHILE_LOADING)
    with noting_reads() as read:
        registry, report = _load(plan, control)
    sys.setrecursionlimit(_RECURSION_LIMIT)
    # The collector writes to each object that is not frozen, so each worker would copy every page.
    gc.collect()
    gc.freeze()
    gc.set_threshold(*thresholds)
    set_limit(resource.RLIMIT_DATA, plan.worker_memory)
    report.read = {file: at for file, at in read.items() if messages.sendable(file) == file}
    report.footprint = footprint()
    control.sendall(as_line(report))
    _fork_on_request(control, registry, plan.quarantine, report.footprint.resident + plan.allowance)


def _load(plan: messages.LoadPlan, control: socket.socket) -> tuple[Registry, messages.LoadReport]:
    report = messages.LoadReport()
    by_name: dict[str, loading.LoadedConverter] = {}
    registry: dict[str, Converter] = {}
    read_samples = cache(SampleFolder)
    pid = os.getpid()
    for source in plan.sources:
        control.sendall(as_line(messages.LoadingSource(source.name)))
        before = footprint().allocated
        try:
            found = loading.load_source(source, read_samples)
            for step in (step for loaded in found for step in loaded.converter.undecided):
                # If the converter were served, the API server would prune the undecided field.
                raise mistake(f"a question is still open: {step.question}", step.origin)
        except ConvsvcError as error:
            found = []
            if isinstance(error.__cause__, MemoryError):
                if footprint().allocated - before > plan.load_memory / 2:
                    raise MemoryError from None  # Only a new fork server is rid of what it took.
                error.fix = messages.USE_LESS_MEMORY
            report.failures[source.name] = messages.sendable(error)
        if os.getpid() != pid:  # The source has forked, and the child has come back here.
            os._exit(0)
        for loaded in found:
            first = by_name.setdefault(loaded.converter.name, loaded)
            if first is loaded:
                converter = loaded.converter
                if crd := plan.crds.get(converter.name):
                    converter = converter.following(Crd(msgspec.json.decode(crd)))
                registry[converter.name] = converter
                report.converters[converter.name] = _describe(loaded, converter, plan)
            elif first.converter is not loaded.converter:
                report.duplicates.add(source.name)
                places = f"in {first.source.name} and in {source.name}"
                problem = f"there are two converters for {loaded.converter.name}, {places}"
                report.failures[source.name] = render(problem, "remove one")
    return registry, report


def _describe(
    loaded: loading.LoadedConverter, converter: Converter, plan: messages.LoadPlan
) -> messages.ConverterInfo:
    group, kind = converter.group, converter.kind
    return messages.ConverterInfo(
        name=converter.name,
        group=group,
        kind=kind,
        versions=converter.versions,
        storage=converter.crd.storage if converter.crd else None,
        quarantine=[v for v in converter.versions if f"{group}/{v}/{kind}" in plan.quarantine],
        source=loaded.source.name,
        revision=revision.of_files(loaded.files),
        crd=converter.crd.name if converter.crd else None,
        misfit=converter.misfit and messages.sendable(converter.misfit),
        samples=[
            (messages.sendable(file.name), msgspec.json.encode(sample))
            for file, sample in loaded.samples
        ],
    )


def _fork_on_request(
    control: socket.socket, registry: Registry, quarantine: frozenset[str], usual_size: int
) -> None:
    waiter = ChildWaiter(control.fileno())
    workers: set[int] = set()

    def work(calls: int, page: int) -> None:
        waiter.close()
        control.close()
        adopt_orphans()
        _lower_priority()
        os.set_inheritable(calls, False)
        progress = ProgressPage(page)
        os.close(page)
        pause_while_over(usual_size, progress)
        serve_calls(calls, registry, quarantine, progress)

    try:
        while True:
            for pid, status in reap():
                if pid in workers:
                    workers.remove(pid)
                    kill(-pid)
                    control.sendall(as_line(Exited(pid, status)))
            if not waiter.wait():
                continue
            asked, descriptors, _, _ = socket.recv_fds(control, 1, 2)
            if not asked:
                return
            child = None
            with contextlib.suppress(OSError):  # Out of processes or memory; the front tries again.
                child = os.fork()
            if child == 0:
                exit_after(lambda: work(*descriptors))  # noqa: B023
            for descriptor in descriptors:
                os.close(descriptor)
            if child is not None:
                workers.add(child)
                # The parent sets the group, so that it exists before the front learns the pid.
                with contextlib.suppress(OSError):
                    os.setpgid(child, child)
            control.sendall(as_line(messages.Forked(child)))
    finally:
        for pid in workers:
            kill(-pid)


def _lower_priority() -> None:
    # With SCHED_BATCH a waking worker does not preempt the front, which every call passes through.
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # If the kernel must kill something for memory, a worker is the cheapest loss.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
