"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from convsvc.errors import UsageError
from convsvc.kube.crd import ServiceRef, WebhookTarget


class OutputFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


Kubeconfig = Annotated[Path | None, typer.Option(help="The kubeconfig. Default: kubectl's.")]
Context = Annotated[str | None, typer.Option(help="The kubeconfig context to use.")]
CrdName = Annotated[str, typer.Argument(metavar="CRD", help="The CRD, named as for kubectl.")]
Service = Annotated[str | None, typer.Option(metavar="NS/NAME[:PORT]", help="convsvc's Service.")]
Url = Annotated[str | None, typer.Option(help="convsvc's URL, in place of a Service.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Say what would change, and change nothing.")
]
Output = Annotated[OutputFormat, typer.Option("--output", "-o", help="How to print the report.")]


def parse_timeout(text: str, flag: str = "--timeout") -> float:
    from convsvc.server.settings import seconds

    try:
        return seconds(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from error


def parse_target(service: str | None, url: str | None) -> WebhookTarget | None:
    """Read --service or --url, whichever is given. A URL with no path gets `/convert`."""
    if service and url:
        raise UsageError("give one of --service NS/NAME and --url URL, not both")
    if not url:
        return ServiceRef.parse(service) if service else None
    problem = UsageError("--url is https://HOST[:PORT]/convert, with no user, query or fragment")
    try:
        parts = urlsplit(url)
        valid = parts.scheme == "https" and parts.hostname and parts.port != 0
    except ValueError:
        raise problem from None
    if not valid or "@" in parts.netloc or parts.query or parts.fragment:
        raise problem
    return url if parts.path.strip("/") else f"https://{parts.netloc}/convert"
