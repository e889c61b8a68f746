"""The five laws, each as a function from an object to the faults that it shows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from convsvc.authoring.check.coverage import last_name
from convsvc.authoring.check.edits import Edit, broken_rules
from convsvc.authoring.check.faults import ConversionFailedError, Fault
from convsvc.authoring.check.findings import Rule
from convsvc.authoring.check.messages import Conversion
from convsvc.authoring.check.results import misfits
from convsvc.authoring.check.simulator import Hop, Trips, version_of
from convsvc.authoring.check.step_index import Named
from convsvc.authoring.check.trees import at, differing, stash_of, with_stash
from convsvc.authoring.schemas import Trail, place_of, starts_with
from convsvc.kube.values import ABSENT, JsonObject, copy

_SAME_RESULT = "make the result depend on the object alone: no clock, random number, set or counter"
_MEND = "add a step for this field, or make `up` and `down` of its transform undo each other"
_UNKNOWN_FIELD = "fieldOfALaterVersion"
_UNKNOWN_VALUE: Any = [None, False, 0, "", [], {}, 2**63 - 1, -(2**63), {"nested": None}]


class Laws:
    """Each law takes an object that is stored in one version, and another version to visit."""

    def __init__(self, trips: Trips, named: Named, narrower: set[tuple[str, str]]) -> None:
        self._trips, self._named, self._narrower = trips, named, narrower

    def round_trip(
        self, obj: JsonObject, to: str, on_result: Callable[[Hop], None]
    ) -> Iterator[Fault]:
        """Laws 1 and 3: the result fits, is always the same, and gives the object back."""
        trips, source = self._trips, version_of(obj)
        hop = trips.convert(obj, to)
        second = trips.convert(obj, to)
        # The quicker of the two is the one that neither a first import nor a pause has slowed.
        on_result(min(hop, second, key=lambda one: one.seconds))
        again = second.obj
        if trail := _first(differing(*_comparable(hop.obj, again))):
            sides = {"first result": hop.obj, "second result": again}
            problem = "the same object gave two results"
            yield self._fault(Rule.DETERMINISM, (source, to), trail, problem, _SAME_RESULT, sides)
            return
        fitted = True
        for fault, keyword in misfits(obj, hop.obj, trips.schema(to), self._named.parsed):
            if (last_name(fault.place), keyword) not in self._narrower:
                fitted &= fault.severity == "warning"
                yield fault
        if hop.discarded or not fitted:
            return
        there = trips.pruned(hop.obj)
        back = trips.stored(self._way_back(there, source))
        lost = _first(self._differing(*_comparable(obj, back)))
        if lost and (nulls := self._lost_nulls(obj, back, hop.obj)):
            problem = f"a null does not come back, since the API server drops it in {to}"
            fix = f"if null and absent differ to you, make the field nullable in {to} too"
            sides = {"original": obj, "after the round trip": back}
            route = source, to, source
            fault = self._fault(Rule.ROUND_TRIP, route, nulls[0], problem, fix, sides)
            yield replace(fault, severity="warning")
            bare = with_stash(obj, None), with_stash(back, None)
            lost = _first(trail for trail in self._differing(*bare) if trail not in nulls)
        elif not lost and (defaulted := trips.stored(there)) != there:
            # The other version's defaults may come along, and nothing else may change.
            back = trips.stored(self._way_back(defaulted, source))
            lost = _first(t for t in self._differing(obj, back) if at(obj, t) is not ABSENT)
        if lost:
            sides = {"original": obj, "after the round trip": back}
            problem = "the round trip does not give it back"
            yield self._fault(Rule.ROUND_TRIP, (source, to, source), lost, problem, _MEND, sides)

    def repeated(self, obj: JsonObject, earlier: Conversion) -> Iterator[Fault]:
        """Law 3: another process, at another time, gets the same result."""
        if obj is not earlier.obj or earlier.result is None:
            return
        result = self._trips.convert(obj, earlier.to).obj
        if trail := _first(differing(*_comparable(earlier.result, result))):
            sides = {"first process": earlier.result, "second process": result}
            problem = "the same object gave two results in two processes"
            versions = version_of(obj), earlier.to
            yield self._fault(Rule.DETERMINISM, versions, trail, problem, _SAME_RESULT, sides)

    def edit(self, obj: JsonObject, to: str, edit: Edit) -> Iterator[Fault]:
        """Law 2: an edit in the other version holds, and what it did not touch comes back."""
        trips, source = self._trips, version_of(obj)
        hop = trips.convert(obj, to)
        there = trips.stored(hop.obj)
        if (edited := edit.apply(there, trips.schema(to))) is None:
            return
        edited = trips.stored(edited)
        written = trips.convert(edited, source)
        back = trips.stored(written.obj)
        if written.discarded:
            return
        read = trips.convert(back, to)
        seen = with_stash(trips.stored(read.obj), None)
        expected = with_stash(edited, None)
        # What the original's version defaults may come along.
        lost = [t for t in self._differing(expected, seen) if at(expected, t) is not ABSENT]
        if not lost and not read.discarded:
            bare = trips.stored(trips.convert(trips.pruned(written.obj), to).obj)
            lost = list(self._differing(expected, with_stash(bare, None)))
        nulls = self._lost_nulls(expected, seen, written.obj) if lost else []
        lost = [trail for trail in lost if trail not in nulls]
        if lost and not read.discarded:
            sides = {f"written in {to}": expected, "read again": seen}
            problem = f"after {edit} in {to}, it reads back differently"
            yield self._fault(Rule.EDIT, (to, source, to), lost[0], problem, _MEND, sides)
        elif not (hop.discarded or written.dropped):
            yield from self._rest_comes_back(obj, there, edited, back, edit)

    def _rest_comes_back(
        self, obj: JsonObject, there: JsonObject, edited: JsonObject, back: JsonObject, edit: Edit
    ) -> Iterator[Fault]:
        trips, source, to = self._trips, version_of(obj), version_of(there)
        # What the edit means in the original's version shows when no stash takes part.
        plain = [
            with_stash(trips.stored(trips.convert(with_stash(one, None), source).obj), None)
            for one in (there, edited)
        ]
        meant = [_outermost_list(trail) for trail in (*differing(plain[0], plain[1]), edit.trail)]
        unedited = with_stash(trips.stored(self._way_back(there, source)), None)
        for trail in differing(unedited, with_stash(back, None)):
            if self._named.is_mixed(trail) and self._named.is_mixed(edit.trail):
                continue
            if not any(starts_with(trail, one) or starts_with(one, trail) for one in meant):
                sides = {"without the edit": unedited, "with the edit": with_stash(back, None)}
                problem = f"it changes when {edit} in {to}"
                yield self._fault(Rule.EDIT, (source, to, source), trail, problem, _MEND, sides)
                return

    def untouched(self, obj: JsonObject, to: str) -> Iterator[Fault]:
        """Law 4: a field that no version knows passes, with the values that tend to get lost."""
        given = {**obj, _UNKNOWN_FIELD: copy(_UNKNOWN_VALUE)}
        result = self._trips.convert(given, to).obj
        expected = {**result, _UNKNOWN_FIELD: _UNKNOWN_VALUE}
        if _first(differing(expected, result)):
            problem = "a field that no version has does not pass untouched"
            fix = "make the transform change the object that it is given, not build a new one"
            sides = {"expected": expected, "result": result}
            yield self._fault(Rule.UNTOUCHED, (version_of(obj), to), (), problem, fix, sides)

    def fragment(self, obj: JsonObject, to: str) -> Iterator[Fault]:
        """Law 4: a part of an object converts, though required fields are missing."""
        try:
            self._trips.convert(obj, to)
        except ConversionFailedError as error:
            fault = error.fault
            if fault.rule is Rule.STUCK:
                raise
            whole = at(obj, ("metadata", "name")) is not ABSENT and len(obj) > 3
            if whole and not broken_rules(obj, self._trips.schema(version_of(obj))):
                # It is a valid object too, so to refuse it is no worse than to refuse any other.
                yield from [fault] * (fault.rule is not Rule.REFUSED)
                return
            problem = f"server-side apply sends objects with fields missing, and {_cause(fault)}"
            fix = "convert what is there, and leave out what is not"
            yield replace(fault, rule=Rule.FRAGMENT, severity="failure", problem=problem, fix=fix)

    def damaged_stash(self, obj: JsonObject, to: str) -> Iterator[Fault]:
        """Law 5: a damaged stash is as good as none."""
        trips, source = self._trips, version_of(obj)
        there = trips.stored(trips.convert(obj, to).obj)
        # A new stash records an empty `metadata`, and with a damaged one in it, it is not empty.
        there["metadata"].setdefault("name", "example")
        expected = trips.pruned(trips.convert(with_stash(there, None), source).obj)
        whole = stash_of(there) or "{}"
        for text in (whole[: len(whole) // 2], "[]"):
            result = trips.pruned(trips.convert(with_stash(there, text), source).obj)
            if trail := _first(differing(expected, result)):
                problem = "a damaged stash changes the result"
                fix = "make the transform leave the annotation convsvc/stash alone"
                sides = {"with no stash": expected, "with a damaged one": result}
                yield self._fault(Rule.STASH, (to, source), trail, problem, fix, sides)

    def _differing(self, one: JsonObject, other: JsonObject) -> Iterator[Trail]:
        return (trail for trail in differing(one, other) if trail[-1] not in self._named.waived)

    def _lost_nulls(self, obj: JsonObject, back: JsonObject, result: JsonObject) -> list[Trail]:
        """Return the nulls that are gone from `back`, if the API server took any from `result`."""
        taken = differing(result, self._trips.pruned(result))
        if not any(at(result, trail) is None for trail in taken):
            return []
        return [trail for trail in differing(obj, back) if at(obj, trail) is None]

    def _way_back(self, there: JsonObject, source: str) -> JsonObject:
        try:
            return self._trips.convert(there, source).obj
        except ConversionFailedError as error:
            if error.fault.rule is not Rule.REFUSED:
                raise
            fault = replace(
                error.fault,
                rule=Rule.ROUND_TRIP,
                severity="failure",
                versions=f"{source} -> {error.fault.versions}",
                problem=f"on the way back, {_cause(error.fault)}",
                fix="make the way back accept all that the way there writes, or refuse it there",
                failed=None,
            )
            raise ConversionFailedError(fault) from None

    def _fault(
        self,
        rule: Rule,
        versions: tuple[str, ...],
        trail: Trail,
        problem: str,
        fix: str,
        sides: dict[str, JsonObject],
    ) -> Fault:
        place = place_of(trail, self._trips.schema(versions[-1]))
        return Fault(rule, " -> ".join(versions), place, problem, fix, sides=sides)


def _comparable(one: JsonObject, other: JsonObject) -> tuple[JsonObject, JsonObject]:
    """Set the stashes aside if the objects differ anyway: that is the clearer thing to show."""
    bare = with_stash(one, None), with_stash(other, None)
    return bare if _first(differing(*bare)) else (one, other)


def _first(trails: Iterator[Trail]) -> Trail | None:
    return next(trails, None)


def _outermost_list(trail: Trail) -> Trail:
    return trail[: next((n for n, key in enumerate(trail) if isinstance(key, int)), len(trail))]


def _cause(fault: Fault) -> str:
    return fault.problem.replace("a value that the schema allows is", "it is")
