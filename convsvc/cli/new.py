"""`convsvc new`."""

import shlex
from pathlib import Path
from typing import Literal

import typer
from typer import Argument, Option

from convsvc.text import counted, escaped

EXAMPLES = [
    "convsvc new config/crd/widgets.yaml --out converters/widget",
    "convsvc new package/crds --out converters --format yaml",
    "kubectl get crd widgets.example.com -o yaml | convsvc new - --out converters/widget",
]


def command(
    crds: list[Path] = Argument(metavar="CRD...", help="Files, folders, or - for standard input."),
    out: Path = Option(help="The folder to write; several CRDs get one each in it."),
    form: Literal["python", "yaml"] = Option(
        "python", "--format", help="The form of the converter."
    ),
    force: bool = Option(False, "--force", help="Overwrite files that exist."),
) -> None:
    """Write a converter from the differences between a CRD's versions, with a sample and a test."""
    from convsvc.authoring.crds import read_crds
    from convsvc.authoring.new.folder import draft_all, write_all

    found = read_crds(crds)
    drafts = draft_all(found, out, as_yaml=form == "yaml")
    write_all(drafts, force=force)

    lines = []
    for draft in drafts:
        versions = " -> ".join(one.version for one in draft.plans)
        steps = counted(sum(len(one.calls + one.last) for one in draft.plans), "step")
        lines.append(f"Wrote {draft.converter_file}: {draft.crd.kind} {versions}, {steps}")
        lines += [f"  To decide: {q.question}" for one in draft.plans for q in one.questions]
    if skipped := len(found) - len(drafts):
        lines.append(f"Skipped {counted(skipped, 'CRD')} with one version.")
    undecided = any(one.questions for draft in drafts for one in draft.plans)
    first = "settle each `undecided` step, then run " if undecided else ""
    lines.append(f"Next: {first}convsvc check {shlex.quote(str(out))}")
    typer.echo("\n".join(map(escaped, lines)))
