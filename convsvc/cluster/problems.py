"""What can be wrong with an installation, as `/converters`, Events and `convsvc status` say it."""

from enum import StrEnum

import msgspec

from convsvc.errors import render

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


def no_converter(crd: str) -> Problem:
    message, fix = "it points here, and has no converter", f"add one, or {GO_BACK}"
    return Problem(ProblemReason.NOT_LOADED, crd, message, fix)
