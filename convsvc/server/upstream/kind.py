"""One kind that an upstream answers: forwarding its reviews, and saying why one failed."""

import asyncio
import re
from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Raw

from convsvc.kube import review
from convsvc.kube.crd import DNS_LABEL, Crd
from convsvc.kube.review import Head
from convsvc.server.scheduler.call import LARGE, ReviewCall
from convsvc.server.scheduler.faults import failure_of
from convsvc.server.telemetry.metrics import Metrics
from convsvc.server.upstream import answers
from convsvc.server.upstream.client import VIA, UpstreamClient
from convsvc.server.upstream.errors import UpstreamCause, UpstreamError
from convsvc.server.upstream.forwarding import Forwarding
from convsvc.server.upstream.share import Holding
from convsvc.text import printable
from convsvc.worker.messages import ConverterInfo
from convsvc.worker.outcome import Incident, ReviewOutcome, ReviewResult

GIVE_ITS_URL = "give its address in the chart's url (--upstream GROUP/KIND=URL)"
# The most versions that are learned from answers. Each becomes a label of the metrics.
_MOST_VERSIONS = 16
# A larger review is not kept as a control.
_LARGEST_CONTROL = 2**14  # bytes

# Gets how a review ended, and the pieces of its answer. A failure may have some too.
OnDone = Callable[[ReviewOutcome, list[bytes]], None]


class ProxiedKind:
    def __init__(self, name: str, metrics: Metrics, on_change: Callable[[], None]) -> None:
        group, _, kind = name.partition("/")
        # Its `source` is the upstream's address, and empty while `no_address` says why.
        self.info = ConverterInfo(name, group, kind, (), None, [], "", "upstream", None, [])
        self.client: UpstreamClient | None = None
        self.no_address = ""
        # The apiVersion of the reviews that the upstream takes, if it is known.
        self.review_version = ""
        self._last_review_version = "apiextensions.k8s.io/v1"
        # The versions that clients read or etcd stores.
        self.in_use: tuple[str, ...] = ()
        # By apiVersion, any last review to it that succeeded. It shows whether the upstream works.
        self.controls: dict[str, bytes] = {}
        # The cause and the fix of the last conversion that the upstream failed.
        self.last_failure: tuple[UpstreamCause, str | None] | None = None
        counter = partial(metrics.upstream_failures.labels, group, kind)
        self._failures = {cause: counter(cause) for cause in UpstreamCause}
        self._on_change = on_change

    def follow(self, crd: Crd | None) -> None:
        self.info.crd = crd.name if crd else None
        self.controls = self.controls if crd else {}
        self.info.versions = tuple(crd.schemas if crd else ())
        self.in_use = tuple(dict.fromkeys([*crd.served, crd.storage] if crd else ()))

    def convert(self, call: ReviewCall, holding: Holding, done: OnDone) -> None:
        forwarding = Forwarding(
            call.head, call.chunks, call.size, holding, partial(self._converted, call, done)
        )
        if call.headers and VIA in call.headers.get("Via", ""):
            fix = "give --upstream the address of the other webhook itself"
            forwarding.end(UpstreamError(UpstreamCause.LOOP, "leads back to a convsvc proxy", fix))
        else:
            self._send(forwarding, call.deadline)

    def _send(self, forwarding: Forwarding, deadline: float) -> None:
        if self.client:
            forwarding.start(self.client, self.review_version, deadline)
        else:
            problem = f"is unknown: {self.no_address}"
            forwarding.end(UpstreamError(UpstreamCause.ADDRESS, problem, GIVE_ITS_URL))

    def review_of(self, uid: str, objects: Sequence[Raw], desired: str) -> tuple[Head, bytes]:
        """Make a review of our own, in a version that the upstream takes."""
        version = self.review_version or self._last_review_version
        head = Head(version, uid, desired, self.info.kind)
        return head, review.request(uid, objects, desired, version)

    async def ask(self, head: Head, body: bytes, holding: Holding, deadline: float) -> Forwarding:
        ended: asyncio.Future[Forwarding] = asyncio.Future()
        self._send(Forwarding(head, [body], len(body), holding, ended.set_result), deadline)
        if not (forwarding := await asyncio.shield(ended)).error:
            self._succeeded(forwarding)
        return forwarding

    def _succeeded(self, forwarding: Forwarding) -> None:
        """Note what a review that the upstream has converted shows."""
        head, asked = forwarding.head, forwarding.asked
        self._last_review_version = head.api_version
        if not asked:
            return
        for api_version in (asked[0].api_version, head.desired):
            if api_version not in self.controls:
                self._learn(api_version)
        if forwarding.size <= _LARGEST_CONTROL and head.desired in self.controls:
            self.controls[head.desired] = b"".join(forwarding.chunks)

    def failed(self, call: ReviewCall, forwarding: Forwarding, *, blames: bool) -> ReviewOutcome:
        """Count a failure and describe it. If it `blames` an object, it names that one."""
        error, asked = forwarding.error, forwarding.asked if blames else []
        assert error
        result, problem, index = ReviewResult.SHED, error.problem, None
        if isinstance(error, UpstreamError):
            self._failures[error.cause].inc()
            silent, index = error.cause is UpstreamCause.SILENCE, error.index
            result = ReviewResult.TIMEOUT if silent else ReviewResult.ERROR
            problem = " ".join(filter(None, ("the upstream", self.info.source, problem)))
        if not asked or (len(asked) > 1 and index is None):
            return failure_of(call, result, problem, error.fix or "")
        obj, to = answers.named(asked[index or 0]), self._version(forwarding.head.desired)
        failure = Incident(
            problem, error.fix, None, obj.name, printable(obj.version), printable(to)
        )
        return ReviewOutcome(result, failure)

    def _converted(self, call: ReviewCall, done: OnDone, forwarding: Forwarding) -> None:
        if error := forwarding.error:
            own = []
            if isinstance(error, UpstreamError):
                self.last_failure = error.cause, error.fix
                own = [error.answer] if error.answer else []
            return done(self.failed(call, forwarding, blames=True), own)
        self._succeeded(forwarding)
        objects: dict[str, int] = {}
        for obj in forwarding.asked:
            version = obj.api_version.rpartition("/")[2]
            objects[version] = objects.get(version, 0) + 1
        answer = forwarding.answer
        pieces = [answer]
        if len(answer) > LARGE:  # Sending it at once would hold up other calls.
            pieces = [answer[start : start + LARGE] for start in range(0, len(answer), LARGE)]
        done(ReviewOutcome(ReviewResult.SUCCESS, objects=objects), pieces)

    def _learn(self, api_version: str) -> None:
        """Without the CRD, take the versions from what the upstream has converted."""
        info, version = self.info, self._version(api_version)
        is_new = version not in info.versions and len(info.versions) < _MOST_VERSIONS
        if is_new and not info.crd and re.fullmatch(DNS_LABEL, version):
            info.versions = self.in_use = (*info.versions, version)
            self._on_change()
        if version in info.versions:
            self.controls[api_version] = b""

    def _version(self, api_version: str) -> str:
        return api_version.removeprefix(f"{self.info.group}/")
