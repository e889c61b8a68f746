"""Why the guard refuses a write."""

from enum import StrEnum

from convsvc.errors import ConversionError


class RefusalReason(StrEnum):
    """The `reason` label of the metrics."""

    UNCONVERTIBLE = "unconvertible"
    DOUBTFUL = "doubtful"
    INEXACT = "inexact"
    STASH = "stash"
    INVALID = "invalid"
    STATUS = "status"
    UNKNOWN_FIELD = "unknown_field"
    NOT_WIRED = "not_wired"


class WriteRefusedError(ConversionError):
    """`version` is the one in which the write would do harm, and empty if there is none."""

    def __init__(
        self, why: RefusalReason, version: str, path: str | None, problem: str, fix: str
    ) -> None:
        super().__init__(problem, path=path, fix=fix)
        self.why, self.to_version = why, version or None
