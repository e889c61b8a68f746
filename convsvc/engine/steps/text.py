"""`explode` and `implode`, `parse` and `embed`: text in one version, structure in the other."""

from typing import Literal, TypeAlias

import msgspec

from convsvc import yaml
from convsvc.engine.hints import HintWriter, TextFormat
from convsvc.engine.steps.base import CompileContext, Convert, Step
from convsvc.engine.steps.value import ANY_TYPE, LIST, STRING, Direction, ValueStep
from convsvc.errors import ConversionError
from convsvc.kube.paths import locate
from convsvc.kube.schema import Schema
from convsvc.kube.values import ABSENT, Json, type_name
from convsvc.yaml.splice.document import rewrite_first_document

Language: TypeAlias = Literal["yaml", "json"]


def explode(path: str, separator: str = ",") -> Step:
    """A delimited string becomes a list of strings, and `""` the empty list."""
    return Delimited("explode", path, separator)


def implode(path: str, separator: str = ",") -> Step:
    """A list of strings becomes a delimited string: the reverse of `explode`."""
    return Delimited("implode", path, separator)


def parse(path: str, format: Language = "yaml") -> Step:
    """YAML or JSON text becomes the structure that it holds.

    The text itself, with its comments, comes back. An edit of YAML changes only its own lines.
    """
    return Embedded("parse", path, format)


def embed(path: str, format: Language = "yaml") -> Step:
    """A structure becomes YAML or JSON text, with sorted keys: the reverse of `parse`."""
    return Embedded("embed", path, format)


class Delimited(ValueStep):
    """A delimited string in one version, and a list in the other."""

    def __init__(self, name: str, path: str, separator: str) -> None:
        super().__init__(name, path, separator)
        if not isinstance(separator, str) or not separator:
            raise self.mistake("the separator is a string such as ','")
        self.separator = separator
        self.text_is_older = name == "explode"
        types = (("string",), ("array",))
        self.older_types, self.newer_types = types[:: 1 if self.text_is_older else -1]

    def directions(self, older: Schema, newer: Schema) -> tuple[Direction, Direction]:
        split = Direction(lambda text: text.split(self.separator) if text else [], STRING, LIST)
        join = Direction(self._join, LIST, STRING)
        return (split, join) if self.text_is_older else (join, split)

    def _join(self, items: list[Json]) -> str:
        for index, item in enumerate(items):
            if type(item) is not str:
                error = ConversionError(f"the item is {type_name(item)}", fix="make it a string")
                raise locate(error, (index,))
        return self.separator.join(items)

    def shape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        result = super().shape(schema, up, hint)
        if up == self.text_is_older and result.items.type != "string":
            return result.with_items(Schema({"type": "string"}))
        return result


class Embedded(ValueStep):
    """Text in one version, and the structure that it holds in the other."""

    may_hang = True

    def __init__(self, name: str, path: str, language: Language) -> None:
        super().__init__(name, path, language)
        if language not in ("yaml", "json"):
            raise self.mistake("the format is 'yaml' or 'json'")
        self.read = _read_yaml if language == "yaml" else _read_json
        self.write = _write_yaml if language == "yaml" else _write_json
        self.language = language
        self.text_is_older = name == "parse"
        self.older_types, self.newer_types = (("string",), ())[:: 1 if self.text_is_older else -1]

    def directions(self, older: Schema, newer: Schema) -> tuple[Direction, Direction]:
        structure = newer if self.text_is_older else older

        def read(text: str) -> Json:
            value = self.read(text)
            # The API server would serve a wrong type, and typed clients would then fail to list.
            return value if value is not None and structure.has_type(value) else ABSENT

        parsed = Direction(read, STRING, ANY_TYPE)
        written = Direction(self.write, ANY_TYPE - STRING, STRING)
        return (parsed, written) if self.text_is_older else (written, parsed)

    def converter(self, source: Schema, target: Schema, context: CompileContext) -> Convert:
        """Parse or write, and tell `on_step` first, since a large text could pass the deadline."""
        forward = self.oriented(source, target, context.up)[0]
        watched = self.watched(lambda value, running: forward(value), context)
        return lambda v, running: watched(v, running) if type(v) in forward.takes else forward(v)

    def write_hints(self, writer: HintWriter, up: bool) -> None:
        """Say how to write a client's edit of the structure into the kept text."""
        for hints in writer.at(self.segments) if up == self.text_is_older else ():
            if not hints.whole:  # Otherwise an earlier step made the text from another value.
                hints.text = TextFormat(self.read, self._rewrite)
        super().write_hints(writer, up)

    def _rewrite(self, text: str, value: Json) -> str:
        if self.language == "json":
            return _write_json(value)
        return rewrite_first_document(text, value, _write_yaml)


def _read_json(text: str) -> Json:
    try:
        return msgspec.json.decode(text) if text.strip() else None
    except msgspec.MsgspecError as error:
        # msgspec's message is safe to show: it gives a position, and none of the text.
        raise ConversionError(f"the text is not JSON: {error}", fix="correct the text") from None


def _write_json(value: Json) -> str:
    return msgspec.json.encode(value, order="sorted").decode()


def _read_yaml(text: str) -> Json:
    try:
        return yaml.load(text)
    except yaml.YamlError as error:
        raise ConversionError(f"the text is not YAML: {error}", fix="correct the text") from None


def _write_yaml(value: Json) -> str:
    try:
        return yaml.dump(value, sort_keys=True)
    except yaml.YamlError as error:
        raise ConversionError(f"it cannot be written as YAML: {error}", fix="simplify it") from None
