"""`convsvc unwire`."""

import contextlib
import json
from pathlib import Path
from typing import Annotated

import typer

from convsvc.cli import migrate
from convsvc.cli.options import Context, DryRun, Kubeconfig, Output, OutputFormat, parse_target
from convsvc.errors import ConvsvcError, UsageError
from convsvc.kube.crd import WebhookTarget

EXAMPLES = [
    "convsvc unwire widgets.example.com --keep v2",
    "convsvc unwire --all --service convsvc/convsvc --keep widgets=v2 --dry-run",
    "convsvc unwire --check --service convsvc/convsvc",
]


def command(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[CRD]", help="The CRD, named as for kubectl.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option("--keep", metavar="[CRD=]VERSION", help="The one version that stays served."),
    ] = None,
    everything: Annotated[
        bool,
        typer.Option("--all", help="Unwire every CRD of an installation, and delete its canary."),
    ] = False,
    check: Annotated[
        bool,
        typer.Option(
            "--check",
            help="Only exit 1 if a CRD, or one of those named, still uses the installation.",
        ),
    ] = False,
    service: Annotated[
        str | None, typer.Option("--service", metavar="NS/NAME", help="The installation's Service.")
    ] = None,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="The installation's URL, if it has no Service."),
    ] = None,
    drop_stash: migrate.DropStash = False,
    force: Annotated[
        bool, typer.Option("--force", help="Go on at the cost that a refusal names.")
    ] = False,
    message_file: Annotated[
        Path | None,
        typer.Option(
            "--message-file",
            help="With --check, also write a failure here, such as /dev/termination-log.",
        ),
    ] = None,
    rate: migrate.Rate = migrate.RATE,
    page_size: migrate.PageSize = migrate.PAGE_SIZE,
    settle: migrate.Settle = migrate.SETTLE,
    dry_run: DryRun = False,
    output: Output = OutputFormat.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Take the webhook off a CRD safely: put back the one it replaced, or keep one version."""
    from convsvc.cli.connect import run_connected
    from convsvc.cluster.migrate.limits import RateLimits
    from convsvc.cluster.wiring.uninstall import unwire_all, unwire_named
    from convsvc.cluster.wiring.unwire import UnwireOptions

    names, target = names or [], parse_target(service, url)
    if bool(target) != (everything or check):
        raise UsageError(
            "--all and --check need one of --service NS/NAME and --url URL, "
            "and nothing else takes those"
        )
    if check and target:
        return _check(target, names, output, message_file, kubeconfig, context)
    if len(names) != (0 if everything else 1):
        raise UsageError("name one CRD, or use --all --service NS/NAME")

    with migrate.progress_bar() as progress:
        options = UnwireOptions(drop_stash, force, dry_run)
        arguments = keep or [], options, RateLimits(rate, page_size, settle, progress)
        if target:
            reports = run_connected(
                kubeconfig, context, lambda c: unwire_all(c, target, *arguments)
            )
        else:
            [name] = names
            reports = run_connected(
                kubeconfig, context, lambda c: unwire_named(c, name, *arguments)
            )
    if not reports and output is OutputFormat.TEXT:
        typer.echo(f"No CRD uses {service or target}.")
    migrate.show(reports, output, as_list=everything)


def _check(
    target: WebhookTarget,
    names: list[str],
    output: OutputFormat,
    message_file: Path | None,
    kubeconfig: Path | None,
    context: str | None,
) -> None:
    from convsvc.cli.connect import run_connected
    from convsvc.cluster.wiring.uninstall import pointing_at, still_wired

    try:
        wired = run_connected(
            kubeconfig, context, lambda cluster: pointing_at(cluster, target, names)
        )
        if output is OutputFormat.JSON:
            typer.echo(json.dumps({"wired": [crd.name for crd in wired]}))
        elif not wired:
            typer.echo("No CRD uses it.")
        if wired:
            raise still_wired(wired, target)
    except ConvsvcError as error:
        if message_file:
            with contextlib.suppress(OSError):  # The same message goes to standard error.
                message_file.write_text(f"{error}\n", encoding="utf-8")
        raise
