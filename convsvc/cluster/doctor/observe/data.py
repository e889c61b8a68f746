"""Testing what a webhook that answers does to data, by dry runs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product

from convsvc.cluster import canary
from convsvc.cluster.causes import Cause, admission_failure, is_denial
from convsvc.cluster.doctor.observe.contents import Forms
from convsvc.cluster.doctor.observe.presence import PresenceProbe
from convsvc.cluster.doctor.observe.state import CrdState, checking
from convsvc.cluster.doctor.report import SkippedCheck
from convsvc.cluster.dry_run import Requests
from convsvc.cluster.errors import ApiError, ClusterError, ignoring
from convsvc.cluster.influence import Influence
from convsvc.cluster.migrate.loss_check import LossFinder
from convsvc.cluster.migrate.ownership import OwnershipMigrator
from convsvc.cluster.probe import NoTrials, Unproven, missing_converter
from convsvc.cluster.trials import (
    FieldFaults,
    MadeUpObjects,
    fields_to_try,
    round_trips,
    try_converter,
)
from convsvc.kube.crd import ServiceRef, name_of, version_of
from convsvc.kube.filling import TEXTS, is_free_text, values_at, with_field
from convsvc.kube.paths import FieldPath
from convsvc.kube.values import JsonObject

# Added to the timeout, which is for a small read. Each of these requests converts a large object.
_EXTRA_SECONDS = 10
# About the dry runs that it takes to change each moved field of a stored object.
_TRIALS_PER_SAMPLE = 20


class DataProbe:
    """Records what it finds in the `CrdState`. `budget` is the objects for two versions."""

    def __init__(self, state: CrdState, requests: Requests, budget: int, deadline: float) -> None:
        self._deadline = deadline
        self._state, self._requests, self._budget = state, requests, budget
        self._crd, self._cluster = state.crd, requests.cluster
        self._faults, self._samples = state.contents.fields, state.contents.samples
        self._others = [version for version in state.served if version != state.crd.storage]
        self._influence = Influence(requests.cluster, state.crd)

    async def run(self) -> None:
        state, crd = self._state, self._crd
        if not (crd.webhook and crd.established and state.served) or canary.is_canary(crd):
            return
        if state.failures and not state.conversions:
            return
        replies = await state.cache.replies_of(crd.webhook)
        unserved = [version for version in crd.schemas if version not in crd.served]
        for version in unserved:
            with checking(f"{version}, which is not served", state.skipped):
                await self._try_unserved(version, replies)
        if not state.conversions or not self._others:
            return
        if state.is_slow:
            return state.skip("what the webhook does to data", "it is too slow")
        if time.monotonic() > self._deadline:
            return state.skip("what the webhook does to data", "time ran out; name this CRD")
        by_canary = bool(replies)
        with checking("what the webhook does to made-up objects", state.skipped):
            by_canary = by_canary and await self._try_by_canary()
            for version in () if by_canary else self._others:
                await self._try_made_up(version)
        with checking("what the webhook does to stored objects", state.skipped):
            # Changed values could fail in a converter, and count against it in its metrics.
            changing = not by_canary and self._budget > _TRIALS_PER_SAMPLE
            samples = self._samples[: self._budget // _TRIALS_PER_SAMPLE or 1]
            for forms, version in product(samples, self._others):
                await self._try_stored(forms, version, changing=changing)

    async def _try_by_canary(self) -> bool:
        assert isinstance(self._crd.webhook, ServiceRef)
        group, versions = canary.canary_group(self._crd.webhook), self._others
        try:
            await try_converter(
                self._cluster, group, self._crd, versions, self._faults, self._budget
            )
        except NoTrials:
            return False
        except Unproven as error:
            raise ClusterError(error.problem) from error
        return True

    async def _try_made_up(self, version: str) -> None:
        crd, faults, storage = self._crd, self._faults, self._crd.storage
        objects = MadeUpObjects(crd, version, self._create, self._samples_in(version), self._budget)
        has_status = "status" in crd.subresources[version]
        paths = fields_to_try(objects, storage)
        status = [path for path in paths if has_status and path[0] == "status"]
        lost = await round_trips(objects, [path for path in paths if path not in status], faults)
        for path in await self._not_by_admission(lost):
            faults.note(faults.lost, crd, version, path)
        if storage not in crd.served:
            why = "it is not served, so no request can send them"
            return self._state.untested.append(SkippedCheck(f"the fields of {storage}", why))
        up, down = self._probe(version, storage), self._probe(storage, version)
        await self._record(up, status, down)
        for path in filter(up.is_within_item, status):
            if not any(values_at(form, path) for form in self._samples_in(version)):
                faults.note(faults.untested, crd, version, path)
        unseen = (p for p in down.objects.leaves if not down.namesake(p) or p[0] == "status")
        await self._record(down, list(unseen), up)

    async def _not_by_admission(self, lost: list[FieldPath]) -> list[FieldPath]:
        """Leave out the fields that also go from a create which needs no conversion."""
        crd = self._crd
        if not lost or crd.storage not in crd.served:
            return lost
        control = MadeUpObjects(crd, crd.storage, self._create, self._samples_in(crd.storage))
        shared = [path for path in lost if path in control.leaves or path[0] == "metadata"]
        also = await round_trips(control, shared, FieldFaults()) if shared else []
        return [path for path in lost if path not in also]

    async def _record(
        self, probe: PresenceProbe, paths: list[FieldPath], reverse: PresenceProbe
    ) -> None:
        crd, faults, version = self._crd, self._faults, probe.objects.version
        if not paths:
            return
        found = await probe.search(paths)
        filled = await _filled_from_text(reverse, probe.own_fields) if found.lost else set()
        for path in found.lost:
            if path not in filled:
                faults.note(faults.lost, crd, version, path)
        for path in found.mistyped:
            faults.note(faults.mistyped, crd, reverse.objects.version, probe.namesake(path) or path)
        for path in found.refused:
            faults.note(faults.untested, crd, version, path)
        for path in found.unclear:
            has_effect = await self._has_effect(probe.objects, path, reverse.objects.version)
            if not has_effect:
                faults.note(
                    faults.untested if has_effect is None else faults.lost, crd, version, path
                )

    async def _has_effect(
        self, objects: MadeUpObjects[set[FieldPath]], path: FieldPath, other: str
    ) -> bool | None:
        """Tell whether setting a field of a stored object changes anything in `other`."""
        for forms in self._samples[:1]:
            obj = forms[objects.version]
            values = [v for v in objects.values(path) if v not in values_at(obj, path)][:3]
            parts = [with_field(obj, objects.schema, path, value)[path[0]] for value in values]
            with self._writing(obj):
                changed = await self._influence.changed_by(obj, forms[other], path[:1], parts)
                return None if changed is None else bool(changed)
        return None

    async def _try_stored(self, forms: Forms, version: str, *, changing: bool) -> None:
        crd, faults, other = self._crd, self._faults, forms[version]
        stored, name = forms.get(crd.storage, other), name_of(other)
        migrator = OwnershipMigrator(self._cluster, crd, version)
        finder = LossFinder(self._cluster, crd, self._influence, migrator, faults.accepted)
        with self._writing(other):
            for path in await finder.lost_in_round_trip(other, stored):
                faults.note(faults.lost, crd, version, path, name)
            if changing and stored is not other:
                for path in await finder.dropped(stored, other):
                    faults.note(faults.lost, crd, crd.storage, path, name)

    @contextmanager
    def _writing(self, obj: JsonObject) -> Iterator[None]:
        """Give up on a stored object that has changed or gone, or whose dry run is refused."""
        try:
            with ignoring(404), ignoring(409):
                yield
        except ApiError as error:
            if is_denial(error):
                raise
            # The message of a refused write may quote the object.
            why = f"a dry run that writes it is refused with status {error.status}"
            self._state.skip(f"{name_of(obj)} in {version_of(obj)}", why)

    async def _try_unserved(self, version: str, replies: list[canary.Reply]) -> None:
        state, crd = self._state, self._crd
        if replies:
            if missing := missing_converter(crd, replies, [version]):
                state.failing_versions[version] = missing.problem
            return
        source = state.served[0]
        probe = self._probe(source, version)
        if await probe.objects.find_base() is not None:
            return
        sent = (
            leaf for p, leaf in probe.objects.leaves.items() if values_at(probe.objects.base, p)
        )
        # The webhook may have refused made-up text, unless it takes that for another version.
        is_sure = self._samples or not any(map(is_free_text, sent))
        for other in () if is_sure else state.served[1:2]:
            is_sure = await self._probe(source, other).objects.find_base() is not None
        if probe.unconverted and is_sure:
            problem = f"in a dry run, no object of {source} became a valid one of {version}"
            state.failing_versions[version] = problem
        else:
            why = "no made-up object was accepted"
            state.untested.append(SkippedCheck(f"{version}, which is not served", why))

    def _probe(self, source: str, target: str) -> PresenceProbe:
        samples = self._samples_in(source)
        return PresenceProbe(self._crd, source, target, self._create, samples, self._budget)

    def _samples_in(self, version: str) -> list[JsonObject]:
        return [forms[version] for forms in self._samples]

    async def _create(self, obj: JsonObject) -> JsonObject | None:
        # A sample's values stay in its namespace, whose admission rules have accepted them.
        first = next(iter(self._samples[0].values()))["metadata"] if self._samples else {}
        namespace = first.get("namespace", self._cluster.namespace)
        path = self._crd.objects_path(version_of(obj), namespace)
        outcome = await self._requests.send(path, obj, extra_seconds=_EXTRA_SECONDS)
        error = outcome.error
        if outcome.cause and outcome.cause is not Cause.FAILED:
            raise ClusterError(f"a dry run failed: {outcome.cause.problem}")
        if error and (not isinstance(error, ApiError) or is_denial(error)):
            raise error
        name, cause = admission_failure(error) if error else ("", None)
        if cause and cause is not Cause.FAILED:
            raise ClusterError(f"a dry run failed at the admission webhook {name}: {cause.problem}")
        return outcome.body


async def _filled_from_text(reverse: PresenceProbe, fields: list[FieldPath]) -> set[FieldPath]:
    """Return the fields that the webhook makes of text in `fields`, as a port of `host:port`.

    It may put such a field back only together with its neighbours.
    """
    objects, filled = reverse.objects, set()
    texts = [p for p in fields if p in objects.leaves and is_free_text(objects.leaves[p])]
    for path, choice in ((path, choice) for path in texts for choice in range(len(TEXTS))):
        filled |= await objects.send(objects.holding([path], choice)) or set()
    return filled - (await objects.find_base() or set()) if texts else filled
