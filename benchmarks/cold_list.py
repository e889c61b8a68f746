"""The case that goes through a real API server."""

import asyncio
import itertools
import time
from collections.abc import Iterator
from typing import Any

from convsvc.cluster.client import connect
from convsvc.errors import ConvsvcError
from convsvc.kube.crd import Crd
from convsvc.plugins.discovery import bundled_folder
from convsvc.plugins.files import read_documents
from convsvc.sandbox.cluster import Sandbox, with_webhook

from .contenders import Contender
from .harness import Harness, Load, in_turns
from .objects import Object, subnetworks
from .results import Row, Target, compared

_COUNT = 2_000
_QUIET = 0.3  # Hundreds of calls long: after this much silence the cache has filled.
_LIMIT = 120  # The API server gives up on a list after 60 s, and says why.


def cold_list(harness: Harness) -> Iterator[Row]:
    """`kubectl get` of 2,000 Subnetworks in their other version, with the caches empty."""
    workload, crd, changes = subnetworks(_COUNT), subnetwork_crd(), itertools.count()
    with Sandbox() as box, harness.both(workload) as (ours, go):
        box.apply(crd)
        asyncio.run(_create(box, crd, workload.objects))

        def get(contender: Contender) -> Load:
            _point_at(box, crd, contender, f"change{next(changes)}")
            reviews, cpu = contender.reviews(), contender.cpu_seconds()
            began = time.perf_counter()
            names = box.kubectl(
                "get", f"subnetworks.v1beta2.{crd['spec']['group']}", timeout=_LIMIT
            )
            seconds = time.perf_counter() - began
            calls = round(_reviews_once_quiet(contender) - reviews)
            if calls < _COUNT or names.stdout.count("subnet-") != _COUNT:
                raise ConvsvcError(f"the list was not cold or not whole: it made {calls} calls")
            cpu = (contender.cpu_seconds() - cpu) / calls
            return Load(calls, seconds, seconds, seconds, seconds, cpu, contender.pss())

        loads = in_turns(harness.rounds, lambda: get(ours), lambda: get(go))
    title = f"cold kubectl get of {_COUNT:,} Subnetworks"
    target = Target("at most", 0.95, of_go=True)
    yield compared(title, "s", loads, lambda load: load.seconds, target)


def subnetwork_crd() -> Object:
    """Return the shipped CRD, without its subresources."""
    crd: Any = read_documents(bundled_folder() / "subnetwork/crd.yaml")[0]
    for version in crd["spec"]["versions"]:
        del version["subresources"]  # So that one create stores the status too.
    return dict(crd)


async def _create(box: Sandbox, crd: Object, objects: list[Object]) -> None:
    path, waiting = Crd.parse(crd).objects_path("v1beta1"), iter(objects)
    async with connect(box.kubeconfig, None) as cluster:

        async def create_some() -> None:
            for obj in waiting:
                metadata = {**obj["metadata"], "resourceVersion": ""}
                await cluster.request("POST", path, {**obj, "metadata": metadata}, timeout=_LIMIT)

        await asyncio.gather(*(create_some() for _ in range(8)))


def _point_at(box: Sandbox, crd: Object, contender: Contender, mark: str) -> None:
    """Change the CRD, which empties its caches, and wait without asking for an object.

    The first request would start to fill them, so a new short name in discovery is the sign
    that the API server has seen the change.
    """
    wired = with_webhook(crd, f"{contender.url}/convert", contender.ca_file.read_bytes())
    wired["spec"]["names"]["shortNames"] = [mark]
    box.apply(wired)
    discovery, deadline = f"/apis/{crd['spec']['group']}/v1beta2", time.monotonic() + _LIMIT
    while f'"{mark}"' not in box.kubectl("get", "--raw", discovery).stdout:
        if time.monotonic() > deadline:
            raise ConvsvcError("the API server did not take up the change to the CRD")
    box.kubectl("api-resources")  # Refreshes kubectl's own cache outside the timed command.


def _reviews_once_quiet(contender: Contender) -> float:
    seen = -1.0
    while seen != (seen := contender.reviews()):
        time.sleep(_QUIET)
    return seen
