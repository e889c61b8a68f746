"""`losses` against `prune`, which tests/e2e/test_pruning.py holds against a real API server."""

from random import Random

from convsvc.kube.losses import losses
from convsvc.kube.pruning import prune
from convsvc.kube.schema import Schema
from tests.support.structural import random_schema, random_value


def without_nulls(value):
    if isinstance(value, dict):
        return {name: without_nulls(child) for name, child in value.items() if child is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def test_where_no_loss_is_reported_no_value_of_the_right_types_is_pruned():
    rng, compared = Random(0), 0
    schemas = [Schema(random_schema(rng, depth=rng.randint(1, 2))) for _ in range(250)]
    for one in schemas:
        values = [prune(random_value(rng, one.raw), one) for _ in range(12)]
        for other in schemas:
            if other is not one and not any(losses(one, other)):
                compared += 1
                for value in filter(other.fits, values):
                    kept = prune(value, other)
                    assert without_nulls(kept) == without_nulls(value), (one, other)
    assert compared > 1000
