"""How two schemas differ, each difference with the step that handles it.

`new` writes these steps. `check` compares what a converter's steps leave with the newer schema,
and reports the same differences as unhandled.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from convsvc.authoring.schemas import (
    ROOT_FIELDS,
    Place,
    fields_of,
    item_of,
    kind_of,
    letters,
    list_keys,
    spell,
)
from convsvc.engine.schema import FREE, OPEN, Schema

_PYTHON_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_SOUNDS_LIKE_TIME = re.compile("timeout|interval|duration|period|delay|ttl", re.IGNORECASE)
_READABLE = re.compile(r"true|false|-?[0-9]+(\.[0-9]+)?")
_SOUNDS_FALSE = ("false", "no", "off", "disabled", "never", "none")
_SOUNDS_DELIMITED = re.compile("comma|separated|delimited", re.IGNORECASE)


@dataclass(frozen=True)
class Call:
    """A step as data. A `to` is a Place, and `values` a tuple of pairs."""

    name: str
    place: Place
    arguments: tuple[tuple[str, object], ...] = ()


@dataclass(frozen=True)
class Difference:
    """One difference. Each choice is a way to handle it; with a question, the author picks."""

    place: Place
    problem: str
    choices: tuple[tuple[Call, ...], ...]
    question: str | None = None


def call(name: str, place: Place, **arguments: object) -> Call:
    """Return the step `name` at `place`."""
    return Call(name, place, tuple(arguments.items()))


class Comparison:
    """The differences between two versions' schemas, parents before their children."""

    def __init__(
        self, older: Schema, newer: Schema, versions: tuple[str, str], place: Place = ()
    ) -> None:
        self.versions = versions
        # The places that both have once the steps have run, with their older and newer schemas.
        self.shared: dict[Place, tuple[Schema, Schema]] = {}
        # The schemas of the fields that one version lacks.
        self.removed: dict[Place, Schema] = {}
        self.added: dict[Place, Schema] = {}
        self.differences = list(self._compare(older, newer, place))

    def _compare(self, old: Schema, new: Schema, place: Place) -> Iterator[Difference]:
        kinds = kind_of(old), kind_of(new)
        if kinds[0] != kinds[1] and not _one_includes_the_other(old, new):
            yield from self._reshaped(old, new, place)
            return
        self.shared[place] = old, new
        if kinds in (("array", "array"), ("map", "map")):
            yield from self._compare(item_of(old), item_of(new), (*place, None))
        elif "object" in kinds and "map" not in kinds:
            yield from self._fields(old, new, place)
        else:
            yield from self._enums(old, new, place)

    def _fields(self, old: Schema, new: Schema, place: Place) -> Iterator[Difference]:
        before, after = fields_of(old), fields_of(new)
        if bool(old.get(OPEN)) != bool(new.get(OPEN)):
            keeps, prunes = self.versions if old.get(OPEN) else self.versions[::-1]
            yield _open(place, f"keeps unknown fields in {keeps}, and {prunes} prunes them")
        for name in {**before, **after}:
            here = (*place, name)
            if not place and name in ROOT_FIELDS:
                continue
            if name in before and name in after:
                yield from self._compare(before[name], after[name], here)
            elif name in before and not new.get(OPEN):
                self.removed[here] = before[name]
                yield _settled(call("removed", here), self._only_in(*self.versions))
            elif name in after and not old.get(OPEN):
                self.added[here] = after[name]
                yield _settled(call("added", here), self._only_in(*self.versions[::-1]))

    @staticmethod
    def _only_in(has: str, lacks: str) -> str:
        return f"is only in {has}, so the API server prunes it in {lacks}"

    def _enums(self, old: Schema, new: Schema, place: Place) -> Iterator[Difference]:
        gone, came = enum_changes(old, new)
        spellings = {letters(value): value for value in [*new.get("enum", ()), *came]}
        pairs = tuple((v, spellings[letters(v)]) for v in gone if letters(v) in spellings)
        if pairs:
            told = ", ".join(f"{before} as {after}" for before, after in pairs)
            problem = f"has enum values that {self.versions[1]} respells: {told}"
            yield _settled(call("remap", place, values=pairs), problem)

    def _reshaped(self, old: Schema, new: Schema, place: Place) -> Iterator[Difference]:
        problem = (
            f"is {_describe(old)} in {self.versions[0]} and {_describe(new)} in {self.versions[1]}"
        )
        if certain := _certain_step(old, new, place):
            step, old, new = certain
            yield _settled(step, problem)
            yield from self._compare(old, new, place)
        else:
            yield _open(place, problem, *_possible_steps(old, new, place))


def enum_changes(old: Schema, new: Schema) -> tuple[list[str], list[str]]:
    """Return the text values that only the older enum has, and those that only the newer has."""
    before, after = ([v for v in one.get("enum", ()) if isinstance(v, str)] for one in (old, new))
    if not before or not after:
        return [], []
    return [v for v in before if v not in after], [v for v in after if v not in before]


def _settled(step: Call, problem: str) -> Difference:
    return Difference(step.place, problem, ((step,),))


def _open(place: Place, problem: str, *steps: Call) -> Difference:
    choices = tuple((step,) for step in (*steps, call("transform", place)))
    question = f"{spell(place) or 'The object'} {problem}. How does it convert?"
    return Difference(place, problem, choices, question)


def _one_includes_the_other(old: Schema, new: Schema) -> bool:
    """Whether the two types differ only in that one is narrower."""
    kinds = {kind_of(old), kind_of(new)}
    if kinds == {"object", "map"}:
        return any(one.get(OPEN) and not fields_of(one) for one in (old, new))
    if kinds == {"int-or-string", "integer"}:
        return not (old.get("pattern") or new.get("pattern"))  # With one, it is a Quantity.
    if "any" in kinds:  # A step's result of unknown type is FREE; only objects tell what it is.
        return FREE in (old, new) or all(one.get(OPEN) for one in (old, new))
    return kinds == {"int-or-string", "string"}


def _describe(schema: Schema) -> str:
    kind = kind_of(schema).replace("array", "list").replace("any", "value of any type")
    return f"an {kind}" if kind[0] in "aio" else f"a {kind}"


def _certain_step(old: Schema, new: Schema, place: Place) -> tuple[Call, Schema, Schema] | None:
    """Return the one step that fits, with the two schemas that are left to compare after it."""
    kinds = kind_of(old), kind_of(new)
    if kinds == ("array", "map") and (entry := _entry(old, new)):
        arguments, values = entry
        return call("to_map", place, **arguments), {**new, "additionalProperties": values}, new
    if kinds == ("map", "array") and (entry := _entry(new, old)):
        # The steps that follow see the list, so the map's values take the place of the entry's.
        arguments, _ = entry
        fields = {arguments["key"]: fields_of(item_of(new))[arguments["key"]]}
        value = arguments.get("value")
        fields |= {value: item_of(old)} if value else fields_of(item_of(old))
        listed = {**new, "items": {**item_of(new), "properties": fields}}
        return call("to_list", place, **arguments), listed, new
    if kinds[0] == "array" and _is_singleton(old, new):
        return call("unwrap", place), item_of(old), new
    if kinds[1] == "array" and _is_singleton(new, old):
        return call("wrap", place), {**new, "items": old}, new
    if _are_scalars(old, new) and not (_may_be_duration(old, new, place) or _has_words(old, new)):
        return _retype(old, new, place), new, new
    return None


def _are_scalars(*schemas: Schema) -> bool:
    return all(kind_of(schema) in _PYTHON_TYPES for schema in schemas)


def _has_words(*schemas: Schema) -> bool:
    """Whether an enum has text that is no number or boolean, which `retype` would refuse."""
    values = (value for schema in schemas for value in schema.get("enum", ()))
    return any(isinstance(value, str) and not _READABLE.fullmatch(value) for value in values)


def _retype(old: Schema, new: Schema, place: Place) -> Call:
    return call("retype", place, old=_PYTHON_TYPES[old["type"]], new=_PYTHON_TYPES[new["type"]])


def _is_singleton(many: Schema, one: Schema) -> bool:
    item = item_of(many)
    if kind_of(item) != kind_of(one):
        return False
    if many.get("maxItems") == 1:
        return True
    if fields_of(item) and fields_of(one):
        return bool(fields_of(item).keys() & fields_of(one).keys())
    return kind_of(one) != "string" or not _SOUNDS_DELIMITED.search(str(one.get("description")))


def _entry(entries: Schema, mapping: Schema) -> tuple[dict[str, str], Schema] | None:
    """Return the `key` and `value` that make a map of `entries`, and the values' schema."""
    item, values = item_of(entries), item_of(mapping)
    fields = fields_of(item)
    texts = [name for name, field in fields.items() if kind_of(field) == "string"]
    lacking = [name for name in texts if name not in fields_of(values)]
    for keys in (list_keys(entries), [n for n in lacking if n in ("name", "key")], lacking):
        if len(keys) == 1 and keys[0] in texts:
            rest = {name: field for name, field in fields.items() if name != keys[0]}
            if rest.keys() & fields_of(values).keys():
                return {"key": keys[0]}, {**item, "properties": rest}
            if len(rest) == 1:
                [(name, field)] = rest.items()
                if kind_of(field) == kind_of(values) or _are_scalars(field, values):
                    return {"key": keys[0], "value": name}, field
    return None


def _may_be_duration(old: Schema, new: Schema, place: Place) -> bool:
    if {kind_of(old), kind_of(new)} not in ({"string", "integer"}, {"string", "number"}):
        return False
    formats = old.get("format"), new.get("format")
    return "duration" in formats or bool(_SOUNDS_LIKE_TIME.search(str(place[-1])))


def _paired_values(old: Schema, new: Schema) -> tuple[tuple[object, object], ...]:
    """Pair the values of two enums in their order; a boolean's `true` with what sounds like it."""
    sides = [one.get("enum", []) for one in (old, new)]
    if "boolean" in (kinds := (kind_of(old), kind_of(new))):
        sides = [sorted(side, key=lambda value: letters(value) in _SOUNDS_FALSE) for side in sides]
        sides[kinds.index("boolean")] = [True, False]
    return tuple(zip(*sides, strict=False))


def _possible_steps(old: Schema, new: Schema, place: Place) -> Iterator[Call]:
    kinds = kind_of(old), kind_of(new)
    if _may_be_duration(old, new, place):
        units = ("go", "seconds") if kinds[0] == "string" else ("seconds", "go")
        yield call("duration", place, old=units[0], new=units[1])
        yield _retype(old, new, place)
    elif _are_scalars(old, new) and (pairs := _paired_values(old, new)):
        yield call("remap", place, values=pairs)
    elif kinds == ("int-or-string", "integer"):
        yield call("quantity", place, unit="Mi")
    elif kinds == ("string", "array"):
        yield from (call("explode", place, separator=","), call("wrap", place))
    elif kinds == ("array", "string"):
        yield from (call("implode", place, separator=","), call("unwrap", place))
    elif kinds[0] == "string" and kinds[1] in ("object", "map"):
        yield call("parse", place, format="yaml")
    elif kinds[1] == "string" and kinds[0] in ("object", "map"):
        yield call("embed", place, format="yaml")
    children = [name for name, field in fields_of(new).items() if kind_of(field) == kinds[0]]
    if len(children) == 1:
        yield call("move", place, to=(*place, children[0]))
    children = [name for name, field in fields_of(old).items() if kind_of(field) == kinds[1]]
    if len(children) == 1:
        yield call("move", (*place, children[0]), to=place)
