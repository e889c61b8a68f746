"""What the schemas alone show: differences that no step handles, and narrower targets."""

from collections.abc import Iterator

from convsvc.authoring.check.acceptance import Acceptance, entry_for
from convsvc.authoring.check.findings import CheckFinding, Rule
from convsvc.authoring.check.step_index import StepIndex
from convsvc.authoring.suggest import moves
from convsvc.authoring.suggest.differences import (
    Difference,
    SchemaComparison,
    StepSpec,
    call,
    letters,
)
from convsvc.authoring.suggest.source import one_line, python_text
from convsvc.engine.projection import project
from convsvc.engine.versions import Edge
from convsvc.kube.paths import EACH, FieldPath, format_path
from convsvc.kube.schema import ANY, UNKNOWN, Schema
from convsvc.kube.validation import tighter_rules
from convsvc.kube.values import ABSENT
from convsvc.plugins.converter import Converter

# The types that a value of each kind has in a `transform`.
_PYTHON_TYPES = {
    "string": "[str]",
    "integer": "[int]",
    "number": "[int, float]",
    "boolean": "[bool]",
    "int-or-string": "[int, str]",
    "array": "[list]",
    "object": "[dict]",
    "map": "[dict]",
}


class Coverage:
    def __init__(self, converter: Converter, index: StepIndex, acceptance: Acceptance) -> None:
        self.findings: list[CheckFinding] = []
        # The finding for each path that no step handles.
        self.unhandled: dict[FieldPath, CheckFinding] = {}
        # What the `narrower` findings list: edge, direction, the newer version's path, and keyword.
        self._narrower: set[tuple[Edge, bool, FieldPath, str]] = set()
        self._index, self._acceptance, self._as_yaml = index, acceptance, converter.is_yaml
        if converter.crd is None:
            return
        schemas = converter.crd.schemas
        for version in schemas:
            if version not in converter.versions:
                problem = f"the CRD has the version {version}, and the converter does not"
                fix = "add it to the converter's versions; unserved ones are converted too"
                self.findings.append(CheckFinding("failure", Rule.COVERAGE, problem, fix))
        for edge in converter.edges:
            older, newer = schemas[edge.older], schemas[edge.newer]
            versions = edge.older, edge.newer
            comparison = SchemaComparison(project(edge.steps, older, newer), newer, versions)
            for difference in moves.with_renames(comparison):
                self.findings.append(_unhandled(difference, versions, self._as_yaml))
                for step in (step for choice in difference.choices for step in choice):
                    self.unhandled[step.path] = self.findings[-1]
            self._compare_rules(comparison, edge, up=True)
            self._compare_rules(comparison, edge, up=False)

    def lists(self, version: str, path: FieldPath, keyword: str) -> bool:
        """Tell whether a `narrower` finding lists this rule, wherever the field has moved since."""
        places = ((one, there) for one in self._index.trace(version, path) for there in one.paths)
        return any((one.edge, one.up, there, keyword) in self._narrower for one, there in places)

    def _compare_rules(self, comparison: SchemaComparison, edge: Edge, *, up: bool) -> None:
        source, target = comparison.versions if up else comparison.versions[::-1]
        versions = f"{source} -> {target}"
        narrower = narrower_finding(versions)
        mends: list[StepSpec] = []
        for path, pair in comparison.shared.items():
            loose, tight = pair if up else pair[::-1]
            for here, keyword, words in _narrower(path, loose, tight):
                self._narrower.add((edge, up, here, keyword))
                # A field that only one version lists is taken to have the type that it has there.
                mistyped = keyword == "type" and loose is not ANY and loose is not UNKNOWN
                if self._acceptance.covers(Rule.TYPE if mistyped else Rule.NARROWER, here):
                    continue
                if mistyped:
                    self.findings.append(_mistyped(here, loose, tight, (source, target), up))
                    continue
                narrower.details.append(f"{format_path(here)}: {words}")
                narrower.accept.append(entry_for(Rule.NARROWER, here))
                mends += _mends(here, keyword, loose, tight) if up else ()
        if mends:
            lines = (line for step in mends for line in one_line([step], as_yaml=self._as_yaml))
            narrower.fix += "\n".join([f"; for example, end the steps of {target} with:", *lines])
        if narrower.details:
            narrower.accept = list(dict.fromkeys(narrower.accept))
            self.findings.append(narrower)


def narrower_finding(versions: str) -> CheckFinding:
    problem = "the target is narrower, so a result can be invalid in it, or arrive only in part"
    fix = "the API server refuses a copy of an invalid result, so add a step that maps the value"
    return CheckFinding("warning", Rule.NARROWER, problem, fix, versions)


def _mends(path: FieldPath, keyword: str, loose: Schema, tight: Schema) -> Iterator[StepSpec]:
    """Yield the step, if there is one, after which no older value breaks a rule of `tight`."""
    if (
        keyword in ("minItems", "minProperties")
        and tight.min_size == 1
        and path[-1:] not in ((), (EACH,))
    ):
        yield call("omit_empty", path)
    elif keyword == "enum" and loose.enum and tight.enum:
        pairs = tuple((value, tight.enum[0]) for value in loose.enum if value not in tight.enum)
        yield call("remap", path, values=pairs, back=False)


def _mistyped(
    path: FieldPath, loose: Schema, tight: Schema, versions: tuple[str, str], up: bool
) -> CheckFinding:
    """Report a field that takes several types in one version, and fewer in the other."""
    source, target = versions
    problem = (
        f"may have another type in {source} than {tight.kind}; {target} serves such a value as it "
        "is, which fails typed clients and server-side apply"
    )
    function = f"lambda value: value if type(value) in {_PYTHON_TYPES[tight.kind]} else ABSENT"
    if (loose.kind, tight.kind) == ("int-or-string", "string"):
        function = "str"
    *lists, last = (python_text(part or ".") for part in _between_lists(path))
    step = f"transform({last}, {'up' if up else 'down'}={function})"
    step = "".join(f"each({one}, " for one in lists) + step + ")" * len(lists)
    fix = f"end the steps of {target if up else source} with this one, in Python:\n{step},"
    where = " -> ".join(versions), format_path(path)
    accept = [entry_for(Rule.TYPE, path)]
    return CheckFinding("failure", Rule.TYPE, problem, fix, *where, accept=accept)


def _between_lists(path: FieldPath) -> Iterator[str]:
    while EACH in path:
        yield format_path(path[: path.index(EACH)])
        path = path[path.index(EACH) + 1 :]
    yield format_path(path)


def _unhandled(difference: Difference, versions: tuple[str, str], as_yaml: bool) -> CheckFinding:
    lines = [f"add to the steps of {versions[1]}:"]
    for number, choice in enumerate(difference.choices):
        lines += ["or:"] * bool(number) + one_line(choice, as_yaml=as_yaml)
    rule = Rule.ENUM if difference.choices[0][0].name == "remap" else Rule.COVERAGE
    fix, path = "\n".join(lines), format_path(difference.path)
    return CheckFinding("failure", rule, difference.problem, fix, " -> ".join(versions), path)


def _narrower(
    path: FieldPath, source: Schema, target: Schema
) -> Iterator[tuple[FieldPath, str, str]]:
    """Yield each rule of `target` that a value of `source` can break: path, keyword and wording."""
    if source.kind in ("any", "int-or-string") and target.kind not in ("any", source.kind):
        yield path, "type", f"has to be of type {target.kind}"
    if source.open and not target.open and target.kind == "object":
        yield path, "properties", "has no place for fields that it does not list"
    empties_objects = target.kind == "map" and target.items.kind == "any" and not target.items.open
    if source.open and empties_objects:
        yield path, "properties", "has no place for the fields of nested objects"
    if source.embedded and not (target.embedded or target.known_at(("metadata",)).open):
        yield (*path, "metadata"), "properties", "has no place for fields that it does not list"
    if target.enum is not None:
        spellings = {letters(value) for value in target.enum}
        if source.enum is None:
            yield path, "enum", f"has to be one of {_listed(target.enum)}"
        elif lacking := [value for value in source.enum if letters(value) not in spellings]:
            yield path, "enum", f"lacks the enum values {_listed(lacking)}"
    for keyword, rule in tighter_rules(source, target):
        yield path, keyword, f"has {keyword} {rule}"
    for name in target.required:
        defaults = (one.known_at((name,)).default for one in (source, target))
        if name not in source.required and all(default is ABSENT for default in defaults):
            yield (*path, name), "required", "is required"


def _listed(values: list[object]) -> str:
    return ", ".join(str(value) or '""' for value in values)
