"""The kinds that upstreams answer: where each upstream is, and whether it can be reached."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from convsvc.cluster.errors import ClusterError
from convsvc.cluster.problems import Problem, ProblemReason
from convsvc.kube.crd import Crd, WebhookTarget, review_version
from convsvc.kube.values import JsonObject
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.scheduler.memory import MemoryBudget
from convsvc.server.settings import Settings
from convsvc.server.telemetry.metrics import Metrics
from convsvc.server.upstream.client import UpstreamClient
from convsvc.server.upstream.dialer import CaSource, Dialer
from convsvc.server.upstream.errors import UpstreamError
from convsvc.server.upstream.flags import read_flags
from convsvc.server.upstream.guard import ProxiedWrite
from convsvc.server.upstream.kind import GIVE_ITS_URL, OnDone, ProxiedKind
from convsvc.server.upstream.records import Records, recorded_bundle
from convsvc.server.upstream.share import Holding, ProxyShare
from convsvc.shortage import surviving_shortage
from convsvc.text import printable
from convsvc.worker.outcome import ReviewOutcome

if TYPE_CHECKING:
    from convsvc.cluster.client import Cluster

_log = logging.getLogger(__name__)

# While an upstream is down, it is tried this often.
_RETRY = 2.0  # seconds
# The statuses of a path at which no webhook is: a redirect, Not Found, Method Not Allowed.
_NO_WEBHOOK = (*range(300, 400), 404, 405)


class Upstreams:
    """`on_change` is called when a kind's address or versions change."""

    def __init__(
        self, settings: Settings, metrics: Metrics, budget: MemoryBudget, connections: int
    ) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._settings, self._flags = settings, read_flags(settings)
        self._records = Records(settings.service)
        self._share = ProxyShare(budget, connections)
        self.kinds = {
            name: ProxiedKind(name, metrics, lambda: self.on_change()) for name in self._flags
        }
        self._cluster: Cluster | None = None
        self._unread = set(settings.wire)
        # The kinds of one webhook share its connections.
        self._clients: dict[tuple[WebhookTarget, CaSource], UpstreamClient] = {}
        # How the last handshake with each ended.
        self._down: dict[UpstreamClient, UpstreamError | None] = {}
        self._writes: set[asyncio.Task[None]] = set()
        self._wake = asyncio.Event()
        for kind in self.kinds.values():
            self._locate(kind, {})

    def submit(self, call: ReviewCall, done: OnDone) -> None:
        kind, holding = self.kinds[call.kind], Holding(self._share, call.kind, call.size)

        def finish(outcome: ReviewOutcome, body: list[bytes]) -> None:
            holding.release()
            done(outcome, body)

        if call.guard:
            task = asyncio.create_task(ProxiedWrite(kind, call, holding).answer(finish))
            self._writes.add(task)
            task.add_done_callback(self._writes.discard)
        else:
            kind.convert(call, holding, finish)

    def use(self, cluster: "Cluster") -> None:
        """Take the client with which to read Services and Secrets."""
        self._cluster = cluster
        self._wake.set()

    def take_crd(self, name: str, crd: Crd | None) -> None:
        self._unread.discard(name)
        for kind in self.kinds.values():
            info = kind.info
            if (f"{crd.group}/{crd.kind}" == info.name) if crd else (name == info.crd):
                before = info.crd, info.versions, kind.client
                kind.follow(crd)
                self._locate(kind, conversion := self._records.conversion(name, crd))
                kind.review_version = review_version(conversion or (crd.conversion if crd else {}))
                if (info.crd, info.versions, kind.client) != before:
                    self.on_change()
                    self._wake.set()
        if name in self._records.lost:
            self._wake.set()

    def addresses(self) -> dict[str, str]:
        return {name: kind.info.source for name, kind in self.kinds.items() if kind.client}

    def is_up(self, kind: ProxiedKind) -> bool | None:
        """Tell whether the last handshake succeeded, or return None if there was none."""
        return self._down[kind.client] is None if kind.client in self._down else None

    def unready(self) -> str | None:
        """Say why no upstream can be called for lack of what the pod itself must read."""
        causes = [self._lack(kind) for kind in self.kinds.values()]
        return causes[0] if causes and all(causes) else None

    def problems(self) -> Iterator[Problem]:
        for kind in self.kinds.values():
            info, reason = kind.info, ProblemReason.UPSTREAM
            subject, upstream = info.crd or info.name, f"the upstream {info.source}"
            if (client := kind.client) is None:
                if info.error:
                    yield Problem(reason, subject, info.error, GIVE_ITS_URL)
            elif error := self._down.get(client):
                yield Problem(reason, subject, f"{upstream} {error.problem}", error.fix)
            elif client in self._down and (cause := client.dialer.ca_problem):
                fix = "restore it before a pod restarts; the last good one is in use"
                yield Problem(reason, subject, f"the CA of {upstream} is not read: {cause}", fix)

    async def watch(self) -> None:
        """Check each period, and when a CRD changes, until cancelled."""
        if self._settings.service:  # The cluster's client is about to come.
            await self._pause(_RETRY)
        while True:
            self._wake.clear()
            with surviving_shortage("upstreams"):
                if self._cluster:
                    await self._records.restore(self._cluster)
                await self.check()
            period = self._settings.canary_period
            await self._pause(min(period, _RETRY) if any(self.problems()) else period)

    async def check(self) -> None:
        """Read each upstream's CA and address again, and shake hands with it."""
        await asyncio.gather(*map(self._check, list(self._clients.values())))

    async def try_path(self, kind: ProxiedKind) -> UpstreamError | None:
        """Send an empty review, and return the error if it shows that no webhook is at the path."""
        head, body = kind.review_of("preflight", [], f"{kind.info.group}/v1")
        holding = Holding(self._share, kind.info.name, len(body))
        tried = await kind.ask(head, body, holding, time.monotonic() + self._settings.timeout)
        holding.release()
        # A real webhook may have no answer to an empty review, so other errors show nothing.
        error = tried.error
        return error if isinstance(error, UpstreamError) and error.status in _NO_WEBHOOK else None

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    async def _pause(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._wake.wait(), seconds)

    async def _check(self, client: UpstreamClient) -> None:
        await asyncio.wait(client.dialer.look_up(), timeout=self._settings.timeout)
        failure = None
        try:
            await client.shake_hands(self._settings.timeout)
        except UpstreamError as error:
            failure = error.with_traceback(None)
        before, fields = self._down.get(client), {"upstream": client.dialer.host_header}
        if failure and failure.cause is not (before and before.cause):
            _log.error("an upstream is down", extra={**fields, "cause": str(failure)})
        elif before and not failure:
            _log.info("an upstream is up again", extra=fields)
        if client in self._clients.values():
            self._down[client] = failure

    def _lack(self, kind: ProxiedKind) -> str | None:
        if kind.client:
            cause = None if kind.client.dialer.has_ca else kind.client.dialer.ca_problem
        else:  # A CRD that is not installed yet lacks nothing.
            unread = any(name.partition(".")[2] == kind.info.group for name in self._unread)
            cause = kind.no_address if kind.info.crd or unread else None
        return cause and f"the upstream of {kind.info.name} cannot be called: {cause}"

    def _locate(self, kind: ProxiedKind, conversion: JsonObject) -> None:
        flags, info = self._flags[kind.info.name], kind.info
        try:
            target = flags.url or self._records.target(conversion)
            key = target, flags.ca or recorded_bundle(conversion)
        except ValueError as error:
            kind.client, info.source = None, ""
            kind.no_address = str(error) if info.crd else "its CRD is not installed, or not read"
            info.error = info.crd and f"its upstream is unknown: {kind.no_address}"
        else:
            if key not in self._clients:
                self._clients[key] = UpstreamClient(Dialer(*key, self._find))
            kind.client, info.source, info.error = self._clients[key], printable(str(target)), None
        in_use = {each.client for each in self.kinds.values()}
        for unused in [key for key, client in self._clients.items() if client not in in_use]:
            self._down.pop(client := self._clients.pop(unused), None)
            client.close()

    async def _find(self, path: str) -> JsonObject | None:
        if self._cluster is None:
            raise ClusterError("the API server has not been reached yet")
        return await self._cluster.find(path)
