"""`unwrap` and `wrap`, `to_map` and `to_list`: lists that change their shape."""

import re

from convsvc.engine.hints import HintWriter
from convsvc.engine.projection import OBJECT, put, remove
from convsvc.engine.steps.base import Step
from convsvc.engine.steps.value import ANY_TYPE, DICT, LIST, Direction, ValueStep
from convsvc.errors import ConversionError
from convsvc.kube.paths import EACH, FieldPath, locate, starts_with
from convsvc.kube.schema import UNKNOWN, Schema
from convsvc.kube.values import ABSENT, Json, JsonObject, type_name

_NOT_LIST = ANY_TYPE - LIST
_ARRAY = Schema({"type": "array"})


def unwrap(path: str) -> Step:
    """A list becomes its first item, and `[]` absence. Further items travel in the stash."""
    return WrapStep("unwrap", path)


def wrap(path: str) -> Step:
    """A value becomes a list of that one item."""
    return WrapStep("wrap", path)


def to_map(path: str, key: str, value: str | None = None) -> Step:
    """A list of entries becomes a map, from each entry's field `key` to its field `value`.

    Without `value`, it is to the rest of the entry. The list's order, and entries that the map
    cannot hold, travel in the stash; of two with one key, the map shows the last.
    """
    return MapListStep("to_map", path, key, value)


def to_list(path: str, key: str, value: str | None = None) -> Step:
    """A map becomes a list of entries, sorted by `key`: the reverse of `to_map`."""
    return MapListStep("to_list", path, key, value)


def _first(items: list[Json]) -> Json:
    return items[0] if items else ABSENT


def _is_single(value: Json) -> bool:
    return type(value) is list and len(value) == 1 and type(value[0]) in _NOT_LIST


def _listed(value: Json) -> list[Json]:
    return [value]


class WrapStep(ValueStep):
    """A list in one version, and its first item in the other."""

    def __init__(self, name: str, path: str) -> None:
        super().__init__(name, path)
        self.list_is_older = name == "unwrap"
        self.older_types, self.newer_types = (("array",), ())[:: 1 if self.list_is_older else -1]

    def directions(self, older: Schema, newer: Schema) -> tuple[Direction, Direction]:
        many, single = (older, newer) if self.list_is_older else (newer, older)
        single = many.items if single is UNKNOWN else single
        takes = ANY_TYPE if single.type == "array" else _NOT_LIST
        first = Direction(_first, LIST, ANY_TYPE, exact=_is_single)
        listed = Direction(_listed, takes, LIST, exact=lambda value: type(value) in takes)
        return (first, listed) if self.list_is_older else (listed, first)

    def shape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        if up == self.list_is_older:
            return schema.items
        return _ARRAY.with_items(schema)

    def sources(self, path: FieldPath, up: bool) -> list[FieldPath]:
        rest = path[len(self.segments) :]
        if not rest or not starts_with(path, self.segments):
            return [path]
        if up == self.list_is_older:
            return [(*self.segments, EACH, *rest)]
        return [(*self.segments, *rest[1:])] if rest[0] is EACH else []

    def write_hints(self, writer: HintWriter, up: bool) -> None:
        """Say that the single value is the list's first item, whatever a client makes of it."""
        super().write_hints(writer, up)
        for hints in writer.list_at(self.segments) if up == self.list_is_older else ():
            hints.first_item_only = True


class MapListStep(ValueStep):
    """A list of entries in one version, and a map in the other."""

    def __init__(self, name: str, path: str, key: str, value: str | None) -> None:
        super().__init__(name, path, key=key, **({} if value is None else {"value": value}))
        if not isinstance(key, str) or not key or not isinstance(value, str | None) or key == value:
            raise self.mistake("key and value name two different fields of an entry")
        self.key, self.value = key, value
        needed = key if value is None else f"{key} or {value}"
        self.rounds = f"would leave out an entry that has no {needed}, or whose {key} comes again"
        self.list_is_older = name == "to_map"
        types = (("array",), ("object",))
        self.older_types, self.newer_types = types[:: 1 if self.list_is_older else -1]

    def directions(self, older: Schema, newer: Schema) -> tuple[Direction, Direction]:
        entry = (older if self.list_is_older else newer).items
        numbered = entry.known_at((self.key,)).type == "integer"
        mapped = Direction(self._to_map, LIST, DICT, rounded=self._left_out)
        listed = Direction(lambda values: self._to_list(values, numbered), DICT, LIST)
        return (mapped, listed) if self.list_is_older else (listed, mapped)

    def _to_map(self, entries: list[Json]) -> JsonObject:
        result = {}
        for entry in entries:
            name = entry.get(self.key) if type(entry) is dict else None
            if type(name) not in (str, int):
                continue
            if self.value is None:
                result[str(name)] = {key: item for key, item in entry.items() if key != self.key}
            elif entry.get(self.value) is not None:
                result[str(name)] = entry[self.value]
        return result

    def _left_out(self, entries: list[Json], values: JsonObject) -> list[Json]:
        """Return the entries that lack their key or value, or whose key a later one has."""
        if len(values) == len(entries):
            return []
        shown = {name: at for at, entry in enumerate(entries) for name in self._to_map([entry])}
        places = set(shown.values())
        return [entry for at, entry in enumerate(entries) if at not in places]

    def _to_list(self, values: JsonObject, numbered: bool) -> list[Json]:
        entries = []
        for name, value in sorted(values.items(), key=lambda pair: pair[0]):
            if numbered and not re.fullmatch(r"0|-?[1-9][0-9]{0,18}", name):
                problem = f"the key is not an integer, as the list's field {self.key} must be"
                raise locate(ConversionError(problem, fix="use integers as keys"), (name,))
            if self.value is not None:
                fields = {self.value: value}
            elif type(value) is dict:
                fields = {key: item for key, item in value.items() if key != self.key}
            elif value is None:
                continue
            else:
                fix = f"make it an object, or give {self.name} a value= field to put it in"
                raise locate(ConversionError(f"the value is {type_name(value)}", fix=fix), (name,))
            entries.append({self.key: int(name) if numbered else name, **fields})
        return entries

    def shape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        item, hinted = schema.items, hint.items
        if up == self.list_is_older:
            if self.value is None:
                return OBJECT.with_items(remove(item, (self.key,), UNKNOWN))
            return OBJECT.with_items(item.known_at((self.value,)))
        if self.value is not None:  # The entries' other fields travel in the stash.
            item = put(OBJECT if hinted is UNKNOWN else hinted, (self.value,), item)
        name = hinted.known_at((self.key,))
        name = Schema({"type": "string"}) if name is UNKNOWN else name
        return _ARRAY.with_items(put(item, (self.key,), name, required=True))

    def sources(self, path: FieldPath, up: bool) -> list[FieldPath]:
        depth = len(self.segments) + 1
        if len(path) < depth or not starts_with(path, self.segments):
            return [path]
        rest, inner = path[depth:], () if self.value is None else (self.value,)
        if up == self.list_is_older:
            return [(*self.segments, EACH, *inner, *rest)] if path[depth - 1] is EACH else []
        is_value = starts_with(rest, inner) and rest[:1] != (self.key,)
        return [path[:depth] + rest[len(inner) :]] if is_value else []

    def write_hints(self, writer: HintWriter, up: bool) -> None:
        """Say that the entries are known by their key, and come back sorted by it."""
        super().write_hints(writer, up)
        if up == self.list_is_older:
            writer.add_item_key(self.segments, [(self.key,)])
            for hints in writer.list_at(self.segments):
                hints.reorders = True

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        super().check(older, newer, names)
        side = 0 if self.list_is_older else 1
        entry = (older, newer)[side].known_at(self.segments).items
        owner = f"an entry in {names[side]}"
        self.find(entry, (self.key,), owner, "string", "integer")
        if self.value is not None:
            self.find(entry, (self.value,), owner)
