"""The case that compares convsvc with its own first release."""

import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from convsvc.errors import ConvsvcError

from .cases import in_short_rounds
from .contenders import Contender, run_convsvc
from .harness import Harness, require_same
from .objects import Workload, stashing_subnetworks, subnetworks
from .results import Row, Target

_ROOT = Path(__file__).parents[1]
_COMMIT = "27ad9bf"  # Release 0.1.0.
_COUNT = 1_500


def is_in_history() -> bool:
    """Tell whether Git has the release, which a source archive or a shallow clone lacks."""
    try:
        command = ["git", "cat-file", "-e", _COMMIT]
        return subprocess.run(command, cwd=_ROOT, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def first_release(harness: Harness) -> Iterator[Row]:
    """A stash written, a stash restored and a large review, beside release 0.1.0."""
    (source := harness.folder / "first-release").mkdir()
    archive = subprocess.check_output(["git", "archive", _COMMIT], cwd=_ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
    stashing, plain = stashing_subnetworks(_COUNT), subnetworks(_COUNT)
    with run_convsvc("--bundled") as ours, run_convsvc("--bundled", source=source) as first:

        def row(title: str, workloads: list[Workload], size: int = 1) -> Row:
            files = [harness.reviews(each.objects, each.to, size) for each in workloads]
            sides = [
                partial(harness.load, *pair) for pair in zip((ours, first), files, strict=True)
            ]
            ratios = [new.median / old.median for new, old in in_short_rounds(harness, *sides)]
            return Row(f"{title}: time over 0.1.0's", "times", ratios, target=Target("at most", 1))

        # Each release restores from its own format of the stash.
        stashed = [_stashed(each, stashing) for each in (ours, first)]
        require_same(*(each.objects for each in stashed))
        if stashed[0] == stashed[1]:
            raise ConvsvcError("both services write the same stash, so one is not release 0.1.0")
        yield row("one Subnetwork, stash written", [stashing, stashing])
        yield row("one Subnetwork, stash restored", stashed)
        require_same(*(each.convert(plain.objects, plain.to) for each in (ours, first)))
        yield row(f"{_COUNT:,} Subnetworks in one review", [plain, plain], _COUNT)


def _stashed(contender: Contender, workload: Workload) -> Workload:
    """Return the converted objects, once it is known that their stash gives them back."""
    converted = contender.convert(workload.objects, workload.to)
    back = workload.objects[0]["apiVersion"]
    if contender.convert(converted, back) != workload.objects:
        raise ConvsvcError("the stash did not give the Subnetworks back")
    return Workload(converted, back)
