"""A short way for flat pydantic models, whose JSON is their attributes and needs no dump.

It gives what the general way of `models.py` gives, and declines wherever that is in doubt.
"""

import functools
import sys
from typing import Any, NamedTuple

from convsvc.kube.values import ABSENT, Json, JsonObject, same

_TYPES = {"str": str, "int": int, "bool": bool}
# Settings that change neither a model's attributes nor its dump.
_HARMLESS = frozenset({"frozen", "strict", "title", "validate_assignment"})
# A schema with any other key has an alias, a serializer, a factory or the like.
_MODEL_KEYS = frozenset({"type", "cls", "schema", "config", "ref", "metadata"})
_FIELD_KEYS = frozenset({"type", "schema", "default", "metadata"})
# A class that overrides one of these may show other values than its attributes.
_READERS = ("__getattribute__", "model_dump", "model_fields_set")


class FlatField(NamedTuple):
    kind: type
    # ABSENT for a required field.
    default: Json


@functools.cache
def flat_fields(kind: type) -> dict[str, FlatField] | None:
    """Return the fields of a model that has only strings, integers and booleans, and no code."""
    pydantic = sys.modules.get("pydantic")
    if pydantic is None or not issubclass(kind, base := pydantic.BaseModel):
        return None
    model: Any = kind
    if not model.__pydantic_complete__ or model.model_config.keys() - _HARMLESS:
        return None
    if any(getattr(kind, name) is not getattr(base, name) for name in _READERS):
        return None
    schema = model.__pydantic_core_schema__
    if schema["type"] != "model" or any(schema[key] for key in schema.keys() - _MODEL_KEYS):
        return None
    if schema["schema"]["type"] != "model-fields" or schema["schema"].get("computed_fields"):
        return None
    fields = {}
    for name, field in schema["schema"]["fields"].items():
        default = ABSENT
        while field["type"] in ("model-field", "default", "nullable"):
            if field.keys() - _FIELD_KEYS:
                return None
            default, field = field.get("default", default), field["schema"]
        held = _TYPES.get(field["type"])
        if not held or "serialization" in field:
            return None
        if not (default is ABSENT or default is None or type(default) is held):
            return None
        fields[name] = FlatField(held, default)
    return fields


def flat_json(model: Any, before: JsonObject, raw: JsonObject) -> JsonObject | None:
    """Return a flat model's JSON, or None if it is not flat or holds a value of another type.

    If the function took a flat model, `before` has the attributes that it had, and `raw` its JSON.
    """
    fields = flat_fields(model.__class__)
    if fields is None or model.__dict__.keys() != fields.keys():
        return None
    result, chosen = {}, model.model_fields_set
    for name, value in model.__dict__.items():
        kind, default = fields[name]
        if value is None:
            # In a model, None means absent. Write a null only where the input had one.
            if name not in before or raw.get(name, ABSENT) is not None:
                continue
        elif type(value) is not kind:
            return None
        if name in chosen or value != default:
            unchanged = name in raw and name in before and same(value, before[name])
            result[name] = raw[name] if unchanged else value
    for name, value in raw.items():
        if name not in before and name not in fields:
            result[name] = value
    return result
