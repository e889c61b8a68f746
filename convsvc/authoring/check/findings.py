"""What `check` is asked, and what it answers."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Literal

from convsvc.kube.values import JsonObject


class Rule(StrEnum):
    """What a finding is about. The values appear in reports."""

    LOAD = "load"
    UNDECIDED = "undecided"
    COVERAGE = "coverage"
    NARROWER = "narrower"
    SAMPLE = "sample"
    CRASH = "crash"
    STUCK = "stuck"
    REFUSED = "refused"
    TYPE = "type"
    ENUM = "enum"
    PRUNED = "pruned"
    ROUND_TRIP = "round-trip"
    EDIT = "edit"
    DETERMINISM = "determinism"
    STASH = "stash"
    UNTOUCHED = "untouched"
    FRAGMENT = "fragment"
    SLOW = "slow"
    UNPROVEN = "unproven"
    WEBHOOK = "webhook"
    MOVED = "moved"
    INEXACT = "inexact"
    PAIR = "pair"
    STALE = "stale"
    CHANGED = "changed"
    STRANDED = "stranded"
    STASH_KEYS = "stash-keys"
    ROLLBACK = "rollback"
    GONE = "gone"


Severity = Literal["failure", "warning"]


@dataclass(frozen=True)
class CheckOptions:
    examples: int = 100
    seed: int = 0
    # Seconds for one conversion. It is above serve's 2, so a busy machine raises no false alarm.
    timeout: float = 5.0
    crd: Path | None = None
    live: bool = False
    show_values: bool = False
    kubeconfig: Path | None = None
    context: str | None = None
    record: bool = False
    against: Path | None = None


@dataclass
class CheckFinding:
    """One thing that is wrong, however many objects show it."""

    severity: Severity
    rule: Rule
    problem: str
    fix: str
    versions: str = ""
    path: str = ""
    details: list[str] = field(default_factory=list)
    # The smallest object that shows the problem, and how the result is wrong.
    example: JsonObject | None = None
    diff: str = ""
    # The samples' files and the cluster's objects that show the problem.
    seen_in: list[str] = field(default_factory=list)
    # The entries of `accept=` that would accept it, if it can be accepted.
    accept: list[str] = field(default_factory=list)


@dataclass
class CheckOutcome:
    """The check of one converter, or of a file that does not load."""

    source: str
    converter: str = ""
    versions: list[str] = field(default_factory=list)
    findings: list[CheckFinding] = field(default_factory=list)
    # How many samples, generated objects, edits, fragments and live objects were tried.
    tried: dict[str, int] = field(default_factory=dict)
    milliseconds_per_object: float | None = None
    # For each version and each of its neighbours, the neighbour's fields that it never sees.
    unseen: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    # The entries of `accept=` that apply.
    accepted: list[str] = field(default_factory=list)
    # Lines that are no finding, such as the files that were written.
    notes: list[str] = field(default_factory=list)

    @property
    def failures(self) -> list[CheckFinding]:
        return [finding for finding in self.findings if finding.severity == "failure"]

    def passes(self, *, strict: bool) -> bool:
        return not (self.findings if strict else self.failures)
