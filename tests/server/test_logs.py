from convsvc.server.telemetry.logs import RepeatLimiter, as_text


def failure(name):
    return {"event": "conversion failed", "object": name}


def test_a_repeat_is_held_back_and_counted_into_the_next_event():
    limiter = RepeatLimiter()
    assert [limiter.admit(failure("a"), 100 + n) for n in range(4)] == [True, False, False, False]
    assert limiter.admit(failure("b"), 104)
    later = failure("a")
    assert limiter.admit(later, 111)
    assert later["repeats"] == 3


def test_a_flood_of_different_failures_is_bounded_and_owned_up_to():
    limiter = RepeatLimiter()
    admitted = sum(limiter.admit(failure(str(n)), 100) for n in range(2000))
    assert 499 <= admitted <= 500
    later = failure("later")
    assert limiter.admit(later, 101)
    assert later["dropped"] == 2000 - admitted


def test_text_on_a_terminal_stays_one_plain_line():
    event = {"time": "2030-01-02T03:04:05.678+00:00", "level": "warning", **failure("a b\n\x1b[2J")}
    assert as_text(event) == r'03:04:05.678 WARNING conversion failed  object="a b\n\x1b[2J"'
