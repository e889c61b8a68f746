"""The settings of `convsvc serve`: flags first, then CONVSVC_* variables, then defaults."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from convsvc.errors import ConversionError, UsageError
from convsvc.kube.crd import DNS_LABEL, ServiceRef
from convsvc.kube.units import read_go_duration, read_quantity
from convsvc.server.flags import (
    integer,
    matching,
    number,
    one_of,
    optional,
    repeatable,
    setting,
    switch,
    within,
)

# Kubernetes sets CONVSVC_PORT=tcp://... in each pod beside a Service that is named convsvc.
_SERVICE_LINK = ("tcp://", "udp://", "sctp://")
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


def _time(**bounds: float) -> Callable[[str], float]:
    return within(seconds, **bounds, most=_CENTURY)


_PORT = within(integer, least=0, most=65535)
_SECRET_NAME = matching(rf"{DNS_LABEL}(\.{DNS_LABEL})*", "a Secret's name alone")
_POD_NAME = matching(rf"{DNS_LABEL}(\.{DNS_LABEL})*", "a pod's name alone")
_CRD_NAME = matching(
    rf"{DNS_LABEL}(\.{DNS_LABEL}){{2,}}", "a CRD's full name, such as pens.example.com"
)
_QUARANTINE_TARGET = matching(
    r"[a-z0-9.-]+/[a-z0-9-]+/[A-Za-z][A-Za-z0-9-]*",
    "GROUP/VERSION/KIND, such as example.com/v2/Widget",
)


@dataclass(frozen=True)
class Settings:
    """Each field is a flag. A default is written as a user would, and `--help` shows it."""

    converters: tuple[Path, ...] = repeatable(Path, os.pathsep)
    bundled: bool = switch()
    require_all: bool = switch()
    quarantine: tuple[str, ...] = repeatable(_QUARANTINE_TARGET)
    preflight: bool = switch()
    # The chart passes this, so that an image which writes another format cannot start in its pods.
    stash_format: str | None = optional(one_of("2"))

    upstream: tuple[str, ...] = repeatable(str)
    upstream_ca_file: tuple[str, ...] = repeatable(str, os.pathsep)
    upstream_ca_secret: tuple[str, ...] = repeatable(str)

    # A thousand times what a conversion takes, and still a wait that a person accepts.
    timeout: float = setting(_time(above=0), "2s")
    # Enough to import a large library on a fraction of a core.
    load_timeout: float = setting(_time(above=0), "10s")
    workers: int | None = optional(within(integer, least=1, most=64))
    cpu_limit: float = setting(within(number, least=0), "0")
    memory_limit: int | None = optional(_size)
    # Room for the largest review and its answer, and as much again for the converter.
    worker_memory: int = setting(_size, "512Mi")

    host: str | None = optional(str)
    port: int = setting(_PORT, "9443")
    ops_port: int = setting(_PORT, "8080")
    # Time for every node to stop sending new connections to a pod that is being deleted.
    drain_delay: float = setting(_time(least=0), "5s")
    log_format: str = setting(one_of("auto", "json", "text"), "auto")
    log_level: str = setting(one_of("debug", "info", "warning", "error", fold=str.lower), "info")

    cert_dir: Path | None = optional(Path)
    client_ca: Path | None = optional(Path)
    service: str | None = optional(str)
    cert_secret: str | None = optional(_SECRET_NAME)
    wire: tuple[str, ...] = repeatable(_CRD_NAME)
    no_guard: bool = switch()
    # A usual scrape interval. A shorter period would tell Prometheus nothing more.
    canary_period: float = setting(_time(least=0.1), "30s")
    # 30 days. Renewal at half of that leaves two weeks to notice that it fails.
    leaf_lifetime: float = setting(_time(least=4), "720h")
    # Ten years, because each rotation closes every watch on the wired kinds twice.
    ca_lifetime: float = setting(_time(least=4), "87600h")
    # API servers take up a caBundle in seconds. This also covers one that is restarting.
    ca_overlap: float = setting(_time(least=1), "10m")

    pending: tuple[str, ...] = repeatable(_CRD_NAME)
    pod: str | None = optional(_POD_NAME)
    replicas: int | None = optional(within(integer, least=1))
    accept_difference: tuple[str, ...] = repeatable(str, r"\s")
    no_comparison: bool = switch()

    kubeconfig: Path | None = optional(Path)
    context: str | None = optional(str)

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
    def read(cls, flags: Mapping[str, Any], environment: Mapping[str, str]) -> Self:
        """Combine the flags that were given with the environment, or raise UsageError."""
        values: dict[str, Any] = {}
        for field in fields(cls):
            name, separator = field.name, field.metadata.get("separator")
            origin, given = f"--{name.replace('_', '-')}", flags.get(name)
            if given in (None, False, [], ()):
                origin = f"CONVSVC_{name.upper()}"
                text = environment.get(origin, "").strip()
                if not text or text.startswith(_SERVICE_LINK):
                    continue
                given = list(filter(None, re.split(separator, text))) if separator else text
            found = []
            for one in given if separator else [given]:
                try:
                    found.append(field.metadata["read"](str(one)))
                except ValueError as problem:
                    raise UsageError(f"{origin} is {one!r}: {problem}") from None
            values[name] = tuple(found) if separator else found[0]
        settings = cls(**values)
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
