"""Finding a cluster and its credentials as kubectl does."""

import asyncio
import json
import os
import re
import ssl
from collections.abc import AsyncGenerator
from pathlib import Path

import httpx2
import msgspec
from lightkube import ConfigError, KubeConfig
from lightkube.config import models
from lightkube.config.client_adapter import user_auth, verify_cluster

from convsvc.cluster.errors import LOG_IN_AGAIN, ClusterError
from convsvc.kube.values import JsonObject
from convsvc.plugins.files import read_documents
from convsvc.text import one_line
from convsvc.tls.issue import Pair
from convsvc.tls.serving import load_pair

SECTIONS = {"clusters": "cluster", "contexts": "context", "users": "user"}
FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
# Seconds: long enough for a login in a browser.
PLUGIN_TIMEOUT = 120.0


class Access:
    """How to reach and log in to one API server, from a kubeconfig's `cluster` and `user`."""

    def __init__(self, cluster: JsonObject, user: JsonObject, namespace: str) -> None:
        self.server: str = cluster["server"]
        self.server_name: str | None = cluster.get("tls-server-name")
        self.proxy: str | None = cluster.get("proxy-url")
        self.namespace = namespace
        login, plugin = msgspec.convert(user, models.User), user.get("exec")
        self.tls = verify_cluster(msgspec.convert(cluster, models.Cluster), login, Path)
        # Python 3.13 asks for extensions that many clusters' CAs lack, and kubectl does not need.
        self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self.auth = PluginAuth(plugin, cluster, self.tls) if plugin else user_auth(login)
        self.headers = [("Impersonate-User", user["as"])] if user.get("as") else []
        self.headers += [("Impersonate-Group", group) for group in user.get("as-groups") or []]


def find_access(kubeconfig: Path | None, context: str | None) -> Access:
    """Use the given file, else `KUBECONFIG`, else `~/.kube/config`, else the pod's own account."""
    listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    tried = [kubeconfig] if kubeconfig else listed or [Path("~/.kube/config")]
    # Path.expanduser would raise for a container's numeric user, who has no home.
    files = [Path(path) for path in map(os.path.expanduser, tried) if os.access(path, os.F_OK)]
    source = ", ".join(map(str, files)) or "the pod's service account"
    try:
        if files:
            return _from_files(files, context)
        if kubeconfig is None and "KUBERNETES_SERVICE_HOST" in os.environ:
            pod = KubeConfig.from_service_account().get()
            assert pod is not None
            cluster, user = msgspec.to_builtins([pod.cluster, pod.user])
            return Access(cluster, user, pod.namespace)
    except (ConfigError, OSError, ValueError, msgspec.ValidationError) as error:
        raise ClusterError(f"cannot use {source}: {one_line(str(error))}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise ClusterError(f"cannot use {source}: it is not a complete kubeconfig") from error
    problem = f"no kubeconfig at {', '.join(map(str, tried))}"
    raise ClusterError(problem, fix="pass --kubeconfig, or set KUBECONFIG")


def _from_files(files: list[Path], context: str | None) -> Access:
    # Of several files, the first to define a name wins, and paths are relative to their own file.
    named: dict[str, dict[str, JsonObject]] = {key: {} for key in SECTIONS.values()}
    for file in files:
        for document in read_documents(file)[:1]:
            context = context or document.get("current-context")
            for section, key in SECTIONS.items():
                for entry in document.get(section) or []:
                    fields = _with_absolute_paths(entry.get(key) or {}, file)
                    named[key].setdefault(entry["name"], fields)
    if context not in named["context"]:
        problem = f"it has no context {context!r}" if context else "it has no current context"
        raise ConfigError(f"{problem}; --context can be: {', '.join(named['context']) or 'none'}")
    chosen = named["context"][context]
    for key in ("cluster", "user") if chosen.get("user") else ("cluster",):
        if (name := chosen.get(key)) not in named[key]:
            raise ConfigError(f"the context {context!r} needs the {key} {name!r}, which it lacks")
    cluster = named["cluster"][chosen["cluster"]]
    user = named["user"][chosen["user"]] if chosen.get("user") else {}
    if not cluster.get("server"):
        raise ConfigError(f"the cluster {chosen['cluster']!r} has no server")
    for key, value in (cluster | user).items():
        if value in ("DATA+OMITTED", "REDACTED"):
            raise ConfigError(f"its {key} is left out, as by kubectl config view without --raw")
        if key.endswith("-data") and not re.fullmatch(r"[A-Za-z0-9+/=\s]*", value or ""):
            raise ConfigError(f"its {key} is not base64")
    if not str(cluster["server"]).startswith(("https://", "http://")):
        cluster["server"] = f"https://{cluster['server']}"
    return Access(cluster, user, chosen.get("namespace") or "default")


def _with_absolute_paths(entry: JsonObject, file: Path) -> JsonObject:
    folder = file.absolute().parent
    anchored = entry | {key: str(folder / entry[key]) for key in FILE_FIELDS if entry.get(key)}
    if os.sep in (command := (entry.get("exec") or {}).get("command", "")):
        anchored["exec"] = {**entry["exec"], "command": str(folder / command)}
    return anchored


class PluginAuth(httpx2.Auth):
    """Logs in with an exec plugin. lightkube's class for it lacks v1 and client certificates."""

    def __init__(self, plugin: JsonObject, cluster: JsonObject, tls: ssl.SSLContext) -> None:
        spec: JsonObject = {"interactive": False}
        if plugin.get("provideClusterInfo"):
            spec["cluster"] = cluster
        info = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
        self._command = [plugin["command"], *(plugin.get("args") or [])]
        self._env = {each["name"]: each["value"] for each in plugin.get("env") or []}
        self._env["KUBERNETES_EXEC_INFO"] = json.dumps(info)
        self._hint = plugin.get("installHint") or ""
        self._tls = tls
        self._headers: dict[str, str] | None = None
        self._lock = asyncio.Lock()

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        """Send the request, and once more with a new login if the old one has expired."""
        used = await self.log_in()
        request.headers.update(used)
        if (yield request).status_code == 401:
            request.headers.update(await self.log_in(expired=used))
            yield request

    async def log_in(self, expired: dict[str, str] | None = None) -> dict[str, str]:
        """Return the headers to send, running the plugin once however many calls wait."""
        async with self._lock:
            if self._headers is None or self._headers is expired:
                self._headers = self._accept(await self._run())
            return self._headers

    async def _run(self) -> bytes:
        name = self._command[0]
        try:
            # Standard error is not captured, since a plugin tells the user there how to log in.
            process = await asyncio.create_subprocess_exec(
                *self._command,
                env=os.environ | self._env,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
            )
        except OSError as error:
            problem = f"cannot run the login plugin {name}: {error.strerror}. {self._hint}"
            raise ClusterError(one_line(problem)) from error
        try:
            output, _ = await asyncio.wait_for(process.communicate(), PLUGIN_TIMEOUT)
        except TimeoutError:
            raise ClusterError(f"the login plugin {name} did not finish") from None
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode:
            raise ClusterError(f"the login plugin {name} failed", fix=LOG_IN_AGAIN)
        return output

    def _accept(self, output: bytes) -> dict[str, str]:
        try:
            status = json.loads(output)["status"]
            if status.get("clientCertificateData"):
                parts = status["clientCertificateData"].encode(), status["clientKeyData"].encode()
                load_pair(self._tls, Pair.parse(*parts))
                if not status.get("token"):
                    return {}
            return {"Authorization": f"Bearer {status['token']}"}
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ClusterError(f"the login plugin {self._command[0]} gave no credential") from None
