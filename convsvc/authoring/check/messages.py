"""What passes between `check` and the process that runs a converter for it."""

from collections.abc import Callable
from dataclasses import dataclass

from convsvc.authoring.check.findings import Options, Outcome
from convsvc.errors import ConvsvcError
from convsvc.kube.values import JsonObject
from convsvc.plugins.discovery import Source


@dataclass(frozen=True)
class Conversion:
    """A conversion that starts now, or one with its result that is to be made again."""

    obj: JsonObject
    to: str
    result: JsonObject | None = None


@dataclass(frozen=True)
class Progress:
    """How far a stage is. `total` is None while it is not known."""

    stage: str
    done: int
    total: int | None


@dataclass(frozen=True)
class Repeat:
    """Conversions for a second process to repeat, by the name of their converter."""

    converter: str
    conversions: list[Conversion]


@dataclass(frozen=True)
class Job:
    """Check the converters of one source or, with `repeats`, only repeat those conversions."""

    source: Source
    options: Options
    repeats: list[Repeat]


# An Outcome replaces the earlier one of its converter. An error ends the whole command.
Message = Conversion | Progress | Repeat | Outcome | ConvsvcError
Tell = Callable[[Message], None]
