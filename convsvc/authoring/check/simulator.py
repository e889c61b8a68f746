"""Conversions as the API server has them made, timed and cut short when they are stuck."""

import re
import time
import traceback
from dataclasses import dataclass, replace
from pathlib import Path

from convsvc.authoring.check.alarm import OverdueError, alarm
from convsvc.authoring.check.faults import ConversionFailedError, Fault
from convsvc.authoring.check.findings import Rule
from convsvc.authoring.check.messages import Conversion, Tell
from convsvc.authoring.check.step_index import discards
from convsvc.authoring.check.trees import at, differing, stash_of, with_sorted_keys, with_stash
from convsvc.authoring.schemas import Place, Trail, place_of
from convsvc.engine.run import Run
from convsvc.engine.schema import OPEN, Schema, normalise, prune
from convsvc.engine.steps import Step, transform
from convsvc.errors import ConversionError, DefinitionError
from convsvc.kube import values
from convsvc.kube.paths import parse_path
from convsvc.kube.values import ABSENT, JsonObject
from convsvc.plugins.converter import Converter

_ANY_OBJECT: Schema = {"type": "object", OPEN: True}


@dataclass(frozen=True)
class Hop:
    """One conversion's result."""

    obj: JsonObject
    seconds: float
    # A step with `keep=False` or `back=False` took something away.
    discarded: bool
    # The stash held a value that no longer fitted.
    dropped: bool


def version_of(obj: JsonObject) -> str:
    """Return the version in the object's apiVersion."""
    return str(obj.get("apiVersion")).rpartition("/")[2]


class Trips:
    """Converts objects, and does to them what the API server does between two calls."""

    def __init__(self, converter: Converter, timeout: float, tell: Tell) -> None:
        self.converter = converter
        self.timeout = timeout
        self._tell = tell
        steps = [step for edge in converter.edges for step in edge.steps]
        self._discarding = {id(step) for step in steps if discards(step)}
        # Without a CRD, to change nothing is the only sign of a misspelt path.
        self.idle = {} if converter.crd else {id(step): step for step in steps}

    def schema(self, version: str) -> Schema:
        """Return the version's schema; without a CRD, one that allows anything."""
        return self.converter.crd.raw_schemas[version] if self.converter.crd else _ANY_OBJECT

    def pruned(self, obj: JsonObject) -> JsonObject:
        """Return `obj` as the API server passes it on."""
        return self._tidy(prune(obj, self.schema(version_of(obj))))

    def stored(self, obj: JsonObject) -> JsonObject:
        """Return `obj` as the API server keeps it: pruned and defaulted."""
        return self._tidy(normalise(obj, self.schema(version_of(obj))))

    @staticmethod
    def _tidy(obj: JsonObject) -> JsonObject:
        tidy: JsonObject = with_sorted_keys(with_stash(obj, stash_of(obj)))
        metadata = tidy.get("metadata")
        if isinstance(metadata, dict) and not metadata.get("labels"):
            metadata.pop("labels", None)
        return tidy if metadata else {**tidy, "metadata": {}}

    def convert(self, obj: JsonObject, to: str) -> Hop:
        """Convert `obj`, or raise ConversionFailedError."""
        discarded = False

        def watch(step: Step, up: bool, before: JsonObject, after: JsonObject) -> None:
            nonlocal discarded
            if id(step) in self.idle and not values.same(before, after):
                del self.idle[id(step)]
            if id(step) in self._discarding:
                discarded |= any(at(before, one) is not ABSENT for one in differing(before, after))

        run = Run(explain=watch if self._discarding or self.idle else None)
        versions = f"{version_of(obj)} -> {to}"
        self._tell(conversion := Conversion(obj, to))
        try:
            with alarm(self.timeout):
                started = time.perf_counter()
                result = self.converter.convert(obj, to, run)
                return Hop(result, time.perf_counter() - started, discarded, run.stash_dropped > 0)
        except OverdueError as error:
            problem = f"the conversion was stuck{_where(error)}"
            fix = "make the function return for this object, or raise ConversionError"
            fault = Fault(Rule.STUCK, versions, (), problem, fix)
        except MemoryError:
            problem, fix = "the conversion ran out of memory", "bound what the function builds"
            fault = Fault(Rule.CRASH, versions, (), problem, fix)
        except ConversionError as error:
            trail = _trail(error.path or "")
            # The path is in the shape of one version or the other; either may have the map.
            places = [place_of(trail, self.schema(one)) for one in (version_of(obj), to)]
            fault = _failure(error, versions, max(places, key=lambda place: place.count(None)))
        raise ConversionFailedError(replace(fault, failed=conversion))

    def converts(self, obj: JsonObject, to: str) -> list[Fault]:
        """Convert `obj`, as a law that asks for nothing more."""
        self.convert(obj, to)
        return []


def _failure(error: ConversionError, versions: str, place: Place) -> Fault:
    cause = error.__cause__
    if cause is None and _is_misbehaviour(error):
        return Fault(Rule.CRASH, versions, place, error.cause, error.fix or "")
    if cause is None or isinstance(cause, ConversionError):
        problem = f"a value that the schema allows is refused: {error.cause}"
        fix = (
            "if such values can exist, convert them too, since one that is stored fails every "
            "list; if not, rule them out in the schema, or see with --live that none is stored"
        )
        return Fault(Rule.REFUSED, versions, place, problem, fix, "warning")
    problem = f"the function raised {type(cause).__name__}{_where(cause)}"
    fix = 'handle this value, or refuse it in your own words with raise ConversionError("...")'
    return Fault(Rule.CRASH, versions, place, problem, fix, detail=" ".join(str(cause).split()))


def _is_misbehaviour(error: ConversionError) -> bool:
    """Whether the engine refused what a function did, such as to return a set, and not a value."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals["__name__"] in (transform.__name__, values.__name__)


def _trail(path: str) -> Trail:
    """Read an error's path, which has indexes; each comes out as 0."""
    trail: list[str | int] = []
    try:
        for number, part in enumerate(re.split(r"\[\d+\]", path)):
            trail += [0] * bool(number)
            trail += parse_path(part.lstrip(".")) if part else ()
    except DefinitionError:  # An author's own `path=` may be anything.
        return (path,)
    return tuple(trail)


def _where(error: BaseException) -> str:
    """Return the last place in the author's own code that `error` passed through."""
    ours = Path(__file__).parents[2]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        library = "site-packages" in file.parts or file.is_relative_to(Path(re.__file__).parents[1])
        if file.is_file() and not library and not file.is_relative_to(ours):
            return f" at {file.name}:{frame.lineno}"
    return ""
