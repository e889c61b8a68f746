"""The managed Secret: replicas agree on it, renew it, and restore it from memory if it is lost."""

import asyncio
import base64
import logging
from datetime import UTC, datetime

from cryptography import x509

from convsvc.cluster.annotations import annotations_of
from convsvc.cluster.canary import canary_group
from convsvc.cluster.client import FIELD_MANAGER
from convsvc.cluster.controller.watched import ControllerContext
from convsvc.cluster.crds import read_crd
from convsvc.cluster.errors import ApiError, ClusterError
from convsvc.cluster.probe import Unproven, scan_replicas
from convsvc.kube.crd import Crd
from convsvc.kube.values import JsonObject
from convsvc.tls.issue import CertificateError, Pair, fingerprint, is_ours, read_certificates
from convsvc.tls.managed import Certificates, Policy, refusal

log = logging.getLogger(__name__)

ROTATE = "convsvc/rotate-ca"
# A new replica gives a running replica this long to restore an emptied Secret from memory.
RESTORE_SECONDS = 5.0


class SecretReconciler:
    """Serves what the Secret holds. Every write has a `resourceVersion`, so one replica wins."""

    def __init__(self, context: ControllerContext, name: str, policy: Policy) -> None:
        self.collection = f"/api/v1/namespaces/{context.service.namespace}/secrets"
        self._context = context
        self._cluster = context.cluster
        self._serving = context.serving
        self._host = context.service.host
        self._name = name
        self._path = f"{self.collection}/{name}"
        self._policy = policy
        # The certificates in memory, which are being served.
        self._held: Certificates | None = None
        # Labels and annotations, so that a Secret which we bring back still belongs to its chart.
        self._metadata: JsonObject = {}
        # Who applied those. Were they ours, that manager's next change of one would be a conflict.
        self._manager = FIELD_MANAGER
        self._waited_for_restore = False

    async def step(self) -> bool:
        """Bring the Secret and the served certificate up to date. Return whether that is done."""
        try:
            return await self._synchronise()
        except ClusterError as error:
            if error.status == 409:
                return False  # Another replica was first; the watch brings its write.
            if self._held is None:
                self._serving.problem = f"waiting for the Secret {self._name}: {error}"
            await self._renew_in_memory()
            raise

    async def stored_authorities(self) -> list[x509.Certificate]:
        """Read which CAs the Secret trusts now; none if it is missing or unusable."""
        data = _data(await self._cluster.find(self._path) or {})
        stored = None if refusal(data, self._host) else await self._decode(data)
        return stored.trusted if stored else []

    async def _synchronise(self) -> bool:
        secret = await self._cluster.find(self._path) or await self._create_empty()
        data = _data(secret)
        if problem := refusal(data, self._host):
            await self._leave_alone(data, problem)
            return True
        notes = {key: value for key, value in annotations_of(secret).items() if key != ROTATE}
        self._metadata = {"labels": secret["metadata"].get("labels") or {}, "annotations": notes}
        entries = secret["metadata"].get("managedFields", [])
        appliers = (each["manager"] for each in entries if each.get("operation") == "Apply")
        self._manager = next(appliers, FIELD_MANAGER)

        stored = await self._decode(data)
        if stored and (self._held is None or self._held.ca != stored.ca):
            await self._hold(stored)  # Before the write below, which RBAC may refuse.
        wanted = stored or self._held or await self._first_certificates()
        if wanted is None:
            return False
        asked = ROTATE in annotations_of(secret)
        wanted = await self._advance(wanted, asked)
        if asked and wanted.next_ca:
            secret["metadata"]["annotations"] = notes
        if (encoded := wanted.encode()) != data or (asked and wanted.next_ca):
            secret["data"] = {key: base64.b64encode(each).decode() for key, each in encoded.items()}
            await self._cluster.replace(self._path, secret)
            fields = {"change": _change(stored, wanted, self._held), "source": self._name}
            fields["ca"] = fingerprint(wanted.ca.certificate)
            log.info("wrote the certificate Secret", extra=fields)
        await self._hold(wanted)
        return True

    async def _create_empty(self) -> JsonObject:
        # Apply takes no precondition. Without data, it cannot overwrite another replica's CA.
        metadata = {"name": self._name, **self._metadata}
        empty = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
        return await self._cluster.patch(
            self._path, empty, kind="apply", manager=self._manager, params={"force": "true"}
        )

    async def _first_certificates(self) -> Certificates | None:
        canary = self._context.canary
        await canary.tried.wait()
        bundle = canary.object.ca_bundle if canary.object else b""
        earlier = [ca for ca in read_certificates(bundle) if is_ours(ca)]
        if earlier and not self._waited_for_restore:
            self._waited_for_restore = True
            await asyncio.sleep(RESTORE_SECONDS)
            return None
        host, policy = self._host, self._policy
        return await asyncio.to_thread(Certificates.issue, host, policy, _now(), earlier)

    async def _advance(self, present: Certificates, asked: bool) -> Certificates:
        all_trust = await _all_trust(self._context, present.next_ca)
        may_drop = bool(present.retired) and present.has_waited(self._policy, _now())
        all_switched = may_drop and await _all_switched(self._context, present.ca)
        seen = {"asked": asked, "all_trust": all_trust, "all_switched": all_switched}
        rotated = await asyncio.to_thread(present.rotated, self._policy, _now(), **seen)
        return await asyncio.to_thread(rotated.renewed, self._policy, _now())

    async def _leave_alone(self, data: dict[str, bytes], problem: str) -> None:
        """Report a Secret that is not ours to write, and keep a certificate served if we can."""
        await self._renew_in_memory()
        # After a rollback, the Secret has a newer format, but its leaf can still be served.
        if self._held is None and data.get("host") == self._host.encode():
            try:
                pair = Pair.parse(data.get("tls.crt", b""), data.get("tls.key", b""))
                if pair.certificate != self._serving.leaf:
                    await asyncio.to_thread(self._serving.load, pair, f"Secret {self._name}")
            except CertificateError as error:
                problem = f"{error}, and {problem}"
        self._serving.reject(f"cannot use the Secret {self._name}: {problem}")

    async def _renew_in_memory(self) -> None:
        """Renew the leaf without the Secret: the CA is in memory, and is trusted already."""
        if self._held is not None:
            renewed = await asyncio.to_thread(self._held.renewed, self._policy, _now())
            if renewed is not self._held:
                await self._hold(renewed)

    async def _hold(self, certificates: Certificates) -> None:
        self._held = certificates
        # Set the CAs before the leaf, or the canary could be wired with an empty caBundle.
        before, self._serving.authorities = self._serving.authorities, certificates.trusted
        try:
            await asyncio.to_thread(self._serving.load, certificates.leaf, f"Secret {self._name}")
        except CertificateError as error:
            self._serving.reject(f"Secret {self._name}: {error}")
        if self._serving.authorities != before:
            self._context.wake_wiring.set()

    async def _decode(self, data: dict[str, bytes]) -> Certificates | None:
        return await asyncio.to_thread(Certificates.decode, data, self._host, self._policy, _now())


def _change(stored: Certificates | None, wanted: Certificates, held: Certificates | None) -> str:
    if stored is None:
        return "healed from memory" if held else "made a CA"
    if wanted.ca != stored.ca:
        return "switched to the new CA"
    if wanted.next_ca != stored.next_ca:
        return "began a CA rotation"
    if wanted.retired != stored.retired:
        return "dropped the old CA"
    if wanted.since != stored.since:
        return "every CRD trusts the new CA" if wanted.since else "a CRD lost the new CA"
    return "renewed the certificate" if wanted.leaf != stored.leaf else "repaired"


def _data(secret: JsonObject) -> dict[str, bytes]:
    return {key: base64.b64decode(text or "") for key, text in (secret.get("data") or {}).items()}


def _now() -> datetime:
    return datetime.now(UTC)


async def _all_trust(context: ControllerContext, next_ca: Pair | None) -> bool:
    """Tell whether every CRD that points here trusts the CA, and report those that do not."""
    blocked = await _not_trusting(context, next_ca) if next_ca else []
    for name in set(blocked) - set(context.status.rotation_blocked):
        cause = "its caBundle lacks the new CA from the Secret's ca.crt, or cannot be read"
        log.warning("the CA rotation waits for a CRD", extra={"crd": name, "cause": cause})
    context.status.rotation_blocked = blocked
    return not blocked


async def _all_switched(context: ControllerContext, ca: Pair) -> bool:
    """Tell whether every ready replica is seen to serve a certificate of this CA."""
    service = context.service
    try:
        replies = await scan_replicas(context.cluster, canary_group(service), service)
    except (Unproven, ApiError) as error:
        log.warning("the old CA stays trusted for now", extra={"cause": str(error)})
        return False
    return {reply.issuer for reply in replies} == {ca.certificate.subject.rfc4514_string()}


async def _not_trusting(context: ControllerContext, ca: Pair) -> list[str]:
    """Name the CRDs, and the guard, that lack the CA or cannot be read. The present CA works on."""

    def lacks(crd: Crd | None) -> bool:
        if crd is None or not crd.points_at(context.service):
            return False
        return ca.certificate not in read_certificates(crd.ca_bundle)

    watched = [context.canary, *context.crds]
    blocked = [w.name for w in watched if not w.tried.is_set() or w.error or lacks(w.object)]
    for name in await _convertible(context) - {each.name for each in watched}:
        try:
            if lacks(await read_crd(context.cluster, name)):
                blocked.append(name)
        except ApiError:
            blocked.append(name)
    # An account that has never been allowed to read the guard has none to keep.
    unread = any(w.error and (w.object or w.error.status != 403) for w in context.guards)
    untried = not all(w.tried.is_set() for w in context.guards)
    bundles = map(read_certificates, context.guard_bundles())
    if unread or untried or any(ca.certificate not in each for each in bundles):
        blocked.append(context.guards[0].name)
    return sorted(blocked)


async def _convertible(context: ControllerContext) -> set[str]:
    """Name the installed CRDs that we have converters for, since somebody may have wired them.

    This uses discovery, which is open to every account, unlike a list of CRDs.
    """
    kinds = context.own_reply().kinds
    names = set()
    for group, version in {(kind.partition("/")[0], v) for kind in kinds for v in kinds[kind]}:
        found = await context.cluster.find(f"/apis/{group}/{version}") or {}
        for resource in found.get("resources") or []:
            if f"{group}/{resource['kind']}" in kinds and "/" not in resource["name"]:
                names.add(f"{resource['name']}.{group}")
    return names
