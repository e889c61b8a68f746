"""A CRD's structural schema: which fields a value may have, and their types and defaults."""

import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Final, Literal, Self

import msgspec

from convsvc.kube.paths import EACH, FieldPath, Wildcard
from convsvc.kube.values import ABSENT, Json, JsonObject

# The fields that every object has, whatever its schema says.
ENVELOPE: Final[tuple[str, ...]] = ("apiVersion", "kind", "metadata")

_OPEN = "x-kubernetes-preserve-unknown-fields"
_LIST_KEYS = "x-kubernetes-list-map-keys"
# Our own keyword, on the parts of a `metadata`. See `Schema.when_empty`.
_WHEN_EMPTY = "x-convsvc-when-empty"
_SIZE_KEYWORDS = {"array": "Items", "object": "Properties"}
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
}


class Schema:
    """One node of a schema. It never changes: the `with_` methods return a new one.

    `root` marks the schema of a whole object, which has `apiVersion`, `kind` and `metadata`
    whether or not it lists them.
    """

    def __init__(self, raw: JsonObject, *, root: bool = False) -> None:
        self.raw = raw
        self.root = root
        self.type: str | None = raw.get("type")
        self.format: str | None = raw.get("format")
        self.nullable = bool(raw.get("nullable"))
        # Fields that the schema does not list are kept.
        self.open = bool(raw.get(_OPEN))
        self.int_or_string = bool(raw.get("x-kubernetes-int-or-string"))
        # As the schema writes it, or ABSENT. `pruning.default_of` adds the defaults within it.
        self.default: Json = ABSENT if raw.get("default") is None else raw["default"]
        # The API server passes a `metadata` through Go's ObjectMeta, which cannot tell null from
        # empty. Such a field is "omitted" if it is either, or "kept" with null made empty.
        self.when_empty: Literal["omitted", "kept"] | None = raw.get(_WHEN_EMPTY)
        self.required: Sequence[str] = raw.get("required", ())
        self.enum: list[Json] | None = raw.get("enum")
        self.pattern: str | None = raw.get("pattern")
        self.description = str(raw.get("description") or "")
        # How server-side apply merges a list: "atomic", "set" or "map".
        self.list_type: str = raw.get("x-kubernetes-list-type") or "atomic"
        # The fields that tell the items of a list apart.
        names = raw.get(_LIST_KEYS)
        self.list_keys = [str(name) for name in names] if isinstance(names, list) else []
        # Server-side apply owns the object as a whole, and not field by field.
        self.atomic = raw.get("x-kubernetes-map-type") == "atomic"
        # The value is a Kubernetes object within another.
        self.embedded = bool(raw.get("x-kubernetes-embedded-resource"))

    def __repr__(self) -> str:
        return "UNKNOWN" if self is UNKNOWN else "ANY" if self is ANY else f"Schema({self.raw})"

    @property
    def kind(self) -> str:
        """The type, or "map", "int-or-string" or "any"."""
        if self.int_or_string:
            return "int-or-string"
        if self.type == "object" and self.raw.get("additionalProperties"):
            return "map"
        return self.type or ("object" if "properties" in self.raw else "any")

    @property
    def min_size(self) -> int:
        """The fewest items, fields or characters that a value may have."""
        return int(self.raw.get(f"min{_SIZE_KEYWORDS.get(self.type or '', 'Length')}", 0))

    @property
    def max_size(self) -> int:
        return int(self.raw.get(f"max{_SIZE_KEYWORDS.get(self.type or '', 'Length')}", sys.maxsize))

    @cached_property
    def fields(self) -> "dict[str, Schema]":
        return {name: _wrap(raw) for name, raw in self.raw.get("properties", {}).items()}

    @cached_property
    def _known_fields(self) -> "dict[str, Schema]":
        if not (self.root or self.embedded):
            return self.fields
        envelope = {name: self.fields.get(name, _STRING) for name in ("apiVersion", "kind")}
        if self.root:
            return {**self.fields, **envelope, "metadata": _ROOT_METADATA}
        listed = self.raw.get("properties", {}).get("metadata", {})
        return {**self.fields, **envelope, "metadata": Schema(_overlaid(_OBJECT_META, listed))}

    @cached_property
    def other_fields(self) -> "Schema | None":
        """The schema of each field that is not listed, or None if those are pruned."""
        values = self.raw.get("additionalProperties")
        if isinstance(values, dict):
            return _wrap(values)
        if values is not None:
            return _UNTYPED
        return (UNKNOWN if self is UNKNOWN else ANY) if self.open else None

    def field(self, name: str) -> "Schema | None":
        """Return the schema of a field, or None if the API server prunes that field."""
        return self._known_fields.get(name) or self.other_fields

    @cached_property
    def items(self) -> "Schema":
        """The schema of a list's items or a map's values, or UNKNOWN if it is neither."""
        if "items" not in self.raw:
            return self if self is _UNTYPED else self.other_fields or UNKNOWN
        return self.list_items

    @cached_property
    def list_items(self) -> "Schema":
        """The schema that a list's items are pruned by, even if the value should be no list."""
        if "items" not in self.raw:
            return (UNKNOWN if self is UNKNOWN else ANY) if self.open else _UNTYPED
        items = _wrap(self.raw["items"])
        # The API server hands a list's x-kubernetes-preserve-unknown-fields on to its items.
        return Schema({**items.raw, _OPEN: True}) if self.open and not items.open else items

    def at(self, path: FieldPath) -> "Schema | None":
        """Return the schema at a path, or None if there is no such field."""
        schema = self
        for key in path:
            found = schema.field(key) if isinstance(key, str) else schema.items
            if found is None:
                return None
            schema = found
        return schema

    def known_at(self, path: FieldPath) -> "Schema":
        return self.at(path) or UNKNOWN

    def generalised(self, path: FieldPath) -> FieldPath:
        """Return a path in a value as a path in this schema: its indexes and map keys are EACH."""
        if not path or self.is_envelope(path[0]):
            return path
        is_item = isinstance(path[0], int) or (self.kind == "map" and path[0] not in self.fields)
        return (EACH if is_item else path[0], *self.known_at(path[:1]).generalised(path[1:]))

    def without_keys(self, path: FieldPath) -> FieldPath:
        """Return a path for a report. A name that the schema lacks is data, and becomes EACH."""
        if not path or self in (ANY, UNKNOWN):
            return ()
        key = path[0] if path[0] in self._known_fields else EACH
        return (key, *self.known_at(path[:1]).without_keys(path[1:]))

    def is_envelope(self, name: object) -> bool:
        return self.root and name in ENVELOPE

    def as_data(self) -> JsonObject:
        """Return what makes this schema again, as in another process."""
        return self.raw

    def same_as(self, other: "Schema") -> bool:
        return self.raw == other.raw

    def declares(self, path: FieldPath) -> bool:
        """Tell whether the schema lists the field at `path` by name."""
        return path[-1] in self.known_at(path[:-1]).fields

    def walk(self, path: FieldPath = ()) -> "Iterator[tuple[FieldPath, Schema]]":
        """Yield every schema below this one with its path, parents first."""
        children: list[tuple[str | Wildcard, Schema]] = [*self.fields.items()]
        if "items" in self.raw or isinstance(self.raw.get("additionalProperties"), dict):
            children.append((EACH, self.items))
        for key, child in children:
            if not self.is_envelope(key):
                yield (*path, key), child
                yield from child.walk((*path, key))

    @cached_property
    def defaulted(self) -> "dict[str, Schema]":
        """The listed fields that have a default, or hold something that has one."""
        return {name: child for name, child in self._known_fields.items() if child.has_defaults}

    @cached_property
    def has_defaults(self) -> bool:
        if b'"default":' not in msgspec.json.encode(self.raw):  # Far quicker than the walk.
            return False
        if self.default is not ABSENT or self.defaulted:
            return True
        if isinstance(self.raw.get("additionalProperties"), dict) and self.other_fields:
            return self.other_fields.has_defaults or self.list_items.has_defaults
        return "items" in self.raw and self.list_items.has_defaults

    def has_type(self, value: Json) -> bool:
        """Tell whether the value itself, not what is in it, has this schema's type."""
        kind = int if type(value) is float and value.is_integer() else type(value)
        if self.int_or_string:
            return kind in (int, str)
        return self.type is None or kind in _PYTHON_TYPES.get(self.type, ())

    def mistyped(self, value: Json, path: FieldPath = ()) -> Iterator[FieldPath]:
        """Yield the paths at which a value has another type. A null field is pruned, so it fits."""
        if value is ABSENT or self is UNKNOWN or self is ANY:
            return
        if value is None:
            if path and isinstance(path[-1], int) and not self.nullable:
                yield path
        elif not self.has_type(value):
            yield path
        elif type(value) is list:
            for index, item in enumerate(value):
                yield from self.list_items.mistyped(item, (*path, index))
        elif type(value) is dict:
            for name, child in value.items():
                yield from (self.field(name) or UNKNOWN).mistyped(child, (*path, name))

    def fits(self, value: Json) -> bool:
        """Tell whether a value has this schema's types throughout."""
        return next(self.mistyped(value), None) is None

    def with_keywords(self, **keywords: Json) -> Self:
        """Return this schema with keywords such as `type` replaced. ABSENT removes one."""
        merged = {**self.raw, **keywords}
        result = type(self)({k: v for k, v in merged.items() if v is not ABSENT}, root=self.root)
        if "properties" not in keywords:  # Each step derives a schema, so share what is parsed.
            result.fields = self.fields
        return result

    def with_items(self, items: "Schema") -> Self:
        keyword = "items" if self.type == "array" else "additionalProperties"
        result = self.with_keywords(**{keyword: items.raw})
        if keyword == "items" and not self.open:
            result.list_items = items
        return result

    def with_min_size(self, size: int) -> Self:
        return self.with_keywords(**{f"min{_SIZE_KEYWORDS.get(self.type or '', 'Length')}": size})

    def with_list_keys(self, names: list[str]) -> Self:
        return self.with_keywords(**{_LIST_KEYS: names})

    def without_descriptions(self) -> Self:
        inner = {}
        for keyword in ("items", "additionalProperties"):
            if isinstance(self.raw.get(keyword), dict):
                inner[keyword] = Schema(self.raw[keyword]).without_descriptions().raw
        if self.fields:
            inner["properties"] = {n: f.without_descriptions().raw for n, f in self.fields.items()}
        return self.with_keywords(description=ABSENT, **inner)

    def with_fields(self, fields: "dict[str, Schema | None]") -> Self:
        """Return this object with fields added or replaced. None removes one."""
        listed, parsed = dict(self.raw.get("properties", {})), dict(self.fields)
        for name, field in fields.items():
            if field is None:
                listed.pop(name, None)
                parsed.pop(name, None)
            else:
                listed[name], parsed[name] = field.raw, field
        required = [name for name in self.required if fields.get(name, self) is not None]
        result = self.with_keywords(properties=listed, required=required or ABSENT)
        result.fields = parsed
        return result


def type_of(value: Json) -> str:
    """Return the narrowest schema type that a value has, or "null"."""
    return next((name for name in _PYTHON_TYPES if Schema({"type": name}).has_type(value)), "null")


def _wrap(raw: JsonObject) -> Schema:
    return UNKNOWN if raw is UNKNOWN.raw else ANY if raw is ANY.raw else Schema(raw)


# A value about which no schema tells: without a CRD, or after a `transform`.
UNKNOWN: Final = Schema({_OPEN: True, "nullable": True})
# A value beneath an open object: it is allowed, and neither pruned nor defaulted.
ANY: Final = Schema({_OPEN: True, "nullable": True})
# A whole object of a kind whose CRD is not known.
UNKNOWN_OBJECT: Final = Schema({"type": "object", _OPEN: True}, root=True)
# A value under `additionalProperties: true`. It may have any type, but objects in it are emptied.
_UNTYPED: Final = Schema({"nullable": True})
_STRING: Final = Schema({"type": "string"})


def _overlaid(part: JsonObject, listed: JsonObject) -> JsonObject:
    """Return a part of ObjectMeta, with the rules and defaults that a CRD lists for that part."""
    structure = ("properties", "additionalProperties", "nullable", _OPEN)
    raw = {keyword: rule for keyword, rule in listed.items() if keyword not in structure} | part
    if part.get(_WHEN_EMPTY) == "omitted" and not raw.get("default"):
        raw.pop("default", None)
    # The CRD's schema prunes nulls before ObjectMeta sees them.
    prunes_null = listed and not (listed.get("nullable") or {"default", _WHEN_EMPTY} & {*listed})
    if part.get(_WHEN_EMPTY) == "kept" and prunes_null:
        del raw[_WHEN_EMPTY]
    fields, values = listed.get("properties", {}), listed.get("additionalProperties")
    values = values if isinstance(values, dict) else {}
    if "items" in part:
        raw["items"] = _overlaid(part["items"], listed.get("items", {}))
    elif "properties" in part:
        own = part["properties"]
        raw["properties"] = {name: _overlaid(own[name], fields.get(name, {})) for name in own}
    elif text := part.get("additionalProperties"):
        raw["additionalProperties"] = _overlaid(text, values)
        raw["properties"] = {name: _overlaid(text, field) for name, field in fields.items()}
    return raw


def _omitted(type_: str, **keywords: Json) -> JsonObject:
    return {"type": type_, _WHEN_EMPTY: "omitted", **keywords}


_TEXT: Final = _omitted("string")
_TIME: Final = _omitted("string", format="date-time")
_LABELS: Final = _omitted("object", additionalProperties={"type": "string", _WHEN_EMPTY: "kept"})
_OWNER: Final = {
    **dict.fromkeys(("apiVersion", "kind", "name", "uid"), _STRING.raw),
    **{name: {"type": "boolean"} for name in ("controller", "blockOwnerDeletion")},
}
_MANAGER: Final = {
    **dict.fromkeys(("manager", "operation", "apiVersion", "fieldsType", "subresource"), _TEXT),
    "time": _TIME,
    "fieldsV1": {"type": "object", _OPEN: True},
}
# The `metadata` of an embedded resource.
_OBJECT_META: Final = {
    "type": "object",
    _WHEN_EMPTY: "kept",
    "properties": {
        **dict.fromkeys(("name", "generateName", "namespace", "uid"), _TEXT),
        **dict.fromkeys(("resourceVersion", "selfLink"), _TEXT),
        **dict.fromkeys(("creationTimestamp", "deletionTimestamp"), _TIME),
        **dict.fromkeys(("labels", "annotations"), _LABELS),
        "generation": _omitted("integer"),
        "deletionGracePeriodSeconds": {"type": "integer"},
        "finalizers": _omitted("array", items=_STRING.raw),
        "ownerReferences": _omitted("array", items={"type": "object", "properties": _OWNER}),
        "managedFields": _omitted("array", items={"type": "object", "properties": _MANAGER}),
    },
}
# Of an object's own `metadata`, a webhook can change only these two fields, and they may not hold
# a null. The API server has already reduced the rest to ObjectMeta.
_ROOT_LABELS: Final = _omitted("object", additionalProperties=_STRING.raw)
_ROOT_FIELDS: Final = {"labels": _ROOT_LABELS, "annotations": _ROOT_LABELS}
_ROOT_METADATA: Final = Schema({"type": "object", _OPEN: True, "properties": _ROOT_FIELDS})
