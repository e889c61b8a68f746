"""What passes between `check` and the process that runs a converter for it."""

from collections.abc import Callable
from dataclasses import dataclass

from convsvc.authoring.check.findings import CheckOptions, CheckOutcome
from convsvc.errors import ConvsvcError
from convsvc.kube.values import JsonObject
from convsvc.plugins.discovery import Source


@dataclass(frozen=True)
class Conversion:
    """A conversion that starts now or, with a `result`, one for a second process to repeat."""

    obj: JsonObject
    to: str
    result: JsonObject | None = None


@dataclass(frozen=True)
class CheckProgress:
    """How far a stage is. `total` is None while it is not known."""

    stage: str
    done: int
    total: int | None


@dataclass(frozen=True)
class RepeatRequest:
    """Conversions for a second process to repeat, by the name of their converter."""

    converter: str
    conversions: list[Conversion]


@dataclass(frozen=True)
class CheckJob:
    """Check the converters of one source or, with `repeats`, only repeat those conversions."""

    source: Source
    options: CheckOptions
    repeats: list[RepeatRequest]


# An outcome replaces its converter's earlier one. An error ends the whole command.
Message = Conversion | CheckProgress | RepeatRequest | CheckOutcome | ConvsvcError
Tell = Callable[[Message], None]
