"""What the guard adds to a write, through a real API server."""

import asyncio
import itertools
import time
from collections.abc import Iterator
from functools import partial
from statistics import median

from convsvc.cluster.client import connect
from convsvc.errors import ConvsvcError
from convsvc.kube.crd import Crd
from convsvc.kube.values import copy, value_at, with_value
from convsvc.sandbox.cluster import Sandbox, with_webhook
from convsvc.sandbox.service import LocalService

from .cold_list import subnetwork_crd
from .harness import Harness, in_turns
from .objects import Object, subnetworks
from .results import Row

_WRITES = 100
_LOG_CONFIG = ("spec", "forProvider", "logConfig")


def guarded_writes(harness: Harness) -> Iterator[Row]:
    """An update of a Subnetwork on a real API server, with the guard and without."""
    crd, [plain, other] = subnetwork_crd(), subnetworks(2).objects
    stashing = with_value(other, _LOG_CONFIG, value_at(other, _LOG_CONFIG) * 2)
    with Sandbox() as guarded, Sandbox() as bare, LocalService("--bundled") as service:
        for box in (guarded, bare):
            box.apply(with_webhook(crd, service.url, service.ca_pem))
        guarded.guard([crd], service.url, service.ca_pem)
        for title, obj, version, reviews in (
            ("in the storage version", plain, "v1beta1", 1),
            ("with a stash, in the other version", stashing, "v1beta2", 2),
        ):
            for box in (guarded, bare):
                box.apply(_as_manifest(obj))
            path, marks = Crd.parse(crd).path_of(obj, version), itertools.count()
            before = service.metric("guard_reviews_total", result="allowed")
            update = (partial(_median_update, box, path, marks) for box in (guarded, bare))
            times = in_turns(3 * harness.rounds, *update)
            allowed = service.metric("guard_reviews_total", result="allowed") - before
            if allowed < reviews * _WRITES * len(times):
                raise ConvsvcError(f"the guard did not see every write: it allowed {allowed:g}")
            title = f"an update {title}: the guard"
            yield Row(f"{title} adds", "ms", [1000 * (ours - base) for ours, base in times])
            yield Row(f"{title} makes it take", "times", [ours / base for ours, base in times])


def _as_manifest(obj: Object) -> Object:
    metadata = {k: v for k, v in obj["metadata"].items() if k in ("name", "labels", "annotations")}
    return dict(copy({**obj, "metadata": metadata}))


def _median_update(box: Sandbox, path: str, marks: Iterator[int]) -> float:
    async def run() -> float:
        seconds = []
        async with connect(box.kubeconfig, None) as cluster:
            for mark in itertools.islice(marks, _WRITES):
                began = time.perf_counter()
                await cluster.patch(path, {"spec": {"forProvider": {"region": f"region{mark}"}}})
                seconds.append(time.perf_counter() - began)
        return median(seconds)

    return asyncio.run(run())
