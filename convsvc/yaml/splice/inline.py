"""Writing scalars, flow collections and JSON."""

import json
import re

from convsvc.kube.values import Json
from convsvc.yaml.codec import dump
from convsvc.yaml.splice.anchors import Anchors, Member
from convsvc.yaml.splice.layout import Layout, expanded, shift
from convsvc.yaml.splice.matching import NewPart
from convsvc.yaml.splice.syntax import Node, comments

# What YAML does not allow as it is, or reads as a line break, and JSON leaves unescaped.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f]")


def flow_model(part: NewPart) -> Node | None:
    """The flow collection whose look a collection should take, if any."""
    node = part.node or (part.entry.node if part.entry else None)
    if node is None and len(part.children) == 1:
        node = part.children[0].node
    return node if node and node.flow and node.entries else None


class InlineWriter:
    """Writes the values that start on the line of their key."""

    def __init__(self, text: str, root: Node) -> None:
        self.text, self.layout, self.anchors = text, Layout(text, root), Anchors()

    def value(self, part: NewPart, indent: str, *, flow: bool = False, spread: bool = False) -> str:
        """A scalar, an alias or a flow collection, on a line that is indented by `indent`."""
        node = part.node
        if alias := self.anchors.alias(part):
            return alias
        if node and part.intact and self._copies_inline(node, flow):
            self.anchors.copied(node)
            return shift(self.text[node.start : node.end], node.indent, indent)
        if isinstance(part.value, dict | list):
            written = self.flow(part, indent, spread)
        else:
            quote = node.style if node and node.style in ("'", '"') else ""
            written = spell(part.value, quote='"' if self.layout.quoted else quote, flow=flow)
        return self.anchors.define(part) + written

    def _copies_inline(self, node: Node, flow: bool) -> bool:
        if node.kind != "scalar":
            return node.flow and self.text[node.body] in "[{"
        written = self.text[node.body : node.end]
        if flow and not node.style and not self.layout.quoted:
            return bool(written) and not re.search(r"[,\[\]{}]", written)
        return node.style not in ("|", ">")

    def flow(self, part: NewPart, indent: str, spread: bool) -> str:
        """A collection in brackets. With `spread`, a new one has a line for each entry."""
        node, members = part.node, self.anchors.members(part)
        children = [child for _, child in members if child]
        hoisted = any(remarks or (c and self.anchors.hoisted(c)) for remarks, c in members)
        opening, closing = "{}" if isinstance(part.value, dict) else "[]"
        if not children:
            return opening + closing
        # The map in `[a: 1]` has no brackets of its own.
        bracketed = node and node.flow and self.text[node.body] == opening
        if node and bracketed and not hoisted and [c.entry for c in children] == node.entries:
            return self._flow_in_place(node, children, indent)
        model = flow_model(part)
        remarked = hoisted or any(child.entry and child.entry.comments() for child in children)
        if remarked or (expanded(self.text, model) if model else spread):
            ending = self.text[model.entries[-1].node.end : model.end].lstrip() if model else ""
            lines = self._flow_lines(members, indent + self.layout.step, ending.startswith(","))
            return opening + self.layout.newline + lines + indent + closing
        pad = " " if model and self.text.startswith(("{ ", "[ "), model.body) else ""
        entries = [self._flow_entry(child, indent, False) for child in children]
        return opening + pad + self.layout.comma.join(entries) + pad + closing

    def _flow_lines(self, members: list[Member], indent: str, last_comma: bool) -> str:
        lines, last, newline = [], members[-2][1], self.layout.newline
        for remarks, child in members:
            lines.append(self.layout.lines(remarks, indent))
            if child is None:
                continue
            entry = child.entry
            above = [*comments(entry.above), *entry.between] if entry else []
            lines.append(self.layout.lines(above + self.anchors.hoisted(child), indent))
            comma = "," if last_comma or child is not last else ""
            beside = entry.beside.rstrip() if entry else ""
            lines += [indent, self._flow_entry(child, indent, True), comma, beside, newline]
            lines.append(self.layout.lines(comments(entry.below) if entry else [], indent))
        return "".join(lines)

    def _flow_in_place(self, node: Node, children: list[NewPart], indent: str) -> str:
        """The same entries in the same order: all that stands between them stays."""
        pieces, done = [], node.body
        for child, entry in zip(children, node.entries, strict=True):
            pieces.append(shift(self.text[done : entry.start], node.indent, indent))
            if child.key is not None:
                colon = shift(self.text[entry.key_end : entry.node.start], node.indent, indent)
                pieces += [self.key(child, flow=True), colon if ":" in colon else ": "]
            inner = shift(f"{entry.node.indent}.", node.indent, indent, first=True)[:-1]
            pieces.append(self.value(child, inner, flow=True, spread=expanded(self.text, node)))
            done = entry.node.end
        return "".join(pieces) + shift(self.text[done : node.end], node.indent, indent)

    def _flow_entry(self, part: NewPart, indent: str, spread: bool) -> str:
        key = "" if part.key is None else self.key(part, flow=True) + self.layout.colon
        return key + self.value(part, indent, flow=True, spread=spread)

    def key(self, part: NewPart, *, flow: bool) -> str:
        entry = part.entry
        old = self.text[entry.start : entry.key_end] if entry else ""
        if entry and entry.key == part.key:
            return old
        quote = '"' if self.layout.quoted else old[:1] if old[:1] in ("'", '"') else ""
        return spell(part.key, quote=quote, flow=flow)


def spell(value: Json, *, quote: str = "", flow: bool = False) -> str:
    """One line for a scalar, in the `quote` asked for where that can hold it."""
    quoted = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return quoted
    if quote == '"' or not value.isprintable():
        return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", quoted)
    breaks_flow = flow and re.search(r"[,\[\]{}:?]", value)
    if not (quote or breaks_flow) and dump([value]).strip() == f"- {value}":
        return value
    if quote == "'" or '"' in value:
        return "'" + value.replace("'", "''") + "'"
    return quoted


def literal(value: Json, indent: str, newline: str) -> tuple[str, str] | None:
    """The header and the lines of a `|` block, for text of several lines that one can hold."""
    if not isinstance(value, str) or "\n" not in value or value[0].isspace():
        return None
    if value.endswith("\n\n") or _CONTROL.search(value) or _UNPRINTABLE.search(value):
        return None
    lines = value.removesuffix("\n").split("\n")
    body = "".join(f"{indent}{line}{newline}" if line else newline for line in lines)
    return "|" if value.endswith("\n") else "|-", body
