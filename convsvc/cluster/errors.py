"""What can go wrong in a call to the API server."""

from collections.abc import Iterator
from contextlib import contextmanager

from convsvc.errors import ConvsvcError
from convsvc.kube.values import JsonObject
from convsvc.text import one_line

LOG_IN_AGAIN = "log in to the cluster again"


class ClusterError(ConvsvcError):
    """A call to the API server failed. `status` is the HTTP status, if there was an answer."""

    status: int | None = None


class Unreachable(ClusterError):
    """The API server gave no answer."""


class NoSuchCrd(ClusterError):
    """No CRD that this account may read has the name asked for."""


class ApiError(ClusterError):
    """The API server answered with an error. `answer` is its Status object."""

    def __init__(self, status: int, answer: JsonObject, verb: str, resource: str) -> None:
        self.status: int = status
        self.message = str(answer.get("message") or f"HTTP {status}")
        self.details: JsonObject = answer.get("details") or {}
        # Where an expired list can go on.
        self.continue_token: str = (answer.get("metadata") or {}).get("continue", "")
        # In seconds, from the answer's header.
        self.retry_after: int | None = None
        if status == 401:
            problem = "the API server does not accept these credentials; the login may have expired"
        else:
            refusal = "not allowed to" if status == 403 else "cannot"
            problem = f"{refusal} {verb} {resource}: {one_line(self.message)}"
        super().__init__(problem, fix=LOG_IN_AGAIN if status == 401 else None)


@contextmanager
def ignoring(status: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != status:
            raise


def overtaken(resource: str) -> ApiError:
    """Return the conflict for a write that we saw between two of our own reads."""
    return ApiError(409, {"message": "the object has changed"}, "patch", resource)
