"""The whole check of one converter: coverage, then the laws on samples and generated objects."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import permutations
from random import Random

from convsvc.authoring.check.acceptance import Acceptance, entry_for
from convsvc.authoring.check.cases import CaseGenerator, emptied
from convsvc.authoring.check.collector import FindingCollector, StuckError
from convsvc.authoring.check.coverage import Coverage
from convsvc.authoring.check.edits import bare_fragments, pick_edit, pick_fragment
from convsvc.authoring.check.findings import CheckFinding, CheckOptions, CheckOutcome, Rule
from convsvc.authoring.check.laws import Laws
from convsvc.authoring.check.messages import CheckProgress, Conversion, Tell
from convsvc.authoring.check.moved import missed_moves
from convsvc.authoring.check.simulator import FakeApiServer, TimedResult, bare
from convsvc.authoring.check.step_index import StepIndex
from convsvc.authoring.check.unseen import dropped_by_functions, dropped_by_steps
from convsvc.engine.guard.refusal import RefusalReason
from convsvc.engine.versions import Edge
from convsvc.kube.crd import version_of
from convsvc.kube.generator import ObjectGenerator
from convsvc.kube.paths import FieldPath, format_path
from convsvc.kube.schema import ENVELOPE
from convsvc.kube.validation import check_keywords, is_valid, violations
from convsvc.kube.values import JsonObject
from convsvc.plugins.converter import Converter
from convsvc.plugins.loading import place

# Milliseconds for one object. At this speed, a list of 1,000 objects takes 10 s.
_SLOW_MILLISECONDS = 10
# With the default of 100 examples, this covers every edge case of a CRD with 300 changes.
_EDGE_CASES_PER_EXAMPLE = 20
# Edits to try on each object, in each other version.
_EDITS = 3
# Conversions that a second process repeats: enough to meet each transform, in a second at most.
_REPEATED = 200
# The rules whose findings depend on which CRD the converter is checked against.
_BY_SCHEMA = {Rule.UNPROVEN, Rule.MOVED, Rule.TYPE, Rule.NARROWER, Rule.REFUSED, Rule.ROUND_TRIP}
_GIVE_CRD = 'give the converter its CRD with crd="crd.yaml", or pass --crd'


class Checker:
    """Checks one converter. Call `run`, then `examine` for any more objects, then `finish`."""

    def __init__(
        self, converter: Converter, source: str, options: CheckOptions, tell: Tell
    ) -> None:
        self.converter, self.options, self.tell = converter, options, tell
        self.tried: Counter[str] = Counter(dict.fromkeys(("sample", "generated object"), 0))
        self.outcome = CheckOutcome(source, converter.name, list(converter.versions))
        self.note = self.outcome.findings.append
        self.server = FakeApiServer(converter, options.timeout, tell)
        self._rng = Random(options.seed)
        self.index = StepIndex(converter)
        if crd := converter.crd:
            check_keywords(crd.schemas)
        self.acceptance = Acceptance(converter, self.index)
        # The rules that have been run in full, so that an entry of `accept=` for one can be stale.
        self.judged: set[str] = {Rule.UNPROVEN, Rule.INEXACT, RefusalReason.DOUBTFUL}
        self._coverage = Coverage(converter, self.index, self.acceptance)
        self._laws = Laws(self.server, self.index, self._coverage)
        unhandled = self._coverage.unhandled
        self.collector = FindingCollector(self.server, self.outcome, self.acceptance, unhandled)
        cases = partial(CaseGenerator, index=self.index, rng=self._rng)
        self._cases = {version: cases(crd, version) for version in converter.versions if crd}
        # The samples, each after its file's name, and the generated objects, after "".
        self.objects: list[tuple[str, JsonObject]] = []
        self._seconds: list[float] = []
        self._converted: dict[tuple[str, str], list[Conversion]] = defaultdict(list)
        # Stop at an open question, whose fields would be reported again as unhandled.
        self.stopped = bool(converter.undecided)

    def run(self, samples: Sequence[tuple[str, JsonObject]]) -> None:
        """Check coverage, the samples (each with its file's name) and generated objects."""
        for step in self.converter.undecided:
            where = place(step.origin)
            fix = f"replace the `undecided` step at {where} with the steps that answer it"
            self.note(CheckFinding("failure", Rule.UNDECIDED, step.question, fix))
        if self.stopped:
            return
        if self.converter.crd:
            self.outcome.findings += self._coverage.findings
            self.judged |= {Rule.MOVED, Rule.TYPE}
        elif samples:
            problem = "with no CRD, nothing shows whether a field that the samples lack is lost"
            self._unless_accepted(CheckFinding("failure", Rule.UNPROVEN, problem, _GIVE_CRD))
        else:
            problem = "with no CRD and no sample, there is nothing to try"
            fix = f"{_GIVE_CRD}, or put objects in a folder `samples` beside it"
            self.note(CheckFinding("failure", Rule.UNPROVEN, problem, fix))
        self.tell(self.outcome)
        try:
            for file, sample in samples:
                self._sample(file, sample)
            if self.options.examples:
                self._generated(self.options.examples)
            for edge in self.converter.edges:
                gone, came = self._unseen(edge, up=True), self._unseen(edge, up=False)
                if crd := self.converter.crd:
                    self.outcome.findings += missed_moves(crd, edge, gone, came, self.acceptance)
        except StuckError:
            self.stopped = True

    def examine(self, obj: JsonObject, noun: str, real: str = "") -> None:
        """Apply every law to one whole object, with each other version."""
        self.tried[noun] += 1
        obj = self.server.stored(obj)
        schema = self.server.schema(version_of(obj))
        apply = partial(self.collector.apply, obj=obj, real=real)
        for to in self._others(obj):
            if (result := self._round_trip(obj, to, real)) is None:
                continue
            self._seconds.append(result.seconds)
            there = self.server.stored(result.obj)
            apply(partial(self._laws.untouched, to=to))
            apply(partial(self._laws.damaged_stash, to=to))
            cases = self._cases.get(to)
            generator = cases.generator if cases else ObjectGenerator(schema, self._rng)
            for _ in range(_EDITS):
                edit = pick_edit(there, generator, self._rng)
                if edit and edit.apply(there, generator.schema) is not None:
                    self.tried["edit"] += 1
                    apply(partial(self._laws.edit, to=to, edit=edit))
            for fragment in (*bare_fragments(obj), pick_fragment(obj, schema, self._rng, ENVELOPE)):
                self.tried["fragment"] += 1
                apply(partial(self._laws.fragment, to=to), obj=fragment)

    def finish(self) -> None:
        """Judge the speed and `accept=`, and hand conversions to another process to repeat."""
        self.outcome.tried = dict(self.tried)
        idle = [
            s for s in self.server.idle if not self.acceptance.covers(Rule.UNPROVEN, s.segments)
        ]
        if idle and not self.outcome.failures:
            problem = "these steps changed no sample, so a misspelt path would not show"
            fix = "correct the path, or add a sample that has the field"
            finding = CheckFinding(
                "warning", Rule.UNPROVEN, problem, fix, details=[*map(repr, idle)]
            )
            finding.accept = [entry_for(Rule.UNPROVEN, step.segments) for step in idle]
            self.note(finding)
        if self._seconds:
            milliseconds = round(statistics.median(self._seconds) * 1000, 2)
            self.outcome.milliseconds_per_object = milliseconds
            if milliseconds > _SLOW_MILLISECONDS:
                takes = f"{milliseconds:.0f} ms, so a list of 1,000 takes {milliseconds:.0f} s"
                problem = f"an object takes {takes}; the API server gives up on a list after 60 s"
                fix = "move set-up out of the transform functions, and do no I/O in them"
                self._unless_accepted(CheckFinding("warning", Rule.SLOW, problem, fix))
        self.outcome.accepted = self.acceptance.used
        if self.options.crd or self.options.live:  # A plain check may need what this CRD does not.
            self.judged -= _BY_SCHEMA
        if not (self.stopped or self.outcome.failures):  # A failure can hide other findings.
            self.outcome.findings += self.acceptance.stale(self.judged)
        conversions = [one for some in self._converted.values() for one in some]
        if self.index.runs_python and not self.outcome.failures:
            chosen = self._rng.sample(conversions, min(len(conversions), _REPEATED))
            self.tell({self.converter.name: chosen})

    def repeat(self, conversions: Iterable[Conversion]) -> None:
        for one in conversions:
            with suppress(StuckError):
                self.collector.apply(partial(self._laws.repeated, earlier=one), one.obj)
            if self.outcome.findings:
                return

    def _unless_accepted(self, finding: CheckFinding) -> None:
        if not self.acceptance.covers(finding.rule):
            finding.accept = [entry_for(finding.rule)]
            self.note(finding)

    def _unseen(self, edge: Edge, *, up: bool) -> list[FieldPath]:
        source, to = (edge.older, edge.newer) if up else (edge.newer, edge.older)
        paths = dropped_by_steps(edge, up=up)
        if self.index.runs_python and (conversions := self._converted.get((source, to))):
            paths += [*dropped_by_functions(conversions, paths, self.server)]
        if paths:
            self.outcome.unseen.setdefault(to, {})[source] = [*map(format_path, paths)]
        return paths

    def _sample(self, file: str, sample: JsonObject) -> None:
        version = version_of(sample)
        if version not in self.converter.versions:
            problem = f"{file} is in version {version}, which the converter lacks"
            fix = "correct the sample's apiVersion"
            self.note(CheckFinding("failure", Rule.SAMPLE, problem, fix))
            return
        stored = self.server.stored(sample)
        broken = violations(stored, self.server.schema(version))
        if details := [f"{format_path(one.path)}: {one.keyword}" for one in broken if one.refused]:
            problem = f"{file} is not valid in {version}, so it was not tried"
            fix = "correct the sample"
            self.note(CheckFinding("warning", Rule.SAMPLE, problem, fix, details=details))
            return
        self.objects.append((file, sample))
        self.examine(sample, "sample", real=file)
        if not self._cases and self.options.examples:  # With no CRD, the sample gives edge cases.
            results = (self._round_trip(stored, to) for to in self._others(stored))
            for form in (stored, *(bare(result.obj) for result in results if result)):
                for obj in emptied(form, self.index):
                    self._round_trips(self.server.stored(obj))

    def _generated(self, examples: int) -> None:
        # Convert a few objects first: their results supply strings, such as durations, that the
        # reverse steps can parse.
        for cases in self._cases.values():
            for _ in range(5):
                self._round_trips(self.server.stored(cases.random()))
        for version, cases in self._cases.items():
            stage = f"{self.converter.name} {version}"
            self.tell(CheckProgress(stage, 0, examples))
            for obj in cases.edge_cases(examples * _EDGE_CASES_PER_EXAMPLE):
                self._round_trips(self.server.stored(obj))
            for done in range(examples):
                self.tell(CheckProgress(stage, done, examples))
                obj = self.server.stored(cases.random())
                if is_valid(obj, cases.generator.schema):
                    self.objects.append(("", obj))
                    self.examine(obj, "generated object")
        has_cut_cases = any(cases.has_cut_cases for cases in self._cases.values())
        if examples >= CheckOptions.examples or not has_cut_cases:
            self.judged |= {Rule.NARROWER, Rule.REFUSED, Rule.ROUND_TRIP}
        for version, to in permutations(self._cases, 2) if not self.outcome.failures else ():
            if (version, to) not in self._converted:
                problem = f"no object that was tried converts from {version} to {to}"
                fix = f"add a {version} object that does to the converter's samples folder"
                self.note(CheckFinding("failure", Rule.UNPROVEN, problem, fix))

    def _round_trips(self, obj: JsonObject) -> None:
        if is_valid(obj, self.server.schema(version_of(obj))):
            self.tried["generated object"] += 1
            self.objects.append(("", obj))
            for to in self._others(obj):
                self._round_trip(obj, to)

    def _round_trip(self, obj: JsonObject, to: str, real: str = "") -> TimedResult | None:
        """Return the first conversion of a round trip, or None if the round trip fails."""
        results: list[TimedResult] = []
        law = partial(self._laws.round_trip, to=to, results=results)
        if not self.collector.apply(law, obj, real):
            return None
        if not self.collector.secret:
            converted = results[0].obj
            self._converted[version_of(obj), to].append(Conversion(obj, to, converted))
            if self._cases:
                self._cases[version_of(obj)].learn(obj, unless=converted)
                self._cases[to].learn(converted, unless=obj)
        return results[0]

    def _others(self, obj: JsonObject) -> list[str]:
        return [version for version in self.converter.versions if version != version_of(obj)]
