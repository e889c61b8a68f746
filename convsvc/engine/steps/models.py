"""Giving a function the pydantic model that it asks for, without pydantic changing the data.

Validation drops unknown fields, adds defaults and coerces values. So the function's result is
compared with what it was given, and whatever it left alone is taken from the original JSON.
"""

import functools
import inspect
import math
import sys
import typing
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from convsvc.engine.stash.alignment import align
from convsvc.engine.steps.base import calling_frame, mistake
from convsvc.errors import ConversionError
from convsvc.kube.paths import format_path
from convsvc.kube.values import ABSENT, Json, same

# These messages repeat the input, which may be secret.
_QUOTING_ERRORS = ("value_error", "assertion_error", "union_tag_invalid", "uuid_parsing")
_SCALARS = frozenset({str, int, float, bool, type(None)})


def typed(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that it takes and returns JSON, whatever models it works with."""
    if "pydantic" not in sys.modules:  # Then the author uses none, and a worker stays small.
        return function
    import pydantic

    annotation = _annotation(function)
    adapter = pydantic.TypeAdapter[Any](annotation) if _mentions_model(annotation) else None

    @functools.wraps(function)
    def call(raw: Json, **more: object) -> Json:
        if adapter is None:
            result = function(raw, **more)
            return _Result(result, {}).json(result) if any(_models(result)) else result
        try:
            value = adapter.validate_json(msgspec.json.encode(raw))
        except pydantic.ValidationError as error:
            first = error.errors(include_url=False, include_input=False)[0]
            problem = first["type"] if first["type"] in _QUOTING_ERRORS else first["msg"]
            raise ConversionError(
                f"the value does not fit the model {error.title}: {problem}",
                path=format_path(first["loc"]),
                fix="correct the value, or widen the model",
            ) from None
        given: dict[int, _Given] = {}
        dumped = adapter.dump_python(value, mode="json", by_alias=True, warnings=False)
        root = _Given(value, dumped, raw, "", given)
        result = function(value, **more)
        return _Result(result, given).json(result, before=root)

    return call


def _annotation(function: Callable[..., Any]) -> Any:
    try:
        annotation = next(iter(inspect.signature(function).parameters.values())).annotation
    except (StopIteration, TypeError, ValueError):
        return None
    if not isinstance(annotation, str):
        return annotation
    frame = calling_frame()
    names = getattr(inspect.unwrap(function), "__globals__", {})
    try:  # It is text under `from __future__ import annotations`.
        return eval(annotation, {**(frame.f_locals if frame else {}), **names})
    except NameError as error:
        raise mistake(
            f"the annotation {annotation!r} may be a model, but {error.name} is not defined here; "
            "import it, or remove the annotation"
        ) from None


def _mentions_model(annotation: object) -> bool:
    is_model = isinstance(annotation, type) and hasattr(annotation, "model_validate")
    return is_model or any(map(_mentions_model, typing.get_args(annotation)))


class _Field(NamedTuple):
    name: str
    # The keys that validation reads it from.
    inputs: tuple[str, ...]
    definition: Any


@functools.cache
def _fields(kind: Any) -> dict[str, _Field] | None:
    """Return a model class's fields by the key that they are dumped under; None if no model."""
    if not hasattr(kind, "model_validate"):
        return None
    fields = {}
    for name, field in kind.model_fields.items():
        aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
        inputs = (*(alias for alias in aliases if isinstance(alias, str)), name)
        fields[field.serialization_alias or name] = _Field(name, inputs, field)
    return fields


def _models(value: Any) -> Iterator[int]:
    if _fields(value.__class__) is not None:
        yield id(value)
        value = value.__dict__
    if isinstance(value, (dict, list, tuple)):
        for part in value.values() if isinstance(value, dict) else value:
            if type(part) not in _SCALARS:
                yield from _models(part)


def _parts(value: Any, dumped: Json) -> dict[Any, object] | None:
    """Return the Python value behind each member of `dumped`, or None if they do not line up."""
    if (fields := _fields(value.__class__)) is not None:
        if value.__pydantic_root_model__:
            return _parts(value.root, dumped)
        if type(dumped) is dict:
            return {k: getattr(value, fields[k].name) if k in fields else dumped[k] for k in dumped}
    elif isinstance(value, dict) and type(dumped) is dict and len(value) == len(dumped):
        return dict(zip(dumped, value.values(), strict=True))
    elif isinstance(value, (list, tuple)) and type(dumped) is list and len(value) == len(dumped):
        return dict(enumerate(value))
    return None


def _leaf(value: Any, dumped: Json) -> Json:
    if type(value) is float and not math.isfinite(value):
        return value  # pydantic writes null, and it must be refused.
    if type(value) not in _SCALARS and hasattr(value, "get_secret_value"):
        return value.get_secret_value()  # pydantic writes asterisks.
    # A set's order differs between processes, and the result must not.
    is_set = isinstance(value, (set, frozenset)) and type(dumped) is list
    return sorted(dumped, key=repr) if is_set else dumped


class _Given:
    """A part of the function's argument, as it was before the call, beside its original JSON."""

    __slots__ = ("key", "leaf", "parts", "raw", "read", "value")

    def __init__(
        self, value: Any, dumped: Json, raw: Json, key: Json, models: "dict[int, _Given]"
    ) -> None:
        self.value = value  # Held, so that its id is not given to a new object.
        self.raw, self.key = raw, key
        self.parts: dict[Any, _Given] = {}
        parts = None if type(value) in _SCALARS else _parts(value, dumped)
        self.leaf = _leaf(value, dumped) if parts is None else ABSENT
        # The keys of `raw` that the model knows.
        self.read: set[str] = set()
        if parts is None:
            return
        raws = dict(enumerate(raw)) if type(raw) is list else raw if type(raw) is dict else {}
        fields = _fields(value.__class__)
        if fields is not None:
            models[id(value)] = self
            self.read = {name for field in fields.values() for name in field.inputs[:-1]}
            self.read.update(field.name for field in fields.values() if len(field.inputs) == 1)
        for name, part in parts.items():
            inputs = fields[name].inputs if fields and name in fields else ()
            source = next((each for each in inputs if each in raws), name)
            self.read.add(source)
            self.parts[name] = _Given(part, dumped[name], raws.get(source, ABSENT), source, models)

    def known(self) -> Json:
        """Return what the function could see of the original."""
        parts = [part.known() for part in self.parts.values() if part.raw is not ABSENT]
        return parts if self.leaf is ABSENT else self.leaf


def _values(value: Json) -> dict[str, int]:
    """Reduce an item to the values in it, which a function that renames fields leaves alone."""
    if not isinstance(value, (dict, list)):
        return {} if value is None else {repr(value): 1}
    parts = value.values() if isinstance(value, dict) else value
    return {text: 1 for part in parts for text in _values(part)}


class _Result:
    """Turns a function's result into JSON."""

    def __init__(self, result: object, given: dict[int, _Given]) -> None:
        self.given = given
        self.used = set(_models(result)) if given else set()

    def json(self, value: Any, dumped: Json = ABSENT, before: _Given | None = None) -> Json:
        """`dumped` is pydantic's JSON, within a model. `before` stood in this place earlier."""
        if id(value) in self.given:
            before = self.given[id(value)]
        elif before is not None and id(before.value) in self.used:
            before = None  # That model has gone elsewhere, and takes its unknown fields along.
        if dumped is ABSENT and _fields(value.__class__) is not None:
            dumped = value.model_dump(mode="json", by_alias=True, warnings=False)
        if dumped is not ABSENT:
            parts = None if type(value) in _SCALARS else _parts(value, dumped)
            members = dict(enumerate(dumped)) if type(dumped) is list else dumped
        elif isinstance(value, (dict, list, tuple)):
            parts, members = value if isinstance(value, dict) else dict(enumerate(value)), {}
        else:
            parts = None
        if parts is None:
            leaf = _leaf(value, value if dumped is ABSENT else dumped)
            unchanged = before is not None and before.raw is not ABSENT and same(leaf, before.leaf)
            return before.raw if before is not None and unchanged else leaf
        if type(dumped) is list or isinstance(value, (list, tuple)):
            return self._items([(parts[at], members.get(at, ABSENT)) for at in parts], before)
        return self._object(value, parts, members, before)

    def _items(self, items: list[tuple[object, Json]], before: _Given | None) -> list[Json]:
        earlier = list(before.parts.values()) if before and type(before.raw) is list else []
        pairs = {}
        if earlier and not all(id(item) in self.given for item, _ in items):
            now = [_values(self.json(*item)) for item in items]
            pairs = align([_values(part.known()) for part in earlier], now)
        return [
            self.json(*item, earlier[pairs[at]] if at in pairs else None)
            for at, item in enumerate(items)
        ]

    def _object(
        self, value: Any, parts: dict[Any, object], dumped: Json, before: _Given | None
    ) -> Json:
        earlier = before.parts if before is not None and type(before.raw) is dict else {}
        fields = _fields(value.__class__) or {}
        same_model = before is not None and type(before.value) is type(value)
        result = {}
        for key, part in parts.items():
            was, field = earlier.get(key), fields.get(key)
            if field is not None:
                # A model says "no value" with None, so only a null that came in goes out.
                if part is None and (was is None or was.raw is not None):
                    continue
                if _unset(value, field, part, new=not same_model):
                    continue
            keeps_key = was and field and same_model and not field.definition.serialization_alias
            result[was.key if was and keeps_key else key] = self.json(
                part, dumped.get(key, ABSENT), was
            )
        if before is not None and type(before.raw) is dict and before.leaf is ABSENT:
            unknown = [key for key in before.raw if key not in before.read and key not in parts]
            result.update((key, before.raw[key]) for key in unknown)
        return result


def _unset(model: Any, field: _Field, value: object, new: bool) -> bool:
    """Tell whether nobody gave a field its value, not even by changing the default in place."""
    definition = field.definition
    if field.name in model.model_fields_set:
        return False
    # A field that can have one value only says which kind of object the author made.
    if new and typing.get_origin(definition.annotation) is typing.Literal:
        return len(typing.get_args(definition.annotation)) > 1
    return value is definition.default or bool(
        value == definition.get_default(call_default_factory=True, validated_data=model.__dict__)
    )
