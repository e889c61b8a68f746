"""Opening verified connections to an upstream, whose CA and cluster IP may change."""

import asyncio
import base64
import contextlib
import logging
import math
import os
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, urlsplit

from cryptography import x509

from convsvc.errors import ConvsvcError
from convsvc.kube.crd import ServiceRef, WebhookTarget
from convsvc.kube.values import JsonObject
from convsvc.server.upstream.errors import UpstreamCause, UpstreamError
from convsvc.server.upstream.flags import SecretKey
from convsvc.server.upstream.trust import Trust, context_to_look
from convsvc.tls.files import read_authorities
from convsvc.tls.issue import CertificateError, read_certificates

_log = logging.getLogger(__name__)

# A failed connection looks again for the CA and the address this often, and waits this long for it.
_LOOK_UP_PAUSE = 0.5  # seconds
# A webhook serves its old certificate for a minute or two, until the kubelet updates its Secret.
_SECRET_OVERLAP = 300.0  # seconds
_GIVE_ITS_CA = (
    "give its present CA in the chart's caSecret or caBundle "
    "(--upstream-ca-secret, --upstream-ca-file)"
)
REACH_IT = "check that it runs, and that no NetworkPolicy or firewall keeps these pods from it"

# Returns the object at a path of the API server, or None if there is none.
Find = Callable[[str], Awaitable[JsonObject | None]]
# A caBundle, or where to read one.
CaSource = bytes | Path | SecretKey
_P = TypeVar("_P", bound=asyncio.Protocol)


class Dialer:
    def __init__(self, target: WebhookTarget, ca: CaSource, find: Find) -> None:
        self._target, self._ca, self._find = target, ca, find
        if isinstance(target, ServiceRef):
            self._name, self._port = target.host, target.port
            self.host_header, self.path = f"{target.host}:{target.port}", quote(target.path or "/")
        else:
            url = urlsplit(target)
            self._name, self._port = url.hostname or "", url.port or 443
            self.host_header, self.path = url.netloc, url.path or "/"
        # The Service's cluster IP, once it is known. Like the API server, we then need no DNS.
        self._address = self._name
        self._trust: Trust | None = None
        # Until when each CA of the Secret, present or former, is trusted.
        self._ends: dict[x509.Certificate, float] = {}
        # Why the CA could not be read the last time. The last good one is then still in use.
        self.ca_problem: str | None = "its CA has not been read yet"
        # Counts the changes of CA and address. A connection from before one is not used again.
        self.epoch = 0
        self._looking: dict[object, asyncio.Task[None]] = {}
        self._failed_at = -math.inf

    @property
    def has_ca(self) -> bool:
        return self._trust is not None

    def look_up(self) -> list[asyncio.Task[None]]:
        """Read the CA and the Service again, each unless that is under way."""
        for read in (self._look_up_ca, self._look_up_address):
            if read not in self._looking or self._looking[read].done():
                self._looking[read] = asyncio.create_task(read())
        return list(self._looking.values())

    def suspect_change(self) -> list[asyncio.Task[None]]:
        """Look again after a failure, but not for each call of an outage."""
        if time.monotonic() < self._failed_at + _LOOK_UP_PAUSE:
            return list(self._looking.values())
        self._failed_at = time.monotonic()
        return self.look_up()

    async def connect(self, protocol: Callable[[], _P]) -> _P:
        """Return a verified connection, or raise UpstreamError. The caller limits the time."""
        epoch = self.epoch
        try:
            return await self._connect(protocol)
        except UpstreamError:
            # A new CA is written before its certificate is served, so no call need fail for it.
            await asyncio.wait(self.suspect_change(), timeout=_LOOK_UP_PAUSE)
            if self.epoch == epoch:
                raise
        return await self._connect(protocol)

    def close(self) -> None:
        for task in self._looking.values():
            task.cancel()

    async def _connect(self, protocol: Callable[[], _P]) -> _P:
        if (trust := self._trust) is None:
            problem = f"cannot be verified: {self.ca_problem}"
            raise UpstreamError(UpstreamCause.CERTIFICATE, problem, _GIVE_ITS_CA)
        try:
            # Each look may meet another replica, with a leaf of its own.
            for looks in (1, 2, 4):
                with contextlib.suppress(ssl.SSLCertVerificationError):
                    return (await self._dial(protocol, trust.context))[1]
                learned = [trust.learn(await self._fetch_leaf()) for _ in range(looks)]
                if not any(learned):
                    return (await self._dial(protocol, trust.by_ca))[1]
            return (await self._dial(protocol, trust.context))[1]
        except (OSError, UnicodeError) as error:
            raise _not_connected(error) from None

    async def _dial(
        self, protocol: Callable[[], _P], context: ssl.SSLContext
    ) -> tuple[asyncio.Transport, _P]:
        return await asyncio.get_running_loop().create_connection(
            protocol, self._address, self._port, ssl=context, server_hostname=self._name
        )

    async def _fetch_leaf(self) -> bytes:
        transport, _ = await self._dial(asyncio.Protocol, context_to_look())
        with contextlib.closing(transport):
            return bytes(transport.get_extra_info("ssl_object").getpeercert(binary_form=True))

    async def _look_up_ca(self) -> None:
        try:
            authorities, self.ca_problem = await self._read_ca(), None
        except ConvsvcError as error:
            self.ca_problem = error.problem
            return
        if not (self._trust and self._trust.authorities == authorities):
            if self._trust:
                _log.info("an upstream's CA changed", extra={"upstream": str(self._target)})
            self._trust, self.epoch = Trust(authorities), self.epoch + 1

    async def _look_up_address(self) -> None:
        if not isinstance(self._target, ServiceRef):
            return
        try:
            spec = (await self._find(self._target.api_path) or {}).get("spec", {})
        except ConvsvcError as error:
            _log.warning("cannot read an upstream's Service", extra={"cause": error.problem})
            return
        address = spec.get("externalName") or spec.get("clusterIP", "None")
        if (address := self._name if address == "None" else address) != self._address:
            self._address, self.epoch = address, self.epoch + 1

    async def _read_ca(self) -> list[x509.Certificate]:
        if isinstance(source := self._ca, Path):  # In a thread, because a mount can stall.
            return await asyncio.to_thread(read_authorities, source)
        if isinstance(source, bytes):
            pem, name = source, "its recorded caBundle"
        elif secret := await self._find(source.api_path):
            pem, name = base64.b64decode(secret.get("data", {}).get(source.key, "")), str(source)
        else:
            raise CertificateError(f"there is no Secret {source.namespace}/{source.name}")
        now, present = time.monotonic(), read_certificates(pem)
        if source and not present:
            raise CertificateError(f"{name} holds no PEM certificate")
        self._ends = {ca: min(end, now + _SECRET_OVERLAP) for ca, end in self._ends.items()}
        self._ends |= dict.fromkeys(present, math.inf)
        self._ends = {ca: end for ca, end in self._ends.items() if now < end}
        return list(self._ends)


def _not_connected(error: OSError | UnicodeError) -> UpstreamError:
    if isinstance(error, ssl.SSLCertVerificationError):
        reason = error.verify_message.rstrip(".")
        # Each means that no CA was found for it, even where OpenSSL says self-signed.
        if "self-signed" in reason or "issuer" in reason or "signature failure" in reason:
            problem = "has a certificate that no valid CA of its bundle signed"
            return UpstreamError(UpstreamCause.CERTIFICATE, problem, _GIVE_ITS_CA)
        fix = "renew its certificate, or call it by a name that the certificate has"
        return UpstreamError(UpstreamCause.CERTIFICATE, f"has a bad certificate: {reason}", fix)
    if isinstance(error, socket.gaierror | UnicodeError):
        problem = "has a name that does not resolve"
        return UpstreamError(UpstreamCause.ADDRESS, problem, "correct it, or restore its Service")
    if isinstance(error, ssl.SSLError):
        problem = f"failed the TLS handshake ({error.reason})"
        return UpstreamError(UpstreamCause.CONNECTION, problem, "check that its port serves HTTPS")
    reason = os.strerror(error.errno).lower() if error.errno else "the connection failed"
    return UpstreamError(UpstreamCause.CONNECTION, f"cannot be reached: {reason}", REACH_IT)
