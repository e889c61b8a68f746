"""`duration`, `scale` and `quantity`: a number in another unit."""

import math
import re
from fractions import Fraction
from typing import Literal, TypeAlias

from convsvc.engine.schema import Schema
from convsvc.engine.steps.base import Step, suggest
from convsvc.engine.steps.lens import NUMBERS, Lens, Way
from convsvc.engine.steps.scalars import to_float, to_str, whole_number
from convsvc.errors import ConversionError
from convsvc.kube.values import INT64_MAX, Json

DurationForm: TypeAlias = Literal["go", "seconds", "milliseconds"]

STRING = frozenset({str})
_NUMERIC = ("integer", "number")
_SECOND = 10**9
_FORMS = {"go": 1, "seconds": _SECOND, "milliseconds": 10**6}
_GO_UNITS = {"ns": 1, "us": 10**3, "\u00b5s": 10**3, "\u03bcs": 10**3, "ms": 10**6}
_GO_UNITS |= {"s": _SECOND, "m": 60 * _SECOND, "h": 3600 * _SECOND}
# Digits are bounded, so that no value can keep the arithmetic busy.
_DIGITS = r"(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})"
_GO_TERM = re.compile(rf"({_DIGITS})({'|'.join(_GO_UNITS)})")
_GO = re.compile(rf"[+-]?(?:0|(?:{_GO_TERM.pattern})+)")
_SUFFIXES = {suffix: Fraction(1000) ** (n - 3) for n, suffix in enumerate([*"num", "", *"kMGTPE"])}
_SUFFIXES |= {f"{prefix}i": Fraction(1024) ** (n + 1) for n, prefix in enumerate("KMGTPE")}
_QUANTITY = re.compile(rf"([+-]?{_DIGITS})(?:[eE]([+-]?[0-9]{{1,2}})|({'|'.join(_SUFFIXES)}))")


def duration(path: str, old: DurationForm, new: DurationForm) -> Step:
    """Change a duration between `"go"` (`"1m30s"`), `"seconds"` and `"milliseconds"`.

    It truncates to a whole count, and writes Go's spelling (`5m0s`).
    """
    return Duration(path, old, new)


def scale(path: str, factor: int | float) -> Step:
    """Multiply a number. Where the CRD has an integer, the result is truncated."""
    return Scale(path, factor)


def quantity(path: str, unit: str) -> Step:
    """A Quantity (`"2Gi"`, `"500m"`) becomes a count of `unit`, such as `"Mi"`, `"m"` or `""`.

    The count is rounded up, as Kubernetes does, unless the CRD has a `number` for it.
    """
    return Quantity(path, unit)


def _exact(number: int | float) -> Fraction:
    """Take a number as it is written, so that 0.1 is a tenth."""
    return Fraction(repr(number))


def _number(value: Fraction) -> int | float:
    return whole_number(int(value)) if value.denominator == 1 else to_float(value)


def read_go_duration(text: str) -> int:
    """Return the nanoseconds in a Go duration, such as `1m30s`."""
    if not _GO.fullmatch(text):
        raise ConversionError(
            "the value is not a duration", fix="set it to a number with a unit, such as 30s"
        )
    total = sum(int(Fraction(count) * _GO_UNITS[unit]) for count, unit in _GO_TERM.findall(text))
    return -total if text.startswith("-") else total


def _write_go(nanoseconds: int) -> str:
    # Go cannot read more than 292 years, and the stash keeps the rest.
    sign, rest = "-" if nanoseconds < 0 else "", min(abs(nanoseconds), INT64_MAX)
    unit = next((u for u in ("s", "ms", "\u00b5s") if rest >= _GO_UNITS[u]), "ns") if rest else "s"
    hours, rest = divmod(rest, _GO_UNITS["h"])
    minutes, rest = divmod(rest, _GO_UNITS["m"])
    count, part = divmod(rest, _GO_UNITS[unit])
    decimals = f".{str(_GO_UNITS[unit] + part)[1:].rstrip('0')}" if part else ""
    larger = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{sign}{larger}{count}{decimals}{unit}"


class Duration(Lens):
    """A length of time in another form."""

    def __init__(self, path: str, old: DurationForm, new: DurationForm) -> None:
        super().__init__("duration", path, old, new)
        for form in (old, new):
            if not isinstance(form, str) or form not in _FORMS:
                raise self.mistake(f"{form!r} is no form of duration; {suggest(str(form), _FORMS)}")
        if old == new:
            raise self.mistake("old and new are the same")
        self.old, self.new = old, new
        self.older_types, self.newer_types = (
            ("string",) if form == "go" else _NUMERIC[::-1] for form in (old, new)
        )

    def ways(self, older: Schema, newer: Schema) -> tuple[Way, Way]:
        """Go through nanoseconds, each way."""
        return self._way(self.old, self.new), self._way(self.new, self.old)

    @staticmethod
    def _way(source: str, target: str) -> Way:
        def convert(value: Json) -> Json:
            time = (
                read_go_duration(value) if source == "go" else int(_exact(value) * _FORMS[source])
            )
            if target == "go":
                return _write_go(time)
            return whole_number(int(Fraction(time, _FORMS[target])))

        takes, gives = (STRING if form == "go" else NUMBERS for form in (source, target))
        return Way(convert, takes, gives)


class Scale(Lens):
    """A number that is multiplied."""

    older_types = newer_types = _NUMERIC

    def __init__(self, path: str, factor: int | float) -> None:
        super().__init__("scale", path, factor)
        if type(factor) not in NUMBERS or not factor or not abs(factor) < 1e300:
            raise self.mistake("the factor is a finite number other than 0")
        # So that 1 / 60 is a sixtieth, and 120 seconds are 2 minutes rather than 1.999...
        simple = Fraction(factor).limit_denominator(2**30)
        self.factor = simple if float(simple) == factor else _exact(factor)

    def ways(self, older: Schema, newer: Schema) -> tuple[Way, Way]:
        """Multiply, and divide."""
        return self._way(self.factor, newer), self._way(1 / self.factor, older)

    def shape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """Only the other version can say whether the product is whole."""
        return hint

    @staticmethod
    def _way(factor: Fraction, target: Schema) -> Way:
        if target.get("type") == "integer":
            return Way(lambda value: whole_number(int(_exact(value) * factor)), NUMBERS, NUMBERS)
        return Way(lambda value: _number(_exact(value) * factor), NUMBERS, NUMBERS)


class Quantity(Lens):
    """A Kubernetes Quantity that becomes a plain count."""

    older_types = ("string",)
    newer_types = _NUMERIC[::-1]

    def __init__(self, path: str, unit: str) -> None:
        super().__init__("quantity", path, unit)
        self.unit = "" if unit == "1" else unit
        if not isinstance(unit, str) or self.unit not in _SUFFIXES:
            units = ", ".join(repr(suffix) for suffix in _SUFFIXES)
            raise self.mistake(f"{unit!r} is no unit of a Quantity; use one of {units}")

    def ways(self, older: Schema, newer: Schema) -> tuple[Way, Way]:
        """Count the units, and write them with their suffix."""
        fractional = newer.get("type") == "number"

        def count(value: Json) -> Json:
            amount = (read_quantity(value) if type(value) is str else _exact(value)) / size
            if fractional:
                return _number(amount)
            return whole_number(math.ceil(amount) if amount > 0 else math.floor(amount))

        size = _SUFFIXES[self.unit]
        # A bare number is a Quantity too, unless the schema says that only strings are.
        takes = STRING if older.get("type") == "string" else STRING | NUMBERS
        return Way(count, takes, NUMBERS), Way(self._write, NUMBERS, STRING)

    def _write(self, count: int | float) -> str:
        text = to_str(count)
        if "e" in text:  # An exponent takes the place of the suffix.
            return to_str(to_float(_exact(count) * _SUFFIXES[self.unit]))
        return text + self.unit


def read_quantity(text: str) -> Fraction:
    """Return the amount in a Kubernetes Quantity, such as `2Gi`."""
    found = _QUANTITY.fullmatch(text)
    if found is None:
        raise ConversionError(
            "the value is not a Quantity",
            fix="set it to a number with a suffix, such as 2Gi or 500m",
        )
    number, exponent, suffix = found.groups()
    return Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _SUFFIXES[suffix])
