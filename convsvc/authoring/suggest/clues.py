"""What speaks for and against two fields of two versions being one."""

import re
from collections.abc import Iterator, Set
from difflib import SequenceMatcher
from functools import cached_property
from itertools import takewhile

from convsvc.authoring.suggest.differences import StepSpec, call, can_hold, certain_step, letters
from convsvc.authoring.suggest.fields import (
    SIZE_UNITS,
    TIME_UNITS,
    VersionField,
    VersionFields,
    entry_of,
    likeness,
    without_unit,
    words,
)
from convsvc.kube.paths import FieldPath
from convsvc.kube.schema import Schema
from convsvc.kube.units import QUANTITY_SUFFIXES

# Clues have weights. From SURE on, which takes one strong clue or two that agree, a move is
# written. One that falls short by no more than _DOUBT is suggested.
SURE, _DOUBT = 2.0, 1.0

_NUMBERS = {"integer", "number"}
# Words that a name gains or loses and still means the same, as `glaze` and `glazeRef.name` do.
_FILLERS = frozenset(words("ref reference name value spec config configuration enabled"))
_NEGATIONS = frozenset(words("anti disable disallow deny no not skip without"))
_AFFIRMATIONS = frozenset(words("enable allow use with"))
_OPPOSITES = [
    (frozenset(words(one)), frozenset(words(other)))
    for one, other in (
        ("min minimum lower", "max maximum upper"),
        ("pre before start first", "post after end stop last"),
        ("include allow", "exclude deny block"),
        ("ingress input source read", "egress output target destination write"),
        ("request", "limit response"),
        ("internal private client", "external public server"),
        ("success up", "failure down"),
    )
]
_VERSION = re.compile(r"v[0-9]+((alpha|beta)[0-9]+)?")


def _share(one: Set[object], other: Set[object]) -> float:
    return len(one & other) / len(one | other) if one and other else 0


def shape_likeness(old: VersionField, new: VersionField) -> float:
    """Return from 0 to 1 how many of the fields within two fields have the same names."""
    # `resources` may have become `computeResources`.
    longer = {name[1:]: name for name in new.shape if name not in old.shape}
    names = {name if name in new.shape else longer.get(name, name) for name in old.shape}
    return _share(names, set(new.shape)) if old.shape.keys() & new.shape.keys() else 0


def text_likeness(old: VersionField, new: VersionField) -> float:
    """Return from 0 to 1 how alike two descriptions are. Later sentences count for less."""
    whole = likeness(old.text, new.text)
    return max(whole, (whole + 3 * likeness(old.first_sentence, new.first_sentence)) / 4)


def are_alike_objects(old: VersionField, new: VersionField) -> bool:
    common = len(old.shape.keys() & new.shape.keys())
    if old.words == new.words:
        return 2 * common > min(len(old.shape), len(new.shape))
    contained = common == min(len(old.shape), len(new.shape)) > 0
    if contained and (common > 2 or text_likeness(old, new) >= 0.65):
        return True
    return shape_likeness(old, new) >= 0.5


class FieldPair:
    """A field of the older version and one of the newer, which may be the same."""

    def __init__(
        self,
        old: VersionField,
        new: VersionField,
        sides: tuple[VersionFields, VersionFields],
        neighbours: int = 0,
    ) -> None:
        """`neighbours` counts the fields that have moved between the same two parents."""
        self.old, self.new, self._sides, self._neighbours = old, new, sides, neighbours
        # The words of each path, from where the two part.
        parents = zip(old.path[:-1], new.path[:-1], strict=False)
        self._depth = len([*takewhile(lambda keys: keys[0] == keys[1], parents)])
        self._before, self._after = (
            frozenset(word for key in one.path[self._depth :] for word in without_unit(key))
            for one in (old, new)
        )
        if self.negated:
            polar = _NEGATIONS | _AFFIRMATIONS
            self._before, self._after = self._before - polar, self._after - polar

    @cached_property
    def negated(self) -> bool:
        """Whether one is a boolean such as `disableCache`, and the other its opposite."""
        return _is_negated(self.old, self.new)

    @cached_property
    def text(self) -> float:
        return text_likeness(self.old, self.new)

    @cached_property
    def _same_text(self) -> bool:
        """Whether the descriptions agree. One word of the first sentence can change everything."""
        old, new = self.old, self.new
        return self.text >= 0.85 and {*old.first_sentence} ^ {*new.first_sentence} <= {*new.words}

    @cached_property
    def possible(self) -> bool:
        """Whether steps can turn the one's values into the other's."""
        old, new = self.old.schema, self.new.schema
        versions = [set(filter(_VERSION.fullmatch, side)) for side in (self._before, self._after)]
        if all(versions) and versions[0] != versions[1]:
            return False
        if self.old.shape and self.new.shape and "object" in (old.kind, new.kind):
            return are_alike_objects(self.old, self.new) and self._converts
        if value_steps(self.old, self.new, ()):
            return True
        if self.old.unit != self.new.unit and old.kind != new.kind:
            return False
        return self._converts

    @cached_property
    def _converts(self) -> bool:
        old, new = self.old.schema, self.new.schema
        if old.kind == new.kind:
            return can_hold(old, new)
        if {*self.old.words}.isdisjoint(self.new.words) and self.text < 0.65:
            return False  # Any text could be retyped, so another type needs a reason.
        sizes = {2 if one.kind == "boolean" else len(one.enum or ()) for one in (old, new)}
        kinds = {old.kind, new.kind}
        if kinds <= {*_NUMBERS, "string", "boolean"} and "string" in kinds and len(sizes) == 1:
            return True
        return certain_step(old, new, self.new.path) is not None

    @cached_property
    def clues(self) -> dict[str, float]:
        """Each clue in words, with its weight."""
        return dict([*self._name_clues(), *self._text_clues(), *self._value_clues()])

    @cached_property
    def weight(self) -> float:
        return sum(self.clues.values())

    @cached_property
    def rank(self) -> float:
        """The higher, the likelier. Of two pairs with the same clues, the closer paths win."""
        paths = _share(self._before, self._after) + self._depth / 4
        paths += min(self._neighbours, 4) / 4
        return self.weight + 2 * self.text + paths + shape_likeness(self.old, self.new)

    @cached_property
    def likely(self) -> bool:
        """Whether the pair is worth a question. One clue is chance where all else differs."""
        old, new = self.old, self.new
        apart = old.path[:-1] != new.path[:-1] and old.words != new.words
        unalike = self.text < 0.3 and ((old.text and new.text) or old.anchor != old.path[:-1])
        least = self._needed_weight() - _DOUBT
        return self.weight >= (max(least, SURE) if apart and unalike else least)

    @cached_property
    def sure(self) -> bool:
        old, new = self.old.path[0], self.new.path[0]
        if self.weight < self._needed_weight() or (old != new and "status" in (old, new)):
            return False
        return self._needs_no_decision() and not (self._are_opposites() or self._differ_in_sense())

    def _needed_weight(self) -> float:
        """Unrelated objects, such as `client` and `server`, often have fields of a common type."""
        old, new, namesakes = self.old, self.new, self.old.words == self.new.words
        text = self.clues.get(self._text_clue, 0)
        # Two fields of a common type would have one name too.
        elsewhere = SURE + (1 if text == 2 and not namesakes else 1.5)
        if min(len(old.anchor), len(new.anchor)) > self._depth:
            return elsewhere
        left, entered = (
            set(words(" ".join(map(str, one.path[self._depth : -1])))) for one in (old, new)
        )
        related = bool(left & entered)
        if namesakes and len(old.path) == len(new.path):  # As in `azureDisk` and `azureFile`.
            related = left - _FILLERS <= entered or entered - _FILLERS <= left
        if left and entered and not related:
            if {*old.words}.isdisjoint(new.words):
                return SURE + 0.5
            # Neither parent stays, and they may be two variants, as two kinds of volume are.
            return elsewhere + 0.5 * (len(old.anchor) == len(new.anchor) and namesakes)
        # A name of one word, such as `tags`, has its meaning from the parent that it has left.
        orphan = left - _FILLERS and left.isdisjoint(self._after) and not old.words[1:]
        return SURE + bool(orphan and 0 < self.text < 0.85 and text <= 1)

    @property
    def _text_clue(self) -> str:
        return "the same description" if self.text == 1 else "a like description"

    def _name_clues(self) -> Iterator[tuple[str, float]]:
        old, new, before, after = self.old, self.new, self._before, self._after
        # `image` and `imageRef` may hold different things, unlike `image` and `imageRef.name`.
        fillers = _FILLERS if len(old.path) != len(new.path) else frozenset()
        if before == after or before - fillers == after - fillers != frozenset():
            # Where a parent's name has become the field's, the words may meet by chance.
            turned = old.text and new.text and _core(frozenset(new.words)).isdisjoint(old.words)
            weight = 1 if turned and not _FILLERS.issuperset(new.words) else 2
            yield "the opposite name" if self.negated else "the same words in the path", weight
        elif _is_api_group(old, new) and old.path[:-1] == new.path[:-1]:
            yield "an apiVersion holds the group", 1.5
        elif old.words == new.words:
            yield "the same name", 1.5 if old.words[1:] else 1
            if not old.words[1:] and len((before & after) - _FILLERS - {*old.words}) > 0:
                yield "a like path", 0.5
            elif old.words[1:] and not (old.text and new.text) and self._is_the_only_namesake():
                yield "no other new field has that name", 0.5
        elif _core(before & {*old.words}) <= after:
            yield "every word of the name is in the new path", 1
        elif _core(after & {*new.words}) <= before:
            yield "every word of the new name is in the path", 1
        elif SequenceMatcher(None, letters(old.name), letters(new.name)).ratio() >= 0.85:
            yield "nearly the same name", 1
        elif ({*old.words} & after | {*new.words} & before) - _FILLERS:
            yield "a like name", 0.5

    def _is_the_only_namesake(self) -> bool:
        return all(side.names[self.old.words] == 1 for side in self._sides)

    def _text_clues(self) -> Iterator[tuple[str, float]]:
        if self.text < 0.4:
            return
        weight = 2 if self._same_text else 1.5 if self.text >= 0.65 else 1
        if self.text < 0.5 and not self._before <= self._after:
            weight = 0.5
        for field, side in zip((self.old, self.new), self._sides, strict=True):
            # A description that other fields have too, or a very short one, tells less.
            if not field.other and field.description in side.shared_descriptions:
                weight = min(weight, 0.5)
            elif side.descriptions[field.description] > 1 or len(field.text) < 3:
                weight = min(weight, 1)
        yield self._text_clue, weight

    def _value_clues(self) -> Iterator[tuple[str, float]]:
        old, new = entry_of(self.old.schema), entry_of(self.new.schema)
        if (share := shape_likeness(self.old, self.new)) and are_alike_objects(self.old, self.new):
            common = self.old.shape.keys() & self.new.shape.keys()
            described = any(self._has_its_own_description(name) for name in common)
            deep = any(len(self.old.shape[name].fields) > 1 for name in common)
            weight = 1 if share * len(self.old.shape) > 1 or described or deep else 0.5
            yield "the same fields" if share == 1 else "like fields", weight
        elif self.old.shape and self.new.shape and not share:
            yield "", -1
        before, after = ({letters(value) for value in one.enum or ()} for one in (old, new))
        if before == after and len(before) > 1:
            yield "the same enum values", 1.5 if len(before) > 2 else 1
        elif old.pattern and old.pattern == new.pattern and not old.int_or_string:
            yield "the same pattern", 0.5
        elif old.format == new.format == "date-time":
            yield "both are times", 0.5
        elif old.int_or_string and new.int_or_string:
            yield "the same type", 0.5
        elif _duration_forms(self.old, self.new) and {*self.old.words} <= self._after:
            yield "a duration", 0.5

    def _has_its_own_description(self, name: tuple[str, ...]) -> bool:
        """Tell whether a field within both has one description, which no field that stays has."""
        old, new = (
            VersionField((*one.path, name[0]), one.shape[name], None, one)
            for one in (self.old, self.new)
        )
        return old.description not in self._sides[0].shared_descriptions and (
            text_likeness(old, new) >= 0.85
        )

    def _needs_no_decision(self) -> bool:
        """Tell whether the schemas also show how the value converts."""
        old, new = self.old, self.new
        if steps := value_steps(old, new, ()):
            return steps[0].name != "transform"
        # A name that has no unit may leave it to the description.
        before, after = ({one.unit} if one.unit else one.units_described for one in (old, new))
        if old.schema.kind in _NUMBERS and before and after and before.isdisjoint(after):
            return False
        if old.unit != new.unit:
            return not before.isdisjoint(after) or self._same_text
        if old.schema.kind == new.schema.kind:
            return _enums_meet(old.schema, new.schema)
        return self.weight > SURE and bool(certain_step(old.schema, new.schema, new.path))

    def _are_opposites(self) -> bool:
        went, came = self._before - self._after, self._after - self._before
        if any(went & a and came & b for both in _OPPOSITES for a, b in (both, both[::-1])):
            return True
        if self.negated:
            return bool(went and came)
        return not _NEGATIONS.isdisjoint((went | came) & {*self.old.words, *self.new.words})

    def _differ_in_sense(self) -> bool:
        """Tell two fields such as `cpuLimit` and `memoryLimit`, whose descriptions share a form."""
        if self.negated:
            return False
        old, new = self.old, self.new
        went, came = self._before - self._after - _FILLERS, self._after - self._before - _FILLERS
        lost, gained = went.intersection(old.words), came.intersection(new.words)
        was, now = set(old.text), set(new.text)
        # A word that only one name has, and only that field's description, is part of its meaning.
        telling = _told(lost, was, now), _told(gained, now, was)
        if "the same enum values" in self.clues and {*old.words}.isdisjoint(new.words):
            return self.text >= 0.65 and all(telling)
        renamed = old.path[:-1] == new.path[:-1] and bool(lost or gained)
        if self._same_text:
            reworded = bool(was - now and now - was and not old.shape)
            return all(telling) or (renamed and reworded)
        unalike = bool(was and now) and self.text < 0.3
        if unalike and (went or old.words != new.words):
            return True
        if shape_likeness(old, new) and (self.text >= 0.85 or not (lost and gained)):
            return telling[1] and not _FILLERS.issuperset(old.words)
        if renamed and was and now and self.text < 0.8:
            return True
        parents_tell = _told(went, was, now) and _told(came, now, was)
        return any(telling) or parents_tell or bool(lost and gained)


def _told(name: Set[str], own: Set[str], other: Set[str]) -> bool:
    """Tell whether only a name's own description has a word of it, also as `initial` has `init`."""
    pairs = ((word, one) for word in name - other for one in own - other)
    return any(one == word or (word[3:] and one.startswith(word)) for word, one in pairs)


def _core(name: frozenset[str]) -> frozenset[str]:
    return name - _FILLERS or name or _FILLERS


def _enums_meet(old: Schema, new: Schema) -> bool:
    before, after = ({letters(value) for value in one.enum or ()} for one in (old, new))
    return not before or not after or bool(before & after)


def is_reworded(old: str, new: str) -> bool:
    """Tell whether an enum value has only gained words, and none that turns it round."""
    before, after = set(words(old)), set(words(new))
    return len(before) > 1 and before < after and _NEGATIONS.isdisjoint(after - before)


def _is_negated(old: VersionField, new: VersionField) -> bool:
    if not old.schema.kind == new.schema.kind == "boolean":
        return False
    if _NEGATIONS.isdisjoint(old.words) == _NEGATIONS.isdisjoint(new.words):
        return False
    plain, negative = sorted((old, new), key=lambda one: not _NEGATIONS.isdisjoint(one.words))
    # `insecureSkipVerify` is the opposite of `verify`, and not of `insecure`.
    return negative.words[-1] in plain.words or not _AFFIRMATIONS.isdisjoint(plain.words)


def _is_api_group(old: VersionField, new: VersionField) -> bool:
    """Tell whether a reference has `apiVersion` in one version, and only the group in the other."""
    return {old.name, new.name} in ({"apiVersion", "apiGroup"}, {"apiVersion", "group"})


def _duration_forms(old: VersionField, new: VersionField) -> tuple[str, str] | None:
    """Return the arguments of `duration`, if a text has become a number that names its unit."""
    forms = []
    for field in (old, new):
        if field.schema.kind == "string" and not (field.unit or field.schema.enum):
            forms.append("go")
        elif field.schema.kind in _NUMBERS and TIME_UNITS.get(field.unit or "") in (1, 1000):
            forms.append("seconds" if TIME_UNITS[field.unit or ""] == 1000 else "milliseconds")
    return (forms[0], forms[1]) if len(set(forms)) == 2 else None


def value_steps(old: VersionField, new: VersionField, path: FieldPath) -> list[StepSpec]:
    """Return the step that the two names call for, once the field has moved to `path`."""
    if _is_negated(old, new):
        return [call("remap", path, values=((True, False), (False, True)))]
    if forms := _duration_forms(old, new):
        return [call("duration", path, old=forms[0], new=forms[1])]
    if _is_api_group(old, new) and old.schema.kind == new.schema.kind == "string":
        up, down = ("group_of", "api_version_of")[:: 1 if old.name == "apiVersion" else -1]
        return [call("transform", path, up=up, down=down)]
    if new.schema.kind not in _NUMBERS or new.unit is None or old.unit == new.unit:
        return []
    if old.schema.kind in ("string", "int-or-string") and not old.unit and new.unit in SIZE_UNITS:
        return [call("quantity", path, unit=SIZE_UNITS[new.unit])]
    sizes = {word: QUANTITY_SUFFIXES[suffix] for word, suffix in SIZE_UNITS.items()}
    for units in (TIME_UNITS, sizes) if old.schema.kind == new.schema.kind else ():
        if old.unit and {old.unit, new.unit} <= {*units} and units[old.unit] != units[new.unit]:
            factor = float(units[old.unit] / units[new.unit])
            return [call("scale", path, factor=int(factor) if factor.is_integer() else factor)]
    return []
