"""Reading the YAML and JSON files that people write, and noting each, so that a change is seen."""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from convsvc.errors import DefinitionError
from convsvc.kube.values import Json, JsonObject

if TYPE_CHECKING:
    from convsvc.yaml import YamlError

_SPACE = re.compile(r"\s*")
# A line with `{{` outside quotes and comments.
_TEMPLATE = re.compile(r"""[^#"']*\{\{""")
# Files that were joined into one each bring their own byte order mark.
_INNER_MARK = re.compile(r"(?<=\n)\ufeff")
# A file's inode, size and modification time, or nothing for a missing file.
Stamp = tuple[int, ...]

# A context variable, since a `crd=` file is read from within an author's own code.
_noted: ContextVar[dict[str, Stamp] | None] = ContextVar("noted", default=None)


def read_text(path: Path) -> str:
    """Return the text of a file in UTF-8, or in UTF-16 as PowerShell writes it."""
    note_read(path)
    try:
        return decode(path.read_bytes(), str(path))
    except OSError as error:
        raise DefinitionError(f"cannot read it: {error.strerror}", file=str(path)) from error


def decode(data: bytes, name: str) -> str:
    """Return `data` as text, without byte order marks; errors cite `name`."""
    try:
        return _INNER_MARK.sub("", data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        fix = "save it as UTF-8"
        raise DefinitionError("it is not UTF-8", fix=fix, file=name, line=line) from None


def read_documents(path: Path) -> list[Json]:
    return parse_documents(read_text(path), str(path))


def parse_documents(text: str, name: str) -> list[Json]:
    """Return the documents of YAML or JSON text that are not empty; errors cite `name`."""
    # JSON is not quite YAML: it has surrogate pairs, and documents with no `---` between them.
    if documents := json_documents(text):
        return documents
    from convsvc import yaml  # Imported late, since the front only looks at files and parses none.

    try:
        return yaml.load_all(text)
    except yaml.YamlError as error:
        raise in_file(error, text, name) from error


def in_file(error: "YamlError", text: str, name: str) -> DefinitionError:
    """Return `error` with the file's name, and with the real cause if that is a likely one."""
    for number, line in enumerate(text.split("\n"), 1):
        if _TEMPLATE.match(line) and (number == error.line or line.lstrip().startswith("{{")):
            return template_error(name, number)
        if name.endswith(".json") and line.lstrip().startswith(("//", "/*")):
            return DefinitionError("JSON has no comments", fix="remove it", file=name, line=number)
    return DefinitionError(error.problem, file=name, line=error.line)


def template_error(name: str, line: int) -> DefinitionError:
    problem, fix = "it is a template ({{ ... }}), not YAML", "render it first, with helm template"
    return DefinitionError(problem, fix=fix, file=name, line=line)


def list_items(document: Json) -> list[Json] | None:
    """Return the items of a `List`, or of a typed list such as a `WidgetList`."""
    match document:
        case {"kind": str(kind), "items": list(items)} if kind.endswith("List"):
            return items if kind == "List" or "apiVersion" in document else None
    return None


def item_header(typed_list: JsonObject) -> JsonObject:
    """Return the two fields that the API server leaves out of a typed list's items."""
    kind = typed_list["kind"].removesuffix("List")
    return {"apiVersion": typed_list["apiVersion"], "kind": kind} if kind else {}


def objects_in(documents: list[Json]) -> Iterator[Json]:
    for document in documents:
        items = document if isinstance(document, list) else list_items(document)
        if items and isinstance(document, dict) and (header := item_header(document)):
            items = [header | item if isinstance(item, dict) else item for item in items]
        yield from [document] if items is None else objects_in(items)


def json_documents(text: str) -> list[Json]:
    """Return the documents of `text` if all of it is JSON, and else none."""
    if not text.lstrip().startswith(("{", "[")):
        return []
    decoder = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
    documents, end = [], 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        try:
            document, end = decoder.raw_decode(text, space.end())
        except (ValueError, RecursionError):
            return []  # It may be YAML in flow style. If not, YAML's error gives the line.
        documents.append(document)
    return documents


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("not a JSON number")
    return number


def stamp(file: str) -> Stamp:
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def noting_reads() -> Iterator[dict[str, Stamp]]:
    """Collect the stamp that each file had when it was first read."""
    noted: dict[str, Stamp] = {}
    token = _noted.set(noted)
    try:
        yield noted
    finally:
        _noted.reset(token)
        if (outer := _noted.get()) is not None:
            outer.update(noted | outer)


def note_read(path: Path) -> None:
    if (noted := _noted.get()) is not None:
        file = str(path.absolute())
        noted.setdefault(file, stamp(file))
