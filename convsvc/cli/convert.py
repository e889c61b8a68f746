"""`convsvc convert`."""

import contextlib
import sys
from pathlib import Path
from typing import Literal

import typer
from typer import Argument, Option

from convsvc.errors import ConvsvcError, UsageError, render
from convsvc.text import counted, escaped

EXAMPLES = [
    "convsvc convert widget.yaml --to v2 --converters converters/",
    "convsvc convert manifests/ --to v2 --converters converters/ --in-place",
    "kubectl get widgets -o json | convsvc convert - --to v2 --converters converters/",
]


def command(
    to: str = Option(metavar="VERSION", help="The version, or GROUP/VERSION for one group."),
    files: list[Path] | None = Argument(
        None, metavar="FILE...", help="Files or folders; - is standard input."
    ),
    converters: list[Path] | None = Option(
        None, metavar="PATH", help="A converter's file or folder. Repeatable."
    ),
    bundled: bool = Option(False, "--bundled", help="Add the shipped converters."),
    output: Literal["yaml", "json"] | None = Option(
        None, "--output", "-o", help="Print this format, not the input's."
    ),
    in_place: bool = Option(
        False, "--in-place", "-i", help="Rewrite the files: all of them, or none."
    ),
    diff: bool = Option(False, "--diff", help="Print a diff, not the result."),
    check: bool = Option(False, "--check", help="Exit 1 if an object is in another version."),
    explain: bool = Option(False, "--explain", help="Show what each step did."),
    reviewed: list[Path] | None = Option(
        None,
        metavar="FILE",
        help="A file that convert has named, and you have seen to. Repeatable.",
    ),
) -> None:
    """Convert manifests offline. Comments, layout and other kinds stay as they are."""
    from convsvc.authoring.convert.batch import ConvertedBatch
    from convsvc.authoring.convert.kustomizations import real
    from convsvc.authoring.convert.manifest import as_diff, as_stream
    from convsvc.authoring.convert.target import TargetVersion
    from convsvc.authoring.files import STDIN, read_inputs, replace_all
    from convsvc.plugins.discovery import PAIRS_FOLDER
    from convsvc.plugins.loading import load_all, place, registry_of

    if not files and sys.stdin.isatty():
        raise UsageError("name a file or a folder, or - for standard input")
    files = files or [STDIN]
    if in_place and (check or STDIN in files):
        raise UsageError(f"--in-place does not go with {'--check' if check else 'standard input'}")
    if output and (in_place or diff or check):
        raise UsageError("-o is for printing the result, so omit --in-place, --diff and --check")

    # A converter's own print() must not end up among the manifests.
    with contextlib.redirect_stdout(sys.stderr):
        loaded = load_all(converters or [], bundled=bundled)
        registry = registry_of(one.converter for one in loaded)
        target = TargetVersion(registry, to, explain=explain)
        # A pair is in several versions on purpose.
        pairs = {real(Path(one.source.location).parent) / PAIRS_FOLDER for one in loaded}
        inputs = read_inputs(files)
        inputs = [f for f in inputs if f.path in files or pairs.isdisjoint(real(f.path).parents)]
        batch = ConvertedBatch(inputs, target, reviewed or [])

    changed = [(file, one) for file, one in batch.results if one.changed]
    if diff:
        _print("".join(as_diff(result) for _, result in changed))
    for step in target.undecided:
        _say(f"{place(step.origin)}: this is undecided: {step.question}")
    if target.undecided:
        raise ConvsvcError("nothing was converted", fix="settle each `undecided` step first")
    for line in [*(line for _, one in changed if check for line in one.changed), *batch.problems]:
        _say(line)
    if batch.problems:
        fix = f"rewrite each file above for {target.version}, and name it with --reviewed"
        raise ConvsvcError("nothing was converted, as kustomize would render otherwise", fix=fix)
    if in_place:
        replace_all([(file, result.after) for file, result in changed])
    elif not (diff or check):
        _print(as_stream([result for _, result in batch.results], output))
    for line in [*(line for _, one in changed for line in one.notes), *batch.left]:
        _say(line)
    count = sum(len(result.changed) for _, result in changed)
    objects = counted(count, "object")
    if not (batch.left or any(result.objects for _, result in batch.results)):
        _say(f"no object here is of a kind that has a converter ({', '.join(registry)})")
    elif in_place:
        _say(f"converted {objects} in {counted(len(changed), 'file')} to {target.version}")
    if check and count:
        _say(render(f"{objects} not in {target.version}", "run this with --in-place, not --check"))
    if check and batch.left:
        places = f"{counted(len(batch.left), 'place')} that convert cannot change"
        _say(render(places, "edit each, or name its file with --reviewed"))
    if check and (count or batch.left):
        raise typer.Exit(1)


def _print(text: str) -> None:
    # As bytes, so that neither the locale nor the platform changes a character or a line end.
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()


def _say(text: str) -> None:
    # Escape control characters: names come from the files, and must not steer the terminal.
    typer.echo("\n".join(map(escaped, text.split("\n"))), err=True)
