"""`split` and `join`: a string in one version, and fields beside it in the other."""

import re
import string

from convsvc.engine.operation import Operation, Site
from convsvc.engine.projection import put, remove
from convsvc.engine.schema import UNKNOWN, Schema, known_at, schema_at
from convsvc.engine.steps.base import Step
from convsvc.engine.steps.lens import SCALARS, Lens, LensOperation, Way
from convsvc.engine.steps.scalars import CASTS, DECIMAL, INTEGER, SCHEMA_TYPES, to_str
from convsvc.errors import ConversionError
from convsvc.kube.paths import Path
from convsvc.kube.values import ABSENT, Json, JsonObject, type_name

# An absent field is written as nothing, so a typed one may be empty.
_SYNTAX = {
    "str": ".*?",
    "int": f"(?:{INTEGER})?",
    "float": f"(?:{DECIMAL})?",
    "bool": "true|false|",
}
_DICT = frozenset({dict})


def split(path: str, pattern: str) -> Step:
    """A string becomes fields beside it, by a pattern such as `"{host}:{port:int}"`.

    A field is a `str`, or has `:int`, `:float` or `:bool`. Each takes as little text as it can.
    """
    return Pattern("split", path, pattern)


def join(path: str, pattern: str) -> Step:
    """Fields become one string beside them, at `path`: the reverse of `split`."""
    return Pattern("join", path, pattern)


class Pattern(Lens):
    """Works on an object of just the string and its fields."""

    def __init__(self, name: str, path: str, pattern: str) -> None:
        super().__init__(name, path, pattern)
        if not self.segments:
            raise self.mistake("it needs the path of a field")
        self.pattern = pattern
        self.text_is_older = name == "split"
        self.text = self.segments[-1]
        self.types: dict[str, str] = {}
        try:
            self.parts = [part[:3] for part in string.Formatter().parse(pattern)]
        except (ValueError, TypeError) as error:
            raise self.mistake(f"cannot read the pattern: {error}") from None
        # Each runs from one text field to the next. The earliest match of one never spoils the
        # rest, so all but the last are atomic, and no input can make the search backtrack far.
        chunks = [""]
        for literal, field, kind in self.parts:
            chunks[-1] += re.escape(literal)
            if field is None:
                continue
            if not re.fullmatch(r"[\w-]+", field) or field in self.types:
                raise self.mistake(
                    f"each field in the pattern needs a name of its own: {{{field}}}"
                )
            if (kind or "str") not in _SYNTAX:
                raise self.mistake(f"{kind!r} is no type; use str, int, float or bool")
            self.types[field] = kind or "str"
            if self.types[field] == "str":
                chunks.append("")
            chunks[-1] += f"({_SYNTAX[self.types[field]]})"
        if not self.types:
            raise self.mistake("the pattern has no field; write one such as '{host}:{port:int}'")
        atomic = "".join(f"(?>{chunk})" for chunk in chunks[:-1])
        self.expression = re.compile(atomic + chunks[-1], re.DOTALL)

    def paths(self) -> list[Path]:
        """Return the string's path and its fields'."""
        return [self.segments, *self._fields()]

    def _fields(self) -> list[Path]:
        return [(*self.segments[:-1], field) for field in self.types]

    def ways(self, older: Schema, newer: Schema) -> tuple[Way, Way]:
        """Match the pattern, and fill it in."""
        split, join = Way(self._split, _DICT, _DICT), Way(self._join, _DICT, _DICT)
        return (split, join) if self.text_is_older else (join, split)

    def _split(self, view: JsonObject) -> JsonObject:
        text = view.get(self.text)
        if text is None:
            return view
        found = self.expression.fullmatch(text) if type(text) is str else None
        if found is None:
            raise ConversionError(
                f"the value does not match {self.pattern!r}", fix="set it to a string of that form"
            )
        return {
            field: CASTS[kind](part)
            for (field, kind), part in zip(self.types.items(), found.groups(), strict=True)
            if part or kind == "str"
        }

    def _join(self, view: JsonObject) -> JsonObject:
        values = {field: view[field] for field in self.types if view.get(field) is not None}
        if not values:
            return view
        for field, value in values.items():
            if type(value) not in SCALARS:
                raise ConversionError(
                    f"the field {field} is {type_name(value)}", fix=f"make it a {self.types[field]}"
                )
        pieces = (text + to_str(values.get(field or "", "")) for text, field, _ in self.parts)
        return {self.text: "".join(pieces)}

    def reshape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """Replace the string by its fields, or the fields by the string."""
        text = {self.segments: "string"}
        fields = dict(
            zip(self._fields(), map(SCHEMA_TYPES.__getitem__, self.types.values()), strict=True)
        )
        gone, made = (text, fields) if up == self.text_is_older else (fields, text)
        if schema_at(schema, self.segments[:-1]) is None:
            return schema
        for path in gone:
            schema = remove(schema, path, UNKNOWN)
        for path, kind in made.items():
            hinted = known_at(hint, path)
            schema = put(
                schema,
                path,
                hinted
                if hinted.get("type", kind) == kind and hinted is not UNKNOWN
                else {"type": kind},
            )
        return schema

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        """Require the string on one side and its fields on the other."""
        sides = [(older, names[0]), (newer, names[1])][:: 1 if self.text_is_older else -1]
        self.find(sides[0][0], self.segments, sides[0][1], "string")
        for path, kind in zip(self._fields(), self.types.values(), strict=True):
            self.find(sides[1][0], path, sides[1][1], SCHEMA_TYPES[kind])

    def compile(self, site: Site) -> Operation:
        """Return the operation on the string's parent."""
        return _PatternOperation(self, site)


class _PatternOperation(LensOperation):
    always = True

    def __init__(self, step: Pattern, site: Site) -> None:
        self.names = list(dict.fromkeys([step.text, *step.types]))
        self.inputs = [step.text] if site.up == step.text_is_older else list(step.types)
        super().__init__(step, site)

    def narrow(self, site: Site) -> None:
        self.source, self.target = (self._view(schema) for schema in (site.source, site.target))

    def _view(self, schema: Schema) -> Schema:
        parent = known_at(schema, self.path[:-1])
        if parent is UNKNOWN:
            return UNKNOWN
        found = {name: schema_at(parent, (name,)) for name in self.names}
        return {"properties": {name: field for name, field in found.items() if field is not None}}

    def passes(self, value: Json) -> bool:
        # What has only the target's fields is already in its shape.
        return all(value.get(name) is None for name in self.inputs)

    def placeholder(self, value: Json) -> Json:
        return {}

    def read(self, node: JsonObject) -> Json:
        return {name: node[name] for name in self.names if name in node}

    def write(self, node: JsonObject, value: Json) -> None:
        for name in self.names:
            field = value.get(name, ABSENT) if type(value) is dict else ABSENT
            if field is ABSENT:
                node.pop(name, None)
            else:
                node[name] = field
