"""How a document is laid out, so that new text can look like the old."""

import re
from dataclasses import dataclass

from convsvc.yaml.splice.syntax import Node, line_start


@dataclass(frozen=True)
class Layout:
    """The habits of one document."""

    newline: str
    step: str  # how much further in a nested map stands
    dash: str  # how much further in than its key a list's dash stands
    colon: str  # in flow style and JSON
    comma: str
    quoted: bool  # keys and strings all have double quotes, as in JSON

    @classmethod
    def of(cls, text: str, root: Node) -> "Layout":
        """Take each habit from its first example in the document, or else from kubectl."""
        steps: dict[str, str] = {}
        for node in [root, *(entry.node for entry in root.walk() if entry.key is not None)]:
            if (
                node.entries
                and text[line_start(text, node.entries[0].start) : node.entries[0].start].isspace()
            ):
                further = node.entries[0].node.indent[len(node.indent) :]
                kind = "dash" if node.kind == "list" and not node.flow else "step"
                if kind == "dash" or (further and (node.flow or node is not root)):
                    steps.setdefault(kind, further)
            elif node.kind == "list" and not node.flow:
                steps.setdefault("dash", "")
            if len(steps) == 2 or (root.flow and (steps or not expanded(text, root))):
                break
        first = root.entries[0]
        quoted = root.flow and text[first.start] == '"'
        tight = quoted and first.head_end == first.node.start
        return cls(
            newline=newline_at(text, root.body),
            step=steps.get("step", "  "),
            dash=steps.get("dash", ""),
            colon=text[first.key_end : first.node.start] if quoted else ": ",
            comma="," if tight else ", ",
            quoted=quoted,
        )

    def lines(self, comments: list[str], indent: str) -> str:
        """Comments, each on a line of its own."""
        return "".join(f"{indent}{comment}{self.newline}" for comment in comments)


def newline_at(text: str, index: int) -> str:
    """How the line that holds `index` ends."""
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
