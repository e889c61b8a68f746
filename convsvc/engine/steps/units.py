"""`duration`, `scale` and `quantity`: a number in another unit."""

import math
from fractions import Fraction
from functools import partial
from typing import Literal, TypeAlias

from convsvc.engine.steps.base import Step, suggest
from convsvc.engine.steps.scalars import to_float, to_str, whole_number
from convsvc.engine.steps.value import NUMBERS, STRING, Direction, Function, ValueStep, rounding
from convsvc.kube.schema import Schema
from convsvc.kube.units import QUANTITY_SUFFIXES, read_duration, read_quantity, write_go_duration
from convsvc.kube.values import Json

DurationForm: TypeAlias = Literal["go", "seconds", "milliseconds"]

_NUMERIC = ("integer", "number")
# Nanoseconds in one unit of each form.
_FORMS = {"go": 1, "seconds": 10**9, "milliseconds": 10**6}


def duration(path: str, old: DurationForm, new: DurationForm) -> Step:
    """Change a duration between `"go"` (`"1m30s"`), `"seconds"` and `"milliseconds"`.

    It also reads what `format: duration` admits, such as `1d`. It truncates to a whole count, and
    writes Go's spelling (`5m0s`).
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


def _amount(value: Json) -> Fraction:
    return read_quantity(value) if type(value) is str else _exact(value)


def _number(value: Fraction | int) -> int | float:
    return whole_number(int(value)) if value.denominator == 1 else to_float(value)


class Duration(ValueStep):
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

    def directions(self, older: Schema, newer: Schema) -> tuple[Direction, Direction]:
        return self._direction(self.old, self.new, older), self._direction(
            self.new, self.old, newer
        )

    def meaning(self, up: bool) -> Function | None:
        """`5m` and `5m0s` are two spellings of one duration."""
        return read_duration if (self.old if up else self.new) == "go" else None

    @staticmethod
    def _direction(source: str, target: str, schema: Schema) -> Direction:
        read = partial(read_duration, admitted=schema.format == "duration")

        def nanoseconds(form: str, value: Json) -> int:
            return read(value) if form == "go" else int(_exact(value) * _FORMS[form])

        def convert(value: Json) -> Json:
            time = nanoseconds(source, value)
            if target == "go":
                return write_go_duration(time)
            return whole_number(int(Fraction(time, _FORMS[target])))

        takes, gives = (STRING if form == "go" else NUMBERS for form in (source, target))
        rounded = rounding(partial(nanoseconds, source), partial(nanoseconds, target))
        return Direction(convert, takes, gives, rounded=rounded)


class Scale(ValueStep):
    older_types = newer_types = _NUMERIC

    def __init__(self, path: str, factor: int | float) -> None:
        super().__init__("scale", path, factor)
        if type(factor) not in NUMBERS or not factor or not abs(factor) < 1e300:
            raise self.mistake("the factor is a finite number other than 0")
        # So that 1 / 60 is a sixtieth, and 120 seconds are 2 minutes rather than 1.999...
        simple = Fraction(factor).limit_denominator(2**30)
        self.factor = simple if float(simple) == factor else _exact(factor)

    def directions(self, older: Schema, newer: Schema) -> tuple[Direction, Direction]:
        return self._direction(self.factor, newer), self._direction(1 / self.factor, older)

    def shape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """Only the target's schema, `hint`, can say whether the product is an integer."""
        return hint

    @staticmethod
    def _direction(factor: Fraction, target: Schema) -> Direction:
        def product(value: Json) -> Fraction:
            return _exact(value) * factor

        fit = math.trunc if target.type == "integer" else Fraction
        rounded = rounding(product, _exact)
        return Direction(lambda v: _number(fit(product(v))), NUMBERS, NUMBERS, rounded=rounded)


class Quantity(ValueStep):
    older_types = ("string",)
    newer_types = _NUMERIC[::-1]

    def __init__(self, path: str, unit: str) -> None:
        super().__init__("quantity", path, unit)
        self.unit = "" if unit == "1" else unit
        if not isinstance(unit, str) or self.unit not in QUANTITY_SUFFIXES:
            units = ", ".join(repr(suffix) for suffix in QUANTITY_SUFFIXES)
            raise self.mistake(f"{unit!r} is no unit of a Quantity; use one of {units}")

    def directions(self, older: Schema, newer: Schema) -> tuple[Direction, Direction]:
        fractional = newer.type == "number"

        def count(value: Json) -> Json:
            amount = _amount(value) / size
            if fractional:
                return _number(amount)
            return whole_number(math.ceil(amount) if amount > 0 else math.floor(amount))

        size = QUANTITY_SUFFIXES[self.unit]
        # A bare number is a Quantity too, unless the schema says that only strings are.
        takes = STRING if older.type == "string" else STRING | NUMBERS
        rounded = rounding(_amount, lambda result: _exact(result) * size)
        counted = Direction(count, takes, NUMBERS, rounded=rounded)
        return counted, Direction(self._write, NUMBERS, STRING)

    def meaning(self, up: bool) -> Function | None:
        """`2Gi` and `2048Mi` are two spellings of one amount."""
        return _amount if up else None

    def _write(self, count: int | float) -> str:
        text = to_str(count)
        if "e" in text:  # An exponent takes the place of the suffix.
            return to_str(to_float(_exact(count) * QUANTITY_SUFFIXES[self.unit]))
        return text + self.unit
