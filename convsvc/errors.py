"""The errors that users see.

ConvsvcError            one clear line, no traceback; a command exits 1
├── UsageError          the command line or a setting is wrong; a command exits 2
├── DefinitionError     a converter is wrong; raised when it loads
└── ConversionError     one object cannot be converted
"""


class ConvsvcError(Exception):
    """The root of every error whose message is meant for a person."""


class UsageError(ConvsvcError):
    """A flag, argument or setting is wrong."""


class DefinitionError(ConvsvcError):
    """A mistake in a converter, with where it stands once that is known."""

    def __init__(self, problem: str, *, file: str | None = None, line: int | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.file = file
        self.line = line

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        return f"{place}: {self.problem}" if place else self.problem


class ConversionError(ConvsvcError):
    """An object cannot be converted. Raise it in a `transform` to refuse in your own words.

    The words reach kubectl and the log, so name paths in them, never values.
    """

    def __init__(self, cause: str, *, path: str | None = None, fix: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.path = path
        self.fix = fix
        # Such as "Backup prod/nightly, v1alpha1 -> v1"; the converter fills it in.
        self.subject: str | None = None

    def __str__(self) -> str:
        message = ": ".join(str(part) for part in (self.subject, self.path, self.cause) if part)
        return f"{message.rstrip('.')}. Fix: {self.fix}." if self.fix else message
