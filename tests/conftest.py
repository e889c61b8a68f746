from pathlib import Path

import pytest

from convsvc.sandbox.cluster import Sandbox
from convsvc.sandbox.tools import MissingProgram

CORPUS = Path(__file__).parents[2] / "shared" / "corpus"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test whose program nobody builds for this platform. A failed download still fails."""
    try:
        return (yield)
    except MissingProgram as error:
        pytest.skip(str(error))


pytest_runtest_setup = pytest_runtest_call


@pytest.fixture(scope="session")
def sandbox():
    """One API server for all files: use names of your own, and remove what is cluster-wide."""
    with Sandbox() as box:
        yield box


@pytest.fixture(scope="session")
def corpus():
    """Published CRDs and their examples, which are kept beside the repository and not in it."""
    if not CORPUS.is_dir():
        pytest.skip(f"there is no corpus at {CORPUS}")
    return CORPUS


@pytest.fixture(scope="module")
def own_sandbox():
    """An API server for one file, whose tests may stop it or depend on all that it holds."""
    with Sandbox() as box:
        yield box
