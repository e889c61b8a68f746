"""The sample objects beside a converter, with which `check` and `serve` test it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from convsvc.errors import DefinitionError
from convsvc.kube.values import JsonObject, value_at
from convsvc.plugins.discovery import DATA_SUFFIXES, SAMPLES_FOLDER, is_sample, walk
from convsvc.plugins.files import objects_in, parse_documents, read_text

_KIND = re.compile(r"""\bkind["']?\s*:\s*["']?(\w+)""")
# Objects, each after its file.
Samples = list[tuple[Path, JsonObject]]


class SampleFolder:
    def __init__(self, folder: Path) -> None:
        self._by_kind: dict[tuple[str, str], Samples] = defaultdict(list)
        self._broken: list[tuple[set[str], DefinitionError]] = []
        for path in _sample_files(folder):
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


def _folded(group: str, kind: str) -> str:
    return re.sub(r"\W", "", unicodedata.normalize("NFKC", group + kind).casefold())


def _sample_files(folder: Path) -> Iterator[Path]:
    yield from sorted(filter(is_sample, folder.iterdir()))
    if (folder / SAMPLES_FOLDER).is_dir():
        for path in walk(folder / SAMPLES_FOLDER):
            # Kubebuilder's config/samples has a kustomization among the objects.
            if path.suffix.lower() in DATA_SUFFIXES and path.stem != "kustomization":
                yield path
