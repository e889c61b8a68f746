"""`convsvc status`."""

import time
from functools import partial
from typing import TYPE_CHECKING

import typer
from typer import Option

from convsvc.cli.options import Context, Kubeconfig, Output, OutputFormat, Service, parse_timeout
from convsvc.errors import ConvsvcError, UsageError
from convsvc.kube.crd import ServiceRef
from convsvc.text import one_line

if TYPE_CHECKING:
    from convsvc.cluster.status.report import InstallationStatus

EXAMPLES = [
    "convsvc status",
    "convsvc status --service convsvc-system/convsvc --wait",
    "convsvc status -o json",
]


def command(
    service: Service = None,
    wait: bool = Option(
        False,
        "--wait",
        help="Wait until every replica serves the current converters, and each CRD is wired.",
    ),
    pending: list[str] = Option(
        [], metavar="CRD", help="Do not wait while this CRD is absent or uses another webhook."
    ),
    # The kubelet takes up to two minutes to bring a ConfigMap, and a rollout may follow.
    timeout: str = Option("5m", help="How long --wait waits: seconds, or a Go duration."),
    request_timeout: str = Option("4", help="How long a replica may stay silent."),
    output: Output = OutputFormat.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show each installation of convsvc: its replicas, its CRDs, and what is wrong.

    Exits 1 if anything is wrong. With --wait, exits 1 only if the wait is in vain.
    """
    import asyncio

    import msgspec

    from convsvc.cluster.client import Cluster, run_connected
    from convsvc.cluster.status import gather, text

    named = [ServiceRef.parse(service)] if service else []
    until = time.monotonic() + parse_timeout(timeout)
    if not 0.1 <= (limit := parse_timeout(request_timeout, "--request-timeout")) <= 60:
        raise UsageError("--request-timeout must be between 0.1 and 60 seconds")

    read = (
        partial(gather.wait, until=until, pending=pending, tell=_tell)
        if wait
        else gather.read_status
    )

    async def every(cluster: Cluster) -> list["InstallationStatus"]:
        crds = await gather.list_if_allowed(cluster)
        refs = named or await gather.find_installations(cluster, crds)
        return await asyncio.gather(*(read(cluster, ref, crds, limit) for ref in refs))

    found = run_connected(kubeconfig, context, every)
    if output is OutputFormat.JSON:
        typer.echo(msgspec.json.format(msgspec.json.encode({"installations": found})))
    else:
        typer.echo("\n\n".join("\n".join(text.lines(status)) for status in found))
    if wait and (reasons := [reason for status in found for reason in status.waits_for(pending)]):
        raise ConvsvcError(f"still waiting after {timeout}: {one_line(reasons[0])}")
    if not wait and any(status.problems for status in found):
        raise typer.Exit(1)


def _tell(reason: str) -> None:
    typer.echo(f"waiting: {one_line(reason)}", err=True)
