"""The steps from one schema to the next, and a question for whatever the schemas leave open."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher

from convsvc.authoring.suggest import clues
from convsvc.authoring.suggest.differences import (
    Difference,
    SchemaComparison,
    StepSpec,
    call,
    describe,
    enum_changes,
    letters,
    settled,
)
from convsvc.authoring.suggest.fields import words
from convsvc.authoring.suggest.moves import Match, MoveSearch, PathOrigins, missed_by, rearranged
from convsvc.kube.paths import EACH, FieldPath, field_names, format_path, lineage
from convsvc.kube.schema import ANY, UNKNOWN, Schema
from convsvc.kube.values import ABSENT, same

# How many new fields, or enum values, a question offers.
_OFFERED = 3


class SchemaDraft(SchemaComparison):
    """A comparison that first moves each field to where the newer version has it.

    Its certain steps run in order. The answers to its questions run after them, in any order.
    """

    def __init__(
        self, older: Schema, newer: Schema, versions: tuple[str, str], path: FieldPath = ()
    ) -> None:
        # What the author should know, although no step handles it.
        self.notes: list[str] = []
        self._origins = PathOrigins()
        # The objects that fields move out of.
        self._vacated: set[FieldPath] = set()
        super().__init__(older, newer, versions, path)
        self.differences = [*self._ask_about_removed(), *self._ask_about_enums()]
        self.differences += self._ask_about_types()

    def questions(self, older: Schema, newer: Schema) -> list[Difference]:
        """Return the questions, each with the `accept` entries that its last answer calls for.

        The schemas are those that `check` will read, which may have lost their descriptions.
        """
        asked: dict[FieldPath, Difference] = {
            field_names(self._origins.of(step.path)): one
            for one in self.differences
            for step in one.choices[-1]
            if one.question and step.name == "removed"
        }
        last = (step for one in self.differences for step in one.choices[-1])
        came = {step.path for step in last if step.name == "added"}
        entries = defaultdict(list)
        for move in missed_by(older, newer, asked, came):
            gone = next(path for path in lineage(field_names(move.old)) if path in asked)
            entries[asked[gone].question].append(f"'moved {format_path(move.old)}'")
        return [
            one._replace(question=f"{one.question} With `removed`, accept {', '.join(accept)}.")
            if (accept := entries[one.question])
            else one
            for one in self.differences
            if one.question
        ]

    def _was(self, path: FieldPath) -> str:
        """Return a path as the older version has it."""
        return format_path(self._origins.of(path))

    def _enter(self, old: Schema, new: Schema, path: FieldPath) -> Iterator[Difference]:
        if not old.kind == new.kind == "object" or old.same_as(new):
            yield from self._compare(old, new, path)
            return
        search = MoveSearch(old, new)
        converted = {}
        for match in search.moves:
            move = _move(match, path)._replace(comment=f"Clue: {match.clue}.")
            self._origins.move(move.path, path + match.new.path)
            steps = clues.value_steps(match.old, match.new, path + match.new.path)
            yield from (settled(step, "has moved") for step in (move, *steps))
            if steps:
                converted[match.new.path] = match.new.schema
        for match in (*search.moves, *search.guesses):
            self._vacated.update(lineage(path + match.old.path)[:-1])
        yield from (self._ask_about_move(match, path) for match in search.guesses)
        # Each answer deals with both fields, so the other steps leave them alone.
        asked = [match.old.path for match in search.guesses if not match.old.other]
        converted |= {one.new.path: one.new.schema for one in search.guesses if not one.folds}
        yield from self._compare(rearranged(search.older, new, asked, converted), new, path)

    def _ask_about_move(self, match: Match, path: FieldPath) -> Difference:
        source, target = path + match.old.path, path + match.new.path
        move, was, now = _move(match, path), self._was(source), format_path(target)
        choices: tuple[tuple[StepSpec, ...], ...]
        if match.folds:
            choices = (move,), (call("removed", source),)
            return Difference(source, "", choices, f"Does {was} fold into {now}?", match.clue)
        if match.old.other and match.new.other:
            aside = (*source[:-1], f"{source[-1]}Swapped")
            moves = (source, aside), (target, source), (aside, target)
            swap = tuple(call("move", here, to=there) for here, there in moves)
            return Difference(source, "", (swap, ()), f"Do {was} and {now} swap?", match.clue)
        question = f"Was {was} renamed to {now}?"
        if not (steps := clues.value_steps(match.old, match.new, target)):
            # The certain steps have already given a field that stays its newer form.
            old = match.old.other or match.old.schema
            steps = self._likeliest_steps(old, match.new.schema, target)
        elif steps[0].name == "transform":
            question += " For the way back, correct the version v1 in the function."
        if match.old.other:
            choices = (move, *steps, call("added", source)), (call("added", target),)
        else:
            choices = (move, *steps), (call("removed", source), call("added", target))
        return Difference(source, "", choices, question, match.clue)

    def _likeliest_steps(self, old: Schema, new: Schema, path: FieldPath) -> list[StepSpec]:
        """Return what a field needs once a suggested move has taken it to `path`."""
        within = SchemaDraft(old, new, self.versions, path).differences
        within.sort(key=lambda one: bool(one.question))
        return [step for one in within for step in one.choices[0]]

    def _completed(self, step: StepSpec, old: Schema, new: Schema) -> tuple[StepSpec, ...]:
        """Add what must follow a move into a field's own child, or out of it."""
        if step.name != "move":
            return (step,)
        source, target = step.path, dict(step.arguments)["to"]
        ends = old.known_at(source[len(target) :]), new.known_at(target[len(source) :])
        return step, *self._likeliest_steps(*ends, target)

    def _fields(self, old: Schema, new: Schema, path: FieldPath) -> Iterator[Difference]:
        yield from super()._fields(old, new, path)
        for name, after in new.fields.items():
            if (before := old.fields.get(name)) is None or new.is_envelope(name):
                continue
            if _forbids_empty(new, name, before) or _forbids_empty(old, name, after):
                yield settled(call("omit_empty", (*path, name)), "may be empty in one version only")
            if note := _differing_default(before, after, self.versions):
                self.notes.append(f"{format_path((*path, name))} {note}")

    def _reshaped(self, old: Schema, new: Schema, path: FieldPath) -> Iterator[Difference]:
        """Offer only steps that load: no `transform`, whose functions are yet to be written."""
        for one in super()._reshaped(old, new, path):
            if one.question and one.path == path:
                choices = [self._completed(step, old, new) for step, *_ in one.choices[:-1]]
                field = path
                while field[-1:] == (EACH,):
                    field = field[:-1]
                choices += [(call("removed", field), call("added", field))] * bool(field)
                question = f"{one.question} If no step here fits, write a transform."
                one = one._replace(choices=tuple(choices) or ((),), question=question)
            yield one

    def _ask_about_removed(self) -> Iterator[Difference]:
        """Yield the differences. A field that goes is a question if it has anywhere to go."""
        came = defaultdict(list)
        for path in self.added:
            for parent in lineage(path)[:-1]:
                came[parent].append(path)
        doubt = self.added or self._vacated or any(one.question for one in self.differences)
        gone = defaultdict(list)
        for one in self.differences:
            if one.question or one.path not in self.removed or one.choices[0][0].name != "removed":
                yield one
                continue
            for path in self._left_in(one.path, self.removed[one.path]):
                if doubt or self._may_have_a_successor(path):
                    gone[path[:-1]].append(path)
                else:
                    yield settled(call("removed", path), one.problem)
        for parent, paths in gone.items():
            has, it_is = ("have", "Are they") if paths[1:] else ("has", "Is it")
            question = f"{', '.join(map(self._was, paths))} {has} no match in {self.versions[1]}."
            question += f" {it_is} dropped? If not, write a move or a transform."
            near = next(filter(None, map(came.get, reversed(lineage(parent)))), [])
            if near:
                more = ", and more" * (len(near) > _OFFERED)
                question += f" New nearby: {', '.join(map(format_path, near[:_OFFERED]))}{more}."
            choice = tuple(call("removed", path) for path in paths)
            yield Difference(paths[0], "", (choice,), question)

    def _left_in(self, path: FieldPath, schema: Schema) -> Iterator[FieldPath]:
        """Yield a field that goes, or if moves take some of its fields, the others."""
        if path not in self._vacated or schema.open:
            yield path
            return
        for name, field in schema.fields.items():
            yield from self._left_in((*path, name), field)

    def _may_have_a_successor(self, path: FieldPath) -> bool:
        """Tell whether a field that stays has this one's name in its own, or in its description."""
        name, staying = set(words(str(path[-1]))), self.shared[path[:-1]][1].fields
        mentioned = re.findall(r"\w+", self.removed[path].description.partition("eprecated")[2])
        cited = not {*map(letters, mentioned)}.isdisjoint(map(letters, staying))
        return cited or any(name <= set(words(other)) for other in staying)

    def _ask_about_types(self) -> Iterator[Difference]:
        """Ask about each field that takes several types in one version, and fewer in the other."""
        for path, pair in self.shared.items():
            kinds = {one.kind for one in pair}
            typed_map = any(one.kind == "map" and one.items.kind != "any" for one in pair)
            differ = len(kinds) > 1 and (typed_map or kinds & {"any", "int-or-string"})
            if differ and not {ANY, UNKNOWN} & {*pair}:
                was, now = map("{} in {}".format, map(describe, pair), self.versions)
                question = f"{self._was(path)} is {was} and {now}. What becomes of other types?"
                question += f" Write a transform, or accept 'type {self._was(path)}'."
                yield Difference(path, "", ((),), question)

    def _ask_about_enums(self) -> Iterator[Difference]:
        """Ask about each enum that has lost values, spelling aside."""
        for path, (old, new) in self.shared.items():
            gone, came = enum_changes(old, new)
            spellings = [{*map(letters, one.enum or ())} for one in (old, new)]
            gone = [value for value in gone if letters(value) not in spellings[1]]
            came = [value for value in came if letters(value) not in spellings[0]]
            if not gone:
                continue
            if len(gone) == len(came) == 1 and clues.is_reworded(*gone, *came):
                step = call("remap", path, values=((*gone, *came),))
                yield settled(
                    step._replace(comment="Clue: the only new value, with like words."), ""
                )
                continue
            question = f"{self._was(path)} lost the enum values {_listed(gone)}"
            if came:
                question += f" and gained {_listed(came)}. Are they renamed?"
                choices = [(call("remap", path, values=_paired(gone, came, old)),)]
            else:
                question += ". What do they become?"
                left = [value for value in new.enum or () if isinstance(value, str)]
                ranked = [_likeliest(value, left, old) for value in gone]
                choices = [
                    (call("remap", path, values=tuple(zip(gone, to, strict=True)), back=False),)
                    for to in zip(*ranked, strict=True)
                ]
            yield Difference(path, "", (*choices[:_OFFERED], ()), question)


def _move(match: Match, path: FieldPath) -> StepSpec:
    options = {"back": False} if match.folds else {}
    return call("move", path + match.old.path, to=path + match.new.path, **options)


def _forbids_empty(parent: Schema, name: str, other: Schema) -> bool:
    """Tell whether a field may be absent but not empty, while `other` may be empty."""
    field = parent.fields[name]
    alike = field.kind == other.kind or {field.kind, other.kind} == {"array", "map"}
    if not alike or field.kind not in ("array", "map", "object") or name in parent.required:
        return False
    # A default would take the place of an absent value, and mean something else.
    defaults = (one.default is not ABSENT for one in (field, other))
    return field.min_size > 0 and not (other.min_size or other.required or any(defaults))


def _differing_default(old: Schema, new: Schema, versions: tuple[str, str]) -> str | None:
    defaults = [one.default for one in (old, new)]
    if all(isinstance(default, str) for default in defaults) and new.enum:
        defaults = [letters(default) for default in defaults]  # `remap` respells it.
    if ABSENT not in defaults:
        differs = old.kind == new.kind and not same(*defaults)
        return f"has another default in {versions[1]} than in {versions[0]}." if differs else None
    if defaults[0] is defaults[1]:
        return None
    has, lacks = versions if new.default is ABSENT else versions[::-1]
    return f"has a default only in {has}, so any write in {has} sets the field in {lacks} too."


def _listed(values: Iterable[str]) -> str:
    return ", ".join(value or '""' for value in values)


def _likeliest(value: str, others: list[str], schema: Schema) -> list[str]:
    """Sort `others`: first those that the description names in one line with `value`."""
    lines = [re.findall(r"[\w-]+", line) for line in schema.description.splitlines()]
    beside = {word for line in lines if value in line for word in line}

    def rank(other: str) -> tuple[bool, float]:
        return other in beside, SequenceMatcher(None, letters(value), letters(other)).ratio()

    return sorted(others, key=rank, reverse=True)


def _paired(gone: list[str], came: list[str], schema: Schema) -> tuple[tuple[str, str], ...]:
    pairs: dict[str, str] = {}
    for value in gone:
        free = [other for other in came if other not in pairs.values()]
        pairs[value] = _likeliest(value, free or came, schema)[0]
    return tuple(pairs.items())
