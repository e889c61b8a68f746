"""Starting the service.

typer and the pydantic that it loads would stay in the front for good, with 7 MiB. So a well-formed
`serve` does without them, and anything else is left to typer, for its help and its errors.
"""

import dataclasses
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from convsvc.server.settings import Settings


def plain_flags(arguments: Sequence[str]) -> dict[str, Any] | None:
    """Return the flags of `serve` as typer would give them, or None unless all are well formed."""
    known = {f"--{field.name.replace('_', '-')}": field for field in dataclasses.fields(Settings)}
    flags: dict[str, Any] = {}
    for argument in (rest := iter(arguments)):
        flag, equals, attached = argument.partition("=")
        if (field := known.get(flag)) is None or (field.type is bool and equals):
            return None
        value = field.type is bool or (attached if equals else next(rest, None))
        if value is None:
            return None
        flags[field.name] = [*flags.get(field.name, ()), value] if field.default == () else value
    return flags


def start(flags: Mapping[str, Any]) -> None:
    """Serve, or with `--preflight` report and exit."""
    # Until the service has its own handlers: process 1 would ignore SIGTERM, and SIGHUP would kill.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal.signal(signal.SIGHUP, lambda *_: None)

    settings = Settings.read(flags, os.environ)
    if not settings.preflight:
        _import_aiohttp()
        from convsvc.server.service import serve

        serve(settings)
        return

    import typer

    from convsvc.server.preflight.run import preflight

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # An unfinished preflight has not passed.
    lines, passed = preflight(settings)
    typer.echo("\n".join(lines))
    sys.exit(0 if passed else 1)


def _import_aiohttp() -> None:
    """Import it without the system's CAs, which would take 1.4 MiB for its unused client."""
    before = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    try:
        import aiohttp  # noqa: F401
    finally:
        if before is None:
            del os.environ["SSL_CERT_FILE"]
        else:
            os.environ["SSL_CERT_FILE"] = before
