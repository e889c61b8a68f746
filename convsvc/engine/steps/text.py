"""`explode` and `implode`, `parse` and `embed`: text in one version, structure in the other."""

from typing import Literal, TypeAlias

import msgspec

from convsvc import yaml
from convsvc.engine.compare import has_type
from convsvc.engine.schema import UNKNOWN, Schema, stored
from convsvc.engine.steps.base import Step
from convsvc.engine.steps.lens import ANY, Lens, Way
from convsvc.errors import ConversionError
from convsvc.kube.values import ABSENT, Json, copy, same, type_name
from convsvc.yaml.splice.splice import splice
from convsvc.yaml.splice.syntax import parse_yaml

Language: TypeAlias = Literal["yaml", "json"]

STRING, LIST = frozenset({str}), frozenset({list})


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


class Delimited(Lens):
    """A delimited string in one version, and a list in the other."""

    def __init__(self, name: str, path: str, separator: str) -> None:
        super().__init__(name, path, separator)
        if not isinstance(separator, str) or not separator:
            raise self.mistake("the separator is a string such as ','")
        self.separator = separator
        self.text_is_older = name == "explode"
        types = (("string",), ("array",))
        self.older_types, self.newer_types = types[:: 1 if self.text_is_older else -1]

    def ways(self, older: Schema, newer: Schema) -> tuple[Way, Way]:
        """Split, and join."""
        split = Way(lambda text: text.split(self.separator) if text else [], STRING, LIST)
        join = Way(self._join, LIST, STRING)
        return (split, join) if self.text_is_older else (join, split)

    def _join(self, items: list[Json]) -> str:
        for index, item in enumerate(items):
            if type(item) is not str:
                raise ConversionError(
                    f"the item is {type_name(item)}", path=f"[{index}]", fix="make it a string"
                )
        return self.separator.join(items)

    def shape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """The list holds strings."""
        result = super().shape(schema, up, hint)
        if up == self.text_is_older and result.get("items", {}).get("type") != "string":
            return {**result, "items": {"type": "string"}}
        return result


class Embedded(Lens):
    """Text in one version, and the structure that it holds in the other."""

    risky = True

    def __init__(self, name: str, path: str, language: Language) -> None:
        super().__init__(name, path, language)
        if language not in ("yaml", "json"):
            raise self.mistake("the format is 'yaml' or 'json'")
        self.read, self.write = (
            (_read_yaml, _write_yaml) if language == "yaml" else (_read_json, _write_json)
        )
        self.mend = _mend_yaml if language == "yaml" else None
        self.text_is_older = name == "parse"
        self.older_types, self.newer_types = (("string",), ())[:: 1 if self.text_is_older else -1]

    def ways(self, older: Schema, newer: Schema) -> tuple[Way, Way]:
        """Parse, and write."""
        structure = newer if self.text_is_older else older

        def read(text: str) -> Json:
            value = self.read(text)
            # The API server would serve a wrong type, and typed clients would then fail to list.
            return value if value is not None and has_type(value, structure) else ABSENT

        def as_stored(value: Json) -> Json:
            if structure is UNKNOWN:
                return _without_nulls(value)
            return stored(copy(value), structure, defaults=False)

        parsed = Way(read, STRING, ANY, inexact=_unsorted, stored=as_stored)
        written = Way(self.write, ANY - STRING, STRING, mend=self.mend)
        return (parsed, written) if self.text_is_older else (written, parsed)


def _unsorted(value: Json) -> bool:
    """Most texts show by their first keys that we did not write them, which saves writing one."""
    return type(value) is dict and list(value) != sorted(value)


def _without_nulls(value: Json) -> Json:
    if type(value) is dict:
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if type(value) is list else value


def _read_json(text: str) -> Json:
    try:
        return msgspec.json.decode(text) if text.strip() else None
    except msgspec.MsgspecError as error:
        # msgspec's own words give a position, and none of the text.
        raise ConversionError(f"the text is not JSON: {error}", fix="correct the text") from None


def _write_json(value: Json) -> str:
    return msgspec.json.encode(value, order="sorted").decode()


def _read_yaml(text: str) -> Json:
    try:
        return yaml.load(text)
    except yaml.YamlError as error:
        raise ConversionError(f"the text is not YAML: {error}", fix="correct the text") from None


def _mend_yaml(text: Json, value: Json) -> str | None:
    """Write an edited structure into the text that it came from, so that the comments stay."""
    if type(text) is not str or type(value) is not dict:
        return None
    text = text if text.endswith("\n") else f"{text}\n"
    try:
        (old,) = yaml.load_all(text)
        (root,) = parse_yaml(text, [old])
        start, end, written = splice(text, root, value)
        mended = text[:start] + written + text[end:]
        return mended if same(yaml.load_all(mended), [value]) else None
    except (yaml.YamlError, ValueError, LookupError):  # Not one mapping, so it is written afresh.
        return None


def _write_yaml(value: Json) -> str:
    try:
        return yaml.dump(value, sort_keys=True)
    except yaml.YamlError as error:
        raise ConversionError(f"it cannot be written as YAML: {error}", fix="simplify it") from None
