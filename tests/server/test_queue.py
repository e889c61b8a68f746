from convsvc.kube.review import Head
from convsvc.server.scheduler.call import Call
from convsvc.server.scheduler.queue import Lane, Queue


def call(arrived, body=b"", uid="u"):
    return Call(Head("", uid, "", ""), [body], len(body), arrived, 2, arrived + 2)


async def test_the_oldest_call_goes_first_but_none_waits_for_another_kinds_backlog():
    queue, lanes = Queue(workers=2), [Lane(large=False) for _ in range(3)]
    for arrived, lane in enumerate([1, 1, 0, 1, 0, 2], 1):
        queue.add(lanes[lane], call(arrived))
    assert [queue.take(3, 0, now)[1].arrived for now in range(10, 16)] == [1, 3, 6, 2, 5, 4]
    assert not queue


async def test_a_large_review_does_not_starve_while_one_worker_is_free_at_a_time():
    queue, large = Queue(workers=2), Lane(large=True)
    queue.add(large, call(1))
    queue.add(large, call(1))
    assert queue.take(1, 2, 1.1) is None
    large.running.append(queue.take(1, 2, 1.3)[1])
    assert queue.take(1, 3, 1.4) is None


async def test_the_last_worker_is_for_a_small_call_of_a_kind_that_has_none():
    queue, now = Queue(workers=2), 2.1
    busy, large, other = Lane(large=False), Lane(large=True), Lane(large=False)
    busy.running.append(call(0))
    queue.add(busy, call(1))
    queue.add(large, call(2))
    assert queue.take(1, 1, now) is None
    queue.add(other, call(2.1))
    assert queue.take(1, 1, now)[0] is other
    assert queue.take(2, 1, now)[0] is busy


async def test_the_same_objects_have_the_same_key_however_they_arrive():
    whole = call(0, b'{"uid":"one","objects":[1]}', "one")
    pieces = call(0, b'{"uid":"other",', "other")
    pieces.chunks.append(b'"objects":[1]}')
    assert whole.key == pieces.key != call(0, b'{"uid":"one","objects":[2]}', "one").key
