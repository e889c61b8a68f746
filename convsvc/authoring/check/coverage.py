"""What the schemas alone show: differences that no step handles, and narrower targets."""

from collections.abc import Iterator
from typing import Any

from convsvc.authoring.check.findings import Finding, Rule
from convsvc.authoring.schemas import Place, fields_of, kind_of, letters, spell
from convsvc.authoring.suggest.differences import Comparison, Difference
from convsvc.authoring.suggest.renames import with_renames
from convsvc.authoring.suggest.source import one_line
from convsvc.engine.projection import project
from convsvc.engine.schema import Schema
from convsvc.kube.crd import Crd
from convsvc.plugins.converter import Converter

_LOWER_BOUNDS = ("minimum", "minLength", "minItems", "minProperties")
_UPPER_BOUNDS = ("maximum", "maxLength", "maxItems", "maxProperties")
_OTHER_RULES = ("pattern", "format", "multipleOf")
# These hold no less than a field with no format.
_WIDEST_FORMATS = ("int64", "double")


class Coverage:
    """The converter's steps, held against each pair of neighbouring schemas."""

    def __init__(self, converter: Converter, crd: Crd, *, as_yaml: bool) -> None:
        self.findings: list[Finding] = []
        # The finding for each place that no step handles.
        self.unhandled: dict[Place, Finding] = {}
        # The fields whose rules are narrower in some version, as (name, keyword).
        self.narrower: set[tuple[str, str]] = set()
        for version in crd.raw_schemas:
            if version not in converter.versions:
                problem = f"the CRD has the version {version}, and the converter does not"
                fix = "add it to the converter's versions; unserved ones are converted too"
                self.findings.append(Finding("failure", Rule.COVERAGE, problem, fix))
        for edge in converter.edges:
            older, newer = crd.raw_schemas[edge.older], crd.raw_schemas[edge.newer]
            versions = edge.older, edge.newer
            comparison = Comparison(project(edge.steps, older, newer), newer, versions)
            for difference in with_renames(comparison):
                self.findings.append(_unhandled(difference, versions, as_yaml))
                for step in (step for choice in difference.choices for step in choice):
                    self.unhandled[step.place] = self.findings[-1]
            self._compare_rules(comparison, up=True)
            self._compare_rules(comparison, up=False)

    def _compare_rules(self, comparison: Comparison, *, up: bool) -> None:
        source, target = comparison.versions if up else comparison.versions[::-1]
        details = []
        for place, pair in comparison.shared.items():
            for here, keyword, words in _narrower(place, *(pair if up else pair[::-1])):
                self.narrower.add((last_name(here), "range" if keyword == "format" else keyword))
                details.append(f"{spell(here)}: {words}")
        if details:
            self.findings.append(narrower_finding(f"{source} -> {target}", details))


def narrower_finding(versions: str, details: list[str]) -> Finding:
    """Return the one warning about all the rules that results can break in one direction."""
    problem = "the target is narrower, so a result can be invalid in it"
    fix = (
        "nothing is lost, but a client may have to mend such a value; a step can map or default it"
    )
    return Finding("warning", Rule.NARROWER, problem, fix, versions, details=details)


def last_name(place: Place) -> str:
    """Return the name of the field at `place`, or of the list that it is an item of."""
    return next((key for key in reversed(place) if key is not None), "")


def _unhandled(difference: Difference, versions: tuple[str, str], as_yaml: bool) -> Finding:
    lines = []
    for number, choice in enumerate(difference.choices):
        lines += ["or:"] * bool(number) + one_line(choice, as_yaml=as_yaml)
    respelt = difference.choices[0][0].name == "remap"
    return Finding(
        "failure",
        Rule.ENUM if respelt else Rule.COVERAGE,
        difference.problem,
        "\n".join([f"add to the steps of {versions[1]}:", *lines]),
        " -> ".join(versions),
        spell(difference.place),
    )


def _narrower(place: Place, source: Schema, target: Schema) -> Iterator[tuple[Place, str, str]]:
    """Yield each rule of `target` that a value of `source` can break."""
    kinds = kind_of(source), kind_of(target)
    if kinds[0] != kinds[1] and kinds[0] in ("any", "int-or-string") and kinds[1] != "any":
        yield place, "type", f"has to be of type {kinds[1]}"
    if "enum" in target:
        spellings = {letters(value) for value in target["enum"]}
        if "enum" not in source:
            yield place, "enum", f"has to be one of {_listed(target['enum'])}"
        elif lacking := [value for value in source["enum"] if letters(value) not in spellings]:
            yield place, "enum", f"lacks the enum values {_listed(lacking)}"
    for keyword in (*_LOWER_BOUNDS, *_UPPER_BOUNDS, *_OTHER_RULES):
        if keyword in target and _is_tighter(keyword, source.get(keyword), target[keyword]):
            yield place, keyword, f"has {keyword} {target[keyword]}"
    for name in target.get("required", ()):
        always_there = name in source.get("required", ()) or any(
            "default" in fields_of(one).get(name, {}) for one in (source, target)
        )
        if not always_there:
            yield (*place, name), "required", "is required"


def _is_tighter(keyword: str, source: Any, target: Any) -> bool:
    if keyword in _OTHER_RULES:
        return source != target and target not in _WIDEST_FORMATS
    return source is None or bool(target > source if keyword in _LOWER_BOUNDS else target < source)


def _listed(values: list[object]) -> str:
    return ", ".join(str(value) or '""' for value in values)
