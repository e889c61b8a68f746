"""Steps that turn one value into another, and the one way in which they all lose nothing."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

from msgspec import UNSET

from convsvc.engine.compare import agreed_default, fits, has_type, unedited
from convsvc.engine.operation import Operation, Scope, Site, overlay
from convsvc.engine.projection import put
from convsvc.engine.run import NO_STEP, Run
from convsvc.engine.schema import (
    INT_OR_STRING,
    UNKNOWN,
    Schema,
    child_schema,
    item_schema,
    known_at,
    schema_at,
)
from convsvc.engine.stash.changes import Keys, diff, whole
from convsvc.engine.stash.format import Change, Entry
from convsvc.engine.stash.restoring import restore
from convsvc.engine.steps.base import Step
from convsvc.errors import ConversionError
from convsvc.kube.metadata import check_value
from convsvc.kube.paths import join_paths
from convsvc.kube.values import ABSENT, TYPE_NAMES, Json, JsonObject, copy, same, type_name

Function: TypeAlias = Callable[[Json], Json]

SCALARS = frozenset({str, int, float, bool})
ANY = SCALARS | {list, dict}
NUMBERS = frozenset({int, float})


@dataclass(frozen=True)
class Way:
    """One direction of a step. `function` never changes its argument."""

    function: Function
    takes: frozenset[type]
    # A value of such a type, which `function` does not take, is already in the target's shape.
    gives: frozenset[type]
    # Tells cheaply that the way back gives this value again, so that it need not be tried.
    exact: Callable[[Json], bool] | None = None
    # Tells cheaply, from the result, that the way back cannot give the value again.
    inexact: Callable[[Json], bool] | None = None
    # Given a kept result and an edited value: the result with that edit, or None.
    mend: Callable[[Json, Json], Json] | None = None
    # What an API server makes of the result, where that matters to the way back.
    stored: Function | None = None

    def __call__(self, value: Json) -> Json:
        """Convert any value: absence, null and what has the target's shape pass."""
        if type(value) in self.takes:
            return self.function(value)
        if value is ABSENT or value is None or type(value) in self.gives:
            return value
        wanted = " or ".join(name for kind, name in TYPE_NAMES.items() if kind in self.takes)
        raise ConversionError(f"the value is {type_name(value)}", fix=f"make it {wanted}")


class Lens(Step):
    """A step that is a pair of functions on the value at its path."""

    # The schema types that suit each side; none means any.
    older_types: tuple[str, ...] = ()
    newer_types: tuple[str, ...] = ()
    # Its functions could hang or crash.
    risky = False
    # Fields that tell apart the items of a list that it converts.
    keys: Keys = ()
    # The way back gives the schema's default in its own spelling, so that a default needs no stash.
    spells_default = True

    def ways(self, older: Schema, newer: Schema) -> tuple[Way, Way]:
        """Return the ways up and down, given the value's schema on each side."""
        raise NotImplementedError

    def shape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """Return the value's schema after the step."""
        types = self.newer_types if up else self.older_types
        if hint is not UNKNOWN and (not types or hint.get("type", types[0]) in types):
            return hint
        return {"type": types[-1]} if types else UNKNOWN

    def reshape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """Replace the value's schema."""
        found = schema_at(schema, self.segments)
        if found is None:
            return schema
        return put(schema, self.segments, self.shape(found, up, known_at(hint, self.segments)))

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        """Require the path, with a suitable type, on both sides."""
        self.find(older, self.segments, names[0], *self.older_types)
        self.find(newer, self.segments, names[1], *self.newer_types)

    def compile(self, site: Site) -> Operation:
        """Return the operation that converts the value, and keeps what would be lost."""
        return LensOperation(self, site)


class LensOperation(Operation):
    """Converts a value, restoring what the other direction kept and keeping what this one loses."""

    def __init__(self, step: Lens, site: Site) -> None:
        super().__init__(step, site)
        self.narrow(site)
        up, down = step.ways(
            *((self.source, self.target) if site.up else (self.target, self.source))
        )
        self.forward, self.backward = (up, down) if site.up else (down, up)
        if step.spells_default and not step.risky:
            self.forward, self.backward = (
                _towards(self.forward, self.backward, self.target),
                _towards(self.backward, self.forward, self.source),
            )
        self.keys = step.keys
        self.prunes_null = bool(self.path) and not self.target.get("nullable")
        in_metadata = not site.prefix and self.path[:1] == ("metadata",)
        self.section = self.path[1] if in_metadata else None
        self.id = NO_STEP
        if step.risky:
            self.id = len(site.risky)
            site.risky.append(join_paths(site.prefix, step.path))
        # The common case needs neither a kept value nor the way back.
        self.exact = None if step.risky or self.section else self.forward.exact

    def narrow(self, site: Site) -> None:
        """Adjust the place and schemas of a step that works on more than the field at its path."""

    def run(self, node: JsonObject, scope: Scope) -> None:
        """Convert the value in `node`."""
        entry = scope.entry(self.address) if scope.kept else None
        if entry is None and self.exact is not None and self.exact(value := node.get(self.key)):
            node[self.key] = self.forward.function(value)
            return
        value = self.read(node)
        if entry is None and self.passes(value):
            return
        run = scope.hop.run
        if self.id == NO_STEP:
            self.write(node, self.convert(value, entry, node, scope))
            return
        if run.failed and (reason := run.failed.get(self.id, run.failed.get(NO_STEP))):
            if value is ABSENT:
                return
            raise ConversionError(reason)
        if run.on_step is not None:
            run.on_step(self.id)
        try:
            self.write(node, self.convert(value, entry, node, scope))
        finally:
            if run.on_step is not None:
                run.on_step(NO_STEP)

    def passes(self, value: Json) -> bool:
        """Tell whether there is nothing to convert, nor to keep."""
        kind = type(value)
        if kind in self.forward.takes:
            return False
        if value is None:  # Unless the API server would prune it from the target alone.
            return not (self.source.get("nullable") and "type" in self.source and self.prunes_null)
        if value is ABSENT:
            return True
        # Unless the source version allows that shape too, and so is owed it back.
        declared = "type" in self.source or self.source.get(INT_OR_STRING)
        return kind in self.forward.gives and not (declared and has_type(value, self.source))

    def functions(self, node: JsonObject, scope: Scope) -> tuple[Function, Function]:
        """Return the ways forward and back, for this object."""
        return self.forward, self.backward

    def convert(self, value: Json, entry: Entry | None, node: JsonObject, scope: Scope) -> Json:
        """Return the converted value, and write an entry if the way back would not give `value`."""
        forward, backward = self.functions(node, scope)
        if entry is None:
            result, faithful = forward(value), scope.hop.rehearsal
        elif scope.hop.rehearsal:  # The way back cannot be tried yet, so go by the digests.
            return restore(entry, forward(value), self.target, lambda _, edited: not edited, Run())
        else:
            result, faithful = self._restored(value, entry, forward, backward, scope)
        if self.section is not None and len(self.path) == 3 and result is not ABSENT:
            check_value(self.section, result)
        if not faithful and (change := self._lost(value, result, backward)) is not None:
            scope.write(self.address, change)
        return result

    def _lost(self, value: Json, result: Json, backward: Function) -> Change | None:
        way = self.forward
        if value is result is None and self.prunes_null:
            return whole(value)
        if way.inexact is not None and way.inexact(result):
            return whole(value)
        try:
            returned = backward(result)
        except ConversionError:
            return whole(value)
        if way.stored and not same(stored := way.stored(result), result):
            with suppress(ConversionError):
                returned = _with_undeclared(backward(stored), returned, self.source)
        return diff(value, returned, self.source, self.target, self.keys)

    def _restored(
        self, sent: Json, entry: Entry, forward: Function, backward: Function, scope: Scope
    ) -> tuple[Json, bool]:
        """Return the result with what was kept, and whether it is known to give `sent` again."""
        run, origin = scope.hop.run, scope.hop.origin

        def attempt(candidate: Json) -> Json:
            try:
                return backward(candidate)
            except ConversionError:
                return UNSET

        # A whole value that still holds needs no call of the way forward, which may fail.
        kept = ABSENT if entry.absent else entry.value
        typed = kept is not UNSET and fits(kept, self.target)
        if typed and unedited(attempt(kept), sent, self.source, origin):
            run.stash_restored += 1
            return copy(kept), True

        if typed and self.forward.mend and (mended := self.forward.mend(kept, sent)) is not None:
            run.stash_restored += 1
            return mended, True

        plain = forward(sent)
        baseline = cache(lambda: attempt(plain))

        def holds(candidate: Json, edited: bool) -> bool:
            if (edited and kept is not UNSET) or (given := attempt(candidate)) is UNSET:
                return False
            if unedited(given, sent, self.source, origin):
                return True
            # The client may have written what the target cannot hold; that must get no worse.
            return not edited and _no_worse(given, sent, baseline(), self.source, origin)

        # The client has made what was absent for it, and the rest of that object may still hold.
        if typed and not entry.was and type(kept) is type(plain) is dict:
            merged = overlay(copy(kept), plain)
            if unedited(attempt(merged), sent, self.source, origin):
                run.stash_restored += 1
                return merged, True
        return restore(entry, plain, self.target, holds, run), False


def _towards(way: Way, opposite: Way, target: Schema) -> Way:
    """Make a way give the target's default where it would give another spelling of it."""
    default = agreed_default(target)
    try:
        if type(default) not in SCALARS or same(way(image := opposite(default)), default):
            return way
    except ConversionError:
        return way
    return replace(way, function=lambda v: default if same(v, image) else way.function(v))


def _with_undeclared(pruned: Json, full: Json, schema: Schema) -> Json:
    """Give back the fields that `schema` lacks too: they are unknown, or cut from the CRD."""
    if type(pruned) is type(full) is list and len(pruned) == len(full):
        items = item_schema(schema)
        return [_with_undeclared(a, b, items) for a, b in zip(pruned, full, strict=True)]
    if type(pruned) is not dict or type(full) is not dict:
        return pruned
    result = {key: value for key, value in full.items() if child_schema(schema, key) is None}
    for key, value in pruned.items():
        if key not in result:
            result[key] = _with_undeclared(value, full.get(key), known_at(schema, (key,)))
    return result


def _no_worse(given: Json, sent: Json, baseline: Json, schema: Schema, origin: str) -> bool:
    """Tell whether each part of `given` is as the client sent it, or as in `baseline`."""
    if same(given, baseline) or unedited(given, sent, schema, origin):
        return True
    if type(given) is type(sent) is type(baseline) is dict:
        return all(
            _no_worse(
                given.get(key, ABSENT),
                sent.get(key, ABSENT),
                baseline.get(key, ABSENT),
                known_at(schema, (key,)),
                origin,
            )
            for key in given.keys() | sent.keys()
        )
    if type(given) is type(sent) is type(baseline) is list:
        items = schema.get("items", UNKNOWN)
        return len(given) == len(sent) == len(baseline) and all(
            _no_worse(*parts, items, origin) for parts in zip(given, sent, baseline, strict=True)
        )
    return False
