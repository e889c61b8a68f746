"""What every step is: a difference between two versions, at a path."""

import difflib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import NamedTuple, TypeAlias

from convsvc.engine.hints import HintWriter
from convsvc.engine.options import ConvertOptions, OffShortcut
from convsvc.errors import ConversionError, DefinitionError
from convsvc.kube.metadata import check_editable
from convsvc.kube.paths import EACH, FieldPath, Keys, format_path, parse_path
from convsvc.kube.schema import Schema
from convsvc.kube.values import ABSENT, Json, JsonObject

Origin: TypeAlias = tuple[str, int]

# Steps get an object or list item in a box, `{SELF: value}`, so they can replace it like a field.
SELF = ""
# Stands for the name of a pruned field that a function may have renamed.
ANY_NAME = "*"

_OUR_PACKAGES = ("convsvc.engine", "convsvc.plugins")
_NUMERIC = frozenset({"integer", "number"})


class StepFailure(NamedTuple):
    """A step that failed, in a conversion that went on without the step's field."""

    # The step, or the `each` that holds it.
    step: "Step"
    reason: str


class StepContext:
    """What the steps see and report while they convert one object in one direction."""

    # A step clears this unless it is sure that the reverse conversion gives its input again.
    exact = True
    # The names of the fields that were taken out because the target's schema lacks them.
    pruned: frozenset[str] = frozenset()
    # An empty object may stand in for a value in quarantine, so no function is called on one.
    placeholders = False
    # Write the default of each field that the source version cannot show; and one was written.
    fills, filled = True, False
    # False makes `keep=False` steps do nothing, which shows what they discard.
    discards = True
    # Leave out the field of each function that takes `obj`.
    skips_readers = False
    # With a list here, steps add each value that they round or leave out.
    rounded: "list[tuple[Step, Json]] | None" = None
    # `{SELF: the whole object}`, and a read-only copy of that object for a function's `obj`.
    root: JsonObject
    snapshot: JsonObject | None = None

    def __init__(self, options: ConvertOptions, tolerant: bool) -> None:
        self.options = options
        # With a list here, a step that fails loses its field and does not fail the object.
        self.failures: list[StepFailure] | None = [] if tolerant else None
        self.in_time = options.in_time

    def keep_to_shortcut(self, short: bool = True) -> None:
        """With `in_time`, call this before each piece of work, and say whether that is short."""
        if self.in_time and not (short and self.exact and self.in_time()):
            raise OffShortcut


Convert: TypeAlias = Callable[[Json, StepContext], Json]


@dataclass(frozen=True)
class CompileContext:
    """What a step knows, when it is compiled, of the place where it will run."""

    up: bool
    # The schema before the step, derived from the source version; and after, from the target.
    source: Schema
    target: Schema
    # The converter has a CRD, even if a `transform` hides this part of it.
    has_crd: bool
    # The id and the path of each step that could hang or crash.
    may_hang: "dict[tuple[Step, FieldPath], int]"
    # Compiles the steps within an `each`.
    compile: "Callable[[Sequence[Step], CompileContext], Convert]"
    # The path of the items that the step runs in, and the outermost `each` around it.
    prefix: FieldPath = ()
    outermost: "Step | None" = None


class CompiledStep(NamedTuple):
    """A step in one direction. Its functions get a shallow copy of the object at `parent`.

    They may set and delete that copy's fields, and must change nothing below them.
    """

    # A path within `{SELF: value}`. It is empty if the step replaces the object or item itself.
    parent: Keys
    run: Callable[[JsonObject, StepContext], None]
    # The path that the step's errors name.
    path: Keys
    # The step is skipped unless the parent has this field.
    needs: str | None = None
    # Takes the step's input out after `run` has failed on it. A step that cannot fail has none.
    withhold: Callable[[JsonObject], None] = lambda node: None


def on_field(path: Keys, convert: Convert) -> CompiledStep:
    """Compile a function that converts the value at `path`, if there is one."""
    *parent, key = SELF, *path

    def run(node: JsonObject, context: StepContext) -> None:
        if (value := convert(node[key], context)) is ABSENT:
            del node[key]
        else:
            node[key] = value

    def withhold(node: JsonObject) -> None:
        if (left := placeholder(path, node.pop(key))) is not ABSENT:
            node[key] = left

    return CompiledStep(tuple(parent), run, path, key, withhold)


def placeholder(path: Keys, value: Json) -> Json:
    """Return what stays in the place of a value that cannot be converted: `{}` for a list item."""
    return {} if not path and type(value) is dict else ABSENT


def calling_frame() -> FrameType | None:
    """Return the frame of the nearest code that is not convsvc's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).startswith(_OUR_PACKAGES):
        frame = frame.f_back
    return frame


def caller() -> Origin | None:
    frame = calling_frame()
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


def mistake(problem: str, origin: Origin | None = None) -> DefinitionError:
    """Make the error for a mistake at `origin`, or else in the code that is running."""
    file, line = origin or caller() or (None, None)
    return DefinitionError(problem, file=file, line=line)


def suggest(name: str, choices: Iterable[str]) -> str:
    """Say what a misspelt name may have been meant as, or else what there is."""
    names = sorted(choices)
    folded = {choice.lower(): choice for choice in names}
    if close := difflib.get_close_matches(name.lower(), folded, n=1):
        return f"did you mean {folded[close[0]]!r}?"
    more = ", ..." if len(names) > 12 else ""
    return f"there is: {', '.join(names[:12])}{more}" if names else "there is nothing"


def read_path(text: str) -> Keys:
    """Parse a path that an author wrote."""
    try:
        return parse_path(text)
    except DefinitionError as error:
        raise mistake(error.problem) from None


class Step(ABC):
    """One difference between two versions. Make one with `move`, `added` and the like.

    In every method, `up` is the direction: True from the older version to the newer.
    """

    # False for a step with `keep=False`, whose field does not come back.
    lossless = True
    # The step passes the whole object to an author's function.
    sees_object = False
    # The step runs code that could hang or crash.
    may_hang = False
    # What the other version does with a value that the step reports as rounded.
    rounds = "would show this value rounded"
    # The steps within an `each`.
    steps: "tuple[Step, ...]" = ()

    def __init__(self, name: str, path: str, *arguments: object, **options: object) -> None:
        self.name = name
        self.origin = caller()
        self.segments = read_path(path)
        self.path = format_path(self.segments)
        self.arguments = (self.path, *arguments)
        self.options = options

    def __repr__(self) -> str:
        words = [_as_written(argument) for argument in self.arguments]
        words += [f"{name}={_as_written(value)}" for name, value in self.options.items()]
        return f"{self.name}({', '.join(words)})"

    @abstractmethod
    def compile(self, context: CompileContext) -> CompiledStep | None:
        """Return what to run in one direction."""

    @abstractmethod
    def reshape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """Return an object's schema after this step. New fields come from the target's, `hint`."""

    @abstractmethod
    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        """Raise DefinitionError unless the step suits the schemas on its two sides."""

    def paths(self) -> list[Keys]:
        """Return each path that the step reads or writes."""
        return [self.segments]

    def write_hints(self, writer: HintWriter, up: bool) -> None:  # noqa: B027
        """Tell the stash what it cannot learn by comparing. Most steps have nothing to tell."""

    def sources(self, path: FieldPath, up: bool) -> list[FieldPath]:
        """Given a path after this step, return the paths that its value may have come from."""
        return [path]

    def vacated_parents(self, up: bool) -> list[Keys]:
        """Return the objects that the step moves a field out of."""
        return []

    def check_top_level(self) -> None:
        """Raise DefinitionError if the step names what a webhook may not change."""
        for path in self.paths():
            if not path:
                raise self.mistake("it needs a path")
            try:
                check_editable(path)
            except ConversionError as error:
                raise self.mistake(str(error)) from None

    def mistake(self, problem: str) -> DefinitionError:
        return mistake(f"{self.name}({self.path!r}): {problem}", self.origin)

    def find(self, schema: Schema, path: Keys, version: str, *types: str) -> Schema:
        """Return the schema at a path, which must be there and have one of `types`, if given."""
        for depth, key in enumerate(path):
            found = schema.field(key)
            if found is None:
                parent = format_path(path[:depth])
                if schema.type == "array":
                    advice = f"{parent} is a list, so put the step inside each({parent!r}, ...)"
                else:
                    advice = suggest(key, schema.fields)
                missing = format_path(path[: depth + 1])
                raise self.mistake(f"{version} has no {missing} at this step; {advice}")
            schema = found
        actual = schema.type
        suits = actual in types or (actual in _NUMERIC and not _NUMERIC.isdisjoint(types))
        if types and actual is not None and not suits and not schema.int_or_string:
            raise self.mistake(
                f"{format_path(path)} has the type {actual} in {version}, "
                f"and this step needs {' or '.join(types)} there"
            )
        return schema


def in_order(steps: Sequence[Step], up: bool) -> Sequence[Step]:
    return steps if up else steps[::-1]


def sources_of(path: FieldPath, steps: Sequence[Step], up: bool) -> list[FieldPath]:
    """Given a path after some steps, return the paths that its value may have come from."""
    paths = [path]
    for step in in_order(steps, not up):
        paths = [source for path in paths for source in step.sources(path, up)]
    return paths


def source_path(step: Step, steps: Sequence[Step], up: bool) -> FieldPath | None:
    """Return the path that a step's value has before all of `steps`, which hold that step."""
    for index, one in enumerate(steps):
        if (inner := source_path(step, one.steps, up)) is not None or one is step:
            path = one.segments if inner is None else (*one.segments, EACH, *inner)
            earlier = steps[:index] if up else steps[index + 1 :]
            return next(iter(sources_of(path, earlier, up)), path)
    return None


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        yield from all_steps(step.steps)


def collect_hints(steps: Sequence[Step], writer: HintWriter, up: bool) -> HintWriter:
    """Have each step write its hints, and return the writer for the paths after the last."""
    for step in in_order(steps, up):
        step.write_hints(writer, up)
        writer = writer.after(partial(step.sources, up=up))
    return writer


def _as_written(value: object) -> str:
    return str(getattr(value, "__name__", None) or repr(value))
