"""The template: loads the converters once, then forks a worker each time that the front asks."""

import contextlib
import faulthandler
import gc
import io
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import msgspec

from convsvc.engine.steps.base import mistake
from convsvc.errors import ConvsvcError
from convsvc.plugins import loading
from convsvc.plugins.reads import noting_reads
from convsvc.plugins.registry import Registry
from convsvc.plugins.samples import Samples
from convsvc.worker.children import Waiter, adopt_orphans, reap
from convsvc.worker.convert import Reviewer, describe_exception, encodable, serve_calls
from convsvc.worker.messages import (
    LONGEST_MESSAGE,
    OUT_OF_MEMORY,
    ConverterInfo,
    Exited,
    Forked,
    Loaded,
    Loading,
    Plan,
    frame,
    receive_plan,
)
from convsvc.worker.progress import Progress

# The API server stores objects nested 10,000 levels deep, and a level may take several frames.
_RECURSION_LIMIT = 60_000
# Enough for that many frames of C code. Only what is used takes memory.
_STACK = 100 * 2**20
# While loading. It leaves some MiB of garbage at most.
_OBJECTS_A_COLLECTION = 50_000


def run_template(control: socket.socket) -> NoReturn:
    """Load what the front's plan names, and serve its requests until it goes."""
    _exit_after(lambda: _run(control))


def _exit_after(work: Callable[[], None]) -> NoReturn:
    """End the process here: it is a fork, and must not return into its parent's code."""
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
        print(describe_exception(error), file=sys.stderr)
    finally:
        os._exit(status & 0xFF)


def _run(control: socket.socket) -> None:
    plan = receive_plan(control)
    faulthandler.enable()
    # The front reads UTF-8, and no text that a converter prints may raise an error in it.
    assert isinstance(sys.stdout, io.TextIOWrapper)
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    _limit(resource.RLIMIT_DATA, plan.memory)
    _limit(resource.RLIMIT_STACK, _STACK)
    _limit(resource.RLIMIT_CORE, 0)  # A core file would hold objects, and take long to write.
    # Most of what loading makes lasts, so looking through it again and again finds little.
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    with noting_reads() as read:
        registry, report = _load(plan, control)
    report.read = read
    control.sendall(frame(report))
    sys.setrecursionlimit(_RECURSION_LIMIT)
    # The collector would otherwise write to each loaded object, and so copy its page in each fork.
    gc.collect()
    gc.freeze()
    gc.set_threshold(*thresholds)
    _fork_on_request(control, lambda progress: Reviewer(registry, plan.quarantine, progress))


def _limit(which: int, value: int) -> None:
    _, hard = resource.getrlimit(which)
    with contextlib.suppress(ValueError, OSError):  # macOS refuses some limits.
        resource.setrlimit(
            which, (value if hard == resource.RLIM_INFINITY else min(value, hard), hard)
        )


def _load(plan: Plan, control: socket.socket) -> tuple[Registry, Loaded]:
    report = Loaded([], {}, set())
    by_name: dict[str, loading.Loaded] = {}
    samples = Samples()
    pid = os.getpid()
    for source in plan.sources:
        control.sendall(frame(Loading(source.name)))
        try:
            found = loading.load_source(source, samples)
            for step in (step for loaded in found for step in loaded.converter.undecided):
                # Served as it is, the API server would prune the field in question.
                raise mistake(f"a question is still open: {step.question}", step.origin)
        except ConvsvcError as error:
            found = []
            report.failures[source.name] = encodable(str(error)[:LONGEST_MESSAGE])
            if isinstance(error.__cause__, MemoryError):
                report.failures[source.name] += ". Fix: use less memory, or raise --worker-memory."
        if os.getpid() != pid:  # The source has forked, and the child has come back here.
            os._exit(0)
        for loaded in found:
            first = by_name.setdefault(loaded.converter.name, loaded)
            if first is loaded:
                report.converters.append(_describe(loaded))
            elif first.converter is not loaded.converter:
                report.duplicates.add(source.name)
                report.failures[source.name] = (
                    f"there are two converters for {loaded.converter.name}, in "
                    f"{first.source.name} and in {source.name}. Fix: remove one."
                )
    return Registry(loaded.converter for loaded in by_name.values()), report


def _describe(loaded: loading.Loaded) -> ConverterInfo:
    converter = loaded.converter
    return ConverterInfo(
        group=converter.group,
        kind=converter.kind,
        versions=converter.versions,
        storage=converter.crd.storage if converter.crd else None,
        source=loaded.source.name,
        samples=[
            (file.name, msgspec.json.encode(sample))
            for file, sample in zip(loaded.sample_files, loaded.samples, strict=True)
        ],
    )


def _fork_on_request(control: socket.socket, reviewer: Callable[[Progress], Reviewer]) -> None:
    waiter = Waiter(control.fileno())
    workers: set[int] = set()

    def work(calls: int, page: int) -> None:
        waiter.close()
        control.close()
        _set_apart()
        os.set_inheritable(calls, False)
        progress = Progress(page)
        os.close(page)
        serve_calls(calls, reviewer(progress))

    try:
        while True:
            for pid, status in reap():
                if pid in workers:
                    workers.remove(pid)
                    _kill_group(pid)
                    control.sendall(frame(Exited(pid, status)))
            if not waiter.wait():
                continue
            asked, descriptors, _, _ = socket.recv_fds(control, 1, 2)
            if not asked:
                return
            child = None
            with contextlib.suppress(OSError):  # Out of processes or memory; the front tries again.
                child = os.fork()
            if child == 0:
                _exit_after(lambda: work(*descriptors))  # noqa: B023
            for descriptor in descriptors:
                os.close(descriptor)
            if child is not None:
                workers.add(child)
                # Here and not in the child, so that the group exists before the front hears of it.
                with contextlib.suppress(OSError):
                    os.setpgid(child, child)
            control.sendall(frame(Forked(child)))
    finally:
        for pid in workers:
            _kill_group(pid)


def _set_apart() -> None:
    adopt_orphans()
    # A worker that is woken does not push the front off its core, which every call passes through.
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # If the kernel must kill something for memory, a worker is the cheapest loss.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _kill_group(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
