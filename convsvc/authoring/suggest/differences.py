"""How two schemas differ, each difference with the step that handles it.

`new` writes these steps. `check` compares what a converter's steps leave with the newer schema,
and reports the same differences as unhandled.
"""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from convsvc.kube.paths import EACH, FieldPath, format_path
from convsvc.kube.schema import ANY, ENVELOPE, UNKNOWN, Schema

_PYTHON_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
# Text that `retype` can read as a boolean or a number.
_READABLE = re.compile(r"true|false|-?[0-9]+(\.[0-9]+)?")
# Words in a field's name, an enum value and a description that hint at what a step should do.
_SOUNDS_LIKE_TIME = re.compile("timeout|interval|duration|period|delay|ttl", re.IGNORECASE)
_SOUNDS_FALSE = ("false", "no", "off", "disabled", "never", "none")
_SOUNDS_DELIMITED = re.compile("comma|separated|delimited", re.IGNORECASE)
# Two names count as alike from this difflib ratio on: "timeout" and "timeoutSeconds" get 0.67.
_ALIKE = 0.6


class StepSpec(NamedTuple):
    """A step as data. The argument `to` is a FieldPath, and `values` is a tuple of pairs."""

    name: str
    path: FieldPath
    arguments: tuple[tuple[str, Any], ...] = ()
    # The steps inside an `each`. Until `grouping.nest` has run, their paths hold EACH instead.
    steps: tuple["StepSpec", ...] = ()


class Difference(NamedTuple):
    """One difference. Each choice lists steps that handle it. If in doubt, it has a question."""

    path: FieldPath
    problem: str
    choices: tuple[tuple[StepSpec, ...], ...]
    question: str | None = None


def call(name: str, path: FieldPath, **arguments: object) -> StepSpec:
    return StepSpec(name, path, tuple(arguments.items()))


def letters(text: object) -> str:
    """Return `text` without case and punctuation, so that two spellings of a name are equal."""
    return "".join(filter(str.isalnum, str(text))).casefold() or str(text)


class SchemaComparison:
    def __init__(
        self, older: Schema, newer: Schema, versions: tuple[str, str], path: FieldPath = ()
    ) -> None:
        self.versions = versions
        # The paths that both versions have once the steps have run, with both schemas.
        self.shared: dict[FieldPath, tuple[Schema, Schema]] = {}
        # The schemas of the fields that one version lacks.
        self.removed: dict[FieldPath, Schema] = {}
        self.added: dict[FieldPath, Schema] = {}
        self.differences = list(self._compare(older, newer, path))

    def _compare(self, old: Schema, new: Schema, path: FieldPath) -> Iterator[Difference]:
        kinds = old.kind, new.kind
        if old.kind != new.kind and not _one_includes_the_other(old, new):
            yield from self._reshaped(old, new, path)
            return
        self.shared[path] = old, new
        if kinds in (("array", "array"), ("map", "map")):
            yield from self._compare(old.items, new.items, (*path, EACH))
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
                yield _certain(step, f"is only in {has}, so its value never arrives in {lacks}")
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
            yield _certain(call("remap", path, values=pairs), problem)

    def _reshaped(self, old: Schema, new: Schema, path: FieldPath) -> Iterator[Difference]:
        older, newer = self.versions
        problem = f"is {_describe(old)} in {older} and {_describe(new)} in {newer}"
        if certain := certain_step(old, new, path):
            step, old = certain
            yield _certain(step, problem)
            yield from self._compare(old, new, path)
        else:
            steps = (*_possible_steps(old, new, path), call("transform", path))
            question = f"{format_path(path) or 'The object'} {problem}. How does it convert?"
            yield Difference(path, problem, tuple((step,) for step in steps), question)


def enum_changes(old: Schema, new: Schema) -> tuple[list[str], list[str]]:
    before, after = ([v for v in one.enum or () if isinstance(v, str)] for one in (old, new))
    if not before or not after:
        return [], []
    return [v for v in before if v not in after], [v for v in after if v not in before]


def _certain(step: StepSpec, problem: str) -> Difference:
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


def _describe(schema: Schema) -> str:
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
                if field.kind == values.kind or _are_scalars(field, values):
                    return {"key": keys[0], "value": name}, field
    return None


def _may_be_duration(old: Schema, new: Schema, path: FieldPath) -> bool:
    if {old.kind, new.kind} not in ({"string", "integer"}, {"string", "number"}):
        return False
    return "duration" in (old.format, new.format) or bool(_SOUNDS_LIKE_TIME.search(str(path[-1])))


def _paired_values(old: Schema, new: Schema) -> tuple[tuple[object, object], ...]:
    """Pair the values of two enums in order. A boolean's `false` gets a word such as `Off`."""
    sides = [one.enum or [] for one in (old, new)]
    if "boolean" in (kinds := (old.kind, new.kind)):
        sides = [sorted(side, key=lambda value: letters(value) in _SOUNDS_FALSE) for side in sides]
        sides[kinds.index("boolean")] = [True, False]
    return tuple(zip(*sides, strict=False))


def _possible_steps(old: Schema, new: Schema, path: FieldPath) -> Iterator[StepSpec]:
    kinds = old.kind, new.kind
    if _may_be_duration(old, new, path):
        before, after = ("go" if kind == "string" else "seconds" for kind in kinds)
        yield from (call("duration", path, old=before, new=after), _retype(old, new, path))
    elif _are_scalars(old, new) and (pairs := _paired_values(old, new)):
        yield call("remap", path, values=pairs)
    elif kinds == ("int-or-string", "integer"):
        yield call("quantity", path, unit="Mi")
    elif kinds == ("string", "array"):
        yield from (call("explode", path, separator=","), call("wrap", path))
    elif kinds == ("array", "string"):
        yield from (call("implode", path, separator=","), call("unwrap", path))
    elif set(kinds) in ({"string", "object"}, {"string", "map"}):
        yield call("parse" if old.kind == "string" else "embed", path, format="yaml")
    children = [name for name, field in new.fields.items() if field.kind == kinds[0]]
    if len(children) == 1:
        yield call("move", path, to=(*path, children[0]))
    children = [name for name, field in old.fields.items() if field.kind == kinds[1]]
    if len(children) == 1:
        yield call("move", (*path, children[0]), to=path)


# What follows is what two schemas suggest but cannot prove: renames of fields and of enum values.


def with_renames(comparison: SchemaComparison) -> list[Difference]:
    """Return the differences, with a question in the place of each likely rename."""
    questions = [*_renames(comparison)]
    asked = {step for question in questions for step in question.choices[-1]}
    for question in _successors(comparison):
        if question.choices[-1][0] not in asked:
            questions.append(question)
            asked.add(question.choices[-1][0])
    return [one for one in comparison.differences if one.choices[0][0] not in asked] + questions


def renamed_values(comparison: SchemaComparison) -> Iterator[Difference]:
    """Ask about each enum that lost values and gained others, spelling aside."""
    for path, (old, new) in comparison.shared.items():
        gone, came = enum_changes(old, new)
        gone = [value for value in gone if letters(value) not in map(letters, new.enum or ())]
        came = [value for value in came if letters(value) not in map(letters, old.enum or ())]
        if gone and came:
            pairs = tuple((v, max(came, key=lambda other: _likeness(v, other))) for v in gone)
            problem = f"lost the enum values {', '.join(gone)} and gained {', '.join(came)}"
            question = f"{format_path(path)} {problem}. Are they renamed? If not, delete this step."
            yield Difference(path, problem, ((call("remap", path, values=pairs),),), question)


def _renames(comparison: SchemaComparison) -> Iterator[Difference]:
    scored = [
        (score, source, target, removed, added, old, new)
        for removed, old_top in comparison.removed.items()
        for added, new_top in comparison.added.items()
        if _lists(removed) == _lists(added)  # A move cannot leave or enter a list.
        for source, old, target, new in _pairs(removed, old_top, added, new_top)
        if (score := _score(source, old, target, new, comparison))
    ]
    taken: set[FieldPath] = set()
    for _, source, target, removed, added, old, new in sorted(scored, key=lambda row: -row[0]):
        if source in taken or target in taken:
            continue
        taken |= {source, target}
        # An object that the field enters or leaves keeps its own step, for its other fields.
        unrelated = [call("removed", removed)] * (source == removed)
        unrelated += [call("added", added)] * (target == added)
        older, newer = comparison.versions
        problem = f"is only in {older}, and looks like {newer}'s {format_path(target)}"
        question = f"Was {format_path(source)} renamed to {format_path(target)}?"
        after = _after_move(SchemaComparison(old, new, comparison.versions, target), target)
        choices = ((call("move", source, to=target), *after), tuple(unrelated))
        yield Difference(source, problem, choices, question)


def _after_move(comparison: SchemaComparison, target: FieldPath) -> Iterator[StepSpec]:
    """Yield the further steps that a renamed field needs. Doubtful ones are left to `check`."""
    for one in with_renames(comparison):
        step = one.choices[0][0]
        if not one.question or (one.path == target and step.name not in ("transform", "move")):
            yield step


def _pairs(
    removed: FieldPath, old: Schema, added: FieldPath, new: Schema
) -> Iterator[tuple[FieldPath, Schema, FieldPath, Schema]]:
    """Pair a removed field with an added one, and each with its namesakes inside the other."""
    yield removed, old, added, new
    for path, inner in new.walk(added):
        if _lists(path) == _lists(added) and letters(path[-1]) == letters(removed[-1]):
            yield removed, old, path, inner
    for path, inner in old.walk(removed):
        if _lists(path) == _lists(removed) and letters(path[-1]) == letters(added[-1]):
            yield path, inner, added, new


def _score(
    source: FieldPath, old: Schema, target: FieldPath, new: Schema, both: SchemaComparison
) -> float:
    """Rank a possible rename: the higher, the likelier. 0 rules it out."""
    likeness = _likeness(source[-1], target[-1])
    siblings, same_shape = source[:-1] == target[:-1], old.kind == new.kind
    if likeness == 1 and same_shape:
        return 3 + siblings + _likeness(format_path(source), format_path(target)) / 2
    if not siblings:
        return 0
    if same_shape and _have_the_same_content(old, new):
        return 2 + likeness
    names = sorted((letters(source[-1]), letters(target[-1])), key=len)
    if likeness >= _ALIKE or names[0] in names[1]:
        return 1 + likeness + same_shape / 2
    # The weakest clue: one field went and one of its type came, as `size` and `replicas`.
    changed = both.removed | both.added
    kinds = [schema.kind for path, schema in changed.items() if path[:-1] == source[:-1]]
    return 0.5 if same_shape and kinds.count(old.kind) == 2 else 0


def _have_the_same_content(old: Schema, new: Schema) -> bool:
    before, after = old.fields, new.fields
    if before and before.keys() == after.keys() and all(before[n].same_as(after[n]) for n in after):
        return True
    return any(a and a == b for a, b in ((old.description, new.description), (old.enum, new.enum)))


def _successors(comparison: SchemaComparison) -> Iterator[Difference]:
    """Ask about a removed field whose namesake lies one object further down."""
    for path, old in comparison.removed.items():
        # Skip one-word names such as `enabled`, which recur by chance, unlike `minReplicas`.
        if str(path[-1]).islower() and "deprecated" not in old.description.lower():
            continue
        for name, sibling in comparison.shared[path[:-1]][1].fields.items():
            if path[-1] in sibling.fields:
                target = (*path[:-1], name, path[-1])
                choices = (call("move", path, to=target, back=False),), (call("removed", path),)
                fold = f"fold into {format_path(target)}"
                problem = f"is only in {comparison.versions[0]}, and may {fold}"
                yield Difference(path, problem, choices, f"Does {format_path(path)} {fold}?")
                break


def _lists(path: FieldPath) -> FieldPath:
    """Return the part of `path` that ends with its innermost list or map."""
    return path[: max((at + 1 for at, key in enumerate(path) if key is EACH), default=0)]


def _likeness(one: object, other: object) -> float:
    return SequenceMatcher(None, letters(one), letters(other)).ratio()
