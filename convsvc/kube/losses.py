"""What is lost between two versions of a CRD when no webhook converts them."""

from collections.abc import Iterator

from convsvc.kube.crd import Crd
from convsvc.kube.paths import EACH, FieldPath
from convsvc.kube.schema import ANY, ENVELOPE, Schema


def losses(one: Schema, other: Schema, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str]]:
    """Yield each path at which a value of schema `one` is pruned, or mistyped, in schema `other`.

    Each comes with a description, in which `{one}` and `{other}` stand for the versions' names.
    A null that becomes an absent field is no loss.
    """
    if other is ANY or one.raw == other.raw:
        return
    # A field that one version lists, and the other keeps as unknown, is taken to have that type.
    if one is not ANY and not _types(one) <= _types(other):
        yield path, f"{_type_name(one)} in {{one}}, {_type_name(other)} in {{other}}"
        return
    shared = _types(one) & _types(other)
    # Under `additionalProperties: true`, a schema is its own items' schema, without end.
    if "array" in shared and (one.type == "array" or other.list_items is not other):
        yield from losses(one.list_items, other.list_items, (*path, EACH))
    if "object" in shared:
        yield from _field_losses(one, other, path)


def _field_losses(one: Schema, other: Schema, path: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    implied = ENVELOPE if one.embedded or other.embedded else ()
    for name in dict.fromkeys([*one.fields, *other.fields, *implied]):
        mine, theirs = one.field(name), other.field(name)
        if mine and not theirs:
            yield (*path, name), "not in {other}"
        elif mine and theirs:
            yield from losses(mine, theirs, (*path, name))
    if one.other_fields and other.other_fields:
        # No version lists these fields, so they may have any type: a copy of ANY is compared fully.
        values = one.other_fields.with_keywords()
        yield from losses(values, other.other_fields, (*path, EACH))
    elif one.other_fields:
        yield path, "takes any key in {one}, not in {other}"


def _types(schema: Schema) -> set[str]:
    if schema.int_or_string:
        return {"integer", "string"}
    if schema.type is None:
        return {"object", "array", "string", "boolean", "integer", "number"}
    return {"integer", "number"} if schema.type == "number" else {schema.type}


def _type_name(schema: Schema) -> str:
    return "int-or-string" if schema.int_or_string else schema.type or "any type"


def lossy_versions(crd: Crd) -> frozenset[str]:
    """Return the versions that cannot be stored whole without a conversion."""
    stored = crd.schemas[crd.storage]
    return frozenset(
        version
        for version, schema in crd.schemas.items()
        if any(losses(schema, stored)) or any(losses(stored, schema))
    )
