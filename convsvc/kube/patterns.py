"""A schema's `pattern`, which is Go's dialect: testing text against it, and making such text."""

import re
import string
import warnings
from functools import cache
from random import Random
from re import _parser  # type: ignore[attr-defined]  # Python has no public parser for patterns.
from typing import Any

_DIALECT = {
    r"\z": r"\Z",
    "[:alpha:]": "A-Za-z",
    "[:alnum:]": "A-Za-z0-9",
    "[:digit:]": "0-9",
    "[:xdigit:]": "0-9A-Fa-f",
    "[:lower:]": "a-z",
    "[:upper:]": "A-Z",
    "[:space:]": r"\s",
    "[:word:]": r"\w",
}
_CHARACTERS = string.ascii_letters + string.digits + string.punctuation + " "
_CATEGORIES = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"\s"}
# Short text is easier to read in a finding, and keeps numbers in range.
_EXTRA_REPEATS = 3


@cache
def _parsed(pattern: str) -> tuple[re.Pattern[str], Any] | None:
    for go, python in _DIALECT.items():
        pattern = pattern.replace(go, python)
    with warnings.catch_warnings(action="ignore"):
        try:
            return re.compile(pattern, re.ASCII), _parser.parse(pattern)
        except (re.error, OverflowError):
            return None


def matches(pattern: str, text: str) -> bool:
    """Whether `text` matches. A pattern that Python cannot read is given the benefit of doubt."""
    parsed = _parsed(pattern)
    if parsed is None:
        return True
    # Go's `$` does not match before a last line break.
    return bool(parsed[0].search(text)) and not (pattern.endswith("$") and text.endswith("\n"))


def text_for(pattern: str, rng: Random) -> str:
    """Return text that is likely to match `pattern`."""
    parsed = _parsed(pattern)
    return _text(parsed[1], rng) if parsed else "example"


def _text(nodes: Any, rng: Random) -> str:
    return "".join(_node_text(str(operator), argument, rng) for operator, argument in nodes)


def _node_text(operator: str, argument: Any, rng: Random) -> str:
    match operator:
        case "LITERAL":
            return chr(argument)
        case "ANY":
            return rng.choice(string.ascii_lowercase)
        case "NOT_LITERAL":
            return rng.choice(string.ascii_lowercase.replace(chr(argument), ""))
        case "IN":
            negated = str(argument[0][0]) == "NEGATE"
            allowed = [one for one in _CHARACTERS if _in_class(one, argument) != negated]
            return rng.choice(allowed or " ")
        case "BRANCH":
            return _text(rng.choice(argument[1]), rng)
        case "SUBPATTERN":
            return _text(argument[-1], rng)
        case "MAX_REPEAT" | "MIN_REPEAT":
            least, most, inner = argument
            count = rng.randint(least, min(most, least + _EXTRA_REPEATS))
            return "".join(_text(inner, rng) for _ in range(count))
    return ""


def _in_class(character: str, members: Any) -> bool:
    for operator, argument in members:
        if str(operator) == "CATEGORY":
            found = re.match(_CATEGORIES[str(argument).rpartition("_")[2]], character)
            if bool(found) != ("_NOT_" in str(argument)):
                return True
        elif str(operator) in ("LITERAL", "RANGE"):
            low, high = argument if str(operator) == "RANGE" else (argument, argument)
            if low <= ord(character) <= high:
                return True
    return False
