"""What every case shares: starting both webhooks, checking that they agree, and taking turns."""

import contextlib
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from convsvc.engine.stash.annotation import is_stash_key
from convsvc.errors import ConvsvcError
from convsvc.kube.pruning import prune_and_default
from convsvc.kube.values import same

from .contenders import Contender, run_baseline, run_convsvc
from .corpus import Corpus
from .objects import Object, Workload, review

T = TypeVar("T")

_CHECKED = 100  # Objects compared before each case: enough to hold each of the corpus's examples.


class Load(msgspec.Struct):
    """One round against one webhook. Times are in seconds."""

    calls: int
    seconds: float
    median: float
    p99: float
    longest: float
    cpu: float = 0  # The webhook's, for one call.
    pss: float = 0  # The webhook's, in MiB, afterwards.


@dataclass(frozen=True)
class Harness:
    """One run's scratch folder, Go programs and settings."""

    folder: Path
    programs: Path
    rounds: int
    corpus: Corpus | None

    @contextlib.contextmanager
    def both(self, workload: Workload, *arguments: str) -> Iterator[tuple[Contender, Contender]]:
        """Start convsvc and the baseline, and fail unless they give the same objects."""
        with run_convsvc("--bundled", *arguments) as ours, run_baseline(self.programs) as go:
            answers = [
                ours.convert(workload.objects[:_CHECKED], workload.to),
                go.convert((workload.for_go or workload.objects)[:_CHECKED], workload.to),
            ]
            if schema := workload.schema:
                answers = [[prune_and_default(obj, schema) for obj in each] for each in answers]
            require_same(*answers)
            yield ours, go

    def reviews(self, objects: Sequence[Object], to: str, size: int = 1) -> Path:
        """Write reviews of `size` objects each, for the load client."""
        batches = (objects[start : start + size] for start in range(0, len(objects), size))
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
            file.write(b"\n".join(review(batch, to) for batch in batches))
        return Path(file.name)

    def load(self, contender: Contender, reviews: Path, **flags: object) -> Load:
        """Run the load client once; `flags` are its own."""
        flags |= {"url": contender.url, "ca": contender.ca_file, "reviews": reviews}
        command = [str(self.programs / "load"), *(f"-{name}={flags[name]}" for name in flags)]
        before = contender.cpu_seconds()
        client = subprocess.run(command, capture_output=True, text=True)
        if client.returncode:
            raise ConvsvcError(f"the load client stopped: {client.stderr.strip()}")
        load = msgspec.json.decode(client.stdout, type=Load)
        load.cpu = (contender.cpu_seconds() - before) / load.calls
        load.pss = contender.pss()
        return load


def in_turns(rounds: int, *sides: Callable[[], T]) -> list[tuple[T, ...]]:
    """Measure each side in each round, and turn the order round, so drift falls on all alike."""
    results = []
    for number in range(rounds):
        order = -1 if number % 2 else 1
        results.append(tuple([side() for side in sides[::order]][::order]))
    return results


def require_same(ours: Sequence[Object], theirs: Sequence[Object]) -> None:
    """Fail unless the objects are equal, but for the stash: the baseline loses what it holds."""
    for left, right in zip(ours, theirs, strict=True):
        if not same(_without_stash(left), _without_stash(right)):
            name = f"{left['kind']} {left['metadata']['name']}"
            raise ConvsvcError(f"convsvc and the Go baseline convert {name} differently")


def _without_stash(obj: Object) -> Object:
    annotations = obj["metadata"].get("annotations", {})
    others = {name: text for name, text in annotations.items() if not is_stash_key(name)}
    return {**obj, "metadata": {**obj["metadata"], "annotations": others}}
