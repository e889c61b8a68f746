"""A CustomResourceDefinition, parsed once, and the patches that change one."""

import base64
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self, TypeAlias
from urllib.parse import quote

from convsvc.errors import DefinitionError, UsageError
from convsvc.kube.schema import ANY, Schema
from convsvc.kube.values import Json, JsonObject, value_at

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
CRD_HEADER = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
INJECT_FROM = "cert-manager.io/inject-ca-from"
_VERSION = re.compile(r"v(\d+)(?:(alpha|beta)(\d+))?")
_STAGES = ("alpha", "beta", None)
# Each asks cert-manager or OpenShift to write the CRD's caBundle.
_INJECTORS = (
    INJECT_FROM,
    "cert-manager.io/inject-ca-from-secret",
    "cert-manager.io/inject-apiserver-ca",
    "service.beta.openshift.io/inject-cabundle",
)


@dataclass(frozen=True)
class ServiceRef:
    """A Service in front of a webhook."""

    namespace: str
    name: str
    port: int = 443
    path: str = "/convert"

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(rf"({DNS_LABEL})/({DNS_LABEL})(?::([0-9]{{1,5}}))?", text)
        if not match or not 0 < int(match[3] or 443) < 65536:
            raise UsageError(f"--service is NS/NAME[:PORT], such as convsvc/convsvc, not {text!r}")
        return cls(match[1], match[2], int(match[3] or 443))

    @property
    def host(self) -> str:
        """The name that the API server expects in the certificate."""
        return f"{self.name}.{self.namespace}.svc"

    @property
    def api_path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/services/{self.name}"

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}:{self.port}"


# Where a CRD's conversions go: a Service, or a URL.
WebhookTarget: TypeAlias = ServiceRef | str


class Crd:
    """A CRD from a file or a cluster. What a hand-written one leaves out is empty here."""

    def __init__(self, document: JsonObject) -> None:
        """Read a CRD that an API server has accepted, without walking its schemas to check them."""
        versions = {version["name"]: version for version in document["spec"]["versions"]}
        storage = [name for name, version in versions.items() if version.get("storage") is True]
        if len(storage) != 1:
            raise DefinitionError("exactly one version of the CRD must have storage: true")
        self.document: JsonObject = CRD_HEADER | document  # The items of a list lack the header.
        self.name: str = _need(document, "metadata.name", str)
        self.group: str = _need(document, "spec.group", str)
        self.kind: str = _need(document, "spec.names.kind", str)
        self.plural: str = _get(document, "spec.names.plural", "")
        self.singular: str = _get(document, "spec.names.singular", "")
        self.short_names: list[str] = _get(document, "spec.names.shortNames", [])
        self.namespaced: bool = _get(document, "spec.scope", "") == "Namespaced"
        # False for a CRD from before structural schemas.
        self.prunes = not _get(document, "spec.preserveUnknownFields", False)
        self.conversion: JsonObject = _get(document, "spec.conversion", {})
        self.webhook = target_of(self.conversion)
        self.annotations: dict[str, str] = _get(document, "metadata.annotations", {})
        self.labels: dict[str, str] = _get(document, "metadata.labels", {})
        self.owner_references: list[JsonObject] = _get(document, "metadata.ownerReferences", [])
        # The annotations that ask another controller to write the caBundle.
        notes = self.annotations.items()
        self.injectors = {k: v for k, v in notes if k in _INJECTORS and v != "false"}

        self.storage: str = storage[0]
        self.served: tuple[str, ...] = tuple(v for v in versions if versions[v].get("served"))
        # The versions in which objects may be stored.
        self.stored: tuple[str, ...] = tuple(_get(document, "status.storedVersions", []) or storage)
        self.subresources = {v: list(_get(versions[v], "subresources", {})) for v in versions}
        # By version, for served and unserved versions alike.
        self.schemas: dict[str, Schema] = {
            name: Schema(_get(version, "schema.openAPIV3Schema", {**ANY.raw}), root=True)
            for name, version in versions.items()
        }

        self.uid: str = _get(document, "metadata.uid", "")
        self.generation: int = _get(document, "metadata.generation", 0)
        self.resource_version: str = _get(document, "metadata.resourceVersion", "")
        self.created: str = _get(document, "metadata.creationTimestamp", "")
        self.managed_fields: list[JsonObject] = _get(document, "metadata.managedFields", [])
        # Whether the API server has accepted the CRD and serves it, and if not, its reasons.
        conditions = [c for c in _get(document, "status.conditions", []) if isinstance(c, dict)]
        holding = [c.get("type") for c in conditions if c.get("status") == "True"]
        self.established = "Established" in holding
        self.objections = [c.get("message", "") for c in conditions if c.get("status") == "False"]

    @classmethod
    def parse(cls, document: JsonObject) -> Self:
        """Read an `apiextensions.k8s.io/v1` CRD from a file, and refuse one that is malformed."""
        if document.get("apiVersion") == "apiextensions.k8s.io/v1beta1":
            raise DefinitionError("the CRD is apiextensions.k8s.io/v1beta1; use the v1 form")
        for version in _need(document, "spec.versions", list):
            where = f"version {_need(version, 'name', str, 'each of spec.versions')}"
            _check_shape(_need(version, "schema.openAPIV3Schema", dict, where), where)
        return cls(document)

    @cached_property
    def ca_bundle(self) -> bytes:
        """As PEM. It is read on first use, since a CRD in a file may hold a placeholder."""
        return ca_bundle_of(self.conversion)

    @property
    def unconverted(self) -> bool:
        """Whether several versions are served or stored, with no webhook between them."""
        return self.webhook is None and len({*self.served, *self.stored}) > 1

    def points_at(self, target: WebhookTarget) -> bool:
        return same_webhook(self.webhook, target)

    def objects_path(self, version: str, namespace: str | None = None, name: str = "") -> str:
        """Return the URL path of an object or a list. A cluster-scoped kind ignores `namespace`."""
        scope = ["namespaces", namespace] if namespace and self.namespaced else []
        parts = filter(None, [self.group, version, *scope, self.plural, name])
        return "/apis/" + "/".join(quote(part, safe="") for part in parts)

    def path_of(self, obj: JsonObject, version: str) -> str:
        return self.objects_path(version, obj["metadata"].get("namespace"), obj["metadata"]["name"])

    def patch(
        self,
        *,
        conversion: JsonObject | None = None,
        annotations: Mapping[str, str | None] | None = None,
        served: Mapping[str, bool] | None = None,
        storage: str | None = None,
        stored: tuple[str, ...] | None = None,
    ) -> list[JsonObject]:
        """Return the JSON patch for those changes that make a difference to this CRD.

        An annotation of None is removed. The patch is right only for the CRD as it was read.
        """
        wanted: JsonObject = {}
        if conversion not in (None, self.conversion):
            wanted["/spec/conversion"] = conversion
        merged = {**self.annotations, **(annotations or {})}
        if (kept := {k: v for k, v in merged.items() if v is not None}) != self.annotations:
            wanted["/metadata/annotations"] = kept
        for index, name in enumerate(self.schemas):
            if served and name in served and served[name] != (name in self.served):
                wanted[f"/spec/versions/{index}/served"] = served[name]
            if storage and (name == storage) != (name == self.storage):
                wanted[f"/spec/versions/{index}/storage"] = name == storage
        if stored not in (None, self.stored):
            wanted["/status/storedVersions"] = stored
        return [{"op": "add", "path": path, "value": value} for path, value in wanted.items()]

    def portable(self, *, descriptions: bool) -> JsonObject:
        """Return the document without what belongs to one cluster: status, webhook and metadata."""
        spec = {name: part for name, part in self.document["spec"].items() if name != "conversion"}
        if not descriptions:
            spec["versions"] = [
                {**version, "schema": {"openAPIV3Schema": schema.without_descriptions().raw}}
                for version, schema in zip(spec["versions"], self.schemas.values(), strict=True)
            ]
        metadata: JsonObject = {"name": self.name}
        # The API server requires this annotation on CRDs in Kubernetes' own groups.
        key = "api-approved.kubernetes.io"
        if approval := self.annotations.get(key):
            metadata["annotations"] = {key: approval}
        return {**CRD_HEADER, "metadata": metadata, "spec": spec}


def version_of(obj: JsonObject) -> str:
    """Return the version, without its group, of an object or of a `managedFields` entry."""
    return str(obj.get("apiVersion", "")).rpartition("/")[2]


def oldest_first(versions: list[str]) -> list[str]:
    """Sort by age. Kubernetes' own order, by preference, would put v2alpha1 before v1."""
    matches = filter(None, map(_VERSION.fullmatch, versions))
    ages = {m[0]: (int(m[1]), _STAGES.index(m[2]), int(m[3] or 0)) for m in matches}
    return sorted(versions, key=ages.__getitem__) if len(ages) == len(versions) else versions


def name_of(obj: JsonObject) -> str:
    return "/".join(filter(None, (obj["metadata"].get("namespace"), obj["metadata"]["name"])))


def crd_path(name: str) -> str:
    return f"{CRDS}/{quote(name, safe='')}"


def target_of(conversion: JsonObject) -> WebhookTarget | None:
    """Return the webhook of a `spec.conversion`, if it has one."""
    if to := _get(conversion, "webhook.clientConfig.service", {}):
        namespace, name = to.get("namespace", ""), to.get("name", "")
        return ServiceRef(namespace, name, to.get("port", 443), to.get("path", "/"))
    return _get(conversion, "webhook.clientConfig.url", "") or None


def same_webhook(one: WebhookTarget | None, other: WebhookTarget) -> bool:
    """Tell whether two targets are one URL, or one Service at any port and path."""
    if isinstance(one, ServiceRef) and isinstance(other, ServiceRef):
        return one.host == other.host
    return one == other


def ca_bundle_of(conversion: JsonObject) -> bytes:
    """Return the `caBundle` of a `spec.conversion`, as PEM."""
    return base64.b64decode(_get(conversion, "webhook.clientConfig.caBundle", ""))


def review_version(conversion: JsonObject) -> str:
    """Return the apiVersion of the reviews that the API server sends, or no text."""
    offered = _get(conversion, "webhook.conversionReviewVersions", [])
    return next((f"apiextensions.k8s.io/{v}" for v in offered if v in ("v1", "v1beta1")), "")


def webhook_conversion(target: WebhookTarget, bundle: bytes, old: Json = None) -> JsonObject:
    """Return the `spec.conversion` that sends conversions to `target`.

    The review versions of the `old` one stay if convsvc speaks one, so that they keep their owner.
    """
    config: JsonObject = {"url": target} if isinstance(target, str) else {"service": asdict(target)}
    if bundle:
        config["caBundle"] = base64.b64encode(bundle).decode()
    offered = _get(old, "webhook.conversionReviewVersions", [])
    versions = offered if {"v1", "v1beta1"} & set(offered) else ["v1"]
    webhook = {"conversionReviewVersions": versions, "clientConfig": config}
    return {"strategy": "Webhook", "webhook": webhook}


def _get(node: Json, path: str, default: Json) -> Json:
    """Return the value at a dotted path if it has the type of `default`, and else `default`."""
    value = value_at(node, tuple(path.split(".")))
    return value if isinstance(value, type(default)) else default


def _need(node: Json, path: str, kind: type, owner: str = "the CRD") -> Json:
    value = value_at(node, tuple(path.split(".")))
    if not isinstance(value, kind):
        raise DefinitionError(f"{owner} needs {path}")
    return value


def _check_shape(schema: Json, where: str) -> None:
    """Refuse a schema that `Schema` could not walk."""
    if not isinstance(schema, dict):
        raise DefinitionError(f"the schema of {where} is not an object")
    for member, kind in (("type", str), ("properties", dict), ("required", list), ("enum", list)):
        if not isinstance(schema.get(member, kind()), kind):
            raise DefinitionError(f"the schema of {where} has a malformed '{member}'")
    for name, child in schema.get("properties", {}).items():
        _check_shape(child, f"{where}, {name}")
    if "items" in schema:
        _check_shape(schema["items"], f"{where}, items")
    if not isinstance(schema.get("additionalProperties", True), bool):
        _check_shape(schema["additionalProperties"], f"{where}, values")
