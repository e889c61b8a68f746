"""Keeping aliases and `<<` merges for as long as they still say the right thing."""

from convsvc.kube.values import ABSENT, Json, same
from convsvc.yaml.splice.matching import NewPart
from convsvc.yaml.splice.syntax import Node, SourceEntry, comments

# The comments of removed entries, and the child that they stood before. None ends the collection.
Member = tuple[list[str], NewPart | None]


class Anchors:
    """The anchors written so far, with their new values. Parts must come in the text's order."""

    def __init__(self) -> None:
        self._values: dict[str, Json] = {}

    def members(self, part: NewPart) -> list[Member]:
        """The children to write, which leaves out the fields that a `<<` still brings."""
        orphans, children = list(part.orphans), []
        merged: dict[str, Json] = {}
        for child in part.children:
            if child.entry and child.entry.merge:
                fields = self._merged(child.entry.node)
                if fields is None or not isinstance(part.value, dict) or fields.keys() - part.value:
                    orphans += [child.entry, *child.entry.node.walk()]
                    continue
                merged |= fields
            children.append(child)
        pending = _placed_comments(orphans)[::-1]
        members: list[Member] = []
        for child in children:
            if not child.entry and child.key in merged and same(merged[child.key], child.value):
                continue
            remarks = []
            while pending and (child.position is None or pending[-1][0] <= child.position):
                remarks.append(pending.pop()[1])
            members.append((remarks, child))
        return [*members, ([comment for _, comment in reversed(pending)], None)]

    def _merged(self, node: Node) -> dict[str, Json] | None:
        """The fields that a `<<` now brings, or None if it no longer names maps."""
        if node.kind != "list":
            value = self._values.get(node.anchor or "") if node.kind == "alias" else node.value
            return value if isinstance(value, dict) else None
        fields: dict[str, Json] = {}
        for entry in node.entries:
            if (more := self._merged(entry.node)) is None:
                return None
            fields = more | fields
        return fields

    def alias(self, part: NewPart) -> str | None:
        """The old alias, if its anchor stands earlier and was converted to the same value."""
        node = part.node
        if node is None or node.kind != "alias":
            return None
        merging = part.key == "<<" or (part.key is None and node.value is part.value)
        anchored = self._values.get(node.anchor or "", ABSENT)
        valid = anchored is not ABSENT and (merging or same(anchored, part.value))
        return f"*{node.anchor}" if valid else None

    def define(self, part: NewPart) -> str:
        """Note that `part` has been written, and return its old anchor, to put before it."""
        for node in (part.node, part.entry.node if part.entry and part.heir else None):
            if node and node.anchor and node.kind != "alias":
                self._values[node.anchor] = part.value
                return f"&{node.anchor} "
        return ""

    def copied(self, root: Node) -> None:
        for node in [root, *(entry.node for entry in root.walk())]:
            if node.anchor:
                self._values[node.anchor] = node.value

    def hoisted(self, part: NewPart) -> list[str]:
        """The comments from inside a collection that has become a scalar, an alias or empty."""
        if part.children and not self.alias(part):
            return []
        return [comment for _, comment in _placed_comments(part.orphans)]


def _placed_comments(entries: list[SourceEntry]) -> list[tuple[int, str]]:
    """The entries' comments in the order of the text, each with about where it stood."""
    placed = []
    for entry in entries:
        found = entry.comments()
        before = len(found) - len(comments(entry.below))
        placed += [(entry.start if i < before else entry.node.end, c) for i, c in enumerate(found)]
    return sorted(placed, key=lambda one: one[0])
