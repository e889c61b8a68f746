"""Short digests that tell values apart. Stashes store them, so they must never change."""

from binascii import b2a_base64
from collections.abc import Sequence
from hashlib import blake2b

from convsvc.kube.paths import Keys
from convsvc.kube.pruning import default_of
from convsvc.kube.schema import UNKNOWN, Schema
from convsvc.kube.values import ABSENT, INT64_MAX, Json, same, value_at

# Characters in the digest of an item or its key, which must not collide in any list.
ITEM = 12
# Characters in the digest of a leaf, which is a scalar with its path. A match weighs several.
LEAF = 4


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
            below = schema.field(key) or UNKNOWN
            if child is None and (below is UNKNOWN or not below.nullable):
                continue
            if below.default is ABSENT or not same(child, default_of(below)):
                _flatten(child, below, f"{path}/{key}", found)
        if len(found) == count and path:
            found.append(f"{path}={{}}")
    elif type(value) is list and value:
        for index, child in enumerate(value):
            _flatten(child, schema.items, f"{path}/\0{index}\0", found)
    else:
        if type(value) is int and INT64_MAX < abs(value) < 1e21:  # The API server holds a float.
            value = float(value)
        whole = type(value) is float and value.is_integer()
        found.append(f"{path}={int(value) if whole else value!a}")
    return found


def digest(value: Json) -> str:
    """Return a short digest of a value, or "" for ABSENT."""
    if value is ABSENT:
        return ""
    return _digest("\n".join(sorted(_flatten(value, UNKNOWN, "", []))), LEAF)


class Fingerprint:
    """The digests of one item: of all its content, and of each leaf."""

    __slots__ = ("content", "leaves")

    def __init__(self, item: Json, schema: Schema) -> None:
        texts = sorted(_flatten(item, schema, "", []))
        self.content = _digest("\n".join(texts), ITEM)
        # Without indexes, or an insert into an inner list would change most leaves.
        self.leaves = {_digest("".join(text.split("\0")[::2]), LEAF) for text in texts}


def scalar_leaves(item: Json, schema: Schema) -> set[str]:
    """Return the leaves of those fields of an item that are no list or object."""
    fields = item.items() if type(item) is dict else ()
    return Fingerprint({k: v for k, v in fields if type(v) not in (list, dict)}, schema).leaves


def key_digest(item: Json, key: Sequence[Keys], schema: Schema) -> str:
    """Digest an item's key, or return "" if it has none, or only part of one."""
    parts: list[str] = []
    for path in key:
        value = value_at(item, path)
        if type(value) is str:  # The usual key. This is what `_flatten` gives, only sooner.
            parts.append(f"={value!a}")
            continue
        if value is ABSENT or value is None:
            value = default_of(schema.known_at(path))
        if value is ABSENT:
            return ""
        parts += sorted(_flatten(value, UNKNOWN, "", []))
    return _digest("\n".join(parts), ITEM) if parts else ""
