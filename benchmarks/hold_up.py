"""The case that shows how long a conversion in the front keeps other calls waiting."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from convsvc.engine import blueprint
from convsvc.errors import ConversionError, ConvsvcError
from convsvc.kube.values import Json
from convsvc.plugins.converter import Converter
from convsvc.plugins.loading import load_all
from convsvc.server.workers.front import LARGEST_IN_FRONT, convert_exactly

from .contenders import run_convsvc
from .harness import Harness
from .objects import Object, review, subnetworks
from .results import Row, Target

_CONVERTER = Path(__file__).with_name("converters") / "burden.py"
_TO = "bench.example.com/v2"
_REPEATS = 9
_SHORT = Target("at most", 2)
# For each field of the converter, the items that cost it most for their size.
_ITEMS: list[tuple[str, Json]] = [
    ("moved", {}),
    ("moved", {"f0": 0}),
    ("filled", {}),
    ("durations", "1m1s"),
    ("durations", "1s" * 64),
    ("durations", "1" * 128),
    ("quantities", "1Mi"),
    ("quantities", 10**4000),
    ("maps", {}),
    ("maps", {str(number): 0 for number in range(128)}),
    ("untouched", {"a": [0.5]}),
    ("list", []),
]


def hold_up(harness: Harness) -> Iterator[Row]:
    """The worst reviews that the front takes: its time for each, and small calls beside them."""
    burdens, [loaded] = [*_burdens()], load_all([_CONVERTER])
    convert = partial(convert_exactly, blueprint.read(loaded.converter.blueprint()))
    bodies = [review([each], _TO) for each in burdens]
    if not any(map(convert, bodies)):
        raise ConvsvcError("the front takes none of the reviews that are to hold it up")

    def milliseconds(body: bytes) -> float:
        began = time.perf_counter()
        convert(body)
        return 1000 * (time.perf_counter() - began)

    worst = [
        max(median(map(milliseconds, [body] * _REPEATS)) for body in bodies)
        for _ in range(harness.rounds)
    ]
    yield Row("the front's time for its worst review", "ms", worst, target=_SHORT)

    # An easy review follows each, or the front would soon leave them all to the workers.
    sound = filter(partial(_converts, loaded.converter), burdens)
    beside = harness.reviews([one for each in sound for one in (each, _burden({}))], _TO)
    small = subnetworks(500)
    reviews = harness.reviews(small.objects, small.to)
    with run_convsvc("--bundled", "--converters", str(_CONVERTER)) as ours:
        load = partial(harness.load, ours, reviews, beside=beside, duration="1s")
        p99 = [1000 * load().p99 for _ in range(1 + harness.rounds)][1:]
    yield Row("small calls while the front's worst reviews run: p99", "ms", p99, target=_SHORT)


def _converts(converter: Converter, obj: Object) -> bool:
    try:
        return bool(converter.convert(obj, _TO))
    except ConversionError:
        return False


def _burdens() -> Iterator[Object]:
    """Yield objects with ever more of each item, up to the largest that the front accepts."""
    for field, item in _ITEMS:
        one, two = (len(review([_burden({field: [item] * n})], _TO)) for n in (1, 2))
        count = 1 + (LARGEST_IN_FRONT - one) // (two - one)
        while count:
            yield _burden({field: [item] * count})
            count = count * 2 // 3


def _burden(spec: Object) -> Object:
    envelope = {"apiVersion": "bench.example.com/v1", "kind": "Burden"}
    return {**envelope, "metadata": {"name": "burden"}, "spec": spec}
