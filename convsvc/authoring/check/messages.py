"""What passes between `check` and the process that runs a converter for it."""

from collections.abc import Callable
from typing import NamedTuple

from convsvc.authoring.check.findings import CheckOptions, CheckOutcome
from convsvc.errors import ConvsvcError
from convsvc.kube.values import JsonObject
from convsvc.plugins.discovery import Source


class Conversion(NamedTuple):
    """A conversion that starts now or, with a `result`, one for a second process to repeat."""

    obj: JsonObject
    to: str
    result: JsonObject | None = None


class CheckProgress(NamedTuple):
    stage: str
    done: int
    total: int | None


# Conversions for a second process to repeat, by the name of their converter.
Repeats = dict[str, list[Conversion]]


class CheckJob(NamedTuple):
    """Check the converters of one source or, with `repeats`, only repeat those conversions."""

    source: Source
    options: CheckOptions
    repeats: Repeats


# An outcome replaces its converter's earlier one. An error ends the whole command. A set has the
# names of the released converters.
Message = Conversion | CheckProgress | Repeats | CheckOutcome | ConvsvcError | set[str]
Tell = Callable[[Message], None]
