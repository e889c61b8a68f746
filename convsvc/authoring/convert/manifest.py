"""Converting the objects in a file's text, and writing the result as a stream or a diff."""

import difflib
import json
import re
from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property

from convsvc.authoring.convert.nested import nested_in
from convsvc.authoring.convert.target import ObjectChange, TargetVersion
from convsvc.authoring.files import InputFile
from convsvc.errors import ConversionError, ConvsvcError, DefinitionError
from convsvc.kube.review import read_object
from convsvc.kube.values import ABSENT, Json, JsonObject, same, with_value
from convsvc.plugins.files import (
    decode,
    item_header,
    json_documents,
    list_items,
    objects_in,
    parse_documents,
)
from convsvc.yaml.codec import dump
from convsvc.yaml.splice.document import splice
from convsvc.yaml.splice.syntax import Node, line_start, parse_json, parse_yaml

_STARTS_DOCUMENT = re.compile(r"(?:\s*#[^\n]*\n)*\s*---\s")
_DIRECTIVE = re.compile(r"(?:\s*#[^\n]*\n)*\s*%")


class ConvertedFile:
    def __init__(
        self,
        file: InputFile,
        target: TargetVersion,
        rewrite_patch: Callable[[JsonObject], JsonObject | None] | None = None,
    ) -> None:
        """With `rewrite_patch`, the file holds kustomize patches and not whole objects."""
        self.name, self._target, self._rewrite_patch = file.name, target, rewrite_patch
        self.before = self.after = text = decode(file.data, file.name)
        self.is_json = bool(json_documents(text))
        # A line for each object that was converted: "file:line: Kind name is in VERSION".
        self.changed: list[str] = []
        self.notes: list[str] = []
        # A line for each manifest that stays in another version.
        self.left: list[str] = []
        self.objects: list[ObjectChange] = []
        # The splicer needs line feeds, which a file with classic Mac line ends lacks.
        only_returns = "\r" in text and "\n" not in text
        text = text.replace("\r", "\n") if only_returns else text
        # kubectl adds a missing last line break, which becomes part of a block scalar there.
        ending = "" if text.endswith("\n") else "\r\n" if "\r\n" in text else "\n"
        self._text = text + ending
        self._old = parse_documents(self._text, file.name)
        try:
            self.documents = [self._convert(old, (n,)) for n, old in enumerate(self._old)]
            self._refuse_repeated_keys()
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

    @cached_property
    def _line_ends(self) -> list[int]:
        return [found.start() for found in re.finditer("\n", self._text)]

    def _refuse_repeated_keys(self) -> None:
        """Only the last of a repeated key is read, so converting would drop the others."""
        # A missing `---` hides a whole object, which matters even if nothing else changes.
        may_hide_object = self._text.count("kind") > json.dumps(self._old).count("kind")
        for index, old in enumerate(self._old):
            changed = not same(old, self.documents[index])
            if not (isinstance(old, dict | list) and (changed or may_hide_object)):
                continue
            root = self._roots[index]
            for node in [root, *(entry.node for entry in root.walk())]:
                keyed = [entry for entry in node.entries if entry.key and not entry.merge]
                first = {entry.key: entry for entry in reversed(keyed)}
                repeats = [entry for entry in keyed if first[entry.key] is not entry]
                hides_object = any(entry.key == "kind" for entry in repeats)
                if hides_object or (repeats and changed):
                    entry, line = repeats[0], self._line(first[repeats[0].key].start)
                    problem = f"the key {entry.key} is on line {line} too, and only one is read"
                    fix = "put --- between the two objects" if hides_object else "remove one"
                    raise DefinitionError(
                        problem, fix=fix, file=self.name, line=self._line(entry.start)
                    )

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
        _, end, written = splice(self._text, self._roots[index], self.documents[index])
        # What follows the document can become a part of its last value.
        following = self._roots.get(index + 1)
        stop = line_start(self._text, following.start) if following else len(self._text)
        return same(self._read(written + self._text[end:stop])[:1], [self.documents[index]])

    def _reads_as(self, text: str, documents: list[Json]) -> bool:
        return same(self._read(text), documents)

    def _read(self, text: str) -> list[Json]:
        try:
            return parse_documents(text, self.name)
        except ConvsvcError:
            return []

    def _convert(self, document: Json, path: tuple[int, ...]) -> Json:
        """Convert one document or item. `path` is its index in the file, then in each List."""
        target, result = self._target, document
        if target.converter_of(document):
            result = (
                self._convert_object(document, path) if target.is_outdated(document) else result
            )
            self.objects.append(ObjectChange(document, result))
        elif (items := list_items(document)) is not None:
            return self._convert_list(document, items, path)
        for nested in nested_in(result, target):
            self.left.append(f"{self._place(path)}: {nested}, and was not converted")
        return result

    def _convert_list(self, document: JsonObject, items: list[Json], path: tuple[int, ...]) -> Json:
        """An item of a typed list may leave out the list's apiVersion and kind, and still does."""
        header, results = item_header(document), []
        for number, item in enumerate(items):
            implied = {
                k: v for k, v in header.items() if isinstance(item, dict) and not item.get(k)
            }
            result = self._convert(item | implied if implied else item, (*path, number))
            for key in implied:
                result = with_value(result, (key,), item.get(key, ABSENT))
            results.append(result)
        converter, to = self._target.converter_of(header), self._target.version
        if converter and to in converter.versions:
            document = {**document, "apiVersion": f"{converter.group}/{to}"}
        return {**document, "items": results}

    def _convert_object(self, obj: JsonObject, path: tuple[int, ...]) -> JsonObject:
        place = self._place(path)
        try:
            name = read_object(json.dumps(obj).encode()).name
            if self._rewrite_patch:
                result, notes = self._rewrite_patch(obj), list[str]()
            else:
                result, notes = self._target.convert(obj)
        except ConversionError as error:
            raise ConvsvcError(f"{place}: {error}") from error
        subject = f"{place}: {'a patch of ' if self._rewrite_patch else ''}{name}"
        if result is None:
            self.left.append(f"{subject} is in {obj['apiVersion']}, and was not converted")
            return obj
        self.changed.append(f"{subject} is in {obj['apiVersion']}")
        self.notes += [subject + note for note in notes]
        return result

    def _place(self, path: tuple[int, ...]) -> str:
        node = self._roots[path[0]]
        for index in path[1:]:
            items = [entry.node for entry in node.entries if entry.key == "items"]
            node = items[-1].entries[index].node if items and items[-1].entries else node
        return f"{self.name}:{self._line(node.body)}"

    def _line(self, index: int) -> int:
        return bisect_left(self._line_ends, index) + 1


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
