"""The credentials of a kubeconfig's user: its own tokens and certificates, or a plugin's."""

import asyncio
import base64
import json
import math
import os
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import httpx2

from convsvc.cluster.errors import LOG_IN_AGAIN, ClusterError
from convsvc.kube.values import JsonObject
from convsvc.text import one_line
from convsvc.tls.issue import CertificateError, Pair

# Seconds for a plugin that has no terminal: long enough for a login in a browser.
PLUGIN_TIMEOUT = 120.0
# Seconds between reads of a token's or a certificate's file, as client-go has for a token.
REREAD_SECONDS = 50.0
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"
_TOLD_TO_PLUGINS = (
    "server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression"
)  # fmt: skip


@dataclass(frozen=True, repr=False)
class Credential:
    # The value of the Authorization header.
    authorization: str = ""
    pair: Pair | None = None
    # In seconds since the epoch.
    expires: float = math.inf

    def __post_init__(self) -> None:
        # The HTTP library's own error would show the token.
        if not (self.authorization.isascii() and self.authorization.isprintable()):
            raise ValueError("the token has a character that an HTTP header cannot hold")


class Login:
    """Keeps a credential until it expires or the API server refuses it."""

    def __init__(self, fetch: Callable[[], Awaitable[Credential]]) -> None:
        self._fetch = fetch
        self._held: Credential | None = None
        self._lock = asyncio.Lock()

    async def credential(self, refused: Credential | None = None) -> Credential:
        """Return a valid credential, fetching one once however many calls wait."""
        async with self._lock:
            if self._held is None or self._held is refused or self._held.expires <= time.time():
                self._held = await self._fetch()
            return self._held


def content_of(entry: JsonObject, field: str) -> bytes:
    """Return what a kubeconfig gives as FIELD-data, or else in the file that FIELD names."""
    if f"{field}-data" in entry:
        return base64.b64decode(entry[f"{field}-data"])
    return Path(entry[field]).read_bytes() if field in entry else b""


def trusting(authorities: bytes, *, verify: bool = True) -> ssl.SSLContext:
    """Return a context that trusts these CAs as Go would, or the system's if there are none."""
    if authorities:
        context = ssl.create_default_context(cadata=authorities.decode("ascii", "ignore"))
    else:
        context = httpx2.create_ssl_context(verify=verify)
    # Go trusts an intermediate CA without its root, and asks for no extensions that old CAs lack.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


class OwnCredentials:
    """A user's token, password and certificate. Their files may be replaced while we run."""

    def __init__(self, user: JsonObject) -> None:
        self._user = user
        self.last = self._read()

    async def fetch(self) -> Credential:
        # A file that is being replaced is read again at the next call.
        with suppress(OSError, ValueError, CertificateError):
            self.last = self._read()
        return self.last

    def _read(self) -> Credential:
        user, authorization = self._user, ""
        token = user.get("token", "")
        if "tokenFile" in user and (not token or os.access(user["tokenFile"], os.R_OK)):
            token = Path(user["tokenFile"]).read_text(encoding="utf-8")
        if token.strip():
            authorization = f"Bearer {token.strip()}"
        elif "tokenFile" in user:
            raise ValueError(f"the token file {user['tokenFile']} is empty")
        elif "username" in user:
            both = f"{user['username']}:{user.get('password', '')}"
            authorization = f"Basic {base64.b64encode(both.encode()).decode()}"
        certificate = content_of(user, "client-certificate")
        pair = Pair.parse(certificate, content_of(user, "client-key")) if certificate else None
        return Credential(authorization, pair, time.time() + REREAD_SECONDS)


class ExecPlugin:
    """A program that prints an ExecCredential."""

    def __init__(self, plugin: JsonObject, cluster: JsonObject) -> None:
        self._command = [plugin["command"], *(plugin.get("args") or [])]
        self._name = f"the login plugin {plugin['command']}"
        self._hint = plugin.get("installHint") or ""
        self._mode = plugin.get("interactiveMode") or "IfAvailable"
        self._interactive = self._mode != "Never" and os.isatty(0)
        spec: JsonObject = {"interactive": self._interactive}
        if plugin.get("provideClusterInfo"):
            spec["cluster"] = _cluster_info(cluster)
        info = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
        self._env = {each["name"]: each.get("value") or "" for each in plugin.get("env") or []}
        self._env["KUBERNETES_EXEC_INFO"] = json.dumps(info)

    async def fetch(self) -> Credential:
        output = await self._run()
        try:
            status = json.loads(output)["status"]
            pair = None
            if status.get("clientCertificateData") or not status["token"]:
                parts = status["clientCertificateData"].encode(), status["clientKeyData"].encode()
                pair = Pair.parse(*parts)
            until = status.get("expirationTimestamp")
            expires = datetime.fromisoformat(until).timestamp() if until else math.inf
            token = (status.get("token") or "").strip()
            return Credential(token and f"Bearer {token}", pair, expires)
        except (ValueError, KeyError, TypeError, AttributeError, CertificateError):
            raise ClusterError(f"{self._name} gave no credential") from None

    async def _run(self) -> bytes:
        if self._mode == "Always" and not self._interactive:
            problem = f"{self._name} has interactiveMode: Always, and standard input is no terminal"
            raise ClusterError(problem, fix="run this from a terminal")
        try:
            # Standard error is not captured, since a plugin tells the user there how to log in.
            process = await asyncio.create_subprocess_exec(
                *self._command,
                env=os.environ | self._env,
                stdin=None if self._interactive else asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
            )
        except OSError as error:
            problem = f"cannot run {self._name}: {error.strerror}. {self._hint}"
            raise ClusterError(one_line(problem)) from error
        try:
            async with asyncio.timeout(None if self._interactive else PLUGIN_TIMEOUT):
                output, _ = await process.communicate()
        except TimeoutError:
            raise ClusterError(f"{self._name} did not finish") from None
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode:
            raise ClusterError(f"{self._name} failed", fix=LOG_IN_AGAIN)
        return output


def _cluster_info(cluster: JsonObject) -> JsonObject:
    info = {field: cluster[field] for field in _TOLD_TO_PLUGINS if field in cluster}
    if authorities := content_of(cluster, "certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(authorities).decode()
    extensions = {each["name"]: each.get("extension") for each in cluster.get("extensions", [])}
    return info | {"config": extensions.get(_PLUGIN_EXTENSION)}
