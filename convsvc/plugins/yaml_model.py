"""The shape of a YAML converter, derived from the step functions.

`python -m convsvc.plugins.yaml_model > docs/converter.schema.json` publishes it for editors.
"""

import inspect
import json
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model
from pydantic.json_schema import GenerateJsonSchema

from convsvc.engine.steps import STEPS
from convsvc.kube.values import ABSENT, JsonObject

# A Python function, as "file.py:name". The file is relative to the converter's.
FunctionName = Annotated[str, Field(pattern=r"^.+\.py:\w+$")]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


def _in_yaml(annotation: Any) -> Any:
    """Return the type that stands in YAML for a Python argument's."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        members = [_in_yaml(member) for member in arguments if member not in (type, NoneType)]
        return reduce(operator.or_, members)
    if origin is Callable:
        return FunctionName
    if origin is Mapping:
        return dict[str, arguments[1]]  # type: ignore[valid-type]
    return list[arguments[0]] if origin is Sequence else annotation  # type: ignore[valid-type]


def _step_type(name: str, function: Callable[..., Any]) -> Any:
    """Return a model of a step's arguments. A sole required argument may stand without its name."""
    fields: dict[str, Any] = {}
    required = []
    for parameter in inspect.signature(function, eval_str=True).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            field: tuple[Any, Any] = ("list[Step]", ...)
        elif parameter.default is parameter.empty:
            field = (_in_yaml(parameter.annotation), ...)
        else:  # This default only documents: the step gets just the arguments that are written.
            default = None if parameter.default is ABSENT else parameter.default
            field = (_in_yaml(parameter.annotation), default)
        fields[parameter.name] = field
        required += [parameter.name] if field[1] is ... else []
    model = create_model(name, __base__=_Strict, __module__=__name__, **fields)
    if len(required) != 1:
        return model

    def expand(value: object) -> object:
        return {required[0]: value} if isinstance(value, str) else value

    return Annotated[model, BeforeValidator(expand, json_schema_input_type=str | model)]


class _OneStep(_Strict):
    model_config = ConfigDict(json_schema_extra={"minProperties": 1, "maxProperties": 1})


_STEP_FIELDS: dict[str, Any] = {
    name: (_step_type(name, function), Field(None, description=inspect.getdoc(function)))
    for name, function in STEPS.items()
}
Step = create_model("Step", __base__=_OneStep, __module__=__name__, **_STEP_FIELDS)


class VersionSpec(_Strict):
    """A version of the CRD, and how it differs from the one before it."""

    model_config = ConfigDict(title="Version")
    name: str
    after: str | None = Field(
        None, description="The version that the steps start from, if not the one listed before."
    )
    steps: list[Step] | None = Field(  # type: ignore[valid-type]
        None, description="They run in order, and in reverse order towards the older version."
    )


class ConverterSpec(_Strict):
    """Converts the objects of one kind between any two of its versions."""

    model_config = ConfigDict(title="Converter")
    apiVersion: Literal["convsvc/v1"]
    kind: Literal["Converter"]
    name: str = Field(alias="for", description="The group and kind, such as example.com/Widget.")
    crd: str | None = Field(
        None,
        description="The CRD's file, relative to this one. "
        "It checks paths, and gives list keys and defaults.",
    )
    versions: list[VersionSpec] = Field(min_length=1, description="Oldest first.")


class _ForEditors(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> JsonObject:
        # Here None means "left out", and an editor would offer it as a value.
        if schema.get("default") is None:
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)


def json_schema() -> JsonObject:
    """Return the JSON Schema of the format."""
    schema = ConverterSpec.model_json_schema(schema_generator=_ForEditors)
    return {"$schema": _ForEditors.schema_dialect, **schema}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
