"""`split` and `join`: a string in one version, and fields beside it in the other."""

import re
import string

from convsvc.engine.projection import is_required, put, remove
from convsvc.engine.steps.base import SELF, CompileContext, CompiledStep, Step, StepContext
from convsvc.engine.steps.scalars import CASTS, DECIMAL, INTEGER, SCHEMA_TYPES, to_str
from convsvc.engine.steps.value import DICT, SCALARS, Direction
from convsvc.errors import ConversionError
from convsvc.kube.paths import Keys
from convsvc.kube.schema import UNKNOWN, Schema
from convsvc.kube.values import JsonObject, type_name

# `join` writes an absent field as no text, so a field of any type may match no text.
_SYNTAX = {"str": ".*?", "int": f"{INTEGER}|", "float": f"{DECIMAL}|", "bool": "true|false|"}


def split(path: str, pattern: str) -> Step:
    """A string becomes fields beside it, by a pattern such as `"{host}:{port:int}"`.

    A field is a `str`, or has `:int`, `:float` or `:bool`. Each takes as little text as it can.
    """
    return PatternStep("split", path, pattern)


def join(path: str, pattern: str) -> Step:
    """Fields become one string beside them, at `path`: the reverse of `split`."""
    return PatternStep("join", path, pattern)


class PatternStep(Step):
    """One version has a string, and the other has the fields that a pattern finds in it."""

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
        # Each chunk of the expression runs from one text field to the next. A chunk's earliest
        # match never spoils the rest, so all but the last are atomic, which bounds backtracking.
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

    def paths(self) -> list[Keys]:
        return [self.segments, *self._fields()]

    def _fields(self) -> dict[Keys, str]:
        parent = self.segments[:-1]
        return {(*parent, field): SCHEMA_TYPES[kind] for field, kind in self.types.items()}

    def _split(self, view: JsonObject) -> JsonObject:
        text = view.get(self.text)
        found = self.expression.fullmatch(text) if type(text) is str else None
        if found is None:
            raise ConversionError(
                f"the value does not match {self.pattern!r}", fix="set it to a string of that form"
            )
        parts = zip(self.types.items(), found.groups(), strict=True)
        return {field: CASTS[kind](part) for (field, kind), part in parts if part or kind == "str"}

    def _join(self, view: JsonObject) -> JsonObject:
        values = {field: view[field] for field in self.types if view.get(field) is not None}
        for field, value in values.items():
            if type(value) not in SCALARS:
                raise ConversionError(
                    f"the field {field} is {type_name(value)}", fix=f"make it a {self.types[field]}"
                )
        pieces = (text + to_str(values.get(field or "", "")) for text, field, _ in self.parts)
        return {self.text: "".join(pieces)}

    def reshape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        text, fields = {self.segments: "string"}, self._fields()
        gone, made = (text, fields) if up == self.text_is_older else (fields, text)
        if schema.at(self.segments[:-1]) is None:
            return schema
        always = all(is_required(schema, path) for path in gone)
        for path in gone:
            schema = remove(schema, path, UNKNOWN)
        for path, kind in made.items():
            hinted = hint.known_at(path)
            suits = hinted is not UNKNOWN and hinted.type in (None, kind)
            required = always and is_required(hint, path)
            schema = put(schema, path, hinted if suits else Schema({"type": kind}), required)
        return schema

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        sides = [(older, names[0]), (newer, names[1])][:: 1 if self.text_is_older else -1]
        self.find(sides[0][0], self.segments, sides[0][1], "string")
        for path, kind in self._fields().items():
            self.find(sides[1][0], path, sides[1][1], kind)

    def compile(self, context: CompileContext) -> CompiledStep:
        """Convert the string and its fields together, as an object of just those."""
        names = list(dict.fromkeys([self.text, *self.types]))
        splits = context.up == self.text_is_older
        inputs = [self.text] if splits else list(self.types)
        forward, backward = (self._split, self._join)[:: 1 if splits else -1]
        opposite = Direction(backward, DICT, DICT)

        def withhold(node: JsonObject) -> None:
            for name in names:
                node.pop(name, None)

        def run(node: JsonObject, running: StepContext) -> None:
            view = {name: node[name] for name in names if name in node}
            if all(view.get(name) is None for name in inputs):
                # Either there is nothing to convert, or the object already has the target's fields.
                running.exact &= None not in view.values()
                for name in view.keys() & inputs:  # The target has no place for such a null.
                    del node[name]
                return
            result = forward(view)
            running.exact = running.exact and bool(result) and opposite.undoes(result, view)
            withhold(node)
            node.update(result)

        return CompiledStep((SELF, *self.segments[:-1]), run, self.segments, withhold=withhold)
