"""Reading the YAML and JSON files that people write."""

import codecs
import json
import math
import re
from pathlib import Path

from convsvc import yaml
from convsvc.errors import DefinitionError
from convsvc.kube.values import Json
from convsvc.plugins.reads import note_read

_SPACE = re.compile(r"\s*")
_TEMPLATE = re.compile(r"""[^#"']*\{\{""")


def read_text(path: Path) -> str:
    """Return the text of a UTF-8 file, or of a UTF-16 one as PowerShell writes them."""
    note_read(path)
    try:
        return decode(path.read_bytes(), str(path))
    except OSError as error:
        raise DefinitionError(f"cannot read it: {error.strerror}", file=str(path)) from error


def encoding_of(data: bytes) -> str:
    """Return the codec that reads `data`, and writes it again with a byte order mark if any."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"


def decode(data: bytes, name: str) -> str:
    """Return `data` as text, without its byte order mark; errors cite `name`."""
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DefinitionError("it is not UTF-8; save it as UTF-8", file=name, line=line) from None


def read_documents(path: Path) -> list[Json]:
    """Return the documents of a YAML or JSON file, but the empty ones."""
    return parse_documents(read_text(path), str(path))


def parse_documents(text: str, name: str) -> list[Json]:
    """Return the documents of YAML or JSON text, but the empty ones; errors cite `name`."""
    # JSON is not quite YAML: it has surrogate pairs, and documents with no `---` between them.
    if documents := _json_documents(text):
        return documents
    try:
        return yaml.load_all(text)
    except yaml.YamlError as error:
        raise in_file(error, text, name) from error


def in_file(error: yaml.YamlError, text: str, name: str) -> DefinitionError:
    """Return `error` with the file's name, and with the real cause if `text` is a template."""
    for number, line in enumerate(text.split("\n"), 1):
        if _TEMPLATE.match(line) and (number == error.line or line.lstrip().startswith("{{")):
            problem = (
                "it is a template ({{ ... }}), not YAML; render it first, as helm template does"
            )
            return DefinitionError(problem, file=name, line=number)
    return DefinitionError(error.problem, file=name, line=error.line)


def is_json(text: str) -> bool:
    """Whether `text` is one or more JSON documents."""
    return bool(_json_documents(text))


def _json_documents(text: str) -> list[Json]:
    if not text.lstrip().startswith(("{", "[")):
        return []
    decoder = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
    documents, end = [], 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        try:
            document, end = decoder.raw_decode(text, space.end())
        except (ValueError, RecursionError):
            return []  # YAML's flow style starts the same way, and its error has the line.
        documents.append(document)
    return documents


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("not a JSON number")
    return number
