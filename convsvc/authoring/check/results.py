"""Whether a result fits the schema of its version."""

from collections.abc import Iterator

from convsvc.authoring.check.faults import Fault
from convsvc.authoring.check.findings import Rule
from convsvc.authoring.check.simulator import version_of
from convsvc.authoring.check.trees import at, differing, nodes
from convsvc.authoring.schemas import Place, kind_of, letters, place_of
from convsvc.engine.schema import Schema, normalise, prune
from convsvc.kube.validation import Violation, type_of, violations
from convsvc.kube.values import JsonObject


def misfits(
    obj: JsonObject, result: JsonObject, schema: Schema, parsed: set[str]
) -> Iterator[tuple[Fault, str]]:
    """Yield what `schema` prunes from `result` or refuses in it, each with the rule's keyword.

    Fields that are named in `parsed` hold what a user's text says, which no converter can mend.
    """
    target = version_of(result)
    versions = f"{version_of(obj)} -> {target}"
    pruned = prune(result, schema)
    texts = [value for _, value in nodes(obj) if isinstance(value, str)]
    for trail in differing(result, pruned):
        from_text = parsed.intersection(trail) and any(str(trail[-1]) in text for text in texts)
        if at(result, trail) is not None and not from_text:
            problem = f"the result has this field, and the API server prunes it in {target}"
            fix = f"make the step that writes it use the names of {target}'s schema"
            sides = {"result": result, "what the API server keeps": pruned}
            place = place_of(trail, schema)
            yield Fault(Rule.PRUNED, versions, place, problem, fix, sides=sides), "properties"
    sides = {version_of(obj): obj, target: result}
    for violation in violations(normalise(result, schema), schema):
        place = place_of(violation.trail, schema)
        by_user = bool(parsed.intersection(place))
        yield _invalid(violation, place, versions, sides, by_user), violation.keyword


def _invalid(
    violation: Violation, place: Place, versions: str, sides: dict[str, JsonObject], by_user: bool
) -> Fault:
    _, keyword, value, schema = violation
    target = list(sides)[-1]
    if keyword == "type" and not by_user:
        problem = f"the result is of type {type_of(value)}, and {target} wants {kind_of(schema)}"
        fix = "add a step that converts it, such as retype, or mend the one that writes it"
        return Fault(Rule.TYPE, versions, place, problem, fix, sides=sides)
    if keyword == "enum" and not by_user:
        for option in schema["enum"]:
            if isinstance(value, str) and letters(option) == letters(value):
                problem = f"the result misspells the enum value {option}"
                fix = "add the value to a remap step, or mend the step that writes it"
                return Fault(Rule.ENUM, versions, place, problem, fix, sides=sides)
    problem = "is required" if keyword == "required" else f"can break its {keyword}"
    return Fault(Rule.NARROWER, versions, place, problem, "", "warning")
