"""The report as text. Names and messages from the cluster are never read as markup."""

import textwrap
from collections import Counter

from rich.console import Console
from rich.text import Text

from convsvc.cluster.doctor.report import Diagnosis, DoctorReport, LikelyCause, Severity, Verdict
from convsvc.text import counted, one_line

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
    page = _Page()
    verdicts = Counter(crd.verdict for crd in report.crds)
    brief = not named and verdicts[Verdict.NO_WEBHOOK] > _MOST_UNINVOLVED
    for crd in report.crds:
        if not (brief and crd.verdict is Verdict.NO_WEBHOOK):
            page.heading(crd.name, crd.verdict)
            if crd.webhook:
                page.field("webhook", crd.webhook)
            for each in crd.replicas:
                why = f" ({each.cause})" if each.cause else ""
                page.field("replica", f"{each.name}: {each.verdict}{why}")
            if not crd.findings:
                page.field("why", crd.summary)
            page.details(crd.name, crd)
    if report.findings or report.not_checked:
        page.heading("Admission webhooks")
        page.details("", report)
    counts = ", ".join(f"{number} {verdict}" for verdict, number in verdicts.items())
    crds = counted(len(report.crds), "CRD") + (f": {counts}" if counts else "")
    findings = counted(len(report.all_findings()), "finding")
    if skipped := report.all_skipped():
        findings += f", {counted(len(skipped), 'thing')} not checked"
    page.heading(f"{crds}. {findings}.")


class _Page:
    def __init__(self) -> None:
        self._console = Console(soft_wrap=True, highlight=False)
        # Many CRDs often share one webhook; its likely causes are printed for the first.
        self._explained: dict[tuple[LikelyCause, ...], str] = {}

    def heading(self, title: str, verdict: Verdict | None = None) -> None:
        line = Text.assemble((title, "bold"))
        if verdict:
            line.append(": ").append(verdict.upper(), _STYLES[verdict])
        self._console.print(line)

    def details(self, owner: str, part: Diagnosis | DoctorReport) -> None:
        for finding in part.findings:
            self.field(finding.severity, finding.summary, _STYLES[finding.severity])
            self.field("evidence", finding.evidence)
            self.field("affected", finding.affected)
            causes = finding.likely_causes
            if not causes:
                self._fix(finding.fix, finding.commands)
            elif causes in self._explained:
                self.field("likely cause", f"As for {self._explained[causes]}, above.")
            else:
                self._explained[causes] = owner
                for cause in causes:
                    self.field("likely cause", cause.evidence, "bold")
                    self._fix(cause.fix, cause.commands)
                self._fix(finding.fix, finding.commands, "otherwise")
        for each in part.not_checked:
            self.field("not checked", f"{each.what}: {each.why}", "magenta")
        self._console.print()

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
