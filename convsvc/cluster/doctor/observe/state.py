"""One CRD under examination: what it declares, and what has been seen of it so far."""

from dataclasses import dataclass, field

from convsvc.cluster.causes import Cause
from convsvc.cluster.doctor.observe.cache import ClusterCache
from convsvc.cluster.doctor.report import SkippedCheck
from convsvc.kube.crd import Crd

# A webhook is slow if one call takes this long,
_SLOW_CALL_SECONDS = 0.5
# or if converting all objects in turn takes half of the API server's 60 s limit for a list.
_SLOW_LIST_SECONDS = 30.0
# A quicker call is never slow, since a busy cluster adds as much by itself.
NOISE_SECONDS = 0.1


@dataclass(frozen=True)
class StoredObject:
    """What the checks need of an object's metadata. Its content is never read."""

    namespace: str | None
    name: str
    # The versions that its managedFields name.
    manager_versions: frozenset[str]
    quarantined: bool

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True)
class FailedRequest:
    """A request that failed in conversion, with the API server's words."""

    cause: Cause
    request: str
    message: str
    object: StoredObject | None = None


@dataclass
class CrdState:
    """What each check is given: the CRD, what `WebhookProbe` saw, and a cache for further reads."""

    crd: Crd
    cache: ClusterCache
    objects: list[StoredObject] = field(default_factory=list)
    failures: list[FailedRequest] = field(default_factory=list)
    # How many objects and dry runs are known to have gone through the webhook and back.
    conversions: int = 0
    # Seconds that the webhook adds to a call.
    latency: float = 0.0
    skipped: list[SkippedCheck] = field(default_factory=list)

    @property
    def served(self) -> list[str]:
        """The versions that clients may use, the storage version first."""
        return sorted(self.crd.served, key=lambda name: name != self.crd.storage)

    @property
    def converted(self) -> list[str]:
        """The served versions in which reading an object may need a conversion."""
        return [name for name in self.served if self.crd.stored != (name,)]

    @property
    def in_use(self) -> list[str]:
        """The versions that are served or stored. With only one, nothing is ever converted."""
        return [name for name in self.crd.schemas if name in self.crd.served + self.crd.stored]

    @property
    def calls_webhook(self) -> bool:
        """Whether some read or write needs the webhook."""
        return self.crd.webhook is not None and len(self.in_use) > 1

    @property
    def is_slow(self) -> bool:
        """Whether the webhook's latency matters, given how many objects there are."""
        limit = min(_SLOW_CALL_SECONDS, _SLOW_LIST_SECONDS / (len(self.objects) or 1))
        return self.latency >= max(NOISE_SECONDS, limit)

    def affected_by_outage(self) -> str:
        if not self.calls_webhook:
            return "Server-side apply on objects last managed in another version, if there are any."
        who = f"Every client that reads or writes {self.crd.kind} in {' or '.join(self.converted)}"
        if self.crd.namespaced:
            who += ", and the deletion of namespaces"
        spared = [name for name in self.served if name not in self.converted]
        return f"{who}. Reads in {spared[0]} need no conversion." if spared else f"{who}."
