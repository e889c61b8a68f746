"""Declaring one setting, and reading its text. pydantic would add 7 MiB to the front for this."""

import contextlib
import dataclasses
import math
import operator
import re
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_TRUTH = dict.fromkeys(("1", "on", "t", "true", "y", "yes"), True)
_TRUTH |= dict.fromkeys(("0", "off", "f", "false", "n", "no"), False)
_BOUNDS = {
    "above": (operator.gt, "greater than"),
    "least": (operator.ge, "greater than or equal to"),
    "most": (operator.le, "less than or equal to"),
}


def setting(read: Callable[[str], T], default: str) -> T:
    """Declare a setting. `read` raises ValueError, and `default` is as a user would write it."""
    return dataclasses.field(default=read(default), metadata={"read": read, "shown": default})


def optional(read: Callable[[str], T]) -> T | None:
    return dataclasses.field(default=None, metadata={"read": read})


def switch() -> bool:
    return dataclasses.field(default=False, metadata={"read": _truth})


def repeatable(read: Callable[[str], T], separator: str = r"[,\s]") -> tuple[T, ...]:
    """Declare a flag that can be repeated. In its variable, `separator` is between the values."""
    return dataclasses.field(default=(), metadata={"read": read, "separator": separator})


def within(read: Callable[[str], T], **bounds: float) -> Callable[[str], T]:
    """Add the bounds `above`, `least` or `most` to a function that reads a number."""

    def check(text: str) -> T:
        number: Any = read(text)
        for name, bound in bounds.items():
            holds, words = _BOUNDS[name]
            if not holds(number, bound):
                raise ValueError(f"it must be {words} {bound}")
        return number  # type: ignore[no-any-return]

    return check


def matching(pattern: str, expected: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"it is not {expected}")
        return text

    return check


def one_of(*choices: str, fold: Callable[[str], str] = str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if fold(text) not in choices:
            *others, last = map(repr, choices)
            raise ValueError(f"it must be {' or '.join(filter(None, (', '.join(others), last)))}")
        return fold(text)

    return check


def integer(text: str) -> int:
    if not (found := re.fullmatch(r"\s*([-+]?\d+(?:_\d+)*)(?:\.0+)?\s*", text, re.ASCII)):
        raise ValueError("it must be a whole number")
    return int(found[1])


def number(text: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(text)):
            return value
    raise ValueError("it must be a finite number")


def _truth(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError("it must be true or false")
    return _TRUTH[text.lower()]
