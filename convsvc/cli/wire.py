"""`convsvc wire`."""

import json
from functools import partial
from pathlib import Path

import typer
from typer import Option

from convsvc.cli import migrate, options
from convsvc.errors import UsageError
from convsvc.text import counted, one_line

EXAMPLES = [
    "convsvc wire widgets.example.com --service convsvc/convsvc",
    "convsvc wire widgets --service convsvc/convsvc:443 --ca-file ca.crt --take-over",
    "convsvc wire widgets --url https://convsvc.example.com:9443/convert --ca-file ca.crt",
]


def command(
    crd: options.CrdName,
    service: options.Service = None,
    url: options.Url = None,
    ca_file: Path | None = Option(
        None, help="The CA of its certificate. Default: the one that its canary trusts."
    ),
    take_over: bool = Option(
        False, "--take-over", help="Replace another webhook that gives the same results."
    ),
    accept_difference: list[str] | None = Option(
        None, metavar="PATH", help="A field in which the two webhooks may differ. Repeatable."
    ),
    force: bool = Option(False, "--force", help="Go on despite the comparison, or another owner."),
    no_guard: bool = Option(False, "--no-guard", help="Do not install the guard for it."),
    accept_loss: migrate.AcceptLoss = None,
    dry_run: options.DryRun = False,
    output: options.Output = options.OutputFormat.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Point a CRD at convsvc, once the API server has been seen to reach it.

    If the call fails, or the converter is missing or would lose a field, nothing changes.
    """
    from convsvc.cluster.client import run_connected
    from convsvc.cluster.wiring.wire import wire

    if (target := options.parse_target(service, url)) is None:
        raise UsageError("give one of --service NS/NAME and --url URL")
    if url and not ca_file:
        raise UsageError("--url needs --ca-file, the CA of the certificate at that address")
    ca = read_ca(ca_file)
    flags = {"take_over": take_over, "guard": not no_guard, "dry_run": dry_run, "force": force}
    work = partial(
        wire,
        name=crd,
        target=target,
        ca=ca,
        accept_loss=migrate.read_paths(accept_loss),
        accept_difference=migrate.read_paths(accept_difference, "--accept-difference"),
    )
    with migrate.progress_bar() as progress:
        result = run_connected(kubeconfig, context, partial(work, progress=progress, **flags))
    if output is options.OutputFormat.JSON:
        typer.echo(json.dumps({**vars(result), "target": str(target), "dryRun": dry_run}))
        return
    replicas = counted(result.replicas, "replica")
    upstreams = one_line(", ".join(result.upstreams))
    role = f"as a proxy for {upstreams}" if upstreams else "with a converter for every version"
    typer.echo(f"The API server reaches {target}: {replicas}, {role}.")
    for line in result.comparison:
        typer.echo(one_line(line))
    if result.changes:
        typer.echo(f"A real run would change {result.crd}:" if dry_run else f"Wired {result.crd}:")
    else:
        typer.echo(f"{result.crd} is wired already.")
    for change in result.changes:
        typer.echo(f"  - {one_line(change)}")
    for warning in result.warnings:
        typer.echo(f"Warning: {one_line(warning)}")


def read_ca(file: Path | None) -> bytes:
    """Return only the certificates: a private key in the same file must not end up in a CRD."""
    from convsvc.tls.files import read_authorities
    from convsvc.tls.issue import CertificateError, write_certificates

    try:
        return write_certificates(read_authorities(file) if file else [])
    except CertificateError as error:
        raise UsageError(f"--ca-file: {error}") from error
