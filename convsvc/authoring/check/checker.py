"""The whole check of one converter: coverage, then the laws on samples and generated objects."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from random import Random

from convsvc.authoring.check.cases import Cases, emptied
from convsvc.authoring.check.collector import Collector, StuckError
from convsvc.authoring.check.coverage import Coverage
from convsvc.authoring.check.edits import bare_fragments, pick_edit, pick_fragment
from convsvc.authoring.check.faults import Law
from convsvc.authoring.check.findings import Finding, Options, Outcome, Rule, Severity
from convsvc.authoring.check.laws import Laws
from convsvc.authoring.check.messages import Conversion, Progress, Repeat, Tell
from convsvc.authoring.check.simulator import Hop, Trips, version_of
from convsvc.authoring.check.step_index import Named
from convsvc.authoring.check.trees import with_stash
from convsvc.authoring.schemas import check_rules
from convsvc.kube.generator import Generator
from convsvc.kube.paths import format_path
from convsvc.kube.validation import is_valid, violations
from convsvc.kube.values import JsonObject
from convsvc.plugins.converter import Converter

# At this speed a list of 1,000 objects, which are converted one after another, takes 10 s.
_SLOW_MILLISECONDS = 10
# With the default of 100 examples, this covers every edge case of a CRD with 300 changes.
_EDGE_CASES_PER_EXAMPLE = 20
_EDITS = 3
# Enough to meet each transform, and a second's work at most.
_REPEATED = 200
_GIVE_CRD = 'give the converter its CRD with crd="crd.yaml", or pass --crd'


class Prover:
    """Checks one converter. Call `prove`, then `examine` for any more objects, then `finish`."""

    def __init__(self, converter: Converter, source: str, options: Options, tell: Tell) -> None:
        self.converter, self.options, self.tell = converter, options, tell
        self.tried: Counter[str] = Counter(dict.fromkeys(("sample", "generated object"), 0))
        self.outcome = Outcome(source, converter.name, list(converter.versions))
        self.trips = Trips(converter, options.timeout, tell)
        self._rng = Random(options.seed)
        self._named = Named(converter)
        as_yaml = not (converter.origin or ("",))[0].endswith(".py")
        if crd := converter.crd:
            check_rules(crd)
        self._coverage = Coverage(converter, crd, as_yaml=as_yaml) if crd else None
        narrower = self._coverage.narrower if self._coverage else set()
        self._laws = Laws(self.trips, self._named, narrower)
        unhandled = self._coverage.unhandled if self._coverage else {}
        self.collector = Collector(self.trips, self.outcome.findings, unhandled)
        self._cases = {v: Cases(crd, v, self._named, self._rng) for v in converter.versions if crd}
        self._seconds: list[float] = []
        self._converted: dict[tuple[str, str], list[Conversion]] = defaultdict(list)
        self.stopped = False

    def prove(self, samples: Sequence[tuple[str, JsonObject]]) -> None:
        """Check coverage, the samples (each with its file's name) and generated objects."""
        for step in self.converter.undecided:
            place = ":".join(map(str, step.origin or ()))
            fix = f"replace the `undecided` step at {place} with the steps that answer it"
            self._note("failure", Rule.UNDECIDED, step.question, fix)
        # What is undecided would show again and again, as unhandled and as lost.
        self.stopped = bool(self.converter.undecided)
        if self.stopped:
            return
        if self._coverage:
            self.outcome.findings += self._coverage.findings
        elif samples:
            problem = "with no CRD, only the samples were tried, and coverage was not checked"
            self._note("warning", Rule.UNPROVEN, problem, _GIVE_CRD)
        else:
            problem = "with no CRD and no sample, there is nothing to try"
            fix = f"{_GIVE_CRD}, or put objects in a folder `samples` beside it"
            self._note("failure", Rule.UNPROVEN, problem, fix)
        self.tell(self.outcome)
        try:
            for file, sample in samples:
                self._sample(file, sample)
            self._generated()
        except StuckError:
            self.stopped = True

    def examine(self, obj: JsonObject, noun: str, *, real: str = "", secret: bool = False) -> None:
        """Hold one whole object against every law, towards each other version."""
        self.tried[noun] += 1
        obj = self.trips.stored(obj)
        schema = self.trips.schema(version_of(obj))

        def apply(law: Law, given: JsonObject = obj) -> None:
            self.collector.apply(law, given, real=real, secret=secret)

        for to in self._others(obj):
            if (hop := self._round_trip(obj, to, real, secret)) is None:
                continue
            self._seconds.append(hop.seconds)
            there = self.trips.stored(hop.obj)
            apply(partial(self._laws.untouched, to=to))
            apply(partial(self._laws.damaged_stash, to=to))
            cases = self._cases.get(to)
            generator = cases.generator if cases else Generator(schema, self._rng)
            for _ in range(_EDITS):
                edit = pick_edit(there, generator, self._rng)
                if edit and edit.apply(there, generator.schema) is not None:
                    self.tried["edit"] += 1
                    apply(partial(self._laws.edit, to=to, edit=edit))
            for fragment in (*bare_fragments(obj), pick_fragment(obj, schema, self._rng)):
                self.tried["fragment"] += 1
                apply(partial(self._laws.fragment, to=to), fragment)

    def finish(self) -> None:
        """Judge the speed, and hand over conversions for another process to repeat."""
        self.outcome.tried = dict(self.tried)
        if self.trips.idle and not self.outcome.failures:
            problem = "these steps changed no sample, so a misspelt path would not show"
            fix = "correct the path, or add a sample that has the field"
            self._note(
                "warning", Rule.UNPROVEN, problem, fix, [*map(repr, self.trips.idle.values())]
            )
        if self._seconds:
            milliseconds = round(statistics.median(self._seconds) * 1000, 2)
            self.outcome.milliseconds_per_object = milliseconds
            if milliseconds > _SLOW_MILLISECONDS:
                problem = (
                    f"an object takes {milliseconds:.0f} ms, so a list of 1,000 takes "
                    f"{milliseconds:.0f} s; the API server gives up on a list after 60 s"
                )
                fix = "move set-up out of the transform functions, and do no I/O in them"
                self._note("warning", Rule.SLOW, problem, fix)
        conversions = [one for some in self._converted.values() for one in some]
        if self._named.runs_python and not self.outcome.failures:
            chosen = self._rng.sample(conversions, min(len(conversions), _REPEATED))
            self.tell(Repeat(self.converter.name, chosen))

    def repeat(self, repeats: Iterable[Repeat]) -> None:
        """Convert what another process has converted, and compare."""
        for repeat in repeats:
            for one in repeat.conversions if repeat.converter == self.converter.name else ():
                with suppress(StuckError):
                    self.collector.apply(partial(self._laws.repeated, earlier=one), one.obj)
                if self.outcome.findings:
                    return

    def _sample(self, file: str, sample: JsonObject) -> None:
        version = version_of(sample)
        if version not in self.converter.versions:
            problem = f"{file} is in version {version}, which the converter lacks"
            self._note("failure", Rule.SAMPLE, problem, "correct the sample's apiVersion")
            return
        broken = violations(self.trips.stored(sample), self.trips.schema(version))
        if details := [f"{format_path(one.trail)}: {one.keyword}" for one in broken]:
            problem = f"{file} is not valid in {version}, so it was not tried"
            self._note("warning", Rule.SAMPLE, problem, "mend the sample", details)
            return
        self.examine(sample, "sample", real=file)
        if not self._cases and self.options.examples:
            self._edge_cases_of(self.trips.stored(sample))

    def _edge_cases_of(self, sample: JsonObject) -> None:
        hops = (self._round_trip(sample, to) for to in self._others(sample))
        for form in (sample, *(with_stash(hop.obj, None) for hop in hops if hop)):
            for obj in emptied(form, self._named):
                self._round_trips(self.trips.stored(obj))

    def _generated(self) -> None:
        examples = self.options.examples
        if not examples:
            return
        # Text that one version's steps can read is what they make of the other version's values.
        for cases in self._cases.values():
            for _ in range(5):
                self._round_trips(self.trips.stored(cases.random()))
        for version, cases in self._cases.items():
            stage = f"{self.converter.name} {version}"
            self.tell(Progress(stage, 0, examples))
            for obj in cases.edge_cases(examples * _EDGE_CASES_PER_EXAMPLE):
                self._round_trips(self.trips.stored(obj))
            for done in range(examples):
                self.tell(Progress(stage, done, examples))
                obj = self.trips.stored(cases.random())
                if is_valid(obj, cases.generator.schema):
                    self.examine(obj, "generated object")
        for version in self._cases if not self.outcome.failures else ():
            for to in self.converter.versions:
                if to != version and (version, to) not in self._converted:
                    problem = f"no object that was tried converts from {version} to {to}"
                    fix = f"add a {version} object that does to the converter's samples folder"
                    self._note("failure", Rule.UNPROVEN, problem, fix)

    def _round_trips(self, obj: JsonObject) -> None:
        if not is_valid(obj, self.trips.schema(version_of(obj))):
            return
        self.tried["generated object"] += 1
        for to in self._others(obj):
            self._round_trip(obj, to)

    def _round_trip(
        self, obj: JsonObject, to: str, real: str = "", secret: bool = False
    ) -> Hop | None:
        """Return the first conversion of a round trip that holds, and learn from it."""
        hops: list[Hop] = []
        law = partial(self._laws.round_trip, to=to, on_result=hops.append)
        if not self.collector.apply(law, obj, real=real, secret=secret):
            return None
        if not secret:
            result = hops[0].obj
            self._converted[version_of(obj), to].append(Conversion(obj, to, result))
            if self._cases:
                self._cases[version_of(obj)].learn(obj, unless=result)
                self._cases[to].learn(result, unless=obj)
        return hops[0]

    def _others(self, obj: JsonObject) -> list[str]:
        return [version for version in self.converter.versions if version != version_of(obj)]

    def _note(
        self, severity: Severity, rule: Rule, problem: str, fix: str, details: Sequence[str] = ()
    ) -> None:
        self.outcome.findings.append(Finding(severity, rule, problem, fix, details=list(details)))
