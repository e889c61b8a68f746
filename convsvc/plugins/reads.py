"""Which files were read to load converters, wherever they lie, so that a change is noticed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

# A file's inode, size and modification time, or nothing for a missing file.
Stamp = tuple[int, ...]

# A context variable, since a `crd=` file is read from within an author's own code.
_noted: ContextVar[dict[str, Stamp] | None] = ContextVar("noted", default=None)


def stamp(file: str) -> Stamp:
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def noting_reads() -> Iterator[dict[str, Stamp]]:
    """Collect the stamp that each file had when it was first read."""
    noted: dict[str, Stamp] = {}
    token = _noted.set(noted)
    try:
        yield noted
    finally:
        _noted.reset(token)


def note_read(path: Path) -> None:
    if (noted := _noted.get()) is not None:
        file = str(path.absolute())
        noted.setdefault(file, stamp(file))
