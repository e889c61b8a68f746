"""What two schemas suggest but cannot prove: renames of fields and of enum values."""

from collections.abc import Iterator
from difflib import SequenceMatcher

from convsvc.authoring.suggest import differences
from convsvc.authoring.suggest.differences import Difference, SchemaComparison, call, letters
from convsvc.kube.paths import EACH, FieldPath, format_path
from convsvc.kube.schema import Schema

# Two names count as alike from this difflib ratio on: "timeout" and "timeoutSeconds" get 0.67.
_ALIKE = 0.6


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
        gone, came = differences.enum_changes(old, new)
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


def _after_move(comparison: SchemaComparison, target: FieldPath) -> Iterator[differences.StepSpec]:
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
