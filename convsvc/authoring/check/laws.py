"""The five laws, each as a function from an object to the faults that it shows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from convsvc.authoring.check.coverage import Coverage
from convsvc.authoring.check.edits import Edit, broken_rules
from convsvc.authoring.check.faults import ConversionFailedError, ObjectFault
from convsvc.authoring.check.findings import Rule
from convsvc.authoring.check.messages import Conversion
from convsvc.authoring.check.simulator import (
    ApiServerSimulator,
    TimedResult,
    stash_of,
    version_of,
    with_stash,
)
from convsvc.authoring.check.step_index import StepIndex, is_within
from convsvc.authoring.suggest.differences import letters
from convsvc.engine.stash.format import STASH
from convsvc.kube.paths import FieldPath, overlap
from convsvc.kube.schema import ENVELOPE, type_of
from convsvc.kube.validation import Violation, violations
from convsvc.kube.values import ABSENT, Json, JsonObject, descendants, differing_paths, value_at

_UNDO = "add a step for this field, or make `up` and `down` of its transform undo each other"
_SAME_RESULT = "make the result depend on the object alone: no clock, random number, set or counter"
_UNKNOWN_FIELD = "fieldOfALaterVersion"
# Values that careless code tends to lose or change.
_UNKNOWN_VALUE: Json = [None, False, 0, "", [], {}, 2**63 - 1, -(2**63), {"nested": None}]

Faults = Iterator[ObjectFault]
# Two objects to compare, each under the title that it has in a diff.
_Sides = dict[str, JsonObject]


class Laws:
    """Each law takes an object that is stored in one version, and another version `to` visit."""

    def __init__(self, server: ApiServerSimulator, index: StepIndex, coverage: Coverage) -> None:
        self._server, self._index, self._coverage = server, index, coverage

    def round_trip(
        self, obj: JsonObject, to: str, on_result: Callable[[TimedResult], None]
    ) -> Faults:
        """Laws 1 and 3: the result fits its schema, is always the same, and converts back."""
        server, source = self._server, version_of(obj)
        first, second = server.convert(obj, to), server.convert(obj, to)
        # Report the quicker of the two, since a first import or a pause may slow either.
        on_result(min(first, second, key=lambda one: one.seconds))
        sides = {"first result": first.obj, "second result": second.obj}
        faults = [*self._same_result((source, to), sides, "the same object gave two results")]
        faults = faults or [*self._pruned_fields(obj, first.obj), *self._invalid(obj, first.obj)]
        yield from faults
        if first.discarded or any(fault.severity == "failure" for fault in faults):
            return
        there = server.pruned(first.obj)
        back = self._converted_back(there, source)
        lost = self._differences(*_comparable(obj, back))
        if lost and (nulls := self._lost_nulls(obj, back, first.obj)):
            problem = f"a null does not come back, since the API server drops it in {to}"
            fix = f"if null and absent differ to you, make the field nullable in {to} too"
            sides = {"original": obj, "after the round trip": back}
            for fault in self._first(
                Rule.ROUND_TRIP, (source, to, source), nulls, problem, fix, sides
            ):
                yield replace(fault, severity="warning")
            bare = with_stash(obj, None), with_stash(back, None)
            lost = [path for path in self._differences(*bare) if path not in nulls]
        elif not lost and (defaulted := server.stored(there)) != there:
            # The other version's defaults may be added. Nothing that was there may change.
            back = self._converted_back(defaulted, source)
            lost = self._changed_values(obj, back)
        sides = {"original": obj, "after the round trip": back}
        problem = "the round trip does not give it back"
        yield from self._first(Rule.ROUND_TRIP, (source, to, source), lost, problem, _UNDO, sides)

    def repeated(self, obj: JsonObject, earlier: Conversion) -> Faults:
        """Law 3: another process, at another time, gets the same result."""
        if obj is earlier.obj and earlier.result is not None:
            result = self._server.convert(obj, earlier.to).obj
            sides = {"first process": earlier.result, "second process": result}
            problem = "the same object gave two results in two processes"
            yield from self._same_result((version_of(obj), earlier.to), sides, problem)

    def edit(self, obj: JsonObject, to: str, edit: Edit) -> Faults:
        """Law 2: an edit in the other version holds, and what it did not touch comes back."""
        server, source = self._server, version_of(obj)
        first = server.convert(obj, to)
        there = server.stored(first.obj)
        if (edited := edit.apply(there, server.schema(to))) is None:
            return
        edited = server.stored(edited)
        written = server.convert(edited, source)
        back = server.stored(written.obj)
        if written.discarded:
            return
        read = server.convert(back, to)
        expected, seen = with_stash(edited, None), with_stash(server.stored(read.obj), None)
        # The defaults of the original's version may be added. Without them, nothing may differ.
        lost = self._changed_values(expected, seen)
        if not lost and not read.discarded:
            bare = server.stored(server.convert(server.pruned(written.obj), to).obj)
            lost = self._differences(expected, with_stash(bare, None))
        nulls = self._lost_nulls(expected, seen, written.obj) if lost else []
        lost = [path for path in lost if path not in nulls]
        if lost and not read.discarded:
            sides = {f"written in {to}": expected, "read again": seen}
            problem = f"after {edit} in {to}, it reads back differently"
            yield from self._first(Rule.EDIT, (to, source, to), lost, problem, _UNDO, sides)
        elif not (first.discarded or written.dropped):
            yield from self._rest_comes_back(there, edited, with_stash(back, None), edit)

    def _rest_comes_back(
        self, there: JsonObject, edited: JsonObject, back: JsonObject, edit: Edit
    ) -> Faults:
        source, to = version_of(back), version_of(there)
        # Convert without the stash, to see which fields the edit is meant to change.
        before, after = (
            with_stash(self._stored_in(with_stash(one, None), source), None)
            for one in (there, edited)
        )
        meant = [_outermost_list(path) for path in (*differing_paths(before, after), edit.path)]
        unedited = with_stash(self._converted_back(there, source), None)
        disturbed = (
            path
            for path in differing_paths(unedited, back)
            if not (self._index.is_mixed(path) and self._index.is_mixed(edit.path))
            and not any(overlap(path, one) for one in meant)
        )
        sides = {"without the edit": unedited, "with the edit": back}
        problem = f"it changes when {edit} in {to}"
        return self._first(Rule.EDIT, (source, to, source), disturbed, problem, _UNDO, sides)

    def untouched(self, obj: JsonObject, to: str) -> Faults:
        """Law 4: a field that no version has passes through unchanged."""
        result = self._server.convert({**obj, _UNKNOWN_FIELD: _UNKNOWN_VALUE}, to).obj
        expected = {**result, _UNKNOWN_FIELD: _UNKNOWN_VALUE}
        if any(differing_paths(expected, result)):
            problem = "a field that no version has does not pass untouched"
            fix = "make the transform change the object that it is given, not build a new one"
            sides = {"expected": expected, "result": result}
            yield from self._first(Rule.UNTOUCHED, (version_of(obj), to), [()], problem, fix, sides)

    def fragment(self, obj: JsonObject, to: str) -> Faults:
        """Law 4: a part of an object converts, though required fields are missing."""
        try:
            self._server.convert(obj, to)
        except ConversionFailedError as error:
            fault = error.fault
            if fault.rule is Rule.STUCK:
                raise
            whole = value_at(obj, ("metadata", "name")) is not ABSENT and obj.keys() - ENVELOPE
            if whole and not broken_rules(obj, self._server.schema(version_of(obj))):
                # This fragment is a valid object too, which a converter is allowed to refuse.
                yield from [fault] * (fault.rule is not Rule.REFUSED)
                return
            problem = f"server-side apply sends objects with fields missing, and {fault.cause}"
            fix = "convert what is there, and leave out what is not"
            yield replace(fault, rule=Rule.FRAGMENT, severity="failure", problem=problem, fix=fix)

    def damaged_stash(self, obj: JsonObject, to: str) -> Faults:
        """Law 5: a damaged stash is as good as none."""
        server, source = self._server, version_of(obj)
        there = self._stored_in(obj, to)
        # A stash records that `metadata` was empty, and a damaged stash would make it not empty.
        there["metadata"].setdefault("name", "example")
        expected = server.pruned(server.convert(with_stash(there, None), source).obj)
        whole = stash_of(there) or {STASH: "{}"}
        halves = {key: text[: len(text) // 2] for key, text in whole.items()}
        for stash in (halves, dict.fromkeys(whole, "[]")):
            result = server.pruned(server.convert(with_stash(there, stash), source).obj)
            problem = "a damaged stash changes the result"
            fix = "make the transform leave the convsvc/stash annotations alone"
            sides = {"with no stash": expected, "with a damaged one": result}
            changed = differing_paths(expected, result)
            yield from self._first(Rule.STASH, (to, source), changed, problem, fix, sides)

    def _same_result(self, versions: tuple[str, str], sides: _Sides, problem: str) -> Faults:
        paths = differing_paths(*_comparable(*sides.values()))
        return self._first(Rule.DETERMINISM, versions, paths, problem, _SAME_RESULT, sides)

    def _pruned_fields(self, obj: JsonObject, result: JsonObject) -> Faults:
        """Yield the fields of `result` that its version lacks."""
        to, kept = version_of(result), self._server.pruned(result)
        for path in differing_paths(result, kept):
            # No converter can help it if a user's text, once parsed, has an unknown field.
            from_text = is_within(self._index.parsed, to, path) and any(
                isinstance(text, str) and str(path[-1]) in text for _, text in descendants(obj)
            )
            if value_at(result, path) is not None and path[0] not in ENVELOPE and not from_text:
                problem = f"the result has this field, and the API server prunes it in {to}"
                fix = f"make the step that writes it use the names of {to}'s schema"
                sides = {"result": result, "what the API server keeps": kept}
                versions = version_of(obj), to
                yield from self._first(Rule.PRUNED, versions, [path], problem, fix, sides)

    def _invalid(self, obj: JsonObject, result: JsonObject) -> Faults:
        """Yield the rules that `result` breaks, but for those that the coverage has reported."""
        source, to = version_of(obj), version_of(result)
        schema = self._server.schema(to)
        for violation in violations(self._server.stored(result), schema):
            path, keyword = schema.generalised(violation.path), violation.keyword
            if keyword in self._coverage.narrower.get((to, path), ()):
                continue
            if not is_within(self._index.parsed, to, path) and (wrong := _mistake(violation, to)):
                rule, problem, fix = wrong
                sides = {source: obj, to: result}
                yield ObjectFault(rule, f"{source} -> {to}", path, problem, fix, sides=sides)
            else:
                problem = "is required" if keyword == "required" else f"can break its {keyword}"
                yield ObjectFault(Rule.NARROWER, f"{source} -> {to}", path, problem, "", "warning")

    def _differences(self, one: JsonObject, other: JsonObject) -> list[FieldPath]:
        """Return where two objects of one version differ, but for fields with `keep=False`."""
        waived, version = self._index.waived, version_of(one)
        return [p for p in differing_paths(one, other) if not is_within(waived, version, p)]

    def _changed_values(self, before: JsonObject, after: JsonObject) -> list[FieldPath]:
        return [p for p in self._differences(before, after) if value_at(before, p) is not ABSENT]

    def _lost_nulls(self, obj: JsonObject, back: JsonObject, result: JsonObject) -> list[FieldPath]:
        """Return the nulls that are gone from `back`, if the API server took any from `result`."""
        taken = differing_paths(result, self._server.pruned(result))
        if not any(value_at(result, path) is None for path in taken):
            return []
        return [path for path in differing_paths(obj, back) if value_at(obj, path) is None]

    def _stored_in(self, obj: JsonObject, version: str) -> JsonObject:
        return self._server.stored(self._server.convert(obj, version).obj)

    def _converted_back(self, there: JsonObject, source: str) -> JsonObject:
        """Return the reverse conversion of a result. Here a refusal breaks the round trip."""
        try:
            return self._stored_in(there, source)
        except ConversionFailedError as error:
            if error.fault.rule is not Rule.REFUSED:
                raise
            fault = replace(
                error.fault,
                rule=Rule.ROUND_TRIP,
                severity="failure",
                versions=f"{source} -> {error.fault.versions}",
                problem=f"in the reverse conversion, {error.fault.cause}",
                fix="make each function accept every value that the other returns, "
                "or raise ConversionError in the first",
                failed=None,
            )
            raise ConversionFailedError(fault) from None

    def _first(
        self,
        rule: Rule,
        versions: tuple[str, ...],
        paths: Iterable[FieldPath],
        problem: str,
        fix: str,
        sides: _Sides,
    ) -> Faults:
        """Yield a fault at the first of `paths`, which are in the last of `versions`, if any."""
        if (path := next(iter(paths), None)) is not None:
            path = self._server.schema(versions[-1]).generalised(path)
            yield ObjectFault(rule, " -> ".join(versions), path, problem, fix, sides=sides)


def _mistake(violation: Violation, to: str) -> tuple[Rule, str, str] | None:
    """Return the rule, problem and fix if a step is at fault, and not just a narrower schema."""
    _, keyword, value, schema = violation
    if keyword == "type":
        problem = f"the result is of type {type_of(value)}, and {to} wants {schema.kind}"
        fix = "add a step that converts it, such as retype, or correct the one that writes it"
        return Rule.TYPE, problem, fix
    for option in schema.enum or ():
        if keyword == "enum" and isinstance(value, str) and letters(option) == letters(value):
            fix = "add the value to a remap step, or correct the step that writes it"
            return Rule.ENUM, f"the result misspells the enum value {option}", fix
    return None


def _comparable(one: JsonObject, other: JsonObject) -> tuple[JsonObject, JsonObject]:
    """Drop the stashes if the objects differ elsewhere too, since a field is clearer to report."""
    bare = with_stash(one, None), with_stash(other, None)
    return bare if any(differing_paths(*bare)) else (one, other)


def _outermost_list(path: FieldPath) -> FieldPath:
    return path[: next((n for n, key in enumerate(path) if isinstance(key, int)), len(path))]
