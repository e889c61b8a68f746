"""What two schemas suggest but cannot prove: renames of fields and of enum values."""

from collections.abc import Iterator
from difflib import SequenceMatcher

from convsvc.authoring.schemas import Place, fields_of, kind_of, letters, spell, walk
from convsvc.authoring.suggest.differences import Call, Comparison, Difference, call, enum_changes
from convsvc.engine.schema import Schema

# difflib's ratio from which two names count as alike: "timeout" and "timeoutSeconds" have 0.67.
_ALIKE = 0.6


def with_renames(comparison: Comparison) -> list[Difference]:
    """Return the differences, with a question in the place of each likely rename."""
    questions = [*_renames(comparison)]
    asked = {step for question in questions for step in question.choices[-1]}
    for question in _successors(comparison):
        if question.choices[-1][0] not in asked:
            questions.append(question)
            asked.add(question.choices[-1][0])
    return [one for one in comparison.differences if one.choices[0][0] not in asked] + questions


def renamed_values(comparison: Comparison) -> Iterator[Difference]:
    """Ask about each enum that lost values and gained others, spelling aside."""
    for place, (old, new) in comparison.shared.items():
        gone, came = enum_changes(old, new)
        gone = [value for value in gone if letters(value) not in map(letters, new["enum"])]
        came = [value for value in came if letters(value) not in map(letters, old["enum"])]
        if gone and came:
            pairs = tuple((v, max(came, key=lambda other: _likeness(v, other))) for v in gone)
            problem = f"lost the enum values {', '.join(gone)} and gained {', '.join(came)}"
            question = f"{spell(place)} {problem}. Are they renamed? If not, delete this step."
            yield Difference(place, problem, ((call("remap", place, values=pairs),),), question)


def _renames(comparison: Comparison) -> Iterator[Difference]:
    scored = [
        (score, source, target, removed, added, old, new)
        for removed, old_top in comparison.removed.items()
        for added, new_top in comparison.added.items()
        if _lists(removed) == _lists(added)  # A move cannot leave or enter a list.
        for source, old, target, new in _pairs(removed, old_top, added, new_top)
        if (score := _score(source, old, target, new, comparison))
    ]
    taken: set[Place] = set()
    for _, source, target, removed, added, old, new in sorted(scored, key=lambda row: -row[0]):
        if source in taken or target in taken:
            continue
        taken |= {source, target}
        # An object that the field enters or leaves keeps its own step, for its other fields.
        unrelated = [call("removed", removed)] * (source == removed)
        unrelated += [call("added", added)] * (target == added)
        older, newer = comparison.versions
        problem = f"is only in {older}, and looks like {newer}'s {spell(target)}"
        question = f"Was {spell(source)} renamed to {spell(target)}?"
        after = _after_move(Comparison(old, new, comparison.versions, target), target)
        choices = ((call("move", source, to=target), *after), tuple(unrelated))
        yield Difference(source, problem, choices, question)


def _after_move(comparison: Comparison, target: Place) -> Iterator[Call]:
    """Yield what else a renamed field needs. `check` asks about what is in doubt inside it."""
    for one in with_renames(comparison):
        step = one.choices[0][0]
        if not one.question or (one.place == target and step.name not in ("transform", "move")):
            yield step


def _pairs(
    removed: Place, old: Schema, added: Place, new: Schema
) -> Iterator[tuple[Place, Schema, Place, Schema]]:
    """Yield the two fields, and each with its namesakes inside the other."""
    yield removed, old, added, new
    for place, inner in walk(new, added):
        if _lists(place) == _lists(added) and letters(place[-1]) == letters(removed[-1]):
            yield removed, old, place, inner
    for place, inner in walk(old, removed):
        if _lists(place) == _lists(removed) and letters(place[-1]) == letters(added[-1]):
            yield place, inner, added, new


def _score(source: Place, old: Schema, target: Place, new: Schema, both: Comparison) -> float:
    """Return how sure a rename is, or 0."""
    likeness = _likeness(source[-1], target[-1])
    siblings = source[:-1] == target[:-1]
    same_shape = kind_of(old) == kind_of(new)
    if likeness == 1 and same_shape:
        return 3 + siblings + _likeness(spell(source), spell(target)) / 2
    if not siblings:
        return 0
    if same_shape and any(
        old.get(part) and old.get(part) == new.get(part)
        for part in ("description", "properties", "enum")
    ):
        return 2 + likeness
    names = sorted((letters(source[-1]), letters(target[-1])), key=len)
    if likeness >= _ALIKE or names[0] in names[1]:
        return 1 + likeness + same_shape / 2
    # One field went and one of its type came, as `size` and `replicas`.
    rivals = [
        place
        for place, schema in (both.removed | both.added).items()
        if place[:-1] == source[:-1] and kind_of(schema) == kind_of(old)
    ]
    return 0.5 if same_shape and len(rivals) == 2 else 0


def _successors(comparison: Comparison) -> Iterator[Difference]:
    """Ask about a removed field whose namesake lies one object further down."""
    for place, old in comparison.removed.items():
        # Words such as `name` and `enabled` have namesakes everywhere; `minReplicas` has not.
        if str(place[-1]).islower() and "deprecated" not in str(old.get("description")).lower():
            continue
        for name, sibling in fields_of(comparison.shared[place[:-1]][1]).items():
            if place[-1] in fields_of(sibling):
                target = (*place[:-1], name, place[-1])
                choices: tuple[tuple[Call, ...], ...] = (
                    (call("move", place, to=target, back=False),),
                    (call("removed", place),),
                )
                problem = f"is only in {comparison.versions[0]}, and may fold into {spell(target)}"
                question = f"Does {spell(place)} fold into {spell(target)}?"
                yield Difference(place, problem, choices, question)
                break


def _lists(place: Place) -> Place:
    """Return the part of `place` that ends with its innermost list or map."""
    return place[: max((at + 1 for at, key in enumerate(place) if key is None), default=0)]


def _likeness(one: object, other: object) -> float:
    return SequenceMatcher(None, letters(one), letters(other)).ratio()
