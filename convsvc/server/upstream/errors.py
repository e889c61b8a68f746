"""Why a call to an upstream failed."""

from enum import StrEnum

from convsvc.errors import ConvsvcError

SEE_ITS_LOG = "look in that webhook's log, or restart it"


class UpstreamCause(StrEnum):
    """The `cause` label of the metrics."""

    ADDRESS = "address"
    CONNECTION = "connection"
    CERTIFICATE = "certificate"
    SILENCE = "silence"
    ANSWER = "answer"
    FAILURE = "failure"
    LOOP = "loop"


class UpstreamError(ConvsvcError):
    """`problem` follows the words "the upstream ADDRESS". It never quotes the upstream.

    `reached` tells whether the upstream got the review, so that an object may be to blame.
    """

    def __init__(
        self, cause: UpstreamCause, problem: str, fix: str = SEE_ITS_LOG, *, reached: bool = False
    ) -> None:
        super().__init__(problem, fix=fix)
        self.cause, self.reached = cause, reached
        # The index of the object that is at fault, if that is known.
        self.index: int | None = None
        # The HTTP status of an answer that is not a success.
        self.status = 0
        # The upstream's own Failure, to pass on.
        self.answer = b""


class NoRoomError(ConvsvcError):
    """A kind's calls hold its whole share of the proxy's connections and memory."""


def malformed(problem: str) -> UpstreamError:
    return UpstreamError(UpstreamCause.ANSWER, f"gave a malformed answer: {problem}", reached=True)
