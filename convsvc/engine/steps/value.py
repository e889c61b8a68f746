"""The base of steps that turn one value into another, such as `duration` and `unwrap`."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from convsvc.engine.hints import HintWriter
from convsvc.engine.options import NO_STEP
from convsvc.engine.projection import altered, put
from convsvc.engine.steps.base import (
    CompileContext,
    CompiledStep,
    Convert,
    Step,
    StepContext,
    on_field,
)
from convsvc.errors import ConversionError
from convsvc.kube.metadata import check_value
from convsvc.kube.pruning import is_default
from convsvc.kube.schema import UNKNOWN, Schema
from convsvc.kube.values import ABSENT, TYPE_NAMES, Json, same, type_name

Function: TypeAlias = Callable[[Json], Json]

STRING = frozenset({str})
NUMBERS = frozenset({int, float})
LIST = frozenset({list})
DICT = frozenset({dict})
SCALARS = STRING | NUMBERS | {bool}
ANY_TYPE = SCALARS | LIST | DICT
_SIZED = STRING | LIST | DICT
# Characters or items. The slowest step takes about a third of a millisecond for this many.
_LONGEST_ON_SHORTCUT = 128


@dataclass(frozen=True)
class Direction:
    """One direction of a step. `function` never changes its argument."""

    function: Function
    # The Python types that `function` converts.
    takes: frozenset[type]
    # The types that it returns. Such a value, if not in `takes`, is already converted and passes.
    gives: frozenset[type]
    # Tells whether an input survives a round trip. Without this, the round trip is run to see.
    exact: Callable[[Json], bool] | None = None
    # Given an input and its result, returns the values in the input that are rounded or left out.
    rounded: Callable[[Json, Json], list[Json]] | None = None

    def __call__(self, value: Json) -> Json:
        """Convert any value. Absence, null and a value that already has the target's type pass."""
        if type(value) in self.takes:
            return self.function(value)
        if value is ABSENT or value is None or type(value) in self.gives:
            return value
        wanted = " or ".join(name for kind, name in TYPE_NAMES.items() if kind in self.takes)
        raise ConversionError(f"the value is {type_name(value)}", fix=f"make it {wanted}")

    def undoes(self, result: Json, value: Json) -> bool:
        try:
            return same(self(result), value)
        except ConversionError:
            return False


def rounding(before: Function, after: Function) -> Callable[[Json, Json], list[Json]]:
    """Make `Direction.rounded` from two functions that read input and result in the same unit."""

    def rounded(value: Json, result: Json) -> list[Json]:
        exact = Fraction(before(value))
        # No float holds a third, so an error in its last digit does not count.
        return [value] if abs(exact - Fraction(after(result))) > abs(exact) / 10**15 else []

    return rounded


class ValueStep(Step):
    """A step that is a pair of functions on the value at its path."""

    # The schema types that suit each side; none means any.
    older_types: tuple[str, ...] = ()
    newer_types: tuple[str, ...] = ()
    # Write a default as the schema spells it ("5m", not "5m0s"), so that it needs no stash.
    spells_default = True

    def directions(self, older: Schema, newer: Schema) -> tuple[Direction, Direction]:
        """Return the directions up and down, given the value's schema on each side."""
        raise NotImplementedError

    def meaning(self, up: bool) -> Function | None:
        """Return a function under which two spellings of an input, like 5m and 5m0s, are equal."""
        return None

    def shape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """Return the value's schema after the step."""
        types = self.newer_types if up else self.older_types
        if hint is not UNKNOWN and (not types or (hint.type or types[0]) in types):
            return hint
        return Schema({"type": types[-1]}) if types else UNKNOWN

    def reshape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """Replace the value's schema. A null passes through the step, so `nullable` stays."""
        if (found := schema.at(self.segments)) is None:
            return schema
        shape = self.shape(found, up, hint.known_at(self.segments))
        if hint is UNKNOWN and shape is not UNKNOWN:
            shape = altered(shape)
            if found.nullable and not shape.nullable:
                shape = shape.with_keywords(nullable=True)
        return put(schema, self.segments, shape)

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        self.find(older, self.segments, names[0], *self.older_types)
        self.find(newer, self.segments, names[1], *self.newer_types)

    def write_hints(self, writer: HintWriter, up: bool) -> None:
        """Say that the value is converted as a whole, and which differences are only spelling."""
        for hints in writer.at(self.segments):
            if not hints.whole:  # Only the first such step sees the source version's own spelling.
                hints.whole, hints.meaning = True, self.meaning(up)

    def compile(self, context: CompileContext) -> CompiledStep:
        source, target = (side.known_at(self.segments) for side in (context.source, context.target))
        convert = self.converter(source, target, context)
        if context.prefix or self.segments[:1] != ("metadata",) or len(self.segments) != 3:
            return on_field(self.segments, convert)

        def convert_metadata(value: Json, running: StepContext) -> Json:
            if (result := convert(value, running)) is not ABSENT:
                check_value(self.segments[1], result)
            return result

        return on_field(self.segments, convert_metadata)

    def oriented(self, source: Schema, target: Schema, up: bool) -> tuple[Direction, Direction]:
        """Return the direction that is being compiled, and its opposite."""
        if up:
            return self.directions(source, target)
        backward, forward = self.directions(target, source)
        return forward, backward

    def converter(self, source: Schema, target: Schema, context: CompileContext) -> Convert:
        """Return the function that converts a value, and reports whether its result is exact."""
        forward, backward = self.oriented(source, target, context.up)
        if self.spells_default:
            spelt = _towards(forward, backward, target), _towards(backward, forward, source)
            forward, backward = spelt
        exact, function = forward.exact, forward.function
        typed = source.type is not None or source.int_or_string

        def convert(value: Json, running: StepContext) -> Json:
            if exact is not None and exact(value):
                return function(value)
            if running.in_time and type(value) in _SIZED:
                running.keep_to_shortcut(short=len(value) <= _LONGEST_ON_SHORTCUT)
            result = forward(value)
            if running.rounded is not None and forward.rounded and type(value) in forward.takes:
                # No client has chosen a default, so refusing one would refuse every plain create.
                lost = [] if is_default(value, source) else forward.rounded(value, result)
                running.rounded += [(self, one) for one in lost]
            # A value already of the target's type must come back only if the source allows it.
            owed = type(value) in forward.takes or (typed and source.has_type(value))
            if owed and running.exact:
                running.exact = backward.undoes(result, value)
            return result

        return convert

    def watched(self, convert: Convert, context: CompileContext) -> Convert:
        """Wrap a function that could hang or crash, so that the caller knows when it runs."""
        step_id = context.may_hang.setdefault((self, context.prefix), len(context.may_hang))

        def watch(value: Json, running: StepContext) -> Json:
            running.exact = False  # The hop then converts back, so the function is not tested here.
            options, failed = running.options, running.options.failed
            if failed and (reason := failed.get(step_id, failed.get(NO_STEP))):
                raise ConversionError(reason)
            if options.on_step is None:
                return convert(value, running)
            options.on_step(step_id)
            try:
                return convert(value, running)
            finally:
                options.on_step(NO_STEP)

        return watch


def _towards(direction: Direction, opposite: Direction, target: Schema) -> Direction:
    """Make a direction give the target's default where it would give another spelling of it."""
    default = target.default
    try:
        if type(default) not in SCALARS or same(direction(image := opposite(default)), default):
            return direction
    except ConversionError:
        return direction
    convert, rounded = direction.function, direction.rounded
    return Direction(
        lambda value: default if same(value, image) else convert(value),
        direction.takes,
        direction.gives,
        # The default stands for this value, so only the step's own result can round it.
        rounded=rounded and (lambda value, _: rounded(value, convert(value))),
    )
