"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class OutputFormat(StrEnum):
    """How a report is printed."""

    TEXT = "text"
    JSON = "json"


Kubeconfig = Annotated[
    Path | None,
    typer.Option("--kubeconfig", help="The kubeconfig to use, instead of kubectl's default."),
]
Context = Annotated[str | None, typer.Option("--context", help="The kubeconfig context to use.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Say what would change, and change nothing.")
]
Output = Annotated[OutputFormat, typer.Option("--output", "-o", help="How to print the report.")]
