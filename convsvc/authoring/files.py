"""Finding manifests, and replacing them all or not at all."""

import codecs
import contextlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from convsvc.errors import ConvsvcError, UsageError
from convsvc.plugins.files import decode

STDIN = Path("-")
# What `kubectl apply -f FOLDER` reads.
_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class ManifestFile:
    """A file, or standard input, as it was read."""

    path: Path
    data: bytes

    @property
    def name(self) -> str:
        """The name that messages use."""
        return "<stdin>" if self.path == STDIN else str(self.path)

    def text(self) -> str:
        """Return the text, with the line ends that it has."""
        return decode(self.data, self.name)

    def encode(self, text: str) -> bytes:
        """Return `text` in this file's encoding, with its byte order mark."""
        codec = json.detect_encoding(self.data)
        # Python's codecs that write a mark always write little-endian.
        big_endian = self.data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE))
        return f"\ufeff{text}".encode(f"{codec}-be") if big_endian else text.encode(codec)


def read_inputs(paths: list[Path]) -> list[ManifestFile]:
    """Read the files, and the manifests in the folders, each once however many names it has."""
    inputs: dict[str, ManifestFile] = {}
    try:
        for path in (file for given in paths for file in _files(given)):
            real = "-" if path == STDIN else os.path.realpath(path)
            if real not in inputs:
                data = sys.stdin.buffer.read() if path == STDIN else path.read_bytes()
                inputs[real] = ManifestFile(path, data)
    except OSError as error:
        raise UsageError(f"{error.filename}: cannot read it: {error.strerror}") from error
    return list(inputs.values())


def _files(path: Path) -> list[Path]:
    if path == STDIN or not path.is_dir():
        return [path]
    found = list(_walk(path))
    if not found:
        raise ConvsvcError(f"{path}: it holds no {', '.join(_SUFFIXES)} file")
    return found


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            if path.suffix.lower() in _SUFFIXES:
                yield path
        elif not path.is_symlink():  # A link could lead out of the folder, or in a circle.
            yield from _walk(path)


def replace_all(changes: list[tuple[ManifestFile, str]]) -> None:
    """Give each file its new text. All new texts are on disk before any file is replaced."""
    staged: list[tuple[ManifestFile, Path]] = []
    replaced = 0
    try:
        for file, text in changes:
            staged.append((file, _stage(file, text)))
        for file, _ in staged:
            if file.path.read_bytes() != file.data:
                raise ConvsvcError(f"{file.name}: it changed meanwhile; nothing was written")
        for file, temporary in staged:
            temporary.replace(file.path.resolve())
            replaced += 1
    except OSError as error:
        done = f"{replaced} files before it were written" if replaced else "nothing was written"
        raise ConvsvcError(f"{file.name}: cannot write it: {error.strerror}; {done}") from error
    finally:
        for _, temporary in staged[replaced:]:
            temporary.unlink(missing_ok=True)


def _stage(file: ManifestFile, text: str) -> Path:
    real = file.path.resolve()  # Replace the target, so that a symbolic link stays a link.
    if not real.is_file():
        raise ConvsvcError(f"{file.name}: it is not a regular file; nothing was written")
    descriptor, name = tempfile.mkstemp(dir=real.parent, prefix=".convsvc-")
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(file.encode(text))
            stream.flush()
            os.fsync(descriptor)
        status = real.stat()
        with contextlib.suppress(PermissionError):  # Only root may give a file away.
            os.chown(name, status.st_uid, status.st_gid)
        shutil.copymode(real, name)
    except BaseException:
        Path(name).unlink()
        raise
    return Path(name)
