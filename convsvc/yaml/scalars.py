"""What a YAML scalar means to Kubernetes, whose parser is neither YAML 1.1 nor 1.2."""

import math
import re

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "false", "False", "FALSE"), False),
    **dict.fromkeys(("on", "On", "ON"), True),
    **dict.fromkeys(("off", "Off", "OFF"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), None),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
    **dict.fromkeys((".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF"), math.inf),
    **dict.fromkeys(("-.inf", "-.Inf", "-.INF"), -math.inf),
}
_NUMBER_STARTS = frozenset("+-.0123456789")
_PREFIXED = re.compile(r"[-+]?0(?:[xX][0-9a-fA-F]+|[oO][0-7]+|[bB][01]+)")
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_DECIMAL = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_FRACTION = re.compile(r"\.[0-9]+(?:_[0-9]+)*(?:[eE][-+]?[0-9]+(?:_[0-9]+)*)?")
# Text to Kubernetes, but a date, a base-60 or huge number, or an operator to other parsers.
_SPECIAL_ELSEWHERE = re.compile(
    r"=|<<|[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}(?:[Tt \t].*)?"
    r"|[-+]?(?:0[xob][-+]?[0-9a-fA-F_]+|[0-9_]*(?::[0-9]+)*(?:\.[0-9_]*)?(?:[eE][-+]?[0-9]+)?)"
)


def resolve_plain(text: str) -> Scalar:
    """Return the value of an unquoted scalar: `no` is false, `0644` is 420, a date is text.

    `.inf` and `.nan` come back as floats, which JSON cannot hold.
    """
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS or (text[0] == "." and not _FRACTION.fullmatch(text)):
        return text
    digits = text.replace("_", "")
    base = 8 if _OCTAL.fullmatch(digits) else 0 if _PREFIXED.fullmatch(digits) else None
    if base is not None:
        whole = int(digits, base)
        if -(2**63) <= whole < (2**63 if digits[0] == "+" else 2**64):
            return whole
    if not _DECIMAL.fullmatch(digits) or math.isinf(number := float(digits)):
        return text
    unsigned = digits.lstrip("+-")
    if unsigned.isdigit():  # Exact at any size: rounding is left to the API server.
        return int(unsigned.lstrip("0") or "0") * (-1 if digits[0] == "-" else 1)
    # Kubernetes writes 1e3 as 1000, which an integer field accepts.
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def needs_quotes(text: str) -> bool:
    """Whether Kubernetes, or another YAML parser, could take `text` for something else."""
    return resolve_plain(text) != text or _SPECIAL_ELSEWHERE.fullmatch(text) is not None


def spell(value: int | float | bool | None) -> str:
    """Return the spelling that every YAML parser reads as `value`."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    text = repr(value)
    return text if "." in text else text.replace("e", ".0e")
