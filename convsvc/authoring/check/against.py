"""`check --against`: what a rollout of this converter changes, after the released one."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from convsvc.authoring.check.acceptance import entry_for
from convsvc.authoring.check.checker import Checker
from convsvc.authoring.check.collector import FindingCollector
from convsvc.authoring.check.faults import ConversionFailedError, ObjectFault, Sides
from convsvc.authoring.check.findings import CheckFinding, CheckOutcome, Rule
from convsvc.authoring.check.messages import CheckProgress, Message
from convsvc.authoring.check.pairs import pair_files, pairs_folder, read_pairs
from convsvc.authoring.check.simulator import FakeApiServer, bare
from convsvc.engine.comparison import comparable, differences_between
from convsvc.engine.stash.entries import read_path
from convsvc.engine.stash.sent import SentStash, stash_of
from convsvc.engine.versions import read_field_path
from convsvc.errors import DefinitionError
from convsvc.kube.crd import Crd, version_of
from convsvc.kube.paths import FieldPath, format_path, overlap
from convsvc.kube.validation import is_valid
from convsvc.kube.values import JsonObject
from convsvc.plugins.loading import LoadedConverter

RULES = (Rule.CHANGED, Rule.STRANDED, Rule.STASH_KEYS, Rule.ROLLBACK, Rule.GONE)
_UNLESS_MEANT = "correct the steps, unless you mean clients to see the change"
# A version, and a path in it.
_Place = tuple[str, FieldPath]


def check_against(checker: Checker, released: LoadedConverter) -> None:
    """Compare the two converters on the objects that each one's check has tried."""
    new, old = checker.converter, released.converter
    for version in old.versions:
        if version not in new.versions and not checker.acceptance.covers(Rule.GONE, (version,)):
            problem = f"the released converter has the version {version}, and this one does not"
            fix = f"keep it until `convsvc migrate --retire {version}` has run in every cluster"
            accept = [entry_for(Rule.GONE, (version,))]
            checker.note(CheckFinding("failure", Rule.GONE, problem, fix, accept=accept))
    if old.crd and new.crd:
        checker.outcome.notes += _only_in(new.crd, old.crd, "gained")
        checker.outcome.notes += _only_in(old.crd, new.crd, "lost")

    # The objects that a cluster holds fit the released schemas. Its own findings are of no concern.
    def tell(message: Message) -> None:
        if not isinstance(message, CheckOutcome):
            checker.tell(message)

    earlier = Checker(old, released.source.name, checker.options, tell)
    samples = [*released.samples]
    for file in pair_files(pairs_folder(released.source)):
        with suppress(DefinitionError):  # Nobody can correct a release.
            samples += [(file, pair.given) for pair in read_pairs([file], old)]
    earlier.run([(str(file), sample) for file, sample in samples])
    laws = _ReleaseLaws(earlier, checker)
    collector = FindingCollector(earlier.server, checker.outcome, checker.acceptance, {})
    shared = [version for version in old.versions if version in new.versions]
    objects = earlier.objects + checker.objects
    for done, (real, obj) in enumerate(objects):
        checker.tell(CheckProgress(f"{new.name} against the release", done, len(objects)))
        if (source := version_of(obj)) in shared:
            obj = earlier.server.stored(obj)
            for to in shared if is_valid(obj, earlier.server.schema(source)) else ():
                if to != source:
                    collector.apply(partial(laws.compare, to=to), obj, real)
    checker.tried["released result"] = laws.compared
    if len(shared) > 1 and not laws.compared:
        problem = "the released converter converts no object that was tried, so none was compared"
        fix = f"run `convsvc check {released.source.name}` for the cause"
        checker.note(CheckFinding("failure", Rule.UNPROVEN, problem, fix))


def _only_in(crd: Crd, other: Crd, verb: str) -> Iterator[str]:
    for version, schema in crd.schemas.items():
        if theirs := other.schemas.get(version):
            paths = (path for path, _ in schema.walk() if isinstance(path[-1], str))
            own = [p for p in paths if theirs.at(p[:-1]) and not theirs.declares(p)]
            if outermost := [format_path(p) for p in own if p[:-1] not in own]:
                yield f"Since the release, {version} has {verb} {', '.join(outermost)}"


class _ReleaseLaws:
    def __init__(self, released: Checker, checker: Checker) -> None:
        self._old, self._old_index = released.server, released.index
        self._new, self._new_index = checker.server, checker.index
        self._recovering: dict[frozenset[_Place], FakeApiServer | None] = {}
        self.compared = 0

    def compare(self, obj: JsonObject, to: str) -> Iterator[ObjectFault]:
        source = version_of(obj)
        try:
            theirs = self._old.read(obj, to)
            back = self._old.read(theirs, source)
        except ConversionFailedError:
            return  # No client relies on a result that the release never gave.
        self.compared += 1
        try:
            ours = self._new.read(self._new.stored(obj), to)
            changed = [*self._changed(theirs, ours, f"{source} -> {to}")]
            yield from changed
            stranded = [*self._stranded(theirs, back)] if stash_of(theirs) else []
            yield from stranded
            if stash_of(ours) or stash_of(theirs):
                keys = self._keys(theirs, ours, f"{source} -> {to}")
                for fault in (*keys, *self._rollback(ours, back)):
                    if not self._repeats(fault, changed + stranded):
                        yield fault
        except ConversionFailedError as error:
            fault = error.fault._replace(failed=None)
            if fault.rule is not Rule.STUCK:
                problem = f"the release converts this, and now {fault.refusal or fault.problem}"
                fix = "convert the value, since one that is stored would fail every list"
                fault = ObjectFault(Rule.CHANGED, fault.versions, fault.path, problem, fix)
            yield fault

    def _repeats(self, fault: ObjectFault, found: list[ObjectFault]) -> bool:
        """Tell whether one of `found` is about the same field, as either converter has it."""

        def forms(path: FieldPath) -> set[FieldPath]:
            return self._old_index.forms(path) | self._new_index.forms(path)

        others = {form for one in found for form in forms(one.path)}
        return any(overlap(form, other) for other in others for form in forms(fault.path))

    def _differences(self, one: JsonObject, other: JsonObject) -> list[FieldPath]:
        return differences_between(one, other, self._new.schema(version_of(one)))

    def _sides(self, theirs: JsonObject, ours: JsonObject) -> Sides:
        schema = self._new.schema(version_of(ours))
        return {"the release": comparable(theirs, schema), "now": comparable(ours, schema)}

    def _changed(self, theirs: JsonObject, ours: JsonObject, route: str) -> Iterator[ObjectFault]:
        problem = "the released converter gives another result"
        for path in self._differences(theirs, ours):
            sides = self._sides(theirs, ours)
            yield ObjectFault(Rule.CHANGED, route, path, problem, _UNLESS_MEANT, sides=sides)

    def _unopened(self, server: FakeApiServer, stored: JsonObject, back: JsonObject) -> set[_Place]:
        """Return the stashed values that `server` does not give back as the release does."""
        source = version_of(back)
        result = server.convert(server.stored(stored), source)
        stranded = set()
        for version, _, text in (one.partition(" ") for one in result.stats.stash_stranded_paths):
            if version in server.converter.versions:  # Otherwise, the rule `gone` has it.
                path = server.schema(version).generalised(read_field_path(text, "a stash"))
                ends = (n for n in range(1, len(path)) if self._old_index.drops(path[:n]))
                stranded.add((version, path[: next(ends, len(path))]))
        if stranded or not (lost := self._differences(back, result.obj)):
            return stranded
        # What differs without the stash too is a finding of the rule `changed`.
        plain = self._differences(*(one.read(bare(stored), source) for one in (self._old, server)))
        return {(source, path) for path in lost if not any(overlap(path, one) for one in plain)}

    def _stranded(self, stored: JsonObject, back: JsonObject) -> Iterator[ObjectFault]:
        unopened = self._unopened(self._new, stored, back)
        if not unopened:
            return
        # Name a `recover` only after it has been seen to work.
        server = self._with_recover(frozenset(unopened))
        left = self._unopened(server, stored, back) if server else unopened
        route = f"{version_of(back)} -> {version_of(stored)} -> {version_of(back)}"
        sides = self._sides(back, self._new.read(self._new.stored(stored), version_of(back)))
        for version, path in sorted(unopened, key=str):
            listed = json.dumps([format_path(path)], ensure_ascii=False)
            if any(version == name and overlap(path, one) for name, one in left):
                fix = "no `recover` opens it, so keep the field and its released steps"
            elif self._new.converter.is_yaml:
                fix = f"add to the version {version}: recover: {listed}"
            else:
                fix = f'add to Version("{version}"): recover={listed}'
            problem = "what the released converter stashed for this field does not come back"
            yield ObjectFault(Rule.STRANDED, route, path, problem, fix, sides=sides)

    def _with_recover(self, places: frozenset[_Place]) -> FakeApiServer | None:
        if places not in self._recovering:
            self._recovering[places] = None
            try:
                converter = self._new.converter.recovering(places)
            except DefinitionError:  # The version no longer has the field.
                return None
            self._recovering[places] = FakeApiServer(converter, self._new.timeout, self._new.tell)
        return self._recovering[places]

    def _keys(self, theirs: JsonObject, ours: JsonObject, route: str) -> Iterator[ObjectFault]:
        name = self._new.converter.name
        old, new = (SentStash(stash_of(one), name).own.keyed for one in (theirs, ours))
        problem = (
            "its stash annotation has another key, so a server-side apply can erase the value "
            "while pods of both revisions answer"
        )
        fix = "keep the released steps and list keys, or roll out while nothing applies this kind"
        for key in sorted(old.keys() ^ new.keys()):
            entry = (old | new)[key]
            path = self._new.schema(entry.version).generalised(read_path(entry.path))
            detail = f"Only {'the release' if key in old else 'this converter'} writes {key}"
            yield ObjectFault(Rule.STASH_KEYS, route, path, problem, fix, detail=detail)

    def _rollback(self, ours: JsonObject, back: JsonObject) -> Iterator[ObjectFault]:
        source, to = version_of(back), version_of(ours)
        again = self._old.read(self._old.stored(ours), source)
        problem = "after a rollback, what this converter stashed for the field would not come back"
        fix = "keep the released steps, or plan to roll forward only"
        route = f"{source} -> {to} -> {source}"
        for path in self._differences(back, again):
            yield ObjectFault(Rule.ROLLBACK, route, path, problem, fix, "warning")
