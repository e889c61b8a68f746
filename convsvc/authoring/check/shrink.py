"""Making an object as small as it can be while it still shows a fault."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from convsvc.kube.values import ABSENT, JsonObject, descendants, value_at, with_value

# Seconds to shrink one object. Most need a tenth; a slow converter must not hold up the report.
_SECONDS = 4.0
_KEPT = {("apiVersion",), ("kind",), ("metadata",), ("metadata", "name")}


def shrink(obj: JsonObject, shows_fault: Callable[[JsonObject], bool]) -> JsonObject:
    """Delete and simplify one part after another, until no such change keeps the fault."""
    deadline = time.monotonic() + _SECONDS
    shrinking = True
    while shrinking:
        shrinking = False
        paths = [path for path, _ in descendants(obj) if path not in _KEPT]
        # Largest first, and backwards, so that deleting a list's item moves none that is to come.
        for path in sorted(paths[::-1], key=len):
            for simpler in _simpler(value_at(obj, path)):
                if time.monotonic() > deadline:
                    return obj
                if shows_fault(candidate := with_value(obj, path, simpler)):
                    obj, shrinking = candidate, True
                    break
    return obj


def _simpler(value: Any) -> Iterator[Any]:
    if value is ABSENT:
        return
    yield ABSENT
    if isinstance(value, str) and len(value) > 1:
        yield from ("a", value[: len(value) // 2], value[len(value) // 2 :])
    elif type(value) in (int, float) and value not in (0, 1):
        yield 1
