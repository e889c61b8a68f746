"""What can be wrong with an installation, as `/converters`, Events and `convsvc status` say it."""

from collections.abc import Collection
from enum import StrEnum

import msgspec

from convsvc.errors import render
from convsvc.kube.crd import Crd

# The API server asks again for an object that fails within 30 s, and may wait 30 s for a cache.
FAILING_FOR = 60.0  # seconds
GO_BACK = "go back to the last converter that worked"
IN_THE_LOG = "the log has the cause"
ON_NONE = "it uses several versions on the strategy None, where writes destroy fields"


class ProblemReason(StrEnum):
    """The `reason` of a problem and of its Event. Scripts match on it. The worst come first."""

    UNCONVERTED = "Unconverted"
    NO_REPLICA = "NoReadyReplica"
    UNREACHABLE = "ReplicaUnreachable"
    CONTESTED = "WiringContested"
    UNTRUSTED = "CertificateUntrusted"
    CANARY = "CanaryFailed"
    NOT_READY = "ReplicaNotReady"
    UPSTREAM = "UpstreamDown"
    FAILING = "ConversionFailing"
    QUARANTINED = "ObjectsQuarantined"
    NOT_LOADED = "ConverterNotLoaded"
    OUT_OF_DATE = "ConvertersOutOfDate"
    DENIED = "PermissionDenied"
    NO_API_SERVER = "ApiServerUnreachable"
    NOT_WIRED = "NotWired"
    UNGUARDED = "GuardMissing"
    SCHEMA = "SchemaNotFollowed"
    DROPPED = "StashDropped"
    STRANDED = "StashStranded"
    REFUSED_CERTIFICATE = "CertificateRefused"
    EXPIRING = "CertificateExpiring"


class Problem(msgspec.Struct, frozen=True):
    """Anyone in the cluster can read a replica's problems, so they name no object and no path."""

    reason: ProblemReason
    # The CRD, kind, source or pod that it concerns, if not the whole installation.
    subject: str
    message: str
    fix: str | None = None

    def __str__(self) -> str:
        return render(self.message, self.fix, self.subject)


def uncovered(crd: Crd, versions: Collection[str] | None) -> Problem | None:
    """Say what a converter of these `versions`, or the lack of one, leaves unconverted."""
    if versions is None:
        message = "it points here, and has no converter" if crd.webhook else "it has no converter"
        fix = f"add one for {crd.group}/{crd.kind}"
    # A version that is not served counts too: objects and their managedFields may still be in it.
    elif lacking := [version for version in crd.schemas if version not in versions]:
        message = f"its converter has no version {', '.join(lacking)}"
        fix = "use a converter that has it, or first retire the version and take it out of the CRD"
    else:
        return None
    return Problem(ProblemReason.NOT_LOADED, crd.name, message, fix)
