"""`serve --wire`: pointing CRDs here once that is proven, and keeping their caBundle right."""

import logging
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from cryptography import x509

from convsvc.cluster.annotations import UNWIRED, annotations
from convsvc.cluster.canary import Reply, canary_group
from convsvc.cluster.client import FIELD_MANAGER, Cluster
from convsvc.cluster.controller.secret import SecretKeeper
from convsvc.cluster.controller.state import ControllerStatus, State, Wiring
from convsvc.cluster.controller.watched import Watched
from convsvc.cluster.crds import ServiceRef, ca_bundle, crd_path, points_at, webhook_target
from convsvc.cluster.errors import ApiError, ClusterError
from convsvc.cluster.probe import Unproven, missing_converter, survey
from convsvc.cluster.wiring.patch import conversion_patch, injection
from convsvc.kube.values import JsonObject
from convsvc.tls.issue import is_ours, read_certificates, write_certificates
from convsvc.tls.serving import ServingCertificate

log = logging.getLogger(__name__)

# A slip, or an upgrade that replaces the CRD, is repaired. More often than this is another owner.
MAX_REPAIRS, REPAIR_WINDOW = 3, 3600.0


def next_bundle(
    present: bytes, authorities: list[x509.Certificate], *, managed: bool
) -> bytes | None:
    """Return the caBundle to write, or None if the present one will do."""
    trusted = read_certificates(present)
    stale = managed and any(is_ours(ca) and ca not in authorities for ca in trusted)
    if not authorities or (set(authorities) <= set(trusted) and not stale):
        return None
    if managed:
        return write_certificates(authorities)
    # The kubelet updates each pod's files in its own time, so the last CA stays beside the new.
    valid = [ca for ca in trusted if ca.not_valid_after_utc > datetime.now(UTC)]
    return write_certificates([*authorities, *valid[: len(authorities)]])


@dataclass
class _Repairs:
    """How often one CRD had to be put back to a state that it had already been in."""

    goal: object = None
    times: list[float] = field(default_factory=list)
    given_up: bool = False

    def reached(self, goal: object) -> None:
        self.goal, self.given_up = goal, False

    def allowed(self, goal: object) -> bool:
        self.times = [each for each in self.times if time.monotonic() - each < REPAIR_WINDOW]
        self.given_up = goal == self.goal and (self.given_up or len(self.times) >= MAX_REPAIRS)
        return not self.given_up

    def wrote(self, goal: object) -> None:
        if goal == self.goal:
            self.times.append(time.monotonic())
        self.goal = goal


class WiringKeeper:
    """Writes only what differs, since each change of `spec.conversion` closes every watch."""

    def __init__(
        self,
        cluster: Cluster,
        service: ServiceRef,
        canary: Watched,
        crds: list[Watched],
        serving: ServingCertificate,
        secret: SecretKeeper | None,
        report: ControllerStatus,
    ) -> None:
        self._cluster = cluster
        self._service = service
        self._canary = canary
        self._crds = crds
        self._serving = serving
        self._secret = secret
        self._report = report
        self._repairs = {each.name: _Repairs() for each in (canary, *crds)}
        self._replies: list[Reply] | Unproven | None = None

    async def step(self) -> bool:
        """Look at the canary and each CRD. Return False if it is worth looking again soon."""
        self._replies = None
        settled = True
        for watched in (self._canary, *self._crds):
            if not watched.tried.is_set():
                continue
            try:
                wiring = await self._keep(watched)
            except ClusterError as error:
                status = error.status if isinstance(error, ApiError) else None
                if status == 409:  # Another replica was first, and the watch brings what it wrote.
                    settled = False
                    continue
                wiring = Wiring(State.DENIED if status == 403 else State.UNKNOWN, str(error))
            settled &= wiring.state in (State.WIRED, State.UNWIRED, State.ABSENT, State.FOREIGN)
            if watched is not self._canary:
                self._report.set_wiring(watched.name, wiring)
            elif wiring.state not in (State.WIRED, State.ABSENT, State.UNPROVEN):
                log.warning("cannot keep the canary wired", extra={"cause": wiring.detail})
        return settled

    async def _keep(self, watched: Watched) -> Wiring:
        if watched.error:
            raise watched.error.with_traceback(None)
        if (crd := watched.object) is None:
            return Wiring(State.ABSENT, "the CRD is not installed")
        if UNWIRED in annotations(crd):
            return Wiring(State.UNWIRED, "convsvc unwire took it off; convsvc wire undoes that")
        present = webhook_target(crd)
        if present is not None and not points_at(crd, self._service):
            fix = f"convsvc wire {watched.name} --service {self._service} --take-over"
            return Wiring(State.FOREIGN, f"it uses another webhook, {present}. Fix: run {fix}")
        if self._secret and (injected := ", ".join(injection(crd))):
            detail = f"another controller writes its caBundle. Fix: remove {injected} from it"
            return Wiring(State.CONTESTED, detail)
        if present == self._service:
            return await self._keep_bundle(crd)
        if watched is self._canary:
            if self._serving.leaf is None:
                return Wiring(State.UNPROVEN, "there is no certificate yet")
            return await self._write(crd, write_certificates(self._serving.authorities))
        return await self._prove_and_wire(crd)

    async def _keep_bundle(self, crd: JsonObject) -> Wiring:
        present, managed = ca_bundle(crd), self._secret is not None
        bundle = None if injection(crd) else next_bundle(present, self._cas(), managed=managed)
        if bundle is None:
            self._repairs[crd["metadata"]["name"]].reached(self._goal(crd))
            self._report.forget_denial("patch", crd["metadata"]["name"])
            return Wiring(State.WIRED)
        if self._secret:
            # Read after the CRD, whose version is a precondition: so a replica that lags behind
            # the Secret can never undo what a better informed one wrote.
            stored = await self._secret.stored_authorities()
            if stored != self._cas():
                return Wiring(State.WIRED)  # Our own watch is about to bring the news.
        return await self._write(crd, bundle)

    async def _prove_and_wire(self, crd: JsonObject) -> Wiring:
        canary, result = self._canary.object, self._report.canary
        if canary is None or result is None or not result.success:
            detail = (result and result.detail) or "the canary has not been called yet"
            return Wiring(State.UNPROVEN, detail)
        if self._replies is None:  # One survey serves every CRD of this step.
            try:
                group = canary_group(self._service)
                self._replies = await survey(self._cluster, group, self._service)
            except Unproven as error:
                self._replies = error
        if isinstance(self._replies, Unproven):
            return Wiring(State.UNPROVEN, str(self._replies))
        if problem := missing_converter(crd, self._replies):
            return Wiring(State.NO_CONVERTER, problem)
        return await self._write(crd, ca_bundle(canary))

    async def _write(self, crd: JsonObject, bundle: bytes) -> Wiring:
        name, goal = crd["metadata"]["name"], self._goal(crd)
        if not self._repairs[name].allowed(goal):
            return Wiring(
                State.CONTESTED,
                f"{_last_other_writer(crd)} keeps undoing spec.conversion, so convsvc has stopped "
                "writing it. Fix: make that owner ignore the field, then run convsvc wire",
            )
        await self._cluster.patch(crd_path(name), conversion_patch(crd, self._service, bundle))
        self._repairs[name].wrote(goal)
        log.info("wrote spec.conversion", extra={"crd": name})
        return Wiring(State.WIRED)

    def _cas(self) -> list[x509.Certificate]:
        # Files without a ca.crt, as from OpenShift: an injector fills the canary, and we copy that.
        canary = self._canary.object
        if self._serving.authorities or self._secret or canary is None:
            return self._serving.authorities
        return read_certificates(ca_bundle(canary))

    def _goal(self, crd: JsonObject) -> object:
        return crd["metadata"]["uid"], frozenset(self._cas())


def _last_other_writer(crd: JsonObject) -> str:
    others = [
        (entry.get("time", ""), entry.get("manager", ""))
        for entry in crd["metadata"].get("managedFields") or []
        if entry.get("manager") != FIELD_MANAGER and not entry.get("subresource")
    ]
    return f"another owner (the last to write was {max(others)[1]})" if others else "another owner"
