"""Where certificates, the canary and wiring join the front."""

import asyncio
import re
import secrets
import socket
import ssl
import tempfile
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from prometheus_client import CollectorRegistry

from convsvc.cluster import canary
from convsvc.cluster.controller.state import ControllerStatus, Installation
from convsvc.cluster.crds import LABEL, ServiceRef
from convsvc.errors import UsageError
from convsvc.kube.values import JsonObject
from convsvc.server.attach_metrics import AttachmentCollector
from convsvc.tls.files import DEFAULT_FOLDERS, CertificateFiles, read_authorities
from convsvc.tls.issue import new_ca, new_leaf
from convsvc.tls.managed import Policy
from convsvc.tls.serving import ServingCertificate

DAY = 86400.0
# It is never renewed, and a process on a laptop does not run for a year.
TEMPORARY_LIFETIME = 365 * DAY


@dataclass(frozen=True)
class AttachSettings:
    """The flags of `serve` for certificates, the canary and wiring. Times are seconds."""

    cert_dir: Path | None = None
    client_ca: Path | None = None
    service: str | None = None
    cert_secret: str | None = None
    wire: tuple[str, ...] = ()
    # A usual scrape interval: a shorter one would tell Prometheus nothing more.
    canary_period: float = 30.0
    # Renewed at half, which leaves two weeks to notice that renewal fails.
    leaf_lifetime: float = 30 * DAY
    # A rotation closes every watch on the wired kinds twice, so it should be rare.
    ca_lifetime: float = 3650 * DAY
    # API servers take up a caBundle in seconds; this also covers one that is restarting.
    ca_overlap: float = 600.0
    kubeconfig: Path | None = None
    context: str | None = None

    def __post_init__(self) -> None:
        if self.service:
            ServiceRef.parse(self.service)
        elif self.cert_secret or self.wire:
            flag = "--cert-secret" if self.cert_secret else "--wire"
            raise UsageError(f"{flag} needs --service NS/NAME, the Service in front of the pods")
        if self.cert_secret and self.cert_dir:
            raise UsageError(
                "--cert-secret and --cert-dir are two sources of certificates; give one"
            )
        if self.cert_secret and not re.fullmatch(rf"{LABEL}(\.{LABEL})*", self.cert_secret):
            raise UsageError(f"--cert-secret is a Secret's name alone, not {self.cert_secret!r}")
        for name in self.wire:
            if not re.fullmatch(rf"{LABEL}(\.{LABEL}){{2,}}", name):
                raise UsageError(
                    f"--wire takes a CRD's full name, such as widgets.example.com, not {name!r}"
                )
        # Certificates count in whole seconds, and end before the year 10000.
        limits = {"canary_period": 0.1, "ca_overlap": 1, "leaf_lifetime": 4, "ca_lifetime": 4}
        for field, least in limits.items():
            if not least <= getattr(self, field) <= 36500 * DAY:
                flag = field.replace("_", "-")
                raise UsageError(f"--{flag} must be between {least} s and 100 years")
        if self.ca_lifetime < max(self.leaf_lifetime, 9 * self.ca_overlap):
            raise UsageError(
                "--ca-lifetime must be at least --leaf-lifetime, and nine times --ca-overlap "
                "so that a rotation fits in its last third"
            )


class Attachment:
    """Provides the front's certificate, answers canaries, and runs the work beside `/convert`."""

    def __init__(
        self,
        settings: AttachSettings,
        registry: CollectorRegistry,
        *,
        in_cluster: bool,
        host: str | None,
        ready_kinds: Callable[[], Mapping[str, Sequence[str]]],
    ) -> None:
        self._settings = settings
        self._in_cluster = in_cluster
        self._host = host
        self._ready_kinds = ready_kinds
        self._service = ServiceRef.parse(settings.service) if settings.service else None
        # Pods on the host network can share a host name.
        self._replica = f"{socket.gethostname()}/{secrets.token_hex(3)}"
        self._serving = ServingCertificate()
        self._report = ControllerStatus()
        self._stack = AsyncExitStack()
        self.temporary_ca: Path | None = None
        registry.register(AttachmentCollector(self._serving, self._report))

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as self._stack:
            self._start_certificates()
            if self._service:
                await self._start_upkeep(self._service)
            self._stack = self._stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    @property
    def ssl_context(self) -> ssl.SSLContext:
        """The context for a connection that is accepted now."""
        return self._serving.context

    def unready(self) -> str | None:
        """Say why there is no valid certificate, if so. The canary never gates readiness."""
        return self._serving.unready()

    def status(self) -> JsonObject:
        """Describe the certificate, the canary and the wiring, for `/converters`."""
        return {"certificate": self._serving.status(), **self._report.status()}

    def answer_canary(self, desired_api_version: str, body: bytes) -> bytes | None:
        """Return the whole answer to a canary's review, or None for any other review."""
        if not canary.is_canary_version(desired_api_version):
            return None
        return canary.answer(desired_api_version, body, self._reply())

    def _reply(self) -> canary.Reply:
        kinds = {kind: list(versions) for kind, versions in self._ready_kinds().items()}
        leaf = self._serving.leaf
        return canary.Reply(self._replica, kinds, leaf.issuer.rfc4514_string() if leaf else "")

    def _start_certificates(self) -> None:
        settings = self._settings
        if settings.client_ca:
            self._serving.admit_clients_of(read_authorities(settings.client_ca))
        folders: Sequence[Path] = [settings.cert_dir] if settings.cert_dir else DEFAULT_FOLDERS
        files = CertificateFiles(self._serving, folders, settings.client_ca)
        if settings.cert_secret:
            self._serving.problem = f"waiting for the Secret {settings.cert_secret}"
            files = CertificateFiles(self._serving, (), settings.client_ca)
        elif self._in_cluster:
            files.reload()  # The kubelet may not have mounted them yet.
        elif settings.cert_dir or files.find():
            files.load()
        else:
            self._make_temporary()
            files = CertificateFiles(self._serving, (), settings.client_ca)
        self._run(files.watch())

    def _make_temporary(self) -> None:
        names = ["localhost", "127.0.0.1", "::1"]
        names += [self._host] if self._host else []
        names += [self._service.host] if self._service else []
        ca = new_ca("temporary", TEMPORARY_LIFETIME)
        try:
            leaf = new_leaf(ca, list(dict.fromkeys(names)), TEMPORARY_LIFETIME)
        except ValueError as error:
            raise UsageError(f"--host {self._host!r} is no host name or address") from error
        self._serving.load(leaf, "temporary")
        self._serving.authorities = [ca.certificate]
        folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="convsvc-"))
        self.temporary_ca = Path(folder, "ca.crt")
        self.temporary_ca.write_bytes(ca.cert_pem)

    async def _start_upkeep(self, service: ServiceRef) -> None:
        # Imported only now, since the cluster client costs memory and start-up time.
        from convsvc.cluster.controller.loop import run_controller
        from convsvc.cluster.kubeconfig import find_access

        settings = self._settings
        if not self._in_cluster:  # A person is there to fix it. A pod converts regardless.
            find_access(settings.kubeconfig, settings.context)
        installation = Installation(
            service=service,
            crds=tuple(dict.fromkeys(settings.wire)),
            secret=settings.cert_secret,
            policy=Policy(settings.leaf_lifetime, settings.ca_lifetime, settings.ca_overlap),
            period=settings.canary_period,
            kubeconfig=settings.kubeconfig,
            context=settings.context,
        )
        self._run(run_controller(installation, self._serving, self._report, self._reply))

    def _run(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)

        async def stop() -> None:
            task.cancel()
            await asyncio.wait([task])

        self._stack.push_async_callback(stop)
