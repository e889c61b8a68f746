"""Reading the CRDs that `new` is given."""

import gzip
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convsvc import Converter, Version
from convsvc.authoring.schemas import check_rules
from convsvc.errors import DefinitionError, UsageError
from convsvc.kube.crd import Crd
from convsvc.plugins.discovery import YAML_SUFFIXES, walk
from convsvc.plugins.files import decode, parse_documents

STDIN = "standard input"
_KIND = "CustomResourceDefinition"
_ENDINGS = tuple(f"{suffix}{gz}" for suffix in (*YAML_SUFFIXES, ".json") for gz in ("", ".gz"))
_KIND_LINE = re.compile(rf"""^[^#\n]*kind["']?\s*:\s*["']?{_KIND}\b""", re.MULTILINE)
# In quotes, a template's placeholder is valid YAML.
_TEMPLATE_NAME = re.compile(r"""\b(group|kind|name): *["']\{\{""")


@dataclass(frozen=True)
class Found:
    """A CRD, and where it stands."""

    crd: Crd
    file: str
    line: int | None


def read_crds(paths: Iterable[Path]) -> list[Found]:
    """Return the CRDs in files, folders or standard input (`-`), each once."""
    found: dict[str, Found] = {}
    for path in paths:
        here = list(_in_path(path))
        if not here:
            raise DefinitionError(
                f"it holds no {_KIND}; name a CRD's file, or pipe `kubectl get crd NAME -o yaml`",
                file=STDIN if str(path) == "-" else str(path),
            )
        for one in here:
            first = found.setdefault(one.crd.name, one)
            if first.crd.raw_schemas != one.crd.raw_schemas:
                problem = f"{one.crd.name} is also in {first.file}, with other schemas; name one"
                raise DefinitionError(problem, file=one.file, line=one.line)
    return list(found.values())


def _in_path(path: Path) -> Iterator[Found]:
    try:
        if str(path) == "-":
            if sys.stdin.isatty():
                raise UsageError("`-` reads standard input, and nothing is piped to it")
            yield from _in_text(decode(sys.stdin.buffer.read(), STDIN), STDIN)
        elif not path.is_dir():
            yield from _in_text(_read(path), str(path))
        else:
            for file in walk(path):
                # Other manifests and templates in the folder are none of our business.
                if file.name.lower().endswith(_ENDINGS) and _KIND_LINE.search(text := _read(file)):
                    yield from _in_text(text, str(file))
    except OSError as error:
        raise UsageError(f"cannot read {error.filename or path}: {error.strerror}") from error


def _read(path: Path) -> str:
    data = path.read_bytes()
    try:
        return decode(gzip.decompress(data) if path.suffix == ".gz" else data, str(path))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DefinitionError("it is not a whole gzip file", file=str(path)) from error


def _in_text(text: str, name: str) -> Iterator[Found]:
    lines = (text.count("\n", 0, match.end()) + 1 for match in _KIND_LINE.finditer(text))
    for document in _crd_documents(parse_documents(text, name)):
        line = next(lines, None)
        try:
            crd = Crd.parse(document)
            check_rules(crd)
            Converter(
                f"{crd.group}/{crd.kind}", *map(Version, crd.raw_schemas)
            )  # Checks the names.
        except DefinitionError as error:
            if template := _TEMPLATE_NAME.search(text):
                problem = "it is a template ({{ ... }}); render it first, as helm template does"
                line = text.count("\n", 0, template.start()) + 1
                raise DefinitionError(problem, file=name, line=line) from error
            raise DefinitionError(error.problem, file=name, line=line) from error
        yield Found(crd, name, line)


def _crd_documents(documents: list[Any]) -> Iterator[dict[str, Any]]:
    for document in documents:
        match document:
            case {"kind": "CustomResourceDefinitionList", "items": list(items)}:
                # The API server leaves the type out of a list's items.
                header = {"apiVersion": document.get("apiVersion"), "kind": _KIND}
                yield from ({**header, **item} for item in items if isinstance(item, dict))
            case list(items) | {"kind": "List", "items": list(items)}:
                yield from _crd_documents(items)
            case {"kind": "CustomResourceDefinition"}:
                yield document
