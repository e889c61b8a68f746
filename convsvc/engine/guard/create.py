"""Judging the stash of a new object, whose values no schema and no RBAC rule has seen."""

from collections.abc import Callable, Iterator

from msgspec import UNSET

from convsvc.engine.guard.refusal import RefusalReason, WriteRefusedError
from convsvc.engine.guard.trip import GuardedKind, RoundTrips
from convsvc.engine.stash.format import STASH, leaves
from convsvc.engine.stash.sent import SentStash, stash_of
from convsvc.kube.crd import Crd
from convsvc.kube.paths import FieldPath, field_names, format_path, overlap
from convsvc.kube.pruning import prune_and_default
from convsvc.kube.validation import Violation, violations
from convsvc.kube.values import JsonObject

_WITHOUT_IT = f"remove its {STASH} annotation"


def check_new_stash(
    kind: GuardedKind,
    sent: SentStash,
    trips: RoundTrips,
    without_stash: Callable[[], RoundTrips],
    may_write_status: bool,
) -> None:
    """Raise WriteRefusedError unless the creator could have written each stashed value directly."""
    # A value that shows in no version today, such as a stranded one, may show after a later write.
    stashes = sent, trips.renewed
    for stash in () if may_write_status else stashes:
        for version, path in _status_fields(stash):
            if kind.has_status_subresource(version):
                problem = f"the stash sets this {version} field, and you may not write /status"
                fix = f"{_WITHOUT_IT}, or create the object as someone who may"
                raise WriteRefusedError(RefusalReason.STATUS, version, path, problem, fix)
    if kind.crd and (any(sent.own) or sent.format1):
        for version, violation in _invalid_values(kind, kind.crd, stashes, trips, without_stash):
            problem = f"the stashed value breaks the rule `{violation.keyword}` of {version}"
            fix = f"{_WITHOUT_IT}, or create the object in {version} with a valid value"
            path = format_path(violation.path)
            raise WriteRefusedError(RefusalReason.INVALID, version, path, problem, fix)
    if sent.unknown or sent.damaged or trips.dropped:
        problem = "the stash is damaged or from a newer release, so its values would be lost"
        fix = f"export the object again, or remove the {STASH} annotations"
        raise WriteRefusedError(RefusalReason.STASH, "", "metadata.annotations", problem, fix)


def _status_fields(stash: SentStash) -> Iterator[tuple[str, str]]:
    for entry in (*stash.whole_entries(), *stash.format1_entries()):
        change = entry.change
        if (status := change.fields.get("status")) is not None:
            path = next((path for path, _ in leaves(status, ("status",))), ("status",))
            yield entry.version, format_path(path)
        elif change.value is not UNSET:  # No conversion stashes a whole object.
            yield entry.version, "status"


def _invalid_values(
    kind: GuardedKind,
    crd: Crd,
    stashes: tuple[SentStash, ...],
    trips: RoundTrips,
    without_stash: Callable[[], RoundTrips],
) -> Iterator[tuple[str, Violation]]:
    found = list(_invalid_alone(crd, stashes))
    in_views = {version: _broken(crd, version, view) for version, view in trips.views.items()}
    # Some rules, such as maxItems, concern a stashed value together with what the client wrote.
    if any(in_views.values()):
        for version, view in without_stash().views.items():
            for rule in _broken(crd, version, view):
                in_views.get(version, {}).pop(rule, None)
    found += [(version, one) for version, broken in in_views.items() for one in broken.values()]
    for version, violation in found:
        # A version between two others also carries values that only the further one admits.
        valid = (v for v in trips.views if {v, version} in kind.neighbours and not in_views[v])
        kept = (SentStash(stash_of(trips.views[v]), kind.name).leaves() for v in valid)
        path = violation.path
        if all(any(e.version == version and overlap(p, path) for e, p, _ in k) for k in kept):
            yield version, violation


def _invalid_alone(crd: Crd, stashes: tuple[SentStash, ...]) -> Iterator[tuple[str, Violation]]:
    entries = (entry for stash in stashes for entry in stash.whole_entries())
    for entry, path, leaf in ((e, *found) for e in entries for found in leaves(e.change)):
        schema = crd.schemas[entry.version].at(path) if entry.version in crd.schemas else None
        if schema is None or leaf.value is UNSET or leaf.value is None:
            continue
        for violation in violations(prune_and_default(leaf.value, schema), schema, path):
            # A stash lacks the fields that `keep=False` names.
            if violation.refused and violation.keyword != "required":
                yield entry.version, violation


def _broken(crd: Crd, version: str, view: JsonObject) -> dict[tuple[FieldPath, str], Violation]:
    if (schema := crd.schemas.get(version)) is None:
        return {}
    found = violations(prune_and_default(view, schema), schema)
    return {(field_names(one.path), one.keyword): one for one in found if one.refused}
