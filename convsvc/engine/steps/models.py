"""Giving a function the pydantic model that it asks for, without pydantic changing the data.

Validation drops unknown fields, adds defaults and coerces values. So the function's result is
compared with what it was given, and whatever it left alone is taken from the original JSON.
"""

import functools
import math
import sys
import typing
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from convsvc.engine.stash.alignment import align
from convsvc.engine.steps.annotations import model_type
from convsvc.engine.steps.flat import flat_fields, flat_json
from convsvc.errors import ConversionError
from convsvc.kube.paths import format_path
from convsvc.kube.values import ABSENT, Json, same

# Pydantic's messages for these errors repeat the input, which may be secret.
_QUOTING_ERRORS = ("value_error", "assertion_error", "union_tag_invalid", "uuid_parsing")
_SCALARS = frozenset({str, int, float, bool, type(None)})


def typed(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that it takes and returns JSON, whatever models it works with."""
    if (annotation := model_type(function)) is not None:
        return _taking_model(function, annotation)

    @functools.wraps(function)
    def call(raw: Json, **more: object) -> Json:
        result = function(raw, **more)
        # Any function may return a model. Skip the search while none can exist.
        if type(result) in _SCALARS or "pydantic" not in sys.modules:
            return result
        if (flat := flat_json(result, {}, {})) is not None:
            return flat
        return _ResultWriter(result, {}).json(result) if any(_models(result)) else result

    return call


def _taking_model(function: Callable[..., Any], annotation: Any) -> Callable[..., Any]:
    import pydantic  # Imported late, so that a worker without models stays small.

    adapter = pydantic.TypeAdapter[Any](annotation)
    is_flat = isinstance(annotation, type) and flat_fields(annotation) is not None

    def validated(raw: Json) -> Any:
        try:
            return adapter.validate_json(msgspec.json.encode(raw))
        except pydantic.ValidationError as error:
            first = error.errors(include_url=False, include_input=False)[0]
            problem = first["type"] if first["type"] in _QUOTING_ERRORS else first["msg"]
            refusal = ConversionError(
                f"the value does not fit the model {error.title}: {problem}",
                path=format_path(first["loc"]),
                fix="correct the value, or widen the model",
            )
            refusal.keys = first["loc"]
            raise refusal from None

    def noted(value: Any, raw: Json, given: dict[int, _Given]) -> _Given:
        dumped = adapter.dump_python(value, mode="json", by_alias=True, warnings=False)
        return _Given(value, dumped, raw, "", given)

    @functools.wraps(function)
    def call(raw: Json, **more: object) -> Json:
        given: dict[int, _Given] = {}
        root = noted(value := validated(raw), raw, given)
        result = function(value, **more)
        return _ResultWriter(result, given).json(result, before=root)

    @functools.wraps(function)
    def call_with_flat(raw: Json, **more: object) -> Json:
        value = validated(raw)
        before = value.__dict__.copy()
        result = function(value, **more)
        if type(result) in _SCALARS:
            return result
        if (flat := flat_json(result, before, raw)) is not None:
            return flat
        # A flat model has no code, so a second one shows what the first was before the call.
        root = noted(validated(raw), raw, {})
        root.value = value
        return _ResultWriter(result, {id(value): root}).json(result, before=root)

    return call_with_flat if is_flat else call


class _ModelField(NamedTuple):
    name: str
    # The JSON keys that validation reads the field from: its aliases, then its name.
    inputs: tuple[str, ...]
    definition: Any


@functools.cache
def _fields(kind: Any) -> dict[str, _ModelField] | None:
    """Return a model class's fields by their key in a dump, or None for another class."""
    if not hasattr(kind, "model_validate"):
        return None
    fields = {}
    for name, field in kind.model_fields.items():
        aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
        inputs = (*(alias for alias in aliases if isinstance(alias, str)), name)
        fields[field.serialization_alias or name] = _ModelField(name, inputs, field)
    return fields


def _models(value: Any) -> Iterator[int]:
    """Yield the id of each model instance in a value."""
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
    """Return the JSON of a value with no fields or items, mending pydantic's if it loses data."""
    if type(value) is float and not math.isfinite(value):
        return value  # Pydantic would write null. Keep the NaN, so that it is refused.
    if type(value) not in _SCALARS and hasattr(value, "get_secret_value"):
        return value.get_secret_value()  # Pydantic would write asterisks.
    # Sort a set, whose order differs between processes.
    is_set = isinstance(value, (set, frozenset)) and type(dumped) is list
    return sorted(dumped, key=repr) if is_set else dumped


class _Given:
    """A part of the function's argument, as it was before the call, beside its original JSON."""

    __slots__ = ("key", "leaf", "parts", "raw", "read", "value")

    def __init__(
        self, value: Any, dumped: Json, raw: Json, key: Json, models: "dict[int, _Given]"
    ) -> None:
        self.value = value  # Keep the value alive, so that no new object gets its id.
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
    """Reduce an item to its scalar values, which identify it even after fields are renamed."""
    if not isinstance(value, (dict, list)):
        return {} if value is None else {repr(value): 1}
    parts = value.values() if isinstance(value, dict) else value
    return {text: 1 for part in parts for text in _values(part)}


class _ResultWriter:
    def __init__(self, result: object, given: dict[int, _Given]) -> None:
        self.given = given
        self.used = set(_models(result)) if given else set()

    def json(self, value: Any, dumped: Json = ABSENT, before: _Given | None = None) -> Json:
        """Return `value` as JSON, with the original's text for whatever is unchanged.

        `dumped` is pydantic's JSON for it, if it lies within a model. `before` is the part of the
        argument that stood in the same place.
        """
        if id(value) in self.given:
            before = self.given[id(value)]
        elif before is not None and id(before.value) in self.used:
            before = None  # The function moved that model, and its unknown fields go with it.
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
            if before is None or before.raw is ABSENT or leaf is ABSENT:
                return leaf
            return before.raw if same(leaf, before.leaf) else leaf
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
                # In a model, None means absent. Write a null only where the input had one.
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


def _unset(model: Any, field: _ModelField, value: object, new: bool) -> bool:
    """Tell whether a field still has the model's default, which nobody set or changed."""
    definition = field.definition
    if field.name in model.model_fields_set:
        return False
    # In a new model, a Literal with one value is a tag such as `kind`, and must be written.
    if new and typing.get_origin(definition.annotation) is typing.Literal:
        return len(typing.get_args(definition.annotation)) > 1
    return value is definition.default or bool(
        value == definition.get_default(call_default_factory=True, validated_data=model.__dict__)
    )
