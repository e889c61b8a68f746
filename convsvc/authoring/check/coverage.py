"""What the schemas alone show: differences that no step handles, and narrower targets."""

from collections.abc import Iterator

from convsvc.authoring.check.findings import CheckFinding, Rule
from convsvc.authoring.check.step_index import StepIndex
from convsvc.authoring.suggest import differences
from convsvc.authoring.suggest.differences import Difference, SchemaComparison, letters
from convsvc.authoring.suggest.source import one_line
from convsvc.engine.projection import project
from convsvc.engine.versions import Edge
from convsvc.kube.paths import FieldPath, format_path
from convsvc.kube.schema import Schema
from convsvc.kube.validation import tighter_rules
from convsvc.kube.values import ABSENT
from convsvc.plugins.converter import Converter


class Coverage:
    def __init__(self, converter: Converter, index: StepIndex) -> None:
        self.findings: list[CheckFinding] = []
        # The finding for each path that no step handles.
        self.unhandled: dict[FieldPath, CheckFinding] = {}
        # What the `narrower` findings list: edge, direction, the newer version's path, and keyword.
        self._narrower: set[tuple[Edge, bool, FieldPath, str]] = set()
        self._index = index
        if converter.crd is None:
            return
        schemas = converter.crd.schemas
        as_yaml = not (converter.origin or ("",))[0].endswith(".py")
        for version in schemas:
            if version not in converter.versions:
                problem = f"the CRD has the version {version}, and the converter does not"
                fix = "add it to the converter's versions; unserved ones are converted too"
                self.findings.append(CheckFinding("failure", Rule.COVERAGE, problem, fix))
        for edge in converter.edges:
            older, newer = schemas[edge.older], schemas[edge.newer]
            versions = edge.older, edge.newer
            comparison = SchemaComparison(project(edge.steps, older, newer), newer, versions)
            for difference in differences.with_renames(comparison):
                self.findings.append(_unhandled(difference, versions, as_yaml))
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
        details = []
        for path, pair in comparison.shared.items():
            for here, keyword, words in _narrower(path, *(pair if up else pair[::-1])):
                details.append(f"{format_path(here)}: {words}")
                self._narrower.add((edge, up, here, keyword))
        if details:
            self.findings.append(narrower_finding(f"{source} -> {target}", details))


def narrower_finding(versions: str, details: list[str]) -> CheckFinding:
    problem = "the target is narrower, so a result can be invalid in it, or arrive only in part"
    fix = "nothing is lost, but a client may have to fix such a value; a step can map or default it"
    return CheckFinding("warning", Rule.NARROWER, problem, fix, versions, details=details)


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
