"""The five laws, each as a function from an object to the faults that it shows."""

from collections.abc import Iterator, Sequence

from convsvc.authoring.check.coverage import Coverage
from convsvc.authoring.check.edits import Edit, broken_rules
from convsvc.authoring.check.faults import ConversionFailedError, ObjectFault, Sides
from convsvc.authoring.check.findings import Rule, Severity
from convsvc.authoring.check.messages import Conversion
from convsvc.authoring.check.simulator import FakeApiServer, TimedResult, bare
from convsvc.authoring.check.step_index import StepIndex
from convsvc.authoring.suggest.differences import letters
from convsvc.engine.guard.refusal import RefusalReason
from convsvc.engine.stash.format import STASH
from convsvc.engine.stash.sent import stash_of
from convsvc.kube.crd import version_of
from convsvc.kube.paths import FieldPath, overlap
from convsvc.kube.schema import ENVELOPE, type_of
from convsvc.kube.validation import violations
from convsvc.kube.values import ABSENT, JsonObject, descendants, differing_paths, value_at

_UNDO = "make `up` and `down` of this field's transform undo each other"
_RETYPE = "add a step that converts it, such as retype, or correct the one that writes it"
_NOT_BACK = "the round trip does not give it back"
_VARIES = "the same object gave two results"
_SAME_RESULT = "make the result depend on the object alone: no clock, random number, set or counter"
_UNKNOWN_FIELD = "fieldOfALaterVersion"
# Values that careless code tends to lose or change.
_UNKNOWN_VALUE: object = [None, False, 0, "", [], {}, 2**63 - 1, -(2**63), {"nested": None}]

Faults = Iterator[ObjectFault]


class Laws:
    """Each law takes a stored object, and the version `to` in which a client reads it."""

    def __init__(self, server: FakeApiServer, index: StepIndex, coverage: Coverage) -> None:
        self._server, self._index, self._coverage = server, index, coverage

    def round_trip(self, obj: JsonObject, to: str, results: list[TimedResult]) -> Faults:
        """Law 1: with no edit, an object comes back exactly. Its result must fit the schema too."""
        server, source = self._server, version_of(obj)
        first, second = server.convert(obj, to), server.convert(obj, to, watched=True)
        # Record the quicker of the two, since a first import or a pause may slow either.
        results.append(min(first, second, key=lambda one: one.seconds))
        sides = {"first result": first.obj, "second result": second.obj}
        faults = [*self._compare(Rule.DETERMINISM, (source, to), sides, _VARIES, _SAME_RESULT)]
        faults = faults or [*self._pruned_fields(obj, second), *self._invalid(obj, first.obj)]
        for stranded in first.stats.stash_stranded_paths:
            problem = f"this converter has no place for the stashed value of {stranded}"
            fix = "list the path in its version's `recover`, or run migrate --drop-stash"
            faults.append(ObjectFault(Rule.STASH, f"{source} -> {to}", (), problem, fix))
        yield from (*faults, *self._rounded(obj, second))
        if first.discarded or any(fault.severity == "failure" for fault in faults):
            return
        # A read leaves the result as it is, and a write adds the other version's defaults.
        there, written = server.pruned(first.obj), server.stored(first.obj)
        if stash_of(obj):
            # A write may renew an old stash, or heal the object from it. So compare two reads.
            again = server.read(self._converted_back(written, source, "failure"), to)
            sides = {"first read": bare(written), "after a write": bare(again)}
            yield from self._compare(Rule.ROUND_TRIP, (to, source, to), sides, _NOT_BACK, _UNDO)
            yield from self.round_trip(bare(obj), to, results)
            return
        for result in [there] if there == written else [there, written]:
            back = self._converted_back(result, source, "failure")
            sides = {"original": obj, "after the round trip": back}
            yield from self._compare(Rule.ROUND_TRIP, (source, to, source), sides, _NOT_BACK, _UNDO)
        # The stash hides a refusal, until a client edits the value or writes it anew.
        if stash_of(there):
            self._converted_back(bare(there), source, "warning")

    def repeated(self, obj: JsonObject, earlier: Conversion) -> Faults:
        """Law 3: in every process, one revision of a converter gives the same bytes."""
        if obj is earlier.obj and earlier.result is not None:
            result = self._server.convert(obj, earlier.to).obj
            sides = {"first process": earlier.result, "second process": result}
            versions, problem = (version_of(obj), earlier.to), f"{_VARIES} in two processes"
            yield from self._compare(Rule.DETERMINISM, versions, sides, problem, _SAME_RESULT)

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
        if written.discarded or (read := server.convert(back, to)).discarded:
            return
        sides = {f"written in {to}": bare(edited), "read again": bare(server.stored(read.obj))}
        problem = f"after {edit} in {to}, it reads back differently"
        faults = [*self._compare(Rule.EDIT, (to, source, to), sides, problem, _UNDO)]
        yield from faults
        if faults or first.discarded or written.stats.stash_dropped:
            return
        # Convert without the stash, to see which fields the edit is meant to change.
        before, after = (bare(server.read(bare(one), source)) for one in (there, edited))
        meant = [_outermost_list(path) for path in (*differing_paths(before, after), edit.path)]
        unedited = bare(server.read(there, source))
        changed, is_mixed = differing_paths(unedited, bare(back)), self._index.is_mixed
        unmeant = [path for path in changed if not any(overlap(path, one) for one in meant)]
        if paths := [path for path in unmeant if not (is_mixed(path) and is_mixed(edit.path))]:
            sides = {"without the edit": unedited, "with the edit": bare(back)}
            problem = f"it changes when {edit} in {to}"
            yield from self._compare(Rule.EDIT, (source, to, source), sides, problem, _UNDO, *paths)

    def untouched(self, obj: JsonObject, to: str) -> Faults:
        """Law 4: a field that no version has passes through unchanged."""
        result = self._server.convert({**obj, _UNKNOWN_FIELD: _UNKNOWN_VALUE}, to).obj
        sides = {"expected": {**result, _UNKNOWN_FIELD: _UNKNOWN_VALUE}, "result": result}
        problem = "a field that no version has does not pass untouched"
        fix = "make the transform change the object that it is given, not build a new one"
        for fault in self._compare(Rule.UNTOUCHED, (version_of(obj), to), sides, problem, fix):
            yield fault._replace(path=())  # The field's name is made up, and would only confuse.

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
            cause = fault.refusal or fault.problem
            problem = f"server-side apply sends objects with fields missing, and {cause}"
            fix = "convert what is there, and leave out what is not"
            yield fault._replace(rule=Rule.FRAGMENT, severity="failure", problem=problem, fix=fix)

    def damaged_stash(self, obj: JsonObject, to: str) -> Faults:
        """Law 5: an entry reaches only what the client's version cannot show, or a `recover` path.

        The engine holds entries to that for every converter. This tries the damaged ones.
        """
        server, source = self._server, version_of(obj)
        there = server.read(obj, to)
        # A stash records that `metadata` was empty, and a damaged stash would make it not empty.
        there["metadata"].setdefault("name", "example")
        expected = server.read(bare(there), source)
        whole = stash_of(there) or {STASH: "{}"}
        annotations = there["metadata"].get("annotations") or {}
        halves = {key: text[: len(text) // 2] for key, text in whole.items()}
        for stash in (halves, dict.fromkeys(whole, "[]")):
            metadata = {**there["metadata"], "annotations": {**annotations, **stash}}
            result = server.read({**there, "metadata": metadata}, source)
            sides = {"with no stash": expected, "with a damaged one": result}
            problem, fix = "a damaged stash changes the result", "report this as a bug in convsvc"
            yield from self._compare(Rule.STASH, (to, source), sides, problem, fix)

    def _rounded(self, obj: JsonObject, result: TimedResult) -> Faults:
        """Yield the values for which the guard would refuse a write of `obj`."""
        guarded, troubles = self._server.converter.guarded, result.stats.troubles
        source, to = version_of(obj), version_of(result.obj)
        for one in troubles.rounded if troubles and {source, to} in guarded.neighbours else ():
            if not guarded.accepts(RefusalReason.INEXACT, *one.paths):
                problem = f"{to} {one.effect}, so the guard refuses to store it"
                fix = f"rule such values out in the schema of {source}, or let {to} hold them"
                route = f"{source} -> {to}"
                yield ObjectFault(Rule.INEXACT, route, one.paths[0], problem, fix, "warning")

    def _pruned_fields(self, obj: JsonObject, result: TimedResult) -> Faults:
        """Yield the fields that the steps give and the target lacks, which only the stash keeps."""
        source, to = version_of(obj), version_of(result.obj)
        if {source, to} not in self._server.converter.guarded.neighbours:
            return  # Each edge is tried by itself, on objects of its own two versions.
        given = {**result.unpruned, "apiVersion": result.obj["apiVersion"]}
        kept, general = self._server.pruned(given), self._server.schema(to).generalised
        for path in differing_paths(given, kept):
            if _holds_nothing(value_at(given, path)) or path[0] in ENVELOPE:
                continue
            if not self._came_with(obj, str(path[-1]), self._index.is_parsed(to, general(path))):
                problem = f"the steps write this field, and {to} has no place for it"
                fix = f"make the step that writes it use the names of {to}'s schema"
                sides = {"what the steps give": given, f"what arrives in {to}": kept}
                yield from self._compare(Rule.PRUNED, (source, to), sides, problem, fix, path)

    def _came_with(self, obj: JsonObject, name: str, parsed: bool) -> bool:
        """Tell whether a field's name is from an open object, metadata or text, and not a step."""
        declares = self._server.schema(version_of(obj)).declares
        return any(
            (path[-1] == name and ("metadata" in path[:-1] or not declares(path)))
            or (parsed and isinstance(value, str) and name in value)
            for path, value in descendants(obj)
        )

    def _invalid(self, obj: JsonObject, result: JsonObject) -> Faults:
        """Yield the rules that `result` breaks, but for those that the coverage has reported."""
        source, to = version_of(obj), version_of(result)
        schema = self._server.schema(to)
        versions, sides = f"{source} -> {to}", {source: obj, to: result}
        for place, keyword, value, field in violations(self._server.stored(result), schema):
            if self._coverage.lists(to, path := schema.generalised(place), keyword):
                continue
            options = field.enum if keyword == "enum" and isinstance(value, str) else None
            meant = [option for option in options or () if letters(option) == letters(value)]
            # A step is at fault for a wrong type or spelling, unless it only parsed a user's text.
            if not (keyword == "type" or meant) or self._index.is_parsed(to, path):
                problem = "is required" if keyword == "required" else f"can break its {keyword}"
                yield ObjectFault(Rule.NARROWER, versions, path, problem, "", "warning")
            elif meant:
                problem = f"the result misspells the enum value {meant[0]}"
                fix = "add the value to a remap step, or correct the step that writes it"
                yield ObjectFault(Rule.ENUM, versions, path, problem, fix, sides=sides)
            else:
                problem = f"the result is of type {type_of(value)}, and {to} wants {field.kind}"
                yield ObjectFault(Rule.TYPE, versions, path, problem, _RETYPE, sides=sides)

    def _converted_back(self, there: JsonObject, source: str, severity: Severity) -> JsonObject:
        """Return the reverse conversion of a result. A refusal is a fault of the round trip."""
        try:
            return self._server.read(there, source)
        except ConversionFailedError as error:
            if error.fault.rule is not Rule.REFUSED:
                raise
            versions = f"{source} -> {error.fault.versions}"
            problem = f"in the reverse conversion, {error.fault.refusal}"
            fix = "make each function accept every value that the other returns"
            fault = ObjectFault(Rule.ROUND_TRIP, versions, error.fault.path, problem, fix, severity)
            raise ConversionFailedError(fault) from None

    def _compare(
        self, rule: Rule, route: Sequence[str], sides: Sides, problem: str, fix: str, *at: FieldPath
    ) -> Faults:
        """Yield a fault at the first path in `at`, or else where the two `sides` differ."""
        one, other = sides.values()
        # Look at the stashes last, since a field is clearer to report.
        paths = at or [*differing_paths(bare(one), bare(other))] or differing_paths(one, other)
        for path in map(self._server.schema(route[-1]).generalised, paths):
            if rule is Rule.DETERMINISM or not self._index.is_waived(route[-1], path):
                yield ObjectFault(rule, " -> ".join(route), path, problem, fix, sides=sides)
                return


def _outermost_list(path: FieldPath) -> FieldPath:
    return path[: next((n for n, key in enumerate(path) if isinstance(key, int)), len(path))]


def _holds_nothing(value: object) -> bool:
    """Tell null, or the empty parents that stay where a move had no value to take."""
    return value is None or (isinstance(value, dict) and all(map(_holds_nothing, value.values())))
