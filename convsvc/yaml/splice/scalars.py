"""Spelling a new key or scalar so that kubectl reads it as what it is."""

import json
import re

from convsvc.kube.values import Json
from convsvc.yaml.codec import dump

# What YAML does not allow as it is, or reads as a line break, and JSON leaves unescaped.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f]")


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
