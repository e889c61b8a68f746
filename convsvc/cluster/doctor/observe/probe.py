"""Making the API server call a CRD's webhook, and noting what it says.

A list proves nothing: an empty one converts nothing, and a warm cache answers for a dead webhook.
Reading one object always converts it. Where there is none, a dry run of an example object does.
"""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from contextlib import suppress

from convsvc.cluster.canary import Reply, canary_group, is_canary
from convsvc.cluster.causes import Cause, is_bad_answer, own_words, proxys_words
from convsvc.cluster.client import Params
from convsvc.cluster.doctor.observe.contents import Forms, without_values
from convsvc.cluster.doctor.observe.state import CrdState, FailedCall, StoredObject
from convsvc.cluster.doctor.report import SkippedCheck
from convsvc.cluster.dry_run import RequestOutcome, Requests
from convsvc.cluster.errors import ClusterError
from convsvc.cluster.probe import Unproven
from convsvc.cluster.trials import convertible_bodies
from convsvc.kube.crd import ServiceRef
from convsvc.kube.examples import smallest_bodies
from convsvc.text import counted

_NAME = "convsvc-doctor"
# Reads in flight for one CRD: few enough for a webhook with one small replica.
_SIDE_BY_SIDE = 8
# The search stops after this many failed objects, since each that hangs costs a whole timeout.
_MOST_FAILURES = 20
# How often a slow call is timed again. The quickest try counts, since noise only adds time.
_REPEATS = 2
# The API server holds writes to a CRD that has just been established for this long.
_NEW_CRD_SECONDS = 2
# Added to the timeout of a CRD's first request, for which the API server compiles its schemas.
_WARM_UP_SECONDS = 30

_Repeat = Callable[[], Awaitable[RequestOutcome]]
_Create = Callable[..., Awaitable[RequestOutcome]]
# Tried in turn. A page that mixes stored versions needs the webhook; a single object does not.
_PAGE_SIZES = (500, 20, 1)
# The most pages to read below the full size. They are slow, and a few objects are enough to probe.
_SMALL_PAGES = 50


class WebhookProbe:
    """Sends the requests for one CRD, and records what they show in its `CrdState`."""

    def __init__(self, state: CrdState, requests: Requests) -> None:
        self._state = state
        self._requests = requests
        # The slowest request: its seconds, how to repeat it, and how many webhook calls it makes.
        self._slowest: tuple[float, _Repeat, int] | None = None

    async def warm_up(self) -> None:
        """Let the API server set the CRD up, as it does on first use, before anything is timed."""
        if self._state.calls_webhook and self._state.served:
            await self._requests.send(self._absent, extra_seconds=_WARM_UP_SECONDS)

    async def run(self, max_objects: int) -> None:
        state = self._state
        if not (state.crd.established and state.served):
            why = "serves no version" if state.crd.established else "is not established"
            why = "; ".join([f"the CRD {why}", *state.crd.objections])
            return state.skip("the objects and the webhook", why)
        await _take_inventory(state, self._requests)
        if not state.calls_webhook or state.failures:
            return
        if state.objects:
            await self._read_objects(max_objects)
        if not (state.conversions or state.failures):
            await self._dry_run()

    async def _read_objects(self, most: int) -> None:
        state, objects = self._state, self._state.objects
        # Two objects tell a dead webhook from one bad object, at the cost of one timeout.
        first = list(dict.fromkeys([objects[0], objects[-1]]))[:most]
        reads = await asyncio.gather(*map(self._read, first))
        if denied := next(filter(None, reads), None):
            return state.skip(denied.what, denied.why)
        answered = state.conversions or any(f.cause is Cause.FAILED for f in state.failures)
        if not answered and state.failures:
            return
        await self._time()

        rest = iter(objects[1:-1][: most - len(first)] if not state.is_slow else [])

        async def work() -> None:
            while len(state.failures) < _MOST_FAILURES and (each := next(rest, None)):
                reads.append(await self._read(each))

        await asyncio.gather(*(work() for _ in range(_SIDE_BY_SIDE)))
        state.skipped += list(filter(None, reads))[:1]
        if (read := len(reads)) < len(objects):
            stopped = "the search stops at a slow webhook, or after many failures"
            why = f"--max-objects is {most}" if read == most else stopped
            state.skip(counted(len(objects) - read, "more object"), why)

    async def _read(self, stored: StoredObject) -> SkippedCheck | None:
        """Read an object in each served version."""
        state, versions = self._state, self._state.served
        paths = [state.crd.objects_path(v, stored.namespace, stored.name) for v in versions]
        reads = [functools.partial(self._requests.send, path) for path in paths]
        outcomes = await asyncio.gather(*(read() for read in reads))
        forms = {v: each.body for v, each in zip(versions, outcomes, strict=True) if each.body}
        for version, read, outcome in zip(versions, reads, outcomes, strict=True):
            if outcome.cause:
                return await self._failed(outcome, f"Reading {stored} in {version}", stored, forms)
            if outcome.status == 404:  # Deleted since the list.
                return None
            if outcome.error:
                return SkippedCheck("whether each object converts", _told(outcome, state, forms))
            if version in state.converted:
                self._note_time(outcome, read, calls=1)
        state.contents.add(forms)
        # With one version served, an object that is stored in it never met the webhook.
        state.conversions += len(versions) > 1 or versions[0] not in state.crd.stored
        return None

    async def _dry_run(self) -> None:
        state, storage = self._state, self._state.crd.storage
        versions = [name for name in state.served if name != storage]
        why = f"only the storage version, {storage}, is served, so no request can force it"
        # The same request with no conversion waits out the API server's hold on a new CRD, and
        # shows whether an admission webhook is what hangs.
        if versions and storage in state.served:
            *_, create = await self._creations(storage, versions[0])
            control = await create(extra_seconds=_NEW_CRD_SECONDS)
            if control.timed_out:
                why, versions = "a dry run that needs no conversion timed out too", []
        for version in versions:
            for create in await self._creations(version, storage):
                outcome = await create()
                if outcome.body is not None:
                    state.conversions += 1
                    self._note_time(outcome, create, calls=2)
                    return await self._time()
                if outcome.cause is Cause.FAILED and not is_bad_answer(outcome.message):
                    why = f"it answers, but refused an example object: {outcome.message}"
                elif outcome.cause:
                    if skipped := await self._failed(outcome, f"A dry-run create in {version}"):
                        state.skipped.append(skipped)
                    return
                else:
                    why = f"there is no object to read, and a dry run failed: {outcome.error}"
        state.skip("the webhook", why)

    async def _creations(self, version: str, other: str) -> list[_Create]:
        """Return a dry-run create for each example object. The API server validates them first."""
        crd = self._state.crd
        path = crd.objects_path(version, self._requests.cluster.namespace)
        metadata = {"generateName": f"{_NAME}-"}
        head = {"apiVersion": f"{crd.group}/{version}", "kind": crd.kind, "metadata": metadata}
        bodies = smallest_bodies(crd.schemas[version])
        # A convsvc would report an example that its converter refuses as a failure of the kind.
        with suppress(ClusterError, Unproven):
            if await _prompt_replies(self._state, self._requests) and not is_canary(crd):
                assert isinstance(crd.webhook, ServiceRef)
                cluster, group = self._requests.cluster, canary_group(crd.webhook)
                bodies = await convertible_bodies(cluster, group, crd, version, other) or bodies
        # The second guess goes first, since it meets most CEL rules.
        bodies = *bodies[1::-1], *bodies[2:]
        return [functools.partial(self._requests.send, path, body | head) for body in bodies]

    async def _failed(
        self,
        outcome: RequestOutcome,
        request: str,
        stored: StoredObject | None = None,
        forms: Forms | None = None,
    ) -> SkippedCheck | None:
        """Record a failed request, unless the API server is too slow to blame the webhook."""
        assert outcome.cause
        await _find_upstream(self._state, self._requests)
        message = _told(outcome, self._state, forms or {}) if stored else outcome.message
        if outcome.timed_out:
            control = await self._requests.control(self._absent)
            if control.status is None or control.seconds > self._requests.timeout / 2:
                why = "the API server is too slow to tell; raise --timeout"
                return SkippedCheck("the webhook", why)
            without = f"a request that needs no conversion took {control.seconds:.2f} s"
            message = f"no answer within {self._requests.timeout:g} s, while {without}"
        readable = next(iter(forms or {}), None)
        self._state.failures.append(FailedCall(outcome.cause, request, message, stored, readable))
        return None

    def _note_time(self, outcome: RequestOutcome, again: _Repeat, *, calls: int) -> None:
        if self._slowest is None or outcome.seconds > self._slowest[0]:
            self._slowest = outcome.seconds, again, calls

    async def _time(self) -> None:
        """Measure what the webhook adds to a request, over one that does not need it."""
        if self._slowest is None:
            return
        seconds, again, calls = self._slowest
        baseline, self._state.latency = 0.0, seconds / calls
        for _ in range(_REPEATS):
            if not self._state.is_slow:
                break
            outcome, control = await asyncio.gather(again(), self._requests.send(self._absent))
            seconds, baseline = min(seconds, outcome.seconds), max(baseline, control.seconds)
            self._state.latency = max(0.0, seconds - baseline) / calls

    @property
    def _absent(self) -> str:
        """The path of an object that does not exist. Reading it reaches etcd, but no webhook."""
        state = self._state
        return state.crd.objects_path(state.served[0], self._requests.cluster.namespace, _NAME)


async def _prompt_replies(state: CrdState, requests: Requests) -> list[Reply]:
    """The canary of a silent convsvc is silent too, and is not worth the wait."""
    replies = asyncio.shield(state.cache.replies_of(state.target))
    with suppress(TimeoutError):
        return await asyncio.wait_for(replies, requests.timeout / 2)
    return []


async def _find_upstream(state: CrdState, requests: Requests) -> None:
    kind = f"{state.crd.group}/{state.crd.kind}"
    for reply in await _prompt_replies(state, requests):
        state.upstream = reply.upstreams.get(kind, state.upstream)


def _told(outcome: RequestOutcome, state: CrdState, forms: Forms) -> str:
    """Return the error of a request for stored objects, without any of their values."""
    if outcome.cause is not Cause.FAILED:
        return outcome.message if outcome.cause else str(outcome.error)
    words = own_words(outcome.message)
    start = outcome.message.removesuffix(words)
    if state.upstream and (ours := proxys_words(words, state.upstream)):
        return f"{start} {ours}"
    for form in forms.values():
        words = without_values(words, state.crd, form)
    return start + (words if forms else "its message may quote an object; kubectl get prints it")


async def _take_inventory(state: CrdState, requests: Requests) -> None:
    """List a CRD's objects, even while its webhook is down or fails on some of them."""
    versions = [name for name in state.served if name in state.crd.stored] or state.served[:1]
    paths = [state.crd.objects_path(version) for version in versions]
    needs_webhook = state.calls_webhook and state.crd.stored != (versions[0],)
    sizes, token, small_pages = list(_PAGE_SIZES), "", 0
    why = "they are stored in several versions, and the webhook does not convert them all"
    while small_pages < _SMALL_PAGES:
        outcome = await _first_success(requests, paths, {"limit": sizes[0], "continue": token})
        if outcome.body is not None:
            for item in outcome.body.get("items") or []:
                state.objects.append(StoredObject(item["metadata"]))
                if len(state.served) == 1 and not state.calls_webhook:  # It will not be read.
                    state.contents.add_stashes({versions[0]: item})
            token = outcome.body["metadata"].get("continue", "")
            if not token:
                return
            small_pages += sizes[0] != _PAGE_SIZES[0]
        elif outcome.cause and sizes[1:]:
            del sizes[0]
        else:
            if outcome.cause:
                await _find_upstream(state, requests)
            why = _told(outcome, state, {})
            if outcome.cause and needs_webhook:
                state.failures.append(FailedCall(outcome.cause, "A list", why))
            break
    found = len(state.objects)
    state.skip(f"beyond {counted(found, 'object')}" if found else "the objects", why)


async def _first_success(requests: Requests, paths: list[str], page: Params) -> RequestOutcome:
    """Ask for the same page in each version: a continue token holds in all of them."""
    tasks = [asyncio.create_task(requests.send(path, page=page)) for path in paths]
    try:
        for finished in asyncio.as_completed(tasks):
            if (outcome := await finished).body is not None:
                break
    finally:
        for task in tasks:
            task.cancel()
    return outcome
