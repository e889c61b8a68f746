"""Building converters from their YAML form."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from convsvc.engine.steps import STEPS
from convsvc.engine.steps.base import Origin, Step, suggest
from convsvc.engine.versions import Version
from convsvc.errors import DefinitionError
from convsvc.kube.paths import FieldPath
from convsvc.kube.values import Json, JsonObject
from convsvc.plugins.accept import accepted_findings
from convsvc.plugins.converter import Converter, read_crd
from convsvc.plugins.files import in_file, read_text
from convsvc.plugins.modules import run_file
from convsvc.plugins.yaml_errors import find, refuse_likely_mistakes, shape_mistakes
from convsvc.plugins.yaml_model import CONVERTER
from convsvc.yaml.codec import YamlError, load_with_nodes
from convsvc.yaml.scalars import resolve_plain, spell


def load_converters(path: Path) -> list[Converter]:
    text = read_text(path)
    try:
        documents = load_with_nodes(text)
    except YamlError as error:
        raise in_file(error, text, str(path)) from error
    ours = [(document, node) for document, node in documents if _is_converter(document)]
    return [_ConverterBuilder(path, node).converter(document) for document, node in ours]


def _is_converter(document: Json) -> bool:
    if not isinstance(document, dict):
        return False
    # Someone's custom resource may have the kind Converter too, but then its group has a dot.
    group = str(document.get("apiVersion", "")).partition("/")[0]
    looks_ours = "." not in group or "for" in document
    return group == "convsvc" or (document.get("kind") == "Converter" and looks_ours)


class _ConverterBuilder:
    def __init__(self, path: Path, root: yaml.Node) -> None:
        self._path, self._root = path, root
        self._run_once = cache(run_file)

    def converter(self, document: JsonObject) -> Converter:
        refuse_likely_mistakes(self._root, str(self._path))
        for mistake in shape_mistakes(document, CONVERTER):
            raise self._mistake(*mistake)
        versions = [self._version(v, ("versions", at)) for at, v in enumerate(document["versions"])]
        crd = None
        if (file := document.get("crd")) is not None:
            with self._at(("crd",), cited=self._path.parent / file):
                crd = read_crd(self._path.parent / file, document["for"])
        with self._at(("accept",)):
            accepted_findings(accept := document.get("accept") or [])
        with self._at(("for",), cited=self._path):
            converter = Converter(document["for"], *versions, crd=crd, accept=accept)
        converter.origin = self._origin(("for",))
        return converter

    def _version(self, given: JsonObject, place: FieldPath) -> Version:
        arguments = {key: value for key, value in given.items() if value is not None}
        steps = self._steps(arguments.pop("steps", []), place)
        with self._at(place):
            version = Version(arguments.pop("name"), *steps, **arguments)
        version.origin = self._origin(place)
        return version

    def _steps(self, entries: list[JsonObject], parent: FieldPath) -> list[Step]:
        return [self._step(entry, (*parent, "steps", at)) for at, entry in enumerate(entries)]

    def _step(self, entry: JsonObject, parent: FieldPath) -> Step:
        [(name, given)] = entry.items()
        place = (*parent, name)
        leading: list[Any] = [given] if isinstance(given, str) else []
        arguments = {} if leading else dict(given)
        if "steps" in arguments:
            leading = [arguments.pop("path"), *self._steps(arguments.pop("steps"), place)]
        if "values" in arguments:
            arguments["values"] = self._typed_keys(arguments["values"], (*place, "values"))
        for key in arguments.keys() & {"up", "down"}:
            arguments[key] = self._function(arguments[key], (*place, key))
        with self._at(place):
            step = STEPS[name](*leading, **arguments)
        step.origin = self._origin(place)
        return step

    def _typed_keys(self, values: dict[str, Json], place: FieldPath) -> dict[Any, Json]:
        """Restore the types of the keys in `{1: low, true: Enabled}`, which loading made text."""
        node, _ = find(self._root, place)
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        meanings = [resolve_plain(key.value) for key, _ in pairs if not key.style]
        typed = {spell(key): key for key in meanings if not isinstance(key, str)}
        return {typed.get(key, key): value for key, value in values.items()}

    def _function(self, reference: str, place: FieldPath) -> object:
        file, _, name = reference.rpartition(":")
        path = self._path.parent / file
        if not path.is_file():
            fix = "give its path relative to the converter's file"
            raise self._mistake(place, f"there is no file {path}", fix)
        functions = {k: v for k, v in vars(self._run_once(path)).items() if callable(v)}
        if name not in functions:
            raise self._mistake(place, f"{file} has no function {name}; {suggest(name, functions)}")
        return functions[name]

    def _origin(self, place: FieldPath) -> Origin:
        return str(self._path), find(self._root, place)[1]

    def _mistake(self, place: FieldPath, problem: str, fix: str | None = None) -> DefinitionError:
        file, line = self._origin(place)
        return DefinitionError(problem, fix=fix, file=file, line=line)

    @contextmanager
    def _at(self, place: FieldPath, cited: Path | None = None) -> Iterator[None]:
        """Give an engine's error the YAML line of `place`, unless it is about the file `cited`."""
        try:
            yield
        except DefinitionError as error:
            if cited is not None and error.file == str(cited):
                raise
            raise self._mistake(place, error.problem, error.fix) from error
