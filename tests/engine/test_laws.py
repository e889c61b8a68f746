"""The five laws, over generated converters, objects and edits.

CONVSVC_LAW_CASES=10000 runs the full set, and CONVSVC_LAW_SEED sets the first seed.
"""

import pytest

from tests.support.laws import LAWS, failures, raise_smallest, seeds


@pytest.fixture(scope="module")
def found():
    return [failure for seed in seeds(400) for failure in failures(seed)]


@pytest.mark.timeout(0)
@pytest.mark.parametrize("law", LAWS, ids=lambda law: law.__name__)
def test_law(found, law):
    raise_smallest(found, law)
