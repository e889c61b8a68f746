"""Which fields have moved between two schemas, by the clues that the schemas give."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from convsvc.authoring.suggest import clues
from convsvc.authoring.suggest.clues import FieldPair, shape_likeness, text_likeness
from convsvc.authoring.suggest.differences import (
    Difference,
    SchemaComparison,
    call,
    can_hold,
    certain_step,
    letters,
)
from convsvc.authoring.suggest.fields import VersionField, VersionFields, entry_of
from convsvc.kube.paths import EACH, FieldPath, field_names, format_path, lineage, overlap, rebased
from convsvc.kube.schema import Schema

# A word that more fields than this have picks out none of them. With the number of candidates
# for each field, this keeps the search linear.
_RARE, _CANDIDATES = 24, 8
# By this much a pair must outrank each other pair of either field, or the author is asked.
_LEAD = 0.2
# One move can uncover the next, as within a renamed object. Real CRDs need up to four rounds.
_ROUNDS = 8
# This one is worth a question, but is too often chance for `check` to fail on.
_WEAKEST_CLUE = "the only new field of its type"
# The part of a deprecation notice that names a successor.
_ADVICE = re.compile(r"(?is)\b(?:use|favou?r|replaced|superseded|moved|see)\b.*?(?:\.\s|$)")
_NAMES_FOR_THE_VALUE = ("name", "value", "enabled", "matchLabels")


class FoundMove(NamedTuple):
    """A field that seems to have moved. A path has EACH for the items of a list or map."""

    old: FieldPath
    new: FieldPath
    # Why the two look like one field, such as "the same name; a like description".
    clue: str
    # The clues agree, so `new` writes the move. Otherwise it only asks.
    sure: bool


def find_moves(old: Schema, new: Schema) -> list[FoundMove]:
    """Return the likely moves. A field that only moves along with its parent is not listed."""
    if old.same_as(new):
        return []
    if old.kind != "object" or new.kind != "object":
        return _within((), (), old, new)
    search = MoveSearch(old, new)
    origins = [*search.sources, *(search.origin(one.old.path) for one in search.guesses)]
    found = [
        FoundMove(origin, one.new.path, one.clue, one.sure)
        for origin, one in zip(origins, [*search.moves, *search.guesses], strict=True)
    ]
    for field in VersionFields(search.older, new).shared:
        if field.other and not field.schema.kind == field.other.kind == "object":
            found += _within(search.origin(field.path), field.path, field.schema, field.other)
    return found


def missed_by(
    older: Schema, newer: Schema, gone: Iterable[FieldPath], came: Iterable[FieldPath]
) -> Iterator[FoundMove]:
    """Yield the likely moves of fields that a converter treats as `gone`, and as having come."""
    # Without EACH, a path is the same before and after `wrap` or `unwrap`.
    gone, came = {*map(field_names, gone)}, {*map(field_names, came)}
    for move in find_moves(older, newer) if gone else ():
        old, new = lineage(field_names(move.old)), lineage(field_names(move.new))
        # A deprecated field may also fold into one that both versions have.
        folds = move.sure and older.at(move.new) is not None
        if move.clue != _WEAKEST_CLUE and gone.intersection(old) and (folds or came & {*new}):
            yield move


def _within(before: FieldPath, after: FieldPath, old: Schema, new: Schema) -> list[FoundMove]:
    """Look within two lists or maps, or a list and the object that it has become."""
    if not {old.kind, new.kind} & {"array", "map"}:
        return []
    if old.kind != new.kind and not certain_step(old, new, after):
        return []
    before += (EACH,) * (entry_of(old) is not old)
    after += (EACH,) * (entry_of(new) is not new)
    found = find_moves(entry_of(old), entry_of(new))
    return [one._replace(old=before + one.old, new=after + one.new) for one in found]


def with_renames(comparison: SchemaComparison) -> list[Difference]:
    """Return the differences, with one in the place of each two that look like a move."""
    instead: dict[FieldPath, Difference | None] = {}
    for old, new, *_ in find_moves(*comparison.schemas) if comparison.removed else ():
        if old in comparison.removed and old.count(EACH) == new.count(EACH):
            move = call(
                "move", old, to=new, **({"back": False} if new in comparison.shared else {})
            )
            unrelated = [call("removed", old), *[call("added", new)] * (new in comparison.added)]
            older, newer = comparison.versions
            problem = f"is only in {older}, and looks like {newer}'s {format_path(new)}"
            instead[old] = Difference(old, problem, ((move,), tuple(unrelated)))
            instead |= {new: None} if new in comparison.added else {}
    return [*filter(None, (instead.get(one.path, one) for one in comparison.differences))]


class PathOrigins:
    """Where each field was before a series of moves."""

    def __init__(self) -> None:
        self._origins: dict[FieldPath, FieldPath] = {}

    def move(self, source: FieldPath, target: FieldPath) -> None:
        self._origins[target] = self.of(source)

    def of(self, path: FieldPath) -> FieldPath:
        for parent in reversed(lineage(path)):
            if parent in self._origins:
                return rebased(path, parent, self._origins[parent])
        return path


class Match(NamedTuple):
    """Two fields that look like one. `old` has the path that the earlier moves left it with."""

    old: VersionField
    new: VersionField
    clue: str
    sure: bool

    @property
    def folds(self) -> bool:
        """Whether the older version has both fields, so that the one joins the other."""
        return self.new.other is not None and self.old.other is None


class MoveSearch:
    """The moves within one object, down to its lists and maps."""

    def __init__(self, old: Schema, new: Schema) -> None:
        # The sure moves in the order in which they must run, and the older schema after them.
        self.moves: list[Match] = []
        self.older = old
        # The path that each of those fields has in the older version.
        self.sources: list[FieldPath] = []
        self._origins = PathOrigins()
        self.origin = self._origins.of
        for _ in range(_ROUNDS):
            found = _Round(self.older, new, self).matches()
            matches = sorted(found, key=lambda one: format_path(one.old.path))
            if not (sure := [one for one in matches if one.sure]):
                break
            for one in sure:
                self.sources.append(self.origin(one.old.path))
                self._origins.move(one.old.path, one.new.path)
            self.moves += sure
            placed = {one.new.path: one.old.schema for one in sure if not one.folds}
            self.older = rearranged(self.older, new, [one.old.path for one in sure], placed)
        # The moves that are only likely. Each is independent of the others.
        self.guesses = [one for one in matches if not one.sure]


def rearranged(
    old: Schema, new: Schema, taken: Iterable[FieldPath], placed: dict[FieldPath, Schema]
) -> Schema:
    """Return `old` without some fields and with others, whose parents are as in `new`."""
    out: dict[str, list[FieldPath]] = defaultdict(list)
    into: dict[str, dict[FieldPath, Schema]] = defaultdict(dict)
    for path in taken:
        out[str(path[0])].append(path[1:])
    for path, schema in placed.items():
        into[str(path[0])][path[1:]] = schema
    fields: dict[str, Schema | None] = {}
    for name in out | into:
        field, twin = None if () in out[name] else old.fields.get(name), new.known_at((name,))
        if () in into[name] or not (field or into[name]):
            fields[name] = into[name].get(())
            continue
        field = field or twin.with_fields(dict.fromkeys(twin.fields))
        field = rearranged(field, twin, filter(None, out[name]), into[name])
        fields[name] = field if field.fields or field.open or name in new.fields else None
    return old.with_fields(fields)


class _Claims:
    """The paths that moves have taken. No other move may take one above or below them."""

    def __init__(self) -> None:
        self._taken: set[FieldPath] = set()
        self._above: set[FieldPath] = set()

    def is_free(self, field: VersionField) -> bool:
        return field.path not in self._above and self._taken.isdisjoint(lineage(field.path))

    def take(self, field: VersionField) -> None:
        self._taken.add(field.path)
        self._above.update(lineage(field.path))


class _FieldIndex:
    """Finds the few fields that have most in common with a given one."""

    def __init__(self, fields: Iterable[VersionField]) -> None:
        self._holders: dict[Hashable, list[VersionField]] = defaultdict(list)
        for field in fields:
            for key in self._keys(field):
                self._holders[key].append(field)

    @staticmethod
    def _keys(field: VersionField) -> list[Hashable]:
        parent = field.parent.words if field.parent else ()
        keys: list[Hashable] = [*field.words, *parent, *field.first_sentence[:12], *field.shape]
        keys += [field.words, (parent, field.words), field.text, field.schema.kind]
        keys += map(letters, field.schema.enum or ())
        return [*dict.fromkeys([*keys, *((field.anchor, key) for key in keys)])]

    def near(self, field: VersionField) -> list[VersionField]:
        votes: dict[VersionField, float] = defaultdict(float)
        for key in self._keys(field) if self._holders else ():
            if len(holders := self._holders.get(key, ())) <= _RARE:
                for holder in holders:
                    votes[holder] += 1 / len(holders)
        return sorted(votes, key=lambda holder: -votes[holder])[: 3 * _CANDIDATES]


class _Round:
    """One look at two schemas. Its moves are independent of each other."""

    def __init__(self, old: Schema, new: Schema, search: MoveSearch) -> None:
        self.sides = self.old, self.new = VersionFields(old, new), VersionFields(new, old)
        self._search = search
        self._sources, self._targets = _Claims(), _Claims()
        self._came = _FieldIndex(self.new.own)
        self._routes = Counter((one.old.path[:-1], one.new.path[:-1]) for one in search.moves)

    def matches(self) -> Iterator[Match]:
        pairs = [pair for field in self.old.own for pair in self._pairs(field, self._came)]
        pairs.sort(key=lambda pair: -pair.rank)
        displaced = list(self._displaced())
        yield from self._claim(one for one in displaced if one.sure)
        yield from self._claim(self._nested())
        yield from self._claim(self._unrivalled(pairs))
        yield from self._claim([*displaced, *self._swapped()])
        folded = list(self._folded())
        yield from self._claim(one for one in folded if one.sure)
        likely = sorted((pair for pair in pairs if pair.likely), key=_outermost_first)
        # A namesake within the field's own parent is likelier than a new field elsewhere.
        near = (pair for pair in likely if pair.new.anchor == pair.old.anchor)
        yield from self._claim([*map(_match, near), *folded, *map(_match, likely)])
        yield from self._claim(self._alone())

    def _claim(self, matches: Iterable[Match]) -> Iterator[Match]:
        for one in matches:
            if self._sources.is_free(one.old) and self._targets.is_free(one.new):
                self._sources.take(one.old)
                self._targets.take(one.new)
                yield one

    def _pairs(self, field: VersionField, index: _FieldIndex) -> list[FieldPair]:
        pairs = (
            FieldPair(field, other, self.sides, self._routes[field.path[:-1], other.path[:-1]])
            for other in index.near(field)
        )
        return [pair for pair in pairs if pair.possible][:_CANDIDATES]

    def _unrivalled(self, pairs: list[FieldPair]) -> Iterator[Match]:
        """Yield the sure pairs that no other comes close to, objects before their fields."""
        of_field: dict[VersionField, list[FieldPair]] = defaultdict(list)
        for pair in pairs:
            of_field[pair.old].append(pair)
            of_field[pair.new].append(pair)
        sure = [pair for pair in pairs if pair.sure and not _follows_parent(pair)]
        for pair in sorted(sure, key=_outermost_first):
            rivals = (one for end in (pair.old, pair.new) for one in of_field[end][:_CANDIDATES])
            if not any(
                one is not pair
                and one.rank > pair.rank - _LEAD
                and self._sources.is_free(one.old)
                and self._targets.is_free(one.new)
                for one in rivals
            ):
                yield _match(pair, sure=True)

    def _unmoved(self) -> Iterator[tuple[VersionField, VersionField]]:
        """Yield each field that both versions have had all along, as it is in each."""
        for field in self.old.shared:
            twin = self.new.by_path.get(field.path)
            if twin and self._search.origin(field.path) == field.path:
                yield field, twin

    def _displaced(self) -> Iterator[Match]:
        """Yield the fields that look less like their namesake than like a field that is new."""

        def closeness(old: VersionField, new: VersionField) -> float:
            return text_likeness(old, new) + shape_likeness(old, new)

        gone = _FieldIndex(self.old.own)
        for field, twin in self._unmoved() if self.new.own else ():
            same = field.description == twin.description and field.shape.keys() == twin.shape.keys()
            if same or field.schema.kind == "object":
                continue
            bar = closeness(field, twin) + _LEAD
            pairs = [p for p in self._pairs(field, self._came) if closeness(field, p.new) > bar]
            pairs = [
                p for p in pairs if p.weight >= clues.SURE and {*field.words} <= {*p.new.words}
            ]
            if best := max(pairs, key=lambda pair: pair.rank, default=None):
                heirs = (one for one in gone.near(twin) if closeness(one, twin) > bar)
                replaced = any({*twin.words} <= {*one.words} for one in heirs)
                retired = "deprecated" in best.new.path
                sure = best.sure and (replaced or retired)
                doubtful = replaced or retired or best.text >= 0.85
                if sure or (doubtful and field.schema.kind == twin.schema.kind):
                    yield _match(best, sure)

    def _swapped(self) -> Iterator[Match]:
        """Yield each two fields of one object that have each other's descriptions."""
        waiting: dict[Hashable, VersionField] = {}
        for field, twin in self._unmoved():
            was, now = field.schema.description, twin.schema.description
            if was and now and was != now and _holds_the_same(field, twin):
                first = waiting.get((field.path[:-1], now, was))
                if first and _holds_the_same(first, twin):
                    yield Match(first, twin, "each has the other's description", sure=False)
                waiting[field.path[:-1], was, now] = field

    def _nested(self) -> Iterator[Match]:
        """Yield the values that have become the one field of an object that could hold them."""
        for field, twin in self._unmoved():
            bare, holder = sorted((field, twin), key=lambda one: one.schema.kind == "object")
            if holder.schema.kind != "object" or bare.schema.kind in ("object", "any"):
                continue
            if certain_step(field.schema, twin.schema, field.path):
                continue
            inner = [
                VersionField(path, schema, schema, holder)
                for path, schema in holder.schema.walk(holder.path)
                if EACH not in path and can_hold(schema, bare.schema)
            ]
            described = [one for one in inner if text_likeness(bare, one) >= 0.65]
            named = [one for one in inner if one.name in _NAMES_FOR_THE_VALUE and not inner[1:]]
            # On the way out, the object's other fields would go without a word.
            if len(found := described or named) == 1 and (bare is field or len(holder.shape) == 1):
                ends = (bare, found[0]) if bare is field else (found[0], bare)
                clue = "a like description" if described else "the only field of its type"
                yield Match(*ends, clue, sure=True)

    def _folded(self) -> Iterator[Match]:
        """Yield the fields that are gone, and look like one that both versions have."""
        left = [field for field in self.old.own if self._sources.is_free(field)]
        staying = defaultdict(list)
        for field in self.new.shared if left else ():
            if (
                field.path in self.old.by_path
                and field.other
                and field.other.kind == field.schema.kind
            ):
                staying[field.path[:-1], letters(field.name)].append(field)
                staying[field.path[:-2], letters(field.name)].append(field)
        for field in left:
            advice = " ".join(_ADVICE.findall(field.notice))
            named = [letters(name) for name in re.findall(r"\w+", advice)]
            # One-word names such as `enabled` recur by chance, unlike `minReplicas`.
            names = [letters(field.name)] if field.words[1:] or field.notice else []
            for name in dict.fromkeys(names + named):
                found = staying.get((field.anchor, name), [])
                found.sort(key=lambda one: -self._routes[field.path[:-1], one.path[:-1]])
                for one in sorted(found, key=lambda one: letters(one.path[-2:][0]) not in named):
                    if not _holds_the_same(field, one) or overlap(field.path, one.path):
                        continue
                    if all(letters(key) in named for key in one.path[len(field.anchor) :]):
                        # One word of a notice may be chance, unless it is the field's own name.
                        sure = name in names or len(one.path) > len(field.path)
                        clue = "its description names the other"
                    elif name in names and (field.anchor == field.path[:-1] or not found[1:]):
                        alone = not found[1:] and _is_successor(field, one)
                        follows = field.notice and self._routes[field.path[:-1], one.path[:-1]]
                        sure, clue = alone or bool(follows), "the same name"
                    else:
                        continue
                    yield Match(field, one, clue, sure and field.path[0] != "status")

    def _alone(self) -> Iterator[Match]:
        """Yield the weakest guess: in one object a field went, and one of its type came."""

        def by_place(side: VersionFields, claims: _Claims) -> dict[Hashable, VersionField]:
            free = [one for one in side.own if claims.is_free(one)]
            places = [(one.anchor, one.schema.kind) for one in free]
            counts = Counter(places)
            return {at: one for at, one in zip(places, free, strict=True) if counts[at] == 1}

        came = by_place(self.new, self._targets)
        for place, field in by_place(self.old, self._sources).items():
            pair = FieldPair(field, came[place], self.sides) if place in came else None
            if pair and pair.possible and pair.weight >= 0:
                yield Match(field, pair.new, _WEAKEST_CLUE, sure=False)


def _match(pair: FieldPair, sure: bool = False) -> Match:
    return Match(pair.old, pair.new, "; ".join(filter(None, pair.clues)), sure)


def _outermost_first(pair: FieldPair) -> float:
    return len(pair.old.path) if pair.old.schema.kind == "object" else math.inf


def _follows_parent(pair: FieldPair) -> bool:
    """Tell namesakes in two like objects. They show only a common type, so the objects decide."""
    old, new = pair.old.parent, pair.new.parent
    if not old or not new or old.other or new.other or pair.old.words != pair.new.words:
        return False
    return clues.are_alike_objects(old, new)


def _is_successor(old: VersionField, namesake: VersionField) -> bool:
    """Tell a deprecated field whose namesake one level down has its description, or many fields."""
    alike = text_likeness(old, namesake) >= 0.85 or len(old.shape) > 3
    return bool(old.notice) and alike and old.anchor == old.path[:-1]


def _holds_the_same(old: VersionField, new: VersionField) -> bool:
    """Tell whether a value of `old` needs no further step to be one of `new`."""
    before, after = (dict([((), one.schema), *one.schema.walk()]) for one in (old, new))
    return all(
        path in after and one.kind == after[path].kind and one.enum == after[path].enum
        for path, one in before.items()
    )
