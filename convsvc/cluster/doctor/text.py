"""The report as text. Names and messages from the cluster are never read as markup."""

import textwrap
from collections import Counter

from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from convsvc.cluster.doctor.report import (
    Diagnosis,
    DoctorReport,
    Finding,
    LikelyCause,
    Severity,
    SkippedCheck,
    Verdict,
)
from convsvc.text import counted, one_line, some

_STYLES = {
    Verdict.BROKEN: "bold red",
    Verdict.AT_RISK: "bold yellow",
    Verdict.NOT_CHECKED: "bold magenta",
    Verdict.HEALTHY: "bold green",
    Verdict.NO_WEBHOOK: "bold",
    Severity.ERROR: "red",
    Severity.WARNING: "yellow",
}
# CRDs without a webhook are only counted beyond this many, or they would bury the findings.
_MOST_UNINVOLVED = 10
# In columns: the longest line on a terminal, and the room for a line's label.
_WIDTH = 100
_INDENT = 16


def print_report(report: DoctorReport, *, named: bool) -> None:
    """Print the report. Unless the CRDs were `named`, many without a webhook are only counted."""
    page = _Page(report)
    verdicts = Counter(crd.verdict for crd in report.crds)
    brief = not named and verdicts[Verdict.NO_WEBHOOK] > _MOST_UNINVOLVED
    urgent = any(finding.severity is Severity.ERROR for finding in report.findings)
    if urgent:
        page.cluster(report)
    for crd in report.crds:
        if not (brief and crd.verdict is Verdict.NO_WEBHOOK):
            page.crd(crd)
    if not urgent:
        page.cluster(report)
    counts = ", ".join(f"{number} {verdict}" for verdict, number in verdicts.items())
    crds = counted(len(report.crds), "CRD") + (f": {counts}" if counts else "")
    findings = counted(len(report.all_findings()), "finding")
    if skipped := report.all_skipped():
        findings += f", {counted(len(skipped), 'thing')} not checked"
    page.heading(f"{crds}. {findings}.")


class _Page:
    def __init__(self, report: DoctorReport) -> None:
        self._findings = [finding for crd in report.crds for finding in crd.findings]
        self._console = Console(soft_wrap=True, highlight=False)
        # Many CRDs often share one webhook; its likely causes are printed for the first.
        self._explained: dict[tuple[LikelyCause, ...], str] = {}

    def heading(self, title: str, verdict: Verdict | None = None) -> None:
        line = Text.assemble((title, "bold"))
        if verdict:
            line.append(": ").append(verdict.upper(), _STYLES[verdict])
        self._console.print(line)

    def cluster(self, report: DoctorReport) -> None:
        if report.findings or report.not_checked:
            self.heading("Admission webhooks and namespaces")
            self._details("another webhook", report.findings, report.not_checked, [])

    def crd(self, crd: Diagnosis) -> None:
        """Print a CRD, unless all that is wrong with it has been printed for another."""
        own = [self._with_all_commands(f) for f in crd.findings if f.crds[:1] in ((), (crd.name,))]
        if crd.findings and not own:
            return
        self.heading(crd.name, crd.verdict)
        if crd.webhook:
            self.field("webhook", crd.webhook)
        for each in crd.replicas:
            why = f" ({each.cause})" if each.cause else ""
            self.field("replica", f"{each.name}: {each.verdict}{why}")
        for owner in (o for o in crd.owners if not any(o.fix[1:] in f.fix for f in own)):
            self.field("owner", f"{owner.problem}. Before a take-over: {owner.fix}.")
        if not crd.findings:
            self.field("why", crd.summary)
        self._details(crd.name, own, crd.not_checked, crd.untested)

    def _with_all_commands(self, finding: Finding) -> Finding:
        shared = (f for f in self._findings if (f.id, f.crds) == (finding.id, finding.crds))
        commands = dict.fromkeys(command for each in shared for command in each.commands)
        return replace(finding, commands=tuple(commands)) if finding.crds else finding

    def _details(
        self,
        owner: str,
        findings: list[Finding],
        skipped: list[SkippedCheck],
        untested: list[SkippedCheck],
    ) -> None:
        for finding in findings:
            self.field(finding.severity, finding.summary, _STYLES[finding.severity])
            self.field("evidence", finding.evidence)
            if some(finding.fields) != ", ".join(finding.fields):
                self.field("fields", ", ".join(finding.fields))
            self.field("affected", finding.affected)
            if others := finding.crds[1:]:
                self.field("also", f"{counted(len(others), 'more CRD')}: {', '.join(others)}.")
            causes = finding.likely_causes
            if not causes:
                self._fix(finding.fix, finding.commands)
                self._workaround(finding)
            elif causes in self._explained:
                self.field("likely cause", f"As for {self._explained[causes]}, above.")
                self._workaround(finding)
            else:
                self._explained[causes] = owner
                for cause in causes:
                    self.field("likely cause", cause.evidence, "bold")
                    self._fix(cause.fix, cause.commands)
                self._workaround(finding)
                self._fix(finding.fix, finding.commands, "otherwise")
        for each in skipped:
            self.field("not checked", f"{each.what}: {each.why}", "magenta")
        for each in untested:
            self.field("untested", f"{each.what}: {each.why}")
        self._console.print()

    def _workaround(self, finding: Finding) -> None:
        if finding.workaround:
            self._fix(finding.workaround.fix, finding.workaround.commands, "workaround")

    def _fix(self, words: str, commands: tuple[str, ...], label: str = "fix") -> None:
        self.field(label, words)
        for command in commands:  # Never wrapped, so that it can be copied.
            self._console.print(Text(f"{'':{_INDENT}}$ {one_line(command)}", "cyan"))

    def field(self, label: str, words: str, style: str = "") -> None:
        width = max(min(self._console.width, _WIDTH) - _INDENT, 20)
        if not self._console.is_terminal:  # One line each, for grep.
            width = len(words) + 1
        wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
        body = f"\n{'':{_INDENT}}".join(wrapper.wrap(one_line(words)))
        margin = f"  {label:{_INDENT - 2}}"
        self._console.print(Text.assemble((margin, style or "dim"), (body, style)))
