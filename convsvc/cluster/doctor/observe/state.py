"""One CRD under examination: what it declares, and what has been seen of it so far."""

from dataclasses import dataclass, field

from convsvc.cluster import crds
from convsvc.cluster.causes import Cause
from convsvc.cluster.doctor.observe.cache import Document, Facts
from convsvc.cluster.doctor.report import Gap

# Seconds for a call, and for all objects one after another: half of the API server's limit for a
# list. A call under the floor is within the noise of a busy cluster.
_SLOW_CALL, _SLOW_LIST, _NOISE_FLOOR = 0.5, 30.0, 0.1


@dataclass(frozen=True)
class Stored:
    """An object of the CRD. Nothing of its content is read."""

    namespace: str | None
    name: str
    manager_versions: frozenset[str]
    quarantined: bool

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True)
class Failure:
    """A request that failed in conversion, with the API server's words."""

    cause: Cause
    request: str
    message: str
    object: Stored | None = None


@dataclass
class Subject:
    """What each family of findings is given. `probe` fills in what it sees."""

    crd: Document
    facts: Facts
    objects: list[Stored] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    conversions: int = 0  # Objects and dry runs that surely went through the webhook and back.
    latency: float = 0.0  # Seconds that the webhook adds to a call.
    gaps: list[Gap] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The CRD's full name."""
        return str(self.crd["metadata"]["name"])

    @property
    def versions(self) -> list[str]:
        """Every version that the CRD has."""
        return [version["name"] for version in self.crd["spec"]["versions"]]

    @property
    def served(self) -> list[str]:
        """The versions that clients may use, the storage version first."""
        names = [version["name"] for version in self.crd["spec"]["versions"] if version["served"]]
        return sorted(names, key=lambda name: name != self.storage)

    @property
    def storage(self) -> str:
        """The version that objects are written in now."""
        return next(str(each["name"]) for each in self.crd["spec"]["versions"] if each["storage"])

    @property
    def stored(self) -> list[str]:
        """The versions that objects may be in."""
        return self.crd.get("status", {}).get("storedVersions") or [self.storage]

    @property
    def in_use(self) -> list[str]:
        """The versions that are served or stored. With only one, nothing is ever converted."""
        return [name for name in self.versions if name in {*self.served, *self.stored}]

    @property
    def webhook(self) -> crds.ServiceRef | str | None:
        """Where conversions go: a Service, a URL, or nowhere."""
        return crds.webhook_target(self.crd)

    @property
    def calls_webhook(self) -> bool:
        """Whether some read or write needs the webhook."""
        return self.webhook is not None and len(self.in_use) > 1

    @property
    def is_slow(self) -> bool:
        """Whether the webhook's latency hurts, given how many objects there are."""
        return self.latency >= max(
            _NOISE_FLOOR, min(_SLOW_CALL, _SLOW_LIST / (len(self.objects) or 1))
        )

    def schema(self, version: str) -> Document:
        """Return a version's schema."""
        declared = next(each for each in self.crd["spec"]["versions"] if each["name"] == version)
        return dict(declared.get("schema", {}).get("openAPIV3Schema", {}))

    def affected_by_outage(self) -> str:
        """Say who suffers while the webhook cannot be called."""
        if not self.calls_webhook:
            return "Server-side apply on objects last managed in another version, if there are any."
        others = [name for name in self.served if self.stored != [name]]
        who = f"Every client that reads or writes {self.crd['spec']['names']['kind']} in "
        who += " or ".join(others)
        if self.crd["spec"]["scope"] == "Namespaced":
            who += ", and the deletion of namespaces"
        spared = [name for name in self.served if name not in others]
        return f"{who}. Reads in {spared[0]} need no conversion." if spared else f"{who}."
