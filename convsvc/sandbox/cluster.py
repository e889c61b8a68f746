"""Starting the sandbox's etcd and kube-apiserver, and using them through kubectl."""

import base64
import contextlib
import json
import os
import secrets
import socket
import ssl
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import httpx2

from convsvc.errors import ConvsvcError
from convsvc.kube.crd import Crd, webhook_conversion
from convsvc.kube.guard import configurations
from convsvc.kube.values import copy
from convsvc.sandbox import flags
from convsvc.sandbox.processes import ProcessGroup, wait_until
from convsvc.sandbox.tools import tool
from convsvc.tls.issue import new_ca

# The limit for a program's start, which takes a few seconds unless the machine is very busy.
_START_SECONDS = 180.0
_APPLY = ("apply", "--server-side", "--force-conflicts", "--field-manager=sandbox", "-f", "-")


class KubectlError(ConvsvcError, subprocess.CalledProcessError):
    """kubectl failed; the message is what it printed."""

    def __init__(self, result: subprocess.CompletedProcess[str]) -> None:
        printed = result.stdout, result.stderr
        subprocess.CalledProcessError.__init__(self, result.returncode, result.args, *printed)
        self.problem, self.fix = f"kubectl {' '.join(self.cmd[1:])}: {self.stderr.strip()}", None


class Sandbox:
    """An empty cluster with RBAC and no nodes, which lasts as long as the `with` block.

    It has its own `kubeconfig`, and never reads or writes the user's.
    """

    def __init__(self, *, api_server_args: Sequence[str] = ()) -> None:
        self._api_server_args = api_server_args
        self._token = secrets.token_urlsafe()
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        for name in ("etcd", "kube-apiserver", "kubectl"):
            tool(name)
        with contextlib.ExitStack() as stack:
            self._group = stack.enter_context(contextlib.closing(ProcessGroup()))
            holder = stack.enter_context(_reserve_port())
            self._port = holder.getsockname()[1]
            if sys.platform != "linux":
                holder.close()  # BSD may hand connections to a sharer that does not listen.
            self.folder: Path = self._group.folder
            self.url: str = f"https://127.0.0.1:{self._port}"
            (self.folder / flags.TOKENS).write_text(f"{self._token},admin,admin,system:masters\n")
            new_ca("service accounts", lifetime=1).write(self.folder)  # Only its key counts.
            self._start("etcd", flags.ETCD)
            # An API server that finds no etcd yet waits a whole second before it tries again.
            self._wait("etcd", lambda: any(self.folder.glob("etcd/member/wal")))
            self.start_api_server()
            self.kubeconfig: Path = self._write_kubeconfig("admin", self._token, "default")
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()
        self._running.clear()

    def kubectl(
        self, *args: str | Path, input: str | None = None, check: bool = True, timeout: float = 60
    ) -> subprocess.CompletedProcess[str]:
        """Run kubectl as the cluster's administrator."""
        result = subprocess.run(
            [str(tool("kubectl")), *map(str, args)],
            input=input or "",
            capture_output=True,
            encoding="utf-8",
            timeout=timeout,
            # kubectl keeps its cache and its preferences in HOME.
            env=_environment() | {"KUBECONFIG": str(self.kubeconfig), "HOME": str(self.folder)},
        )
        if check and result.returncode:
            raise KubectlError(result)
        return result

    def apply(self, *documents: Mapping[str, Any]) -> None:
        """Apply objects server-side. CRDs go first, and are served by the time this returns."""
        crds = [each for each in documents if each["kind"] == "CustomResourceDefinition"]
        self._apply(crds)
        for crd in crds:
            self._wait_until_served(Crd(dict(crd)))
        self._apply([each for each in documents if each["kind"] != "CustomResourceDefinition"])

    def guard(self, crds: Sequence[Mapping[str, Any]], url: str, ca_pem: bytes) -> None:
        """Send the CRDs' writes to the guard of the service at `url`, from when this returns."""
        names = [crd["metadata"]["name"] for crd in crds]
        guard = configurations(f"convsvc-{names[0]}", names, url, ca_pem)
        self.apply(*guard)
        # The API server takes up configurations in order, so wait for a later one that is visible.
        for kind in (each["kind"] for each in guard):
            marker = _refusing_webhook(kind, label := secrets.token_hex(8), url)
            self.apply(marker)
            probe = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": marker["metadata"]}
            create = partial(self.kubectl, "create", "--dry-run=server", "-f-", check=False)
            self._wait("the guard", lambda: "noSuchField" in create(input=json.dumps(probe)).stderr)  # noqa: B023
            self.kubectl("delete", kind, label)

    def add_service(self, namespace: str, name: str, port: int) -> str:
        """Make a Service, and its namespace if need be, and return its loopback address.

        The API server reaches whatever listens on that address and `port`.
        """
        if not self._get(f"/api/v1/namespaces/{namespace}"):
            self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        metadata = {"namespace": namespace, "name": name}
        # The API server picks one of a million addresses at random, so sandboxes do not collide.
        spec = {"ports": [{"name": "https", "port": port}]}
        service = {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}
        address = "--output=jsonpath={.spec.clusterIP}"
        return self.kubectl(*_APPLY, address, input=json.dumps(service)).stdout

    def kubeconfig_for(self, namespace: str, service_account: str) -> Path:
        """Return a kubeconfig with the rights of a ServiceAccount, which is made if need be."""
        if not self._get(f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}"):
            self.kubectl("create", "serviceaccount", service_account, "--namespace", namespace)
        create = "create", "token", service_account, "--namespace", namespace, "--duration=24h"
        token = self.kubectl(*create).stdout.strip()
        return self._write_kubeconfig(f"{namespace}.{service_account}", token, namespace)

    def start_api_server(self) -> None:
        """Start the API server, at the same address and with the same data as before."""
        arguments = [*flags.API_SERVER, f"--secure-port={self._port}", *self._api_server_args]
        self._start("kube-apiserver", arguments)
        probes = "/readyz", "/api/v1/namespaces/default"
        self._wait("kube-apiserver", lambda: all(map(self._get, probes)))

    def stop_api_server(self) -> None:
        """Kill the API server, as an outage would."""
        self._stop("kube-apiserver")

    def start_controller_manager(self, *controllers: str) -> None:
        """Start the controllers that delete namespaces, collect garbage and aggregate roles.

        Name any others that you need, such as "deployment". A second call replaces the first.
        """
        self._stop("kube-controller-manager")
        names = ",".join([*flags.CONTROLLERS, *controllers])
        arguments = [f"--kubeconfig={self.kubeconfig}", f"--controllers={names}"]
        self._start("kube-controller-manager", [*flags.CONTROLLER_MANAGER, *arguments])
        view = "/apis/rbac.authorization.k8s.io/v1/clusterroles/view"
        self._wait("kube-controller-manager", lambda: b'"verbs"' in self._get(view))

    def log(self, program: str = "kube-apiserver") -> str:
        """Return what etcd, kube-apiserver or kube-controller-manager has logged."""
        return self._group.log(program)

    def _start(self, program: str, arguments: Sequence[str]) -> None:
        if program in self._running:
            return
        path = tool(program)
        try:
            self._running[program] = self._group.start(program, [path, *arguments], _environment())
        except OSError as error:
            raise ConvsvcError(f"cannot run {path}: {error.strerror}") from error

    def _stop(self, program: str) -> None:
        if process := self._running.pop(program, None):
            process.kill()
            process.wait()

    def _wait(self, what: str, ready: Callable[[], object]) -> None:
        def ready_or_failed() -> object:
            for program, process in self._running.items():
                if process.poll() is not None:
                    last = self.log(program).strip().rpartition("\n")[2]
                    raise ConvsvcError(f"{program} exited with status {process.returncode}: {last}")
            return ready()

        if not wait_until(ready_or_failed, _START_SECONDS):
            raise ConvsvcError(f"{what} was not ready after {_START_SECONDS:.0f} s")

    def _apply(self, documents: Sequence[Mapping[str, Any]]) -> None:
        if documents:
            items = {"apiVersion": "v1", "kind": "List", "items": documents}
            self.kubectl(*_APPLY, input=json.dumps(items), timeout=_START_SECONDS)

    def _wait_until_served(self, crd: Crd) -> None:
        """Wait for discovery, which kubectl relies on and which follows `Established`."""
        paths, plural = [f"/apis/{crd.group}/{v}" for v in crd.served], f'"{crd.plural}"'.encode()
        self._wait(f"CRD {crd.name}", lambda: all(plural in self._get(path) for path in paths))

    def _get(self, path: str) -> bytes:
        """Return the body of a successful GET, or no bytes after any failure."""
        headers = {"Authorization": f"Bearer {self._token}"}
        try:
            trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            trust.load_verify_locations(self.folder / flags.CERTIFICATE)
            with httpx2.Client(verify=trust, trust_env=False, timeout=_START_SECONDS) as client:
                response = client.get(self.url + path, headers=headers)
        except (OSError, httpx2.HTTPError):
            return b""
        return response.content if response.is_success else b""

    def _write_kubeconfig(self, user: str, token: str, namespace: str) -> Path:
        authority = base64.b64encode((self.folder / flags.CERTIFICATE).read_bytes()).decode()
        cluster = {"server": self.url, "certificate-authority-data": authority}
        context = {"cluster": "sandbox", "user": user, "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": context}],
            "current-context": "sandbox",
        }
        path = self.folder / f"{user}.kubeconfig"
        path.touch(mode=0o600)
        path.write_text(json.dumps(config))
        return path


def with_webhook(crd: Mapping[str, Any], url: str, ca_pem: str | bytes) -> dict[str, Any]:
    """Return a copy of `crd` whose conversions go to `url`."""
    pem = ca_pem.encode() if isinstance(ca_pem, str) else ca_pem
    return dict(copy({**crd, "spec": {**crd["spec"], "conversion": webhook_conversion(url, pem)}}))


def _refusing_webhook(kind: str, label: str, url: str) -> dict[str, Any]:
    """Return a configuration that fails a create of anything with that label, without a call."""
    webhook = {
        "name": f"{label}.sandbox.convsvc.internal",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": url},
        "matchConditions": [{"name": "fails", "expression": "object.noSuchField == 1"}],
        "objectSelector": {"matchLabels": {label: ""}},
        "rules": [{key: ["*"] for key in ("apiGroups", "apiVersions", "operations", "resources")}],
        "sideEffects": "None",
    }
    metadata = {"name": label, "labels": {label: ""}}
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind}
    return {**header, "metadata": metadata, "webhooks": [webhook]}


def _reserve_port() -> socket.socket:
    """Hold a free port that only a listener which asks to share it can take."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    # Allow sharing only after binding, or the system could pick another sandbox's port.
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return holder


def _environment() -> dict[str, str]:
    """Leave out the user's proxy, and their ETCD_* and KUBERNETES_* settings."""
    # Collecting garbage less often saves an API server a quarter of the CPU time of its start.
    settings = {"ETCD_UNSUPPORTED_ARCH": "arm64", "GOGC": "400"}
    return {"PATH": os.environ.get("PATH", os.defpath), **settings}
