"""Other values for a field, which are likely to be valid and to show in a conversion."""

import re
import string
from collections.abc import Callable

from convsvc.kube.schema import Schema
from convsvc.kube.values import Json, same

_NEXT_DIGIT = str.maketrans(string.digits, "1234567891")
_NEXT_LETTER = str.maketrans(
    string.ascii_letters, string.ascii_lowercase[1:] + "a" + string.ascii_uppercase[1:] + "A"
)
# A duration or a quantity, whose units must stay as they are.
_MEASURE = re.compile(r"(?:[-+]?[\d.]+[a-zA-Zµ]{0,2})+")
# In embedded YAML or JSON, a word that is neither a key nor a constant.
_EMBEDDED_VALUE = re.compile(r"""\b(?!(?:true|false|null)\b)(?<!\\)\w+\b(?![\w./-]*["']?:)""")


def variations(value: Json, schema: Schema) -> list[Json]:
    """Return up to three other values. The first differs in as many parts as it can."""
    found: list[Json] = []
    for attempt, vary_text in enumerate((_every_part, _digits, _last_character)):
        other = _vary(value, schema, attempt, vary_text)
        if not any(same(other, known) for known in [value, *found]):
            found.append(other)
    return found


def _vary(value: Json, schema: Schema, attempt: int, vary_text: Callable[[str], str]) -> Json:
    others = [choice for choice in schema.enum or [] if not same(choice, value)]
    if others:
        return others[attempt % len(others)]
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        # A small step would be lost where the old version counts in larger units.
        return value * 2 + 1 if abs(value) < 2**61 else value // 2
    if isinstance(value, str):
        return vary_text(value)
    if isinstance(value, list):
        return [_vary(item, schema.items, attempt, vary_text) for item in value]
    if isinstance(value, dict):
        return {k: _vary(v, schema.known_at((k,)), attempt, vary_text) for k, v in value.items()}
    return value


def _every_part(text: str) -> str:
    if text in ("true", "false"):
        return "false" if text == "true" else "true"
    if _MEASURE.fullmatch(text):
        return _digits(text)
    if "\n" in text or text.startswith(("{", "[")):
        return _EMBEDDED_VALUE.sub(lambda word: _digits(word[0]).translate(_NEXT_LETTER), text)
    return _digits(text).translate(_NEXT_LETTER)


def _digits(text: str) -> str:
    return text.translate(_NEXT_DIGIT)


def _last_character(text: str) -> str:
    if text in ("true", "false"):
        return text
    changed = re.sub(r"\d(?=\D*$)", lambda digit: _digits(digit[0]), text)
    return changed if changed != text else f"{text}x"
