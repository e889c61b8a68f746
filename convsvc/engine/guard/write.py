"""One write: the stash that it should have, and whether to admit it."""

from collections import Counter
from dataclasses import replace
from functools import cached_property

from convsvc.engine.guard.owners import with_old_owners, without_stash_owners
from convsvc.engine.guard.refusal import RefusalReason, WriteRefusedError
from convsvc.engine.guard.trip import ConvertTo, GuardedKind, RoundTrips
from convsvc.engine.quarantine import check_complete
from convsvc.engine.stash.format import STASH
from convsvc.engine.stash.sent import SentStash, stash_of, with_stash
from convsvc.errors import ConversionError
from convsvc.kube.crd import version_of
from convsvc.kube.metadata import EDITABLE, read_metadata, without_empty_sections
from convsvc.kube.paths import FieldPath, format_path
from convsvc.kube.pruning import prune
from convsvc.kube.values import (
    ABSENT,
    Json,
    JsonObject,
    differing_paths,
    same,
    value_at,
    with_value,
)

# Levels. An API server stores 10,000, but cannot read them within the answer to a conversion.
_DEEPEST = 9_990
# An object gets its creationTimestamp after mutation, and without one converts as a manifest.
_ANY_TIME = "2000-01-01T00:00:00Z"


class GuardedWrite:
    """`old` is None in a create. Each object has its own `convert`, so that a hang has an owner."""

    def __init__(
        self,
        kind: GuardedKind,
        new: JsonObject,
        old: JsonObject | None,
        convert_new: ConvertTo,
        convert_old: ConvertTo,
    ) -> None:
        self._kind, self._new, self._old = kind, new, old
        self._convert_new, self._convert_old = convert_new, convert_old
        self._version = version_of(new)
        self._sent = SentStash(stash_of(new), kind.name)
        self._stored = SentStash(stash_of(old or {}), kind.name)

    def metadata_to_replace(self, *, of_status: bool = False) -> JsonObject:
        """Return the fields of `metadata` that give the write the right stash and owners."""
        new, old, changes = self._new, self._old, {}
        owners = sent_owners = read_metadata(new).get("managedFields") or []
        if old is not None and _is_stale(new, old):
            return {}
        if honest := (self._honest(old, of_status) if old else self._created()):
            # A doubtful entry stays as it was, so that `check` sees the doubt and refuses.
            stash = honest.renewed.annotations
            stash = self._stored.with_foreign_of(self._sent) if honest.doubtful else stash
            if stash != self._sent.annotations and not of_status:
                changes["annotations"] = with_stash(new, stash)["metadata"].get("annotations", {})
            if not self._stored.adds_nothing_to(self._sent):
                owners = with_old_owners(self._kind, owners, self._before, honest)
        owners = without_stash_owners(owners, self._sent.foreign.keyed)
        return changes | ({"managedFields": owners} if owners != sent_owners else {})

    def _created(self) -> RoundTrips | None:
        """Return a new object's trips, unless its stash has a fault that `check` must see."""
        new = with_value(self._new, ("metadata", "creationTimestamp"), _ANY_TIME)
        if self._kind.has_status_subresource(self._version):
            new = with_value(new, ("status",), ABSENT)
        trips = self._trips(new) if self._sent.annotations else None
        return trips if trips and not (trips.dropped or trips.errors) else None

    def _honest(self, old: JsonObject, of_status: bool) -> RoundTrips | None:
        """Return an update's trips with the old stash, unless it changes nothing or forges one."""
        # The API server has yet to put back what this write may not change.
        if of_status:
            return self._trips(with_value(old, ("status",), self._new.get("status", ABSENT)))
        edited = {key: read_metadata(self._new).get(key) or {} for key in EDITABLE}
        new = without_empty_sections({**self._new, "metadata": read_metadata(old) | edited})
        if self._kind.has_status_subresource(self._version):
            new = with_value(new, ("status",), old.get("status", ABSENT))
        if same(_content(new), _content(old)):
            return None
        honest = self._with_old_stash(new)
        if self._sent.adds_nothing_to(self._stored):
            return honest
        # A manifest or an apply may bring the same values in other bytes.
        theirs = self._trips(new)
        added = theirs.renewed.values() - honest.renewed.values()
        unread = not theirs.renewed.hides_nothing_from(honest.renewed)
        damaged = theirs.dropped > honest.dropped + self._before.dropped
        return None if added or unread or damaged else honest

    def check(self, *, may_write_status: bool) -> None:
        """Raise WriteRefusedError if the object, as it is about to be stored, would do harm."""
        new, old, kind = self._new, self._old, self._kind
        if old is not None and same(_content(new), _content(old)):
            return
        self._check_known_fields()
        try:
            check_complete(old or new)
        except ConversionError as error:
            why, fix = RefusalReason.UNCONVERTIBLE, error.fix or ""
            raise WriteRefusedError(why, "", None, error.problem, fix) from None
        if _is_too_deep(new) and not _is_too_deep(old or {}):
            problem = f"it is nested over {_DEEPEST:,} levels deep, so it could not be converted"
            fix = "flatten the object"
            raise WriteRefusedError(RefusalReason.UNCONVERTIBLE, "", None, problem, fix)
        changes_stash = old is not None and self._sent.annotations != self._stored.annotations
        if kind.may_hang:  # If the old object hangs too, that must show first.
            self._before  # noqa: B018
        trips = self._with_old_stash(new) if changes_stash else self._trips(new)
        self._check_converts(trips)
        if old is None and self._sent.annotations:
            # Imported only now, because validation loads RE2, which costs each worker memory.
            from convsvc.engine.guard.create import check_new_stash

            bare = with_stash(new, {})
            check_new_stash(kind, self._sent, trips, lambda: self._trips(bare), may_write_status)
        self._check_doubtful(trips)
        self._check_rounding(trips)
        if changes_stash and self._sent.annotations != trips.renewed.annotations:
            self._check_stash(trips)

    @cached_property
    def _before(self) -> RoundTrips:
        """The old object's trips. A create makes none, and so has no fault to excuse its own."""
        kind = self._kind if self._old else replace(self._kind, versions=())
        return RoundTrips(self._old or {}, kind, self._convert_old)

    def _trips(self, obj: JsonObject) -> RoundTrips:
        return RoundTrips(obj, self._kind, self._convert_new)

    def _with_old_stash(self, new: JsonObject) -> RoundTrips:
        # Renewed first, so that what was overruled while the guard was down cannot come back.
        return self._trips(with_stash(new, self._before.renewed.with_foreign_of(self._sent)))

    def _check_known_fields(self) -> None:
        """Refuse a field that the cluster's CRD has gained since it was last read."""
        crd = self._kind.crd if self._kind.follows_cluster else None
        if crd is None or self._version == crd.storage or self._version not in crd.schemas:
            return
        schema, content = crd.schemas[self._version], {**self._new, "metadata": {}}
        for path in differing_paths(content, prune(content, schema)):
            is_old = same(value_at(content, path), value_at(self._old, path))
            if schema.at(path) is None and not is_old:
                problem = "convsvc has not read the schema that has this field, and could lose it"
                fix = "try again; if it lasts, see whether the service can reach the API server"
                why = RefusalReason.UNKNOWN_FIELD
                raise WriteRefusedError(why, "", format_path(path), problem, fix)

    def _check_converts(self, trips: RoundTrips) -> None:
        why, fix = RefusalReason.UNCONVERTIBLE, "correct the value, or else the converter"
        for version, error in trips.errors.items():
            if version not in self._before.errors:
                path, problem, cause = error.path, error.problem, error.__cause__
                raise WriteRefusedError(why, version, path, problem, error.fix or fix) from cause
            excused = Counter(step for step, _ in self._before.failed[version])
            for step, reason in trips.failed[version]:
                excused[step] -= 1
                if excused[step] < 0:
                    raise WriteRefusedError(why, version, None, reason, fix)

    def _check_doubtful(self, trips: RoundTrips) -> None:
        doubtful = trips.doubtful
        # Renewing the old stash has removed its own doubts, unless the old object does not convert.
        if doubtful and (trips.obj is self._new or self._before.errors):
            doubtful = doubtful - self._before.doubtful
        for version, path in ((version, format_path(path)) for version, path in doubtful):
            problem = (
                f"{self._version} cannot show this field, and after this edit of the list it is "
                "not clear which item it belongs to"
            )
            fix = (
                f"make the edit through {version}; or have the converter give the list a key, "
                f"or accept 'doubtful {path}'"
            )
            raise WriteRefusedError(RefusalReason.DOUBTFUL, version, path, problem, fix)

    def _check_rounding(self, trips: RoundTrips) -> None:
        for one in trips.rounded and trips.rounded - self._before.rounded:
            path = format_path(one.paths[0])
            problem = f"{one.version} {one.effect}"
            fix = (
                f"write a value that {one.version} can hold, for example through {one.version}; "
                f"or have the converter accept 'inexact {path}'"
            )
            raise WriteRefusedError(RefusalReason.INEXACT, one.version, path, problem, fix)

    def _check_stash(self, honest: RoundTrips) -> None:
        """Admit other bytes than `honest` has only if they hold and show the same.

        Another replica may have renewed the stash, or another webhook changed the object since.
        """
        sent, stored = self._sent, self._stored
        added = sent.values() - (stored.values() | honest.renewed.values())
        harmed: list[tuple[str, FieldPath]] = []
        theirs = self._trips(self._new)
        for version in sorted(honest.views.keys() & theirs.views.keys()):
            right, shown = (with_stash(trips.views[version], {}) for trips in (honest, theirs))
            harmed += [(version, path) for path in differing_paths(right, shown)]
        # Some values show in no view, such as those of an object that does not convert.
        lacking = honest.renewed.values() - theirs.renewed.values()
        harmed += [(version, path) for version, path, _ in (*lacking, *added)]
        sound = sent.hides_nothing_from(stored) and honest.renewed.hides_nothing_from(sent)
        if sound and not harmed and theirs.errors.keys() <= honest.errors.keys():
            return
        # A forged entry may name any version and any path, so prefer a field that a version shows.
        known = [(version, path) for version, path in harmed if version in self._kind.versions]
        version, path = known[0] if known else ("", ("metadata", "annotations"))
        if sent.adds_nothing_to(stored):
            problem = f"the write lacks the {STASH} annotations, and they were not put back in time"
            fix = "try again, or keep those annotations, as kubectl apply and edit do"
        else:
            problem = f"the write changes the {STASH} annotations, which only convsvc may do"
            fix = "leave those annotations out of the manifest or patch"
            fix += f", and set the field through {version}" if version else ""
        raise WriteRefusedError(RefusalReason.STASH, version, format_path(path), problem, fix)


def _content(obj: JsonObject) -> JsonObject:
    """Return what conversion depends on. A change of finalizers or owners is none of that."""
    return {**obj, "metadata": {key: read_metadata(obj).get(key) or {} for key in EDITABLE}}


def _is_stale(new: JsonObject, old: JsonObject) -> bool:
    """Tell whether the API server is about to answer 409, on which clients read and try again."""
    sent, stored = (read_metadata(obj).get("resourceVersion") for obj in (new, old))
    return bool(sent) and sent != stored


def _is_too_deep(obj: JsonObject) -> bool:
    level: list[Json] = [obj]
    for _ in range(_DEEPEST):
        children = (c for node in level for c in (node.values() if type(node) is dict else node))
        if not (level := [child for child in children if type(child) in (dict, list)]):
            return False
    return True
