"""`convsvc unwire`."""

import contextlib
import functools
import json
from pathlib import Path

import typer
from typer import Argument, Option

from convsvc.cli import migrate, options, wire
from convsvc.cluster.migrate.options import ClusterChoice, MigrationOptions
from convsvc.errors import ConvsvcError, UsageError

EXAMPLES = [
    "convsvc unwire widgets.example.com --keep v2",
    "convsvc unwire --all --service convsvc/convsvc --keep widgets=v2 --dry-run",
    "convsvc unwire --check --service convsvc/convsvc",
]


def command(
    names: list[str] | None = Argument(
        None, metavar="[CRD]", help="The CRD, named as for kubectl."
    ),
    keep: list[str] | None = Option(
        None, "--keep", metavar="[CRD=]VERSION", help="The one version that stays served."
    ),
    everything: bool = Option(
        False, "--all", help="Unwire every CRD of an installation, and delete its canary."
    ),
    check: bool = Option(
        False, "--check", help="Change nothing; exit 1 if a CRD still uses the service."
    ),
    service: options.Service = None,
    url: options.Url = None,
    ca_file: Path | None = Option(
        None, help="The present CA of the webhook that wire replaced, if it has changed."
    ),
    drop_stash: migrate.DropStash = False,
    accept_loss: migrate.AcceptLoss = None,
    ignore_dependents: migrate.IgnoreDependents = False,
    force: bool = Option(False, "--force", help="Override a refusal, at the cost that it names."),
    message_file: Path | None = Option(
        None, help="With --check, also write a failure here, such as /dev/termination-log."
    ),
    rate: migrate.Rate = MigrationOptions.rate,
    page_size: migrate.PageSize = MigrationOptions.page_size,
    settle: migrate.Settle = MigrationOptions.settle,
    patience: migrate.Patience = MigrationOptions.patience,
    dry_run: options.DryRun = False,
    output: options.Output = options.OutputFormat.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Take the webhook off a CRD safely: put back the one it replaced, or keep one version."""
    from convsvc.cluster.client import run_connected
    from convsvc.cluster.wiring.uninstall import pointing_at, still_wired, unwire_all, unwire_named

    where = ClusterChoice(kubeconfig, context)
    run = functools.partial(run_connected, *where)
    crds, kept, target = names or [], keep or [], options.parse_target(service, url)
    as_json = output is options.OutputFormat.JSON
    if bool(target) != (everything or check):
        raise UsageError("use --all or --check together with --service NS/NAME or --url URL")
    if check and target:
        try:
            wired = run(lambda cluster: pointing_at(cluster, target, crds))
            if as_json:
                typer.echo(json.dumps({"wired": [crd.name for crd in wired]}))
            if wired:
                raise still_wired(wired, target, where)
        except ConvsvcError as error:
            if message_file:
                with contextlib.suppress(OSError):  # The same message goes to standard error.
                    message_file.write_text(f"{error}\n", encoding="utf-8")
            raise
        if not as_json:
            typer.echo("No CRD uses it.")
        return
    if len(crds) != (0 if everything else 1):
        raise UsageError("name one CRD, or use --all --service NS/NAME")

    choices = migrate.read_paths(accept_loss), ignore_dependents, drop_stash, force, dry_run
    with migrate.progress_bar() as progress:
        shown = progress, migrate.tell, where
        flags = MigrationOptions(
            rate, page_size, settle, patience, *choices, *shown, wire.read_ca(ca_file)
        )
        if target:
            reports = run(lambda cluster: unwire_all(cluster, target, kept, flags))
        else:
            reports = run(lambda cluster: unwire_named(cluster, crds[0], kept, flags))
    if not reports and not as_json:
        typer.echo(f"No CRD uses {service or target}.")
    migrate.show(reports, output, as_list=everything)
