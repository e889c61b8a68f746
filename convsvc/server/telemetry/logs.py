"""The log: one event a line, as JSON or for a terminal, written by a thread of its own.

An event's message is a constant. Whatever varies goes into `extra`.
"""

import contextlib
import functools
import json
import logging
import os
import queue
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime

from convsvc.server.token_bucket import TokenBucket
from convsvc.text import escaped

LogEvent = dict[str, object]

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}
# Warnings that agree in their message and these fields are repeats of one another.
_IDENTITY = ("kind", "object", "to_version", "crd", "source", "cause")
# A repeat is logged once in this time. The API server asks for a failing object ten times a second.
_REPEAT_WINDOW = 10.0  # seconds
# If nobody reads the log, events are dropped beyond this, so that calls are still answered.
_BACKLOG = 2000  # events
# Log collectors split lines at 16 kB.
_LONGEST_FIELD = 6000  # characters


class RepeatLimiter:
    """Holds back repeated warnings, and counts them into the next one that passes."""

    def __init__(self) -> None:
        # The burst holds 100 parallel failures several times over. Metrics count a longer flood.
        self._permitted = TokenBucket(rate=20, burst=500)
        # For each warning, oldest first: when it was last logged, and its repeats since then.
        self._seen: dict[tuple[str, ...], tuple[float, int]] = {}
        self._dropped = 0

    def admit(self, event: LogEvent, now: float) -> bool:
        """Return whether to log `event`, and if so add the `repeats` and `dropped` counts to it."""
        key = tuple(str(event.get(field)) for field in ("event", *_IDENTITY))
        logged, repeats = self._seen.get(key, (now - _REPEAT_WINDOW - 1, 0))
        if now - logged < _REPEAT_WINDOW:
            self._seen[key] = logged, repeats + 1
            return False
        if not self._permitted.take(now):
            self._dropped += 1
            return False
        if repeats:
            event["repeats"] = repeats
        if self._dropped:
            event["dropped"], self._dropped = self._dropped, 0
        self._seen.pop(key, None)
        self._seen[key] = now, 0
        if len(self._seen) > _BACKLOG:
            del self._seen[next(iter(self._seen))]
        return True


def as_text(event: LogEvent) -> str:
    """Format an event for a terminal. No field can forge a line or move the cursor."""
    fields = dict(event)
    clock, level, name = (str(fields.pop(key)) for key in ("time", "level", "event"))
    frames = str(fields.pop("traceback", "")).splitlines()
    pairs = " ".join(f"{key}={_quoted(str(value))}" for key, value in fields.items())
    lines = [f"{clock[11:23]} {level.upper():7} {name}  {pairs}", *(f"    {f}" for f in frames)]
    return "\n".join(escaped(line.rstrip()) for line in lines)


def _quoted(text: str) -> str:
    return f'"{text}"' if " " in text or not text else text


class _LogHandler(logging.Handler):
    def __init__(self, lines: queue.Queue[str | None], *, text: bool) -> None:
        super().__init__()
        self._lines = lines
        self._format = as_text if text else functools.partial(json.dumps, default=str)
        self._limiter = RepeatLimiter()

    def emit(self, record: logging.LogRecord) -> None:
        event: LogEvent = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
        }
        for name, value in vars(record).items():
            if name not in _STANDARD and value is not None:
                event[name] = value[:_LONGEST_FIELD] if isinstance(value, str) else value
        if record.levelno >= logging.WARNING and not self._limiter.admit(event, time.monotonic()):
            return
        if record.exc_info:
            event["traceback"] = "".join(traceback.format_exception(*record.exc_info))
        with contextlib.suppress(queue.Full):
            self._lines.put_nowait(self._format(event))


def _write(lines: queue.Queue[str | None]) -> None:
    # Write to the descriptor: a thread blocked in sys.stderr keeps the process from exiting.
    while (line := lines.get()) is not None:
        data = f"{line}\n".encode(errors="replace")
        with contextlib.suppress(OSError):
            while data:
                data = data[os.write(sys.stderr.fileno(), data) :]


@contextlib.contextmanager
def logging_to_stderr(log_format: str, level: str) -> Iterator[None]:
    lines: queue.Queue[str | None] = queue.Queue(_BACKLOG)
    text = log_format == "text" or (log_format == "auto" and sys.stderr.isatty())
    handler = _LogHandler(lines, text=text)
    writer = threading.Thread(target=_write, args=(lines,), daemon=True)
    writer.start()
    logging.getLogger().addHandler(handler)
    logging.getLogger("convsvc").setLevel(level.upper())
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        # Wait only briefly, since nobody may be reading standard error.
        with contextlib.suppress(queue.Full):
            lines.put(None, timeout=2)
            writer.join(2)
