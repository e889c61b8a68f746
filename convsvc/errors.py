"""The errors that users see.

ConvsvcError            one clear line, no traceback; a command exits 1
├── UsageError          the command line or a setting is wrong; a command exits 2
├── DefinitionError     a converter is wrong; raised when it loads
└── ConversionError     one object cannot be converted
"""

import enum
from typing import NamedTuple


class ConvsvcError(Exception):
    """The root of every error whose message is meant for a person."""

    def __init__(self, problem: str, *, fix: str | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.fix = fix

    def __str__(self) -> str:
        return render(self.problem, self.fix)


def render(problem: str, fix: str | None, *where: str | None) -> str:
    """Write a problem on one line, after the places that it concerns and before its fix."""
    message = ": ".join(str(part) for part in (*where, problem) if part)
    return f"{message.rstrip('.')}. Fix: {fix}." if fix else message


class UsageError(ConvsvcError):
    """A flag, argument or setting is wrong."""


class DefinitionError(ConvsvcError):
    """A mistake in a converter, with its file and line once those are known."""

    def __init__(
        self, problem: str, fix: str | None = None, file: str | None = None, line: int | None = None
    ) -> None:
        super().__init__(problem, fix=fix)
        self.file = file
        self.line = line

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        return render(self.problem, self.fix, place)


class Reason(enum.StrEnum):
    # A step or a function declined the value.
    REFUSED = "refused"
    # A function raised another exception, which is the error's `__cause__`.
    RAISED = "raised"
    # A function returned what is not JSON, or what the API server would refuse.
    INVALID_RESULT = "invalid result"


class ObjectName(NamedTuple):
    """The object that a message is about. Each part is safe to print."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}{'/' if self.namespace else ''}{self.name}"


def format_subject(name: ObjectName | None, source: str | None, to: str | None) -> str:
    """Write what a message is about, as in "Widget prod/a, v1 -> v2", as far as that is known."""
    return f"{name}, {source} -> {to}" if name and source is not None else str(name or "")


class ConversionError(ConvsvcError):
    """An object cannot be converted. Raise it in a `transform` to refuse in your own words.

    The words reach kubectl and the log, so name paths in them, never values.
    """

    def __init__(self, cause: str, *, path: str | None = None, fix: str | None = None) -> None:
        super().__init__(cause, fix=fix)
        self.path = path
        # The engine fills in the rest. `keys` is `path` as field names and list indexes. It omits
        # any part of `path` that an author's function gave as text.
        self.keys: tuple[str | int, ...] = ()
        self.reason = Reason.REFUSED
        self.object: ObjectName | None = None
        self.from_version: str | None = None
        self.to_version: str | None = None

    @property
    def cause(self) -> str:
        return self.problem

    @property
    def subject(self) -> str | None:
        return format_subject(self.object, self.from_version, self.to_version) or None

    def __str__(self) -> str:
        return render(self.problem, self.fix, self.subject, self.path)
