"""`convsvc migrate`, and the options and output that `unwire` shares with it."""

import contextlib
import json
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from convsvc.cli.options import Context, CrdName, DryRun, Kubeconfig, Output, OutputFormat
from convsvc.cluster.migrate.options import ClusterChoice, MigrationOptions, ShowProgress
from convsvc.errors import UsageError
from convsvc.kube.paths import FieldPath
from convsvc.text import escaped

if TYPE_CHECKING:
    from convsvc.cluster.migrate.report import MigrationReport

EXAMPLES = [
    "convsvc migrate widgets.example.com",
    "convsvc migrate widgets.example.com --retire v1 --dry-run",
]

# Seconds between progress lines without a terminal: a CI log shows life, and does not fill up.
_LOG_INTERVAL = 10

Rate = Annotated[float, Option(min=0.1, help="Requests a second, at most.")]
PageSize = Annotated[int, Option(min=1, help="Objects to list at a time.")]
Settle = Annotated[
    float, Option(min=0, help="Seconds for every API server to learn of a CRD's change.")
]
DropStash = Annotated[
    bool, Option("--drop-stash", help="Delete the retired versions' stashed data for good.")
]
Patience = Annotated[
    float, Option(min=0, help="Seconds to wait for a webhook or an API server that is away.")
]
AcceptLoss = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="A field that the webhook may drop or change. Repeatable."),
]
IgnoreDependents = Annotated[
    bool, Option("--ignore-dependents", help="Go on although something needs an old version.")
]


def command(
    crd: CrdName,
    retire: list[str] | None = Option(
        None, metavar="VERSION", help="A version to stop using and serving. Repeatable."
    ),
    drop_stash: DropStash = False,
    accept_loss: AcceptLoss = None,
    ignore_dependents: IgnoreDependents = False,
    force: bool = Option(
        False, "--force", help="Go on where it cannot be shown that nothing is lost."
    ),
    rate: Rate = MigrationOptions.rate,
    page_size: PageSize = MigrationOptions.page_size,
    settle: Settle = MigrationOptions.settle,
    patience: Patience = MigrationOptions.patience,
    dry_run: DryRun = False,
    output: Output = OutputFormat.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Rewrite every object in the storage version. Safe to stop and to run again."""
    from convsvc.cluster.client import run_connected
    from convsvc.cluster.migrate.command import migrate

    if drop_stash and not retire:
        raise UsageError("--drop-stash needs --retire, to say whose data to delete")

    choices = read_paths(accept_loss), ignore_dependents, drop_stash, force, dry_run
    with progress_bar() as progress:
        shown = progress, tell, ClusterChoice(kubeconfig, context)
        flags = MigrationOptions(rate, page_size, settle, patience, *choices, *shown)
        report = run_connected(kubeconfig, context, lambda c: migrate(c, crd, retire or [], flags))
    show([report], output, as_list=False)


def read_paths(texts: list[str] | None, flag: str = "--accept-loss") -> list[FieldPath]:
    from convsvc.engine.versions import read_flag_paths

    return read_flag_paths(texts or [], flag)


def tell(line: str) -> None:
    typer.echo(escaped(line), err=True)


@contextlib.contextmanager
def progress_bar() -> Iterator[ShowProgress]:
    """Show progress: a bar for each stage on a terminal, and elsewhere a line now and then."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    label = progress.TextColumn("{task.description}", markup=False)
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    bars = progress.Progress(label, *columns, console=console, transient=True)
    tasks: dict[str, progress.TaskID] = {}
    last_line = time.monotonic()

    def draw(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=total)
        bars.update(tasks[stage], completed=done, total=total, visible=done != total)

    def log(stage: str, done: int, total: int) -> None:
        nonlocal last_line
        if time.monotonic() - last_line > _LOG_INTERVAL:
            last_line = time.monotonic()
            typer.echo(f"{stage} {done}/{total}", err=True)

    with bars if console.is_terminal else contextlib.nullcontext():
        yield draw if console.is_terminal else log


def show(reports: list["MigrationReport"], output: OutputFormat, *, as_list: bool) -> None:
    if output is OutputFormat.JSON:
        documents = [report.as_json() for report in reports]
        typer.echo(json.dumps(documents if as_list else documents[0], indent=2))
    for report in reports:
        for line in report.as_lines() if output is OutputFormat.TEXT else ():
            typer.echo(escaped(line))
        if report.error:
            typer.echo(escaped(f"convsvc: {report.crd}: {report.error}"), err=True)
    if any(report.error for report in reports):
        raise typer.Exit(1)
