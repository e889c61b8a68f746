"""Reading the files that a command is given, and replacing them all or not at all."""

import codecs
import contextlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from convsvc.errors import ConvsvcError, UsageError
from convsvc.plugins.discovery import DATA_SUFFIXES, walk

STDIN = Path("-")


class InputFile(NamedTuple):
    path: Path
    data: bytes

    @property
    def name(self) -> str:
        return "<stdin>" if self.path == STDIN else str(self.path)

    def encode(self, text: str) -> bytes:
        """Return `text` in this file's encoding, with its byte order mark."""
        codec = json.detect_encoding(self.data)
        # Python's codecs that write a mark always write little-endian.
        big_endian = self.data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE))
        return f"\ufeff{text}".encode(f"{codec}-be") if big_endian else text.encode(codec)


def read_inputs(paths: list[Path], endings: tuple[str, ...] = DATA_SUFFIXES) -> list[InputFile]:
    """Read the files, and those with `endings` in the folders, each once under its first name."""
    inputs: dict[str, InputFile] = {}
    try:
        for path in (file for given in paths for file in _files(given, endings)):
            if (real := os.path.realpath(path)) not in inputs:
                data = sys.stdin.buffer.read() if path == STDIN else path.read_bytes()
                inputs[real] = InputFile(path, data)
    except OSError as error:
        raise UsageError(f"{error.filename}: cannot read it: {error.strerror}") from error
    return list(inputs.values())


def _files(path: Path, endings: tuple[str, ...]) -> list[Path]:
    if path == STDIN or not path.is_dir():
        return [path]
    # Follow no link to a folder, so that --in-place stays within the folder that it was given.
    found = [file for file in walk(path, links=False) if file.name.lower().endswith(endings)]
    if not found:
        raise ConvsvcError(f"{path}: it holds no {', '.join(endings)} file")
    return found


def replace_all(changes: list[tuple[InputFile, str]]) -> None:
    """Give each file its new text. All new texts are on disk before any file is replaced."""
    staged: list[Path] = []
    replaced = 0
    try:
        for file, text in changes:
            real = file.path.resolve()  # Replace the target, so that a symbolic link stays a link.
            if not real.is_file():
                raise ConvsvcError(f"{file.name}: it is not a regular file; nothing was written")
            descriptor, name = tempfile.mkstemp(dir=real.parent, prefix=".convsvc-")
            staged.append(Path(name))
            with os.fdopen(descriptor, "wb") as stream:
                stream.write(file.encode(text))
                stream.flush()
                os.fsync(stream)
            with contextlib.suppress(PermissionError):  # Only root may give a file away.
                os.chown(name, real.stat().st_uid, real.stat().st_gid)
            shutil.copymode(real, name)
        for file, _ in changes:
            if file.path.read_bytes() != file.data:
                raise ConvsvcError(f"{file.name}: it changed meanwhile; nothing was written")
        for file, _ in changes:
            staged[replaced].replace(file.path.resolve())
            replaced += 1
    except OSError as error:
        done = f"{replaced} files before it were written" if replaced else "nothing was written"
        raise ConvsvcError(f"{file.name}: cannot write it: {error.strerror}; {done}") from error
    finally:
        for temporary in staged[replaced:]:
            temporary.unlink(missing_ok=True)
