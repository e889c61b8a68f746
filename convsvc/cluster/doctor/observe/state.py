"""What the checks are given: a CRD, what has been seen of it, and a cache for further reads."""

import abc
import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from convsvc.cluster.canary import Reply, canary_group
from convsvc.cluster.causes import Cause
from convsvc.cluster.client import Cluster
from convsvc.cluster.crds import list_crds
from convsvc.cluster.doctor.observe.contents import StoredContents
from convsvc.cluster.doctor.report import (
    Finding,
    ReplicaVerdict,
    Severity,
    SkippedCheck,
    patch_command,
)
from convsvc.cluster.errors import ClusterError, ignoring
from convsvc.cluster.owners import StanzaOwner
from convsvc.cluster.probe import Unproven, probe
from convsvc.cluster.replicas import Replica, ask_replicas
from convsvc.kube.crd import Crd, ServiceRef, WebhookTarget, version_of
from convsvc.kube.paths import FieldPath
from convsvc.kube.values import JsonObject

# A webhook is slow if one call takes this long,
_SLOW_CALL_SECONDS = 0.5
# or if converting all objects in turn takes half of the API server's 60 s limit for a list.
_SLOW_LIST_SECONDS = 30.0
# A quicker call is never slow, since a busy cluster adds as much by itself.
_NOISE_SECONDS = 0.1

_T = TypeVar("_T")


class ClusterCache:
    """Makes each read once for all CRDs. A read that failed raises its error to every caller."""

    def __init__(self, cluster: Cluster, timeout: float, listed: Sequence[Crd] = ()) -> None:
        async def crds() -> Sequence[Crd]:
            return listed or await list_crds(cluster)

        async def items(path: str, selector: str = "") -> list[JsonObject]:
            """Return a collection, which is empty if the cluster does not have its API."""
            with ignoring(404):
                return await cluster.items(path, {"labelSelector": selector})
            return []

        async def replicas(namespace: str, selector: str, port: int | str) -> list[Replica]:
            pods = await self.items(f"/api/v1/namespaces/{namespace}/pods", selector)
            return await ask_replicas(cluster, pods, port, timeout)

        self.cluster, self.replicas = cluster, _once(replicas)
        self.find, self.first, self.items = _once(cluster.find), _once(cluster.first), _once(items)
        self.canary_replies = _once(lambda group: probe(cluster, group))
        self.crds = _once(crds)

    async def replies_of(self, target: WebhookTarget | None) -> list[Reply]:
        """Return what the replicas say, if the webhook is a convsvc whose canary answers."""
        if isinstance(target, ServiceRef):
            with contextlib.suppress(ClusterError, Unproven):
                return await self.canary_replies(canary_group(target))
        return []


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
    """What the checks need of an object's metadata."""

    def __init__(self, metadata: JsonObject) -> None:
        self.namespace: str | None = metadata.get("namespace")
        self.name: str = metadata["name"]
        self.manager_versions = {version_of(e) for e in metadata.get("managedFields") or [] if e}

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True)
class FailedCall:
    cause: Cause
    request: str
    message: str
    object: StoredObject | None = None
    # A version in which the object can be read, and so is likely to be stored.
    readable: str | None = None

    def __str__(self) -> str:
        return f"{self.request}: {self.message.rstrip('.')}."


class WebhookState(abc.ABC):
    """A conversion or an admission webhook under examination."""

    severity = Severity.ERROR
    calls_webhook = True

    def __init__(
        self, target: WebhookTarget | None, bundle: bytes, metadata: JsonObject, cache: ClusterCache
    ) -> None:
        self.target, self.ca_bundle, self.cache = target, bundle, cache
        # Of the CRD or the configuration.
        self.name: str = metadata["name"]
        self.annotations: dict[str, str] = metadata.get("annotations") or {}
        self.managed_fields: list[JsonObject] = metadata.get("managedFields") or []

        self.failures: list[FailedCall] = []
        self.skipped: list[SkippedCheck] = []
        # How many objects and dry runs are known to have gone through the webhook and back.
        self.conversions = 0
        # Its Service has answered a call for something else.
        self.answers_elsewhere = False

    def skip(self, what: str, why: str) -> None:
        self.skipped.append(SkippedCheck(what, why))

    def outage(self, id: str, summary: str, evidence: str, fix: str, *commands: str) -> Finding:
        """Return a finding that affects everyone who needs the webhook."""
        return Finding(id, self.severity, summary, evidence, self.affected(), fix, commands)

    @abc.abstractmethod
    def affected(self) -> str:
        """Say who suffers while the webhook is down."""

    @abc.abstractmethod
    async def patch_client_config(self, change: JsonObject) -> str:
        """Return the command that changes the webhook's `clientConfig`."""


class CrdState(WebhookState):
    """One CRD under examination. `WebhookProbe` and `DataProbe` fill in what they see."""

    def __init__(self, crd: Crd, cache: ClusterCache, accepted: Sequence[FieldPath] = ()) -> None:
        super().__init__(crd.webhook, crd.ca_bundle, crd.document["metadata"], cache)
        self.crd = crd
        # The versions that clients may use, the storage version first.
        self.served = sorted(crd.served, key=lambda name: name != crd.storage)
        # The served versions in which reading an object may need a conversion.
        self.converted = [name for name in self.served if crd.stored != (name,)]
        # The versions that are served or stored. With only one, nothing is ever converted.
        self.in_use = [name for name in crd.schemas if name in crd.served + crd.stored]
        self.calls_webhook = crd.webhook is not None and len(self.in_use) > 1

        self.objects: list[StoredObject] = []
        self.replicas: list[ReplicaVerdict] = []
        self.contents = StoredContents(crd, accepted)
        # The versions that are not served and do not convert, each with the evidence.
        self.failing_versions: dict[str, str] = {}
        self.untested: list[SkippedCheck] = []
        self.owners: list[StanzaOwner] = []
        # Seconds that the webhook adds to a call.
        self.latency = 0.0
        # The webhook to which a convsvc passes this CRD's calls. It is looked up once one fails.
        self.upstream: str | None = None

    @property
    def is_slow(self) -> bool:
        """Whether the webhook's latency matters, given how many objects there are."""
        limit = min(_SLOW_CALL_SECONDS, _SLOW_LIST_SECONDS / (len(self.objects) or 1))
        return self.latency >= max(_NOISE_SECONDS, limit)

    async def crds_alike(self) -> list[str]:
        """Name the CRDs that have this one's webhook and caBundle, and so its fault."""
        names = {self.name}
        with contextlib.suppress(ClusterError):
            ours = str(self.target), self.ca_bundle
            crds = (crd for crd in await self.cache.crds() if crd.webhook and not crd.injectors)
            names |= {c.name for c in crds if (str(c.webhook), c.ca_bundle) == ours}
        return sorted(names)

    async def patch_client_config(self, change: JsonObject) -> str:
        patch = {"spec": {"conversion": {"webhook": {"clientConfig": change}}}}
        return patch_command("crd", *await self.crds_alike(), patch=patch)

    def affected(self) -> str:
        if not self.calls_webhook:
            return "Server-side apply on objects last managed in another version, if there are any."
        who = f"Every client that reads or writes {self.crd.kind} in {' or '.join(self.converted)}"
        if self.crd.namespaced:
            who += ", and the deletion of namespaces"
        spared = [name for name in self.served if name not in self.converted]
        return f"{who}. Reads in {spared[0]} need no conversion." if spared else f"{who}."
