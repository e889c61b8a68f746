"""`unwrap` and `wrap`, `to_map` and `to_list`: lists that change their shape."""

import re

from convsvc.engine.projection import put, remove
from convsvc.engine.schema import UNKNOWN, Schema, item_schema, known_at
from convsvc.engine.steps.base import Step
from convsvc.engine.steps.lens import ANY, Lens, Way
from convsvc.errors import ConversionError
from convsvc.kube.paths import format_path
from convsvc.kube.values import ABSENT, Json, JsonObject, type_name

LIST, DICT = frozenset({list}), frozenset({dict})


def unwrap(path: str) -> Step:
    """A list becomes its first item, and `[]` absence. Further items travel in the stash."""
    return Singleton("unwrap", path)


def wrap(path: str) -> Step:
    """A value becomes a list of that one item."""
    return Singleton("wrap", path)


def to_map(path: str, key: str, value: str | None = None) -> Step:
    """A list of entries becomes a map, from each entry's field `key` to its field `value`.

    Without `value`, it is to the rest of the entry. The list's order, and entries that the map
    cannot hold, travel in the stash; of two with one key, the map shows the last.
    """
    return Keyed("to_map", path, key, value)


def to_list(path: str, key: str, value: str | None = None) -> Step:
    """A map becomes a list of entries, sorted by `key`: the reverse of `to_map`."""
    return Keyed("to_list", path, key, value)


def _first(items: list[Json]) -> Json:
    return items[0] if items else ABSENT


def _is_single(value: Json) -> bool:
    return type(value) is list and len(value) == 1 and type(value[0]) in _NOT_LIST


def _listed(value: Json) -> list[Json]:
    return [value]


_NOT_LIST = ANY - LIST


class Singleton(Lens):
    """A list in one version, and its first item in the other."""

    def __init__(self, name: str, path: str) -> None:
        super().__init__(name, path)
        self.list_is_older = name == "unwrap"
        self.older_types, self.newer_types = (("array",), ())[:: 1 if self.list_is_older else -1]

    def ways(self, older: Schema, newer: Schema) -> tuple[Way, Way]:
        """Take the first item, and make a list of one."""
        single = newer if self.list_is_older else older
        takes = ANY if single.get("type") == "array" else _NOT_LIST
        first = Way(_first, LIST, ANY, exact=_is_single)
        listed = Way(_listed, takes, LIST, exact=lambda value: type(value) in takes)
        return (first, listed) if self.list_is_older else (listed, first)

    def shape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """Take the items' schema, or put one around."""
        if up == self.list_is_older:
            return item_schema(schema)
        return {"type": "array", "items": schema}


class Keyed(Lens):
    """A list of entries in one version, and a map in the other."""

    def __init__(self, name: str, path: str, key: str, value: str | None) -> None:
        super().__init__(name, path, key=key, **({} if value is None else {"value": value}))
        if not isinstance(key, str) or not key or not isinstance(value, str | None) or key == value:
            raise self.mistake("key and value name two different fields of an entry")
        self.key, self.value = key, value
        self.keys = [[(key,)]]
        self.list_is_older = name == "to_map"
        types = (("array",), ("object",))
        self.older_types, self.newer_types = types[:: 1 if self.list_is_older else -1]

    def ways(self, older: Schema, newer: Schema) -> tuple[Way, Way]:
        """Make the map, and the list."""
        entry = item_schema(older if self.list_is_older else newer)
        numbered = known_at(entry, (self.key,)).get("type") == "integer"
        mapped = Way(self._to_map, LIST, DICT)
        listed = Way(lambda values: self._to_list(values, numbered), DICT, LIST)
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

    def _to_list(self, values: JsonObject, numbered: bool) -> list[Json]:
        entries = []
        for name, value in sorted(values.items(), key=lambda pair: pair[0]):
            if numbered and not re.fullmatch(r"0|-?[1-9][0-9]{0,18}", name):
                raise ConversionError(
                    f"the key is not an integer, as the list's field {self.key} must be",
                    path=format_path([name]),
                    fix="use integers as keys",
                )
            if self.value is not None:
                fields = {self.value: value}
            elif type(value) is dict:
                fields = {key: item for key, item in value.items() if key != self.key}
            elif value is None:
                continue
            else:
                raise ConversionError(
                    f"the value is {type_name(value)}",
                    path=format_path([name]),
                    fix=f"make it an object, or give {self.name} a value= field to put it in",
                )
            entries.append({self.key: int(name) if numbered else name, **fields})
        return entries

    def shape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """Turn the entries' schema into that of the map's values, or back."""
        item, hinted = item_schema(schema), item_schema(hint)
        if up == self.list_is_older:
            if self.value is None:
                values = remove(item, (self.key,), UNKNOWN)
            else:
                values = known_at(item, (self.value,))
            return {"type": "object", "additionalProperties": values}
        if self.value is not None:  # The entries' other fields are kept by the step itself.
            item = put({"type": "object"} if hinted is UNKNOWN else hinted, (self.value,), item)
        name = known_at(hinted, (self.key,))
        item = put(item, (self.key,), {"type": "string"} if name is UNKNOWN else name, True)
        return {"type": "array", "items": item}

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        """Also require the entries' fields."""
        super().check(older, newer, names)
        side = 0 if self.list_is_older else 1
        entry = item_schema(known_at((older, newer)[side], self.segments))
        owner = f"an entry in {names[side]}"
        self.find(entry, (self.key,), owner, "string", "integer")
        if self.value is not None:
            self.find(entry, (self.value,), owner)
