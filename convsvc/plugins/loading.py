"""Loading converters, with their samples. This runs their code."""

import importlib
import traceback
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from convsvc.errors import ConvsvcError, DefinitionError
from convsvc.kube.values import JsonObject
from convsvc.plugins.converter import Converter
from convsvc.plugins.discovery import Source, discover, is_converter_module
from convsvc.plugins.modules import PACKAGE_PREFIX, helpers_of, run_file
from convsvc.plugins.registry import Registry
from convsvc.plugins.samples import Samples
from convsvc.plugins.yaml_form import load_converters

_HOW_TO_DEFINE = {
    "python": 'assign one at the top level: converter = Converter("group/Kind", ...)',
    "yaml": "start one with `apiVersion: convsvc/v1` and `kind: Converter`",
    "entry point": "point it at a Converter, a list of them, or a module that has one",
}


class LoadedConverter(NamedTuple):
    """A converter, where it came from, and the samples of its kind that lie beside it."""

    converter: Converter
    source: Source
    samples: list[JsonObject]
    # The file of each sample, in the same order.
    sample_files: list[Path]
    # Samples that miss the converter's group or kind by their spelling. Only `check` tries them.
    misspelt: list[tuple[Path, JsonObject]]


def load_all(paths: Iterable[Path | str], *, bundled: bool = False) -> list[LoadedConverter]:
    """Load all that `discover` finds. Raise for a mistake, for two of one kind, or for none."""
    paths = list(paths)
    sources = discover(paths, bundled=bundled)
    samples = Samples()
    loaded = [one for source in sources for one in load_source(source, samples)]
    if not loaded:
        places = ", ".join([source.name for source in sources] or map(str, paths))
        raise DefinitionError(
            f"found no converter{f' in {places}' if places else ''}",
            fix="name a converter's file or folder with --converters, or use --bundled",
        )
    Registry(one.converter for one in loaded)  # This refuses two converters for one kind.
    return loaded


def load_source(source: Source, samples: Samples | None = None) -> list[LoadedConverter]:
    """Load one source, or raise DefinitionError. Share `samples` between the sources of a run."""
    samples = samples or Samples()
    try:
        converters, file = _converters(source)
        if source.named and not converters:
            raise DefinitionError("it holds no converter", fix=_HOW_TO_DEFINE[source.form])
        loaded = []
        for converter in converters:
            found = samples.beside(file, converter.group, converter.kind) if file else []
            objects, files = [obj for _, obj in found], [path for path, _ in found]
            misspelt = samples.misspelt(file, converter.group, converter.kind) if file else []
            loaded.append(LoadedConverter(converter, source, objects, files, misspelt))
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
    borrowed = {
        id(converter)
        for helper in helpers_of(module)
        if not source.named and is_converter_module(Path(helper.__file__ or ""))
        for converter in _held_by(helper)
    }
    return [converter for converter in _held_by(module) if id(converter) not in borrowed], path


def _held_by(target: object) -> list[Converter]:
    found: dict[int, Converter] = {}
    for value in vars(target).values() if isinstance(target, ModuleType) else [target]:
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, Converter):
                found[id(item)] = item
    return list(found.values())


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

    places = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if _is_authors(str(frame.f_globals.get("__name__")), source)
    ]
    file, line = places[-1] if places else (source.name, None)
    return DefinitionError(problem, fix=fix, file=file, line=line)


def _is_authors(module: str, source: Source) -> bool:
    if source.form == "entry point":
        return module.partition(".")[0] == source.location.partition(":")[0].partition(".")[0]
    return module.startswith(PACKAGE_PREFIX)
