"""Stashes that release 0.1.0 writes for generated converters, opened by today's engine."""

import json

import pytest

from convsvc.kube.values import ABSENT, differing_paths, value_at
from tests.support import laws
from tests.support.first_release import first_release, is_in_history
from tests.support.generated import LIVE
from tests.support.widgets import stash_of, without_stash

pytestmark = pytest.mark.skipif(not is_in_history(), reason="Git's history lacks release 0.1.0")


class OldCase(laws.Case):
    """The first release takes the object abroad. `damaged` is where it could not bring it back."""

    def __init__(self, seed, old):
        super().__init__(seed, covered=True)  # That release needs a step for each difference.
        # Today's engine also writes the defaults of a version on the way, so get them all first.
        self.original["metadata"].update(LIVE)
        for version in 2 * (*self.abroad, self.home):
            self.original = self.written(old(seed, self.original, version))
        self.damaged, self.read = [], {}
        for version in list(self.abroad):
            del self.abroad[version]
            there = (there := old(seed, self.original, version)) and self.written(there)
            if back := there and old(seed, there, self.home):
                if laws.canonical(self.written(back)) == laws.canonical(self.original):
                    self.abroad[version], self.read[version] = there, back
                else:
                    self.damaged.append((there, back))

    def assert_equal(self, a, b):
        """Compare values alone. Today's engine may stash what the first release did not."""
        super().assert_equal(without_stash(a), without_stash(b))


def it_opens_to_the_same_values(case):
    for version, there in case.abroad.items():
        case.assert_equal(read := case.convert(there, case.home), case.original)
        # The API server adds no default to what it reads, so none may be missing either.
        missing = differing_paths(read["spec"], before := case.read[version]["spec"])
        assert [p for p in missing if value_at(before, p) not in (ABSENT, None, {})] == []
    for there, back in case.damaged:
        assert laws.tokens(case.converter.convert(there, case.home)) >= laws.tokens(back)


def a_write_through_any_version_rewrites_it(case):
    for version, there in case.abroad.items():
        other = case.random.choice([name for name in case.converter.versions if name != version])
        rewritten = case.written(case.convert(there, other))
        assert all(json.loads(text).get("format", 2) == 2 for text in stash_of(rewritten).values())
        case.assert_equal(case.convert(rewritten, case.home), case.original)


LAWS = [
    it_opens_to_the_same_values,
    a_write_through_any_version_rewrites_it,
    laws.a_changed_value_shows_and_nothing_else_changes,
    laws.any_edit_wins,
    laws.kept_values_follow_their_items,
]


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    with first_release(tmp_path_factory.mktemp("release")) as convert:
        yield convert


@pytest.fixture(scope="module")
def found(old):
    cases = (laws.failures(s, LAWS, lambda seed: OldCase(seed, old)) for s in laws.seeds(200))
    return [failure for case in cases for failure in case]


@pytest.mark.timeout(0)
@pytest.mark.parametrize("law", LAWS, ids=lambda law: law.__name__)
def test_law(found, law):
    laws.raise_smallest(found, law)


def test_most_cases_have_a_stash_of_format_1(old):
    cases = [OldCase(seed, old) for seed in range(30)]
    texts = [str([stash_of(there) for there in case.abroad.values()]) for case in cases]
    assert sum('"format":1' in text for text in texts) > 15
