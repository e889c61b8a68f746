"""Loading converters, with their samples. This runs their code."""

import importlib
import re
import traceback
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from convsvc.engine.steps.base import Origin
from convsvc.errors import ConvsvcError, DefinitionError
from convsvc.kube.values import JsonObject, value_at
from convsvc.plugins.converter import Converter
from convsvc.plugins.discovery import Source, discover, is_converter_module, sample_files
from convsvc.plugins.files import noting_reads, objects_in, parse_documents, read_text
from convsvc.plugins.modules import PACKAGE_PREFIX, helpers_of, run_file
from convsvc.plugins.yaml_form import load_converters

# Converters by their name, "group/Kind".
Registry = dict[str, Converter]
_HOW_TO_DEFINE = {
    "python": 'assign one at the top level: converter = Converter("group/Kind", ...)',
    "yaml": "start one with `apiVersion: convsvc/v1` and `kind: Converter`",
    "entry point": "point it at a Converter, a list of them, or a module that has one",
}
_KIND = re.compile(r"""\bkind["']?\s*:\s*["']?(\w+)""")
# Objects, each after its file.
Samples = list[tuple[Path, JsonObject]]


class SampleFolder:
    """The sample objects beside a converter, with which `check` and `serve` test it."""

    def __init__(self, folder: Path) -> None:
        self._by_kind: dict[tuple[str, str], Samples] = defaultdict(list)
        self._broken: list[tuple[set[str], DefinitionError]] = []
        for path in sample_files(folder):
            text = ""
            try:
                text = read_text(path)
                self._add(path, text)
            except DefinitionError as error:
                self._broken.append((set(_KIND.findall(text)), error))

    def _add(self, path: Path, text: str) -> None:
        for number, obj in enumerate(objects_in(parse_documents(text, str(path))), 1):
            if not all(isinstance(value_at(obj, (key,)), str) for key in ("apiVersion", "kind")):
                problem = f"sample {number} is not a Kubernetes object"
                raise DefinitionError(problem, fix="give it apiVersion and kind", file=str(path))
            self._by_kind[obj["apiVersion"].rpartition("/")[0], obj["kind"]].append((path, obj))

    def of(self, group: str, kind: str) -> tuple[Samples, Samples]:
        """Return the samples of one kind, and those that miss it only by case or punctuation."""
        # A broken file fails the converters of the kinds that it names, or all if it names none.
        for kinds, error in self._broken:
            if kind in kinds or not kinds:
                raise error
        alike = [key for key in self._by_kind if _folded(*key) == _folded(group, kind)]
        misspelt = [one for key in alike if key != (group, kind) for one in self._by_kind[key]]
        return self._by_kind[group, kind], misspelt


class LoadedConverter(NamedTuple):
    converter: Converter
    source: Source
    samples: Samples
    # Samples that miss the converter's group or kind by their spelling. Only `check` tries them.
    misspelt: Samples
    # The files that define it: its source, with any helpers and `crd=`.
    files: tuple[str, ...]


def load_all(paths: Sequence[Path | str], *, bundled: bool = False) -> list[LoadedConverter]:
    """Load all that `discover` finds. Raise for a mistake, for two of one kind, or for none."""
    sources = discover(paths, bundled=bundled)
    read_samples = cache(SampleFolder)
    loaded = [one for source in sources for one in load_source(source, read_samples)]
    if not loaded:
        places = ", ".join([source.name for source in sources] or map(str, paths))
        fix = "name a converter's file or folder with --converters, or use --bundled"
        raise DefinitionError(f"found no converter{f' in {places}' if places else ''}", fix=fix)
    registry_of(one.converter for one in loaded)  # This refuses two converters for one kind.
    return loaded


def registry_of(converters: Iterable[Converter]) -> Registry:
    found: Registry = {}
    for converter in converters:
        if (first := found.setdefault(converter.name, converter)) is not converter:
            places = " and ".join(place(one.origin) for one in (first, converter))
            problem = f"two converters for {converter.name}: {places}"
            raise DefinitionError(problem, fix="remove one of them")
    return found


def place(origin: Origin | None) -> str:
    return "{}:{}".format(*origin) if origin else "an unknown file"


def load_source(
    source: Source, read_samples: Callable[[Path], SampleFolder] = SampleFolder
) -> list[LoadedConverter]:
    """Load one source, or raise DefinitionError. Many sources can share a cached `read_samples`."""
    try:
        with noting_reads() as read:
            converters, file = _converters(source)
        files = tuple(dict.fromkeys([*read, *([str(file.absolute())] if file else [])]))
        if source.named and not converters:
            raise DefinitionError("it holds no converter", fix=_HOW_TO_DEFINE[source.form])
        loaded = []
        for one in converters:
            samples = read_samples(file.parent).of(one.group, one.kind) if file else ([], [])
            loaded.append(LoadedConverter(one, source, *samples, files))
    except (Exception, SystemExit) as error:
        raise _located(error, source) from error
    return loaded


def _converters(source: Source) -> tuple[list[Converter], Path | None]:
    """Return the source's converters, and the file beside which their samples lie."""
    if source.form == "entry point":
        name, _, attributes = source.location.partition("[")[0].partition(":")
        module = importlib.import_module(name.strip())
        target = reduce(getattr, filter(None, attributes.strip().split(".")), module)
        return _held_by(target), Path(module.__file__) if module.__file__ else None

    path = Path(source.location)
    if source.form == "yaml":
        return load_converters(path), path

    module = run_file(path)
    # Skip converters imported from another file of the folder, which loads them itself.
    others = [one for one in helpers_of(module) if is_converter_module(Path(one.__file__ or ""))]
    borrowed = [] if source.named else [one for other in others for one in _held_by(other)]
    return [converter for converter in _held_by(module) if converter not in borrowed], path


def _held_by(target: object) -> list[Converter]:
    found: list[object] = []
    for value in vars(target).values() if isinstance(target, ModuleType) else [target]:
        found += value if isinstance(value, list | tuple) else [value]
    return list(dict.fromkeys(one for one in found if isinstance(one, Converter)))


def _located(error: BaseException, source: Source) -> DefinitionError:
    """Return `error` as one line that starts with the author's own file and line."""
    if isinstance(error, DefinitionError) and error.file:
        return DefinitionError(error.problem, fix=error.fix, file=error.file, line=error.line)
    if isinstance(error, SyntaxError) and error.filename and Path(error.filename).is_file():
        problem = f"{type(error).__name__}: {error.msg}"
        return DefinitionError(problem, file=error.filename, line=error.lineno or None)

    fix = None
    if isinstance(error, DefinitionError):
        problem, fix = error.problem, error.fix
    elif isinstance(error, ConvsvcError):
        problem = str(error)
    elif isinstance(error, SystemExit):
        problem = "it exits while it loads"
        fix = "put a script's code under `if __name__ == '__main__'`"
    elif isinstance(error, ModuleNotFoundError):
        problem, fix = str(error), "install it where convsvc runs, or put it beside the converter"
    else:
        problem = f"{type(error).__name__}: {' '.join(str(error).split())}".removesuffix(": ")

    package = source.location.partition(":")[0].partition(".")[0]
    authors = f"{package}." if source.form == "entry point" else PACKAGE_PREFIX
    file, line = source.name, None
    for frame, number in traceback.walk_tb(error.__traceback__):
        if f"{frame.f_globals.get('__name__')}.".startswith(authors):
            file, line = frame.f_code.co_filename, number
    return DefinitionError(problem, fix=fix, file=file, line=line)


def _folded(group: str, kind: str) -> str:
    return re.sub(r"\W", "", unicodedata.normalize("NFKC", group + kind).casefold())
