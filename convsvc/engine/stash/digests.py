"""Short digests of values, which tell items apart without copying them. They are stored."""

from binascii import b2a_base64
from collections.abc import Sequence
from hashlib import blake2b

from convsvc.engine.schema import UNKNOWN, Schema, child_schema, default_of, item_schema, known_at
from convsvc.kube.paths import Path
from convsvc.kube.values import ABSENT, Json, same, value_at

# Characters of a digest. Items must not collide in any list; a leaf is one vote among several.
ITEM, LEAF = 12, 4


def _digest(text: str, width: int) -> str:
    data = blake2b(text.encode(), digest_size=width * 3 // 4).digest()
    return b2a_base64(data, newline=False).decode()


def cut(digests: str, width: int) -> list[str]:
    """Take apart digests that were joined."""
    return [digests[start : start + width] for start in range(0, len(digests), width)]


def _flatten(value: Json, schema: Schema, path: str, found: list[str]) -> list[str]:
    """List the leaves of a value, but for the nulls and defaults that an API server may change."""
    if type(value) is dict:
        count = len(found)
        for key, child in value.items():
            below = child_schema(schema, key) or UNKNOWN
            if child is None and (below is UNKNOWN or not below.get("nullable")):
                continue
            if "default" not in below or not same(child, default_of(below)):
                _flatten(child, below, f"{path}/{key}", found)
        if len(found) == count and path:
            found.append(f"{path}={{}}")
    elif type(value) is list and value:
        for index, child in enumerate(value):
            _flatten(child, item_schema(schema), f"{path}/\0{index}\0", found)
    else:
        whole = type(value) is float and value.is_integer()
        found.append(f"{path}={int(value) if whole else value!a}")
    return found


def digest(value: Json) -> str:
    """Return a short digest of a value."""
    return _digest("\n".join(sorted(_flatten(value, UNKNOWN, "", []))), LEAF)


class Print:
    """The digests of one item: of all its content, and of each leaf."""

    __slots__ = ("content", "leaves")

    def __init__(self, item: Json, schema: Schema) -> None:
        texts = sorted(_flatten(item, schema, "", []))
        self.content = _digest("\n".join(texts), ITEM)
        # Without indexes, or an insert into an inner list would change most leaves.
        self.leaves = {_digest("".join(text.split("\0")[::2]), LEAF) for text in texts}


def key_digest(item: Json, key: Sequence[Path], schema: Schema) -> str:
    """Digest an item's key, or return "" if it has none, or only part of one."""
    parts: list[str] = []
    for path in key:
        value = value_at(item, path)
        if value is ABSENT or value is None:
            value = default_of(known_at(schema, path))
        if value is ABSENT:
            return ""
        parts += sorted(_flatten(value, UNKNOWN, "", []))
    return _digest("\n".join(parts), ITEM) if parts else ""
