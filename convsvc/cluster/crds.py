"""Finding CRDs, and reading where their conversion goes."""

import base64
import difflib
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from convsvc.cluster.errors import ApiError, NoSuchCrd
from convsvc.errors import UsageError
from convsvc.kube.values import JsonObject

if TYPE_CHECKING:
    from convsvc.cluster.client import Cluster

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
# A CRD can be a megabyte, so a page of 500 could pass a call's time limit.
CRDS_PER_PAGE = 50


@dataclass(frozen=True)
class ServiceRef:
    """A Service in front of a webhook."""

    namespace: str
    name: str
    port: int = 443
    path: str = "/convert"

    @classmethod
    def parse(cls, text: str) -> "ServiceRef":
        """Read `NS/NAME[:PORT]`."""
        match = re.fullmatch(rf"({LABEL})/({LABEL})(?::([0-9]{{1,5}}))?", text)
        if not match or not 0 < int(match[3] or 443) < 65536:
            raise UsageError(f"--service is NS/NAME[:PORT], such as convsvc/convsvc, not {text!r}")
        return cls(match[1], match[2], int(match[3] or 443))

    @property
    def host(self) -> str:
        """The name that the API server expects in the certificate."""
        return f"{self.name}.{self.namespace}.svc"

    @property
    def api_path(self) -> str:
        """The path of the Service object."""
        return f"/api/v1/namespaces/{self.namespace}/services/{self.name}"

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}:{self.port}"


Target = ServiceRef | str
"""Where a CRD's conversion goes: a Service, or a URL."""


def parse_url(url: str) -> str:
    """Hold a URL to the API server's rules, and give a bare host our path."""
    problem = UsageError("--url is https://HOST[:PORT]/convert, with no user, query or fragment")
    try:
        parts = urlsplit(url)
        valid = parts.scheme == "https" and parts.hostname and parts.port != 0
    except ValueError:
        raise problem from None
    if not valid or "@" in parts.netloc or parts.query or parts.fragment:
        raise problem
    return url if parts.path.strip("/") else f"https://{parts.netloc}/convert"


def crd_path(name: str) -> str:
    """Return the path of the CRD with this full name."""
    return f"{CRDS}/{quote(name, safe='')}"


def objects_path(
    crd: JsonObject, version: str, namespace: str | None = None, name: str | None = None
) -> str:
    """Return the path of one object or a collection. A cluster-scoped CRD ignores `namespace`."""
    spec = crd["spec"]
    scope = ["namespaces", namespace] if namespace and spec["scope"] == "Namespaced" else []
    parts = [spec["group"], version, *scope, spec["names"]["plural"], *([name] if name else [])]
    return "/apis/" + "/".join(quote(part, safe="") for part in parts)


def client_config(crd: JsonObject) -> JsonObject:
    """Return the CRD's `clientConfig`, which is empty unless it uses a webhook."""
    webhook = (crd["spec"].get("conversion") or {}).get("webhook") or {}
    return webhook.get("clientConfig") or {}


def webhook_target(crd: JsonObject) -> Target | None:
    """Return where the CRD's conversion goes, if it uses a webhook."""
    config = client_config(crd)
    if to := config.get("service"):
        return ServiceRef(to["namespace"], to["name"], to.get("port", 443), to.get("path", "/"))
    return config.get("url")


def points_at(crd: JsonObject, target: Target) -> bool:
    """Tell whether the CRD uses this URL, or this Service at any port and path."""
    present = webhook_target(crd)
    if isinstance(present, ServiceRef) and isinstance(target, ServiceRef):
        return present.host == target.host
    return present == target


def ca_bundle(crd: JsonObject) -> bytes:
    """Return the CRD's `caBundle` as PEM."""
    return base64.b64decode(client_config(crd).get("caBundle") or "")


def is_established(crd: JsonObject) -> bool:
    """Tell whether the API server has accepted the CRD and serves it."""
    conditions = crd.get("status", {}).get("conditions") or []
    return any(each["type"] == "Established" and each["status"] == "True" for each in conditions)


async def list_crds(cluster: "Cluster") -> list[JsonObject]:
    """Return every CRD, with the `apiVersion` and `kind` that a list leaves out of its items."""
    header = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return [header | crd for crd in await cluster.items(CRDS, limit=CRDS_PER_PAGE)]


async def find_crd(cluster: "Cluster", name: str) -> JsonObject:
    """Find a CRD as kubectl names it: by plural, singular, kind or short name, and any group."""
    wanted = re.sub(r"^(crds?|customresourcedefinitions?)(\.[a-z0-9.]+)?/", "", name.lower())
    # The full name needs no right to list.
    if "." in wanted.strip(".") and (crd := await cluster.find(crd_path(wanted))):
        return crd
    try:
        crds = await list_crds(cluster)
    except ApiError as error:
        if error.status != 403:
            raise
        raise NoSuchCrd(
            f"no CRD has the full name {name!r} (plural.group), "
            f"and looking for other names needs the right to list {error.resource}"
        ) from error
    return select_crd(crds, wanted)


def select_crd(crds: list[JsonObject], name: str) -> JsonObject:
    """Pick the one of `crds` that `name` means."""
    resource, _, qualifier = name.lower().partition(".")
    named = [crd for crd in crds if resource in _names(crd)]
    exact = [crd for crd in named if qualifier in _qualifiers(crd)]
    # kubectl also takes the start of a group.
    found = exact or [crd for crd in named if crd["spec"]["group"].startswith(qualifier)]
    if len(found) == 1:
        return found[0]
    if found:
        choices = ", ".join(sorted(crd["metadata"]["name"] for crd in found))
        raise UsageError(f"{name!r} could be {choices}. Fix: give the full name.")
    known = {each: crd["metadata"]["name"] for crd in crds for each in _names(crd)}
    close = difflib.get_close_matches(resource, known, n=1)
    hint = f"; did you mean {known[close[0]]}?" if close else ""
    raise NoSuchCrd(f"this cluster has no CRD {name!r}{hint}")


def _names(crd: JsonObject) -> set[str]:
    names = crd["spec"]["names"]
    kind = names["kind"].lower()
    return {names["plural"], names.get("singular") or kind, kind, *names.get("shortNames", [])}


def _qualifiers(crd: JsonObject) -> set[str]:
    group = crd["spec"]["group"]
    return {group, *(f"{version['name']}.{group}" for version in crd["spec"]["versions"])}
