"""`transform`: an author's own Python, made as lossless as any other step."""

import inspect
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from convsvc.engine.compare import fill_defaults, has_type, lacks_required
from convsvc.engine.operation import SELF, Operation, Scope, Site
from convsvc.engine.schema import Schema, beneath, stored
from convsvc.engine.stash.format import Entry
from convsvc.engine.steps.annotations import signature_of
from convsvc.engine.steps.base import Step
from convsvc.engine.steps.lens import ANY, Function, Lens, LensOperation, Way
from convsvc.engine.steps.models import typed
from convsvc.errors import ConversionError, Reason
from convsvc.kube.metadata import EDITABLE, check_sections, read_metadata
from convsvc.kube.values import ABSENT, Json, JsonObject, copy, plain, type_name


def transform(
    path: str | None = None,
    *,
    up: Callable[..., Any] | None = None,
    down: Callable[..., Any] | None = None,
) -> Step:
    """Run your own functions: each takes a copy of the value at `path` and returns the new one.

    With no path the value is the whole object, or in `each` the item. A function may return
    `ABSENT`, take the object read-only in a second parameter `obj`, annotate its value with a
    pydantic model to get one, and raise `ConversionError`. An omitted direction is the identity.
    """
    return Transform(path, up, down)


def _because(reason: Reason, error: ConversionError, *keys: str) -> ConversionError:
    error.reason, error.keys = reason, keys
    return error


def _refuse(*arguments: object, **options: object) -> NoReturn:
    raise _because(
        Reason.INVALID_RESULT,
        ConversionError(
            "the function changed `obj`, which is read-only", fix="return the new value instead"
        ),
    )


class _FrozenDict(dict[str, Json]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[JsonObject]]:
        return dict, (dict(self),)  # A copy is the caller's own.


class _FrozenList(list[Json]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = append = clear = extend = _refuse
    insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[type, tuple[list[Json]]]:
        return list, (list(self),)


def frozen(value: Json) -> Json:
    """Return a copy of a value that refuses to be changed."""
    if type(value) is dict:
        return _FrozenDict({key: frozen(child) for key, child in value.items()})
    return _FrozenList([frozen(item) for item in value]) if type(value) is list else value


class _Call:
    """One of an author's functions, with all that could go wrong in it turned into our error."""

    def __init__(self, step: "Transform", direction: str, function: Callable[..., Any]) -> None:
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
        try:
            if self.wants_object:
                result = self.function(copy(value), obj=obj())
            else:
                result = self.function(copy(value))
        except (ConversionError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            # Its own text is left out: it often quotes a value, and values may be secret.
            frames = traceback.extract_tb(error.__traceback__)
            code = getattr(inspect.unwrap(self.function), "__code__", None)
            ours = [frame for frame in frames if code and frame.filename == code.co_filename]
            place = f" at {ours[-1].filename.rpartition('/')[2]}:{ours[-1].lineno}" if ours else ""
            raise _because(
                Reason.RAISED,
                ConversionError(
                    f"the function {self.name} raised {type(error).__name__}{place}",
                    fix="correct the value, or make the function handle it",
                ),
            ) from error
        return result if result is ABSENT else plain(result)


class Transform(Lens):
    """A pair of an author's functions."""

    risky = True

    def __init__(
        self, path: str | None, up: Callable[..., Any] | None, down: Callable[..., Any] | None
    ) -> None:
        given = {name: f for name, f in (("up", up), ("down", down)) if f is not None}
        super().__init__("transform", "" if path is None else path, **given)
        if not given:
            raise self.mistake("it needs up=, down= or both")
        self.calls = {name: _Call(self, name, function) for name, function in given.items()}

    def check_top_level(self) -> None:
        """With no path it gets the whole object."""
        if self.segments:
            super().check_top_level()

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        """Require the path before; a function may leave nothing there."""
        self.find(older, self.segments, names[0])

    def ways(self, older: Schema, newer: Schema) -> tuple[Way, Way]:
        """Say which values the functions get; the operation binds them to an object."""
        return _way(older, newer), _way(newer, older)

    def compile(self, site: Site) -> Operation:
        """Return the operation that calls the functions."""
        return (_Calling if self.segments or site.prefix else _CallingOnObject)(self, site)


def _way(source: Schema, target: Schema) -> Way:
    examples: tuple[Json, ...] = ("", 0, 0.5, False, [], {})
    # What only the target's schema allows has been converted already.
    done = {type(e) for e in examples if "type" in target and has_type(e, target)}
    done -= {type(e) for e in examples if has_type(e, source)}
    null = {type(None)} if "type" in source and source.get("nullable") else set()

    def pruned(value: Json) -> Json:
        if value is None and not target.get("nullable"):
            return ABSENT
        return stored(copy(value), target, defaults=False)

    return Way(copy, (ANY - done) | null, ANY, stored=pruned if "type" in target else None)


class _Calling(LensOperation):
    def __init__(self, step: Transform, site: Site) -> None:
        super().__init__(step, site)
        names = ("up", "down") if site.up else ("down", "up")
        self.calls = [step.calls.get(name) for name in names]
        self.api_versions = site.api_versions
        self.sees_object = any(call.wants_object for call in step.calls.values())
        self.fills = any("default" in schema for schema in beneath(self.target))

    def functions(self, node: JsonObject, scope: Scope) -> tuple[Function, Function]:
        def bound(way: Way, side: int) -> Function:
            def function(value: Json) -> Json:
                if (call := self.calls[side]) is None or type(value) not in way.takes:
                    return value
                return self.call(call, side, value, node, scope)

            return function

        return bound(self.forward, 0), bound(self.backward, 1)

    def call(self, call: _Call, side: int, value: Json, node: JsonObject, scope: Scope) -> Json:
        def obj() -> JsonObject:
            # The object must agree with the value, also when this only tries the way back.
            if scope.hop.snapshots is not None:
                seen = scope.hop.snapshots[side]
            else:
                actual = self.read(node)
                self.write(node, value)
                seen = frozen(scope.hop.root[SELF])
                self.write(node, actual)
            return _FrozenDict(seen, apiVersion=self.api_versions[side])

        return call(value, obj)

    def convert(self, value: Json, entry: Entry | None, node: JsonObject, scope: Scope) -> Json:
        try:
            result = super().convert(value, entry, node, scope)
        except ConversionError:
            # Server-side apply sends parts of objects, which no author should have to expect.
            if not lacks_required(value, self.source):
                raise
            self.withhold(node, scope, fragment=True)
            return self.read(node)
        if self.fills and scope.hop.live:
            fill_defaults(result, self.target)
        return result


class _CallingOnObject(_Calling):
    """With no path, the value is the object less the part that no webhook may change."""

    def __init__(self, step: Transform, site: Site) -> None:
        super().__init__(step, site)
        self.sees_object = True

    def read(self, node: JsonObject) -> Json:
        return _editable(node[SELF])

    def write(self, node: JsonObject, value: Json) -> None:
        node[SELF] = _enveloped(value if type(value) is dict else {}, node[SELF])

    def placeholder(self, value: Json) -> Json:
        return _editable({})

    def withhold(self, node: JsonObject, scope: Scope, **why: Json) -> None:
        metadata = node[SELF].pop("metadata", ABSENT)
        super().withhold(node, scope, **why)
        if metadata is not ABSENT:
            node[SELF]["metadata"] = metadata

    def release(self, node: JsonObject, scope: Scope, entry: Entry) -> None:
        metadata = node[SELF].pop("metadata", ABSENT)
        try:
            super().release(node, scope, entry)
        finally:
            node[SELF].pop("metadata", None)
            if metadata is not ABSENT:
                node[SELF]["metadata"] = metadata

    def call(self, call: _Call, side: int, value: Json, node: JsonObject, scope: Scope) -> Json:
        if type(value) is not dict:
            raise _not_an_object(value)
        given = {**_enveloped(value, node[SELF]), "apiVersion": self.api_versions[side]}
        result = call(given, lambda: frozen(given))
        if type(result) is not dict:
            raise _not_an_object(result)
        before, after = read_metadata(given), read_metadata(result)
        changed = [key for key in ("name", "namespace", "uid") if before.get(key) != after.get(key)]
        if changed or result.get("kind") != given["kind"]:
            raise _because(
                Reason.INVALID_RESULT,
                ConversionError(
                    f"the function {call.name} changed or dropped it, which the API server refuses",
                    path=f"metadata.{changed[0]}" if changed else "kind",
                    fix="return kind, and metadata's name, namespace and uid, as they came",
                ),
                *(("metadata", changed[0]) if changed else ("kind",)),
            )
        check_sections(result, before)
        return _editable(result)


def _not_an_object(value: Json) -> ConversionError:
    found = "ABSENT" if value is ABSENT else type_name(value)
    return _because(
        Reason.INVALID_RESULT,
        ConversionError(
            f"the function gave {found} in place of the object",
            fix="return the object that the function was given, changed",
        ),
    )


def _editable(obj: JsonObject) -> JsonObject:
    value = {key: child for key, child in obj.items() if key not in ("apiVersion", "kind")}
    metadata = value.pop("metadata", None) or {}
    return {**value, "metadata": {key: metadata.get(key) or {} for key in EDITABLE}}


def _enveloped(value: JsonObject, obj: JsonObject) -> JsonObject:
    result = {**obj, **value, "apiVersion": obj["apiVersion"], "kind": obj["kind"]}
    for key in obj.keys() - value.keys() - {"apiVersion", "kind", "metadata"}:
        del result[key]
    sections = value.get("metadata")
    metadata = {k: v for k, v in (obj.get("metadata") or {}).items() if not (k in EDITABLE and v)}
    if type(sections) is dict:
        metadata.update((key, sections[key]) for key in EDITABLE if sections.get(key))
    result["metadata"] = metadata
    if not metadata and "metadata" not in obj:
        del result["metadata"]
    return result
