"""Converting the objects in one file's text."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from convsvc.authoring.convert.target import TargetVersion
from convsvc.errors import ConversionError, ConvsvcError
from convsvc.kube.values import Json, same
from convsvc.plugins.files import is_json, list_items, objects_in, parse_documents
from convsvc.yaml.splice.splice import splice
from convsvc.yaml.splice.syntax import Node, parse_json, parse_yaml


@dataclass
class ConvertedFile:
    """A file's text before and after."""

    name: str
    before: str
    after: str
    documents: list[Json]
    is_json: bool
    # How many of its objects have a converter.
    known: int = 0
    # A line for each object that was converted: "file:line: Kind name is in VERSION".
    changed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def convert_text(
    text: str, name: str, target: TargetVersion, explain: Callable[[str], None] | None = None
) -> ConvertedFile:
    """Convert every object in `text` that `target` has a converter for; errors cite `name`."""
    try:
        return _Rewrite(text, name, target, explain).convert()
    except RecursionError:
        raise ConvsvcError(f"{name}: it nests too deeply to be rewritten") from None


class _Rewrite:
    """Converts the objects in one file, and splices the results into its text."""

    def __init__(
        self, text: str, name: str, target: TargetVersion, explain: Callable[[str], None] | None
    ) -> None:
        self.target = target
        self.explain = explain
        self.result = ConvertedFile(name, text, text, [], is_json(text))
        # Lines that end in a lone carriage return.
        self.only_returns = "\r" in text and "\n" not in text
        text = text.replace("\r", "\n") if self.only_returns else text
        # kubectl adds a missing last line break, which becomes part of a block scalar there.
        self.ending = "" if text.endswith("\n") else "\r\n" if "\r\n" in text else "\n"
        self.text = text + self.ending
        self.old = parse_documents(self.text, name)

    @cached_property
    def roots(self) -> list[Node | None]:
        """The tree of each document, read only if something changes or fails."""
        if self.result.is_json:
            return list(parse_json(self.text))
        trees = iter(parse_yaml(self.text, [d for d in self.old if isinstance(d, dict | list)]))
        return [next(trees) if isinstance(d, dict | list) else None for d in self.old]

    def convert(self) -> ConvertedFile:
        result = self.result
        result.documents = [self._convert(old, (index,)) for index, old in enumerate(self.old)]
        changed = [i for i, old in enumerate(self.old) if not same(old, result.documents[i])]
        if not changed:
            return result
        text = self._splice(changed, set())
        if not self._reads_as(text, result.documents):
            afresh = {index for index in changed if not self._can_splice(index)}
            text = self._splice(changed, afresh)
            result.notes += [
                f"{self._place((index,))}: written afresh, as its layout could not be kept"
                for index in sorted(afresh)
            ]
            if not self._reads_as(text, result.documents):
                raise ConvsvcError(
                    f"{result.name}: its layout cannot be rewritten safely",
                    fix="convert it with -o json, or reformat it first",
                )
        # Read the documents again, so that `-o json` prints fields in the order of the text.
        result.documents = parse_documents(text, result.name)
        text = text.removesuffix(self.ending)
        result.after = text.replace("\n", "\r") if self.only_returns else text
        return result

    def _splice(self, indexes: list[int], afresh: set[int]) -> str:
        pieces, done = [], 0
        for index in indexes:
            root = self.roots[index]
            assert root is not None
            value = self.result.documents[index]
            start, end, written = splice(self.text, root, value, reuse=index not in afresh)
            pieces += [self.text[done:start], written]
            done = end
        return "".join(pieces) + self.text[done:]

    def _can_splice(self, index: int) -> bool:
        expected = [*self.old[:index], self.result.documents[index], *self.old[index + 1 :]]
        return self._reads_as(self._splice([index], set()), expected)

    def _reads_as(self, text: str, documents: list[Json]) -> bool:
        try:
            return same(parse_documents(text, self.result.name), documents)
        except ConvsvcError:
            return False

    def _convert(self, document: Json, path: tuple[int, ...]) -> Json:
        """Convert one document or item. `path` is its index in the file, then in each List."""
        if not isinstance(document, dict):
            return document
        items = list_items(document)
        if items is not None:
            converted = [self._convert(item, (*path, i)) for i, item in enumerate(items)]
            return {
                **document,
                "apiVersion": self.target.list_version(document),
                "items": converted,
            }
        try:
            outcome = self.target.convert(document, explain=self.explain is not None)
        except ConversionError as error:
            raise ConvsvcError(f"{self._place(path)}: {error}") from error
        if outcome is None:
            return document
        self.result.known += 1
        if outcome.obj is not document:
            subject = f"{self._place(path)}: {outcome.label}"
            self.result.changed.append(f"{subject} is in {document['apiVersion']}")
            self.result.notes += [f"{subject} {note}" for note in outcome.notes]
            if self.explain:
                self.explain("\n".join([subject, *outcome.explanation]))
        return outcome.obj

    def _place(self, path: tuple[int, ...]) -> str:
        node = self.roots[path[0]]
        assert node is not None
        for index in path[1:]:
            items = [entry.node for entry in node.entries if entry.key == "items"]
            node = items[-1].entries[index].node if items and items[-1].entries else node
        line = self.text.count("\n", 0, node.body) + 1
        return f"{self.result.name}:{line}"


def as_json(documents: list[Json]) -> str:
    """Return one document as itself, and several as one `List`, as kubectl prints them."""
    whole: Json = {"apiVersion": "v1", "kind": "List", "items": list(objects_in(documents))}
    return (
        json.dumps(documents[0] if len(documents) == 1 else whole, indent=4, ensure_ascii=False)
        + "\n"
    )
