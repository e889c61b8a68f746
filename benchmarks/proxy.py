"""The case that puts convsvc in front of another webhook."""

from collections.abc import Iterator
from functools import partial

from .cases import in_short_rounds
from .contenders import run_convsvc
from .harness import Harness, require_same
from .objects import small_subnetworks, subnetworks
from .results import Row, Target

_KIND = "compute.gcp.upbound.io/Subnetwork"
_COUNT = 1_000


def proxy(harness: Harness) -> Iterator[Row]:
    """What the proxy adds to a call to the Go webhook, beside a call to our own converter."""
    small, large = small_subnetworks(_COUNT), subnetworks(_COUNT)
    with harness.both(large) as (ours, go):
        upstream = "--upstream", f"{_KIND}={go.url}/convert", "--upstream-ca-file", str(go.ca_file)
        with run_convsvc(*upstream) as front:
            for workload in (small, large):
                require_same(*(c.convert(workload.objects[:100], workload.to) for c in (front, go)))
                load = partial(harness.load, reviews=harness.reviews(workload.objects, workload.to))
                rounds = in_short_rounds(harness, *(partial(load, c) for c in (front, go, ours)))
                added = [through.median - direct.median for through, direct, _ in rounds]
                ratios = [more / own.median for more, (*_, own) in zip(added, rounds, strict=True)]
                title = f"one Subnetwork ({workload.size}): the proxy adds"
                yield Row(title, "ms", [1000 * seconds for seconds in added])
                title += ", over a call to our converter"
                yield Row(title, "times", ratios, target=Target("at most", 1))
