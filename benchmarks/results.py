"""Measured rows, their targets, and how they read as tables."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from .harness import Load

Table = list[list[str]]


@dataclass(frozen=True)
class Target:
    """A bound on convsvc's median, or with `of_go` on the median of its ratios to Go."""

    bound: Literal["at most", "at least"]
    limit: float
    of_go: bool = False


@dataclass(frozen=True)
class Row:
    """One figure, with a value for each round."""

    title: str
    unit: str
    ours: Sequence[float]
    go: Sequence[float] = ()
    target: Target | None = None
    # The rounds behind the figure, where it stands for a case's time, CPU and memory.
    loads: Sequence[tuple[Load, ...]] = ()

    @property
    def ratios(self) -> list[float]:
        """Return convsvc's value over Go's, round by round."""
        return [ours / go for ours, go in zip(self.ours, self.go, strict=False)]

    @property
    def met(self) -> bool | None:
        """Return whether the target is met, if there is one."""
        if self.target is None:
            return None
        value = median(self.ratios if self.target.of_go else self.ours)
        limit = self.target.limit
        return value <= limit if self.target.bound == "at most" else value >= limit


def compared(
    title: str,
    unit: str,
    loads: Sequence[tuple[Load, ...]],
    read: Callable[[Load], float],
    target: Target | None = None,
    *,
    main: bool = True,
) -> Row:
    """Return a row that reads one figure from both webhooks' rounds."""
    ours, go = ([read(pair[side]) for pair in loads] for side in (0, 1))
    return Row(title, unit, ours, go, target, loads if main else ())


def figure(value: float) -> str:
    """Round to three digits, with no exponent."""
    decimals = 2 - math.floor(math.log10(value)) if value >= 1 else 2
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def _spread(values: Sequence[float], unit: str = "") -> str:
    if not values:
        return ""
    middle = f"{figure(median(values))} {unit}".strip()
    return f"{middle} ({figure(min(values))} to {figure(max(values))})"


def _wanted(row: Row) -> str:
    if row.target is None:
        return ""
    unit = "of Go" if row.target.of_go else row.unit
    return f"{row.target.bound} {row.target.limit:g} {unit}"


def results_table(rows: Sequence[Row]) -> Table:
    """Return each row's median and range, and its verdict."""
    verdicts = {None: "", True: "yes", False: "no"}
    return [["case", "convsvc", "Go", "convsvc / Go", "target", "met"]] + [
        [
            row.title,
            _spread(row.ours, row.unit),
            _spread(row.go, row.unit),
            _spread(row.ratios),
            _wanted(row),
            verdicts[row.met],
        ]
        for row in rows
    ]


def resources_table(rows: Sequence[Row]) -> Table:
    """Return the CPU time and memory that each webhook used for the main rows."""
    table = [["case", "CPU a call, convsvc", "Go", "convsvc / Go", "PSS after, convsvc", "Go"]]
    for row in rows:
        if row.loads:
            cpu = compared("", "ms", row.loads, lambda load: load.cpu * 1000)
            pss = compared("", "MiB", row.loads, lambda load: load.pss)
            table.append(
                [
                    row.title,
                    *(f"{figure(median(side))} ms" for side in (cpu.ours, cpu.go)),
                    _spread(cpu.ratios),
                    *(f"{figure(median(side))} MiB" for side in (pss.ours, pss.go)),
                ]
            )
    return table


def markdown(table: Table) -> str:
    """Return a table that also reads well in a terminal."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [table[0], ["-" * width for width in widths], *table[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
