"""Finding converters. Nothing here runs their code."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import msgspec

from convsvc.errors import DefinitionError, UsageError
from convsvc.plugins.files import read_text, stamp

ENTRY_POINT_GROUP = "convsvc.converters"
# What `kubectl apply -f FOLDER` reads.
DATA_SUFFIXES = (".yaml", ".yml", ".json")
SAMPLES_FOLDER = "samples"
PAIRS_FOLDER = "pairs"

_SAMPLE_ENDINGS = tuple(f".sample{suffix}" for suffix in DATA_SUFFIXES)
WATCHED_SUFFIXES = (".py", *DATA_SUFFIXES)
# Text that marks a YAML file as a converter. We search and do not parse, since CRDs are large,
# and a converter with a syntax error must still be found and reported.
_CONVERTER_MARK = re.compile(
    r"""kind["']?\s*:\s*["']?Converter\b|apiVersion["']?\s*:\s*["']?convsvc/"""
)


class Source(msgspec.Struct, frozen=True):
    name: str
    form: Literal["python", "yaml", "entry point"]
    # An absolute path, or an entry point's "module:attribute".
    location: str
    # The user named this source itself, not its folder, so it must hold a converter.
    named: bool = False


def discover(paths: Iterable[Path | str], *, bundled: bool = False) -> list[Source]:
    # Imported late: it takes about 30 ms, and a worker does not need it.
    from importlib.metadata import entry_points

    points = sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda point: point.name)
    installed = [Source(f"entry point {p.name}", "entry point", p.value, True) for p in points]
    return discover_files(paths, bundled=bundled) + installed


def discover_files(paths: Iterable[Path | str], *, bundled: bool = False) -> list[Source]:
    """Return the sources at `paths` and the bundled ones if asked: each once, in a fixed order."""
    sources: list[Source] = []
    for path in map(Path, paths):
        try:
            path.stat()
            sources += _in_folder(path, path) if path.is_dir() else [_source(path, path, True)]
        except OSError as error:
            problem = f"cannot read converters at {error.filename}: {error.strerror}"
            raise UsageError(problem) from error
    if bundled:
        sources += _in_folder(bundled_folder(), Path("bundled"))
    unique: dict[str, Source] = {}
    for source in sources:
        unique.setdefault(os.path.realpath(source.location), source)
    return list(unique.values())


def bundled_folder() -> Path:
    package = Path(__file__).parent.parent
    installed = package / "_bundled"
    return installed if installed.is_dir() else package.parent / "converters"


def fingerprint(paths: Iterable[Path | str]) -> str:
    """Return text that changes when a converter at `paths` does, or a file beside one."""
    stamps = []
    for path in map(Path, paths):
        try:
            files = list(_walk(str(path)) if path.is_dir() else _beside(path))
        except OSError:
            continue  # A missing or unreadable path changes the result too. Loading reports why.
        stamps += [(f, stamp(f)) for f in files if f.lower().endswith(WATCHED_SUFFIXES)]
        stamps += [] if path.is_dir() else [(str(path), stamp(str(path)))]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()


def is_converter_module(path: Path) -> bool:
    """Tell whether a folder's Python file is loaded, and not left as a helper or a test."""
    name = path.name
    return name.endswith(".py") and not name.startswith(("_", "test_")) and name != "conftest.py"


def may_be_converter(path: Path) -> bool:
    return path.is_file() and (is_converter_module(path) or _may_be_yaml_converter(path))


def is_sample(path: Path) -> bool:
    return path.name.lower().endswith(_SAMPLE_ENDINGS) and not path.name.startswith(".")


def walk(folder: Path, *, links: bool = True) -> Iterator[Path]:
    """Yield the files under `folder` in order, but not hidden ones or a virtual environment's."""
    return map(Path, _walk(str(folder), links))


def _walk(folder: str, links: bool = True, above: tuple[str, ...] = ()) -> Iterator[str]:
    # Paths are strings here: this runs every second, and Path objects would take most of the time.
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    if above and any(entry.name == "pyvenv.cfg" for entry in entries):
        return
    above = (*above, folder)
    for entry in entries:
        if entry.name.startswith(".") or entry.name in ("__pycache__", "lost+found"):
            continue
        if entry.is_dir():
            # Follow links, since each entry of a mounted ConfigMap is a link. Stop at a cycle.
            if not (entry.is_symlink() and (not links or any(map(Path(entry).samefile, above)))):
                yield from _walk(entry.path, links, above)
        # Keep a dangling link, so that loading reports it. Skip a pipe, whose read would hang.
        elif entry.is_file() or not Path(entry).exists():
            yield entry.path


def _in_folder(folder: Path, shown: Path) -> list[Source]:
    found = {}
    for path in walk(folder):
        *folders, file = path.parts[len(folder.parts) :]
        if SAMPLES_FOLDER in folders or is_sample(path):
            continue
        in_helper_package = any(name.startswith("_") for name in folders)
        if (is_converter_module(path) and not in_helper_package) or _may_be_yaml_converter(path):
            found[path] = _source(path, shown.joinpath(*folders, file), False)
    # Only a folder beside a converter holds pairs. Elsewhere, `pairs` may be a kind's own folder.
    pairs = {path.parent / PAIRS_FOLDER for path in found}
    return [source for path, source in found.items() if pairs.isdisjoint(path.parents)]


def _source(path: Path, shown: Path, named: bool) -> Source:
    form: Literal["python", "yaml"] = "python" if path.suffix == ".py" else "yaml"
    name = os.fsencode(shown).decode(errors="backslashreplace")
    return Source(name, form, str(path.absolute()), named)


def _may_be_yaml_converter(path: Path) -> bool:
    try:
        is_yaml = path.suffix.lower() in (".yaml", ".yml")
        return is_yaml and _CONVERTER_MARK.search(read_text(path)) is not None
    except DefinitionError:
        return True  # The file may be a converter, and loading it reports the error.


def _beside(file: Path) -> Iterator[str]:
    yield from map(str, sorted(file.parent.glob("[!.]*")))
    if (samples := file.parent / SAMPLES_FOLDER).is_dir():
        yield from _walk(str(samples))


def sample_files(folder: Path) -> Iterator[Path]:
    yield from sorted(filter(is_sample, folder.iterdir()))
    if (folder / SAMPLES_FOLDER).is_dir():
        for path in walk(folder / SAMPLES_FOLDER):
            # Kubebuilder's config/samples has a kustomization among the objects.
            if path.suffix.lower() in DATA_SUFFIXES and path.stem != "kustomization":
                yield path
