"""What the checks are given: a CRD, what has been seen of it, and a cache for further reads."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from convsvc.cluster.causes import Cause
from convsvc.cluster.client import Cluster
from convsvc.cluster.doctor.report import Finding, ReplicaVerdict, Severity, SkippedCheck
from convsvc.cluster.errors import ClusterError, ignoring
from convsvc.cluster.probe import probe
from convsvc.cluster.replicas import Replica, ask_replicas
from convsvc.engine.stash.format import QUARANTINE_LABEL
from convsvc.kube.crd import Crd, version_of
from convsvc.kube.values import JsonObject

# A webhook is slow if one call takes this long,
_SLOW_CALL_SECONDS = 0.5
# or if converting all objects in turn takes half of the API server's 60 s limit for a list.
_SLOW_LIST_SECONDS = 30.0
# A quicker call is never slow, since a busy cluster adds as much by itself.
NOISE_SECONDS = 0.1

_T = TypeVar("_T")


class ClusterCache:
    """Makes each read once for all CRDs. A read that failed raises its error to every caller."""

    def __init__(self, cluster: Cluster, timeout: float) -> None:
        async def items(path: str, selector: str = "") -> list[JsonObject]:
            """Return a collection, which is empty if the cluster does not have its API."""
            with ignoring(404):
                return await cluster.items(path, {"labelSelector": selector})
            return []

        async def replicas(namespace: str, selector: str, port: int | str) -> list[Replica]:
            pods = await self.items(f"/api/v1/namespaces/{namespace}/pods", selector)
            return await ask_replicas(cluster, pods, port, timeout)

        self.replicas = _once(replicas)
        self.find, self.first, self.items = _once(cluster.find), _once(cluster.first), _once(items)
        self.canary_replies = _once(lambda group: probe(cluster, group))


def _once(read: Callable[..., Awaitable[_T]]) -> Callable[..., Awaitable[_T]]:
    # A future, unlike a coroutine, can be awaited many times.
    return functools.cache(lambda *arguments: asyncio.ensure_future(read(*arguments)))


@contextlib.contextmanager
def checking(what: str, skipped: list[SkippedCheck]) -> Iterator[None]:
    """Add a failed read in the block to `skipped`, so that the other checks still run."""
    try:
        yield
    except ClusterError as error:
        skipped.append(SkippedCheck(what, str(error)))


class StoredObject:
    """What the checks need of an object's metadata. Its content is never read."""

    def __init__(self, metadata: JsonObject) -> None:
        self.namespace: str | None = metadata.get("namespace")
        self.name: str = metadata["name"]
        self.manager_versions = {version_of(e) for e in metadata.get("managedFields") or [] if e}
        self.quarantined = QUARANTINE_LABEL in metadata.get("labels", {})

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True)
class FailedCall:
    cause: Cause
    request: str
    message: str
    object: StoredObject | None = None

    def __str__(self) -> str:
        return f"{self.request}: {self.message.rstrip('.')}."


class CrdState:
    """One CRD under examination. `WebhookProbe` fills in what it sees."""

    def __init__(self, crd: Crd, cache: ClusterCache) -> None:
        self.crd, self.cache = crd, cache
        # The versions that clients may use, the storage version first.
        self.served = sorted(crd.served, key=lambda name: name != crd.storage)
        # The served versions in which reading an object may need a conversion.
        self.converted = [name for name in self.served if crd.stored != (name,)]
        # The versions that are served or stored. With only one, nothing is ever converted.
        self.in_use = [name for name in crd.schemas if name in crd.served + crd.stored]
        self.calls_webhook = crd.webhook is not None and len(self.in_use) > 1

        self.objects: list[StoredObject] = []
        self.failures: list[FailedCall] = []
        self.replicas: list[ReplicaVerdict] = []
        self.skipped: list[SkippedCheck] = []
        # How many objects and dry runs are known to have gone through the webhook and back.
        self.conversions = 0
        # Seconds that the webhook adds to a call.
        self.latency = 0.0

    def skip(self, what: str, why: str) -> None:
        self.skipped.append(SkippedCheck(what, why))

    @property
    def is_slow(self) -> bool:
        """Whether the webhook's latency matters, given how many objects there are."""
        limit = min(_SLOW_CALL_SECONDS, _SLOW_LIST_SECONDS / (len(self.objects) or 1))
        return self.latency >= max(NOISE_SECONDS, limit)

    def outage(self, id: str, summary: str, evidence: str, fix: str, *commands: str) -> Finding:
        """Return an error that affects everyone who needs the webhook."""
        return Finding(id, Severity.ERROR, summary, evidence, self._affected(), fix, commands)

    def _affected(self) -> str:
        if not self.calls_webhook:
            return "Server-side apply on objects last managed in another version, if there are any."
        who = f"Every client that reads or writes {self.crd.kind} in {' or '.join(self.converted)}"
        if self.crd.namespaced:
            who += ", and the deletion of namespaces"
        spared = [name for name in self.served if name not in self.converted]
        return f"{who}. Reads in {spared[0]} need no conversion." if spared else f"{who}."
