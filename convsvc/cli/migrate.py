"""`convsvc migrate`, and the options and output that `unwire` shares with it."""

import contextlib
import functools
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from convsvc.cli.options import Context, DryRun, Kubeconfig, Output, OutputFormat
from convsvc.errors import UsageError
from convsvc.text import escaped

if TYPE_CHECKING:
    from convsvc.cluster.migrate import command as migration
    from convsvc.cluster.migrate import limits as pacing

EXAMPLES = [
    "convsvc migrate widgets.example.com",
    "convsvc migrate widgets.example.com --retire v1 --dry-run",
]

# The rate that controllers are commonly given, and kubectl's page size.
RATE, PAGE_SIZE = 50.0, 500
# What an API server that is one of several allows the others for learning of a new CRD.
SETTLE = 5.0

Rate = Annotated[float, typer.Option("--rate", min=0.1, help="Requests a second, at most.")]
PageSize = Annotated[int, typer.Option("--page-size", min=1, help="Objects to list at a time.")]
Settle = Annotated[
    float,
    typer.Option(
        "--settle", min=0, help="Seconds for every API server to learn of a change to the CRD."
    ),
]
DropStash = Annotated[
    bool,
    typer.Option(
        "--drop-stash", help="Delete the retired versions' data from each stash, for good."
    ),
]


def command(
    crd: Annotated[str, typer.Argument(metavar="CRD", help="The CRD, named as kubectl allows.")],
    retire: Annotated[
        list[str] | None,
        typer.Option(
            "--retire",
            metavar="VERSION",
            help="Move managedFields off it and stop serving it. Repeatable.",
        ),
    ] = None,
    drop_stash: DropStash = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Go on with no webhook, though fields or their owners are lost."
        ),
    ] = False,
    rate: Rate = RATE,
    page_size: PageSize = PAGE_SIZE,
    settle: Settle = SETTLE,
    dry_run: DryRun = False,
    output: Output = OutputFormat.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Rewrite every object in the storage version. Safe to stop and to run again."""
    from convsvc.cli.connect import run_connected
    from convsvc.cluster.migrate.command import migrate
    from convsvc.cluster.migrate.limits import Pace

    if drop_stash and not retire:
        raise UsageError("--drop-stash needs --retire, to say whose data to delete")

    with progress_bar() as progress:
        work = functools.partial(
            migrate,
            name=crd,
            pace=Pace(rate, page_size, settle, progress),
            retire=retire or [],
            drop_stash=drop_stash,
            force=force,
            dry_run=dry_run,
        )
        report = run_connected(kubeconfig, context, work)
    show([report], output, as_list=False)


@contextlib.contextmanager
def progress_bar() -> Iterator["pacing.Progress"]:
    """A bar for each stage on a terminal, and elsewhere a line now and then."""
    import time

    from rich.console import Console
    from rich.progress import (
        BarColumn,
        MofNCompleteColumn,
        Progress,
        TaskID,
        TextColumn,
        TimeRemainingColumn,
    )

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    bars = Progress(*columns, TimeRemainingColumn(), console=console, transient=True)
    tasks: dict[str, TaskID] = {}
    last_line = time.monotonic()

    def draw(stage: str, done: int, total: int | None) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=total)
        bars.update(tasks[stage], completed=done, total=total, visible=done != total)

    def log(stage: str, done: int, total: int | None) -> None:
        nonlocal last_line
        if time.monotonic() - last_line > 10:  # shows life in a CI log without filling it
            last_line = time.monotonic()
            typer.echo(f"{stage} {done}/{total}", err=True)

    with bars if console.is_terminal else contextlib.nullcontext():
        yield draw if console.is_terminal else log


def show(reports: list["migration.Report"], output: OutputFormat, *, as_list: bool) -> None:
    """Print the reports, and exit 1 if one of them is unfinished."""
    from convsvc.cluster.migrate.report import as_json, as_lines

    if output is OutputFormat.JSON:
        documents = [as_json(report) for report in reports]
        typer.echo(json.dumps(documents if as_list else documents[0], indent=2))
    for report in reports:
        for line in as_lines(report) if output is OutputFormat.TEXT else ():
            typer.echo(escaped(line))
        if report.error:
            typer.echo(escaped(f"convsvc: {report.crd}: {report.error}"), err=True)
    if any(report.error for report in reports):
        raise typer.Exit(1)
