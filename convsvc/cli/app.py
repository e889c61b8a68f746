"""The `convsvc` command: finds the sub-command, and turns our errors into one line."""

import errno
import importlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from convsvc.errors import ConvsvcError, UsageError, render

if TYPE_CHECKING:
    import typer

# Each command, with its heading in --help. A command is a module here with `EXAMPLES` and a
# function `command`, whose docstring is its help. Slow imports go inside that function.
COMMANDS = {
    "serve": "Run",
    "demo": "Run",
    "new": "Write converters",
    "check": "Write converters",
    "convert": "Write converters",
    "wire": "Operate a cluster",
    "status": "Operate a cluster",
    "doctor": "Operate a cluster",
    "migrate": "Operate a cluster",
    "unwire": "Operate a cluster",
}
# An optional dependency's top-level module, and the extra that brings it.
EXTRAS = {"opentelemetry": "otel", "rattler": "sandbox"}


def build(argv: list[str]) -> "typer.Typer":
    """Build the application, importing only the command that `argv` asks for."""
    import typer

    def print_version(asked: bool) -> None:
        if asked:
            from importlib.metadata import version

            typer.echo(version("convsvc"))
            raise typer.Exit

    def root(
        version: bool = typer.Option(
            False, "--version", callback=print_version, help="Print the version."
        ),
    ) -> None:
        """A conversion webhook for multi-version CRDs that never hangs and loses nothing."""

    # Tracebacks stay plain: typer's own would print local variables, which may hold objects.
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(root)
    for name in [name for name in argv[:1] if name in COMMANDS] or COMMANDS:
        module = importlib.import_module(f"convsvc.cli.{name}")
        examples = "\n\n".join(["Examples:", *(f"$ {line}" for line in module.EXAMPLES)])
        app.command(name, epilog=examples, rich_help_panel=COMMANDS[name])(module.command)
    return app


def _run(argv: list[str], name: str) -> None:
    if argv[:1] == ["serve"]:
        from convsvc.cli.start import plain_flags, start

        if (flags := plain_flags(argv[1:])) is not None:
            return start(flags)
    build(argv)(prog_name=name)


def main() -> None:
    """Run the command line. Exit 0 if all is fine, 1 on a failure or finding, 2 on wrong usage."""
    name = "kubectl convsvc" if Path(sys.argv[0]).stem == "kubectl-convsvc" else "convsvc"
    try:
        _run(sys.argv[1:], name)
    except KeyboardInterrupt:
        sys.exit(130)
    except ConvsvcError as error:
        print(f"convsvc: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        print(
            f"convsvc: cannot write {error.filename or 'the output'}: {error.strerror}",
            file=sys.stderr,
        )
        # Python would otherwise try the rest of the output again as it ends.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except ModuleNotFoundError as error:
        extra = EXTRAS.get((error.name or "").partition(".")[0])
        if extra is None:
            raise
        fix = f"run pip install '.[{extra}]' in a clone of convsvc"
        print(render(f"this needs the '{extra}' extra", fix, "convsvc"), file=sys.stderr)
        sys.exit(1)
