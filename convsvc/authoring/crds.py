"""Reading the CRDs that `new` and `check --crd` are given."""

import gzip
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from convsvc import Converter, Version
from convsvc.authoring.files import STDIN, InputFile, read_inputs
from convsvc.errors import DefinitionError, UsageError
from convsvc.kube.crd import Crd
from convsvc.kube.validation import check_keywords
from convsvc.kube.values import ABSENT, value_at
from convsvc.plugins.discovery import DATA_SUFFIXES
from convsvc.plugins.files import decode, objects_in, parse_documents, template_error

_KIND = "CustomResourceDefinition"
_ENDINGS = (*DATA_SUFFIXES, *(f"{suffix}.gz" for suffix in DATA_SUFFIXES))
_KIND_LINE = re.compile(rf"""^[^#\n]*kind["']?\s*:\s*["']?{_KIND}\b""", re.MULTILINE)
# A name that is a template's placeholder in quotes, which parses as YAML.
_TEMPLATE_NAME = re.compile(r"""\b(group|kind|name): *["']\{\{""")


class FoundCrd(NamedTuple):
    crd: Crd
    file: str
    line: int | None


def read_crds(paths: Iterable[Path]) -> list[FoundCrd]:
    found: dict[str, FoundCrd] = {}
    for path in paths:
        if path == STDIN and sys.stdin.isatty():
            raise UsageError("`-` reads standard input, and nothing is piped to it")
        files = read_inputs([path], _ENDINGS)
        if not (here := [one for file in files for one in _crds_in(file, file.path == path)]):
            fix = "name a CRD's file, or pipe `kubectl get crd NAME -o yaml`"
            raise DefinitionError(f"it holds no {_KIND}", fix=fix, file=InputFile(path, b"").name)
        for one in here:
            first = found.setdefault(one.crd.name, one)
            ours, theirs = first.crd.schemas, one.crd.schemas
            if ours.keys() != theirs.keys() or not all(ours[v].same_as(theirs[v]) for v in ours):
                problem = f"{one.crd.name} is also in {first.file}, with other schemas"
                raise DefinitionError(problem, fix="name one file", file=one.file, line=one.line)
    return list(found.values())


def _crds_in(file: InputFile, named: bool) -> Iterator[FoundCrd]:
    name = file.name
    try:
        text = decode(gzip.decompress(file.data) if name.endswith(".gz") else file.data, name)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DefinitionError("it is not a whole gzip file", file=name) from error
    # In a folder, parse only the files that mention a CRD, so that no other file fails the command.
    if not (named or _KIND_LINE.search(text)):
        return
    lines = (text.count("\n", 0, match.end()) + 1 for match in _KIND_LINE.finditer(text))
    for document in objects_in(parse_documents(text, name)):
        if value_at(document, ("kind",)) != _KIND:
            continue
        line = next(lines, None)
        # A patch, such as kubebuilder's config/crd/patches has, lacks what a whole CRD must have.
        if not named and all(value_at(document, ("spec", k)) is ABSENT for k in ("group", "names")):
            continue
        try:
            crd = Crd.parse(document)
            check_keywords(crd.schemas)
            # Build an empty converter, which refuses a malformed group, kind or version.
            Converter(f"{crd.group}/{crd.kind}", *map(Version, crd.schemas))
        except DefinitionError as error:
            if template := _TEMPLATE_NAME.search(text):
                raise template_error(name, text.count("\n", 0, template.start()) + 1) from error
            raise DefinitionError(error.problem, fix=error.fix, file=name, line=line) from error
        yield FoundCrd(crd, name, line)
