"""`convsvc check`."""

from pathlib import Path

import typer
from typer import Argument, Option

from convsvc.authoring.check.findings import CheckOptions, CheckOutcome
from convsvc.cli.options import Context, Kubeconfig, Output, OutputFormat, parse_timeout
from convsvc.errors import UsageError

EXAMPLES = [
    "convsvc check converters/widget",
    "convsvc check converters --strict --against ../released/converters",
    "convsvc check converters --examples 2000 --seed 7 -o json",
    "convsvc check converters/widget --live --context production",
]
# In seconds. The API server waits no longer for a webhook.
_LONGEST_TIMEOUT = 30


def command(
    paths: list[Path] = Argument(metavar="PATH...", help="Converters: files or folders."),
    examples: int = Option(
        CheckOptions.examples, min=0, help="Random objects to generate in each version."
    ),
    seed: int = Option(CheckOptions.seed, help="The same seed generates the same objects."),
    timeout: str = Option(
        f"{CheckOptions.timeout:g}s", help="The time after which a conversion counts as stuck."
    ),
    crd: Path | None = Option(None, help="Check against the CRDs in this file or folder instead."),
    against: Path | None = Option(
        None, metavar="OLD", help="Also compare with the released converters in this folder."
    ),
    record: bool = Option(False, "--record", help="Write pairs/ from the samples."),
    strict: bool = Option(False, "--strict", help="Fail on warnings too."),
    live: bool = Option(
        False, "--live", help="Also check a cluster's CRD and objects. It stores nothing."
    ),
    show_values: bool = Option(False, "--show-values", help="Print what a cluster's objects hold."),
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Test converters against their CRDs, on samples and on generated objects."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    from convsvc.authoring.check import messages
    from convsvc.authoring.check.report import as_json, as_text
    from convsvc.authoring.check.supervisor import check_paths

    if not live and (kubeconfig or context or show_values):
        raise UsageError("--kubeconfig, --context and --show-values need --live")
    if live and crd:
        raise UsageError("--live checks against the cluster's CRD, so it cannot take --crd")
    limit = parse_timeout(timeout)
    if not 0 < limit <= _LONGEST_TIMEOUT:
        raise UsageError(f"--timeout must be above 0, and at most {_LONGEST_TIMEOUT}s")
    options = CheckOptions(
        examples, seed, limit, crd, live, show_values, kubeconfig, context, record, against
    )
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task("")

    def show(progress: messages.CheckProgress) -> None:
        bar.start()
        bar.update(task, description=progress.stage, completed=progress.done, total=progress.total)

    outcomes: list[CheckOutcome] = []
    try:
        for outcome in check_paths(paths, options, show):
            bar.live.stop()
            if output is OutputFormat.TEXT:
                typer.echo(("\n" if outcomes else "") + as_text(outcome, strict=strict))
            outcomes.append(outcome)
    finally:
        bar.live.stop()
    if output is OutputFormat.JSON:
        typer.echo(as_json(outcomes, strict=strict))
    raise typer.Exit(0 if all(outcome.passes(strict=strict) for outcome in outcomes) else 1)
