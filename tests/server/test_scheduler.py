"""Each numbered rule in the scheduler's docstring, as a table on a fake clock.

An object's kind is the first letter of its name. There are two workers and a spare, and the budget
is 2 s, unless a test says otherwise.
"""

import random
import signal
from collections import Counter

import pytest

from convsvc.kube.review import Head
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.scheduler.scheduler import (
    TICK,
    AnswerCall,
    ForkWorker,
    KillWorker,
    SendCall,
    SetTimer,
)
from convsvc.worker.outcome import OUT_OF_MEMORY, ReviewOutcome, ReviewResult, WorkerPosition
from tests.support.simulation import (
    CRASHES,
    HANGS,
    MIB,
    QUICK,
    Attempt,
    Review,
    Simulation,
    scheduler_for,
)

case = pytest.param


def soon_after(time):
    """Match a time up to a tick and a fork later."""
    return pytest.approx(time + 0.0125, abs=0.0126)


def taking(seconds, names, **options):
    """Reviews that arrive a microsecond apart, and spend `seconds` in built-in steps."""
    attempts = (Attempt(seconds),)
    return [Review(name, n / 1e6, attempts, **options) for n, name in enumerate(names.split())]


def stuck(kinds, each):
    """`each` different objects of each kind, all of which hang. Kinds arrive 0.2 s apart."""
    return [
        Review(f"{kind}{n}", at / 5, (HANGS,)) for at, kind in enumerate(kinds) for n in range(each)
    ]


@pytest.mark.parametrize(
    ("arrivals", "order"),
    [
        case("a1 a2 a3 a4", "a1 a2 a3 a4", id="one kind is first come, first served"),
        case("a1 b1 c1 d1 e1", "a1 b1 c1 d1 e1", id="so are different kinds"),
        case("a1 a2 a3 a4 b1", "a1 b1 a2 a3 a4", id="a kind passes another's backlog"),
        case("x1 y1 a1 a2 a3 b1 b2 b3", "x1 y1 a1 b1 a2 b2 a3 b3", id="backlogs alternate"),
    ],
)
def test_1_kinds_take_turns(arrivals, order):
    run = Simulation(taking(0.001, arrivals), workers=1)
    assert [name for _, name in run.sent] == order.split()


@pytest.mark.parametrize(
    ("last", "sent"),
    [
        case(Review("c1", 0.01), 0.01, id="a kind with no worker takes it at once"),
        case(Review("a2", 0.01), 0.1, id="a kind that has a worker waits for a second"),
        case(Review("c1", 0.01, large=True), 0.1, id="a large call waits for a second"),
    ],
)
def test_2_the_last_free_worker_is_kept(last, sent):
    run = Simulation([*taking(0.1, "a1 b1"), last])
    assert run.first_sent(last.name) == pytest.approx(sent, abs=1e-4)


def test_2_a_large_call_takes_the_last_worker_after_a_quarter_of_a_second():
    flood = taking(0.01, " ".join(f"{kind}{n}" for n in range(100) for kind in "abd"))
    large = [Review(name, 0.005, (Attempt(0.015),), large=True) for name in ("c1", "c2")]
    run = Simulation([*flood, *large])
    assert run.first_sent("c1") == soon_after(0.255)
    assert run.first_sent("c2") >= run.results("c1")[0][0]


@pytest.mark.parametrize(
    ("review", "forks"),
    [
        case(Review("a", 0, (Attempt(0.015, step=0),)), [], id="done within a tick"),
        case(Review("a", 0, (Attempt(1, step=0),)), [soon_after(TICK)], id="in an author's code"),
        case(Review("a", 0, (Attempt(1),), large=True), [soon_after(TICK)], id="large"),
        case(Review("a", 0, (Attempt(0.2),)), [], id="only short of CPU"),
        case(Review("a", 0, (Attempt(1),)), [soon_after(0.25)], id="short of CPU for too long"),
    ],
)
def test_3_a_worker_is_forked_for_a_stuck_call(review, forks):
    run = Simulation([review])
    assert run.forks == forks
    assert [result for _, result in run.results("a")] == ["success"]


@pytest.mark.parametrize(("until", "workers"), [(4.9, 4), (6.1, 3)])
def test_3_an_extra_worker_goes_after_five_idle_seconds(until, workers):
    run = Simulation([Review("a", 0, (Attempt(0.1, step=0),))], until=until)
    assert len(run.memory) == workers
    assert [cause for _, cause in run.kills] == [None] * (4 - workers)


def test_3_at_most_twelve_workers_are_extra():
    assert Simulation(stuck("abcdefghijklmnopqrst", 1), budget=60, until=9).most_workers == 3 + 12


@pytest.mark.parametrize(
    ("held", "workers"),
    [
        case(stuck("a", 20), 2 + 4, id="one kind gets four extra workers"),
        case([Review("a", 0, (HANGS,))] * 20, 2, id="the same object gets none"),
        case([each._replace(large=True) for each in stuck("a", 20)], 2, id="large calls get none"),
        case(stuck("ab", 20), 2 + 6, id="kinds that have a worker get six in all"),
        case(stuck("abc", 20), 2 + 6 + 1, id="a further kind gets one"),
    ],
)
def test_4_stuck_kinds_hold_a_limited_number_of_workers(held, workers):
    assert len(Simulation(held, budget=60, until=5).sent) == workers


@pytest.mark.parametrize(
    ("held", "name", "served"),
    [
        case(stuck("a", 5), "a-healthy", True, id="beside five stuck objects of its kind"),
        case([Review("a", 0, (HANGS,))] * 20, "a-healthy", True, id="beside one, asked for often"),
        case(stuck("a", 6), "a-healthy", False, id="not beside six"),
        case(stuck("abcdefg", 20), "z", True, id="beside seven stuck kinds"),
        case(stuck("abcdefghi", 20), "z", False, id="not beside nine"),
    ],
)
def test_4_a_healthy_call_is_served_at_once(held, name, served):
    run = Simulation([*held, Review(name, 5)], budget=60, until=9)
    assert run.first_sent(name) == (5 if served else None)


@pytest.mark.parametrize(
    ("limit", "waiting", "kills"),
    [
        case(0.5, Review("a-new", 1), 1, id="an answered call gives way"),
        case(60, Review("a-new", 1), 0, id="not while its caller waits"),
        case(0.5, Review("a0", 1), 0, id="not to the same object"),
        case(0.5, Review("a-new", 1, limit=0.03), 0, id="not to a call with little time left"),
    ],
)
def test_5_a_call_that_nobody_waits_for_gives_way(limit, waiting, kills):
    held = [each._replace(limit=limit) for each in stuck("a", 6)]
    run = Simulation([*held, waiting], budget=60, until=2)
    assert len(run.kills) == kills
    assert ("success" in [result for _, result in run.results(waiting.name)]) == bool(kills)


@pytest.mark.parametrize(("crashes", "seconds"), [(20, 0), (30, 1), (60, 4)])
def test_6_a_crashing_kind_is_slowed_and_no_other_is(crashes, seconds):
    crashing = [Review(f"a{n}", 0, (CRASHES,)) for n in range(crashes)]
    run = Simulation([*crashing, Review("a-healthy"), Review("b", 0.5)], budget=60)
    assert Counter(str(outcome.result) for *_, outcome in run.answers)["crash"] == crashes
    assert run.first_sent(f"a{crashes - 1}") == pytest.approx(seconds, abs=0.21)
    assert [result for _, result in run.results("a-healthy")] == ["success"]
    assert run.first_sent("b") == 0.5


BEHIND_OTHERS = [Review(f"a{n}", 0, (Attempt(0.5, step=0),)) for n in range(6)]


@pytest.mark.parametrize(
    ("reviews", "answer", "words", "killed"),
    [
        case(
            [Review("a", 0, (HANGS,))],
            (2, "timeout"),
            "A a, v1 -> v2: spec.job: the conversion timed out after 2 s. Fix: correct",
            [2],
            id="a call that hangs is blamed at the deadline",
        ),
        case(
            [Review("a", 0, (Attempt(1, step=0),), limit=0.3)],
            (0.3, "timeout"),
            "the caller waits no longer than this",
            [],
            id="a caller's shorter limit spares a worker that finishes",
        ),
        case(
            [Review("a", 0, (HANGS,), limit=0.3)],
            (0.3, "timeout"),
            "timed out after 0.3 s",
            [1.8],
            id="and one that does not is killed at nine tenths of the budget",
        ),
        case(
            [*BEHIND_OTHERS, Review("a", 0, (HANGS,))],
            (2, "timeout"),
            "of which it waited 0.50 s for a worker",
            [2.3],
            id="time in the queue does not count towards that",
        ),
        case(
            [*BEHIND_OTHERS, Review("a", 0, limit=0.3)],
            (0.3, "shed"),
            "A a, v1 -> v2: no worker was free in time to answer within 0.3 s, through no fault",
            [],
            id="a call that never gets a worker is shed",
        ),
        case(
            [*BEHIND_OTHERS, Review("a", 0, (Attempt(0.3, step=0),), limit=0.6)],
            (0.6, "shed"),
            "through no fault of this object",
            [],
            id="so is one that waited longer than it ran",
        ),
        case(
            [Review("a", 0, (HANGS._replace(index=40, earlier=1.5),))],
            (2, "timeout"),
            "the objects before number 41 (A a) had taken 1.50 s",
            [2],
            id="an object after slow ones is not blamed",
        ),
    ],
)
def test_7_a_call_is_answered_by_its_deadline(reviews, answer, words, killed):
    run = Simulation(reviews)
    assert run.results("a") == [(soon_after(answer[0]), answer[1])]
    assert words in run.message("a")
    assert [time for time, cause in run.kills if cause] == [soon_after(time) for time in killed]


def test_7_a_call_that_cannot_finish_in_time_is_shed_before_it_takes_a_worker():
    run = Simulation(taking(0.15, " ".join(f"a{n}" for n in range(60))), budget=3.1)
    assert Counter(str(outcome.result) for *_, outcome in run.answers) == {
        "success": 40,
        "shed": 20,
    }
    assert len(run.sent) == 40


@pytest.mark.parametrize(
    ("fault", "again", "reaches_a_worker"),
    [
        case(HANGS, Review("a", 11.9), False, id="after a timeout"),
        case(CRASHES, Review("a", 9.9), False, id="after a crash"),
        case(HANGS, Review("a", 12.1), True, id="not ten seconds after the timeout"),
        case(CRASHES, Review("a", 10.1), True, id="not ten seconds after the crash"),
        case(CRASHES, Review("a-changed", 1), True, id="not another object"),
    ],
)
def test_8_a_blamed_object_is_refused_from_memory(fault, again, reaches_a_worker):
    run = Simulation([Review("a", 0, (fault,)), again])
    (*_, first), (time, _, second) = run.answers
    assert len(run.sent) == 1 + reaches_a_worker
    assert ((time, second) == (again.at, first)) != reaches_a_worker


def test_8_the_same_objects_have_the_same_key_however_they_arrive():
    def key(uid, *chunks):
        return ReviewCall(Head("", uid, "", ""), list(chunks), 0, 0, 2, 2).key

    whole = key("one", b'{"uid":"one","objects":[1]}')
    assert whole == key("other", b'{"uid":"other",', b'"objects":[1]}')
    assert whole != key("one", b'{"uid":"one","objects":[2]}')


KILLED = Attempt(status=-signal.SIGKILL, step=0)
EXHAUSTED = Attempt(status=OUT_OF_MEMORY, step=0)
DEAD = Attempt(status=-signal.SIGKILL, reads=False)
FROZEN = Attempt(float("inf"), reads=False)


@pytest.mark.parametrize(
    ("used", "attempts", "tries", "result"),
    [
        case(True, (KILLED, QUICK), 2, "success", id="killed from outside"),
        case(True, (KILLED,), 2, "crash", id="killed twice"),
        case(True, (EXHAUSTED, QUICK), 2, "success", id="out of memory after earlier calls"),
        case(False, (EXHAUSTED, QUICK), 1, "crash", id="out of memory in a new worker"),
        case(False, (CRASHES, QUICK), 1, "crash", id="a segfault in a new worker"),
        case(True, (Attempt(status=4, step=0), QUICK), 2, "success", id="an earlier call's timer"),
        case(False, (DEAD, DEAD, DEAD, QUICK), 4, "success", id="dead before reading the call"),
        case(False, (DEAD,), 11, "crash", id="every worker is dead"),
        case(False, (FROZEN, QUICK), 2, "success", id="stopped before reading the call"),
    ],
)
def test_9_a_call_is_retried_if_its_worker_may_be_at_fault(used, attempts, tries, result):
    run = Simulation([*[Review("b")] * used, Review("a", 1, attempts)])
    assert [name for _, name in run.sent].count("a") == tries
    assert [got for _, got in run.results("a")] == [result]


OTHER_STEP = HANGS._replace(step=1)


@pytest.mark.parametrize(
    ("attempts", "answered", "result"),
    [
        case((Attempt(0.9, step=0),), 0.9, "success", id="a slow step has half of the budget"),
        case((HANGS,), 1, "quarantined", id="a step that hangs is then left out"),
        case((HANGS, OTHER_STEP), 1.5, "quarantined", id="a second one has a quarter"),
        case((CRASHES,), 0, "quarantined", id="a step that crashes is left out at once"),
    ],
)
def test_10_quarantine_leaves_time_to_convert_without_the_step(attempts, answered, result):
    run = Simulation([Review("a", 0, attempts, quarantine=True)])
    assert run.results("a") == [(pytest.approx(answered, abs=0.05), result)]


@pytest.mark.parametrize(("again", "takes"), [(60, 0), (62, 1)])
def test_10_the_step_stays_out_for_a_minute(again, takes):
    run = Simulation([Review("a", at, (HANGS,), quarantine=True) for at in (0, again)])
    assert run.results("a")[1] == (soon_after(again + takes), "quarantined")


CHART = 1536 * MIB
HUNGRY = Attempt(5, step=0, allocates=450)


def eight(attempt):
    return [Review(f"a{n}", 0, (attempt,)) for n in range(8)]


@pytest.mark.parametrize(
    ("limit", "served", "at_once"), [(1024, 3, 1), (1536, 3, 1), (2048, 6, 2), (None, 8, 6)]
)
def test_12_hungry_calls_are_served_in_turn_or_shed_for_memory(limit, served, at_once):
    run = Simulation(eight(HUNGRY), budget=16, memory_limit=limit and limit * MIB)
    results = Counter(str(outcome.result) for *_, outcome in run.answers)
    assert results == Counter(success=served, shed=8 - served)
    assert run.most_allocated // 450 == at_once
    for failure in filter(None, (outcome.failure for *_, outcome in run.answers)):
        assert "raise the container's memory limit" in str(failure)


@pytest.mark.parametrize(
    "other",
    [
        case(Review("b", 1), id="another kind"),
        case(Review("a-healthy", 1), id="the same kind"),
        case(Review("b", 1, large=True), id="a large review"),
        case(Review("b", 1, (HUNGRY._replace(seconds=0.01),)), id="another kind's hungry call"),
    ],
)
def test_13_a_hungry_kind_leaves_room_for_other_calls(other):
    run = Simulation([*eight(HUNGRY), other], budget=16, memory_limit=CHART)
    pauses = 6 * TICK * bool(other.attempts[0].allocates)
    assert run.results(other.name) == [(soon_after(1 + pauses), "success")]


@pytest.mark.parametrize("limit", [512, 768, 1024, 1536])
def test_13_two_stuck_kinds_and_two_hungry_ones_hold_up_no_other(limit):
    hungry = [Review(f"{k}{n}", 0.5, (HANGS._replace(allocates=50),)) for k in "cd" for n in (1, 2)]
    reviews = [*stuck("ab", 20), *hungry, Review("z", 5)]
    assert Simulation(reviews, budget=60, until=9, memory_limit=limit * MIB).first_sent("z") == 5


@pytest.mark.parametrize(
    ("attempt", "limit", "words"),
    [
        case(HUNGRY._replace(allocates=9999), 1536, "may take 512 MiB", id="a runaway"),
        case(HUNGRY, 768, "may take 356 MiB", id="more than a small limit has"),
        case(HANGS._replace(child=600), 1536, "may take 512 MiB", id="a child process"),
    ],
)
def test_14_a_call_is_blamed_only_once_it_had_all_that_a_worker_can_get(attempt, limit, words):
    run = Simulation([Review("a", 0, (attempt,))], memory_limit=limit * MIB)
    assert f"ran out of memory (a worker {words})" in run.message("a")


@pytest.mark.parametrize(("calls", "mib"), [(1, 450), (2, 100), (4, 45)])
def test_12_calls_grow_as_they_run_while_there_is_room(calls, mib):
    reviews = eight(HUNGRY._replace(allocates=mib))[:calls]
    run = Simulation(reviews, budget=16, memory_limit=CHART)
    assert (len(run.sent), run.most_allocated) == (calls, calls * mib)


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_faults_answers_each_call_once_and_leaves_the_usual_workers(seed):
    chance = random.Random(seed)
    scripts = [QUICK] * 6 + [HANGS, CRASHES, KILLED, EXHAUSTED, DEAD, FROZEN, Attempt(0.3)]
    scripts += [HUNGRY._replace(seconds=0.2), HANGS._replace(child=600)]
    reviews = [
        Review(
            f"{chance.choice('abcde')}{n}",
            chance.uniform(0, 3),
            tuple(chance.choices(scripts, k=3)),
            large=chance.random() < 0.1,
            quarantine=chance.random() < 0.3,
            limit=chance.choice([0.2, 30, 30]),
        )
        for n in range(150)
    ]
    run = Simulation(reviews, until=30, memory_limit=[None, 512 * MIB, CHART][seed % 3])
    for each in reviews:
        ((time, _),) = run.results(each.name)
        assert time <= each.at + min(2, each.limit) + TICK + 1e-6
    assert not any(run.scheduler.extra.values())
    assert (len(run.scheduler.idle), len(run.memory), len(run.scheduler.queue)) == (3, 3, 0)


@pytest.fixture
def scheduler():
    """One worker, pid 1, and a spare."""
    scheduler, _ = scheduler_for(1)
    assert scheduler.measured({}, 100) == [ForkWorker(), ForkWorker()]
    assert scheduler.forked(1, 100) == scheduler.forked(2, 100) == []
    return scheduler


def submit(scheduler):
    call = ReviewCall(Head("", "u", "a.io/v2", "A"), [b"{}"], 2, 100, 2, 102)
    assert scheduler.submitted(call, 100) == [SendCall(1, call), SetTimer()]
    return call


def test_after_the_front_was_held_up_a_waiting_answer_is_read_before_anyone_is_blamed(scheduler):
    call, outcome = submit(scheduler), ReviewOutcome(ReviewResult.SUCCESS)
    assert scheduler.tick({1: WorkerPosition()}, {}, 105) == [SetTimer()]
    assert scheduler.answered(1, outcome, [b"{}"], 105) == [AnswerCall(call, outcome, [b"{}"])]


def test_a_front_that_is_always_late_still_enforces_deadlines(scheduler):
    submit(scheduler)
    positions = {1: WorkerPosition(0, 100)}
    scheduler.tick(positions, {}, 105)
    assert KillWorker(1, "timeout") in scheduler.tick(positions, {}, 110)


@pytest.mark.parametrize(
    ("grown_to", "busy", "actions"),
    [
        case(260, False, [], id="under half of its headroom"),
        case(270, False, [KillWorker(1, "recycled"), ForkWorker()], id="over half"),
        case(270, True, [], id="never during a call"),
    ],
)
def test_a_leaking_worker_is_replaced_between_calls(scheduler, grown_to, busy, actions):
    scheduler.measured({1: 20 * MIB, 2: 20 * MIB}, 100)
    if busy:
        submit(scheduler)
    assert scheduler.measured({1: grown_to * MIB, 2: 20 * MIB}, 101) == actions
