"""How two schemas differ, each difference with the step that handles it.

`new` writes these steps. `check` compares what a converter's steps leave with the newer schema,
and reports the same differences as unhandled.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from convsvc.kube.paths import EACH, FieldPath, format_path
from convsvc.kube.schema import ANY, ENVELOPE, UNKNOWN, Schema

_PYTHON_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
# Text that `retype` can read as a boolean or a number.
_READABLE = re.compile(r"true|false|-?[0-9]+(\.[0-9]+)?")
# Words in a field's name, an enum value and a description that hint at what a step should do.
_SOUNDS_LIKE_TIME = re.compile("timeout|interval|duration|period|delay|ttl", re.IGNORECASE)
_SOUNDS_FALSE = ("false", "no", "off", "disabled", "never", "none")
_SOUNDS_DELIMITED = re.compile(r"comma|separat|delimit|\blist of", re.IGNORECASE)


class StepSpec(NamedTuple):
    """A step as data. The argument `to` is a FieldPath, and `values` is a tuple of pairs."""

    name: str
    path: FieldPath
    arguments: tuple[tuple[str, Any], ...] = ()
    # The steps inside an `each`. Until `grouping.nest` has run, their paths hold EACH instead.
    steps: tuple["StepSpec", ...] = ()
    # Why the step is there, if its arguments do not show it.
    comment: str = ""


class Difference(NamedTuple):
    """One difference. Each choice lists steps that handle it. If in doubt, it has a question."""

    path: FieldPath
    problem: str
    choices: tuple[tuple[StepSpec, ...], ...]
    question: str | None = None
    # What speaks for the first choice.
    clue: str = ""


def call(name: str, path: FieldPath, **arguments: object) -> StepSpec:
    return StepSpec(name, path, tuple(arguments.items()))


def letters(text: object) -> str:
    """Return `text` without case and punctuation, so that two spellings of a name are equal."""
    return "".join(filter(str.isalnum, str(text))).casefold() or str(text)


class SchemaComparison:
    def __init__(
        self, older: Schema, newer: Schema, versions: tuple[str, str], path: FieldPath = ()
    ) -> None:
        self.schemas, self.versions = (older, newer), versions
        # The paths that both versions have once the steps have run, with both schemas.
        self.shared: dict[FieldPath, tuple[Schema, Schema]] = {}
        # The schemas of the fields that one version lacks.
        self.removed: dict[FieldPath, Schema] = {}
        self.added: dict[FieldPath, Schema] = {}
        self.differences = list(self._enter(older, newer, path))

    def _enter(self, old: Schema, new: Schema, path: FieldPath) -> Iterator[Difference]:
        """Compare the whole object, or a part that no move can enter or leave."""
        return self._compare(old, new, path)

    def _compare(self, old: Schema, new: Schema, path: FieldPath) -> Iterator[Difference]:
        kinds = old.kind, new.kind
        if old.kind != new.kind and not _one_includes_the_other(old, new):
            yield from self._reshaped(old, new, path)
            return
        self.shared[path] = old, new
        if kinds in (("array", "array"), ("map", "map")):
            yield from self._enter(old.items, new.items, (*path, EACH))
        elif "object" in kinds and "map" not in kinds:
            yield from self._fields(old, new, path)
        else:
            yield from self._enums(old, new, path)

    def _fields(self, old: Schema, new: Schema, path: FieldPath) -> Iterator[Difference]:
        before, after = old.fields, new.fields
        is_object = new.root or old.embedded or new.embedded
        for name, field in (before | after).items():
            here = (*path, name)
            if old.field(name) is None or new.field(name) is None:
                has, lacks = self.versions if name in before else self.versions[::-1]
                (self.removed if name in before else self.added)[here] = field
                step = call("removed" if name in before else "added", here)
                yield settled(step, f"is only in {has}, so its value never arrives in {lacks}")
            # A whole object keeps its apiVersion, kind and metadata, whatever its schema lists.
            elif name in before and name in after and not (is_object and name in ENVELOPE):
                yield from self._compare(before[name], after[name], here)

    def _enums(self, old: Schema, new: Schema, path: FieldPath) -> Iterator[Difference]:
        gone, _ = enum_changes(old, new)
        spellings = {letters(value): value for value in new.enum or ()}
        pairs = tuple((v, spellings[letters(v)]) for v in gone if letters(v) in spellings)
        if pairs:
            told = ", ".join(f"{before} as {after}" for before, after in pairs)
            problem = f"has enum values that {self.versions[1]} respells: {told}"
            yield settled(call("remap", path, values=pairs), problem)

    def _reshaped(self, old: Schema, new: Schema, path: FieldPath) -> Iterator[Difference]:
        older, newer = self.versions
        problem = f"is {describe(old)} in {older} and {describe(new)} in {newer}"
        if certain := certain_step(old, new, path):
            step, old = certain
            yield settled(step, problem)
            yield from self._enter(old, new, path)
        else:
            steps = (*_possible_steps(old, new, path), call("transform", path))
            question = f"{format_path(path) or 'The object'} {problem}. How does it convert?"
            yield Difference(path, problem, tuple((step,) for step in steps), question)


def enum_changes(old: Schema, new: Schema) -> tuple[list[str], list[str]]:
    before, after = ([v for v in one.enum or () if isinstance(v, str)] for one in (old, new))
    if not before or not after:
        return [], []
    return [v for v in before if v not in after], [v for v in after if v not in before]


def settled(step: StepSpec, problem: str) -> Difference:
    return Difference(step.path, problem, ((step,),))


def _one_includes_the_other(old: Schema, new: Schema) -> bool:
    kinds = {old.kind, new.kind}
    if kinds == {"object", "map"}:
        return any(one.open and not one.fields for one in (old, new))
    if kinds == {"int-or-string", "integer"}:
        return not (old.pattern or new.pattern)  # With a pattern, it is a Quantity.
    if "any" in kinds:  # If no schema gives a result's type, `check` learns it from objects.
        return ANY in (old, new) or UNKNOWN in (old, new) or (old.open and new.open)
    return kinds == {"int-or-string", "string"}


def describe(schema: Schema) -> str:
    kind = schema.kind.replace("array", "list").replace("any", "value of any type")
    return f"an {kind}" if kind[0] in "aio" else f"a {kind}"


def certain_step(old: Schema, new: Schema, path: FieldPath) -> tuple[StepSpec, Schema] | None:
    """Return the one step that fits, and what it makes of `old`."""
    kinds = old.kind, new.kind
    if kinds == ("array", "map") and (entry := _entry(old, new)):
        arguments, values = entry
        return call("to_map", path, **arguments), new.with_items(values)
    if kinds == ("map", "array") and (entry := _entry(new, old)):
        # The steps that follow see the list, so the map's values take the place of the entry's.
        arguments, _ = entry
        key, value = arguments["key"], arguments.get("value")
        fields = {key: new.items.fields[key], **({value: old.items} if value else old.items.fields)}
        listed = new.with_items(new.items.with_fields(dict.fromkeys(new.items.fields) | fields))
        return call("to_list", path, **arguments), listed
    if old.kind == "array" and _is_singleton(old, new):
        return call("unwrap", path), old.items
    if new.kind == "array" and _is_singleton(new, old):
        return call("wrap", path), new.with_items(old)
    if _are_scalars(old, new) and not (_may_be_duration(old, new, path) or _has_words(old, new)):
        return _retype(old, new, path), new
    return None


def _are_scalars(*schemas: Schema) -> bool:
    return all(schema.kind in _PYTHON_TYPES for schema in schemas)


def _has_words(*schemas: Schema) -> bool:
    """Tell whether an enum has text that is no number or boolean, which `retype` would refuse."""
    values = (value for schema in schemas for value in schema.enum or ())
    return any(isinstance(value, str) and not _READABLE.fullmatch(value) for value in values)


def _retype(old: Schema, new: Schema, path: FieldPath) -> StepSpec:
    return call("retype", path, old=_PYTHON_TYPES[old.kind], new=_PYTHON_TYPES[new.kind])


def _is_singleton(many: Schema, one: Schema) -> bool:
    item = many.items
    if item.kind != one.kind:
        return False
    if many.max_size == 1:
        return True
    if item.fields and one.fields:
        return bool(item.fields.keys() & one.fields.keys())
    return one.kind != "string" or not _SOUNDS_DELIMITED.search(one.description)


def _entry(entries: Schema, mapping: Schema) -> tuple[dict[str, str], Schema] | None:
    """Return the `key` and `value` that make a map of `entries`, and the values' schema."""
    item, values = entries.items, mapping.items
    fields = item.fields
    texts = [name for name, field in fields.items() if field.kind == "string"]
    lacking = [name for name in texts if name not in values.fields]
    for keys in (entries.list_keys, [n for n in lacking if n in ("name", "key")], lacking):
        if len(keys) == 1 and keys[0] in texts:
            rest = {name: field for name, field in fields.items() if name != keys[0]}
            if rest.keys() & values.fields.keys():
                return {"key": keys[0]}, item.with_fields({keys[0]: None})
            if len(rest) == 1:
                [(name, field)] = rest.items()
                if values.kind in (field.kind, "any") or _are_scalars(field, values):
                    return {"key": keys[0], "value": name}, field
    return None


def _may_be_duration(old: Schema, new: Schema, path: FieldPath) -> bool:
    if {old.kind, new.kind} not in ({"string", "integer"}, {"string", "number"}):
        return False
    if "duration" in (old.format, new.format) or _SOUNDS_LIKE_TIME.search(str(path[-1])):
        return True
    return any(re.search(r"(?i)duration|\bseconds", one.description) for one in (old, new))


def _paired_values(old: Schema, new: Schema) -> tuple[tuple[object, object], ...]:
    """Pair the values of two enums in order. A boolean's `false` gets a word such as `Off`."""
    sides = [one.enum or [] for one in (old, new)]
    if "boolean" in (kinds := (old.kind, new.kind)):
        sides = [sorted(side, key=lambda value: letters(value) in _SOUNDS_FALSE) for side in sides]
        sides[kinds.index("boolean")] = [True, False]
    return tuple(zip(*sides, strict=True)) if len(sides[0]) == len(sides[1]) else ()


def _possible_steps(old: Schema, new: Schema, path: FieldPath) -> Iterator[StepSpec]:
    kinds = old.kind, new.kind
    if _may_be_duration(old, new, path):
        before, after = ("go" if kind == "string" else "seconds" for kind in kinds)
        yield from (call("duration", path, old=before, new=after), _retype(old, new, path))
    elif _are_scalars(old, new) and (pairs := _paired_values(old, new)):
        yield call("remap", path, values=pairs)
    elif kinds == ("int-or-string", "integer"):
        yield call("quantity", path, unit="Mi")
    elif kinds == ("string", "array") and new.items.kind == "string":
        yield from (call("explode", path, separator=","), call("wrap", path))
    elif kinds == ("array", "string") and old.items.kind == "string":
        yield from (call("implode", path, separator=","), call("unwrap", path))
    elif set(kinds) in ({"string", "object"}, {"string", "map"}):
        yield call("parse" if old.kind == "string" else "embed", path, format="yaml")
    yield from (call("move", path, to=inner) for inner in _holders(new, old, path))
    yield from (call("move", inner, to=path) for inner in _holders(old, new, path))


def can_hold(one: Schema, other: Schema) -> bool:
    """Tell whether two fields have one type, and so have their items if they have any."""
    if one.kind in ("array", "map") and one.items.kind != other.items.kind:
        return False
    return one.kind == other.kind


def _holders(parent: Schema, value: Schema, path: FieldPath) -> list[FieldPath]:
    """Return a few fields within `parent` that can hold `value`, a name first."""
    inner = (here for here, one in parent.walk() if EACH not in here and can_hold(one, value))
    return [path + here for here in sorted(inner, key=lambda here: here[-1] != "name")[:3]]
