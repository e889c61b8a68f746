"""What can go wrong in a call to the API server."""

from convsvc.errors import ConvsvcError
from convsvc.kube.values import JsonObject
from convsvc.text import one_line


class ClusterError(ConvsvcError):
    """A call to the API server failed."""


class Unreachable(ClusterError):
    """The API server gave no answer."""


class NoSuchCrd(ClusterError):
    """No CRD that may be read has that name."""


class ApiError(ClusterError):
    """The API server answered with an error. `message` is in its own words."""

    def __init__(
        self,
        status: int,
        reason: str,
        message: str,
        verb: str,
        resource: str,
        details: JsonObject | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.message = message
        self.verb = verb
        self.resource = resource
        self.details = details or {}

    def __str__(self) -> str:
        if self.status == 401:
            return (
                "the API server does not accept these credentials; the login may have expired. "
                "Fix: log in to the cluster again."
            )
        if self.status == 403:
            return f"not allowed to {self.verb} {self.resource}: {one_line(self.message)}"
        return f"cannot {self.verb} {self.resource}: {one_line(self.message)}"
