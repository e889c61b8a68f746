"""Finding the kustomizations that use some files, and the files that each one renders."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from convsvc.authoring.convert.uses import (
    FILE_NAMES,
    FLUX,
    Use,
    entries,
    field,
    inherited_uses,
    uses_in,
)
from convsvc.errors import DefinitionError
from convsvc.kube.values import Json
from convsvc.plugins.discovery import DATA_SUFFIXES
from convsvc.plugins.files import parse_documents, read_documents, read_text

# Outside a Git repository, the folders to go up. This reaches `overlays` from `apps/shop/base`.
_LEVELS_UP = 3
_NEVER_SEARCHED = {".git", ".venv", "node_modules", "__pycache__"}
# Text that marks a file with kustomize settings for Flux or Argo CD.
_DEPLOYS = re.compile(rf'{re.escape(FLUX)}|kustomize"?:')


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


class Kustomization:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.error: DefinitionError | None = None
        self.document: Json = None
        try:
            self.document = next(iter(read_documents(file)), None)
        except DefinitionError as error:
            self.error = error

    def listed(self, *keys: str) -> list[Path]:
        """Return the local files and folders under some keys. Remote ones do not exist here."""
        names = (name for key in keys for name in entries(self.document, key))
        paths = (self.file.parent / n for n in names if isinstance(n, str) and "\0" not in n)
        return [real(path) for path in paths if os.path.exists(path)]  # noqa: PTH110

    @cached_property
    def parts(self) -> list[Path]:
        return self.listed("resources", "bases", "components")

    @property
    def is_component(self) -> bool:
        return bool(field(self.document, "kind") == "Component")

    @cached_property
    def uses(self) -> list[Use]:
        return list(uses_in(self.document, self.file))

    @cached_property
    def inherited(self) -> list[Use]:
        return list(inherited_uses(self.document, self.file))


class KustomizeTree:
    """The kustomizations around some files."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._by_folder: dict[Path, Kustomization | None] = {}
        self._in_repositories: list[Path] = []
        homes = {home for file in files for home in (real(file.parent), real(file).parent)}
        roots = set(map(_search_root, homes))
        for root in sorted(one for one in roots if roots.isdisjoint(one.parents)):
            is_repository = os.path.lexists(root / ".git")
            for folder, folders, names in os.walk(root):
                data = (n for n in sorted(names) if is_repository and n.endswith(DATA_SUFFIXES))
                self._in_repositories += (Path(folder, name) for name in data)
                folders[:] = sorted(set(folders) - _NEVER_SEARCHED)
                if any(name in names for name in FILE_NAMES):
                    self._at(Path(folder))
        self.found = [one for one in self._by_folder.values() if one]

    def deployments(self, known: set[Path]) -> Iterator[tuple[Path, Json]]:
        """Yield the repository's documents that may be for Flux or Argo CD, but not `known`'s."""
        for file in self._in_repositories:
            with suppress(DefinitionError):  # Such as a Helm template.
                if (
                    file not in known
                    and file.is_file()
                    and _DEPLOYS.search(text := read_text(file))
                ):
                    yield from ((file, one) for one in parse_documents(text, str(file)))

    def _at(self, folder: Path) -> Kustomization | None:
        if folder not in self._by_folder:
            files = [folder / name for name in FILE_NAMES if os.path.isfile(folder / name)]  # noqa: PTH113
            self._by_folder[folder] = Kustomization(files[0]) if files else None
        return self._by_folder[folder]

    def below(self, top: Kustomization, *, components_only: bool = False) -> list[Kustomization]:
        """Return `top` and all that it includes, or only the components that patch its objects."""
        found = {top: None}
        for one in (waiting := [top]):
            for part in filter(None, map(self._at, one.parts)):
                if part not in found and (part.is_component or not components_only):
                    found[part] = None
                    waiting.append(part)
        return waiting

    def resources(self, top: Kustomization) -> Iterator[Path]:
        parts = (part for one in self.below(top) for part in one.parts)
        return (part for part in dict.fromkeys(parts) if not self._at(part))


def _search_root(folder: Path) -> Path:
    """Return the folder's Git repository, or else a few folders up, or the working folder."""
    # A home folder, or one such as /tmp, would take too long to search.
    home = real(Path("~").expanduser())
    above = [one for one in folder.parents if len(one.parts) > 2 and not home.is_relative_to(one)]
    chain = [folder, *folder.parents]
    if repositories := [one for one in chain if one != home and os.path.lexists(one / ".git")]:
        return repositories[-1]
    near = [*above[:_LEVELS_UP], *(one for one in above if one == Path.cwd())]
    return min([folder, *near], key=lambda one: len(one.parts))
