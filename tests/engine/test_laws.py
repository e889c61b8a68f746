"""The five laws and the guard's rules, over generated converters, objects and edits.

CONVSVC_LAW_CASES=10000 runs the full set, and CONVSVC_LAW_SEED sets the first seed.
"""

import pytest

from tests.support.guard_laws import GUARD_LAWS
from tests.support.laws import LAWS, failures, raise_smallest, seeds


@pytest.fixture(scope="module")
def found():
    of_the_guard = [failure for seed in seeds(40) for failure in failures(seed, GUARD_LAWS)]
    return [failure for seed in seeds(300) for failure in failures(seed)] + of_the_guard


@pytest.mark.timeout(0)
@pytest.mark.parametrize("law", LAWS + GUARD_LAWS, ids=lambda law: law.__name__)
def test_law(found, law):
    raise_smallest(found, law)
