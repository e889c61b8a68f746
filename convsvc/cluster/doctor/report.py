"""What a diagnosis is made of. `-o json` prints these structures as they are."""

import shlex
from enum import StrEnum

import msgspec

from convsvc.cluster.owners import StanzaOwner


class Severity(StrEnum):
    ERROR = "error"  # Requests fail, or data is being lost.
    WARNING = "warning"  # That will happen later, or a safeguard is off.


class Verdict(StrEnum):
    """The state of one CRD in a word or two. The worst comes first."""

    BROKEN = "broken"
    AT_RISK = "at risk"
    NOT_CHECKED = "not checked"
    HEALTHY = "healthy"
    NO_WEBHOOK = "no webhook"


class LikelyCause(msgspec.Struct, frozen=True):
    """Something in the cluster that would explain a failed call."""

    id: str
    evidence: str
    fix: str
    commands: tuple[str, ...] = ()


class Workaround(msgspec.Struct, frozen=True):
    """A way to live with a fault that cannot be mended."""

    id: str
    fix: str
    commands: tuple[str, ...]


class Finding(msgspec.Struct, frozen=True, rename="camel"):
    """One thing that is wrong. Scripts match on `id`, so it never changes."""

    id: str
    severity: Severity
    # Full sentences: what is wrong, what shows that, who suffers from it, and what to do.
    summary: str
    evidence: str
    affected: str
    fix: str
    # Shell commands that carry out the fix, made with `command` or `patch_command`.
    commands: tuple[str, ...] = ()
    objects: tuple[str, ...] = ()
    likely_causes: tuple[LikelyCause, ...] = ()
    # Each as in "v1 spec.size".
    fields: tuple[str, ...] = ()
    # For a fault of a Service or a URL: every CRD that has this finding from it.
    crds: tuple[str, ...] = ()
    # Kubernetes' own resources, such as pods or namespaces, cannot be written or deleted.
    blocks_cluster: bool = False
    workaround: Workaround | None = None


class SkippedCheck(msgspec.Struct, frozen=True):
    what: str
    why: str


class ReplicaVerdict(msgspec.Struct, frozen=True):
    """One pod behind the webhook's Service. One that is not ready is at risk."""

    name: str
    address: str | None
    verdict: Verdict
    cause: str | None


class Diagnosis(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    verdict: Verdict
    summary: str
    webhook: str | None
    findings: list[Finding]
    not_checked: list[SkippedCheck]
    replicas: list[ReplicaVerdict] = []
    # What no dry run could show, whatever the rights and options. It leaves the verdict alone.
    untested: list[SkippedCheck] = []
    # Who would write over a wiring. By itself that leaves the verdict alone too.
    owners: list[StanzaOwner] = []


class DoctorReport(msgspec.Struct, frozen=True, rename="camel"):
    """Each CRD's diagnosis, and the findings about the rest of the cluster, the worst first."""

    crds: list[Diagnosis]
    findings: list[Finding]
    not_checked: list[SkippedCheck]

    def all_findings(self) -> list[Finding]:
        """Return each finding once, however many CRDs share it."""
        own = (f for crd in self.crds for f in crd.findings if f.crds[:1] in ((), (crd.name,)))
        return [*self.findings, *own]

    def all_skipped(self) -> list[SkippedCheck]:
        return [*(each for crd in self.crds for each in crd.not_checked), *self.not_checked]


def command(*words: str) -> str:
    """Join words into a shell command in which a name from the cluster stays one word."""
    return shlex.join(words)


def patch_command(*target: str, patch: object) -> str:
    body = msgspec.json.encode(patch).decode()
    return command("kubectl", "patch", *target, "--type=merge", "-p", body)
