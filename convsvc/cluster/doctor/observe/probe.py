"""Making the API server call a CRD's webhook, and noting what it says.

A list proves nothing: an empty one converts nothing, and a warm cache answers for a dead webhook.
Reading one object always converts it; where there is none, so does a dry run of a made-up one.
"""

import asyncio
import functools
import re
from collections.abc import Awaitable, Callable

from convsvc.cluster import crds
from convsvc.cluster.causes import Cause
from convsvc.cluster.client import TIMEOUT
from convsvc.cluster.doctor.observe.cache import Document
from convsvc.cluster.doctor.observe.inventory import take_inventory
from convsvc.cluster.doctor.observe.requests import Outcome, Requests
from convsvc.cluster.doctor.observe.specimen import specimens
from convsvc.cluster.doctor.observe.state import Failure, Stored, Subject
from convsvc.cluster.doctor.report import Gap
from convsvc.text import counted

_NAME = "convsvc-doctor"
# Reads at once for one CRD: quick, yet no burden for a webhook with one small replica.
_SIDE_BY_SIDE = 8
# Enough to show a pattern; each one that hangs costs a whole timeout.
_MOST_FAILURES = 20
# A call this quick is not timed again. Of the repeats the best counts, as noise only adds time.
_QUICK, _REPEATS = 0.1, 3
# Answers that no object could excuse: an HTTP error, a malformed review, a kind unknown to convsvc.
_BAD_ANSWER = re.compile(
    r"failed: (an error on the server|the server |expected (webhook )?response)"
    r"|Kind=\w+ returned |there is no converter for "
)

_Request = Callable[[], Awaitable[Outcome]]


class Probe:
    """The requests for one CRD. What they show goes into the subject."""

    def __init__(self, subject: Subject, requests: Requests) -> None:
        self._subject = subject
        self._requests = requests
        self._slowest: tuple[float, _Request, int] | None = None

    async def warm_up(self) -> None:
        """Let the API server set the CRD up, as it does on first use, before anything is timed."""
        if self._subject.calls_webhook and self._subject.served:
            await self._requests.get(self._absent, timeout=TIMEOUT)

    async def run(self, max_objects: int) -> None:
        """List the objects, then have them, or a made-up one, converted."""
        subject = self._subject
        if why := _not_served(subject):
            subject.gaps.append(Gap("the objects and the webhook", why))
            return
        await take_inventory(subject, self._requests)
        if not subject.calls_webhook or subject.failures:
            return
        if subject.objects:
            await self._read_objects(max_objects)
        if not (subject.conversions or subject.failures):
            await self._dry_run()

    async def _read_objects(self, most: int) -> None:
        subject, objects = self._subject, self._subject.objects
        # Two objects tell a dead webhook from one bad object, at the cost of one timeout.
        first = list(dict.fromkeys([objects[0], objects[-1]]))[:most]
        denied = await asyncio.gather(*map(self._read, first))
        if any(denied):
            subject.gaps.append(next(filter(None, denied)))
            return
        answered = subject.conversions or any(f.cause is Cause.FAILED for f in subject.failures)
        if not answered and subject.failures:
            return
        await self._time()

        rest = iter(objects[1:-1][: most - len(first)] if not subject.is_slow else [])
        read, gaps = len(first), []

        async def work() -> None:
            nonlocal read
            while len(subject.failures) < _MOST_FAILURES and (each := next(rest, None)):
                gaps.append(await self._read(each))
                read += 1

        await asyncio.gather(*(work() for _ in range(_SIDE_BY_SIDE)))
        subject.gaps += list(filter(None, gaps))[:1]
        if read < len(objects):
            stopped = "the search stops at a slow webhook, or after many failures"
            why = f"--max-objects is {most}" if read == most else stopped
            subject.gaps.append(Gap(f"{counted(len(objects) - read, 'more object')}", why))

    async def _read(self, stored: Stored) -> Gap | None:
        """Read an object in each version that it may not be stored in."""
        subject = self._subject
        versions = [name for name in subject.served if subject.stored != [name]]
        paths = [crds.objects_path(subject.crd, v, stored.namespace, stored.name) for v in versions]
        reads = [functools.partial(self._requests.get, path) for path in paths]
        outcomes = await asyncio.gather(*(read() for read in reads))
        for version, read, outcome in zip(versions, reads, outcomes, strict=True):
            if outcome.cause:
                return await self._failed(outcome, f"Reading {stored} in {version}", stored)
            if outcome.status == 404:  # Deleted since the list.
                return None
            if outcome.error:
                return Gap("whether each object converts", str(outcome.error))
            self._note_time(outcome, read, calls=1)
        # With one version served, an object that is stored in it never met the webhook.
        subject.conversions += len(subject.served) > 1 or versions[0] not in subject.stored
        return None

    async def _dry_run(self) -> None:
        subject = self._subject
        versions = [name for name in subject.served if name != subject.storage]
        why = f"only the storage version, {subject.storage}, is served, so no request can force it"
        # The same request with no conversion waits out the 2 s for which the API server holds
        # writes to a new CRD, and shows whether an admission webhook is in the way.
        if versions and subject.storage in subject.served:
            control = await self._creations(subject.storage)[-1](2 + self._requests.timeout)
            if control.timed_out:
                why, versions = "a dry run that needs no conversion timed out too", []
        for version in versions:
            for create in self._creations(version):
                outcome = await create(self._requests.timeout)
                if outcome.body is not None:
                    subject.conversions += 1
                    again = functools.partial(create, self._requests.timeout)
                    self._note_time(outcome, again, calls=2)
                    return await self._time()
                if outcome.cause is Cause.FAILED and not _BAD_ANSWER.search(outcome.message):
                    why = f"it answers, but refused a made-up object: {outcome.message}"
                elif outcome.cause:
                    if gap := await self._failed(outcome, f"A dry-run create in {version}"):
                        subject.gaps.append(gap)
                    return
                else:
                    why = f"there is no object to read, and a dry run failed: {outcome.error}"
        subject.gaps.append(Gap("the webhook", why))

    def _creations(self, version: str) -> list[Callable[[float], Awaitable[Outcome]]]:
        crd = self._subject.crd
        path = crds.objects_path(crd, version, self._requests.namespace)
        head = {
            "apiVersion": f"{crd['spec']['group']}/{version}",
            "kind": crd["spec"]["names"]["kind"],
            "metadata": {"generateName": f"{_NAME}-"},
        }

        async def create(body: Document, timeout: float) -> Outcome:
            return await self._requests.dry_run(path, body | head, timeout=timeout)

        return [functools.partial(create, b) for b in specimens(self._subject.schema(version))]

    async def _failed(
        self, outcome: Outcome, request: str, stored: Stored | None = None
    ) -> Gap | None:
        assert outcome.cause
        message = outcome.message
        if outcome.timed_out:  # It names no culprit, so rule out the API server itself.
            control = await self._requests.control(self._absent)
            if control.status is None or control.seconds > self._requests.timeout / 2:
                return Gap("the webhook", "the API server is too slow to tell; raise --timeout")
            message = (
                f"no answer within {self._requests.timeout:g} s, while a request that needs "
                f"no conversion took {control.seconds:.2f} s"
            )
        self._subject.failures.append(Failure(outcome.cause, request, message, stored))
        return None

    def _note_time(self, outcome: Outcome, again: _Request, *, calls: int) -> None:
        if self._slowest is None or outcome.seconds > self._slowest[0]:
            self._slowest = outcome.seconds, again, calls

    async def _time(self) -> None:
        """Measure what the webhook adds to a request, over one that does not need it."""
        if self._slowest is None:
            return
        seconds, again, calls = self._slowest
        baseline = 0.0
        for _ in range(_REPEATS - 1):
            if seconds - baseline < _QUICK * calls:
                break
            outcome, control = await asyncio.gather(again(), self._requests.get(self._absent))
            seconds, baseline = min(seconds, outcome.seconds), max(baseline, control.seconds)
        self._subject.latency = max(0.0, seconds - baseline) / calls

    @property
    def _absent(self) -> str:
        """The path of no object. Reading it goes all of the way to etcd, and converts nothing."""
        subject = self._subject
        return crds.objects_path(subject.crd, subject.served[0], self._requests.namespace, _NAME)


def _not_served(subject: Subject) -> str | None:
    if not crds.is_established(subject.crd):
        conditions = subject.crd.get("status", {}).get("conditions") or []
        reasons = [each.get("message", "") for each in conditions if each["status"] == "False"]
        return "; ".join(["the CRD is not established", *reasons])
    return None if subject.served else "the CRD serves no version"
