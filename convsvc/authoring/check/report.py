"""The outcomes of `check`, as text and as JSON."""

import dataclasses
import json
import textwrap
from collections.abc import Iterator

from convsvc import yaml
from convsvc.authoring.check.findings import CheckFinding, CheckOutcome
from convsvc.text import counted, escaped

# Findings that the text shows in full, about two screens. The JSON report has everything.
_FINDINGS_IN_FULL = 10
# Entries that the text shows of a long list.
_LISTED = 8
_WIDTH = 100


def as_json(outcomes: list[CheckOutcome], *, strict: bool) -> str:
    converters = [{"ok": one.passes(strict=strict), **dataclasses.asdict(one)} for one in outcomes]
    passed = all(one["ok"] for one in converters)
    return json.dumps({"ok": passed, "converters": converters}, indent=2)


def as_text(outcome: CheckOutcome, *, strict: bool = False) -> str:
    name = outcome.converter or outcome.source
    heading = f"{name} ({', '.join(outcome.versions)}) in {outcome.source}"
    lines = [heading] if outcome.versions else []
    if tried := [counted(count, noun) for noun, count in outcome.tried.items() if count]:
        speed = outcome.milliseconds_per_object
        lines.append(f"  Tried {', '.join(tried)}" + (f"; {speed} ms an object" if speed else ""))
    for version, neighbours in outcome.unseen.items():
        for other, paths in neighbours.items():
            lines += _wrapped(f"{version} never sees these fields of {other}", paths)
    lines += _wrapped("Accepted", outcome.accepted) + [f"  {note}" for note in outcome.notes]
    findings = sorted(outcome.findings, key=lambda finding: finding.severity)
    for number, finding in enumerate(findings):
        lines += ["", *_finding(finding, in_full=number < _FINDINGS_IN_FULL)]
    failures = len(outcome.failures)
    counts = ((failures, "failure"), (len(findings) - failures, "warning"))
    tally = "".join(f", {counted(*count)}" for count in counts if count[0])
    verdict = "PASSED" if outcome.passes(strict=strict) else "FAILED"
    lines += [""] * bool(findings) + [f"{verdict} {name}{tally}"]
    return "\n".join(map(escaped, lines)).lstrip("\n")


def _finding(finding: CheckFinding, *, in_full: bool) -> Iterator[str]:
    where = ": ".join(part for part in (finding.versions, finding.path, finding.problem) if part)
    yield f"  {finding.severity} [{finding.rule}] {where}"
    if in_full:
        yield from (f"    {line}" for line in _first(finding.details))
        if finding.seen_in:
            yield f"    Seen in: {', '.join(_first(finding.seen_in))}"
        if finding.example:
            yield "    Smallest object:"
            yield from textwrap.indent(yaml.dump(finding.example), " " * 6).rstrip().split("\n")
        if finding.diff:
            yield "    Diff:"
            yield from textwrap.indent(finding.diff, " " * 6).split("\n")
    first, *more = finding.fix.split("\n")
    yield f"    Fix: {first}"
    yield from (f"      {line}" for line in more)
    if entries := [json.dumps(entry, ensure_ascii=False) for entry in finding.accept]:
        yield f"    Or add to `accept`: {', '.join(entries)}"


def _wrapped(title: str, items: list[str]) -> list[str]:
    """Return a whole list: on the title's line if it fits there, and else one item to a line."""
    line = f"  {title}: {', '.join(items)}"
    lines = [line] if len(line) <= _WIDTH else [f"  {title}:", *(f"    {one}" for one in items)]
    return lines if items else []


def _first(items: list[str]) -> list[str]:
    rest = len(items) - _LISTED
    return [*items[:_LISTED], f"and {rest:,} more"] if rest > 1 else items
