"""`convsvc new`."""

import shlex
from pathlib import Path
from typing import Literal

import typer
from typer import Argument, Option

from convsvc.errors import UsageError
from convsvc.text import counted, escaped

EXAMPLES = [
    "convsvc new config/crd/widgets.yaml --out converters/widget",
    "convsvc new package/crds --out converters --format yaml",
    "convsvc new config/crd/widgets.yaml --out converters/widget --update",
    "kubectl get crd widgets.example.com -o yaml | convsvc new - --out converters/widget",
]


def command(
    crds: list[Path] = Argument(metavar="CRD...", help="Files, folders, or - for standard input."),
    out: Path = Option(help="The folder to write; several CRDs get one each in it."),
    form: Literal["python", "yaml"] = Option(
        "python", "--format", help="The form of the converter."
    ),
    force: bool = Option(False, "--force", help="Overwrite files that exist."),
    update: bool = Option(
        False, "--update", help="Add the CRD's new versions to the converter in --out."
    ),
) -> None:
    """Write a converter from the differences between a CRD's versions, with a sample and a test."""
    from convsvc.authoring.crds import read_crds
    from convsvc.authoring.new.folder import draft_all, write_all

    if force and update:
        raise UsageError("--force replaces the converter and --update keeps it", fix="pass one")
    found = read_crds(crds)
    drafts = draft_all(found, out, as_yaml=form == "yaml", updating=update)
    write_all(drafts, force=force)

    lines = []
    for draft in drafts:
        versions = [one.version for one in draft.plans]
        steps = counted(sum(len(one.calls) for one in draft.plans), "step")
        file, kind = draft.converter_file, draft.crd.kind
        if not draft.updated:
            lines.append(f"Wrote {file}: {kind} {' -> '.join(versions)}, {steps}")
        elif versions:
            lines.append(f"Updated {file}: {kind} gains {', '.join(versions)}, {steps}")
        else:
            lines.append(f"Kept {file}: it has every version of {kind}")
        lines += [f"Wrote {path}" for path in draft.files if draft.updated and path != file]
        lines += [f"  Note: {note}" for one in draft.plans for note in one.notes]
        lines += [f"  To decide: {q.question}" for one in draft.plans for q in one.questions]
    if skipped := len(found) - len(drafts):
        lines.append(f"Skipped {counted(skipped, 'CRD')} with one version.")
    undecided = any(one.questions for draft in drafts for one in draft.plans)
    first = "settle each `undecided` step, then run " if undecided else ""
    lines.append(f"Next: {first}convsvc check {shlex.quote(str(out))}")
    typer.echo("\n".join(map(escaped, lines)))
