"""YAML, read as Kubernetes reads it and written so that it reads back the same.

libyaml turns text into events and back. Values are built here, without recursion, because
PyYAML's own loaders give other values than Kubernetes and have no limits.
"""

import base64
import marshal
import math
import re
from collections.abc import Iterator
from types import NoneType
from typing import Any

import yaml

from convsvc.errors import ConvsvcError
from convsvc.kube.values import Json
from convsvc.yaml.scalars import Scalar, needs_quotes, resolve_plain, spell

# Real documents stay under 50 levels; this is below the limits of libyaml and of Python calls.
MAX_DEPTH = 500
# The API server refuses a larger request, so aliases that add more make no usable object.
MAX_ALIAS_BYTES = 3 * 1024 * 1024
# That limit is for each document. This one keeps a small file of many from filling the memory.
_MAX_ALIAS_GROWTH = 100
# Deeper levels are written inline, or the indentation would outgrow the data.
_MAX_INDENTED_DEPTH = 64

_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES = {"null": (NoneType,), "bool": (bool,), "int": (int,), "float": (int, float)}
_TOO_DEEP = f"it nests deeper than {MAX_DEPTH} levels"
_NO_BREAK_SPACE = re.compile(r"^[- ]*\w+:\xa0", re.MULTILINE)
_STRAY = {
    "\t": "found a tab; indent with spaces",
    "`": "found a backtick; remove Markdown's fence, or quote the text",
    "@": "text that starts with @ needs quotes",
}
# What an open mapping waits for, when it is not the value of an ordinary key.
_KEY, _MERGE = object(), object()
_UNFINISHED = object()


class YamlError(ConvsvcError):
    """Text is not YAML that Kubernetes accepts. The message never quotes it: it may be secret."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line

    def __str__(self) -> str:
        return self.problem if self.line is None else f"line {self.line}: {self.problem}"


def load(text: str) -> Json:
    """Return the first document, as Kubernetes does, or None if there is none."""
    return next(_DocumentReader(text).documents(), None)


def load_all(text: str) -> list[Json]:
    return [document for document in _DocumentReader(text).documents() if document is not None]


def load_with_nodes(text: str) -> list[tuple[Json, yaml.Node]]:
    """Return what `load_all` does, each document with its nodes, which know their places."""
    # Read the values first, which enforces the limits on depth and aliases that composing lacks.
    documents = list(_DocumentReader(text).documents())
    try:
        nodes = list(yaml.compose_all(text, Loader=yaml.CBaseLoader))
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    return [pair for pair in zip(documents, nodes, strict=True) if pair[0] is not None]


def dump(value: Json, *, sort_keys: bool = False) -> str:
    """Return `value` as one block-style document, with no aliases and no folded lines."""
    events = _events(value, sort_keys)
    try:
        return str(yaml.emit(events, Dumper=yaml.CDumper, allow_unicode=True, width=-1))
    except UnicodeEncodeError:
        raise YamlError("a string is not valid Unicode") from None


class _DocumentReader:
    def __init__(self, text: str) -> None:
        self._text = text
        self._anchors: dict[str, Any] = {}
        # The bytes that aliases have added, and may add by the end of this document and in all.
        self._alias_bytes = self._allowed = 0
        self._most = MAX_ALIAS_BYTES + len(text) * _MAX_ALIAS_GROWTH
        # By id: each aliased value (held, so that the id stays its own), its size and its height.
        self._measured: dict[int, tuple[Any, int, int]] = {}

    def documents(self) -> Iterator[Json]:
        try:
            parser = yaml.CBaseLoader(self._text)
            while event := parser.get_event():
                if type(event) is yaml.DocumentStartEvent:
                    self._allowed = min(self._alias_bytes + MAX_ALIAS_BYTES, self._most)
                    self._anchors.clear()
                    self._measured.clear()
                    document = self._document(parser)
                    parser.get_event()  # The document's end, where an error may still show.
                    # Aliases become copies only now, so a bomb is refused before it is built.
                    yield marshal.loads(_pack(document)) if self._measured else document
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(error, self._text) from None
        except yaml.reader.ReaderError as error:
            line = self._text.encode()[: error.position].count(b"\n") + 1
            raise YamlError(str(error.reason), line) from None
        except UnicodeError:
            raise YamlError("it is not valid Unicode") from None

    def _document(self, parser: yaml.CBaseLoader) -> Any:
        parents: list[tuple[Any, Any, str | None]] = []
        current: Any = None
        key: Any = None  # None in a list.
        event: Any
        for event in iter(parser.get_event, None):
            kind = type(event)
            if kind is yaml.ScalarEvent:
                anchor, value = event.anchor, event.value
                if key is _KEY and value == "<<" and (event.implicit[0] or event.tag):
                    key = _MERGE
                    continue
                if event.tag:
                    value = _tagged(event)
                elif event.implicit[0]:
                    value = resolve_plain(value)
                if type(value) is float and not math.isfinite(value):
                    raise _error("JSON has no .inf or .nan; quote it to make it text", event)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                if len(parents) >= MAX_DEPTH:
                    raise _error(_TOO_DEEP, event)
                if event.anchor:
                    self._anchors[event.anchor] = _UNFINISHED
                parents.append((current, key, event.anchor))
                current, key = ({}, _KEY) if kind is yaml.MappingStartEvent else ([], None)
                continue
            elif kind is yaml.AliasEvent:
                anchor, value = None, self._aliased(event, len(parents))
            else:
                value = current
                current, key, anchor = parents.pop()

            if anchor:
                self._anchors[anchor] = value
            if key is _KEY:
                key = value if type(value) is str else _key(value, event)
            elif key is _MERGE:
                _merge(current, value, event)
                key = _KEY
            elif key is not None:
                current[key] = value
                key = _KEY
            elif parents:
                current.append(value)
            else:
                return value

    def _aliased(self, alias: Any, depth: int) -> Any:
        """Return what `alias` names, if one more copy of it stays within the limits."""
        if alias.anchor not in self._anchors:
            raise _error("an alias names no anchor; quote text that starts with *", alias)
        value = self._anchors[alias.anchor]
        if value is _UNFINISHED:
            raise _error("an anchor contains an alias of itself", alias)
        if id(value) not in self._measured:
            self._measured[id(value)] = value, len(_pack(value)), _height(value)
        _, size, height = self._measured[id(value)]
        self._alias_bytes += size
        if self._alias_bytes > self._allowed:
            raise _error(f"its aliases expand to more than {MAX_ALIAS_BYTES >> 20} MiB", alias)
        if depth + height > MAX_DEPTH:
            raise _error(_TOO_DEEP, alias)
        return value


def _pack(value: Any) -> bytes:
    # Version 2 writes a shared part each time that it occurs, as JSON does.
    return marshal.dumps(value, 2)


def _error(problem: str, event: Any) -> YamlError:
    return YamlError(problem, event.start_mark.line + 1)


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> YamlError:
    # libyaml's descriptions are constants; only str(error) could quote the text.
    problem, mark, start = str(error.problem), error.problem_mark, error.context_mark
    if mark and (hint := _STRAY.get(text[mark.index : mark.index + 1])):
        problem = hint
    elif mark and (key := _NO_BREAK_SPACE.search(text, 0, mark.index + 2)):
        return YamlError("a no-break space follows a key", text.count("\n", 0, key.end()) + 1)
    elif "nesting depth" in problem:  # Newer libyaml looks ahead, and may see it first.
        problem = _TOO_DEEP
    elif mark and start and start.line != mark.line:
        problem += f" ({error.context} from line {start.line + 1})"
    return YamlError(problem, mark.line + 1 if mark else None)


def _tagged(event: Any) -> Scalar:
    text: str = event.value
    tag = event.tag.removeprefix(_TAG) if event.tag.startswith(_TAG) else None
    if tag == "binary":
        try:
            packed = text.replace("\n", "").replace("\r", "")
            return base64.b64decode(packed, validate=True).decode(errors="replace")
        except ValueError:
            raise _error("a !!binary value is not base64", event) from None
    if tag not in _TAGGED_TYPES:
        return text
    if type(value := resolve_plain(text)) not in _TAGGED_TYPES[tag]:
        raise _error(f"a value does not fit its tag !!{tag}", event)
    return value


def _key(value: Any, event: Any) -> str:
    if isinstance(value, int | float):
        return spell(value)
    raise _error("a key is null, a list or a mapping; quote it to make it text", event)


def _merge(mapping: dict[str, Any], value: Any, event: Any) -> None:
    # Unlike YAML 1.1, Kubernetes lets a merge overwrite the keys that stand above it.
    for source in reversed(value) if isinstance(value, list) else [value]:
        if not isinstance(source, dict):
            raise _error("<< takes a mapping or a list of mappings", event)
        mapping.update(source)


def _height(value: Any) -> int:
    height, level = 0, [value]
    while distinct := {id(item): item for item in level if isinstance(item, dict | list)}:
        height += 1
        level = []
        for item in distinct.values():
            level += item.values() if isinstance(item, dict) else item
    return height


def _events(document: Json, sort_keys: bool) -> Iterator[yaml.Event]:
    yield yaml.StreamStartEvent()
    yield yaml.DocumentStartEvent()
    pending: list[Any] = [document]
    depth = 0
    while pending:
        value = pending.pop()
        if isinstance(value, yaml.Event):
            depth -= 1
            yield value
        elif isinstance(value, dict | list):
            depth += 1
            if depth > MAX_DEPTH:
                raise YamlError(_TOO_DEEP)
            inline = depth > _MAX_INDENTED_DEPTH
            if isinstance(value, list):
                yield yaml.SequenceStartEvent(None, None, True, flow_style=inline)
                pending += [yaml.SequenceEndEvent(), *reversed(value)]
            else:
                yield yaml.MappingStartEvent(None, None, True, flow_style=inline)
                pending.append(yaml.MappingEndEvent())
                for key in sorted(value, reverse=True) if sort_keys else reversed(value):
                    pending += [value[key], key]
        else:
            yield _scalar_event(value)
    yield yaml.DocumentEndEvent()
    yield yaml.StreamEndEvent()


def _scalar_event(value: object) -> yaml.ScalarEvent:
    if isinstance(value, str):
        style = "|" if "\n" in value else None
        # YAML 1.1 takes the last three for line breaks, and 1.2 does not.
        if needs_quotes(value) or "\x85" in value or "\u2028" in value or "\u2029" in value:
            style = '"'
        return yaml.ScalarEvent(None, None, (True, True), str.__str__(value), style=style)
    if value is None or (isinstance(value, int | float) and abs(value) < math.inf):
        return yaml.ScalarEvent(None, None, (True, False), spell(value))
    raise YamlError(f"JSON cannot hold this {type(value).__name__}")
