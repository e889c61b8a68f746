"""Giving a document a new value, with as much of its old text as still applies."""

import re
from collections.abc import Callable

import yaml

from convsvc.kube.values import Json, same
from convsvc.yaml.codec import YamlError, load
from convsvc.yaml.splice.inline import InlineWriter, flow_model, literal
from convsvc.yaml.splice.layout import expanded, newline_at, shift
from convsvc.yaml.splice.matching import NewPart, match
from convsvc.yaml.splice.syntax import Node, comments, line_start, parse_yaml


def rewrite_first_document(text: str, value: Json, write: Callable[[Json], str]) -> str:
    """Return `text`, whose first document must be valid, with `value` as that document.

    In an object, the lines that stay keep their comments. Any other value is given to `write`.
    """
    ends = (e for e in yaml.parse(text, yaml.CBaseLoader) if type(e) is yaml.DocumentEndEvent)
    end = next(ends, None)
    cut = end.start_mark.index if end and end.start_mark else len(text)
    first, rest = text[:cut], text[cut:]
    first += "" if first.endswith("\n") else "\n"
    try:
        if type(old := load(first)) is type(value) is dict:
            (root,) = parse_yaml(first, [old])
            start, stop, written = splice(first, root, value)
            spliced = first[:start] + written + first[stop:]
            if same(load(spliced), value):
                return spliced + rest
    except (YamlError, ValueError, LookupError):
        pass  # The text has a form that splicing cannot follow.
    return write(value).removesuffix("...\n") + rest


def splice(text: str, root: Node, value: Json, *, reuse: bool = True) -> tuple[int, int, str]:
    """The span of the object at `root`, and its new text. Without `reuse`, only comments stay."""
    writer, top = _BlockWriter(text, root), match(root, value, reuse=reuse)
    if root.flow:
        return root.body, root.end, writer.flow(top, root.indent, expanded(text, root))
    return line_start(text, root.body), root.end, writer.block(top, root.entries[0].node.indent)


def _was_embedded(part: NewPart, old: Node) -> bool:
    """Whether `old` is a block of YAML text that becomes `part` by losing its `|`."""
    if old.style != "|" or not part.children or re.search(r"(?m)^(---|\.\.\.|%)", old.value):
        return False
    try:
        # What other fields lent to `part` has comments of its own, which must be written too.
        return same(load(old.value), part.value) and not part.borrows()
    except YamlError:
        return False


class _BlockWriter(InlineWriter):
    def block(self, part: NewPart, indent: str) -> str:
        lines = []
        for remarks, child in self.anchors.members(part):
            lines.append(self.layout.lines(remarks, indent))
            lines.append(self._block_entry(child, part, indent) if child else "")
        return "".join(lines)

    def _block_entry(self, part: NewPart, parent: NewPart, indent: str) -> str:
        entry, node, newline = part.entry, part.node, self.layout.newline
        above = below = beside = ""
        head = "-" if part.key is None else f"{self.key(part, flow=False)}:"
        # Text from inside a flow collection has no lines of its own to copy.
        if entry and not entry.stop:
            above = self.layout.lines(entry.comments(), indent)
            entry = None
        if entry:
            old = entry.node.indent
            newline = newline_at(self.text, entry.start)
            above = shift(entry.above, old, indent, first=True)
            if not (parent.node and parent.node.start <= entry.start <= parent.node.end):
                above = above.lstrip("\r\n")
            if entry.key == part.key:
                head = shift(self.text[entry.start : entry.head_end], old, indent)
            if part.intact and node is entry.node and (entry.key is None) == (part.key is None):
                self.anchors.copied(node)
                rest = shift(self.text[entry.head_end : entry.stop], old, indent)
                return f"{above}{indent}{head}{rest}"
            above += self.layout.lines(entry.between, indent)
            beside, below = entry.beside, shift(entry.below, old, indent, first=True)
        if entry and _was_embedded(part, entry.node):
            body = self.text[entry.node.body : entry.node.end].partition("\n")[2]
            body = shift(body, entry.node.indent, indent, first=True)
            return f"{above}{indent}{head}{beside}{newline}{body}{below}"
        if self.anchors.alias(part) or not part.children or flow_model(part):
            above += self.layout.lines(self.anchors.hoisted(part), indent)
            first, body = self._header_and_lines(part, indent)
            gap = self.text[entry.head_end : entry.node.start] if entry else ""
            gap = gap if gap and not gap.strip(" \t") else " " if first else ""
            if body:  # comments indented under a block scalar would become part of it
                below = self.layout.lines(comments(below), indent)
            return f"{above}{indent}{head}{gap}{first}{beside}{newline}{body}{below}"
        inner = self._inner_indent(part, indent)
        body = self.block(part, inner)
        anchor = self.anchors.define(part).rstrip()
        was_split = entry and node is entry.node and "\n" in self.text[entry.start : node.body]
        if part.key is None and not (anchor or beside.strip() or was_split):
            remarks = re.findall(r"\A(?:[ \t]*(?:#[^\n]*|\r)?\n)*", body)[0]
            above += shift(remarks, inner, indent, first=True)
            return f"{above}{indent}-{body[len(remarks) + len(indent) + 1 :]}{below}"
        return f"{above}{indent}{head}{anchor and ' '}{anchor}{beside}{newline}{body}{below}"

    def _inner_indent(self, part: NewPart, indent: str) -> str:
        node, entry = part.node, part.entry
        in_place = entry and node is entry.node and (entry.key is None) == (part.key is None)
        if node and in_place and node.entries and not node.flow:
            return indent + node.entries[0].node.indent[len(node.indent) :]
        if part.key is None:
            return f"{indent}  "
        return indent + (self.layout.dash if isinstance(part.value, list) else self.layout.step)

    def _header_and_lines(self, part: NewPart, indent: str) -> tuple[str, str]:
        """What stands on the key's line and, for a block scalar, the lines below it."""
        node = part.node
        if node and part.intact and node.style in ("|", ">"):
            header, _, body = self.text[node.start : node.end].partition("\n")
            self.anchors.copied(node)
            header = re.sub(r"\s+#.*", "", header).rstrip()
            return header, shift(body, node.indent, indent, first=True)
        block = literal(part.value, indent + self.layout.step, self.layout.newline)
        if block and not (part.intact or self.anchors.alias(part)):
            return self.anchors.define(part) + block[0], block[1]
        return self.value(part, indent), ""
