"""`remap` and `retype`: a single value that is spelt differently."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Literal, TypeAlias

from convsvc.engine.steps.base import Step
from convsvc.engine.steps.value import (
    ANY_TYPE,
    NUMBERS,
    SCALARS,
    Direction,
    Function,
    ValueStep,
    rounding,
)
from convsvc.errors import ConversionError
from convsvc.kube.schema import Schema
from convsvc.kube.values import INT64_MAX, Json

Scalar: TypeAlias = str | int | float | bool
TypeName: TypeAlias = Literal["str", "int", "float", "bool"]

SCHEMA_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
INTEGER = r"[+-]?[0-9]+"
DECIMAL = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_TRUTH = {"true": True, "t": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "f": False, "no": False, "off": False, "0": False}


def remap(path: str, values: Mapping[Scalar, Scalar], *, back: bool = True) -> Step:
    """Respell an enum, by `{old: new}`. Other values pass.

    Several may become one. The first is then the way back, unless the older version's enum has
    the new spelling too. With `back=False` the way back changes no value, as when a deprecated
    value folds into its successor.
    """
    return Remap(path, values, back)


def retype(path: str, old: TypeName | type, new: TypeName | type) -> Step:
    """Change a value's type, between `str`, `int`, `float` and `bool`. To `int`, it truncates."""
    return Retype(path, old, new)


def _tag(value: Json) -> tuple[bool, Json]:
    """Key a scalar so that `true` is not `1`."""
    return type(value) is bool, value


class Remap(ValueStep):
    spells_default = False  # The mapping decides the spelling, and a schema's default does not.

    def __init__(self, path: str, values: Mapping[Scalar, Scalar], back: bool) -> None:
        super().__init__("remap", path, values, **({} if back else {"back": False}))
        if not isinstance(values, Mapping) or not values:
            raise self.mistake("it needs a mapping such as {'old': 'New'}")
        if not all(type(value) in SCALARS for pair in values.items() for value in pair):
            raise self.mistake("only strings, numbers and booleans can be respelt")
        if not back and any(type(old) is not type(new) for old, new in values.items()):
            raise self.mistake("with back=False a value must keep its type")
        self.values, self.back = dict(values), back

    def _tables(self, older: Schema) -> tuple[dict[Json, Json], dict[Json, Json]]:
        up = {_tag(old): new for old, new in self.values.items()}
        allowed = {_tag(value) for value in older.enum or () if type(value) in SCALARS}
        down = {_tag(new): old for old, new in reversed(self.values.items()) if self.back}
        return up, {tag: old for tag, old in down.items() if tag in up or tag not in allowed}

    def directions(self, older: Schema, newer: Schema) -> tuple[Direction, Direction]:
        up, down = self._tables(older)
        return (
            Direction(lambda value: up.get(_tag(value), value), SCALARS, ANY_TYPE),
            Direction(lambda value: down.get(_tag(value), value), SCALARS, ANY_TYPE),
        )

    def shape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        if schema.type is None:
            return schema
        direction = self.directions(schema if up else hint, schema)[0 if up else 1]
        result = schema.with_keywords(default=direction(schema.default))
        if schema.enum is not None:
            enum = {repr(new): new for new in map(direction, schema.enum)}
            result = result.with_keywords(enum=list(enum.values()))
        old, new = ({type(value) for value in side} for side in (self.values, self.values.values()))
        if old != new and len(after := new if up else old) == 1:
            return result.with_keywords(type=SCHEMA_TYPES[after.pop().__name__])
        return result

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        for schema, name in zip((older, newer), names, strict=True):
            if self.find(schema, self.segments, name).type == "array":
                raise self.mistake(f"it is a list; write each({self.path!r}, remap('', ...))")
            self.find(schema, self.segments, name, *SCHEMA_TYPES.values())


def whole_number(value: int) -> int | float:
    """Return an integer as the API server will hold it: past 64 bits, as a float."""
    if -INT64_MAX - 1 <= value <= INT64_MAX:
        return value
    return to_float(value)


def to_str(value: Json) -> str:
    if type(value) is bool:
        return "true" if value else "false"
    value = whole_number(value) if type(value) is int else value
    if type(value) is float and value.is_integer() and abs(value) < 1e21:
        return str(int(value))
    return str(value)


def to_int(value: Json) -> int | float:
    """Read an integer, or truncate a number."""
    if type(value) is str and (len(value) > 300 or not re.fullmatch(INTEGER, value)):
        raise ConversionError("the value is not an integer", fix="set it to digits, such as 8080")
    return whole_number(int(value))


def to_float(value: Json) -> float:
    if type(value) is str and not re.fullmatch(DECIMAL, value):
        raise ConversionError("the value is not a number", fix="set it to one such as 1.5")
    try:
        if math.isfinite(number := float(value)):
            return number
    except OverflowError:
        pass
    raise ConversionError("the number is too large for JSON", fix="set a smaller one")


def to_bool(value: Json) -> bool:
    """Read a boolean; any number but 0 is true."""
    if type(value) is not str:
        return bool(value)
    if value.lower() not in _TRUTH:
        raise ConversionError("the value is not a boolean", fix="set it to true or false")
    return _TRUTH[value.lower()]


CASTS: dict[str, Function] = {"str": to_str, "int": to_int, "float": to_float, "bool": to_bool}
# JSON has one type of number, so either Python type may arrive for either.
_HELD_AS = {"str": frozenset({str}), "int": NUMBERS, "float": NUMBERS, "bool": frozenset({bool})}


class Retype(ValueStep):
    def __init__(self, path: str, old: TypeName | type, new: TypeName | type) -> None:
        super().__init__("retype", path, old, new)
        self.old, self.new = (str(getattr(kind, "__name__", kind)) for kind in (old, new))
        if self.old not in CASTS or self.new not in CASTS or self.old == self.new:
            raise self.mistake("old and new are two different ones of str, int, float and bool")
        self.older_types, self.newer_types = (SCHEMA_TYPES[self.old],), (SCHEMA_TYPES[self.new],)

    def directions(self, older: Schema, newer: Schema) -> tuple[Direction, Direction]:
        return self._direction(self.old, self.new), self._direction(self.new, self.old)

    @staticmethod
    def _direction(source: str, target: str) -> Direction:
        rounded = None if "str" in (source, target) else rounding(Fraction, Fraction)
        return Direction(CASTS[target], _HELD_AS[source], _HELD_AS[target], rounded=rounded)

    def meaning(self, up: bool) -> Function | None:
        """A string such as "007" or "yes" is a spelling of its number or boolean."""
        source, target = (self.old, self.new) if up else (self.new, self.old)
        return CASTS[target] if source == "str" else None
