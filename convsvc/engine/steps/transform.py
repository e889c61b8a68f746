"""`transform`: an author's own Python, made as lossless as any other step."""

import contextlib
import inspect
import traceback
from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from typing import Any, NoReturn, TypeAlias

from convsvc.engine.hints import HintWriter
from convsvc.engine.steps.annotations import signature_of
from convsvc.engine.steps.base import (
    SELF,
    CompileContext,
    CompiledStep,
    Convert,
    Step,
    StepContext,
    placeholder,
)
from convsvc.engine.steps.models import typed
from convsvc.engine.steps.value import ANY_TYPE, Function, ValueStep
from convsvc.errors import ConversionError, Reason
from convsvc.kube.metadata import EDITABLE, check_sections, read_metadata, without_empty_sections
from convsvc.kube.paths import locate
from convsvc.kube.pruning import prune, with_defaults
from convsvc.kube.schema import ENVELOPE, UNKNOWN, Schema
from convsvc.kube.values import (
    ABSENT,
    Json,
    JsonObject,
    copy,
    differing_paths,
    plain,
    same,
    type_name,
    value_at,
    with_value,
)

AnyFunction: TypeAlias = Callable[..., Any]


def transform(
    path: str | None = None, *, up: AnyFunction | None = None, down: AnyFunction | None = None
) -> Step:
    """Run your own functions: each takes a copy of the value at `path` and returns the new one.

    With no path the value is the whole object, or in `each` the item. A function may return
    `ABSENT`, take the object read-only in a second parameter `obj`, annotate its value with a
    pydantic model to get one, and raise `ConversionError`. An omitted direction is the identity.
    """
    return Transform(path, up, down)


def _invalid(problem: str, fix: str) -> ConversionError:
    error = ConversionError(problem, fix=fix)
    error.reason = Reason.INVALID_RESULT
    return error


def _refuse(*arguments: object, **options: object) -> NoReturn:
    raise _invalid("the function changed `obj`, which is read-only", "return the new value instead")


class _FrozenDict(dict[str, Json]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[JsonObject]]:
        return dict, (dict(self),)  # A function may change its own copy of `obj`.


class _FrozenList(list[Json]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = append = clear = extend = _refuse
    insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[type, tuple[list[Json]]]:
        return list, (list(self),)


def _frozen(value: Json) -> Json:
    if type(value) is dict:
        return _FrozenDict({key: _frozen(child) for key, child in value.items()})
    return _FrozenList([_frozen(item) for item in value]) if type(value) is list else value


class StepCall:
    """One of an author's functions, with all that could go wrong in it turned into our error."""

    def __init__(self, step: "Transform", direction: str, function: AnyFunction) -> None:
        self.name = f"{direction}={getattr(function, '__name__', type(function).__name__)}"
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise step.mistake(f"{direction} must be a plain function")
        try:
            signature = signature_of(function)
        except (TypeError, ValueError):  # Some built-in functions have none.
            self.wants_object = False
        else:
            self.wants_object = "obj" in list(signature.parameters)[1:]
            try:
                signature.bind(None, **({"obj": None} if self.wants_object else {}))
            except TypeError:
                raise step.mistake(f"{self.name} must take (value) or (value, obj)") from None
        self.function = typed(function)

    def __call__(self, value: Json, obj: Callable[[], JsonObject]) -> Json:
        """Call the function on a copy of `value`. `obj` gives the whole object, if it is wanted."""
        try:
            if self.wants_object:
                result = self.function(copy(value), obj=obj())
            else:
                result = self.function(copy(value))
        except (ConversionError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            # The exception's text is left out: it often quotes a value, and values may be secret.
            frames = traceback.extract_tb(error.__traceback__)
            code = getattr(inspect.unwrap(self.function), "__code__", None)
            ours = [frame for frame in frames if code and frame.filename == code.co_filename]
            place = f" at {ours[-1].filename.rpartition('/')[2]}:{ours[-1].lineno}" if ours else ""
            failure = ConversionError(
                f"the function {self.name} raised {type(error).__name__}{place}",
                fix="correct the value, or make the function handle it",
            )
            failure.reason = Reason.RAISED
            raise failure from error
        return result if result is ABSENT else plain(result)


class Transform(ValueStep):
    may_hang = True

    def __init__(self, path: str | None, up: AnyFunction | None, down: AnyFunction | None) -> None:
        given = {name: f for name, f in (("up", up), ("down", down)) if f is not None}
        super().__init__("transform", "" if path is None else path, **given)
        if not given:
            raise self.mistake("it needs up=, down= or both")
        self.calls = {name: StepCall(self, name, function) for name, function in given.items()}
        self.sees_object = any(call.wants_object for call in self.calls.values())

    def check_top_level(self) -> None:
        """Allow an empty path, which gives the functions the whole object."""
        if self.segments:
            super().check_top_level()

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        """Only the older version must have the path, since a function may return ABSENT."""
        self.find(older, self.segments, names[0])

    def write_hints(self, writer: HintWriter, up: bool) -> None:
        """Say that the functions may reorder any list that they get."""
        super().write_hints(writer, up)
        for hints in writer.at(self.segments):
            hints.reorders = True

    def compile(self, context: CompileContext) -> CompiledStep:
        """If a function fails on the whole object, leave only apiVersion, kind and metadata."""
        compiled = super().compile(context)
        if self.segments or context.prefix:
            return compiled
        return compiled._replace(withhold=lambda box: box.update({SELF: _envelope(box[SELF])}))

    def converter(self, source: Schema, target: Schema, context: CompileContext) -> Convert:
        """Call the function for this direction on each value that is not yet converted."""
        call, undo = (self.calls.get(name) for name in ("up", "down")[:: 1 if context.up else -1])
        takes = _unconverted_types(source, target)
        on_object = not self.segments and not context.prefix

        def stand_in(value: Json) -> Json:
            return _envelope(value) if on_object else placeholder(self.segments, value)

        def run(call: StepCall | None, value: Json, running: StepContext) -> Json:
            if call is None:
                return value
            if on_object:
                return _call_on_object(call, value)
            return call(value, lambda: _whole_object(running, cached=bool(context.prefix)))

        def convert(value: Json, running: StepContext) -> Json:
            if type(value) not in takes or (running.placeholders and value == stand_in(value)):
                return value
            if running.skips_readers and self.sees_object:
                return stand_in(value)
            try:
                result = run(call, value, running)
            except ConversionError:
                # Server-side apply sends parts of objects, which no author should have to expect.
                if not _lacks_required(value, source):
                    raise
                return stand_in(value)
            if not (running.fills and target.has_defaults):
                return result
            filled = _with_hidden_defaults(
                result, target, lambda v: prune(run(undo, v, running), source)
            )
            running.filled |= filled is not result
            return filled

        return self.watched(convert, context)


def _with_hidden_defaults(value: Json, schema: Schema, undo: Function) -> Json:
    """Add to a function's result each default that its reverse, `undo`, does not show."""
    filled = with_defaults(value, schema)
    missing = defaultdict(list)
    for path in differing_paths(value, filled):
        if value_at(filled, path) != {}:  # Skip `{}`, which no reverse could show.
            missing[path[-1:]].append(path)
    with contextlib.suppress(ConversionError):
        shown = undo(value) if missing else ABSENT
        for paths in missing.values():
            trial = reduce(
                lambda v, path: with_value(v, path, value_at(filled, path)), paths, value
            )
            value = trial if same(undo(trial), shown) else value
    return value


def _unconverted_types(source: Schema, target: Schema) -> frozenset[type]:
    """Return the types to call a function on: all but those that only the target allows."""
    examples: tuple[Json, ...] = ("", 0, 0.5, False, [], {})
    done = {type(e) for e in examples if target.type and target.has_type(e)}
    done -= {type(e) for e in examples if source.has_type(e)}
    return (ANY_TYPE - done) | ({type(None)} if source.type and source.nullable else set())


def _whole_object(running: StepContext, *, cached: bool) -> JsonObject:
    """Return `obj` for a function. All items of an `each` share one copy, to keep it linear."""
    if running.snapshot is None or not cached:
        running.snapshot = _frozen(running.root[SELF])
    return running.snapshot


def _lacks_required(value: Json, schema: Schema) -> bool:
    """Tell whether a field is missing that the schema requires and does not default."""
    if type(value) is list:
        return any(_lacks_required(item, schema.items) for item in value)
    if type(value) is not dict or schema is UNKNOWN:
        return False
    fields = {key: schema.known_at((key,)) for key in (*value, *schema.required)}
    return any(
        _lacks_required(value[key], field) if key in value else field.default is ABSENT
        for key, field in fields.items()
    )


def _envelope(obj: JsonObject) -> JsonObject:
    return {key: obj[key] for key in ENVELOPE if key in obj}


def _call_on_object(call: StepCall, obj: JsonObject) -> JsonObject:
    """Call a function on the whole object, and take from its result what a webhook may change."""
    given = without_empty_sections(obj)
    result = call(given, lambda: _frozen(given))
    if type(result) is not dict:
        found = "ABSENT" if result is ABSENT else type_name(result)
        raise _invalid(
            f"the function gave {found} in place of the object",
            "return the object that the function was given, changed",
        )
    before, after = read_metadata(obj), read_metadata(result)
    changed = [key for key in ("name", "namespace", "uid") if before.get(key) != after.get(key)]
    if changed or result.get("kind") != obj["kind"]:
        error = _invalid(
            f"the function {call.name} changed or dropped it, which the API server refuses",
            "return kind, and metadata's name, namespace and uid, as they came",
        )
        raise locate(error, ("metadata", changed[0]) if changed else ("kind",))
    check_sections(result, before)
    metadata = {key: value for key, value in before.items() if key not in EDITABLE}
    metadata.update((key, after[key]) for key in EDITABLE if after.get(key))
    fields = {key: value for key, value in result.items() if key not in ENVELOPE}
    return {**_envelope(obj), "metadata": metadata, **fields}
