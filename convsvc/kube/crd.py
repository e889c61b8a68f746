"""A CustomResourceDefinition, parsed once."""

from dataclasses import dataclass, field
from typing import Self

from convsvc.errors import DefinitionError
from convsvc.kube.schema import Schema
from convsvc.kube.values import Json, JsonObject, value_at


@dataclass(frozen=True)
class Crd:
    """What conversion needs to know of a CustomResourceDefinition."""

    name: str
    group: str
    kind: str
    storage: str
    served: tuple[str, ...]
    schemas: dict[str, Schema] = field(repr=False)
    document: JsonObject = field(repr=False)

    @property
    def raw_schemas(self) -> dict[str, JsonObject]:
        """Each version's schema as the CRD writes it."""
        return {name: schema.raw for name, schema in self.schemas.items()}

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
        if isinstance(approval := value_at(self.document, ("metadata", "annotations", key)), str):
            metadata["annotations"] = {key: approval}
        header = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        return {**header, "metadata": metadata, "spec": spec}

    @classmethod
    def parse(cls, document: Json) -> Self:
        """Read an `apiextensions.k8s.io/v1` CRD."""
        if not isinstance(document, dict) or document.get("kind") != "CustomResourceDefinition":
            raise DefinitionError("this is not a CustomResourceDefinition")
        if document.get("apiVersion") == "apiextensions.k8s.io/v1beta1":
            raise DefinitionError("the CRD is apiextensions.k8s.io/v1beta1; use the v1 form")
        versions = _need(document, "spec.versions", list)
        schemas = {}
        for version in versions:
            name = _need(version, "name", str, "each of spec.versions")
            schemas[name] = _need(version, "schema.openAPIV3Schema", dict, f"version {name}")
            _check_shape(schemas[name], f"version {name}")
        storage = [version["name"] for version in versions if version.get("storage") is True]
        if len(storage) != 1:
            raise DefinitionError("exactly one version of the CRD must have storage: true")
        return cls(
            name=_need(document, "metadata.name", str),
            group=_need(document, "spec.group", str),
            kind=_need(document, "spec.names.kind", str),
            storage=storage[0],
            served=tuple(version["name"] for version in versions if version.get("served")),
            schemas={name: Schema(raw, root=True) for name, raw in schemas.items()},
            document=document,
        )


def _need(node: Json, path: str, kind: type, owner: str = "the CRD") -> Json:
    for key in path.split("."):
        node = node.get(key) if isinstance(node, dict) else None
    if not isinstance(node, kind):
        raise DefinitionError(f"{owner} needs {path}")
    return node


def _check_shape(schema: Json, where: str) -> None:
    """Refuse a schema that the code here could not walk."""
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
