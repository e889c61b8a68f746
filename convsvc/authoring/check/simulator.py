"""A stand-in for the API server: it calls the converter, and prunes and defaults between calls."""

import signal
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from convsvc.authoring.check.faults import ConversionFailedError, ObjectFault
from convsvc.authoring.check.findings import Rule
from convsvc.authoring.check.messages import Conversion, Tell
from convsvc.authoring.check.step_index import discards
from convsvc.engine.options import ConvertOptions, ConvertStats, Troubles
from convsvc.engine.stash.format import QUARANTINE_LABEL, QUARANTINE_REASON
from convsvc.engine.stash.sent import stash_of
from convsvc.engine.steps import Step
from convsvc.errors import ConversionError, Reason
from convsvc.kube.crd import version_of
from convsvc.kube.paths import EACH, FieldPath, format_path
from convsvc.kube.pruning import prune, prune_and_default
from convsvc.kube.schema import UNKNOWN_OBJECT, Schema
from convsvc.kube.values import ABSENT, JsonObject, differing_paths, same, value_at, with_value
from convsvc.plugins.converter import Converter

# The folders of convsvc and of Python's own library. A finding never points into them.
_NOT_THE_AUTHORS = (Path(__file__).parents[2], Path(sysconfig.get_path("stdlib")))
# Seconds after which the alarm rings again, in case a bare `except` caught it.
_REPEAT_SECONDS = 0.1


class TimedResult(NamedTuple):
    obj: JsonObject
    seconds: float
    # A step with `keep=False` or `back=False` took something away.
    discarded: bool
    stats: ConvertStats
    # What the last step gave, before the engine pruned it. It is known only with `watched`.
    unpruned: JsonObject


def bare(obj: JsonObject) -> JsonObject:
    """Return `obj` without its stash and quarantine marks, and with no empty map in their place."""
    marks = {"labels": [QUARANTINE_LABEL], "annotations": [QUARANTINE_REASON, *stash_of(obj)]}
    for name, keys in marks.items():
        if isinstance(section := value_at(obj, ("metadata", name)), dict):
            kept = {key: text for key, text in section.items() if key not in keys}
            obj = with_value(obj, ("metadata", name), kept or ABSENT)
    return obj


class FakeApiServer:
    def __init__(self, converter: Converter, timeout: float, tell: Tell) -> None:
        self.converter, self.timeout, self.tell = converter, timeout, tell
        steps = [step for edge in converter.edges for step in edge.steps]
        self._discarding = set(filter(discards, steps))
        # The steps that have changed nothing so far. Without a CRD, only that shows a wrong path.
        self.idle = [] if converter.crd else steps

    def schema(self, version: str) -> Schema:
        return self.converter.crd.schemas[version] if self.converter.crd else UNKNOWN_OBJECT

    def pruned(self, obj: JsonObject) -> JsonObject:
        """Return a webhook's answer as the API server passes it on."""
        return _as_sent(prune(obj, self.schema(version_of(obj))))

    def stored(self, obj: JsonObject) -> JsonObject:
        """Return `obj` as the API server keeps it: pruned and defaulted."""
        return _as_sent(prune_and_default(obj, self.schema(version_of(obj))))

    def read(self, obj: JsonObject, version: str) -> JsonObject:
        return self.stored(self.convert(obj, version).obj)

    def convert(self, obj: JsonObject, to: str, *, watched: bool = False) -> TimedResult:
        """Convert `obj`, or raise ConversionFailedError."""
        discarded, unpruned = False, obj

        def watch(step: Step, up: bool, before: JsonObject, after: JsonObject) -> None:
            nonlocal discarded, unpruned
            unpruned = after
            if step in self.idle and not same(before, after):
                self.idle.remove(step)
            if step in self._discarding:
                changed = differing_paths(before, after)
                discarded |= any(value_at(before, path) is not ABSENT for path in changed)

        explain = watch if watched or self._discarding or self.idle else None
        conversion, versions = Conversion(obj, to), f"{version_of(obj)} -> {to}"

        def timed() -> TimedResult:
            stats = ConvertStats(troubles=Troubles() if watched else None)
            started = time.perf_counter()
            result = self.converter.convert(obj, to, ConvertOptions(explain=explain), stats)
            return TimedResult(result, time.perf_counter() - started, discarded, stats, unpruned)

        try:
            return self._in_time(conversion, timed)
        except OverdueError as error:
            problem = f"the conversion was stuck{_where(error)}"
            fix = "make the function return for this object, or raise ConversionError"
            fault = ObjectFault(Rule.STUCK, versions, (), problem, fix)
        except MemoryError:
            problem, fix = "the conversion ran out of memory", "bound what the function builds"
            fault = ObjectFault(Rule.CRASH, versions, (), problem, fix)
        except ConversionError as error:
            # The error may have either version's path. Take the schema that knows more of its maps.
            paths = [self.schema(one).generalised(error.keys) for one in (version_of(obj), to)]
            fault = _fault_for(error, versions, max(paths, key=lambda path: path.count(EACH)))
        raise ConversionFailedError(fault._replace(failed=conversion))

    def _in_time(self, conversion: Conversion, call: Callable[[], TimedResult]) -> TimedResult:
        self.tell(conversion)
        started = time.process_time()
        try:
            return _within(self.timeout, call)
        except OverdueError:
            if time.process_time() - started > self.timeout / 2:
                raise
        # The process has hardly run, so a busy or suspended machine may be the cause.
        self.tell(conversion)
        return _within(self.timeout, call)


def _as_sent(obj: JsonObject) -> JsonObject:
    """Return a copy as the API server sends it: with a `metadata`, and with its keys sorted."""
    return dict(msgspec.to_builtins({"metadata": {}, **obj}, order="sorted"))


def _fault_for(error: ConversionError, versions: str, path: FieldPath) -> ObjectFault:
    if error.reason is Reason.RAISED and (cause := error.__cause__):
        problem = f"the function raised {type(cause).__name__}{_where(cause)}"
        fix = 'handle this value, or refuse it in your own words with raise ConversionError("...")'
        detail = " ".join(str(cause).split())
        return ObjectFault(Rule.CRASH, versions, path, problem, fix, detail=detail)
    if error.reason is not Reason.REFUSED:
        return ObjectFault(Rule.CRASH, versions, path, error.problem, error.fix or "")
    problem = f"a value that the schema allows is refused: {error.problem}"
    fix = (
        "if such values can exist, convert them too, since one that is stored fails every "
        "list; if not, rule them out in the schema, or see with --live that none is stored"
    )
    # An author's function may have named a path within the value.
    detail = f"At {error.path}" if error.path and error.path != format_path(error.keys) else ""
    fault = ObjectFault(Rule.REFUSED, versions, path, problem, fix, "warning", detail)
    return fault._replace(refusal=f"it is refused: {error.problem}")


def _where(error: BaseException) -> str:
    """Return the last file and line of the author's own code that `error` passed through."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        library = "site-packages" in file.parts or any(map(file.is_relative_to, _NOT_THE_AUTHORS))
        if file.is_file() and not library:
            return f" at {file.name}:{frame.lineno}"
    return ""


class OverdueError(BaseException):
    """The time is up. Not an Exception, so that a converter's `except` lets it through."""


def _within(seconds: float, call: Callable[[], TimedResult]) -> TimedResult:
    """Call a function, and raise OverdueError in it after `seconds`. A timer of pytest stays."""
    if threading.current_thread() is not threading.main_thread():
        return call()  # Only the main thread gets signals.
    rung: list[OverdueError] = []
    calling = False

    def ring(number: int, frame: object) -> None:
        # An error outside the `try` would leave the timer running, to end the process later.
        if calling:
            rung.append(OverdueError())
            raise rung[-1]

    started = time.monotonic()
    handler = signal.signal(signal.SIGALRM, ring)
    left, interval = signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)
    try:
        calling = True
        return call()
    finally:
        calling = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        if left:
            left = max(left - (time.monotonic() - started), _REPEAT_SECONDS)
            signal.setitimer(signal.ITIMER_REAL, left, interval)
        if rung:  # The function may have swallowed the error, or turned it into another.
            raise rung[0]
