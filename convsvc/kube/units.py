"""Durations and Quantities, as Kubernetes reads and writes them."""

import re
from fractions import Fraction

from convsvc.errors import ConversionError
from convsvc.kube.values import INT64_MAX

_SECOND = 10**9
_HOUR = 3600 * _SECOND
# Nanoseconds in each unit of a Go duration. The two signs for micro differ.
_GO_UNITS = {"ns": 1, "us": 10**3, "\u00b5s": 10**3, "\u03bcs": 10**3, "ms": 10**6}
_GO_UNITS |= {"s": _SECOND, "m": 60 * _SECOND, "h": _HOUR}
# `format: duration` also admits these, in any case, and any word that starts with one of _WORDS.
_SHORT_UNITS = _GO_UNITS | {"d": 24 * _HOUR, "w": 168 * _HOUR}
_WORDS = {"nano": "ns", "micro": "us", "milli": "ms", "sec": "s", "min": "m", "hour": "h"}
_WORDS |= {"day": "d", "week": "w", "hr": "h", "wk": "w"}
# Digits are bounded, so that no value can keep the arithmetic busy.
_DIGITS = r"(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})"
_GO = re.compile(rf"[+-]?(?:0|(?:{_DIGITS}(?:{'|'.join(_GO_UNITS)}))+)")
_TERM = re.compile(rf"({_DIGITS})\s*+([a-z\u00b5\u03bc]++)")
_TERMS = re.compile(rf"[+-]?(?:0|(?:{_TERM.pattern}[\s,]*+(?:and\s++)?)++)")

QUANTITY_SUFFIXES = {s: Fraction(1000) ** (n - 3) for n, s in enumerate([*"num", "", *"kMGTPE"])}
QUANTITY_SUFFIXES |= {f"{s}i": Fraction(1024) ** (n + 1) for n, s in enumerate("KMGTPE")}
_QUANTITY = re.compile(
    rf"([+-]?{_DIGITS})(?:[eE]([+-]?[0-9]{{1,2}})|({'|'.join(QUANTITY_SUFFIXES)}))"
)


def read_go_duration(text: str) -> int:
    """Return the nanoseconds in a duration that Go can read, such as `1m30s`."""
    if not _GO.fullmatch(text):
        raise _not_a_duration()
    return read_duration(text)


def read_duration(text: str, *, admitted: bool = False) -> int:
    """Return the nanoseconds in a duration such as `1m30s` or `2 weeks`.

    `format: duration` skips whatever is no term, so `P1Y2D` is two days. So does `admitted`.
    """
    text, terms = text.strip().lower(), []
    for count, word in _TERM.findall(text):
        unit = next((unit for start, unit in _WORDS.items() if word.startswith(start)), word)
        terms.append(int(Fraction(count) * _SHORT_UNITS[unit]) if unit in _SHORT_UNITS else None)
    is_clear = _TERMS.fullmatch(text) and None not in terms
    if not (is_clear or (admitted and set(terms) - {None})):
        raise _not_a_duration()
    return sum(filter(None, terms)) * (-1 if text.startswith("-") else 1)


def _not_a_duration() -> ConversionError:
    fix = "set it to a number with a unit, such as 30s"
    return ConversionError("the value is not a duration", fix=fix)


def write_go_duration(nanoseconds: int) -> str:
    """Write a duration as Go does. Go cannot read more than 292 years, so that is the most."""
    sign, rest = "-" if nanoseconds < 0 else "", min(abs(nanoseconds), INT64_MAX)
    unit = next((u for u in ("s", "ms", "\u00b5s") if rest >= _GO_UNITS[u]), "ns") if rest else "s"
    hours, rest = divmod(rest, _GO_UNITS["h"])
    minutes, rest = divmod(rest, _GO_UNITS["m"])
    count, part = divmod(rest, _GO_UNITS[unit])
    decimals = f".{str(_GO_UNITS[unit] + part)[1:].rstrip('0')}" if part else ""
    larger = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{sign}{larger}{count}{decimals}{unit}"


def read_quantity(text: str) -> Fraction:
    """Return the amount in a Kubernetes Quantity, such as `2Gi`."""
    found = _QUANTITY.fullmatch(text)
    if found is None:
        raise ConversionError(
            "the value is not a Quantity",
            fix="set it to a number with a suffix, such as 2Gi or 500m",
        )
    number, exponent, suffix = found.groups()
    size = Fraction(10) ** int(exponent) if exponent else QUANTITY_SUFFIXES[suffix]
    return Fraction(number) * size
