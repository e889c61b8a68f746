"""What a diagnosis is made of. `-o json` prints these structures as they are."""

import shlex
from enum import StrEnum

import msgspec

# Enough names to see a pattern, few enough for a line or two.
_NAMES_SHOWN = 5


class Severity(StrEnum):
    """How much a finding hurts."""

    ERROR = "error"  # Requests fail or data is lost now.
    WARNING = "warning"  # They will, or a safeguard is off.


class Verdict(StrEnum):
    """One CRD in a word or two, worst first."""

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


class Finding(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """One thing that is wrong. `id` is stable, for scripts; the sentences are for people."""

    id: str
    severity: Severity
    summary: str
    evidence: str
    affected: str
    fix: str
    commands: tuple[str, ...] = ()
    objects: tuple[str, ...] = ()
    likely_causes: tuple[LikelyCause, ...] = ()


class Gap(msgspec.Struct, frozen=True):
    """Something that could not be checked."""

    what: str
    why: str


class Diagnosis(msgspec.Struct, frozen=True, rename="camel"):
    """All that was learnt about one CRD."""

    name: str
    verdict: Verdict
    summary: str
    webhook: str | None
    findings: list[Finding]
    not_checked: list[Gap]


class Report(msgspec.Struct, frozen=True, rename="camel"):
    """The CRDs, and then what concerns admission webhooks; each list has the worst first."""

    crds: list[Diagnosis]
    findings: list[Finding]
    not_checked: list[Gap]

    def all_findings(self) -> list[Finding]:
        """Return the findings of every CRD, and the rest."""
        return [*(finding for crd in self.crds for finding in crd.findings), *self.findings]

    def all_gaps(self) -> list[Gap]:
        """Return all that was not checked."""
        return [*(gap for crd in self.crds for gap in crd.not_checked), *self.not_checked]


def command(*words: str) -> str:
    """Join words into a shell command in which a name from the cluster stays one word."""
    return shlex.join(words)


def patch_command(*target: str, patch: object) -> str:
    """Return the kubectl command for a JSON merge patch."""
    body = msgspec.json.encode(patch).decode()
    return command("kubectl", "patch", *target, "--type=merge", "-p", body)


def some(names: list[str]) -> str:
    """Name the first few, and count the rest."""
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
