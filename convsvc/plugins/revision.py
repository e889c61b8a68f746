"""Short digests of converters' files, which are the same wherever those files lie."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from convsvc.plugins.discovery import WATCHED_SUFFIXES, walk


def digest(files: Mapping[str, bytes]) -> str:
    whole = hashlib.sha256()
    for name in sorted(files):
        whole.update(ascii(name).encode() + hashlib.sha256(files[name]).digest())
    return whole.hexdigest()[:10]


def of_folder(files: Mapping[str, bytes]) -> str:
    """Return the revision of a folder's files, by path, without those that no reload watches."""
    seen = (name for name in files if "/." not in f"/{name}")
    return digest({name: files[name] for name in seen if name.lower().endswith(WATCHED_SUFFIXES)})


def of_files(files: Iterable[str]) -> str:
    """Return the revision of a converter that was loaded from these files."""
    contents: dict[str, bytes] = {}
    for path in map(Path, files):
        with suppress(OSError):  # A file that is gone has changed, so a reload follows.
            contents[path.name] = contents.get(path.name, b"") + path.read_bytes()
    return digest(contents)


def of_folders(paths: Iterable[Path]) -> dict[str, str]:
    """Return the revision of each folder, to compare with the ConfigMap that is mounted there."""
    revisions = {}
    for folder in filter(Path.is_dir, paths):
        with suppress(OSError):  # Loading reports it.
            files = (file for file in walk(folder) if file.suffix.lower() in WATCHED_SUFFIXES)
            contents = {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
            revisions[str(folder.absolute())] = of_folder(contents)
    return revisions
