"""`accept=`: the findings of `check` and the refusals of the guard that an author has seen."""

from collections.abc import Sequence

from convsvc.engine.steps.base import mistake, suggest
from convsvc.engine.versions import read_field_path
from convsvc.kube.paths import FieldPath

# The rules whose findings may be about a whole object or converter, and so have no path.
_PATH_OPTIONAL = ("changed", "refused", "round-trip", "slow", "unproven")
ACCEPTABLE = (
    *_PATH_OPTIONAL,
    *("doubtful", "gone", "inexact", "moved", "narrower", "rollback"),
    *("stash-keys", "stranded", "type", "webhook"),
)


def accepted_findings(accept: Sequence[str]) -> list[tuple[str, FieldPath]]:
    """Read `accept=` into rules and paths."""
    example = "a rule and a path, such as 'narrower spec.mode'"
    if not isinstance(accept, list | tuple):
        raise mistake(f"accept= is a list of findings, each {example}")
    findings = []
    for finding in accept:
        rule, _, path = str(finding).strip().partition(" ")
        if path and rule not in ACCEPTABLE:
            problem = f"{rule!r} is no rule that can be accepted; {suggest(rule, ACCEPTABLE)}"
            raise mistake(f"accept= cannot hold {finding!r}: {problem}")
        if not path and rule not in _PATH_OPTIONAL:
            raise mistake(f"accept= cannot hold {finding!r}; write {example}")
        findings.append((rule, read_field_path(path.strip(), "accept=") if path else ()))
    return findings
