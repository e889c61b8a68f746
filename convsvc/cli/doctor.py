"""`convsvc doctor`."""

import functools
import gc

import typer
from typer import Argument, Option

from convsvc.cli.migrate import AcceptLoss, read_paths
from convsvc.cli.options import Context, Kubeconfig, Output, OutputFormat, parse_timeout
from convsvc.errors import UsageError

EXAMPLES = [
    "convsvc doctor",
    "convsvc doctor subnetworks globaladdresses",
    "convsvc doctor -o json",
]
# A cluster's CRDs are millions of objects that last to the end, and each collection walks them.
_GC_THRESHOLD = 100_000


def command(
    crds: list[str] | None = Argument(
        None, metavar="[CRD]...", help="CRDs, named as for kubectl. Default: all."
    ),
    # A working webhook takes milliseconds, and 4 s still gives a verdict on a silent one in 10 s.
    timeout: str = Option(
        "4", help="How long a webhook may stay silent: seconds, or a Go duration."
    ),
    # Reading 2,000 objects takes about ten seconds.
    max_objects: int = Option(2000, min=1, help="How many objects of each CRD to have converted."),
    accept_loss: AcceptLoss = None,
    strict: bool = Option(False, "--strict", help="Exit 1 also if something could not be checked."),
    output: Output = OutputFormat.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Diagnose a cluster's webhooks, convsvc or not. It stores nothing.

    For each CRD: a verdict, the evidence, who is affected and the fix. Exits 1 on a finding.
    """
    import msgspec

    from convsvc.cluster.client import run_connected
    from convsvc.cluster.doctor.examine import examine
    from convsvc.cluster.doctor.text import print_report

    limit = parse_timeout(timeout)
    if not 0.1 <= limit <= 60:  # The API server ends any request after a minute.
        raise UsageError("--timeout must be between 0.1 and 60 seconds")

    gc.set_threshold(_GC_THRESHOLD)
    work = functools.partial(
        examine,
        names=crds or [],
        timeout=limit,
        max_objects=max_objects,
        accept_loss=read_paths(accept_loss),
    )
    found = run_connected(kubeconfig, context, work)
    if output is OutputFormat.JSON:
        typer.echo(msgspec.json.format(msgspec.json.encode(found)))
    else:
        print_report(found, named=bool(crds))
    if found.all_findings() or (strict and found.all_skipped()):
        raise typer.Exit(1)
