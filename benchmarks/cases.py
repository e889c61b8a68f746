"""The cases that call the webhooks directly. Each yields its rows of the table."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from convsvc.engine.stash.format import STASH
from convsvc.errors import ConvsvcError
from convsvc.plugins.discovery import bundled_folder
from convsvc.sandbox.service import LocalService

from .contenders import Contender, run_baseline, run_convsvc
from .harness import Harness, Load, in_turns
from .objects import Workload, cronjobs, pipelines, small_subnetworks, subnetworks
from .results import Row, Target, compared

# Short rounds, and many, keep each pair close in time on a machine whose speed drifts.
_SHORT_ROUND, _SHORT_ROUNDS = "500ms", 3
_DIFFERENT = 2_000  # Objects that the small calls go through in turn.
_KUBERNETES_P99 = Target("at most", 50)
_LINEAR = Target("at most", 12)


def in_short_rounds(harness: Harness, *loads: Callable[..., Load]) -> list[tuple[Load, ...]]:
    """Run some loads in turns, after one round that warms them up."""
    sides = (partial(load, duration=_SHORT_ROUND) for load in loads)
    return in_turns(1 + harness.rounds * _SHORT_ROUNDS, *sides)[1:]


def _small_calls(
    harness: Harness, workload: Workload, *arguments: str, callers: int = 1
) -> list[tuple[Load, ...]]:
    ours_file = harness.reviews(workload.objects, workload.to)
    go_file = harness.reviews(workload.for_go, workload.to) if workload.for_go else ours_file
    load = partial(harness.load, callers=callers)
    with harness.both(workload, *arguments) as (ours, go):
        return in_short_rounds(harness, partial(load, ours, ours_file), partial(load, go, go_file))


def _one_caller(
    harness: Harness, kind: str, workload: Workload, *arguments: str, target: Target | None = None
) -> Row:
    loads = _small_calls(harness, workload, *arguments)
    title = f"one {kind} ({workload.size}), one caller"
    return compared(title, "ms", loads, lambda load: load.median * 1000, target)


def one_caller(harness: Harness) -> Iterator[Row]:
    """One Subnetwork a call, one call after another, as the API server sends them."""
    for objects, limit in ((small_subnetworks, 1), (subnetworks, 0.65)):
        target = Target("at most", limit, of_go=True)
        yield _one_caller(harness, "Subnetwork", objects(_DIFFERENT), target=target)


def many_callers(harness: Harness) -> Iterator[Row]:
    """One Subnetwork a call, on 16 connections."""
    loads = _small_calls(harness, subnetworks(_DIFFERENT), callers=16)
    title, target = "one Subnetwork, 16 callers", Target("at least", 1.25, of_go=True)
    yield compared(title, "calls/s", loads, lambda load: load.calls / load.seconds, target)
    yield compared(
        f"{title}: p99", "ms", loads, lambda load: load.p99 * 1000, _KUBERNETES_P99, main=False
    )


def large_reviews(harness: Harness) -> Iterator[Row]:
    """1,500 and 10,000 Subnetworks in one review."""
    workload, target = subnetworks(10_000), Target("at most", 0.3, of_go=True)
    with harness.both(workload) as (ours, go):
        for count in (1_500, 10_000):
            reviews = harness.reviews(workload.objects[:count], workload.to, count)
            load = partial(harness.load, reviews=reviews, duration="1s")
            loads = in_turns(harness.rounds, partial(load, ours), partial(load, go))
            title = f"{count:,} Subnetworks in one review"
            yield compared(title, "ms", loads, lambda load: load.median * 1000, target)


def small_beside_large(harness: Harness) -> Iterator[Row]:
    """200 small calls a second, while reviews of 10,000 objects run back to back."""
    workload = subnetworks(10_000)
    load = partial(
        harness.load,
        reviews=harness.reviews(workload.objects[:_DIFFERENT], workload.to),
        beside=harness.reviews(workload.objects, workload.to, 10_000),
        rate=200,
        callers=16,
        duration="2s",
    )
    with harness.both(workload) as (ours, go):
        loads = in_turns(harness.rounds, partial(load, ours), partial(load, go))
    row = partial(compared, unit="ms", loads=loads, main=False)
    title = "small calls while 10,000-object reviews run"
    yield row(f"{title}: p99", read=lambda load: load.p99 * 1000, target=_KUBERNETES_P99)
    yield row(f"{title}: longest", read=lambda load: load.longest * 1000)


def growth(harness: Harness) -> Iterator[Row]:
    """The time for ten times the objects, and for ten times the list items with a stash."""
    converters = Path(__file__).with_name("converters")
    with run_convsvc("--bundled", "--converters", str(converters)) as ours:

        def tenfold(title: str, small: Path, large: Path) -> Row:
            load = partial(harness.load, ours, duration="300ms")
            loads = in_turns(harness.rounds, partial(load, small), partial(load, large))
            return Row(title, "times", [b.median / a.median for a, b in loads], target=_LINEAR)

        many = subnetworks(10_000)
        files = [harness.reviews(many.objects, many.to, size) for size in (1_000, 10_000)]
        yield tenfold("1,000 to 10,000 objects", *files)
        for field in ("keyed", "unkeyed"):
            down = [pipelines(10, field, items) for items in (200, 2_000)]
            up = [_edited_in_v1(ours, each, field) for each in down]
            for action, workloads in (("written", down), ("restored after an insert", up)):
                files = [harness.reviews(each.objects, each.to) for each in workloads]
                yield tenfold(f"200 to 2,000 {field} list items, stash {action}", *files)


def _edited_in_v1(ours: Contender, workload: Workload, field: str) -> Workload:
    """Return the objects as a v1 client writes them back, with a new first item."""
    inserted, back = {"name": "new", "image": "new:1"}, workload.objects[0]["apiVersion"]
    edited = ours.convert(workload.objects, workload.to)
    for each in edited:
        each["spec"][field].insert(0, inserted)
    expected = [inserted, *workload.objects[0]["spec"][field]]
    if ours.convert(edited[:1], back)[0]["spec"][field] != expected:
        raise ConvsvcError(f"{STASH} did not give the {field} items their fields back")
    return Workload(edited, back)


def memory(harness: Harness) -> Iterator[Row]:
    """The PSS of all processes after a start, and at its peak during one large review."""
    workload = subnetworks(10_000)
    reviews = harness.reviews(workload.objects, workload.to, 10_000)

    def measure(contender: Contender) -> tuple[float, float]:
        return contender.pss(), contender.peak_pss(partial(harness.load, contender, reviews))

    def ours() -> tuple[float, float]:
        with run_convsvc("--bundled") as contender:
            return measure(contender)

    def go() -> tuple[float, float]:
        with run_baseline(harness.programs) as contender:
            return measure(contender)

    rounds = in_turns(harness.rounds, ours, go)
    peak = f"memory, peak for a {reviews.stat().st_size / 1e6:.0f} MB review"
    for index, (title, limit) in enumerate((("memory, idle", 100), (peak, 350))):
        ours_pss, go_pss = ([pair[side][index] for pair in rounds] for side in (0, 1))
        yield Row(title, "MiB", ours_pss, go_pss, Target("at most", limit))


def start(harness: Harness) -> Iterator[Row]:
    """From the start of the process to ready, with 500 converters and their samples."""
    folder, count = harness.folder / "many", 500
    models = [
        ("subnetwork", "compute.gcp.upbound.io"),  # Python.
        ("profilerecording", "security-profiles-operator.x-k8s.io"),  # YAML.
    ]
    for number in range(count):
        name, group = models[number % len(models)]
        model = bundled_folder() / name
        for file in (*model.glob("*.py"), *model.rglob("*.yaml")):
            copy = folder / f"{name}{number}" / file.relative_to(model)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(file.read_text().replace(group, f"group{number}.example.com"))
    seconds = []
    for _ in range(harness.rounds):
        began = time.perf_counter()
        with LocalService("--converters", str(folder)) as service:
            seconds.append(time.perf_counter() - began)
            if (ready := service.metric("convsvc_converter_ready")) != count:
                raise ConvsvcError(f"only {ready:.0f} of {count} converters were ready")
    yield Row(f"start to ready with {count} converters", "s", seconds, target=Target("at most", 5))


def typed_transform(harness: Harness) -> Iterator[Row]:
    """One CronJob a call, converted by Python functions with a pydantic model."""
    target = Target("at most", 1.6, of_go=True)
    yield _one_caller(harness, "CronJob, typed transform", cronjobs(_DIFFERENT), target=target)


def container_cluster(harness: Harness) -> Iterator[Row]:
    """One container Cluster a call, with the converter that `convsvc new` writes for it."""
    assert harness.corpus
    crd, folder = harness.folder / "cluster.json", harness.folder / "cluster"
    crd.write_text(json.dumps(harness.corpus.cluster.crd.document))
    command = [sys.executable, "-m", "convsvc", "new", str(crd), "--out", str(folder)]
    if (new := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise ConvsvcError(f"convsvc new failed: {new.stderr.strip()}")
    workload = harness.corpus.clusters(_DIFFERENT // 4)  # They take longer, so fewer are sent.
    yield _one_caller(harness, "container Cluster", workload, "--converters", str(folder))


def collector(harness: Harness) -> Iterator[Row]:
    """One OpenTelemetryCollector a call, whose YAML text is parsed and stashed."""
    assert harness.corpus
    yield _one_caller(harness, "OpenTelemetryCollector", harness.corpus.collectors(_DIFFERENT))
