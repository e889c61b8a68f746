"""Converting the objects in a file's text, and writing the result as a stream or a diff."""

import difflib
import json
import re
from functools import cached_property

from convsvc.authoring.convert.target import TargetVersion
from convsvc.authoring.files import InputFile
from convsvc.errors import ConversionError, ConvsvcError
from convsvc.kube.values import Json, same
from convsvc.plugins.files import decode, json_documents, list_items, objects_in, parse_documents
from convsvc.yaml.codec import dump
from convsvc.yaml.splice.document import splice
from convsvc.yaml.splice.syntax import Node, parse_json, parse_yaml

_STARTS_DOCUMENT = re.compile(r"(?:\s*#[^\n]*\n)*\s*---\s")
_DIRECTIVE = re.compile(r"(?:\s*#[^\n]*\n)*\s*%")


class ConvertedFile:
    def __init__(self, file: InputFile, target: TargetVersion) -> None:
        self.name, self._target = file.name, target
        self.before = self.after = text = decode(file.data, file.name)
        self.is_json = bool(json_documents(text))
        # A line for each object that was converted: "file:line: Kind name is in VERSION".
        self.changed: list[str] = []
        self.notes: list[str] = []
        # The splicer needs line feeds, which a file with classic Mac line ends lacks.
        only_returns = "\r" in text and "\n" not in text
        text = text.replace("\r", "\n") if only_returns else text
        # kubectl adds a missing last line break, which becomes part of a block scalar there.
        ending = "" if text.endswith("\n") else "\r\n" if "\r\n" in text else "\n"
        self._text = text + ending
        self._old = parse_documents(self._text, file.name)
        try:
            self.documents = [self._convert(old, (n,)) for n, old in enumerate(self._old)]
            if not same(self._old, self.documents):
                text = self._rewritten().removesuffix(ending)
                self.after = text.replace("\n", "\r") if only_returns else text
        except RecursionError:
            raise ConvsvcError(f"{file.name}: it nests too deeply to be rewritten") from None

    @cached_property
    def _roots(self) -> dict[int, Node]:
        """The syntax tree of each document, which is built only if something changes or fails."""
        if self.is_json:
            return dict(enumerate(parse_json(self._text)))
        values = {n: old for n, old in enumerate(self._old) if isinstance(old, dict | list)}
        return dict(zip(values, parse_yaml(self._text, list(values.values())), strict=True))

    def _rewritten(self) -> str:
        changed = [n for n, old in enumerate(self._old) if not same(old, self.documents[n])]
        text = self._splice(changed, [])
        if not self._reads_as(text, self.documents):
            afresh = [index for index in changed if not self._can_splice(index)]
            note = "written afresh, as its layout could not be kept"
            self.notes += [f"{self._place((index,))}: {note}" for index in afresh]
            if not self._reads_as(text := self._splice(changed, afresh), self.documents):
                problem = f"{self.name}: its layout cannot be rewritten safely"
                raise ConvsvcError(problem, fix="reformat it first")
        # Read the documents again, so that `-o json` prints fields in the order of the text.
        self.documents = parse_documents(text, self.name)
        return text

    def _splice(self, indexes: list[int], afresh: list[int]) -> str:
        pieces, done = [], 0
        for index in indexes:
            root, value = self._roots[index], self.documents[index]
            start, end, written = splice(self._text, root, value, reuse=index not in afresh)
            pieces += [self._text[done:start], written]
            done = end
        return "".join(pieces) + self._text[done:]

    def _can_splice(self, index: int) -> bool:
        expected = [*self._old[:index], self.documents[index], *self._old[index + 1 :]]
        return self._reads_as(self._splice([index], []), expected)

    def _reads_as(self, text: str, documents: list[Json]) -> bool:
        try:
            return same(parse_documents(text, self.name), documents)
        except ConvsvcError:
            return False

    def _convert(self, document: Json, path: tuple[int, ...]) -> Json:
        """Convert one document or item. `path` is its index in the file, then in each List."""
        if not isinstance(document, dict):
            return document
        if (items := list_items(document)) is not None:
            items = [self._convert(item, (*path, n)) for n, item in enumerate(items)]
            return {**document, "apiVersion": self._target.list_version(document), "items": items}
        try:
            converted = self._target.convert(document)
        except ConversionError as error:
            raise ConvsvcError(f"{self._place(path)}: {error}") from error
        if converted is None:
            return document
        result, label, notes = converted
        subject = f"{self._place(path)}: {label}"
        self.changed.append(f"{subject} is in {document['apiVersion']}")
        self.notes += [subject + note for note in notes]
        return result

    def _place(self, path: tuple[int, ...]) -> str:
        node = self._roots[path[0]]
        for index in path[1:]:
            items = [entry.node for entry in node.entries if entry.key == "items"]
            node = items[-1].entries[index].node if items and items[-1].entries else node
        line = self._text.count("\n", 0, node.body) + 1
        return f"{self.name}:{line}"


def as_stream(results: list[ConvertedFile], output: str | None) -> str:
    """Return all files as one stream for kubectl, in the format asked for or else their own."""
    if output == "json" or (output is None and all(result.is_json for result in results)):
        documents = [document for result in results for document in result.documents]
        if len(results) == 1 and results[0].is_json and (not output or len(documents) == 1):
            return results[0].after
        # Several documents become one `List`, as kubectl prints them.
        listed = {"apiVersion": "v1", "kind": "List", "items": list(objects_in(documents))}
        whole = documents[0] if len(documents) == 1 else listed
        return json.dumps(whole, indent=4, ensure_ascii=False) + "\n"
    pieces: list[str] = []
    for result in results:
        text = "---\n".join(map(dump, result.documents)) if result.is_json else result.after
        if not text:
            continue
        if pieces:
            pieces.append("" if pieces[-1].endswith("\n") else "\n")
            if not _STARTS_DOCUMENT.match(text):
                pieces.append("...\n" if _DIRECTIVE.match(text) else "---\n")
        pieces.append(text)
    return "".join(pieces)


def as_diff(result: ConvertedFile) -> str:
    """Return a unified diff that `patch -p0` can apply."""
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (result.before, result.after))
    lines = difflib.unified_diff(before, after, result.name, result.name)
    no_line_end = "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + no_line_end for line in lines)
