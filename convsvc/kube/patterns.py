"""A schema's `pattern`, which is in Go's syntax (RE2): matching text, and making up text."""

import re
import string
from collections.abc import Iterator
from functools import cache
from random import Random
from typing import Any

import re2  # type: ignore[import-untyped]

try:  # Python has no public parser for patterns. Without this one, only fixed strings are tried.
    from re import _parser  # type: ignore[attr-defined]
except ImportError:
    _parser = None

# The parts of a pattern that Python's parser may read differently from Go's.
_GO_SYNTAX = re.compile(
    r"""\\Q(?P<quoted>.*?)(?:\\E|\Z)
    | (?P<flags>\(\?[imsU-]+\))
    | (?P<group>\(\?(?:P?<\w+>|[imsU-]+:))
    | \[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]   # a class in brackets
    | \\(?:[pPx]\{[^}]*\}|[pP]\w|x\w\w|.)     # an escape""",
    re.VERBOSE | re.DOTALL,
)
_CHARACTERS = string.ascii_letters + string.digits + string.punctuation + " "
# For a class that allows none of the characters above.
_RARE_CHARACTERS = "\t\néÉλж中"
# Repeats beyond the minimum. Short text is easier to read in a finding, and keeps numbers in range.
_EXTRA_REPEATS = 3


@cache
def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern.encode(errors="replace"), options)
    except re2.error:
        return None


def matches(pattern: str, text: str) -> bool:
    """Tell whether `text` has a match. A malformed pattern, which no cluster has, matches all."""
    compiled = _compiled(pattern)
    return compiled is None or compiled.search(text.encode(errors="replace")) is not None


def text_for(pattern: str, rng: Random) -> str:
    return "".join(_characters(_parsed(pattern), rng))


@cache
def _parsed(pattern: str) -> Any:
    try:
        return _parser.parse(_GO_SYNTAX.sub(_in_python, pattern)) if _parser else ()
    except (re.error, OverflowError):
        return ()


def _in_python(part: re.Match[str]) -> str:
    """Rewrite a class or an escape as a plain list of the characters that RE2 says it matches."""
    if part.lastgroup:
        return {"flags": "", "group": "("}.get(part.lastgroup, re.escape(part["quoted"] or ""))
    for characters in (_CHARACTERS, _RARE_CHARACTERS):
        if allowed := "".join(one for one in characters if matches(f"^{part[0]}$", one)):
            return f"[{re.escape(allowed)}]"
    return "()"  # An anchor such as `\z`.


def _characters(nodes: Any, rng: Random) -> Iterator[str]:
    for operator, argument in nodes:
        match str(operator):
            case "LITERAL":
                yield chr(argument)
            case "ANY":
                yield rng.choice(string.ascii_lowercase)
            case "IN":
                yield from _characters([rng.choice(argument)], rng)
            case "BRANCH":
                yield from _characters(rng.choice(argument[1]), rng)
            case "SUBPATTERN":
                yield from _characters(argument[-1], rng)
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, inner = argument
                for _ in range(rng.randint(least, min(most, least + _EXTRA_REPEATS))):
                    yield from _characters(inner, rng)
