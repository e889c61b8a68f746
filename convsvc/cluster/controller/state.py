"""The controller's settings, and its status. The server imports this without the client."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from convsvc.cluster.problems import Problem
from convsvc.kube.crd import Crd, ServiceRef
from convsvc.kube.values import JsonObject
from convsvc.tls.managed import Policy

log = logging.getLogger(__name__)

# Is given the name of a CRD in `--wire`, and that CRD or None, after each change.
OnCrd = Callable[[str, Crd | None], Awaitable[None]]


@dataclass(frozen=True)
class Installation:
    """The flags of `serve` that the controller needs."""

    service: ServiceRef
    crds: tuple[str, ...]
    secret: str | None
    policy: Policy
    # Seconds between two calls of the canary, and between two runs of each other reconciler.
    period: float
    kubeconfig: Path | None
    context: str | None
    # Seconds that the API server waits for the guard, or 0 with `--no-guard`.
    guard_timeout: int
    in_cluster: bool


class WiringState(StrEnum):
    """Where a CRD in `--wire` stands."""

    WIRED = "wired"
    UNWIRED = "unwired"
    ABSENT = "absent"
    UNPROVEN = "unproven"
    NO_CONVERTER = "no_converter"
    FOREIGN = "foreign"
    CONTESTED = "contested"
    DENIED = "denied"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class WiringStatus:
    state: WiringState
    detail: str = ""
    # Set if the CRD points here and this replica cannot convert it, so that calls fail.
    problem: Problem | None = None

    @property
    def fine(self) -> bool:
        return self.state in (WiringState.WIRED, WiringState.UNWIRED, WiringState.ABSENT)


class GuardState(StrEnum):
    """Whether the writes of a wired CRD in `--wire` reach the guard."""

    INSTALLED = "installed"
    MISSING = "missing"
    UNTRUSTED = "untrusted"
    UNKNOWN = "unknown"
    OFF = "off"


@dataclass(frozen=True)
class GuardStatus:
    state: GuardState
    detail: str = ""

    @property
    def fine(self) -> bool:
        return self.state in (GuardState.INSTALLED, GuardState.OFF)


@dataclass(frozen=True)
class CanaryResult:
    """The last canary call. `success` is None if none could be made."""

    success: bool | None
    cause: str | None = None
    detail: str = ""


@dataclass
class ControllerStatus:
    """What the log, the metrics and `/converters` show. Each change is logged once."""

    canary: CanaryResult | None = None
    wiring: dict[str, WiringStatus] = field(default_factory=dict)
    # For each installed CRD in `--wire`, whether it uses several versions on the strategy `None`.
    unconverted: dict[str, bool] = field(default_factory=dict)
    # For each of them that points here, whether its caBundle rejects the served certificate.
    untrusted: dict[str, bool] = field(default_factory=dict)
    guard: dict[str, GuardStatus] = field(default_factory=dict)
    # Whether the account may not read the guard's configurations, and so cannot keep them.
    guard_denied: bool = False
    rotation_blocked: list[str] = field(default_factory=list)
    denied: set[tuple[str, str, str]] = field(default_factory=set)
    reachable: bool | None = None
    # Set to have the wiring looked at again, as after a change of the converters.
    stale: asyncio.Event = field(default_factory=asyncio.Event)

    def observe(self, verb: str, resource: str, name: str, status: int | None) -> None:
        reachable = status not in (None, 401)
        if not reachable and self.reachable is not False:
            cause = "it gives no answer" if status is None else "it rejects the credentials"
            log.warning("cannot use the API server; conversion goes on", extra={"cause": cause})
        elif reachable and self.reachable is False:
            log.info("the API server answers again")
        self.reachable = reachable
        call = (verb, resource, name)
        if status == 403 and call not in self.denied:
            self.denied.add(call)
            fields = {"verb": verb, "resource": resource, "resource_name": name}
            log.error("permission denied", extra={**fields, "cause": " ".join(call).strip()})
        elif reachable and status != 403:
            self.denied.discard(call)

    def forget_denial(self, verb: str, name: str) -> None:
        """Drop the denial of a call that is no longer needed, and so will not be made again."""
        self.denied -= {call for call in self.denied if (call[0], call[2]) == (verb, name)}

    def set_wiring(self, crd: str, wiring: WiringStatus) -> None:
        before, self.wiring[crd] = self.wiring.get(crd), wiring
        if before is None or before.state != wiring.state:
            level = logging.INFO if wiring.fine else logging.WARNING
            fields = {"crd": crd, "state": str(wiring.state), "cause": wiring.detail}
            log.log(level, "wiring changed", extra=fields)

    def set_guard(self, states: dict[str, GuardStatus]) -> None:
        before, self.guard = self.guard, states
        for crd, now in states.items():
            if crd not in before or before[crd].state != now.state:
                level = logging.INFO if now.fine else logging.WARNING
                fields = {"crd": crd, "state": str(now.state), "cause": now.detail}
                log.log(level, "guard changed", extra=fields)

    def status(self) -> JsonObject:
        """Return the status as JSON, for `/converters`."""
        return {
            "canary": vars(self.canary) if self.canary else None,
            "wiring": {
                crd: {"state": w.state, "detail": w.detail} for crd, w in self.wiring.items()
            },
            "guard": {crd: vars(guard) for crd, guard in self.guard.items()},
            "unconverted": [crd for crd, holds in self.unconverted.items() if holds],
            "caRotationWaitsFor": self.rotation_blocked,
            "apiServerReachable": self.reachable,
            "permissionsDenied": [
                {"verb": verb, "resource": resource, "name": name}
                for verb, resource, name in sorted(self.denied)
            ],
        }
