"""Finding a cluster and its credentials as kubectl does."""

import os
import re
import ssl
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from convsvc.cluster.credentials import (
    Credential,
    ExecPlugin,
    Login,
    OwnCredentials,
    content_of,
    trusting,
)
from convsvc.cluster.errors import ClusterError
from convsvc.cluster.oidc import OidcProvider
from convsvc.cluster.proxies import proxy_for
from convsvc.kube.values import JsonObject
from convsvc.plugins.files import read_documents
from convsvc.text import one_line
from convsvc.tls.issue import CertificateError, Pair
from convsvc.tls.serving import load_pair

SECTIONS = {"clusters": "cluster", "contexts": "context", "users": "user"}
FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# Where `_from_files` notes the file and the name of an entry.
_ORIGIN = "convsvc/origin"


class Access:
    """How to reach and log in to one API server, from a kubeconfig's `cluster` and `user`."""

    def __init__(self, cluster: JsonObject, user: JsonObject, namespace: str) -> None:
        self.server: str = cluster["server"]
        self.server_name: str | None = cluster.get("tls-server-name")
        self.proxy: str | None = cluster.get("proxy-url") or proxy_for(self.server, os.environ)
        self.namespace = namespace
        self.headers = _impersonation(user)
        self._authorities = content_of(cluster, "certificate-authority")
        self._verify = cluster.get("insecure-skip-tls-verify") is not True
        # As with kubectl, no credential is sent without TLS.
        self.login = _login(user if self.server.startswith("https://") else {}, cluster)
        if self._authorities:
            self.tls(None)  # Raises now if they are damaged.

    def tls(self, pair: Pair | None) -> ssl.SSLContext:
        context = trusting(self._authorities, verify=self._verify)
        if pair:
            load_pair(context, pair)
        return context


def _login(user: JsonObject, cluster: JsonObject) -> Login:
    own = OwnCredentials(user)
    if "auth-provider" in user and not own.last.authorization:
        if (name := user["auth-provider"]["name"]) != "oidc":
            problem = f"kubectl no longer has the auth-provider {name!r}, and nor has convsvc"
            raise ClusterError(problem, fix="have your cloud's tool write the kubeconfig again")
        provider = OidcProvider(*user[_ORIGIN])

        async def with_own_certificate() -> Credential:
            return replace(await provider.fetch(), pair=(await own.fetch()).pair)

        return Login(with_own_certificate)
    if "exec" in user and not (own.last.authorization or own.last.pair):
        return Login(ExecPlugin(user["exec"], cluster).fetch)
    return Login(own.fetch)


def _impersonation(user: JsonObject) -> list[tuple[bytes, bytes]]:
    others = [("Uid", user["as-uid"])] if "as-uid" in user else []
    others += [("Group", group) for group in user.get("as-groups", [])]
    for key, values in user.get("as-user-extra", {}).items():
        others += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    if others and "as" not in user:
        raise ValueError("as-uid, as-groups and as-user-extra need a user to impersonate, in `as`")
    named = [("User", user["as"]), *others] if "as" in user else []
    return [(f"Impersonate-{name}".encode(), value.encode()) for name, value in named]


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
            return _from_pod()
    except CertificateError as error:
        raise ClusterError(f"cannot use the client certificate of {source}: {error}") from error
    except ssl.SSLError as error:
        raise ClusterError(f"cannot use {source}: its certificate-authority is not PEM") from error
    except (OSError, ValueError) as error:
        raise ClusterError(f"cannot use {source}: {one_line(str(error))}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise ClusterError(f"cannot use {source}: it is not a complete kubeconfig") from error
    problem = f"no kubeconfig at {', '.join(map(str, tried))}"
    raise ClusterError(problem, fix="pass --kubeconfig, or set KUBECONFIG")


def _from_pod() -> Access:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.getenv("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = {"server": server, "certificate-authority": SERVICE_ACCOUNT / "ca.crt"}
    namespace = (SERVICE_ACCOUNT / "namespace").read_text(encoding="utf-8").strip()
    return Access(cluster, {"tokenFile": SERVICE_ACCOUNT / "token"}, namespace)


def _from_files(files: list[Path], context: str | None) -> Access:
    # Of several files, the first to define a name wins, and paths are relative to their own file.
    named: dict[str, dict[str, JsonObject]] = {key: {} for key in SECTIONS.values()}
    for file in files:
        for document in read_documents(file)[:1]:
            context = context or document.get("current-context")
            for section, key in SECTIONS.items():
                for entry in document.get(section) or []:
                    # An empty field is unset.
                    given = {k: v for k, v in (entry.get(key) or {}).items() if v}
                    fields = _with_absolute_paths(given, file) | {_ORIGIN: (file, entry["name"])}
                    named[key].setdefault(entry["name"], fields)
    if context not in named["context"]:
        problem = f"it has no context {context!r}" if context else "it has no current context"
        raise ValueError(f"{problem}; --context can be: {', '.join(named['context']) or 'none'}")
    chosen = named["context"][context]
    for key in ("cluster", "user") if chosen.get("user") else ("cluster",):
        if (name := chosen.get(key)) not in named[key]:
            raise ValueError(f"the context {context!r} needs the {key} {name!r}, which it lacks")
    cluster = named["cluster"][chosen["cluster"]]
    user = named["user"][chosen["user"]] if chosen.get("user") else {}
    if not cluster.get("server"):
        raise ValueError(f"the cluster {chosen['cluster']!r} has no server")
    for key, value in (cluster | user).items():
        if value in ("DATA+OMITTED", "REDACTED"):
            raise ValueError(f"its {key} is left out, as by kubectl config view without --raw")
        if key.endswith("-data") and not re.fullmatch(r"[A-Za-z0-9+/=\s]*", value):
            raise ValueError(f"its {key} is not base64")
    if not str(cluster["server"]).startswith(("https://", "http://")):
        cluster["server"] = f"https://{cluster['server']}"
    return Access(cluster, user, chosen.get("namespace") or "default")


def _with_absolute_paths(entry: JsonObject, file: Path) -> JsonObject:
    folder = file.absolute().parent
    anchored = entry | {key: str(folder / entry[key]) for key in FILE_FIELDS if key in entry}
    if os.sep in (command := entry.get("exec", {}).get("command", "")):
        anchored["exec"] = {**entry["exec"], "command": str(folder / command)}
    return anchored
