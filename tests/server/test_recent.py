import pytest

from convsvc.errors import ObjectName
from convsvc.server.telemetry.recent import RecentResults
from convsvc.worker.outcome import Incident, Notice, ReviewOutcome, ReviewResult


def after(conversions):
    """Each letter is the name of an object that is quarantined, and each dot a sound object."""
    recent = RecentResults()
    for name in conversions:
        outcome = ReviewOutcome(ReviewResult.SUCCESS)
        if name != ".":
            notices = {Notice.QUARANTINED: Incident(object=ObjectName("Kiln", "prod", name))}
            outcome = ReviewOutcome(ReviewResult.QUARANTINED, notices=notices)
        recent.note(outcome, "v2", True, 0)
    return recent


@pytest.mark.parametrize(
    ("conversions", "mostly"),
    [
        pytest.param("abc", True, id="every object"),
        pytest.param("." * 5000 + "abc" * 60, True, id="after a long healthy run"),
        pytest.param("a" * 500, False, id="one object that is read often"),
        pytest.param("." * 20 + "abc", False, id="a few at the end of a list"),
        pytest.param("ab" * 50 + ".", False, id="once one is corrected"),
    ],
)
def test_a_faulty_converter_is_told_from_bad_objects(conversions, mostly):
    assert after(conversions).is_mostly_quarantined(1) is mostly
    assert not after(conversions).is_mostly_quarantined(3601)


def test_a_kind_fails_for_a_minute_and_never_for_a_bad_request():
    recent = RecentResults()
    recent.note(ReviewOutcome(ReviewResult.BAD_REQUEST, Incident()), "v2", False, 0)
    assert not recent.is_failing(1)
    recent.note(ReviewOutcome(ReviewResult.TIMEOUT, Incident()), "v2", False, 10)
    assert [recent.is_failing(69), recent.is_failing(71)] == [True, False]
