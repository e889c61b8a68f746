"""One kind that an upstream answers: forwarding its reviews, and saying why one failed."""

import asyncio
import re
import time
from collections.abc import Callable
from functools import partial

from convsvc.kube.crd import DNS_LABEL, Crd
from convsvc.kube.review import Head
from convsvc.server.scheduler.call import LARGE, ReviewCall
from convsvc.server.scheduler.faults import failure_of
from convsvc.server.telemetry.metrics import Metrics
from convsvc.server.upstream import answers
from convsvc.server.upstream.answers import ObjectOutline
from convsvc.server.upstream.client import VIA, UpstreamClient
from convsvc.server.upstream.errors import UpstreamCause, UpstreamError, malformed
from convsvc.server.upstream.share import Holding
from convsvc.text import printable
from convsvc.worker.messages import ConverterInfo
from convsvc.worker.outcome import Incident, ReviewOutcome, ReviewResult

# The most versions that are learned from answers. Each becomes a label of the metrics.
_MOST_VERSIONS = 16
# A larger review is not kept as a control.
_LARGEST_CONTROL = 2**14  # bytes
# An answer may be this many times its review, and one more object of the most that etcd stores.
_GROWTH, _ONE_OBJECT = 4, 3 * 2**20

# How a review ended, and the pieces of its answer. A failure has some if the upstream wrote them.
Answered = tuple[ReviewOutcome, list[bytes]]


class ProxiedKind:
    def __init__(self, name: str, metrics: Metrics, on_change: Callable[[], None]) -> None:
        group, _, kind = name.partition("/")
        # Its `source` is the upstream's address, and empty while `no_address` says why.
        self.info = ConverterInfo(name, group, kind, (), None, [], "", "upstream", None, [])
        self.client: UpstreamClient | None = None
        self.no_address = ""
        # The apiVersion of the reviews that the upstream takes, if it is known.
        self.review_version = ""
        # The versions that clients read or etcd stores.
        self.in_use: tuple[str, ...] = ()
        # By apiVersion, the last review that succeeded. It shows whether the upstream still works.
        self.controls: dict[str, tuple[Head, bytes]] = {}
        counter = partial(metrics.upstream_failures.labels, group, kind)
        self._failures = {cause: counter(cause) for cause in UpstreamCause}
        self._on_change = on_change

    def follow(self, crd: Crd | None) -> None:
        self.info.crd = crd.name if crd else None
        self.info.versions = tuple(crd.schemas if crd else ())
        self.in_use = tuple(dict.fromkeys([*crd.served, crd.storage] if crd else ()))

    async def convert(self, call: ReviewCall, holding: Holding) -> Answered:
        head, chunks = call.head, call.chunks
        if call.size > LARGE:
            asked = await asyncio.to_thread(lambda: answers.outlines(b"".join(chunks)))
        else:
            asked = answers.outlines(b"".join(chunks))
        try:
            if VIA in call.headers.get("Via", ""):
                fix = "give --upstream the address of the other webhook itself"
                raise UpstreamError(UpstreamCause.LOOP, "leads back to a convsvc proxy", fix)
            answer = await self.forward(head, chunks, asked, call.deadline, holding)
        except UpstreamError as error:
            outcome = self.failed(call, error, asked, head.desired)
            return outcome, [error.answer] if error.answer else []
        outcome = ReviewOutcome(ReviewResult.SUCCESS)
        for obj in asked:
            version = obj.api_version.rpartition("/")[2]
            outcome.objects[version] = outcome.objects.get(version, 0) + 1
        # In pieces, so that sending a large answer does not hold up other calls.
        return outcome, [answer[start : start + LARGE] for start in range(0, len(answer), LARGE)]

    async def forward(
        self,
        head: Head,
        chunks: list[bytes],
        asked: list[ObjectOutline],
        deadline: float,
        holding: Holding,
    ) -> bytes:
        """Return the upstream's successful answer, or raise UpstreamError."""
        if self.client is None:
            fix = f"give its URL, as in --upstream {self.info.name}=URL"
            raise UpstreamError(UpstreamCause.ADDRESS, f"is unknown: {self.no_address}", fix)
        size, version = sum(map(len, chunks)), self.review_version or head.api_version

        def on_size(received: int) -> None:
            if received > _GROWTH * size + _ONE_OBJECT:
                raise malformed("it is far larger than the request")
            holding.fit_answer(received)

        sent = [answers.in_version(chunks[0], head, version), *chunks[1:]]
        body = await self.client.post(sent, max(deadline - time.monotonic(), 0), on_size)
        check = partial(answers.checked, asked=asked, head=head, version=version)
        if size > LARGE:
            answer = await asyncio.to_thread(lambda: check(b"".join(body)))
        else:
            answer = check(b"".join(body))
        if asked and not self.info.crd:
            self._learn(asked[0].api_version)
            self._learn(head.desired)
        is_known = head.desired in self.controls or self._version(head.desired) in self.in_use
        if asked and is_known and size <= _LARGEST_CONTROL:
            self.controls[head.desired] = head, b"".join(chunks)
        return answer

    def failed(
        self, call: ReviewCall, error: UpstreamError, asked: list[ObjectOutline], desired: str
    ) -> ReviewOutcome:
        """Count a failure, and describe it with the object that is at fault, if that is known."""
        self._failures[error.cause].inc()
        silent = error.cause is UpstreamCause.SILENCE
        result = ReviewResult.TIMEOUT if silent else ReviewResult.ERROR
        problem = " ".join(filter(None, ("the upstream", self.info.source, error.problem)))
        if len(asked) != 1 and error.index is None:
            return failure_of(call, result, problem, error.fix or "")
        obj, to = answers.named(asked[error.index or 0]), printable(self._version(desired))
        failure = Incident(problem, error.fix, None, obj.name, printable(obj.version), to)
        return ReviewOutcome(result, failure)

    def _learn(self, api_version: str) -> None:
        """Without the CRD, take the versions from what the upstream has converted."""
        info, version = self.info, self._version(api_version)
        is_new = version not in info.versions and len(info.versions) < _MOST_VERSIONS
        if is_new and re.fullmatch(DNS_LABEL, version):
            info.versions = self.in_use = (*info.versions, version)
            self._on_change()

    def _version(self, api_version: str) -> str:
        return api_version.removeprefix(f"{self.info.group}/")
