"""A status as text, in kubectl's columns."""

from collections.abc import Iterator, Sequence

from convsvc.cluster.replicas import Replica, ReportedCanary
from convsvc.cluster.status.report import InstallationStatus
from convsvc.plugins import revision
from convsvc.text import counted, one_line

_REPLICA_COLUMNS = (
    "REPLICA",
    "READY",
    "REACHED",
    "CANARY",
    "RELEASE",
    "REVISION",
    "CERTIFICATE ENDS",
    "LAST ERROR",
)
_WORDS = {True: "yes", False: "no", None: ""}


def lines(status: InstallationStatus) -> Iterator[str]:
    verdict = counted(len(status.problems), "problem") if status.problems else "healthy"
    yield f"{status.service}: {verdict}"
    yield from _table(_REPLICA_COLUMNS, [_replica(each) for each in status.replicas])
    crds = [[c.name, *map(", ".join, (c.revisions, c.wiring, c.guard))] for c in status.crds]
    yield from _table(("CRD", "REVISION", "WIRING", "GUARD"), crds)
    for problem in status.problems:
        some = 0 < len(problem.replicas) < len(status.replicas)
        where = f" (on {', '.join(problem.replicas)})" if some else ""
        yield ""
        yield one_line(f"{problem.reason}{where}")
        yield f"  {one_line(str(problem))}"
        if problem.logged:
            yield f"  From the log: {one_line(problem.logged)}"
    for each in status.not_checked:
        yield f"\nNot checked: {one_line(each)}"


def _replica(replica: Replica) -> list[str]:
    ready = "draining" if replica.draining else _WORDS[replica.ready]
    row = [replica.name, ready, _WORDS[replica.reached]]
    if (report := replica.report) is None:
        return row + [""] * (len(_REPLICA_COLUMNS) - len(row))
    revisions = {f"{each.group}/{each.kind}": each.revision for each in report.converters}
    whole = revision.digest({kind: each.encode() for kind, each in revisions.items()})
    errors = [
        f"{_minute(each.last_error_time)} {each.kind} {each.last_error}"
        for each in report.converters
        if each.last_error_time
    ]
    served = whole if len(revisions) > 1 else "".join(revisions.values())
    ends = _minute(report.certificate.expires)
    return [*row, _canary(report.canary), report.version, served, ends, max(errors, default="")]


def _canary(canary: ReportedCanary | None) -> str:
    return "" if canary is None else "passes" if canary.success else canary.cause or ""


def _minute(time: str | None) -> str:
    return f"{time[: len('2000-01-01T00:00')]}Z" if time else ""


def _table(headings: Sequence[str], rows: list[list[str]]) -> Iterator[str]:
    if rows:
        cells = [headings, *([one_line(cell) or "-" for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        yield ""
        for row in cells:
            yield "  ".join(map(str.ljust, row, widths)).rstrip()
