"""The settings of `convsvc serve`: flags first, then CONVSVC_* variables, then defaults."""

import contextlib
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from convsvc.errors import ConversionError, UsageError
from convsvc.kube.crd import DNS_LABEL, ServiceRef
from convsvc.kube.units import read_go_duration, read_quantity

# Kubernetes sets CONVSVC_PORT=tcp://... in each pod beside a Service that is named convsvc.
_SERVICE_LINK = ("tcp://", "udp://", "sctp://")
# What separates the values in the variable of a flag that can be repeated.
_SEPARATORS = {
    "converters": os.pathsep,
    "quarantine": r"[,\s]",
    "wire": r"[,\s]",
    "pending": r"[,\s]",
    "upstream": r"[,\s]",
    "upstream_ca_file": os.pathsep,
    "upstream_ca_secret": r"[,\s]",
    "accept_difference": r"\s",
}
# With two workers, one stuck object does not stop its kind.
_FEWEST_WORKERS = 2
# One front cannot keep more workers busy.
_MOST_WORKERS = 8
# Where a container sees its own memory limit, with cgroup v2 and with v1.
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# The most that Kubernetes allows as a webhook's timeoutSeconds.
_LONGEST_ADMISSION = 30
# A certificate must end before the year 10000.
_CENTURY = 36500 * 86400  # seconds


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


def _cgroup_limit() -> int | None:
    for file in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # No limit is "max", or a huge number.
            if (limit := int(Path(file).read_text())) < 2**50:
                return limit
    return None


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"it is not {expected}")
        return value

    return AfterValidator(check)


_Seconds = Annotated[float, BeforeValidator(seconds), Field(le=_CENTURY)]
_Port = Annotated[int, Field(ge=0, le=65535)]
_LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)]
_SECRET_NAME = _matching(rf"{DNS_LABEL}(\.{DNS_LABEL})*", "a Secret's name alone")
_POD_NAME = _matching(rf"{DNS_LABEL}(\.{DNS_LABEL})*", "a pod's name alone")
_CRD_NAME = _matching(
    rf"{DNS_LABEL}(\.{DNS_LABEL}){{2,}}", "a CRD's full name, such as pens.example.com"
)
_QUARANTINE_TARGET = _matching(
    r"[a-z0-9.-]+/[a-z0-9-]+/[A-Za-z][A-Za-z0-9-]*",
    "GROUP/VERSION/KIND, such as example.com/v2/Widget",
)


class Settings(BaseModel, frozen=True, extra="forbid"):
    """Each field is a flag. A default is written as a user would, and `--help` shows it."""

    converters: tuple[Path, ...] = ()
    bundled: bool = False
    require_all: bool = False
    quarantine: tuple[Annotated[str, _QUARANTINE_TARGET], ...] = ()
    preflight: bool = False
    # The chart passes this, so that an image which writes another format cannot start in its pods.
    stash_format: Literal["2"] | None = None

    upstream: tuple[str, ...] = ()
    upstream_ca_file: tuple[str, ...] = ()
    upstream_ca_secret: tuple[str, ...] = ()

    # A thousand times what a conversion takes, and still a wait that a person accepts.
    timeout: _Seconds = Field("2s", gt=0, validate_default=True)
    # Enough to import a large library on a fraction of a core.
    load_timeout: _Seconds = Field("10s", gt=0, validate_default=True)
    workers: int | None = Field(None, ge=1, le=64)
    cpu_limit: float = Field(0, ge=0, allow_inf_nan=False)
    memory_limit: Annotated[int, BeforeValidator(_size)] | None = None
    # Room for the largest review and its answer, and as much again for the converter.
    worker_memory: Annotated[int, BeforeValidator(_size)] = Field("512Mi", validate_default=True)

    host: str | None = None
    port: _Port = 9443
    ops_port: _Port = 8080
    # Time for every node to stop sending new connections to a pod that is being deleted.
    drain_delay: _Seconds = Field("5s", ge=0, validate_default=True)
    log_format: Literal["auto", "json", "text"] = "auto"
    log_level: _LogLevel = "info"

    cert_dir: Path | None = None
    client_ca: Path | None = None
    service: str | None = None
    cert_secret: Annotated[str, _SECRET_NAME] | None = None
    wire: tuple[Annotated[str, _CRD_NAME], ...] = ()
    no_guard: bool = False
    # A usual scrape interval. A shorter period would tell Prometheus nothing more.
    canary_period: _Seconds = Field("30s", ge=0.1, validate_default=True)
    # 30 days. Renewal at half of that leaves two weeks to notice that it fails.
    leaf_lifetime: _Seconds = Field("720h", ge=4, validate_default=True)
    # Ten years, because each rotation closes every watch on the wired kinds twice.
    ca_lifetime: _Seconds = Field("87600h", ge=4, validate_default=True)
    # API servers take up a caBundle in seconds. This also covers one that is restarting.
    ca_overlap: _Seconds = Field("10m", ge=1, validate_default=True)

    pending: tuple[Annotated[str, _CRD_NAME], ...] = ()
    pod: Annotated[str, _POD_NAME] | None = None
    replicas: int | None = Field(None, ge=1)
    accept_difference: tuple[str, ...] = ()
    no_comparison: bool = False

    kubeconfig: Path | None = None
    context: str | None = None

    @property
    def worker_count(self) -> int:
        return self.workers or min(max(math.ceil(self.cpu_limit), _FEWEST_WORKERS), _MOST_WORKERS)

    @property
    def container_memory(self) -> int | None:
        return self.memory_limit or _cgroup_limit()

    @property
    def guard_timeout(self) -> int:
        """Whole seconds for the API server to wait, so that our own timeout is answered first."""
        return 0 if self.no_guard else min(math.ceil(self.timeout) + 1, _LONGEST_ADMISSION)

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
            settings = cls.model_validate(values)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            problem = error.get("ctx", {}).get("error") or error["msg"]
            problem = str(problem).replace("Input should", "it must")
            name = str(error["loc"][0])
            given = error["input"] if name in _SEPARATORS else values[name]
            raise UsageError(f"{origins[name]} is {given!r}: {problem}") from None
        settings._check_together()
        return settings

    def _check_together(self) -> None:
        if (self.pending or self.pod or self.replicas) and not (self.preflight and self.service):
            raise UsageError("--pending, --pod and --replicas need --preflight and --service")
        if (self.accept_difference or self.no_comparison) and not (self.preflight and self.service):
            raise UsageError("--accept-difference and --no-comparison need --preflight --service")
        if self.service:
            ServiceRef.parse(self.service)
        elif (self.cert_secret or self.wire) and not self.preflight:
            flag = "--cert-secret" if self.cert_secret else "--wire"
            raise UsageError(f"{flag} needs --service NS/NAME, the Service in front of the pods")
        if self.cert_secret and self.cert_dir:
            raise UsageError("--cert-secret and --cert-dir both name a certificate", fix="give one")
        if self.ca_lifetime < max(self.leaf_lifetime, 9 * self.ca_overlap):
            raise UsageError(
                "--ca-lifetime must be at least --leaf-lifetime, and nine times --ca-overlap "
                "so that a rotation fits in its last third"
            )
