"""How a document is laid out, so that new text can look like the old."""

import re

from convsvc.yaml.splice.syntax import Node, line_before


class Layout:
    """The habits of one document, each from its first example there, or else from kubectl."""

    def __init__(self, text: str, root: Node) -> None:
        steps: dict[str, str] = {}
        for node in [root, *(entry.node for entry in root.walk() if entry.key is not None)]:
            kind = "dash" if node.kind == "list" and not node.flow else "step"
            if node.entries and line_before(text, node.entries[0].start).isspace():
                further = node.entries[0].node.indent[len(node.indent) :]
                if kind == "dash" or (further and (node.flow or node is not root)):
                    steps.setdefault(kind, further)
            elif kind == "dash":
                steps.setdefault(kind, "")
            if len(steps) == 2 or (root.flow and (steps or not expanded(text, root))):
                break
        self.step = steps.get("step", "  ")  # how much further in a nested map stands
        self.dash = steps.get("dash", "")  # how much further in than its key a list's dash stands
        self.newline = newline_at(text, root.body)
        first = root.entries[0]
        self.quoted = root.flow and text[first.start] == '"'  # all keys and strings, as in JSON
        # These two are for flow style and JSON.
        self.colon = text[first.key_end : first.node.start] if self.quoted else ": "
        self.comma = "," if self.quoted and first.head_end == first.node.start else ", "

    def lines(self, comments: list[str], indent: str) -> str:
        return "".join(f"{indent}{comment}{self.newline}" for comment in comments)


def newline_at(text: str, index: int) -> str:
    return "\r\n" if text[text.find("\n", index) - 1] == "\r" else "\n"


def expanded(text: str, node: Node) -> bool:
    """Whether a flow collection starts its entries on a line after its bracket."""
    return bool(node.entries) and "\n" in text[node.body : node.entries[0].start]


def shift(text: str, old: str, new: str, *, first: bool = False) -> str:
    """Move lines from the indentation `old` to `new`; the first line only if asked."""
    if old == new:
        return text

    def move(found: re.Match[str]) -> str:
        space = found[0]
        return new + space[len(old) :] if space.startswith(old) else space[: len(new)]

    start = r"(?:\A|(?<=\n))" if first else r"(?<=\n)"
    return re.sub(start + r"(?=[^\r\n])[ \t]*", move, text)
