"""What every step is: a difference between two versions, at a path."""

import difflib
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable
from types import FrameType
from typing import TypeAlias

from convsvc.engine.operation import Operation, Site
from convsvc.engine.schema import INT_OR_STRING, Schema, child_schema
from convsvc.errors import ConversionError, DefinitionError
from convsvc.kube.metadata import EDITABLE, check_key
from convsvc.kube.paths import Path, format_path, parse_path

Origin: TypeAlias = tuple[str, int]

_OURS = ("convsvc.engine", "convsvc.plugins")
_NUMERIC = frozenset({"integer", "number"})


def calling_frame() -> FrameType | None:
    """Return the frame of the nearest code that is not convsvc's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).startswith(_OURS):
        frame = frame.f_back
    return frame


def caller() -> Origin | None:
    """Return the file and line of that code."""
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


def read_path(text: str) -> Path:
    """Parse a path that an author wrote."""
    try:
        return parse_path(text)
    except DefinitionError as error:
        raise mistake(error.problem) from None


class Step(ABC):
    """One difference between two versions. Make one with `move`, `added` and the like."""

    # False if the author has waived the round trip for this field.
    lossless = True

    def __init__(self, name: str, path: str, *arguments: object, **options: object) -> None:
        self.name = name
        self.origin = caller()
        self.segments = read_path(path)
        self.path = format_path(self.segments)
        self._arguments = (self.path, *arguments)
        self._options = options

    def __repr__(self) -> str:
        words = [_spell(argument) for argument in self._arguments]
        words += [f"{name}={_spell(value)}" for name, value in self._options.items()]
        return f"{self.name}({', '.join(words)})"

    @abstractmethod
    def compile(self, site: Site) -> Operation | None:
        """Return what to run in one direction."""

    @abstractmethod
    def reshape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """Return an object's schema after this step. `hint` has what the step makes anew."""

    @abstractmethod
    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        """Raise DefinitionError unless the step suits the schemas on its two sides."""

    def paths(self) -> list[Path]:
        """Return each path that the step reads or writes."""
        return [self.segments]

    def vacates(self, up: bool) -> Path:
        """Return the path that the step takes a field away from, if any."""
        return ()

    def leaves_parent(self, up: bool, length: int) -> bool:
        """Tell whether the step takes a field out of its ancestor at that depth, to elsewhere."""
        return False

    def check_top_level(self) -> None:
        """Raise DefinitionError if the step names what a webhook may not change."""
        for path in self.paths():
            if not path:
                raise self.mistake("it needs a path")
            editable = len(path) in (2, 3) and path[1] in EDITABLE
            if path[0] in ("apiVersion", "kind") or (path[0] == "metadata" and not editable):
                raise self.mistake(
                    f"a webhook cannot change {format_path(path)}; of the envelope, only "
                    'metadata.labels["key"] and metadata.annotations["key"]'
                )
            if path[0] == "metadata" and len(path) == 3:
                if path[2].startswith("convsvc/"):
                    raise self.mistake("keys that start with convsvc/ are reserved")
                try:
                    check_key(path[1], path[2])
                except ConversionError as error:
                    raise self.mistake(str(error)) from None

    def mistake(self, problem: str) -> DefinitionError:
        """Make the error for a mistake in this step."""
        return mistake(f"{self.name}({self.path!r}): {problem}", self.origin)

    def find(self, schema: Schema, path: Path, version: str, *types: str) -> Schema:
        """Return the schema at a path, which must be there and have one of `types`, if given."""
        for depth, key in enumerate(path):
            found = child_schema(schema, key)
            if found is None:
                parent = format_path(path[:depth])
                if schema.get("type") == "array":
                    advice = f"{parent} is a list, so put the step inside each({parent!r}, ...)"
                else:
                    advice = suggest(key, schema.get("properties", ()))
                missing = format_path(path[: depth + 1])
                raise self.mistake(f"{version} has no {missing} at this step; {advice}")
            schema = found
        actual = schema.get("type")
        suits = actual in types or (actual in _NUMERIC and not _NUMERIC.isdisjoint(types))
        if types and actual is not None and not suits and not schema.get(INT_OR_STRING):
            raise self.mistake(
                f"{format_path(path)} has the type {actual} in {version}, "
                f"and this step needs {' or '.join(types)} there"
            )
        return schema


def _spell(value: object) -> str:
    return str(getattr(value, "__name__", None) or repr(value))
