"""The work beside `/convert`: certificates, the canary and wiring."""

import asyncio
import secrets
import socket
import tempfile
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from pathlib import Path

from convsvc.cluster import canary
from convsvc.cluster.controller.state import (
    ControllerStatus,
    Installation,
    OnCrd,
    WiringState,
    WiringStatus,
)
from convsvc.cluster.problems import Problem
from convsvc.errors import ConvsvcError, UsageError
from convsvc.kube.crd import ServiceRef
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.settings import Settings
from convsvc.server.upstream.upstreams import Upstreams
from convsvc.tls.files import DEFAULT_FOLDERS, CertificateFiles, read_authorities
from convsvc.tls.issue import new_ca, new_leaf
from convsvc.tls.managed import Policy
from convsvc.tls.serving import ServingCertificate

# A temporary certificate is never renewed, and a process on a laptop does not run for a year.
_TEMPORARY_LIFETIME = 365 * 86400  # seconds
# The front answers a canary on its event loop, so the review must be small. 5,000 kinds still fit.
_LARGEST_CANARY = 512 * 1024  # bytes


class BackgroundTasks(AsyncExitStack):
    """Provides the certificate, answers canaries and runs the controller, from `start` to exit."""

    def __init__(
        self,
        settings: Settings,
        ready_kinds: Callable[[], dict[str, list[str]]],
        upstreams: Upstreams,
        on_crd: OnCrd,
        problems: Callable[[], list[Problem]],
    ) -> None:
        super().__init__()
        self._settings = settings
        self._ready_kinds, self._upstreams = ready_kinds, upstreams
        self._on_crd, self._problems = on_crd, problems
        self._service = ServiceRef.parse(settings.service) if settings.service else None
        # Pods on the host network can share a host name.
        self._replica = f"{socket.gethostname()}/{secrets.token_hex(3)}"
        self.controller = ControllerStatus()
        self.certificate = ServingCertificate()
        self.temporary_ca: Path | None = None

    def start(self, *, in_cluster: bool) -> None:
        """Start the tasks. Outside a cluster, missing files or credentials are an error."""
        self._start_certificates(in_cluster)
        if self._service:
            self._start_controller(self._service, in_cluster)
        if self._upstreams.kinds:
            self.callback(self._upstreams.close)
            self._run(self._upstreams.watch())

    def status(self) -> dict[str, object]:
        return {"certificate": self.certificate.status(), **self.controller.status()}

    def answer_canary(self, call: ReviewCall) -> bytes | None:
        """Return the whole answer to a canary's review, or None for any other review."""
        group = call.head.desired.partition("/")[0]
        if not group.endswith(canary.GROUP_SUFFIX) or call.size > _LARGEST_CANARY:
            return None
        return canary.answer(call.head.desired, b"".join(call.chunks), self._reply())

    def _reply(self) -> canary.Reply:
        issuer = leaf.issuer.rfc4514_string() if (leaf := self.certificate.leaf) else ""
        # A guard that we cannot read would miss a CA rotation, and then refuse writes.
        timeout = 0 if self.controller.guard_denied else self._settings.guard_timeout
        upstreams = self._upstreams.addresses()
        return canary.Reply(self._replica, self._ready_kinds(), issuer, timeout, upstreams)

    def _start_certificates(self, in_cluster: bool) -> None:
        settings = self._settings
        if settings.client_ca:
            self.certificate.admit_clients_of(read_authorities(settings.client_ca))
        folders = [settings.cert_dir] if settings.cert_dir else DEFAULT_FOLDERS
        host = self._service.host if self._service else None
        files = CertificateFiles(self.certificate, folders, settings.client_ca, host)
        if settings.cert_secret:
            self.certificate.problem = f"waiting for the Secret {settings.cert_secret}"
            files.folders = ()
        elif in_cluster:
            files.reload()  # The kubelet may not have mounted the files yet.
        elif settings.cert_dir or files.find():
            files.load()
        else:
            self._make_temporary_certificate()
            files.folders = ()
        self._run(files.watch())

    def _make_temporary_certificate(self) -> None:
        host = self._settings.host
        names = ["localhost", "127.0.0.1", "::1", host, self._service.host if self._service else ""]
        ca = new_ca("temporary", _TEMPORARY_LIFETIME)
        try:
            leaf = new_leaf(ca, list(dict.fromkeys(filter(None, names))), _TEMPORARY_LIFETIME)
        except ValueError as error:
            raise UsageError(f"--host {host!r} is not a host name or an address") from error
        try:
            folder = self.enter_context(tempfile.TemporaryDirectory(prefix="convsvc-"))
            self.temporary_ca = Path(folder, "ca.crt")
            self.temporary_ca.write_bytes(ca.cert_pem)
        except OSError as error:
            problem = f"cannot write the temporary certificate's CA: {error.strerror}"
            fix = "set TMPDIR to a writable folder, or give --cert-dir"
            raise ConvsvcError(problem, fix=fix) from error
        self.certificate.load(leaf, "temporary")
        self.certificate.authorities = [ca.certificate]

    def _start_controller(self, service: ServiceRef, in_cluster: bool) -> None:
        # Imported only now, because the cluster client costs memory and start-up time.
        from convsvc.cluster.controller.loop import run_controller
        from convsvc.cluster.kubeconfig import find_access

        settings = self._settings
        kubeconfig = settings.kubeconfig, settings.context
        if not in_cluster:  # A pod must convert even if its credentials are missing.
            find_access(*kubeconfig)
        crds = tuple(dict.fromkeys(settings.wire))
        unread = WiringStatus(WiringState.UNKNOWN, "the CRD has not been read yet")
        self.controller.wiring = dict.fromkeys(crds, unread)
        policy = Policy(settings.leaf_lifetime, settings.ca_lifetime, settings.ca_overlap)
        secret, period = settings.cert_secret, settings.canary_period
        installation = Installation(
            service, crds, secret, policy, period, *kubeconfig, settings.guard_timeout, in_cluster
        )
        known = self.certificate, self.controller, self._reply, self._problems
        self._run(run_controller(installation, *known, self._on_crd, self._upstreams.use))

    def _run(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self.push_async_callback(asyncio.wait, [task])
        self.callback(task.cancel)  # Callbacks run in reverse, so this one comes first.
