"""The JSON Schema of a YAML converter, derived from the step functions.

`python -m convsvc.plugins.yaml_model > docs/converter.schema.json` publishes it for editors.
"""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from convsvc.engine.steps import STEPS
from convsvc.kube.values import ABSENT, Json, JsonObject

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_STEP_LIST = {"type": ["array"], "items": {"$ref": "#/$defs/Step"}}


def _argument(annotation: Any) -> JsonObject:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        members = [_argument(member) for member in arguments if member not in (type, NoneType)]
        merged = {keyword: rule for member in members for keyword, rule in member.items()}
        return {**merged, "type": [name for member in members for name in member["type"]]}
    if origin is Literal:
        return {"type": ["string"], "enum": list(arguments)}
    if origin is Callable:  # A function is named as "file.py:name".
        return {"type": ["string"], "pattern": r"^.+\.py:\w+$"}
    if origin is Mapping:
        return {"type": ["object"], "additionalProperties": _argument(arguments[1])}
    if origin is Sequence:
        return {"type": ["array"], "items": _argument(arguments[0])}
    return {} if annotation is Any else {"type": [_TYPES[annotation]]}


def _mapping(required: list[str], properties: JsonObject, **more: Json) -> JsonObject:
    rules = {"properties": properties, "required": required, "additionalProperties": False}
    return {"type": ["object"], **more, **rules}


def _step(function: Callable[..., Any]) -> JsonObject:
    """Return the schema of a step's arguments. A sole required one may stand without its name."""
    properties, required = {}, []
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        properties[name] = _STEP_LIST if name == "steps" else _argument(parameter.annotation)
        if parameter.default is parameter.empty:
            required.append(name)
        elif parameter.default not in (None, ABSENT):
            properties[name]["default"] = parameter.default
    types = ["string", "object"] if len(required) == 1 else ["object"]
    return _mapping(required, properties, type=types, description=inspect.getdoc(function))


def _optional(schema: JsonObject, description: str) -> JsonObject:
    """Let a key stand with no value, as it does once its entries are commented out."""
    return {**schema, "type": [*schema["type"], "null"], "description": description}


STEP = _mapping([], {name: _step(one) for name, one in STEPS.items()})
STEP |= {"title": "Step", "minProperties": 1, "maxProperties": 1}
_RECOVER = "Paths whose stashed values are restored although the steps have changed."
_VERSION = _mapping(
    ["name"],
    {
        "name": _argument(str),
        "after": _optional(_argument(str), "The version before this one, if not the one above."),
        "recover": _optional(_argument(Sequence[str]), _RECOVER),
        "steps": _optional(_STEP_LIST, "They run in order, and in reverse to convert back."),
    },
    title="Version",
    description="A version of the CRD, and how it differs from the one before it.",
)
_ACCEPT = "Findings that the author has seen, each a rule and a path: inexact spec.hold."
CONVERTER = _mapping(
    ["apiVersion", "kind", "for", "versions"],
    {
        "apiVersion": _argument(Literal["convsvc/v1"]),
        "kind": _argument(Literal["Converter"]),
        "for": {**_argument(str), "description": "The group and kind: example.com/Widget."},
        "crd": _optional(_argument(str), "The CRD's file, relative to this file."),
        "accept": _optional(_argument(Sequence[str]), _ACCEPT),
        "versions": {"type": ["array"], "items": _VERSION, "minItems": 1},
    },
    title="Converter",
    description="Converts one kind between any two of its versions, which are listed oldest first.",
)
CONVERTER |= {"$schema": "https://json-schema.org/draft/2020-12/schema", "$defs": {"Step": STEP}}

if __name__ == "__main__":
    print(json.dumps(CONVERTER, indent=2))
