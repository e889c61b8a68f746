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


class Samples:
    """Reads each folder's samples once, however many converters share the folder."""

    def __init__(self) -> None:
        self._folders: dict[Path, _SampleFolder] = {}

    def beside(self, file: Path, group: str, kind: str) -> list[tuple[Path, JsonObject]]:
        """Return the samples of one kind beside the converter's `file`, each with its own file."""
        if file.parent not in self._folders:
            self._folders[file.parent] = _SampleFolder(file.parent)
        folder = self._folders[file.parent]
        # A broken file fails the converters of the kinds that it names, or all if it names none.
        for kinds, error in folder.broken:
            if kind in kinds or not kinds:
                raise error
        return folder.objects[group, kind]

    def misspelt(self, file: Path, group: str, kind: str) -> list[tuple[Path, JsonObject]]:
        """Return the samples that `beside` left out only for their case or punctuation."""
        found = self._folders[file.parent].objects
        alike = [key for key in found if _folded(*key) == _folded(group, kind)]
        return [sample for key in alike if key != (group, kind) for sample in found[key]]


def _folded(group: str, kind: str) -> str:
    return re.sub(r"\W", "", unicodedata.normalize("NFKC", group + kind).casefold())


class _SampleFolder:
    def __init__(self, folder: Path) -> None:
        self.objects: dict[tuple[str, str], list[tuple[Path, JsonObject]]] = defaultdict(list)
        self.broken: list[tuple[set[str], DefinitionError]] = []
        for path in _sample_files(folder):
            text = ""
            try:
                text = read_text(path)
                for obj in _objects(text, path):
                    group = str(obj["apiVersion"]).rpartition("/")[0]
                    self.objects[group, str(obj["kind"])].append((path, obj))
            except DefinitionError as error:
                self.broken.append((set(_KIND.findall(text)), error))


def _sample_files(folder: Path) -> Iterator[Path]:
    yield from sorted(filter(is_sample, folder.iterdir()))
    if (folder / SAMPLES_FOLDER).is_dir():
        for path in walk(folder / SAMPLES_FOLDER):
            # Kubebuilder's config/samples has a kustomization among the objects.
            if path.suffix.lower() in DATA_SUFFIXES and path.stem != "kustomization":
                yield path


def _objects(text: str, path: Path) -> Iterator[JsonObject]:
    for number, obj in enumerate(objects_in(parse_documents(text, str(path))), 1):
        if not all(isinstance(value_at(obj, (key,)), str) for key in ("apiVersion", "kind")):
            problem = f"sample {number} is not a Kubernetes object"
            raise DefinitionError(problem, fix="give it apiVersion and kind", file=str(path))
        yield obj
