"""Reading the CRDs that `new` is given."""

import gzip
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from convsvc import Converter, Version
from convsvc.errors import DefinitionError, UsageError
from convsvc.kube.crd import Crd
from convsvc.kube.validation import check_keywords
from convsvc.kube.values import value_at
from convsvc.plugins.discovery import YAML_SUFFIXES, walk
from convsvc.plugins.files import decode, objects_in, parse_documents, template_error

STDIN = "standard input"
_KIND = "CustomResourceDefinition"
_ENDINGS = tuple(f"{suffix}{gz}" for suffix in (*YAML_SUFFIXES, ".json") for gz in ("", ".gz"))
_KIND_LINE = re.compile(rf"""^[^#\n]*kind["']?\s*:\s*["']?{_KIND}\b""", re.MULTILINE)
# A name that is a template's placeholder in quotes, which parses as YAML.
_TEMPLATE_NAME = re.compile(r"""\b(group|kind|name): *["']\{\{""")


@dataclass(frozen=True)
class FoundCrd:
    """A CRD, and where it stands."""

    crd: Crd
    file: str
    line: int | None


def read_crds(paths: Iterable[Path]) -> list[FoundCrd]:
    """Return the CRDs in files, folders or standard input (`-`), each once."""
    found: dict[str, FoundCrd] = {}
    for path in paths:
        here = list(_in_path(path))
        if not here:
            raise DefinitionError(
                f"it holds no {_KIND}",
                fix="name a CRD's file, or pipe `kubectl get crd NAME -o yaml`",
                file=STDIN if str(path) == "-" else str(path),
            )
        for one in here:
            first = found.setdefault(one.crd.name, one)
            ours, theirs = first.crd.schemas, one.crd.schemas
            if ours.keys() != theirs.keys() or not all(ours[v].same_as(theirs[v]) for v in ours):
                problem = f"{one.crd.name} is also in {first.file}, with other schemas"
                raise DefinitionError(problem, fix="name one file", file=one.file, line=one.line)
    return list(found.values())


def _in_path(path: Path) -> Iterator[FoundCrd]:
    try:
        if str(path) == "-":
            if sys.stdin.isatty():
                raise UsageError("`-` reads standard input, and nothing is piped to it")
            yield from _in_text(decode(sys.stdin.buffer.read(), STDIN), STDIN)
        elif not path.is_dir():
            yield from _in_text(_read(path), str(path))
        else:
            for file in walk(path):
                # Parse only files that mention a CRD, so that no other file can fail the command.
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


def _in_text(text: str, name: str) -> Iterator[FoundCrd]:
    lines = (text.count("\n", 0, match.end()) + 1 for match in _KIND_LINE.finditer(text))
    for document in objects_in(parse_documents(text, name)):
        if value_at(document, ("kind",)) != _KIND:
            continue
        line = next(lines, None)
        try:
            crd = Crd.parse(document)
            check_keywords(crd.schemas)
            # This refuses a group, kind or version that a converter could not have.
            Converter(f"{crd.group}/{crd.kind}", *map(Version, crd.schemas))
        except DefinitionError as error:
            if template := _TEMPLATE_NAME.search(text):
                raise template_error(name, text.count("\n", 0, template.start()) + 1) from error
            raise DefinitionError(error.problem, fix=error.fix, file=name, line=line) from error
        yield FoundCrd(crd, name, line)
