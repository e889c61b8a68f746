"""The settings of `convsvc serve`: flags first, then CONVSVC_* variables, then defaults."""

import contextlib
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from convsvc.engine.steps.units import read_go_duration, read_quantity
from convsvc.errors import ConversionError, UsageError
from convsvc.server.cpus import cpu_limit

# Kubernetes sets CONVSVC_PORT=tcp://... in each pod beside a Service that is named convsvc.
_SERVICE_LINK = ("tcp://", "udp://", "sctp://")
# How a variable holds a flag that can be repeated.
_SEPARATORS = {"converters": os.pathsep, "quarantine": r"[,\s]", "wire": r"[,\s]"}
# Two, so that one stuck object does not stop its kind. One front cannot keep more than eight busy.
_FEWEST_WORKERS, _MOST_WORKERS = 2, 8


def seconds(value: str | float) -> float:
    """Read a number of seconds or a Go duration, or raise ValueError."""
    with contextlib.suppress(ConversionError):
        return read_go_duration(str(value)) / 10**9
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(value)):
            return number
    raise ValueError("it is not a time, such as 2, 500ms or 1m30s")


def _size(value: str | int) -> int:
    with contextlib.suppress(ConversionError):
        # Python and the converters alone take tens of MiB.
        if 64 * 2**20 <= (size := read_quantity(str(value))) < 2**50:
            return int(size)
    raise ValueError("it is not a size of 64Mi or more, such as 512Mi or 1Gi")


def _target(value: str) -> str:
    if not re.fullmatch(r"[a-z0-9.-]+/[a-z0-9-]+/[A-Za-z][A-Za-z0-9-]*", value):
        raise ValueError("it is not GROUP/VERSION/KIND, such as example.com/v2/Widget")
    return value


def _default_workers() -> int:
    return min(max(math.ceil(cpu_limit() or 0), _FEWEST_WORKERS), _MOST_WORKERS)


Period = Annotated[float, BeforeValidator(seconds), Field(gt=0)]
Delay = Annotated[float, BeforeValidator(seconds), Field(ge=0)]
Port = Annotated[int, Field(ge=0, le=65535)]


class Settings(BaseModel):
    """Each field is a flag. Those that are None here take their default from `AttachSettings`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    converters: tuple[Path, ...] = ()
    bundled: bool = False
    host: str | None = None
    port: Port = 9443
    ops_port: Port = 8080
    # A thousand times what a conversion takes, and still a wait that a person accepts.
    timeout: Period = 2.0
    # Enough to import a large library on a fraction of a core.
    load_timeout: Period = 10.0
    workers: Annotated[int, Field(ge=1, le=64, default_factory=_default_workers)]
    # The largest review and its answer, and as much again for the converter.
    worker_memory: Annotated[int, BeforeValidator(_size)] = 512 * 2**20
    quarantine: tuple[Annotated[str, AfterValidator(_target)], ...] = ()
    require_all: bool = False
    # For every node to stop sending new connections to a pod that is being deleted.
    drain_delay: Delay = 5.0
    log_format: Literal["auto", "json", "text"] = "auto"
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)
    ] = "info"
    preflight: bool = False

    cert_dir: Path | None = None
    client_ca: Path | None = None
    service: str | None = None
    cert_secret: str | None = None
    wire: tuple[str, ...] | None = None
    canary_period: Period | None = None
    leaf_lifetime: Period | None = None
    ca_lifetime: Period | None = None
    ca_overlap: Delay | None = None
    kubeconfig: Path | None = None
    context: str | None = None

    @classmethod
    def read(cls, flags: Mapping[str, object], environment: Mapping[str, str]) -> Self:
        """Combine the flags that were given with the environment, or raise UsageError."""
        values: dict[str, object] = {}
        origins = {}
        for name in cls.model_fields:
            variable = f"CONVSVC_{name.upper()}"
            text = environment.get(variable, "").strip()
            if flags.get(name) not in (None, False, [], ()):
                values[name], origins[name] = flags[name], f"--{name.replace('_', '-')}"
            elif text and not text.startswith(_SERVICE_LINK):
                separator = _SEPARATORS.get(name)
                values[name] = list(filter(None, re.split(separator, text))) if separator else text
                origins[name] = variable
        try:
            return cls.model_validate(values)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            problem = error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
            origin = origins[str(error["loc"][0])]
            raise UsageError(f"{origin} is {error['input']!r}: {problem}") from None
