"""Where each value, key and comment of a YAML or JSON text stands."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import yaml

from convsvc.kube.values import Json
from convsvc.yaml.codec import load

_ENDS = (yaml.MappingEndEvent, yaml.SequenceEndEvent)
_COMMENT = re.compile(r"(?:^|(?<=[\s,\[{]))#[^\r\n]*")
_SPACE = re.compile(r"(?:\s|#[^\r\n]*)*")
_SPACE_AND_PROPERTIES = re.compile(r"(?:\s|#[^\r\n]*|[&!][^\s,\[\]{}]*)*")
_INDENT = re.compile(r"[ \t]*")
_BESIDE = re.compile(r"[ \t]*(?:#[^\r\n]*)?")
_BLOCK_HEADER = re.compile(r"[|>][-+0-9]*")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[\[\]{}]|[^\s,:\[\]{}"]+')


@dataclass(eq=False)
class Node:
    kind: Literal["scalar", "alias", "map", "list"]
    value: Json
    start: int  # at its anchor or tag, if it has one
    body: int  # after those
    end: int
    indent: str  # of the key or dash that it belongs to
    anchor: str | None = None  # the one it defines, or that an alias names
    flow: bool = False
    style: str = ""  # a scalar's quote or block indicator
    entries: list["SourceEntry"] = field(default_factory=list)

    def walk(self) -> Iterator["SourceEntry"]:
        for entry in self.entries:
            yield entry
            yield from entry.node.walk()


@dataclass(eq=False)
class SourceEntry:
    """A key with its value, or a list item, and the comments around it."""

    key: str | None
    node: Node
    start: int  # at the key or dash
    key_end: int
    head_end: int  # after the colon or dash
    merge: bool = False  # a `<<` key
    stop: int = 0  # in a block, after the last line of `below`
    above: str = ""  # whole lines
    beside: str = ""  # with the space before it
    between: list[str] = field(default_factory=list)  # on lines between the key and a scalar
    below: str = ""  # whole lines, indented further than the key

    def comments(self) -> list[str]:
        """Its own comments, not those of the entries inside it."""
        return [*comments(self.above), *comments(self.beside), *self.between, *comments(self.below)]


def comments(space: str) -> list[str]:
    """The comments in a stretch of text that holds no scalar."""
    return _COMMENT.findall(space)


def line_start(text: str, index: int) -> int:
    return text.rfind("\n", 0, index) + 1


def line_before(text: str, index: int) -> str:
    return text[line_start(text, index) : index]


def _next_line(text: str, index: int) -> int:
    return text.find("\n", index) + 1 or len(text)


class _Lines:
    """Finds a line's start without searching back, which is quadratic in a text of long lines."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._starts = [0, *(found.end() for found in re.finditer("\n", text))]

    def start(self, index: int) -> int:
        return self._starts[bisect_right(self._starts, index) - 1]

    def indent(self, index: int) -> str:
        start = self.start(index)
        return self._text[start : min(index, _after(_INDENT, self._text, start))]


def _after(pattern: re.Pattern[str], text: str, index: int) -> int:
    found = pattern.match(text, index)
    return found.end() if found else index


def parse_yaml(text: str, values: list[Json]) -> list[Node]:
    """The tree of each document that is not empty, given what each of those loads as."""
    parser = _YamlParser(text)
    roots = (event for event in parser.events if isinstance(event, yaml.CollectionStartEvent))
    return [parser.node(event, value, "") for event, value in zip(roots, values, strict=True)]


class _YamlParser:
    def __init__(self, text: str) -> None:
        self.text, self.lines = text, _Lines(text)
        self.events: Iterator[Any] = yaml.parse(text, Loader=yaml.CSafeLoader)

    def node(self, event: Any, value: Json, indent: str, *, merged: bool = False) -> Node:
        start, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, yaml.AliasEvent):
            return Node("alias", value, start, start, end, indent, event.anchor)
        body = _after(_SPACE_AND_PROPERTIES, self.text, start)
        if isinstance(event, yaml.ScalarEvent):
            body, style = min(body, end), event.style or ""
            return Node("scalar", value, start, body, end, indent, event.anchor, style=style)
        is_map = isinstance(event, yaml.MappingStartEvent)
        node = Node("map" if is_map else "list", value, start, body, end, indent, event.anchor)
        node.flow = bool(event.flow_style)
        while type(event := next(self.events)) not in _ENDS:
            entry = self._pair(node, event) if is_map else self._item(node, event, merged)
            if not node.flow:
                self._block_comments(node, entry)
            node.entries.append(entry)
        if node.flow:
            node.end = event.end_mark.index
            self._flow_comments(node)
        else:
            node.body, node.end = node.entries[0].start, node.entries[-1].stop
            node.start = min(node.start, node.body)
        if merged and isinstance(value, dict) and is_map:
            node.value = {e.key: e.node.value for e in node.entries if e.key is not None}
        return node

    def _indent(self, parent: Node, start: int) -> str:
        return self.lines.indent(start) if parent.flow else " " * (start - self.lines.start(start))

    def _pair(self, parent: Node, event: Any) -> SourceEntry:
        start, key_end = event.start_mark.index, event.end_mark.index
        before = start - 1
        while before > 0 and self.text[before] in " \t":
            before -= 1
        if start and self.text[before] == "?":
            start = before
        fields = parent.value if isinstance(parent.value, dict) else {}
        key: str = getattr(event, "value", "")
        plain = not getattr(event, "style", None)
        merge = plain and key == "<<"
        if plain and key and not merge and key not in fields:
            loaded = load(f" {key}: 0")  # such as `on`, which is the key "true"
            key = next(iter(loaded)) if isinstance(loaded, dict) else key
        colon = _after(_SPACE, self.text, key_end)
        head_end = colon + 1 if self.text.startswith(":", colon) else key_end
        value = fields if merge else fields.get(key)
        node = self.node(next(self.events), value, self._indent(parent, start), merged=merge)
        if node.start == node.end:
            node.start = node.body = node.end = head_end
        return SourceEntry(key, node, start, key_end, head_end, merge)

    def _item(self, parent: Node, event: Any, merged: bool) -> SourceEntry:
        start = event.start_mark.index if parent.flow else parent.body
        if parent.entries and not parent.flow:
            start = _after(_SPACE, self.text, parent.entries[-1].stop)
        items = parent.value if isinstance(parent.value, list) else []
        index = len(parent.entries)
        value = parent.value if merged else items[index] if index < len(items) else None
        node = self.node(event, value, self._indent(parent, start), merged=merged)
        return SourceEntry(None, node, start, start, head_end=start if parent.flow else start + 1)

    def _block_comments(self, parent: Node, entry: SourceEntry) -> None:
        text, node = self.text, entry.node
        if parent.entries:
            entry.above = text[parent.entries[-1].stop : line_start(text, entry.start)]
        if node.entries and not node.flow:
            second_line = _next_line(text, entry.head_end)
            if second_line <= node.body:
                head = text[entry.head_end : second_line].rstrip("\r\n")
                entry.beside = re.findall(r"(?:[ \t]+#.*|[ \t]*)$", head)[0]
                lines = text[second_line : line_start(text, node.body)].splitlines(keepends=True)
                node.entries[0].above = "".join(x for x in lines if _SPACE.fullmatch(x))
            last = node.end
        else:
            entry.between = comments(text[entry.head_end : node.body])
            beside = node.end
            if node.style in ("|", ">"):
                beside = _after(_BLOCK_HEADER, text, node.body)
                if "+" not in text[node.body : beside]:
                    # The blank lines that follow are not part of the value.
                    written = text[node.body : node.end].rstrip()
                    node.end = _next_line(text, node.body + len(written))
                last = node.end = line_start(text, node.end)
            else:
                last = _next_line(text, node.end)
            entry.beside = text[beside : _after(_BESIDE, text, beside)]
        deeper = re.compile(rf"(?:(?:[ \t]*\r?\n)*{node.indent} +#[^\n]*\n)*")
        entry.stop = _after(deeper, text, last)
        entry.below = text[last : entry.stop]

    def _flow_comments(self, node: Node) -> None:
        """A comment belongs to the entry that ends on its line, or else to the next one."""
        previous = None
        for entry in [*node.entries, None] if node.entries else []:
            start = previous.node.end if previous else node.body
            space = self.text[start : entry.start if entry else node.end]
            found = comments(space)
            if previous and comments(space.partition("\n")[0]):
                previous.beside = f" {found.pop(0)}"
            lines = "".join(f"{comment}\n" for comment in found)
            if entry:
                entry.above = lines
                entry.between = comments(self.text[entry.head_end : entry.node.body])
            elif previous:
                previous.below = lines
            previous = entry


def parse_json(text: str) -> list[Node]:
    """The tree of each top-level value of a text that is known to be well-formed JSON."""
    tokens = _JSON_TOKEN.finditer(text)
    indent_at = _Lines(text).indent

    def read(token: re.Match[str], indent: str) -> Node:
        start = token.start()
        if token[0] not in ("{", "["):
            return Node("scalar", json.loads(token[0]), start, start, token.end(), indent)
        is_map = token[0] == "{"
        entries = []
        while (token := next(tokens))[0] not in ("}", "]"):
            at = token.start()
            if is_map:
                colon = text.index(":", token.end())
                child = read(next(tokens), indent_at(at))
                entries.append(SourceEntry(json.loads(token[0]), child, at, token.end(), colon + 1))
            else:
                entries.append(SourceEntry(None, read(token, indent_at(at)), at, at, at))
        items = [entry.node.value for entry in entries]
        node = Node("list", items, start, start, token.end(), indent, flow=True, entries=entries)
        if is_map:
            node.kind, node.value = "map", {entry.key: entry.node.value for entry in entries}
        return node

    return [read(token, indent_at(token.start())) for token in tokens]
